"""Every sample of a run, as a ratio to the old environment."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from envbisect.experiment.levels import Level, levels
from envbisect.experiment.metric import Metric
from envbisect.experiment.sample import Sample
from envbisect.report.pages.model import Spread


@dataclass(frozen=True)
class Levels:
    by_lock: dict[str, Spread]
    points: list[tuple[int, float, str]]  # block, ratio and lock


def plotted(blocks: Sequence[Sequence[Sample]], metric: Metric, reference: str, confidence: float) -> Levels:
    costs: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for number, block in enumerate(blocks):
        for sample in block:
            if (cost := metric.cost(sample)) is not None:
                costs[sample.lock][number] = cost
    placed = levels(blocks, metric, reference, confidence) if reference in costs else {}
    # A glaring gap is steered by processes that run alone. Those are set against the reference's typical cost.
    typical = median(costs[reference].values()) if placed else 0.0
    for lock in [lock for lock in costs if placed and lock not in placed]:
        placed[lock] = Level(median(costs[lock].values()) - typical, math.inf)
    points = []
    for number in range(len(blocks)):
        present = [lock for lock in placed if number in costs[lock]]
        drift = fmean(costs[lock][number] - placed[lock][0] for lock in present) if present[1:] else typical
        points += [(number, math.exp(costs[lock][number] - drift), lock) for lock in present]
    by_lock, timed_out = {}, {sample.lock for block in blocks for sample in block if sample.outcome == "timed-out"}
    for lock in (lock for lock in costs if lock in placed):
        level, margin = placed[lock]
        is_bounded = 0 < margin < math.inf and lock not in timed_out and len(costs[lock]) >= 3
        low, high = (math.exp(level - margin), math.exp(level + margin)) if is_bounded else (None, None)
        samples = [ratio for _, ratio, own in points if own == lock]
        by_lock[lock] = Spread(samples, math.exp(level), low, high, lock in timed_out)
    return Levels(by_lock, points)
