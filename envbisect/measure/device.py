"""Chooses the device, by asking the NVIDIA driver directly: the host never imports torch."""

import ctypes
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from envbisect.errors import BadInput, RunError


@dataclass(frozen=True)
class Device:
    # "auto" remains only where there is a GPU: whether the environments can use it shows when they run.
    request: Literal["auto", "cpu", "cuda"]
    description: str
    variables: Mapping[str, str] = field(default_factory=dict)
    slot: str = "cpu"  # two measurements never share a slot


def visible_gpus() -> list[str]:
    """Their names, in CUDA's order and within CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    names = []
    for index in range(count.value):
        handle, name = ctypes.c_int(), ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(handle), index)
        driver.cuDeviceGetName(name, len(name), handle)
        names.append(name.value.decode(errors="replace"))
    return names


def choose_device(option: str) -> Device:
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", option)
    if not match:
        raise BadInput(f"'{option}' is not a device.", "Use --device auto, cpu, cuda or cuda:N.")
    if option == "cpu":
        return Device("cpu", "cpu", {"CUDA_VISIBLE_DEVICES": ""})
    gpus, index = visible_gpus(), int(match[1] or 0)
    if not gpus and option == "auto":
        return Device("cpu", "cpu (no CUDA device was found)")
    if index >= len(gpus):
        raise RunError(
            f"--device {option} was asked for, but the NVIDIA driver offers {len(gpus) or 'no'} GPU(s).",
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu.",
        )
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    identifier = listed.split(",")[index].strip() if listed else str(index)
    # A bare "cuda" leaves the other GPUs visible, for a script that uses several.
    variables = {"CUDA_VISIBLE_DEVICES": identifier} if match[1] else {}
    slot = "cuda-" + re.sub(r"\W", "-", identifier)
    return Device("auto" if option == "auto" else "cuda", f"cuda:{index} ({gpus[index]})", variables, slot)
