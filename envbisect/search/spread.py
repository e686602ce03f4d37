"""A slowdown that no one group causes: over which groups it is spread."""

import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.driver import Steps
from envbisect.experiment.evidence import Pair
from envbisect.experiment.statistics import FEW_PAIRS, Estimate
from envbisect.model.changes import Keys
from envbisect.model.lock import Lock
from envbisect.search.prior import Prior

PARTS = 4  # of a stretch, which one block times
MOST_BLOCKS = 12
BLOCKS_TO_TELL = 48  # whether it is spread at all
ALL_BLOCKS = 96
LEAST_SHARE = 0.2  # of the gap, on either side of a cut
SHOWN_AT = 0.7  # of an effect, as logarithms: a threshold at which it can be confirmed

Stretch = tuple[int, int]  # of the row of groups


@dataclass(frozen=True)
class Part:
    keys: Keys
    estimate: Estimate


@dataclass(frozen=True)
class Spread:
    parts: tuple[Part, ...]  # largest first. What is in none was seen to add next to nothing.
    threshold: float  # at which a search would name them


class SpreadSearch:
    """Cuts the row of all groups into stretches, and those that are slower again, for as long as the noise allows."""

    def __init__(self, comparer: Comparer, ends: Pair, prior: Prior) -> None:
        self.comparer, self.prior, self.graph = comparer, prior, comparer.graph(ends)
        weights = prior.weights(self.graph.changes)
        self.groups = self.graph.chain(weights)
        self._weight = list(accumulate((sum(weights[key] for key in group) for group in self.groups), initial=0.0))
        self._gap, self._is_spread = comparer.lenient(ends), False
        self._locks: dict[int, Lock] = {}

    def run(self) -> Steps[Spread | None]:
        self.comparer.begin("rest", "Checking whether the slowdown is spread over several changes")
        todo, parts, began = deque([((0, len(self.groups)), self._gap)]), [], self.comparer.blocks
        while todo:
            (start, end), whole = todo.popleft()
            is_visible = not self._is_spread or whole.mean > 2 * PARTS * whole.deviation / math.sqrt(MOST_BLOCKS)
            may_cut = end - start > 1 and whole.low > 0 and is_visible and self.comparer.blocks - began < ALL_BLOCKS
            inner = (yield from self._cut(start, end)) if may_cut else []
            if len(inner) and sum(found.mean for _, found in inner) > whole.mean / 2:
                todo += sorted(inner, key=lambda found: -found[1].mean)
            else:  # its parts are too thin to tell from none
                parts.append(Part(frozenset(chain(*self.groups[start:end])), whole))
        parts.sort(key=lambda part: -part.estimate.mean)
        return Spread(tuple(parts), self._threshold(parts)) if self._is_spread else None

    def _cut(self, start: int, end: int) -> Steps[list[tuple[Stretch, Estimate]]]:
        """The stretches within that may be slower."""
        comparer, low, high = self.comparer, self._weight[start], self._weight[end]
        targets = (low + (high - low) * part / PARTS for part in range(1, PARTS))
        inner = (min((abs(self._weight[n] - target), n) for n in range(start + 1, end))[1] for target in targets)
        points = sorted({start, end, *inner})
        for done in range(1, BLOCKS_TO_TELL + 1):
            yield from comparer.run(map(self._lock, points), repeats=True)
            points = [point for point in points if not comparer.evidence.is_broken(self._lock(point))]
            if len(points) < 3 or (points[0], points[-1]) != (start, end):
                return []
            found = [(stretch, self._between(*stretch)) for stretch in pairwise(points)]
            if done >= FEW_PAIRS:
                self._is_spread |= any(self._divides(start, point, end) for point in points[1:-1])
                is_told = all(estimate.low > 0 or self._is_negligible(estimate) for _, estimate in found)
                is_in_one = any(estimate.low > (1 - LEAST_SHARE) * self._gap.mean for _, estimate in found)
                if is_told or (done >= MOST_BLOCKS and (self._is_spread or is_in_one)):
                    break
        return [(stretch, estimate) for stretch, estimate in found if not self._is_negligible(estimate)]

    def _divides(self, start: int, cut: int, end: int) -> bool:
        sides = self._between(start, cut), self._between(cut, end)
        return all(side.low > 0 and side.mean > LEAST_SHARE * self._gap.mean for side in sides)

    def _is_negligible(self, estimate: Estimate) -> bool:
        return estimate.low <= 0 and estimate.high < min(self.comparer.criterion.margin, self._gap.mean / 10)

    def _between(self, start: int, end: int) -> Estimate:
        return self.comparer.lenient(Pair(self._lock(start), self._lock(end)))

    def _lock(self, point: int) -> Lock:
        if point not in self._locks:
            self._locks[point] = self.graph.hybrid(chain(*self.groups[:point]))
        return self._locks[point]

    def _threshold(self, parts: Sequence[Part]) -> float:
        def each(part: Part) -> float:
            groups = [group for group in self.groups if group <= part.keys]
            return part.estimate.mean / (sum(not self.prior.loaded.isdisjoint(g) for g in groups) or len(groups))

        effect = statistics.median([each(part) for part in parts if part.estimate.mean > 0] or [0.0])
        return max(1.005, min(self.comparer.criterion.threshold, round(math.exp(SHOWN_AT * effect), 3)))
