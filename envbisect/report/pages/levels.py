"""Every sample of a run, as a ratio to the old environment."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from envbisect.experiment.sample import Metric, Sample
from envbisect.experiment.statistics import Noise, estimate
from envbisect.report.pages.model import Spread


@dataclass(frozen=True)
class Levels:
    by_lock: dict[str, Spread]
    points: list[tuple[int, float, str]]  # block, ratio and lock


def levels(blocks: Sequence[Sequence[Sample]], metric: Metric, reference: str, confidence: float) -> Levels:
    """Times only compare within a block. So each environment is placed through the one, already placed, that it met
    most often, and its interval includes that one's."""
    sign = -1 if metric.higher_is_better else 1
    costs: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for number, block in enumerate(blocks):
        for sample in block:
            if value := metric.value(sample):
                costs[sample.lock][number] = sign * math.log(value)
    placed = {reference: (0.0, 0.0)} if reference in costs else {}  # the level and its margin

    def meetings(lock: str, other: str) -> float:
        return len(costs[lock].keys() & costs[other].keys()) * (2 if other == reference else 1)

    while links := [(lock, other) for lock in costs if lock not in placed for other in placed if meetings(lock, other)]:
        lock, anchor = max(links, key=lambda link: meetings(*link))
        shared = [cost - costs[anchor][number] for number, cost in costs[lock].items() if number in costs[anchor]]
        found = estimate(shared, 1 - confidence, Noise())
        placed[lock] = (placed[anchor][0] + found.mean, math.hypot(placed[anchor][1], found.high - found.mean))

    points = []
    for number in range(len(blocks)):
        present = [lock for lock in placed if number in costs[lock]]
        drift = sum(costs[lock][number] - placed[lock][0] for lock in present) / max(1, len(present))
        points += [(number, math.exp(costs[lock][number] - drift), lock) for lock in present]
    by_lock, timed_out = {}, {sample.lock for block in blocks for sample in block if sample.outcome == "timed-out"}
    for lock in (lock for lock in costs if lock in placed):
        level, margin = placed[lock]
        is_bounded = 0 < margin < math.inf and lock not in timed_out and len(costs[lock]) >= 3
        low, high = (math.exp(level - margin), math.exp(level + margin)) if is_bounded else (None, None)
        samples = [ratio for _, ratio, own in points if own == lock]
        by_lock[lock] = Spread(samples, math.exp(level), low, high, lock in timed_out)
    return Levels(by_lock, points)
