"""PyTorch, CUDA, cuDNN and NCCL in words."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from envbisect.experiment.metric import PHASE
from envbisect.experiment.sample import Sample
from envbisect.model.cuda_stack import AXES, LOADED_AXES, Axis, stack_of
from envbisect.model.loaded_stack import INSIDE_TORCH, LoadedStack
from envbisect.model.loaded_stack import as_loaded as as_loaded
from envbisect.model.lock import Lock


def loaded(samples: Sequence[Sample]) -> LoadedStack:
    return next((sample.seen.stack for sample in samples if sample.seen.stack), {})


def as_declared(lock: Lock, axis: Axis) -> str:
    part = stack_of(lock).parts.get(axis)
    return "none" if part is None else (part.version or "unknown") + ("" if part.package else f" ({INSIDE_TORCH})")


def comparison(before: LoadedStack, after: LoadedStack) -> str:
    shown = (
        (title, as_loaded(before, axis), as_loaded(after, axis))
        for axis, title in LOADED_AXES.items()
        if axis in AXES or axis in {*before, *after}
    )
    return "; ".join(f"{title} {old}" + (f" -> {new}" if new != old else "") for title, old, new in shown)


def moved(before: LoadedStack, after: LoadedStack) -> list[Axis]:
    return [axis for axis in LOADED_AXES if as_loaded(before, axis) != as_loaded(after, axis)]


def between_ranks(samples: Sequence[Sample]) -> dict[str, Any] | None:
    """How the ranks of one environment talk, and the bus bandwidth of its phases, in bytes a second."""
    seen = next((sample.seen for sample in samples if sample.seen.transport), None)
    if seen is None:
        return None
    seconds = {
        name: [s.metrics[PHASE + name] for s in samples if s.metrics.get(PHASE + name)] for name in seen.bus_bytes or ()
    }
    bandwidth = {
        name: round((seen.bus_bytes or {})[name] / geometric_mean(own)) for name, own in seconds.items() if own
    }
    return {"transport": seen.transport, "bus_bandwidth": bandwidth}


def ranks_text(*sides: Mapping[str, Any] | None) -> str:
    """Of `between_ranks`, for old and new."""
    known = list(filter(None, sides))
    text = (
        "The ranks talk through " + " -> ".join(dict.fromkeys(side["transport"] for side in known)) + "."
        if known
        else ""
    )
    rates = [
        f"{name} " + " -> ".join(f"{side['bus_bandwidth'][name] / 1e9:.3g}" for side in known)
        for name in (known[0]["bus_bandwidth"] if known else ())
        if all(name in side["bus_bandwidth"] for side in known)
    ]
    return text + f" Bus bandwidth in GB/s: {', '.join(rates)}." * bool(rates)
