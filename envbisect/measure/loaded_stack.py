"""Finds the PyTorch, CUDA, cuDNN and NCCL that a process really loaded.

Every mapped cuDNN file counts. With a system cuDNN first in LD_LIBRARY_PATH, libcudnn.so still comes from the
environment, while the engines that do the work do not.
"""

import re
from pathlib import PurePath

from envbisect.measure.trial import Trial
from envbisect.model.cuda_stack import Axis, axis_of, numbers, release, series, stack_of, written
from envbisect.model.loaded_stack import INSIDE_TORCH, Copy

_FILES: dict[Axis, re.Pattern[str]] = {
    "cuda": re.compile(r"libcudart[-.].*"),
    "cudnn": re.compile(r"libcudnn.*\.so.*"),
    "nccl": re.compile(r"libnccl\.so.*"),
}
_FULL_VERSION = re.compile(r"\.so\.(\d+\.\d+(?:\.\d+)?)")


def decode_cudnn(number: int) -> str:
    """8902 is 8.9.2, and 91002 is 9.10.2."""
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def loaded_stack(trial: Trial) -> dict[str, list[Copy]]:
    """For each axis, the copies in use. Empty for a process that used none of them."""
    found: dict[str, list[Copy]] = {"pytorch": _torch(trial)}
    for axis in ("cuda", "cudnn"):
        found[axis] = _mapped(trial, axis) or (_linked_in(trial, axis) if found["pytorch"] else [])
    found |= {"nccl": copies} if (copies := _mapped(trial, "nccl")) else {}
    return found if any(found.values()) else {}


def _torch(trial: Trial) -> list[Copy]:
    # A command has no probe in it, and shows only what it maps.
    files = (file for file in sorted(trial.files) if re.search(r"/torch/(__init__\.py|_C\.[^/]*so)$", file))
    file = next(files, None)
    owner = trial.prefix.owner(file) if file else None
    version = trial.seen.torch or (trial.lock.contents.packages[owner].version if owner else "")
    source = str(owner or (_folder_of(trial, file) if file else ""))
    return [Copy(version=release(version), source=source, files=[])] if version or file else []


def _mapped(trial: Trial, axis: Axis) -> list[Copy]:
    copies: dict[tuple[str, str], list[str]] = {}
    for file in sorted(trial.files):
        # A folder like torchvision.libs holds a wheel's private copy, under a name that torch never asks for.
        if _FILES[axis].fullmatch(name := PurePath(file).name) and not PurePath(file).parent.name.endswith(".libs"):
            copies.setdefault(_origin(trial, axis, file), []).append(name)
    if len(copies) == 1:  # else torch's word could be about either
        copies = {(version or _reported(trial, axis), source): files for (version, source), files in copies.items()}
    return [Copy(version=version, source=source, files=files) for (version, source), files in copies.items()]


def _origin(trial: Trial, axis: Axis, file: str) -> tuple[str, str]:
    owner, named = trial.prefix.owner(file), _FULL_VERSION.search(PurePath(file).name)
    version = named[1] if named and named[1] != "11.0" else ""  # every CUDA 11 calls its runtime .so.11.0
    if owner and axis_of(owner) == axis:
        version = written(numbers(trial.lock.contents.packages[owner].version)[:3])
    is_torchs = owner and axis_of(owner) == "pytorch"
    source = INSIDE_TORCH if is_torchs else str(owner or _folder_of(trial, file))
    return series(version) if axis == "cuda" else version, source


def _folder_of(trial: Trial, file: str) -> str:
    """Within the environment, if it is there. Each has a path of its own, and that is no change of a library."""
    return str(PurePath(file).parent).removeprefix(f"{trial.prefix.path}/")


def _linked_in(trial: Trial, axis: Axis) -> list[Copy]:
    """A static library maps no file of its own."""
    stack = stack_of(trial.lock)
    part = stack.parts.get(axis)
    is_static = part.package is None or axis == "cuda" if part else stack.gpu_build is None
    version = _reported(trial, axis) or (part.version if part else "")
    return [Copy(version=version, source=INSIDE_TORCH, files=[])] if is_static and (part or version) else []


def _reported(trial: Trial, axis: Axis) -> str:
    """torch tells the cuDNN that it loaded, but only the CUDA that it was built with."""
    if axis == "cuda":
        return series(trial.seen.cuda or stack_of(trial.lock).built_for)
    return decode_cudnn(trial.seen.cudnn) if axis == "cudnn" and trial.seen.cudnn else ""
