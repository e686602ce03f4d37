"""The driver, the checks before a download, and telemetry. The driver is a stand-in; NVIDIA's bindings are real."""

import json
import subprocess
import sys

import pytest

from envbisect.measure import preflight
from envbisect.measure.device import Device, Gpu
from envbisect.measure.telemetry import Reading, summary
from envbisect.model.lock import Package
from tests.support.cuda_pairs import conda_pair, planted
from tests.support.paths import SHARED
from tests.support.world import conda, lock

ON_GPU = """
import os, pathlib
from fake_cuda import convolve
def step(_):
    convolve(0.01)
"""


def test_the_device_comes_from_the_driver(gpu, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    code = "from envbisect.measure.device import *; print([choose_device('auto'), choose_device('cuda:1')])"
    auto, second = eval(subprocess.check_output([sys.executable, "-c", code], text=True))
    assert (auto.description, auto.variables, len(auto.gpus)) == ("cuda:0 (Card 0)", {}, 2)
    card = Gpu("Card 1", "GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1", (9, 0), (12, 6), 24 * 10**9)
    assert second == Device("cuda", "cuda:1 (Card 1)", {"CUDA_VISIBLE_DEVICES": "6"}, (card,))


@pytest.mark.parametrize(
    ("figures", "message"),
    [
        (
            {"driver": 11080},
            "new.yml has CUDA 12.6, which needs NVIDIA driver 525 or later. This one goes up to CUDA 11.8",
        ),
        ({"major": 12}, "old.yml has CUDA 11.8, which has no kernels for the Card 0 (compute capability 12.0)"),
        ({"busy_percent": 97, "pid": 4242}, "cuda:0 (Card 0) is busy with another job (97% load, process 4242)"),
        ({"busy_percent": "", "pid": 4242}, "busy with another job (its load cannot be read, process 4242)"),
    ],
)
def test_stops_before_downloading(cuda_desk, gpu, tmp_path, monkeypatch, figures, message):
    monkeypatch.setenv("ENVBISECT_CACHE", str(tmp_path / "empty"))
    gpu(**figures)
    run = cuda_desk.run(*conda_pair(cuda_desk), *planted("cudnn", "9.3"))
    assert run.code == 1 and message in run.err and "--skip-gpu-check" in run.err
    assert not (tmp_path / "empty" / "pkgs").exists()


def test_a_cpu_build_on_one_side_is_named(cuda_desk, gpu):
    files = [cuda_desk.env("old.yml", "pytorch=2.5.1=cuda*"), cuda_desk.env("new.yml", "pytorch=2.5.1=cpu*")]
    run = cuda_desk.run(*files, "--bench", "unet3d")
    assert run.code == 1 and "new.yml has a CPU build of PyTorch (pytorch 2.5.1 cpu_mkl" in run.err
    assert "Would stop: new.yml has a CPU build" in cuda_desk.run(*files, "--dry-run").out


@pytest.mark.slow
def test_the_checks_can_be_overridden(cuda_desk, gpu):
    gpu(driver=11080, busy_percent=97)
    run = cuda_desk.run(*conda_pair(cuda_desk), *planted("pytorch", "9"), "--no-gpu-checks", verbose=False)
    assert run.code == 3 and "new.yml has CUDA 12.6, which needs" in run.out


@pytest.mark.parametrize(
    ("cuda", "cudnn", "capability", "driver_cuda", "fatal"),
    [
        ("12.9", "9.10", (9, 0), (12, 0), []),  # any minor runs on its major's driver
        ("10.2", "7.6", (7, 5), (10, 1), [True]),  # but not before CUDA 11
        ("11.0", "8.0", (8, 9), (13, 0), []),  # kernels serve later minor capabilities
        ("10.2", "7.6", (8, 0), (13, 0), [True]),
        ("12.4", "9.1", (12, 0), (13, 0), [False]),
        ("12.4", "8.9", (12, 0), (13, 0), [True]),
        ("13.0", "9.13", (7, 0), (13, 0), [True]),
        ("12.9", "9.12", (7, 0), (13, 0), [True]),
    ],
)
def test_which_stacks_fit_which_gpus(cuda, cudnn, capability, driver_cuda, fatal):
    device = Device("cuda", "", gpus=(Gpu("Card", "", capability, driver_cuda),))
    found = preflight.obstacles({"it": lock(conda("cuda-version", cuda), conda("cudnn", cudnn))}, device)
    assert [finding.is_fatal for finding in found] == fatal


@pytest.mark.parametrize(
    ("more", "is_fatal"),
    [
        ([], True),
        ([conda("cuda-compat", "13.0.2", build="ha770c72_1")], True),
        ([conda("cuda-compat", "13.2.0", build="ha770c72_0")], True),
        ([conda("cuda-compat-impl", "595.45.04")], True),
        ([conda("cuda-compat", "13.2.0", build="ha770c72_1")], False),
        ([conda("cuda-compat", "13.0.2"), Package("variable", "LD_LIBRARY_PATH", "/opt/env/cuda-compat")], False),
    ],
)
def test_a_driver_that_is_too_old_is_no_obstacle_to_an_environment_that_loads_its_own(more, is_fatal):
    device, cuda = Device("cuda", "", gpus=(Gpu("Card", "", (9, 0), (12, 2)),)), conda("cuda-version", "13.0")
    (found,) = preflight.obstacles({"it": lock(cuda, *more)}, device)
    assert found.is_fatal == is_fatal and ("a newer libcuda" in found.problem) != is_fatal
    assert ("LD_LIBRARY_PATH=PREFIX/cuda-compat" in found.next_step) == bool(more and is_fatal)


def test_one_check_is_skipped_and_the_others_hold(cuda_desk, gpu):
    gpu(driver=11080, busy_percent=97)
    arguments = [*conda_pair(cuda_desk), *planted("cudnn", "9.3"), "--skip-gpu-check"]
    assert "is busy with another job" in cuda_desk.run(*arguments, "driver").err
    assert "needs NVIDIA driver 525" in cuda_desk.run(*arguments, "busy").err


def on_gpu(desk, disturbance=""):
    files = [desk.env(name, "pytorch=2.5.1", f"plots={version}") for name, version in (("old.yml", 1), ("new.yml", 2))]
    bench = desk.bench(ON_GPU + "state = pathlib.Path(os.environ['FAKE_GPU_DIR'])\n" + disturbance)
    run = desk.run(*files, "--bench", bench, "--device", "cuda")
    (journal,) = (desk.folder / "envbisect-out" / "journals").iterdir()
    samples = [sample for line in journal.read_text().splitlines() for sample in json.loads(line).get("samples", [])]
    return run, [sample["facts"]["gpu_state"] for sample in samples]


@pytest.mark.slow
def test_a_power_cap_and_an_idle_neighbour_are_recorded_and_tolerated(cuda_desk, gpu):
    gpu(pid=77)
    run, states = on_gpu(cuda_desk)
    expected = {"sm_mhz": [1980, 1980], "celsius": [41, 41], "milliwatts": None, "throttling": ["power cap"]}
    assert states == [{**expected, "disturbed": []}] * (run.json["cost"]["processes"] - 2)  # each is sized once


@pytest.mark.slow
def test_a_throttled_block_is_retaken(cuda_desk, gpu):
    once = (
        "if not (state / 'cooled').exists():\n"
        "    (state / 'cooled').touch(); (state / 'reasons').write_text('32')\n"
        "    time.sleep(0.5); (state / 'reasons').write_text('4')\n"
    )
    run, states = on_gpu(cuda_desk, once)
    assert "Disturbed by thermal slowdown; timing these again" in run.err and "disturbed" not in run.out
    assert not any(state["disturbed"] for state in states) and run.json["cost"]["processes"] == len(states) + 6


@pytest.mark.slow
def test_a_job_that_arrives_meanwhile_disturbs_its_block(cuda_desk, gpu):
    run, _ = on_gpu(cuda_desk, "(state / 'pid').write_text('99')")
    assert run.err.count("Disturbed by another process on the GPU") == 1


@pytest.mark.slow
def test_a_gpu_that_always_throttles_is_used_with_a_warning(cuda_desk, gpu):
    gpu(reasons=0x44)
    run, states = on_gpu(cuda_desk)
    assert run.err.count("timing these again") == 3
    assert f"{len(states)} of {len(states)} samples were kept although the GPU was disturbed (hardware th" in run.out


def test_a_recorded_healthy_h100_is_not_disturbed():
    if not (recording := SHARED / "gpu-recordings" / "nvml.json").exists():
        pytest.skip("needs ../shared")
    rows = json.loads(recording.read_text())
    state = summary([Reading(row["sm_mhz"], row["celsius"], row["milliwatts"], row["reasons"]) for row in rows])
    assert (state["throttling"], state["disturbed"], state["celsius"]) == (["power cap"], [], [41, 61])
