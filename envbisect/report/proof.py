"""The rows of a proof. What a row names is the difference between the two locks that ran, and what it says of them is
read from their samples."""

from collections.abc import Iterator, Sequence

from envbisect.commands.bisect.run import Result
from envbisect.experiment.criterion import Comparison
from envbisect.experiment.evidence import Pair
from envbisect.experiment.protocol import Untimed
from envbisect.experiment.sample import Sample
from envbisect.experiment.sorting import Sorting
from envbisect.model.changes import Change, changes_between
from envbisect.model.lock import Key, Lock
from envbisect.report.answer import Line
from envbisect.report.words import count, directions, interval, ratio, sides
from envbisect.search.verdict import Cause

_IN_A_ROW = 3  # more changes than these go into a footnote
_IN_THE_SHORT_ANSWER = 20  # of a footnote's


class Proof:
    def __init__(self, result: Result) -> None:
        self.result, self.comparer, self.ends = result, result.comparer, result.ends.as_given
        self.old, self.new = self.ends.short_labels
        self.footnotes: dict[tuple[str, ...], int] = {}

    def rows(self, causes: Sequence[Cause]) -> Iterator[Line]:
        known = len(self.footnotes)
        for cause in causes:
            yield from self._rows(cause)
        for names, number in list(self.footnotes.items())[known:]:
            yield Line("Proof", f"[{number}] {', '.join(names)}.", is_detail=len(names) > _IN_THE_SHORT_ANSWER)

    def _rows(self, cause: Cause) -> Iterator[Line]:
        old, new = self.ends.old.lock, self.ends.new.lock
        leader, near_old, near_new = cause.leader.change.key, cause.near_old, cause.near_new
        made = self._from_an_end(old, near_old.pair.fast, near_old.pair.slow, leader, "new")
        yield Line("Proof", f"{self.old} {made}", self.effect(near_old))
        undone = self._from_an_end(new, near_new.pair.slow, near_new.pair.fast, leader, "old")
        yield Line("Proof", f"{self.new} {undone}", self.effect(near_new, is_undone=True) + self._as_old(near_new))
        if cause.boundary and cause.boundary.pair != near_old.pair:
            yield Line("Proof", self._across(cause.boundary.pair, leader), self.effect(cause.boundary))

    def _from_an_end(self, end: Lock, before: Lock, after: Lock, leader: Key, other_end: str) -> str:
        """Both locks are `end` with some packages of the other end."""
        first, *others = changes = _ranked(before, after, leader)
        if len(changes) > _IN_A_ROW:
            text = f"{self._made([first], other_end)} and {len(others)} more changes {self._names_below(others)}"
        else:
            text = self._made(changes, other_end)
        given = _ranked(end, before, leader)
        if given and given[0].key == first.key and self._is_held(given[0]):  # it is blamed again
            text += f" (in place of {self._with_release(given.pop(0))})"
        if len(given) > _IN_A_ROW:
            return f"{text}, given {len(given)} others {self._names_below(given)}"
        return f"{text}, given {self._state(given, other_end)}" if given else text

    def _made(self, changes: Sequence[Change], end: str) -> str:
        if any(change.new for change in changes):
            return f"with {self._state(changes, end)}"
        return "without " + _joined([self._name(change) for change in changes], "and")

    def _state(self, changes: Sequence[Change], end: str) -> str:
        there, gone = [c for c in changes if c.new], [c for c in changes if not c.new]
        parts = []
        if of_the_end := [change for change in there if not self._is_held(change)]:
            whose = f"the {end} " if any(change.old for change in of_the_end) else ""
            parts.append(whose + _joined(list(map(self._name, of_the_end)), "and"))
        if held := [self._with_release(change) for change in there if self._is_held(change)]:
            parts.append(_joined(held, "and"))
        if gone:
            parts.append("no " + _joined(list(map(self._name, gone)), "or"))
        return ", and ".join(parts)

    def _across(self, pair: Pair, leader: Key) -> str:
        first, *others = _ranked(*pair, leader)
        name = self._name(first)
        if first.old and first.new and not first.same_version and leader.manager in ("conda", "pip"):
            text = f"{name} {first.new.version} in place of {first.old.version}"
        else:
            what = f"the build of {name}" if first.same_version else name
            text = f"{what} changed" if others else f"only {what} changed"
        moves = ["{} {} -> {}".format(self._name(change), *sides(change)) for change in others]
        return f"{text}, and {count(len(moves), 'more change')} {self._below(moves)}" if moves else text

    def _names_below(self, changes: Sequence[Change]) -> str:
        return self._below(list(map(self._with_release, changes)))

    def _is_held(self, change: Change) -> bool:
        """At what neither of the user's environments has."""
        return change.new not in (None, *(end.lock.packages.get(change.key) for end in (self.ends.old, self.ends.new)))

    def _with_release(self, change: Change) -> str:
        return (
            f"{self._name(change)} {change.new.version}" if change.new and self._is_held(change) else self._name(change)
        )

    def _below(self, texts: Sequence[str]) -> str:
        return f"[{self.footnotes.setdefault(tuple(texts), len(self.footnotes) + 1)}]"

    def _name(self, change: Change) -> str:
        return self.ends.short_name(change.key)

    def effect(self, comparison: Comparison, is_undone: bool = False) -> str:
        if not isinstance(comparer := self.comparer, Sorting):
            options, found = self.result.options, comparison.estimate
            worse, better = directions(options.conditions.metric)
            within = interval(found, f"{options.confidence * 100:g}% interval ")
            return f"{ratio(found)} {better if is_undone else worse} ({within})"
        if comparer.is_bad(comparison.pair.fast):
            return "its part is gone" if is_undone else "its part is added"
        before, after = comparison.pair[::-1] if is_undone else comparison.pair
        return f"{_runs(comparer, after)}; before that change, {_runs(comparer, before)}"

    def _as_old(self, near_new: Comparison) -> str:
        comparer, rest = self.comparer, Pair(self.ends.old.lock, near_new.pair.fast)
        if not comparer.is_timed or comparer.criterion.judge(comparer.lenient(rest)) != "same":
            return ""
        is_time = directions(comparer.criterion.metric)[0] == "slower"
        return f", and no {'slower' if is_time else 'worse'} than {self.old}"


def works(sample: Sample) -> bool:
    return sample.outcome == "ok" and not any(failure.kind == "test" for failure in sample.seen.failures)


def _runs(comparer: Sorting, lock: Lock) -> str:
    """Out of all its runs, also those that failed in another way."""
    tally, runs = comparer.evidence.tally(lock), comparer.evidence.attempts(lock)
    if lock.id in comparer.evidence.passed_over and not tally.bad:
        return f"fails in another way in {sum(not works(run) for run in runs)} of {count(len(runs), 'run')}"
    if comparer.symptom.find == "difference":
        bad, good = "other results", "old results"
    else:
        bad, good = "fails", _passing(comparer) if sum(map(works, runs)) >= tally.good else "is free of that failure"
    word, number = (bad, tally.bad) if comparer.is_bad(lock) else (good, tally.good)
    return f"{word} in {number} of {count(len(runs), 'run')}"


def _passing(comparer: Sorting) -> str:
    tests = comparer.protocol.tests if isinstance(comparer.protocol, Untimed) else ()
    if not tests:
        return "works"
    if all("::" in test for test in tests) and comparer.evidence.first(comparer.ends.slow).seen.tests:
        return "passes those tests" if tests[1:] else "passes that test"
    return "is free of that failure"


def _ranked(before: Lock, after: Lock, leader: Key) -> list[Change]:
    return sorted(changes_between(before, after).values(), key=lambda change: (change.key != leader, change.is_rebuild))


def _joined(names: Sequence[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if names[1:] else names[0]
