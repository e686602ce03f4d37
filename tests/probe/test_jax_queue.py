"""Real JAX returns from a step before its work is done."""

import pytest

from envbisect.experiment.protocol import Counted
from envbisect.measure.workload import Benchmark
from tests.support.measuring import measure

DROPS_ITS_RESULT = """
import jax
square, matrix = jax.jit(lambda matrix: matrix @ matrix), jax.numpy.ones((1500, 1500))
def step(_):
    square(matrix)
"""


@pytest.mark.network
@pytest.mark.exhaustive
def test_a_step_is_not_timed_as_its_dispatch(online):
    """Dispatching takes microseconds. No processor does the 7 GFLOP in half a millisecond."""
    (lock,) = online.locks(online.forge("env.yml", "python=3.12", "pip", {"pip": ["jax"]}))
    workload = Benchmark.named(str(online.folder / online.write("work.py", DROPS_ITS_RESULT)))
    sample = measure(online, workload, lock, protocol=Counted(5))
    assert sample.metrics["step"] > 5e-4, sample.problem
