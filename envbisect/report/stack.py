"""PyTorch, CUDA and cuDNN in words."""

from collections.abc import Sequence

from envbisect.experiment.sample import Sample
from envbisect.model.cuda_stack import AXES, Axis, stack_of
from envbisect.model.loaded_stack import INSIDE_TORCH, LoadedStack
from envbisect.model.loaded_stack import as_loaded as as_loaded
from envbisect.model.lock import Lock


def loaded(samples: Sequence[Sample]) -> LoadedStack:
    return next((sample.seen.stack for sample in samples if sample.seen.stack), {})


def as_declared(lock: Lock, axis: Axis) -> str:
    part = stack_of(lock).parts.get(axis)
    return "none" if part is None else (part.version or "unknown") + ("" if part.package else f" ({INSIDE_TORCH})")


def comparison(before: LoadedStack, after: LoadedStack) -> str:
    shown = ((title, as_loaded(before, axis), as_loaded(after, axis)) for axis, title in AXES.items())
    return "; ".join(f"{title} {old}" + (f" -> {new}" if new != old else "") for title, old, new in shown)


def moved(before: LoadedStack, after: LoadedStack) -> list[Axis]:
    return [axis for axis in AXES if as_loaded(before, axis) != as_loaded(after, axis)]
