"""What a search concludes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from envbisect.experiment.criterion import Comparison
from envbisect.experiment.doubts import Doubt, rules_out
from envbisect.experiment.other_metrics import Worse
from envbisect.experiment.references import Covered, Watched
from envbisect.experiment.statistics import Estimate
from envbisect.model.changes import Change
from envbisect.model.lock import Key, Package
from envbisect.search.midpoints.between import Swap
from envbisect.search.spread import Spread


@dataclass(frozen=True)
class Releases:
    """What a search of a package's releases has left unseen."""

    untested: tuple[str, ...]  # within the boundary
    unlisted: tuple[str, ...]  # sides of the boundary that their source does not list, so it may lack others too
    not_run: tuple[str, ...]  # between the boundary and new
    began_earlier: bool  # one before the boundary seemed slower than old's


@dataclass(frozen=True)
class Blamed:
    """A package that could not be cleared."""

    change: Change  # between the user's two environments
    last_fast: Package | None
    first_slow: Package | None
    releases: Releases | None = None  # if they were searched
    unconfirmed: Change | None = None  # how close the search of releases had come when the budget ran out

    @property
    def untested(self) -> tuple[str, ...]:
        return self.releases.untested if self.releases else ()

    @property
    def releases_searched(self) -> bool:
        return self.releases is not None and not self.releases.unlisted

    @property
    def boundary(self) -> Literal["version", "build"]:
        return "build" if Change(self.change.key, self.last_fast, self.first_slow).same_version else "version"


@dataclass(frozen=True)
class Cause:
    """One group's part in a culprit."""

    families: tuple[tuple[Blamed, ...], ...]  # likeliest first
    near_old: Comparison  # of the whole group
    near_new: Comparison
    boundary: Comparison | None = None  # None if the group was not narrowed
    needs: tuple[Key, ...] = ()  # the other changes that were in place on both sides of `near_old`
    python: Blamed | None = None  # if it is Python's change that swapped the leading wheel for another of its release
    cleared: tuple[Key, ...] = ()  # members of the group that were tested apart, and are within the threshold
    also_moved: tuple[Change, ...] = ()  # across the boundary, though equal in the user's environments
    forced: bool = False
    swaps: tuple[Swap, ...] = ()
    gradual: bool = False
    further_steps: tuple[tuple[Blamed, Comparison], ...] = ()  # smaller ones, in the same package
    remainder: Estimate | None = None  # what lies beside the boundaries, if that was not cleared
    remainder_among: tuple[Key, ...] = ()
    also_undone: tuple[Key, ...] = ()  # other culprits that were undone on both sides of `near_new`
    masked: bool = False  # in new itself, another culprit causes the same slowdown

    @property
    def leader(self) -> Blamed:
        return self.families[0][0]

    @property
    def closest(self) -> Comparison:
        return self.boundary or self.near_old


@dataclass(frozen=True)
class Culprit:
    causes: tuple[Cause, ...]  # more than one in an interaction
    estimate: Estimate
    added: float  # in the metric's unit

    @property
    def kind(self) -> Literal["single", "group", "interaction"]:
        first, *others = self.causes
        return "interaction" if others else "group" if len(first.families) > 1 or first.python else "single"

    @property
    def packages(self) -> list[Blamed]:
        pythons = [cause.python for cause in self.causes if cause.python]
        return [*pythons[:1], *(blamed for cause in self.causes for family in cause.families for blamed in family)]

    @property
    def needs(self) -> list[Key]:
        own = {blamed.change.key for blamed in self.packages}
        return sorted({key for cause in self.causes for key in cause.needs} - own)


@dataclass(frozen=True)
class Verdict:
    kind: Literal["culprit", "no-slowdown", "inconclusive"]
    slowdown: Estimate
    slowdown_is_proven: bool = False
    culprits: tuple[Culprit, ...] = ()
    suspects: tuple[Change, ...] = ()  # likeliest first
    unexplained: Estimate | None = None
    pairs_to_settle: int | None = None
    out_of_time: bool = False
    untouched: bool = False  # there is no slowdown, because the workload opens no file that differs
    untried: bool = False  # the locks are equally fast, and lack the suspects
    broken: dict[str, str] = field(default_factory=dict)  # why, by lock id
    learned: tuple[tuple[Key, Key], ...] = ()
    spread: Spread | None = None
    watched: Watched | None = None
    covered: Covered = field(default_factory=Covered)
    also_worse: tuple[Worse, ...] = ()
    doubts: tuple[Doubt, ...] = ()  # the gravest first

    def doubted(self, doubts: Iterable[Doubt]) -> "Verdict":
        """With these too, and without what they rule out."""
        every = tuple(sorted(dict.fromkeys((*self.doubts, *doubts)), key=lambda doubt: doubt.rank))
        if rules_out(every, is_all_clear=False):
            blamed = tuple(blamed.change for culprit in self.culprits for blamed in culprit.packages)
            without = replace(self, slowdown_is_proven=False, culprits=(), spread=None, pairs_to_settle=None)
            return replace(without, kind="inconclusive", suspects=blamed or self.suspects, doubts=every)
        is_void = rules_out(every, is_all_clear=self.kind == "no-slowdown")
        return replace(self, kind="inconclusive" if is_void else self.kind, doubts=every)
