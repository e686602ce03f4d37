"""Real profiles of real torch, and the recordings from a GPU."""

import json
import statistics
from dataclasses import replace

import pytest

from envbisect.experiment.sample import Seen
from envbisect.explain.growth import by_operator
from envbisect.explain.operators import Operators
from envbisect.explain.patterns import findings
from envbisect.explain.profile import Planning, Profile
from envbisect.measure.conditions import Conditions
from envbisect.measure.device import choose_device
from envbisect.measure.workload import Benchmark
from tests.support.measuring import executor_of
from tests.support.paths import SHARED, SUPPORT
from tests.support.real_packages import NEWEST

RECORDINGS = SHARED / "gpu-recordings"
USERS = SUPPORT / "user_benchmarks.py"

recorded = pytest.mark.skipif(not RECORDINGS.exists(), reason="needs the recordings in ../shared")


def patterns(profile):
    return [found.pattern for found in findings(profile)]


def profiled(desk, benchmark, params):
    (lock,) = desk.locks(desk.forge("env.yml", NEWEST))
    conditions = Conditions(Benchmark.named(str(benchmark), dict(p.split("=") for p in params)), choose_device("cpu"))
    with executor_of(desk, conditions) as executor:
        return Profile.of(executor.profile(lock, "env"))


@pytest.mark.network
@pytest.mark.timed
@pytest.mark.parametrize(
    ("benchmark", "slow", "remedy", "pattern", "code"),
    [
        ("word2vec", "pooling=loop", "pooling=scatter", "indexing-in-a-loop", "pooled[row, chosen] +="),
        ("covariance", "batched=false", "batched=true", "matrix-by-matrix", ""),
        pytest.param(
            "word2vec",
            "sparse=false",
            "sparse=true",
            "dense-embedding-gradient",
            "self.c",
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            "convtasnet",
            "detach=false",
            "detach=true",
            "slice-of-a-large-tensor",
            "inputs[start :",
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            "csrnet", "vary=true", "vary=false", "shapes-planned-again", "model(inputs)", marks=pytest.mark.exhaustive
        ),
        pytest.param(
            USERS,
            "model=histogram",
            "model=histogram fixed=true",
            "indexing-in-a-loop",
            "totals[chosen]",
            marks=pytest.mark.exhaustive,
        ),
        pytest.param(
            USERS,
            "model=kalman",
            "model=kalman fixed=true",
            "matrix-by-matrix",
            "linalg.solve(one",
            marks=pytest.mark.exhaustive,
        ),
        (USERS, "model=table", "model=table fixed=true", "slice-of-a-large-tensor", "data[torch.randint"),
        (USERS, "model=recommender", "model=recommender fixed=true", "dense-embedding-gradient", "items(torch"),
        (USERS, "model=speech", "model=speech fixed=true", "shapes-planned-again", "model(torch.randn"),
    ],
    ids=lambda value: getattr(value, "stem", value),
)
def test_names_the_cause_and_its_line_and_is_quiet_once_it_is_mended(online, benchmark, slow, remedy, pattern, code):
    (found,) = findings(profiled(online, benchmark, slow.split()))
    assert found.pattern == pattern and code in found.line.code and found.line.place
    assert patterns(profiled(online, benchmark, remedy.split())) == []


@pytest.mark.network
@pytest.mark.timed
def test_a_healthy_model_has_no_finding_and_its_backward_operators_have_lines(online):
    run = online.run("profile", online.forge("env.yml", NEWEST), "--bench", "resnet50", "--device", "cpu")
    assert (run.code, run.json["findings"]) == (0, []) and "None of the known patterns" in run.out
    assert {"name": "ConvolutionBackward0", "count": 53} in [
        {"name": t["name"], "count": t["count"]} for t in run.json["graph"]["types"]
    ]
    (backward,) = (row for row in run.json["operators"] if row["name"] == "aten::convolution_backward")
    assert backward["calls"] == pytest.approx(53) and backward["shapes"] and backward["line"].startswith("resnet50.py:")
    assert patterns(profiled(online, USERS, ["model=tagger"])) == []
    nested = profiled(online, USERS, ["model=checkpointed"])
    assert 0 < nested.forward < nested.forward + nested.backward < nested.step and not nested.notes


def on_gpu(events=None, bench="unet3d", options=(), libraries="cudnn 9.19", settings=None):
    """A profile put together from one process's step times and one step's events."""
    processes = json.loads((RECORDINGS / "step-times.json").read_text())["processes"]
    wanted = (bench, list(options), libraries)
    steps = next(p["steps"] for p in processes if (p["bench"], p["options"], p["libraries"]) == wanted)
    later = [statistics.fmean(phase) for phase in zip(*steps[2:], strict=True)]
    operators = Operators.of([json.loads((RECORDINGS / f"profile-{events}.json").read_text())] if events else [])
    seen = Seen(device="cuda", settings=settings or {"cudnn.benchmark": False})
    return Profile(sum(later), forward=sum(later[:3]), backward=later[3], operators=operators, seen=seen), sum(steps[0])


@recorded
def test_work_is_matched_although_the_two_sides_use_other_operators():
    fast, slow = (on_gpu(f"attention-cudnn-{v}", "attention", ["amp=1"], f"cudnn {v}")[0] for v in ("9.19", "9.14"))
    first, second, third, *_ = by_operator(fast, slow, (fast.step, slow.step))
    assert (first.name, second.name) == ("scaled_dot_product_attention, backward", "scaled_dot_product_attention")
    assert (first.old, first.new) == pytest.approx((4.678e-3, 9.057e-3), rel=1e-3)
    assert "cudnn_attention" in first.old_operators[0] and "flash_attention" in first.new_operators[0]
    assert third.new - third.old < 1e-4
    assert patterns(fast) == patterns(slow) == []


@recorded
def test_a_kernel_counts_once_and_has_its_operators_shapes():
    operators = on_gpu("unet3d-tf32-on")[0].operators
    assert sum(kernel.device for kernel in operators.kernels.values()) == pytest.approx(0.234, rel=0.01)
    assert operators.total(on_device=True) == pytest.approx(0.234, rel=0.01)
    assert all(kernel.shapes for name, kernel in operators.kernels.items() if "wgrad" in name)


@recorded
def test_tf32_that_is_off_is_named_from_the_kernels():
    fast = on_gpu("unet3d-tf32-on")[0]
    slow = on_gpu("unet3d-tf32-off", options=["tf32=0"], libraries="cudnn 9.14")[0]
    assert (patterns(fast), patterns(slow)) == ([], ["tf32-off"])
    assert by_operator(fast, slow, (fast.step, slow.step))[0].name == "conv3d, backward"
    # On a card without TF32 the same times would point at cuDNN's choice, unless that is tuned already.
    older = replace(slow, operators=replace(slow.operators, kernels={}))
    assert patterns(older) == ["untuned-convolutions"]
    assert patterns(replace(older, seen=Seen(device="cuda", settings={"cudnn.benchmark": True}))) == []


@recorded
def test_a_tuned_first_step_is_named_as_warm_up():
    for options, expected in ((["vary=0", "benchmark=1"], ["warm-up"]), (["vary=0"], [])):
        profile, first = on_gpu(bench="csrnet", options=options)
        assert patterns(replace(profile, first_steps=[first])) == expected


@recorded
@pytest.mark.parametrize("is_tuning", [False, True])
def test_new_shapes_on_a_gpu(is_tuning):
    """Nothing was run twice for the recordings, so the run with one size stands for the second run."""
    fixed = on_gpu(bench="csrnet", options=["vary=0"])[0]
    varying = on_gpu(bench="csrnet", options=["benchmark=1"] * is_tuning, settings={"cudnn.benchmark": is_tuning})[0]
    planning = Planning(1.0, varying.forward - fixed.forward, varying.forward / fixed.forward)
    (found,) = findings(replace(varying, planning=planning))
    assert found.pattern == "shapes-planned-again" and ("cudnn.benchmark off" in found.remedy) == is_tuning


@recorded
def test_a_gpu_that_mostly_waits_is_bound_by_the_host():
    busy = on_gpu("attention-cudnn-9.19", "attention", ["amp=1"])[0]
    assert (patterns(busy), patterns(replace(busy, step=4 * busy.step))) == ([], ["host-bound"])


def test_a_label_of_the_users_does_not_swallow_the_operators():
    def event(name, parent, microseconds):
        fields = {"device_type": "DeviceType.CPU", "self_device_us": 0, "shapes": [], "sequence_nr": -1, "thread": 1}
        return {"name": name, "parent": parent, "self_cpu_us": microseconds, "kernels": [], **fields}

    events = [event("epoch", None, 5), event("aten::linear", "epoch", 1), event("aten::addmm", "aten::linear", 9)]
    operators = Operators.of([events])
    assert [work.name for work in operators.by_work] == ["linear"] and operators.total(False) == pytest.approx(1e-5)
