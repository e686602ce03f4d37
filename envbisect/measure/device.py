"""Chooses the device, by asking the NVIDIA driver directly: the host never imports torch."""

import ctypes
import os
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from envbisect.errors import BadInput, RunError
from envbisect.probe.gpu import Driver, DriverError

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_NO_GPU = (34, 100)  # a stub of the library, as on a login node, and CUDA_ERROR_NO_DEVICE


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str  # CUDA, NVML and Docker number the cards differently, and agree on this
    capability: tuple[int, ...]
    driver_cuda: tuple[int, ...]  # the newest CUDA that the driver knows
    memory: int = 0  # bytes


@dataclass(frozen=True)
class Device:
    # "auto" remains only where there is a GPU: whether the environments can use it shows when they run.
    request: Literal["auto", "cpu", "cuda"]
    description: str
    variables: Mapping[str, str] = field(default_factory=dict)
    gpus: tuple[Gpu, ...] = ()  # on offer
    fault: str = ""  # why a driver that is installed offers none

    @property
    def slots(self) -> list[str]:
        """Two measurements never share one. They are in one order for every run, so that none waits for ever."""
        return sorted(gpu.uuid for gpu in self.gpus) or ["cpu"]


def visible_gpus() -> tuple[list[Gpu], str]:
    """In CUDA's order and within CUDA_VISIBLE_DEVICES. If the driver is there and does not start, why."""
    try:
        driver = Driver()
        driver.call("cuInit", 0)
        return [_describe(driver, device) for device in driver.devices()], ""
    except OSError:
        return [], ""
    except DriverError as error:
        return [], "" if error.status in _NO_GPU else str(error)


def _describe(driver: Driver, device: int) -> Gpu:
    version = driver.get("cuDriverGetVersion")
    return Gpu(
        driver.name(device),
        driver.uuid(device),
        tuple(driver.get("cuDeviceGetAttribute", attribute, device) for attribute in _CAPABILITY_ATTRIBUTES),
        (version // 1000, version % 1000 // 10),
        driver.get("cuDeviceTotalMem_v2", device, kind=ctypes.c_size_t),
    )


def _parse(option: str) -> re.Match[str]:
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", option)):
        raise BadInput(f"'{option}' is not a device.", "Use --device auto, cpu, cuda or cuda:N.")
    return match


def choose_device(option: str, must_exist: bool = True) -> Device:
    match = _parse(option)
    if option == "cpu":
        return Device("cpu", "cpu", {"CUDA_VISIBLE_DEVICES": ""})
    (gpus, fault), index = visible_gpus(), int(match[1] or 0)
    if not gpus and option == "auto":
        return Device("cpu", f"cpu ({fault or 'no CUDA device was found'})", fault=fault)
    if index >= len(gpus):
        if not must_exist:
            return Device("cuda", f"{option} (this machine has no such GPU)")
        raise RunError(
            f"--device {option} was asked for, but the NVIDIA driver offers {len(gpus) or 'no'} GPU(s)"
            + (f": {fault}." if fault else "."),
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu.",
        )
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    # A bare "cuda" leaves the other GPUs visible, for a script that uses several.
    variables = {"CUDA_VISIBLE_DEVICES": listed.split(",")[index].strip() if listed else str(index)} if match[1] else {}
    offered = [gpus[index]] if match[1] else gpus
    return Device("auto" if option == "auto" else "cuda", f"cuda:{index} ({gpus[index].name})", variables, (*offered,))


def device_of_a_job(option: str, gpus: int) -> Device:
    """As far as a login node can tell. Each job chooses for itself."""
    _parse(option)
    if option == "cpu" or (option == "auto" and not gpus):
        return Device("cpu", "the cpu of a Slurm node", {"CUDA_VISIBLE_DEVICES": ""})
    return Device("auto" if option == "auto" else "cuda", "the GPU of a Slurm node")


@cache
def _processor() -> str:
    model = re.search(r"^(?:model name|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()


def hardware(device: Device) -> dict[str, object]:
    """What must be the same for times from another day to mean anything."""
    return {
        "processor": _processor(),
        "cores": len(os.sched_getaffinity(0)),
        "gpus": [gpu.name for gpu in device.gpus],
    }
