"""Takes samples with the real executor, without the command line."""

from contextlib import closing
from dataclasses import replace

from envbisect.experiment.metric import PHASE
from envbisect.experiment.protocol import Block, Turns
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import choose_device
from envbisect.measure.executor import Executor
from envbisect.measure.workload import Benchmark
from envbisect.progress import Progress
from envbisect.runtimes.base import RuntimeChoice
from envbisect.runtimes.local import LocalRuntime


def executor_of(desk, conditions):
    return closing(Executor(conditions, LocalRuntime(desk.cache, [desk.folder]), desk.cache, Progress()))


def logs(desk):
    """A folder in which the workload's writes are real."""
    (folder := desk.folder / "logs").mkdir(exist_ok=True)
    return folder


def measure(
    desk, workload, *locks, inspect=False, device=None, variables=None, timeout=60, protocol=None, past=None, **params
):
    if isinstance(workload, str):
        workload = Benchmark.named(str(desk.folder / desk.bench(workload)), params)
    conditions = Conditions(
        replace(workload, timeout=timeout), device or choose_device("cpu"), variables=variables or {}
    )
    conditions = replace(conditions, runtime=RuntimeChoice(writable=tuple(desk.folder.glob("logs"))))
    block = Block(locks or (desk.lock(),), protocol or Turns(), inspect)
    with executor_of(desk, conditions) as executor:
        samples = executor.run(block, past or Past(), dict.fromkeys(block.signature, "env"))
    return samples if len(locks) > 1 else samples[0]


PHASES = {PHASE + name for name in ("transfer", "forward", "loss", "backward", "optimizer")}


def run_benchmark(desk, file, name="unet3d", device="cpu", **params):
    (lock,) = desk.locks(file)
    sample = measure(desk, Benchmark.named(name, params), lock, inspect=True, device=choose_device(device), timeout=300)
    assert sample.outcome == "ok", sample.problem
    assert (name in ("matmul", "dataloader") or sample.metrics.keys() >= PHASES) and not sample.seen.shadowed
    return sample
