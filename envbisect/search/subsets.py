"""Midpoints that take some groups from the slow lock and the rest from the fast one, and what to do when they crash."""

import math
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass
from itertools import accumulate, chain

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.driver import Steps
from envbisect.experiment.evidence import Pair
from envbisect.model.changes import Keys
from envbisect.model.lock import Key, Lock
from envbisect.search.locate import Path, locate
from envbisect.search.prior import Prior

MAX_LEARNED = 8
MAX_LEARNED_IN_PLACE = 32  # each extension of a private build is tied to it both ways, and no metadata says so
REFUTED_ODDS = 0.01
MOST_TOGETHER = 3


@dataclass(frozen=True)
class Suspect:
    keys: Keys
    pair: Pair  # working locks that differ by `keys`
    rise: float


def chain_path(pair: Pair, groups: list[Keys], weights: Mapping[Key, float]) -> Path:
    """Makes the groups' changes one after another."""
    shares = [math.fsum(weights[key] for key in group) for group in groups]
    return Path(pair, shares, lambda point: pair.fast.taking(chain(*groups[:point]), pair.slow), "groups")


def isolate(
    comparer: Comparer, pair: Pair, prior: Prior, wide: bool, refuted: Set[Key] = frozenset()
) -> Steps[Suspect | None]:
    """The group that adds the most time between two locks; several, if what lies between them cannot be run.

    The hybrids are nested, so there is always a step to find, even if the slowdown takes two changes at once.
    """
    while True:
        graph = comparer.graph(pair)
        weights = prior.weights(graph.changes)
        groups = graph.chain(weights)
        doubted = {key: weight * (REFUTED_ODDS if key in refuted else 1) for key, weight in weights.items()}
        step = yield from locate(comparer, chain_path(pair, groups, doubted), wide)
        if step is None:
            return None
        if step.broken and (found := (yield from _in_front(comparer, step.pair, step.broken[-1], prior))):
            return found
        if not (step.broken and (yield from learn_need(comparer, step.pair, step.broken[0], prior))):
            return Suspect(frozenset(chain(*groups[step.start : step.end])), step.pair, step.rise)
        pair = step.pair


def _in_front(comparer: Comparer, working: Pair, broken: Lock, prior: Prior) -> Steps[Suspect | None]:
    """Where other failures lie behind the sought one, it is enough to ask which hybrids show that. The groups that it
    takes are gathered next to the good end, away from the others."""

    def shows_it(lock: Lock) -> bool:
        return any(level > 0 for level in comparer.levels(working, lock))

    graph, span, made = comparer.graph(working), Pair(broken, working.slow), frozenset[Key]()
    for _ in range(MOST_TOGETHER if comparer.may_hide_another else 0):
        keys, around = yield from _turning_point(comparer, span, prior, shows_it)
        made = graph.with_needs(made | keys)
        alone = Pair(graph.hybrid(made - graph.with_dependants(keys)), graph.hybrid(made))
        if (yield from comparer.screen(alone)):
            return Suspect(keys, alone, comparer.lenient(alone).mean)
        if comparer.first_broken(alone) or shows_it(alone.slow):
            break
        span = Pair(alone.slow, around.slow.taking(made, working.slow))
    return None


def learn_need(comparer: Comparer, working: Pair, broken: Lock, prior: Prior) -> Steps[bool]:
    """Learns the need that a broken hybrid lacks: which change breaks it, and which other one repairs it. True if it is
    worth trying again."""
    most = MAX_LEARNED_IN_PLACE if broken.image else MAX_LEARNED
    if len(comparer.learned) >= most or comparer.first_broken(working):
        return False
    before, crashes = (comparer.stage, comparer.status), comparer.evidence.is_broken
    comparer.begin("crash", "Finding out why a hybrid crashes")
    breaks, (_, first_broken) = yield from _turning_point(comparer, Pair(working.fast, broken), prior, crashes)
    repairs, (last_broken, _) = yield from _turning_point(comparer, Pair(first_broken, working.slow), prior, crashes)
    # The need rests on two hybrids that crashed. If either runs now, it was chance.
    for lock in dict.fromkeys((first_broken, last_broken)):
        yield from comparer.run([lock])
    comparer.begin(*before)
    if not all(map(crashes, (first_broken, last_broken))):
        return True
    loaded_first = {key: key not in prior.loaded for key in sorted(breaks | repairs)}
    need = tuple(min(sorted(keys), key=loaded_first.__getitem__) for keys in (breaks, repairs))
    if need in comparer.learned:
        return False
    comparer.learned.append((need[0], need[1]))
    return True


def _turning_point(
    comparer: Comparer, pair: Pair, prior: Prior, test: Callable[[Lock], bool]
) -> Steps[tuple[Keys, Pair]]:
    """The group at which the `test` of the hybrids changes, and the hybrids on either side of it."""
    graph = comparer.graph(pair)
    weights = prior.weights(graph.changes)
    groups = graph.chain(weights)
    path = chain_path(pair, groups, weights)
    cumulative = list(accumulate(path.weights, initial=0.0))
    start, end, around = 0, len(groups), pair
    while end - start > 1:
        half = (cumulative[start] + cumulative[end]) / 2
        point = min((abs(cumulative[point] - half), point) for point in range(start + 1, end))[1]
        lock = yield from path.at(point)
        assert lock is not None
        if not comparer.evidence.is_measured(lock):
            yield from comparer.run([lock])
        if test(lock) == test(pair.fast):
            start, around = point, Pair(lock, around.slow)
        else:
            end, around = point, Pair(around.fast, lock)
    return groups[start], around
