"""What people do without envbisect. Each method returns the groups that it blames, or None if it cannot tell.

They are given envbisect's groups, in an installable order, and need only name the right group.
"""

import statistics
from collections.abc import Callable
from functools import cache
from itertools import chain

import numpy as np
from git_bayesect import Bisector

from envbisect.model.changes import ChangeGraph, Keys
from envbisect.model.lock import Lock
from simulation.machine import Machine

END_RUNS = 3
THRESHOLD = 1.05
BAYESECT_CONFIDENCE = 0.95
BAYESECT_RUNS = 150

Blame = list[Keys] | None


@cache
def _history(old: Lock, new: Lock) -> tuple[ChangeGraph, list[Keys]]:
    graph = ChangeGraph(old, new)
    return graph, graph.chain(dict.fromkeys(graph.keys, 1.0))


def _with_threshold(method: Callable[[Machine, ChangeGraph, list[Keys], float], Blame]) -> Callable[[Machine], Blame]:
    """Times both ends three times, alternating, and puts the threshold midway between them."""

    def run(machine: Machine) -> Blame:
        rounds = [[machine.time(lock) or 0.0 for lock in machine.scenario.ends] for _ in range(END_RUNS)]
        fast, slow = map(statistics.median, zip(*rounds, strict=True))
        return (
            [] if slow < fast * THRESHOLD else method(machine, *_history(*machine.scenario.ends), (fast * slow) ** 0.5)
        )

    return run


@_with_threshold
def one_at_a_time(machine: Machine, graph: ChangeGraph, groups: list[Keys], threshold: float) -> Blame:
    """Each group on top of old, with what it needs. A slow run is repeated twice, and the majority decides."""
    blamed: list[Keys] = []
    for group in groups:
        needed = graph.with_needs(group)
        if not any(guilty <= needed for guilty in blamed):
            lock = graph.hybrid(needed)
            if (machine.time(lock) or 0) > threshold and max(machine.time(lock) or 0 for _ in range(2)) > threshold:
                blamed.append(group)
    return blamed or None


@_with_threshold
def plain_bisection(machine: Machine, graph: ChangeGraph, groups: list[Keys], threshold: float) -> Blame:
    """As git bisect: one run a step, and a step that crashes is skipped."""
    fast, slow, skipped = 0, len(groups), set()
    while options := [point for point in range(fast + 1, slow) if point not in skipped]:
        point = options[len(options) // 2]
        seconds = machine.time(graph.hybrid(chain(*groups[:point])))
        if seconds is None:
            skipped.add(point)
        elif seconds > threshold:
            slow = point
        else:
            fast = point
    return [groups[fast]] if slow - fast == 1 else None


@_with_threshold
def bayesect(machine: Machine, graph: ChangeGraph, groups: list[Keys], threshold: float) -> Blame:
    """git-bayesect's own Bisector, whose index 0 is the newest commit. The last is old, which is no suspect."""
    bisector = Bisector([1.0] * len(groups) + [1e-12])
    for _ in range(END_RUNS):
        bisector.record(0, True)
        bisector.record(len(groups), False)
    with np.errstate(all="ignore"):
        for _ in range(BAYESECT_RUNS):
            best = int(bisector.distribution[:-1].argmax())
            if bisector.distribution[best] >= BAYESECT_CONFIDENCE:
                return [groups[-1 - best]]
            index = bisector.select()
            seconds = machine.time(graph.hybrid(chain(*groups[: len(groups) - index])))
            bisector.record(index, None if seconds is None else seconds > threshold)
    return None


RIVALS = {"one at a time": one_at_a_time, "plain bisection": plain_bisection, "git-bayesect": bayesect}
