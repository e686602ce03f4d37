"""What "worse" means, and how it is measured. Every verdict of every command goes through `Criterion.judge`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from envbisect.experiment.evidence import Difference, Pair, interval_of
from envbisect.experiment.metric import Metric
from envbisect.experiment.protocol import Protocol
from envbisect.experiment.statistics import EARLY_LOOK, Estimate, Noise, look_at
from envbisect.experiment.symptom import Symptom

ABSENT_FRACTION = 1 / 3  # an effect is absent when it is surely below this much of what was expected
STARK = 2.0  # a ratio that brief timings show well enough
GLARING = 2.5  # and one that no drift of a machine feigns or hides
CLEAR_OF = 1.3  # the slow side at its best, over the fast side at its worst

Answer = Literal["worse", "same", "undecided"]


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    estimate: Estimate
    answer: Answer


@dataclass(frozen=True)
class Criterion:
    """A ratio of a metric."""

    metric: Metric = field(default_factory=Metric)
    threshold: float = 1.05  # the smallest ratio that counts
    confidence: float = 0.95
    watch: float = 30.0  # seconds that each end runs uninterrupted before it is called no worse
    max_pairs: float = 48  # for one comparison; infinite when a time budget sets the limit instead
    is_open: bool = False  # no metric was named, so all of a script's work counts
    symptom: Symptom | None = None  # that is sought in place of a ratio
    # Timing the ends settles these two.
    full: Protocol = field(default_factory=Protocol)
    brief: Protocol | None = None  # for a stark effect

    @property
    def symptom_name(self) -> str:
        return self.symptom.find if self.symptom else "slowdown"

    @property
    def log_threshold(self) -> float:
        return math.log(self.threshold)

    @property
    def margin(self) -> float:
        """What an interval must exclude for a slowdown to count. Zero would not do: a prefix has a constant luck of
        its own, and enough samples would find it."""
        return self.log_threshold / 2

    def protocol(self, effect: float = 0.0) -> Protocol:
        """For finding an effect of that size."""
        return self.brief if self.brief and effect >= math.log(STARK) else self.full

    def same_below(self, expected: float = 0.0) -> float:
        return max(self.log_threshold, expected * ABSENT_FRACTION)

    def judge(self, estimate: Estimate, expected: float = 0.0) -> Answer:
        if estimate.low > self.margin and estimate.mean >= self.log_threshold:
            return "worse"
        return "same" if estimate.high < self.same_below(expected) else "undecided"

    def compare(
        self, pair: Pair, differences: Sequence[Difference], pooled: Noise, expected: float = 0, early: bool = False
    ) -> Comparison:
        """As of the last look that the samples have reached."""
        pairs, share = EARLY_LOOK if early and len(differences) == EARLY_LOOK[0] else look_at(len(differences))
        estimate = interval_of(list(differences[:pairs]), (1 - self.confidence) * share, pooled)
        return Comparison(pair, estimate, self.judge(estimate, expected) if estimate.pairs == pairs else "undecided")
