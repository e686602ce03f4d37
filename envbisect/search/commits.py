"""Takes the step between two releases of a package down to a commit.

There are several ways to make an environment of a commit, the cheapest first. One that is only a shortcut has to
reproduce both ends before it is searched, and what it finds is held against the next way.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Protocol

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.criterion import Comparison
from envbisect.experiment.driver import Steps, solve
from envbisect.experiment.evidence import Pair
from envbisect.model.commits import Commit, How
from envbisect.model.lock import Lock
from envbisect.search.locate import Path, Step, locate
from envbisect.search.releases import BOUNDARY_PAIRS

PATIENCE = 12  # commits that do not run, within one stretch
MOST_UNDOING = 6
LIKELY, UNLIKELY = 0.1, 0.02  # the least weight of a commit that changes what the workload loads, and that of any other
AT_A_FORK = 0.05  # of all the weight, for the step to a merge base and for a merge itself

Shown = Literal["the symptom", "no step", "unclear", "broken"]
State = Literal["bad", "good", "unclear", "does not run"]


class History(Protocol):
    """It is only called within a `Solve` request."""

    def row(self, good: str, bad: str) -> list[Commit]: ...

    def with_changes(self, row: Sequence[Commit]) -> list[Commit]: ...

    def undoing(self, change: Sequence[Commit], later: Sequence[Commit]) -> list[Commit]: ...


class Way(Protocol):
    how: How
    is_exact: bool  # what it makes of a commit is all that a release of it would be
    only_steers: bool  # it is a cheaper form of the next way, and no check of the one before

    @property
    def release(self) -> Lock:
        """That its commits are put into."""

    def begin(self) -> Steps[None]:
        """Before its first lock."""

    def lock(self, sha: str) -> Lock:
        """Only within a `Solve` request."""

    def weight(self, commit: Commit) -> float:
        """The prior chance, in any scale. It is 0 if the commit cannot change what this way makes."""


@dataclass(frozen=True)
class Found:
    """A step that was confirmed on fresh samples."""

    parent: Commit  # the last that is good
    commit: Commit
    untested: tuple[Commit, ...]  # between the two
    comparison: Comparison
    ways: tuple[Way, ...] = ()  # that have shown it; the comparison is the last one's
    merges: tuple[Commit, ...] = ()  # that brought it in, innermost first
    is_a_fork: bool = False  # `commit` is the merge base, so `parent` has a fix which that lacks


@dataclass
class Tried:
    way: Way
    ends: Pair
    shown: Shown


@dataclass
class CommitSearch:
    """`run` is the procedure. Its fields can be read at any time."""

    comparer: Comparer
    history: History
    row: Sequence[Commit]  # from the good release's commit to the bad one's
    gap: float  # between the two releases
    ways: Sequence[Way]
    two_suffice: bool  # a step that two shortcuts show needs no exact way
    is_wide: bool = False
    found: Found | None = None
    tried: list[Tried] = field(default_factory=list)  # on the whole row

    def run(self) -> Steps[None]:
        yield from self.comparer.settle([], self._attempt, self._forget)

    def _forget(self) -> None:
        self.found, self.tried = None, []

    def _attempt(self) -> Steps[list[Pair]]:
        self._forget()
        for way in self.ways:
            if not (self.found and way.only_steers and not self.found.untested):
                yield from way.begin()
                yield from self._try(way)
            if self._is_settled():
                break
        return [self.found.comparison.pair] if self.found else []

    def _is_settled(self) -> bool:
        if not self.found:  # noise, which a dearer way has too
            return any(own.way.is_exact and own.shown == "the symptom" for own in self.tried)
        is_twice_shown = len(self.found.ways) > 1 and not self.found.untested
        return self.found.ways[-1].is_exact or (self.two_suffice and is_twice_shown)

    def _try(self, way: Way) -> Steps[None]:
        """First on what the ways before have found. If it cannot run that, it says nothing."""
        if earlier := self.found:
            shown = yield from self._shown((yield from self._ends(way, earlier.parent, earlier.commit)))
            if shown == "broken":
                return
            self.found = None
            if shown == "the symptom" and (found := (yield from self._search_again(way, earlier))):
                is_the_same = (found.parent, found.commit) == (earlier.parent, earlier.commit)
                self.found = replace(found, ways=(*(earlier.ways if is_the_same else ()), way))
                return
        ends = yield from self._ends(way, self.row[0], self.row[-1])
        self.tried.append(Tried(way, ends, shown := (yield from self._shown(ends))))
        if shown == "the symptom" and (found := (yield from self._search(way, self.row))):
            self.found = replace(found, ways=(way,))

    def _search_again(self, way: Way, earlier: Found) -> Steps[Found | None]:
        row = yield from solve(partial(self.history.row, earlier.parent.sha, earlier.commit.sha))
        if earlier.untested:
            found = yield from self._search(way, row)
            return found and replace(found, merges=(*found.merges, *earlier.merges))
        comparison = yield from self._confirm(way, earlier.parent, earlier.commit)
        if comparison.answer != "worse":
            return None
        found = replace(earlier, comparison=comparison)
        if found.is_a_fork or not found.commit.parents[1:]:
            return found
        # The way before may have been blind to the guilty commit within this merge.
        inner = yield from self._enter(way, replace(found, merges=()))
        return replace(inner, merges=(*inner.merges, *earlier.merges))

    def _ends(self, way: Way, good: Commit, bad: Commit) -> Steps[Pair]:
        self.comparer.begin("narrow", "Trying the two ends, from their source")
        return (yield from solve(lambda: Pair(way.lock(good.sha), way.lock(bad.sha))))

    @property
    def _most_of_it(self) -> float:
        return self.gap * (0.5 if self.comparer.is_timed else 0.9)

    def _shown(self, pair: Pair) -> Steps[Shown]:
        comparer = self.comparer
        if pair.fast == pair.slow:
            return "no step"
        if (yield from comparer.screen(pair, self._most_of_it)):
            return "the symptom"
        (found,) = yield from comparer.decide([pair], self.gap, most=BOUNDARY_PAIRS)
        return "broken" if comparer.first_broken(pair) else "no step" if found.answer == "same" else "unclear"

    def _search(self, way: Way, row: Sequence[Commit], merge: Commit | None = None) -> Steps[Found | None]:
        """First among the likely commits alone. The parent of one of those has not run, so it is no good until the
        confirmation says so. A `merge` is the last of the row, and has been confirmed against the first."""
        for least in (LIKELY, UNLIKELY):
            stops = _stops(way, row, least, has_a_merge=merge is not None)
            if (step := (yield from self._last_rise(way, row, stops))) is None:
                return None
            start, end = step
            untested = [row[stop] for stop in stops if start < stop < end]
            if untested and least > UNLIKELY:
                continue
            # What this way makes of the parent is what it makes of the last commit that can change that.
            alike = row[start] if untested else next(filter(way.weight, row[end - 1 : start : -1]), row[start])
            start = start if untested else end - 1
            comparison = yield from self._confirm(way, alike, row[end])
            if comparison.answer == "worse":
                between = tuple(commit for commit in row[start + 1 : end] if way.weight(commit))
                found = Found(row[start], row[end], between, comparison, is_a_fork=end == 1 and _forks(row))
                if untested or found.is_a_fork or row[end] == merge:
                    return found
                inner = yield from self._enter(way, found)
                # Among all the lines of a merge, a later revert of these few may not have stood out.
                at = inner != found and (yield from self._taken_back(way, row, (inner.parent, inner.commit), end))
                return (yield from self._search(way, row[at:], merge)) if at else inner
        return None

    def _enter(self, way: Way, found: Found) -> Steps[Found]:
        """A merge is to blame itself if its other parent is good too, or has only kept what main had mended."""
        merge = found.commit
        for tip in (parent for parent in merge.parents if parent != found.parent.sha):
            row = yield from solve(partial(self._row_into, found.parent, tip, merge))
            inner = (yield from self._search(way, row, merge)) if row else None
            if inner and not inner.is_a_fork and (inner.commit != merge or inner.untested):
                return replace(inner, merges=(*inner.merges, merge))
        return found

    def _row_into(self, good: Commit, tip: str, merge: Commit) -> list[Commit]:
        row = self.history.row(good.sha, tip)
        return row and [*row, self.history.with_changes([row[-1], merge])[1]]

    def _last_rise(self, way: Way, row: Sequence[Commit], stops: Sequence[int]) -> Steps[tuple[int, int] | None]:
        """A change that was taken back is not what the bad release suffers from."""
        comparer = self.comparer
        while True:
            path = yield from solve(partial(self._path, way, row, stops))
            comparer.begin("narrow", "Bisecting the commits")
            step: Step | None = yield from locate(comparer, path, self.is_wide)
            if step is None:
                return None
            start, end = stops[step.start], stops[step.end]
            change = row[start if step.end - step.start > 1 else end - 1], row[end]
            if not (at := (yield from self._taken_back(way, row, change, end))):
                return start, end
            stops = [at, *(stop for stop in stops if stop > at)]

    def _taken_back(self, way: Way, row: Sequence[Commit], change: Sequence[Commit], end: int) -> Steps[int]:
        """The last place after `end` that undoes lines of the change, and is good. 0 if there is none."""
        later = [commit for commit in row[end + 1 : -1] if way.weight(commit)]
        undoing = yield from solve(partial(self.history.undoing, change, later))
        likeliest = sorted(undoing, key=way.weight, reverse=True)[:MOST_UNDOING]
        for at in sorted(map(row.index, likeliest), reverse=True):
            pair = yield from self._ends(way, row[at], row[-1])
            self.comparer.begin("narrow", "Checking whether it was taken back")
            if (yield from self.comparer.screen(pair, self._most_of_it)):
                return at
        return 0

    def _path(self, way: Way, row: Sequence[Commit], stops: Sequence[int]) -> Path:
        weights = [max(UNLIKELY, way.weight(row[stop])) for stop in stops[1:]]
        if _forks(row) and stops[:2] == [0, 1]:
            weights[0] = AT_A_FORK * sum(weights[1:]) or 1.0
        ends = Pair(way.lock(row[stops[0]].sha), way.lock(row[stops[-1]].sha))
        return Path(ends, weights, lambda at: way.lock(row[stops[at]].sha), "commits", PATIENCE, {}, True)

    def _confirm(self, way: Way, parent: Commit, commit: Commit) -> Steps[Comparison]:
        pair = yield from self._ends(way, parent, commit)
        self.comparer.begin("narrow", "Confirming the commit against its parent")
        (found,) = yield from self.comparer.decide([pair], self.gap / 2, most=BOUNDARY_PAIRS)
        return found

    def state_of(self, lock: Lock, releases: Pair) -> Steps[State]:
        """Of something later than the two releases."""
        if (yield from self.comparer.screen(Pair(releases.fast, lock), self.gap / 2)):
            return "bad"
        if self.comparer.first_broken([lock]):
            return "does not run"
        (found,) = yield from self.comparer.decide([Pair(lock, releases.slow)], self.gap / 2, most=BOUNDARY_PAIRS)
        return "good" if found.answer == "worse" else "unclear"


def _forks(row: Sequence[Commit]) -> bool:
    return row[0].sha not in row[1].parents


def _stops(way: Way, row: Sequence[Commit], least: float, has_a_merge: bool) -> list[int]:
    """The places in the row that may be run."""
    fixed = {0, len(row) - 1, *([1] if _forks(row) else []), *([len(row) - 2] if has_a_merge else [])}
    return sorted(fixed.union(at for at, commit in enumerate(row) if way.weight(commit) >= least))
