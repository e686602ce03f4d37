"""Which PyTorch, CUDA toolkit, cuDNN and NCCL a lock holds, in all the ways that they are packaged.

This only names and orders things. Whether a package is guilty is always decided by timing it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from packaging.requirements import Requirement

from envbisect.model.lock import Key, Lock, Package
from envbisect.model.records import spec_name

Axis = Literal["pytorch", "cuda", "cudnn", "nccl"]
# Each build of torch is made for one mix of these three. Any NCCL of its major version will do.
AXES: dict[Axis, str] = {"pytorch": "PyTorch", "cuda": "CUDA", "cudnn": "cuDNN"}
LOADED_AXES: dict[Axis, str] = {**AXES, "nccl": "NCCL"}

_LIBRARIES = "cublas|cufft|cufile|curand|cusolver|cusparse|npp|nvfatbin|nvjitlink|nvjpeg|nvtx"
_MEMBERS: dict[Axis, re.Pattern[str]] = {
    "pytorch": re.compile(r"torch|pytorch(-cpu|-gpu)?|libtorch"),
    "cudnn": re.compile(r"(lib)?cudnn(-dev|-jit)?|libcudnn\d+(-cuda-\d+)?|nvidia-cudnn(-cu\d+)?"),
    "nccl": re.compile(r"nccl|libnccl\d*(-dev)?|nvidia-nccl(-cu\d+)?"),
    "cuda": re.compile(
        rf"cudatoolkit|pytorch-cuda|cuda\d*|cuda-(?!python|bindings|pathfinder|core).+|lib({_LIBRARIES})(-dev)?"
        rf"|nvidia-(cuda-.+|{_LIBRARIES})(-cu\d+)?"
    ),
}
# The packages whose version is their axis's, the most telling first.
_VERSIONED = [
    re.compile(pattern)
    for pattern in (
        "pytorch-cuda",
        "cudatoolkit",
        "cuda-version",
        "cuda-cudart",
        r"nvidia-cuda-runtime(-cu\d+)?",
        "cuda-toolkit",
        "cudnn",
        "libcudnn",
        r"nvidia-cudnn(-cu\d+)?",
        r"nccl|nvidia-nccl(-cu\d+)?",
    )
]
_TORCHES = [Key("pip", "torch"), *(Key("conda", name) for name in ("pytorch", "pytorch-gpu", "pytorch-cpu"))]
_FEATURE = re.compile(r"cuda(\d{2,3})")
_BUILT_FOR = re.compile(r"(?:cuda|(?<![a-z])cu)(\d+\.\d+|\d{2,3})")
_LINKED_CUDNN = re.compile(r"cudnn(\d[\d.]*)")


@dataclass(frozen=True)
class Part:
    version: str  # empty if the metadata does not tell
    package: Package | None  # None for a library that is inside torch's own files


@dataclass(frozen=True)
class Stack:
    parts: dict[Axis, Part]
    gpu_build: bool | None = None  # of torch; None without torch, or if its metadata does not tell
    built_for: str = ""  # the CUDA that torch was compiled with; a later one of that major may be installed

    @property
    def torch(self) -> Package | None:
        return self.parts["pytorch"].package if "pytorch" in self.parts else None

    def version(self, axis: Axis) -> str | None:
        return self.parts[axis].version if axis in self.parts else None


@lru_cache(maxsize=2**14)
def axis_of(key: Key) -> Axis | None:
    if key.manager == "variable":
        return None
    return next((axis for axis, members in _MEMBERS.items() if members.fullmatch(key.name)), None)


def version_rank(key: Key) -> int | None:
    """None unless this package's version is that of the toolkit, of cuDNN or of NCCL."""
    return next((rank for rank, name in enumerate(_VERSIONED) if name.fullmatch(key.name)), None)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def written(version: Sequence[int]) -> str:
    return ".".join(map(str, version))


def release(version: str) -> str:
    """Less .post1 or +cu118, which name a build."""
    return re.sub(r"(\.post\d+)?(\+.*)?$", "", version)


def series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def generation(toolkit: str) -> tuple[int, ...]:
    """Toolkits of one generation share their libraries' file names and their driver. From 11 on, that is the major."""
    found = numbers(toolkit)
    return found[:1] if found >= (11,) else found[:2]


def spelled_out(package: Package) -> str:
    """The build string, with a wheel's local version. The official 0.4.1 has py27__9.0.176_7.1.2_2, without names."""
    local = package.version.partition("+")[2] if package.manager == "pip" else ""
    build = re.sub(r"__(\d+\.[\d.]+)_(\d+\.[\d.]+)_", r"_cuda\1_cudnn\2_", package.build)
    return f"{build}_{re.sub(r'^cu(?=[0-9])', 'cuda', local)}" if local else build


def built_for(torch: Package) -> str:
    """From cuda10.1.243, cuda118 or +cu118."""
    match = _BUILT_FOR.search(spelled_out(torch))
    return _dotted(match[1]) if match else ""


def linked_cudnn(package: Package) -> str:
    """The cuDNN that a build string names, as those of the pytorch channel do."""
    match = _LINKED_CUDNN.search(spelled_out(package))
    return match[1] if match else ""


def dependency_names(package: Package) -> set[str]:
    return {Requirement(text).name if package.manager == "pip" else spec_name(text) for text in package.depends}


@lru_cache(maxsize=1024)
def stack_of(lock: Lock) -> Stack:
    lock = lock.contents
    torch = next((lock.packages[key] for key in _TORCHES if key in lock.packages), None)
    if torch is None:
        found = {axis: _installed(lock, axis, set(), None) for axis in ("cuda", "cudnn")}
        features = sorted((_dotted(m[1]) for key in lock.packages if (m := _FEATURE.fullmatch(key.name))), key=numbers)
        found["cuda"] = found["cuda"] or (Part(features[-1], None) if features else None)
        return Stack({axis: part for axis in AXES if (part := found.get(axis))})

    core = lock.packages.get(Key(torch.manager, "libtorch"), torch)
    needs = dependency_names(torch) | dependency_names(core)
    linked = {axis_of(Key(torch.manager, name)) for name in needs}
    parts: dict[Axis, Part] = {"pytorch": Part(torch.version.partition("+")[0], torch)}
    compiled = built_for(torch)
    if not (compiled or linked & {"cuda", "cudnn"}):
        # A wheel from PyPI says nothing of a CUDA that it bundles.
        untold = "rocm" in torch.build or (torch.manager == "pip" and "+cpu" not in torch.version)
        return Stack(parts, None if untold else False)
    inside: dict[Axis, str] = {"cuda": compiled, "cudnn": linked_cudnn(torch)}
    for axis, version in inside.items():
        parts[axis] = (_installed(lock, axis, needs, torch) if axis in linked else None) or Part(version, None)
    if nccl := _installed(lock, "nccl", needs, torch) if "nccl" in linked else None:
        parts["nccl"] = nccl
    return Stack(parts, True, compiled or parts["cuda"].version)


def _installed(lock: Lock, axis: str, needs: set[str], torch: Package | None) -> Part | None:
    """A wheel loads wheels, and a conda build conda's packages."""
    candidates = [
        (key.name not in needs, rank, key)
        for key in lock.packages
        if axis_of(key) == axis
        and (rank := version_rank(key)) is not None
        and (torch is None or key.manager == torch.manager)
    ]
    if not candidates:
        return None
    package = lock.packages[min(candidates)[2]]
    return Part(series(package.version) if axis == "cuda" else ".".join(package.version.split(".")[:3]), package)


def _dotted(digits: str) -> str:
    return digits if "." in digits else f"{digits[:-1]}.{digits[-1]}"
