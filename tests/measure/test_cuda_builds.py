"""The probe's device code under PyPI's real CUDA builds of torch, as far as they go without a card."""

import json

import pytest

from envbisect.measure.device import visible_gpus
from envbisect.measure.workload import Command
from tests.support.measuring import measure
from tests.support.workloads import FAKE_CLOCK

pytestmark = [pytest.mark.network, pytest.mark.exhaustive]

BY_UUID = "GPU-a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0"
WHAT_THE_PROBE_RELIES_ON = """
import inspect, torch
assert torch.version.cuda and not torch.cuda.is_initialized()
for function in (torch.cuda.memory_stats, torch.cuda.max_memory_allocated):
    assert list(inspect.signature(function).parameters) == ["device"]
assert all(key in torch.cuda.memory_stats.__doc__ for key in ("num_ooms", "num_alloc_retries", "reserved_bytes.{all"))
assert torch.cuda.max_memory_allocated(0) == 0 and "CPU" in str(torch.autograd._supported_activities())
"""


@pytest.fixture(params=[("3.10", "torch==1.13.1", "numpy<2"), ("3.12", "torch", "numpy")], ids=["1.13", "newest"])
def environment(request, online):
    if visible_gpus()[0]:
        pytest.skip("is for a machine without a GPU")
    python, *wheels = request.param
    return online.forge("env.yml", f"python={python}", {"pip": wheels})


def test_torch_has_what_the_probe_relies_on(online, environment):
    command = Command(f"python {online.folder / online.write('look.py', WHAT_THE_PROBE_RELIES_ON)}")
    sample = measure(online, command, *online.locks(environment), timeout=300)
    assert sample.outcome == "ok", sample.problem
    print(json.dumps(sample.seen.stack["pytorch"]))


@pytest.mark.parametrize("workload", [["--bench", "matmul"], ["--command", "python -c 'import torch'"]])
def test_a_fall_back_to_the_cpu_gives_torchs_own_reason(online, environment, gpu, workload):
    gpu(driver=13020, major=8)
    run = online.run("profile", environment, *workload)
    print(run.err)
    assert run.code == 1 and "ran on the CPU" in run.err and "torch cannot start CUDA (" in run.err, run.err


def test_a_check_on_which_both_sides_fall_back_is_an_error(online, environment, gpu):
    gpu(driver=13020, major=8)
    run = online.run("check", environment, "--baseline", environment)
    assert run.code == 1 and "torch cannot start CUDA (" in run.err, run.err


def test_a_gpu_that_is_given_by_its_uuid_is_timed_and_named(online, environment, gpu, monkeypatch):
    gpu(driver=13020, major=8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", BY_UUID)
    online.write("bench.py", f"{FAKE_CLOCK}from fake_cuda import convolve\nimport torch\ndef step(_): convolve(0.02)")
    run = online.run("profile", environment, "--bench", "bench.py", "--device", "cuda")
    assert run.code == 0 and run.json["step"] == pytest.approx(0.02), run.err
    assert "its profile has operators and no kernels" in run.out
