"""The figure that is compared."""

import math
from dataclasses import dataclass
from typing import Literal

from envbisect.experiment.sample import Sample

PHASE = "phase:"  # the prefix of a metric that is one phase of a step
BETWEEN = "between"  # what a script does between its steps
BEFORE = "before"  # and after its imports, until the first
HELD = "held-memory"  # between steps
RUN = "run"  # all of one that has ended, after its imports


@dataclass(frozen=True)
class Metric:
    name: str = "step"
    higher_is_better: bool = False

    @property
    def unit(self) -> Literal["seconds", "bytes", ""]:
        return "" if self.name == "printed" else "bytes" if self.name.endswith("memory") else "seconds"

    @property
    def is_of_the_start(self) -> bool:
        return self.name in ("startup", "first-step", BEFORE)

    @property
    def sign(self) -> int:
        return -1 if self.higher_is_better else 1

    def value(self, sample: Sample) -> float | None:
        """None if the sample has none. Only positive values have a ratio."""
        value = sample.metrics.get(self.name)
        return value if sample.outcome != "broken" and value is not None and value > 0 else None

    def cost(self, sample: Sample) -> float | None:
        """A logarithm, which grows as the sample gets worse."""
        value = self.value(sample)
        return None if value is None else self.sign * math.log(value)

    def is_cut_off(self, sample: Sample) -> bool:
        """A step that times out has no phases, and a command no number. Its time is then all there is to go by."""
        is_within_a_step = self.name == "printed" or self.name.startswith(PHASE)
        return is_within_a_step and sample.outcome == "timed-out" and "step" in sample.metrics

    def show(self, value: float) -> str:
        units = {"seconds": ((1, "s"), (1e-3, "ms"), (1e-6, "us")), "bytes": ((1e9, "GB"), (1e6, "MB"))}
        scales = units.get(self.unit, ((1, ""),))
        scale, unit = next((choice for choice in scales if abs(value) >= choice[0]), scales[-1])
        scaled = value / scale
        return f"{scaled:,.0f} {unit}".strip() if abs(scaled) >= 99.95 else f"{scaled:#.3g} {unit}".strip()
