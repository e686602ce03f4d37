"""Every lock of a run, as a ratio to one of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

from envbisect.experiment.metric import Metric
from envbisect.experiment.protocol import Protocol
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import Noise, estimate


class Level(NamedTuple):
    """As logarithms."""

    mean: float
    margin: float


def levels(blocks: Sequence[Sequence[Sample]], metric: Metric, reference: str, confidence: float) -> dict[str, Level]:
    """Times only compare within a block. So each lock is placed through the one, already placed, that it met most
    often under one protocol, and its interval includes that one's."""
    met: defaultdict[tuple[str, str, Protocol], list[float]] = defaultdict(list)
    weights = Counter[tuple[str, str, Protocol]]()
    for block in blocks:
        costs = [(sample, cost) for sample in block if (cost := metric.cost(sample)) is not None]
        for (anchor, before), (sample, after) in permutations(costs, 2):
            met[link := (anchor.lock, sample.lock, sample.protocol)].append(after - before)
            is_exact = anchor.outcome == sample.outcome == "ok"
            weights[link] += (200 if anchor.lock == reference else 100) if is_exact else 1
    placed = {reference: Level(0.0, 0.0)}
    while links := [link for link in met if link[0] in placed and link[1] not in placed]:
        link = max(links, key=weights.__getitem__)
        found, base = estimate(met[link], 1 - confidence, Noise()), placed[link[0]]
        placed[link[1]] = Level(base.mean + found.mean, math.hypot(base.margin, found.high - found.mean))
    return placed
