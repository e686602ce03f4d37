"""What a search concludes."""

from dataclasses import dataclass, field
from typing import Literal

from envbisect.experiment.comparisons import Comparison
from envbisect.experiment.statistics import Estimate
from envbisect.model.changes import Change
from envbisect.model.lock import Key, Package
from envbisect.search.midpoints.swaps import Swap


@dataclass(frozen=True)
class Blamed:
    """A package that could not be cleared."""

    change: Change  # between the user's two environments
    last_fast: Package | None
    first_slow: Package | None
    untested: tuple[str, ...] = ()
    releases_searched: bool = False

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
    cleared: tuple[Key, ...] = ()  # members of the group that were tested apart
    also_moved: tuple[Change, ...] = ()  # across the boundary, though equal in the user's environments
    forced: bool = False
    swaps: tuple[Swap, ...] = ()
    gradual: bool = False
    further_steps: tuple[tuple[Blamed, Comparison], ...] = ()  # smaller ones, in the same package
    remainder: Estimate | None = None  # a slowdown within the group that lies beside its boundaries
    remainder_among: tuple[Key, ...] = ()
    also_undone: tuple[Key, ...] = ()  # other culprits that were undone on both sides of `near_new`
    masked: bool = False  # in new itself, another culprit causes the same slowdown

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
        return "interaction" if len(self.causes) > 1 else "group" if len(self.causes[0].families) > 1 else "single"

    @property
    def packages(self) -> list[Blamed]:
        return [blamed for cause in self.causes for family in cause.families for blamed in family]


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
    untried: bool = False  # the locks are equally fast, and lack the suspects
    broken: dict[str, str] = field(default_factory=dict)  # why, by lock id
    learned: tuple[tuple[Key, Key], ...] = ()
