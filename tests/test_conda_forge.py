"""Real packages from conda-forge, really timed."""

import json

import pytest

from envbisect.measure.device import choose_device
from envbisect.measure.executor import Conditions, Executor
from envbisect.measure.samples import PHASE, Block
from envbisect.measure.workload import Benchmark
from envbisect.progress import Progress
from envbisect.runtimes.local import LocalRuntime
from tests.conftest import ROOT, SHARED

pytestmark = pytest.mark.network

ENVS = ROOT / "envs"
PHASES = {PHASE + name for name in ("transfer", "forward", "loss", "backward", "optimizer")}
FIRST_LOSS = 0.6659  # of unet3d at its CPU size, under every release


def run_unet3d(desk, file, device="cpu", **params):
    (lock,) = desk.locks(file)
    conditions = Conditions(Benchmark.named("unet3d", params), choose_device(device))
    executor = Executor(conditions, LocalRuntime(desk.cache), desk.cache, Progress())
    (sample,) = executor.run(Block((lock,), inspect=True), 0, {lock.id: "env"})
    assert sample.outcome == "ok", sample.problem
    assert sample.metrics.keys() >= PHASES and not sample.facts["shadowed"]
    return sample


def test_bisects_real_pytorch_builds(online):
    run = online.run(ENVS / "old.yml", ENVS / "new.yml", "--bench", "unet3d", "--device", "cpu", "--threshold", "1.2")
    assert run.code == 0, run.out + run.err
    leader = run.json["culprits"][0]["packages"][0]
    assert (leader["name"], leader["boundary"]) == ("pytorch", "build")
    assert "mkl" in leader["last_fast_build"] and "generic" in leader["first_slow_build"]


def test_condas_pytorch_satisfies_a_real_wheel(online):
    (lock,) = online.locks(
        online.forge("env.yml", "python=3.10", "pytorch=2.5.1=cpu_generic*", {"pip": ["torchmetrics==1.4.0"]})
    )
    wheels = {package.name: package for package in lock.managed_by("pip")}
    assert "torch>=1.10.0" in wheels["torchmetrics"].depends and not {"torch", "numpy"} & wheels.keys()


def test_the_cuda_pair_resolves_without_a_gpu(online):
    run = online.run("diff", ENVS / "cuda-old.yml", ENVS / "cuda-new.yml")
    assert {"pytorch", "cudnn", "cuda-version"} <= {change["name"] for change in run.json["changes"]}


OLDEST = [("pytorch-cpu=1.1",), ("python=3.6", "pytorch=1.6=cpu*")]
MINORS = "1.7 1.8 1.9 1.10 1.11 1.12 1.13 2.0 2.1 2.3 2.4 2.5 2.6 2.7 2.8 2.9 2.10 2.12 2.13 2.14".split()  # noqa: SIM905


@pytest.mark.parametrize(
    "specs",
    [*OLDEST, *(pytest.param((f"pytorch {minor}.* cpu*",), marks=pytest.mark.exhaustive) for minor in MINORS)],
    ids=" ".join,
)
def test_unet3d_does_the_same_work_on_every_pytorch(online, specs):
    assert run_unet3d(online, online.forge("env.yml", *specs)).facts["loss"] == pytest.approx(FIRST_LOSS, rel=1e-3)


def test_unet3d_takes_size_width_and_precision(online):
    sample = run_unet3d(online, ENVS / "new.yml", size="8x16x16", width="4", precision="bfloat16")
    assert sample.facts["loss"] != pytest.approx(FIRST_LOSS, rel=1e-3)
    assert {"pytorch", "libtorch"} <= {key.name for key in sample.hot}


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", sorted(SHARED.glob("cases/*")), ids=lambda case: case.name)
def test_finds_the_known_culprit_of_a_public_report(online, case):
    truth = json.loads((case / "truth.json").read_text())
    run = online.run(case / "old.yml", case / "new.yml", "--bench", case / "bench.py")
    (culprit,) = run.json["culprits"]
    leader = culprit["packages"][0]
    assert (leader["name"], leader["last_fast"], leader["first_slow"]) == (
        truth["package"],
        truth["last_fast"],
        truth["first_slow"],
    )
