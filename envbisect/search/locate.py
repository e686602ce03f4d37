"""Noisy bisection: finds the largest step up along a path of locks."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.driver import Steps, solve
from envbisect.experiment.evidence import Pair
from envbisect.model.lock import Lock
from envbisect.search.belief import Belief, believe

SURE_TO_SPLIT = 0.8
SURE_TO_STOP = 0.95
MAX_REPEATS = 6  # of one lock; after that the confirmation is the cheaper judge
SPARE_BLOCKS = 10  # repeats along a whole path, beside two for each halving: a slope never looks like a sure step
PLAUSIBLE = 0.05


@dataclass
class Path:
    """Locks in a row, from a fast one to a slow one. Point 0 is `ends.fast`; each weight leads to the next point."""

    ends: Pair
    weights: Sequence[float]  # the prior chance that the step is here, in any scale
    make: Callable[[int], Lock | None]  # an inner point; None if it cannot exist
    unit: str  # what lies between the points, for progress lines
    patience: int = 2  # how many broken locks to meet in a stretch before giving it up
    made: dict[int, Lock | None] = field(default_factory=dict)
    breaks_in_stretches: bool = False  # long ones, whose two edges are found first and whatever the patience

    def __post_init__(self) -> None:
        self.made |= {0: self.ends.fast, len(self.weights): self.ends.slow}

    def at(self, point: int) -> Steps[Lock | None]:
        return self.made[point] if point in self.made else (yield from solve(partial(self._make_once, point)))

    def _make_once(self, point: int) -> Lock | None:
        if point not in self.made:
            self.made[point] = self.make(point)
        return self.made[point]


@dataclass(frozen=True)
class Step:
    """The closest pair of working locks round a step. Points remain between them only if those could not be run."""

    pair: Pair
    start: int
    end: int
    rise: float
    broken: tuple[Lock, ...]


def locate(comparer: Comparer, path: Path, wide: bool = False) -> Steps[Step | None]:
    """Each midpoint is timed beside the path's fast end, and with `wide` so are the quartiles.
    None if one of the ends does not run."""
    evidence, reference, last = comparer.evidence, path.ends.fast, len(path.weights)
    cumulative = [total / sum(path.weights) for total in accumulate(path.weights, initial=0.0)]
    began, opened = comparer.blocks, last == 1
    while not comparer.first_broken(path.ends):
        locks = {point: lock for point, lock in sorted(path.made.items()) if lock is not None}
        broken = {point for point, lock in locks.items() if evidence.is_broken(lock)}
        working = {point: lock for point, lock in locks.items() if point and point not in broken}
        observed = {point: v for point, lock in working.items() if (v := comparer.levels(path.ends, lock))}
        if (likeliest := _likeliest(cumulative)) is not None and not opened and not observed.keys() - {last}:
            opened = True
            yield from _open_around(comparer, path, likeliest, broken)
            continue
        if last not in observed:
            middle = yield from _midpoint(path, cumulative, 0, last, broken)
            more = (yield from _quartiles(path, cumulative, 0, last, broken)) if wide else []
            yield from comparer.run([reference, *filter(None, [middle]), *more, path.ends.slow])
            continue
        points = [0, *observed]
        shares = [cumulative[end] - cumulative[start] for start, end in pairwise(points)]
        belief = believe(list(observed.values()), shares, comparer.deviation)
        best = max(range(len(shares)), key=belief.rises.__getitem__)
        start, end = points[best : best + 2]
        plausible = [index for index, chance in enumerate(belief.chances) if chance > PLAUSIBLE or index == best]
        comparer.focus = Pair(locks[points[plausible[0]]], locks[points[plausible[-1] + 1]])

        middle = yield from _midpoint(path, cumulative, start, end, broken)
        sure = not comparer.deviation or belief.chances[best] >= (SURE_TO_STOP if middle is None else SURE_TO_SPLIT)
        out_of_repeats = comparer.blocks - began - len(observed) >= SPARE_BLOCKS + 2 * math.log2(last)
        doubtful = None if sure or out_of_repeats else _doubtful_point(belief, best, [0, *map(len, observed.values())])
        if doubtful is None and middle is None:
            rise = belief.levels[best + 1] - belief.levels[best]
            inside = tuple(locks[point] for point in sorted(broken) if start < point < end)
            return Step(Pair(locks[start], locks[end]), start, end, rise, inside)
        lock = locks[points[doubtful]] if doubtful is not None else middle
        assert lock is not None
        detail = f", {end - start} {path.unit} left" if end - start > 1 and path.unit else ""
        beside = (yield from _quartiles(path, cumulative, start, end, broken)) if wide and doubtful is None else []
        comparer.blocks_left = math.log2(end - start) / (2 if beside else 1) if detail else 0
        yield from comparer.steer(path.ends, [lock, *beside], detail)
        comparer.blocks_left = 0
    return None


def _likeliest(cumulative: Sequence[float]) -> int | None:
    """The point after which over half of the prior lies before the next."""
    return next((point for point, (before, after) in enumerate(pairwise(cumulative)) if after - before > 0.5), None)


def _open_around(comparer: Comparer, path: Path, point: int, broken: set[int]) -> Steps[None]:
    """Both sides of the likeliest step are wanted anyway, and with the ends they make a block of its confirmation."""
    sides = []
    for side in sorted({point, point + 1} - broken):
        lock = yield from path.at(side)
        sides += [lock] if lock else []
    reference = path.ends.fast
    if not all(lock == reference or comparer.lenient(Pair(reference, lock)).pairs for lock in sides):
        if len(sides) == 2:
            comparer.foresee(Pair(*sides))
        yield from comparer.run([reference, *sides, path.ends.slow])


def _quartiles(path: Path, cumulative: Sequence[float], start: int, end: int, broken: set[int]) -> Steps[list[Lock]]:
    """The midpoints of the two halves."""
    middle = yield from _midpoint(path, cumulative, start, end, broken)
    point = next((point for point, lock in path.made.items() if middle and lock == middle), None)
    found = []
    for half in ((start, point), (point, end)) if point else ():
        found.append((yield from _midpoint(path, cumulative, *half, broken)))
    return list(filter(None, found))


def level(comparer: Comparer, ends: Pair, lock: Lock) -> float:
    return statistics.fmean(comparer.levels(ends, lock) or [0.0])


def _doubtful_point(belief: Belief, segment: int, repeats: Sequence[int]) -> int | None:
    """The point whose level is least sure, of those round the best segment and round its closest rival."""
    rivals = sorted(range(len(belief.rises)), key=lambda index: -belief.rises[index])[:2]
    near = {segment, segment + 1} | {point for rival in rivals for point in (rival, rival + 1)}
    open_points = [point for point in sorted(near) if point and repeats[point] < MAX_REPEATS]
    if not {segment, segment + 1}.intersection(open_points):
        return None
    return max(open_points, key=belief.doubts.__getitem__)


def _midpoint(path: Path, cumulative: Sequence[float], start: int, end: int, broken: set[int]) -> Steps[Lock | None]:
    """The point that halves the prior weight. Breakage comes in stretches, so next to it, the farthest point."""
    obstacles = sorted(point for point in broken if start < point < end)
    points = set(range(start + 1, end)) - broken
    beside = {point for point in points if obstacles and not obstacles[0] < point < obstacles[-1]}
    if path.breaks_in_stretches and beside:
        points = beside
    elif len(obstacles) >= path.patience:
        return None
    half = (cumulative[start] + cumulative[end]) / 2

    def awkwardness(point: int) -> float:
        if obstacles:
            return -min(abs(point - other) for other in (start, end, *obstacles))
        return abs(cumulative[point] - half)

    for point in sorted(points, key=lambda point: (awkwardness(point), point)):
        if (lock := (yield from path.at(point))) is not None and lock not in path.ends:
            return lock
    return None
