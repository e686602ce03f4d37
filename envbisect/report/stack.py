"""PyTorch, CUDA and cuDNN in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from envbisect.measure.loaded_stack import INSIDE_TORCH
from envbisect.measure.samples import Sample
from envbisect.packages.cuda_stack import AXES, Axis, axis_of, stack_of
from envbisect.packages.lock import Lock
from envbisect.report.words import listing

Loaded = Mapping[str, Sequence[Mapping[str, Any]]]


def loaded(samples: Sequence[Sample]) -> Loaded:
    return next((sample.facts["stack"] for sample in samples if "stack" in sample.facts), {})


def as_loaded(stack: Loaded, axis: Axis) -> str:
    copies = stack.get(axis, ())

    def show(copy: Mapping[str, Any]) -> str:
        source = copy["source"]
        is_notable = axis != "pytorch" and (len(copies) > 1 or source == INSIDE_TORCH or source.startswith("/"))
        return (copy["version"] or "unknown") + (f" ({source})" if is_notable else "")

    return " + ".join(map(show, copies)) or "none"


def as_declared(lock: Lock, axis: Axis) -> str:
    part = stack_of(lock).parts.get(axis)
    return "none" if part is None else (part.version or "unknown") + ("" if part.carrier else f" ({INSIDE_TORCH})")


def comparison(before: Loaded, after: Loaded) -> str:
    shown = ((title, as_loaded(before, axis), as_loaded(after, axis)) for axis, title in AXES.items())
    return "; ".join(f"{title} {old}" + (f" -> {new}" if new != old else "") for title, old, new in shown)


def moved(before: Loaded, after: Loaded) -> list[Axis]:
    return [axis for axis in AXES if as_loaded(before, axis) != as_loaded(after, axis)]


def cudnn_warnings(label: str, lock: Lock, samples: Sequence[Sample]) -> Iterator[str]:
    copies = loaded(samples).get("cudnn", ())
    installed = [package for key, package in sorted(lock.packages.items()) if axis_of(key) == "cudnn"]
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
    if error := next((sample.facts["cudnn_error"] for sample in samples if "cudnn_error" in sample.facts), None):
        yield f"The cuDNN of {label} fails torch's version check, so its makers do not support the pair: {error}"
