"""What "worse" means. Every verdict of every command goes through `Criterion.judge`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from envbisect.experiment.evidence import Difference, Pair, interval_of
from envbisect.experiment.metric import Metric
from envbisect.experiment.statistics import Estimate, Noise, look_at, pairs_needed
from envbisect.experiment.symptom import Symptom

ABSENT_FRACTION = 1 / 3  # an effect is absent when it is surely below this much of what was expected
MINOR = math.log(1.12)
WIDE = math.log(2.5)  # a gap that a few steps show, and that no drift of a machine feigns or hides

Answer = Literal["worse", "same", "undecided"]


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    estimate: Estimate
    answer: Answer


@dataclass(frozen=True)
class Criterion:
    """A ratio of a metric, or a symptom."""

    metric: Metric = field(default_factory=Metric)
    threshold: float = 1.05  # the smallest ratio that counts
    confidence: float = 0.95
    watch: float = 30.0  # seconds that each end runs uninterrupted before it is called no worse
    max_pairs: float = 48  # for one comparison; infinite when a time budget sets the limit instead
    is_open: bool = False  # no metric was named, so all of a script's work counts
    symptom: Symptom | None = None  # that is sought in place of a ratio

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

    def same_below(self, expected: float = 0.0) -> float:
        return max(self.log_threshold, expected * ABSENT_FRACTION)

    def judge(self, estimate: Estimate, expected: float = 0.0) -> Answer:
        if estimate.low > self.margin and estimate.mean >= self.log_threshold:
            return "worse"
        return "same" if estimate.high < self.same_below(expected) else "undecided"

    def compare(self, pair: Pair, differences: Sequence[Difference], pooled: Noise, expected: float = 0) -> Comparison:
        """As of the last look that the samples have reached."""
        pairs, share = look_at(len(differences))
        estimate = interval_of(list(differences[:pairs]), (1 - self.confidence) * share, pooled)
        return Comparison(pair, estimate, self.judge(estimate, expected))

    def pairs_to_settle(self, estimate: Estimate, expected: float = 0.0, hope: float = 0.0) -> int | None:
        """How many pairs would decide, if the truth is within `hope` of the estimate and on the easier side."""
        to_same = self.same_below(expected) - (estimate.mean - hope)
        to_worse = estimate.mean + hope - self.margin if estimate.mean + hope >= self.log_threshold else 0.0
        return pairs_needed(estimate.deviation, max(to_same, to_worse), self.confidence)


def minor_beside(effect: float) -> float:
    """Beside a culprit, a smaller effect is stated with the rest, and not pursued: one below MINOR and below a quarter
    of the culprit's, or one below 1.5x that adds a tenth of its time. Both are logarithms."""
    return max(min(MINOR, effect / 4), math.log(min(1.5, 1 + math.expm1(effect) / 10)))
