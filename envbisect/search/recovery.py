"""Speed may fall, recover and fall again over the releases. Only the last fall explains the slow end."""

import math
from itertools import pairwise

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.driver import Steps
from envbisect.experiment.evidence import Pair
from envbisect.model.changes import changes_between
from envbisect.model.lock import Lock
from envbisect.search.locate import Path, Step, level

MORE_RELEASES = 6  # than the bisection has timed
MOST_BYTES = 2e9  # of their packages
MOST_PAIRS = 5
A_BLOCK = 3  # beside the reference


def after_a_recovery(comparer: Comparer, path: Path, step: Step) -> Steps[Pair | None]:
    """From the latest release after `step` that is good again, to the slow end."""
    if comparer.is_the_very_change(step.pair, path.ends):
        return None
    gap = level(comparer, path.ends, path.ends.slow)
    # A release has recovered if it is back below both of these.
    limit = min(gap / 2, level(comparer, path.ends, step.pair.slow) - step.rise / 2)
    lock = yield from _find_recovery(comparer, path, step.end, limit)
    return Pair(lock, path.ends.slow) if lock else None


def was_slow_before(comparer: Comparer, path: Path, step: Step) -> bool:
    halfway = level(comparer, path.ends, path.ends.slow) / 2
    earlier = (lock for point, lock in path.made.items() if lock and 0 < point < step.start)
    return any(level(comparer, path.ends, lock) > halfway for lock in earlier)


def _find_recovery(comparer: Comparer, path: Path, first_slow: int, limit: float) -> Steps[Lock | None]:
    """The latest after `first_slow` that is under `limit` above the fast end, and faster than the slow one."""
    ends, later = path.ends, (yield from _later_releases(path, first_slow))

    def is_unsure(lock: Lock) -> bool:
        pairs, miss = len(comparer.levels(ends, lock)), level(comparer, ends, lock) - limit
        is_near = pairs == 0 or abs(miss) < 2 * comparer.deviation / math.sqrt(pairs)
        return is_near and pairs < MOST_PAIRS and not comparer.first_broken([ends.fast, lock])

    while unsure := list(filter(is_unsure, later.values())):
        yield from comparer.steer(ends, unsure[:A_BLOCK], ", looking for a later one that has recovered")
    for _, lock in sorted(later.items(), reverse=True):
        is_fast = comparer.levels(ends, lock) and level(comparer, ends, lock) < limit
        if is_fast and (yield from comparer.screen(Pair(lock, ends.slow), max(0.0, limit))):
            return lock
    return None


def _later_releases(path: Path, first_slow: int) -> Steps[dict[int, Lock]]:
    """Those that were timed, and some more, each in the middle of the longest stretch that has none."""
    made, size = 0, 0
    later = {point: lock for point, lock in path.made.items() if lock and lock not in path.ends and point > first_slow}
    while made < MORE_RELEASES:
        known = sorted(point for point in path.made if point >= first_slow)
        start, end = max(pairwise(known), key=lambda ends: (ends[1] - ends[0], ends), default=(0, 0))
        if end - start < 2:
            break
        if (lock := (yield from path.at(point := (start + end) // 2))) and lock not in path.ends:
            size += sum(change.new.size for change in changes_between(path.ends.slow, lock).values() if change.new)
            if size > MOST_BYTES:
                break
            later[point], made = lock, made + 1
    return later
