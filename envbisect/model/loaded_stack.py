"""PyTorch, CUDA and cuDNN as a process really loaded them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from envbisect.errors import listing
from envbisect.model.cuda_stack import Axis, axis_of
from envbisect.model.lock import Lock

INSIDE_TORCH = "inside torch"


class Copy(TypedDict):
    version: str  # empty if it cannot be told
    source: str  # a package, a folder that belongs to none, or INSIDE_TORCH
    files: list[str]


LoadedStack = Mapping[str, Sequence[Copy]]  # for each axis, the copies in use


def as_loaded(stack: LoadedStack, axis: Axis) -> str:
    copies = stack.get(axis, ())

    def show(copy: Copy) -> str:
        source = copy["source"]
        is_notable = axis != "pytorch" and (len(copies) > 1 or source == INSIDE_TORCH or source.startswith("/"))
        return (copy["version"] or "unknown") + (f" ({source})" if is_notable else "")

    return " + ".join(map(show, copies)) or "none"


def cudnn_faults(label: str, lock: Lock, stack: LoadedStack | None, error: str | None) -> Iterator[str]:
    """Ways in which the cuDNN that a process used is not the one that is installed."""
    copies = (stack or {}).get("cudnn", ())
    installed = [package for key, package in sorted(lock.contents.packages.items()) if axis_of(key) == "cudnn"]
    # An image's base system often has one that torch is not meant to use.
    installed = [package for package in installed if not (lock.image and package.manager == "system")]
    sources = {copy["source"] for copy in copies}
    # A metapackage has no files of its own, so conda's cuDNN packages count as one.
    used_managers = {package.manager for package in installed if str(package.key) in sources}
    idle = [
        p for p in installed if str(p.key) not in sources and not (p.manager == "conda" and "conda" in used_managers)
    ]
    if copies and idle:
        in_use = as_loaded({"cudnn": copies}, "cudnn")
        yield f"The {idle[0].key} package of {label} ({idle[0].version}) was not in use: cuDNN {in_use} was."
    if len(copies) > 1:
        parts = (f"{listing(copy['files'], 2)} from {copy['source']}" for copy in copies)
        yield f"{label} ran on a mix of cuDNNs: {'; '.join(parts)}. Check LD_LIBRARY_PATH and LD_PRELOAD."
    if error:
        yield f"The cuDNN of {label} fails torch's version check, so its makers do not support the pair: {error}"
