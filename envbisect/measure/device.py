"""Chooses the device, by asking the NVIDIA driver directly: the host never imports torch."""

import ctypes
import os
import platform
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from envbisect.errors import BadInput, RunError

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str  # CUDA, NVML and Docker number the cards differently, and agree on this
    capability: tuple[int, ...]
    driver_cuda: tuple[int, ...]  # the newest CUDA that the driver knows


@dataclass(frozen=True)
class Device:
    # "auto" remains only where there is a GPU: whether the environments can use it shows when they run.
    request: Literal["auto", "cpu", "cuda"]
    description: str
    variables: Mapping[str, str] = field(default_factory=dict)
    gpus: tuple[Gpu, ...] = ()  # on offer; the first is the one that is checked and watched

    @property
    def slot(self) -> str:
        """Two measurements never share a slot."""
        return self.gpus[0].uuid if self.gpus else "cpu"


def visible_gpus() -> list[Gpu]:
    """In CUDA's order and within CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [_describe(driver, index) for index in range(count.value)]


def _describe(driver: ctypes.CDLL, index: int) -> Gpu:
    def number(function: str, *arguments: object) -> int:
        result = ctypes.c_int()
        getattr(driver, function)(ctypes.byref(result), *arguments)
        return result.value

    def identifier(function: str) -> str:
        raw = ctypes.create_string_buffer(16)
        getattr(driver, function if hasattr(driver, function) else "cuDeviceGetUuid")(raw, handle)
        return str(uuid.UUID(bytes=raw.raw))

    handle, name, version = number("cuDeviceGet", index), ctypes.create_string_buffer(256), number("cuDriverGetVersion")
    driver.cuDeviceGetName(name, len(name), handle)
    # The two differ on a slice of a card.
    card, own = identifier("cuDeviceGetUuid"), identifier("cuDeviceGetUuid_v2")
    return Gpu(
        name.value.decode(errors="replace"),
        f"GPU-{card}" if own == card else f"MIG-{own}",
        tuple(number("cuDeviceGetAttribute", attribute, handle) for attribute in _CAPABILITY_ATTRIBUTES),
        (version // 1000, version % 1000 // 10),
    )


def _parse(option: str) -> re.Match[str]:
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", option)):
        raise BadInput(f"'{option}' is not a device.", "Use --device auto, cpu, cuda or cuda:N.")
    return match


def choose_device(option: str, must_exist: bool = True) -> Device:
    match = _parse(option)
    if option == "cpu":
        return Device("cpu", "cpu", {"CUDA_VISIBLE_DEVICES": ""})
    gpus, index = visible_gpus(), int(match[1] or 0)
    if not gpus and option == "auto":
        return Device("cpu", "cpu (no CUDA device was found)")
    if index >= len(gpus):
        if not must_exist:
            return Device("cuda", f"{option} (this machine has no such GPU)")
        raise RunError(
            f"--device {option} was asked for, but the NVIDIA driver offers {len(gpus) or 'no'} GPU(s).",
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
