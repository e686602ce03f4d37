"""What the search asks for, and what it gets back."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from envbisect.model.lock import Key, Lock

Outcome = Literal["ok", "broken", "timed-out"]

PHASE = "phase:"  # the prefix of a metric that is one phase of a step
ALIKE_WITHIN = 1.5  # two brief timings of one process; further apart, it was still warming up
LOSS_TOLERANCE = 0.01  # wide enough for another BLAS or for TF32


def losses_agree(one: float | None, other: float | None) -> bool:
    """None stands for a step that returns no number, or none that is finite."""
    if one is None or other is None:
        return one is other
    return math.isclose(one, other, rel_tol=LOSS_TOLERANCE, abs_tol=1e-9)


@dataclass(frozen=True)
class Block:
    """One fresh process of each lock, side by side on one node. Times are compared only within a block."""

    locks: tuple[Lock, ...]
    inspect: bool = False  # also find out what is loaded and where the time goes
    repeats: bool = False  # it is likely to be asked for again
    coarse: bool = False  # what is sought is so large that two turns show it
    times_startup: bool = True  # else its processes may start at the same time

    @property
    def signature(self) -> tuple[str, ...]:
        return tuple(sorted(lock.id for lock in self.locks))


@dataclass(frozen=True)
class Sample:
    """One process."""

    lock: str
    node: str
    block: int
    outcome: Outcome
    metrics: Mapping[str, float] = field(default_factory=dict)  # lower bounds if it timed out
    seconds: float = 0.0  # its share of the block's wall time
    cold: bool = False  # the first process of its lock in this run
    problem: str = ""  # why it is not ok
    facts: Mapping[str, Any] = field(default_factory=dict)  # versions, device, threads, loss
    loaded: tuple[Key, ...] = ()
    hot: Mapping[Key, float] = field(default_factory=dict)  # the fraction of a step spent in each package

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "hot": [[*key, share] for key, share in self.hot.items()]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Sample":
        keyed: dict[str, Any] = {
            "loaded": tuple(Key(*key) for key in data["loaded"]),
            "hot": {Key(manager, name): share for manager, name, share in data["hot"]},
        }
        return cls(**{**data, **keyed})


@dataclass(frozen=True)
class Metric:
    """The figure that is compared."""

    name: str = "step"
    higher_is_better: bool = False

    @property
    def unit(self) -> Literal["seconds", "bytes", ""]:
        return "" if self.name == "printed" else "bytes" if self.name.endswith("memory") else "seconds"

    def value(self, sample: Sample) -> float | None:
        """None if the sample says nothing. Only positive values have a ratio."""
        value = sample.metrics.get(self.name)
        return value if sample.outcome != "broken" and value is not None and value > 0 else None

    def show(self, value: float) -> str:
        units = {"seconds": ((1, "s"), (1e-3, "ms"), (1e-6, "us")), "bytes": ((1e9, "GB"), (1e6, "MB"))}
        scales = units.get(self.unit, ((1, ""),))
        scale, unit = next((choice for choice in scales if abs(value) >= choice[0]), scales[-1])
        scaled = value / scale
        return f"{scaled:,.0f} {unit}".strip() if abs(scaled) >= 99.95 else f"{scaled:#.3g} {unit}".strip()
