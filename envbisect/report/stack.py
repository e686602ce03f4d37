"""PyTorch, CUDA and cuDNN in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from envbisect.experiment.sample import Sample
from envbisect.measure.loaded_stack import INSIDE_TORCH, cudnn_faults
from envbisect.measure.loaded_stack import as_loaded as as_loaded
from envbisect.model.cuda_stack import AXES, Axis, stack_of
from envbisect.model.lock import Lock

Loaded = Mapping[str, Sequence[Mapping[str, Any]]]


def loaded(samples: Sequence[Sample]) -> Loaded:
    return next((sample.facts["stack"] for sample in samples if "stack" in sample.facts), {})


def as_declared(lock: Lock, axis: Axis) -> str:
    part = stack_of(lock).parts.get(axis)
    return "none" if part is None else (part.version or "unknown") + ("" if part.package else f" ({INSIDE_TORCH})")


def comparison(before: Loaded, after: Loaded) -> str:
    shown = ((title, as_loaded(before, axis), as_loaded(after, axis)) for axis, title in AXES.items())
    return "; ".join(f"{title} {old}" + (f" -> {new}" if new != old else "") for title, old, new in shown)


def moved(before: Loaded, after: Loaded) -> list[Axis]:
    return [axis for axis in AXES if as_loaded(before, axis) != as_loaded(after, axis)]


def cudnn_warnings(label: str, lock: Lock, samples: Sequence[Sample]) -> Iterator[str]:
    return cudnn_faults(label, lock, next((sample.facts for sample in samples if "stack" in sample.facts), {}))
