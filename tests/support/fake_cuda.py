"""For a benchmark to import: a library that computes on the cards of fake_driver.c, and takes torch's part in that if
torch has been imported. Sizes are in megabytes."""

import ctypes
import os
import sys
import time
from collections import Counter
from types import SimpleNamespace

SLOWER_PLAN = 3

try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError:
    driver = None
else:
    driver.fakeWaited.restype, _host_clock = ctypes.c_double, time.perf_counter
    time.perf_counter = lambda: _host_clock() + driver.fakeWaited()
    driver.fakeClock(_callback := ctypes.CFUNCTYPE(ctypes.c_double)(_host_clock))
held, refusals, plans = Counter(), Counter(), {}


def is_available():
    return bool(driver) and not driver.cuInit(0)


def allocate(size, device=0):
    if not is_available() or driver.fakeAllocate(device, size):
        raise RuntimeError("NVML_SUCCESS == r INTERNAL ASSERT FAILED")
    held[device] += size


def convolve(seconds, workspace=0, device=0, benchmark=False):
    """Keeps a slower plan if its workspace does not fit. With `benchmark`, not even a counter shows that."""
    if (workspace, device) not in plans:
        allocate(0, device)
        try:
            allocate(workspace, device)
            plans[workspace, device] = 1
        except RuntimeError:
            plans[workspace, device] = SLOWER_PLAN
            refusals[device] += not benchmark
    driver.fakeLaunch(device, ctypes.c_double(seconds * plans[workspace, device]))


def _name(_device):
    assert "-" not in os.environ.get("CUDA_VISIBLE_DEVICES", ""), "Invalid device id"  # as in torch 1.13
    return "Card"


def read_back():
    """Only the current device. Reading a number from it does this too."""
    driver.cuCtxPushCurrent_v2(ctypes.c_long(0x7F0000000000))
    driver.cuCtxSynchronize()
    driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_long()))


if (torch := sys.modules.get("torch")) and not hasattr(torch, "optim"):  # the real one is left as it is
    torch.backends = SimpleNamespace(cudnn=SimpleNamespace(version=lambda: None))
    torch.cuda = SimpleNamespace(
        is_available=is_available,
        is_initialized=lambda: bool(held),
        get_device_name=_name,
        synchronize=read_back,
        max_memory_allocated=lambda device=0: held[device] * 10**6,
        memory_stats=lambda device: {"num_ooms": refusals[device]},
    )
