"""The smallest pair of environments that still shows the slowdown."""

from collections.abc import Iterable
from dataclasses import dataclass

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.criterion import ABSENT_FRACTION, Comparison
from envbisect.experiment.driver import Steps
from envbisect.experiment.evidence import Pair
from envbisect.experiment.statistics import Estimate
from envbisect.model.changes import changes_between
from envbisect.model.cuda_stack import dependency_names
from envbisect.model.lock import PYTHON, Key, Lock


@dataclass(frozen=True)
class Minimal:
    pair: Pair
    estimate: Estimate


def minimise(comparer: Comparer, boundary: Comparison, loaded: Iterable[Key]) -> Steps[Minimal]:
    """Leaves out what the benchmark was not seen to load, if the slowdown is still there without it."""
    comparer.begin("other", "Shrinking the two environments")
    wanted = {PYTHON, *loaded, *changes_between(*boundary.pair)}
    wanted |= {Key("conda", "pip")} if any(lock.managed_by("pip") for lock in boundary.pair) else set()
    # What either side needs stays on both, so that they still differ by the culprit alone.
    kept = set().union(*(_with_dependencies(lock, wanted) for lock in boundary.pair))
    small = Pair(*(lock.without(lock.packages.keys() - kept) for lock in boundary.pair))
    if small == boundary.pair:
        return Minimal(small, boundary.estimate)
    comparer.names |= {small.fast.id: "minimal old", small.slow.id: "minimal new"}
    yield from comparer.run(small, inspect=True)
    least = boundary.estimate.mean * ABSENT_FRACTION
    if (yield from comparer.screen(small, least)):
        return Minimal(small, comparer.lenient(small))
    return Minimal(boundary.pair, boundary.estimate)


def _with_dependencies(lock: Lock, wanted: Iterable[Key]) -> set[Key]:
    by_distribution = {name: key for key, package in lock.packages.items() for name, _ in package.provides}
    todo = [*wanted, *(key for key in lock.packages if key.manager not in ("conda", "pip"))]
    kept = set()
    while todo:
        if (key := todo.pop()) in lock.packages and key not in kept:
            kept.add(key)
            for name in dependency_names(lock.packages[key]):
                todo += [
                    Key(key.manager, name),
                    *([by_distribution[name]] if key.manager == "pip" and name in by_distribution else []),
                ]
    return kept
