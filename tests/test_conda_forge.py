"""Real packages from conda-forge, really timed."""

import json

import pytest

from envbisect.commands.bisect import run as bisection
from envbisect.commands.options import RunOptions
from envbisect.measure.conditions import Conditions
from envbisect.measure.device import choose_device
from envbisect.measure.loaded_stack import decode_cudnn
from envbisect.measure.workload import Benchmark
from envbisect.model.cuda_stack import AXES, series, stack_of
from envbisect.progress import Progress
from envbisect.store.origins import links_between
from envbisect.store.prefix import build_prefix
from tests.support.bundles import reproduce
from tests.support.measuring import measure, run_benchmark
from tests.support.paths import ROOT, SHARED

pytestmark = pytest.mark.network

ENVS = ROOT / "envs"
FIRST_LOSS = 0.6659  # of unet3d at its CPU size, under every release


@pytest.mark.timed
@pytest.mark.parametrize("explain", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_bisects_real_pytorch_builds(online, explain):
    arguments = ["--bench", "unet3d", "--device", "cpu", "--threshold", "1.2" if explain else "1.5"]
    run = online.run(ENVS / "old.yml", ENVS / "new.yml", *arguments, explain=explain)
    assert run.code == 0, run.out + run.err
    leader = run.json["culprits"][0]["packages"][0]
    assert (leader["name"], leader["boundary"]) == ("pytorch", "build")
    assert "mkl" in leader["last_fast_build"] and "generic" in leader["first_slow_build"]
    assert any("pytorch-cpu-feedstock/co" in link["url"] for link in run.json["links"])
    if explain:
        found = run.json["explanation"]
        assert found["operators"][0]["name"].startswith("conv3d")
        assert found["fix"]["keeps"] == ["pytorch 2.5.1"] and found["fix"]["gain"]["ratio"] > 1.5
        assert reproduce(online.folder) > 1.5


@pytest.mark.parametrize(
    ("pins", "changelog"),
    [
        (["idna=3.6", "idna=3.7"], "kjd/idna/releases"),
        ([{"pip": [f"idna=={v}"]} for v in ("3.6", "3.7")], "HISTORY.rst"),
    ],
)
def test_links_come_from_a_packages_own_metadata_and_no_tag_is_guessed(online, pins, changelog):
    locks = online.locks(*(online.forge(f"{n}.yml", "python=3.10", pin) for n, pin in enumerate(pins)))
    for lock in locks:
        build_prefix(lock, online.cache)
    old, new = (next(p for p in lock.packages.values() if p.name == "idna") for lock in locks)
    (link,) = links_between(old, new, locks[1], online.cache)
    assert link.url.endswith(changelog)


def test_condas_pytorch_satisfies_a_real_wheel(online):
    (lock,) = online.locks(
        online.forge("env.yml", "python=3.10", "pytorch=2.5.1=cpu_generic*", {"pip": ["torchmetrics==1.4.0"]})
    )
    wheels = {package.name: package for package in lock.managed_by("pip")}
    assert "torch>=1.10.0" in wheels["torchmetrics"].depends and not {"torch", "numpy"} & wheels.keys()


def cuda_plan(desk, old=ENVS / "cuda-old.yml", new=ENVS / "cuda-new.yml"):
    options = RunOptions(Conditions(Benchmark.named("unet3d"), choose_device("cpu")))
    return bisection.dry_run(old, new, options, bisection.Hints(), desk.cache, Progress())


@pytest.mark.parametrize(
    "sides", [(), (("1.10.2", "11.2", "8.2"), ("1.11.0", "11.8", "8.9"))], ids=["example", "older"]
)
def test_plans_real_cuda_builds_that_move_each_axis_alone(online, sides):
    files = (online.forge(f"{t}.yml", f"pytorch={t}=cuda*py39*", f"cudatoolkit={c}", f"cudnn={d}") for t, c, d in sides)
    plan = cuda_plan(online, *(online.folder / file for file in files))
    stacks = {planned.name: stack_of(planned.lock) for planned in plan.environments}
    assert plan.alone.keys() == AXES.keys() and all(stack.gpu_build for stack in stacks.values())
    for axis, names in plan.alone.items():
        assert [a for a in AXES if len({series(stacks[name].version(a)) for name in names}) > 1] == [axis]


LOAD_CUDNN = """
import ctypes, torch
torch.backends.cudnn.version()
for part in ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled"):
    ctypes.CDLL(f"libcudnn_{part}.so.9")  # by bare name, as cuDNN does when a GPU needs them
def step(_):
    return torch.backends.cudnn.version()
"""


@pytest.mark.exhaustive
def test_a_real_hybrid_maps_only_the_swapped_cudnn(online):
    plan = cuda_plan(online)
    (lock,) = (planned.lock for planned in plan.environments if planned.name == "old + cuDNN")
    old, new = (stack_of(end.lock) for end in (plan.ends.old, plan.ends.new))
    benchmark = Benchmark.named(str(online.folder / online.write("bench.py", LOAD_CUDNN)))
    sample = measure(online, benchmark, lock, inspect=True, timeout=300)
    assert sample.outcome == "ok", sample.problem
    print(sample.seen.stack)
    (copy,) = sample.seen.stack["cudnn"]
    assert stack_of(lock).torch == old.torch and len(copy["files"]) >= 7
    assert series(copy["version"]) == series(new.version("cudnn")) != series(old.version("cudnn"))
    assert decode_cudnn(int(sample.seen.loss)) == copy["version"]


OLDEST = [("pytorch-cpu=1.1",), ("python=3.6", "pytorch=1.6=cpu*")]
MINORS = "1.7 1.8 1.9 1.10 1.11 1.12 1.13 2.0 2.1 2.3 2.4 2.5 2.6 2.7 2.8 2.9 2.10 2.12 2.13 2.14".split()  # noqa: SIM905
LATER = [(f"pytorch {minor}.* cpu*",) for minor in MINORS]


@pytest.mark.parametrize(
    "specs",
    [OLDEST[0], *(pytest.param(specs, marks=pytest.mark.exhaustive) for specs in (OLDEST[1], *LATER))],
    ids=" ".join,
)
def test_unet3d_does_the_same_work_on_every_pytorch(online, specs):
    assert run_benchmark(online, online.forge("env.yml", *specs)).seen.loss == pytest.approx(FIRST_LOSS, rel=1e-3)


FIRST_LOSSES = {"convtasnet": 0.9187, "covariance": 10.497, "csrnet": 0.3466, "dataloader": 0.9832, "matmul": 0.3837}
FIRST_LOSSES |= {"resnet50": 7.180, "transformer": 2.0835, "word2vec": 365.17}


@pytest.mark.parametrize("name", FIRST_LOSSES)
@pytest.mark.parametrize(
    "specs", [OLDEST[0], *(pytest.param(s, marks=pytest.mark.exhaustive) for s in (OLDEST[1], LATER[-1]))], ids=" ".join
)
def test_a_benchmark_does_the_same_work_on_old_and_new_pytorch_or_says_what_it_needs(online, specs, name):
    file = online.forge("env.yml", *specs)
    if (name, specs) == ("covariance", OLDEST[0]):
        assert "needs pytorch 1.6 or later" in online.run("profile", file, "--bench", name).err
    else:
        assert run_benchmark(online, file, name).seen.loss == pytest.approx(FIRST_LOSSES[name], rel=1e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("version", ["1.0.0", "1.4.0"])
def test_csrnet_runs_on_the_wheels_of_its_time(online, version):
    file = online.forge("env.yml", "python=3.6", "numpy", {"pip": [f"torch=={version}"]})
    facts = online.run("profile", file, "--bench", "csrnet", "--device", "cpu").json["facts"]
    assert facts["torch"].startswith(version) and facts["loss"] == pytest.approx(0.3466, rel=1e-3)


@pytest.mark.timed
def test_unet3d_takes_size_width_and_precision(online):
    sample = run_benchmark(online, ENVS / "new.yml", size="8x16x16", width="4", precision="bfloat16")
    assert sample.seen.loss != pytest.approx(FIRST_LOSS, rel=1e-3)
    assert {"pytorch", "libtorch"} <= {key.name for key in sample.hot}


TRUTHS = {file.parent: json.loads(file.read_text()) for file in sorted(SHARED.glob("cases/*/truth.json"))}
TIMED = [case for case, truth in TRUTHS.items() if truth.get("symptom", "time") in ("time", "startup")]


@pytest.mark.timed
@pytest.mark.exhaustive  # each takes 2 to 5 minutes with its downloads
@pytest.mark.parametrize("case", TIMED, ids=lambda case: case.name)
def test_finds_the_known_culprit_of_a_public_report(online, case):
    truth = TRUTHS[case]
    options = [case / word if word.endswith(".py") else word for word in truth.get("options", ["--bench", "bench.py"])]
    run = online.run(*case.glob("old.*"), *case.glob("new.*"), *options)
    print(run.out)
    leader = run.json["culprits"][0]["packages"][0]
    assert (leader["name"], leader["manager"]) == (truth["package"], truth["manager"])
    if truth["last_fast"]:
        assert (leader["last_fast"], leader["first_slow"]) == (truth["last_fast"], truth["first_slow"])
    # What else the truth names: a wheel that the culprit swaps, or a package that it needs.
    for text in filter(None, (truth.get("cause"), truth.get("with"))):
        assert text.split()[0] in str([run.named[0], run.json["culprits"][0]["needs"]])
