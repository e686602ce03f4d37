"""What each axis does to the time, with the other axes held equal."""

import math
import statistics
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from envbisect.commands.matrix.axes import Axis
from envbisect.commands.matrix.cells import Cell
from envbisect.experiment.criterion import Criterion
from envbisect.experiment.doubts import Doubt, rules_out
from envbisect.experiment.statistics import Estimate, Noise, estimate
from envbisect.model.changes import changes_between, families
from envbisect.model.cuda_stack import axis_of
from envbisect.model.lock import Key, Lock


@dataclass(frozen=True)
class Effect:
    axis: Axis
    before: str
    after: str
    # None if no two cells that ran differ in this alone.
    estimate: Estimate | None
    each: tuple[float, ...] = ()  # the ratio in each such pair of cells. If they differ, the axes interact.
    companions: tuple[Key, ...] = ()  # loaded packages that had to move too
    timeouts: int = 0  # cells at either value that timed out, and so are not in the estimate
    answer: Literal["worse", "better", "same", "undecided"] = "undecided"

    def doubted(self, doubts: Sequence[Doubt]) -> "Effect":
        return replace(self, answer="undecided") if rules_out(doubts, self.answer == "same") else self


def effects(
    axes: Sequence[Axis],
    cells: Sequence[Cell],
    levels: Mapping[Lock, Sequence[float]],
    timed_out: Set[tuple[str, ...]],
    loaded: frozenset[Key],
    criterion: Criterion,
) -> list[Effect]:
    """From each value to the next. `levels` holds, round by round, a lock's log ratio to the common reference."""
    locks = {cell.values: cell.lock for cell in cells if cell.lock and levels.get(cell.lock)}
    found = []
    for index, axis in enumerate(axes):
        tried = [value for value in axis.values if any(values[index] == value for values in (*locks, *timed_out))]
        for before, after in pairwise(tried):
            pairs = [
                (lock, other)
                for values, lock in locks.items()
                if values[index] == before and (other := locks.get((*values[:index], after, *values[index + 1 :])))
            ]
            by_pair = [[b - a for a, b in zip(levels[one], levels[other], strict=False)] for one, other in pairs]
            # The pairs of a round share their reference, so the round is the unit of replication.
            by_round = [statistics.fmean(rises) for rises in zip(*by_pair, strict=False)]
            companions = {key for pair in pairs for key in _companions(axis, *pair, loaded)}
            each = tuple(math.exp(statistics.fmean(rises)) for rises in by_pair)
            overall = estimate(by_round, 1 - criterion.confidence, Noise()) if by_round else None
            timeouts = sum(values[index] in (before, after) for values in timed_out)
            effect = Effect(axis, before, after, overall, each, tuple(sorted(companions)), timeouts)
            found.append(_judged(effect, criterion))
    return found


def _judged(effect: Effect, criterion: Criterion) -> Effect:
    """Both ways. No difference must hold for each pair of cells."""
    if (up := effect.estimate) is None:
        return effect
    answers = [criterion.judge(way) for way in (up, replace(up, mean=-up.mean, low=-up.high, high=-up.low))]
    if "worse" in answers:
        return replace(effect, answer="worse" if answers[0] == "worse" else "better")
    is_even = all(abs(math.log(ratio)) < criterion.log_threshold for ratio in effect.each) and not effect.timeouts
    return replace(effect, answer="same") if answers == ["same", "same"] and is_even else effect


def _companions(axis: Axis, one: Lock, other: Lock, loaded: frozenset[Key]) -> list[Key]:
    return [
        family[0].key
        for family in families(list(changes_between(one, other).values()))
        if not family[0].is_rebuild
        and any(change.key in loaded for change in family)
        and not any(axis.name in (change.key.name, axis_of(change.key)) for change in family)
    ]
