"""What a search concludes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from envbisect.packages.changes import Change, changes_between
from envbisect.packages.lock import Key, Package
from envbisect.search.comparisons import Comparison, lenient
from envbisect.search.evidence import Pair
from envbisect.search.lab import Lab
from envbisect.search.narrow import Boundary, Narrowing
from envbisect.search.prior import Prior
from envbisect.search.statistics import Estimate

GRADUAL_BELOW = 0.5  # a slowdown is gradual if its largest step is less than this much of it, as logarithms


@dataclass(frozen=True)
class Accused:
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

    families: tuple[tuple[Accused, ...], ...]  # likeliest first
    near_old: Comparison  # of the whole group
    near_new: Comparison
    boundary: Comparison | None = None  # None if the group was not narrowed
    cleared: tuple[Key, ...] = ()  # members of the group that were tested apart
    also_moved: tuple[Change, ...] = ()  # across the boundary, though equal in the user's environments
    forced: bool = False
    gradual: bool = False
    further_steps: tuple[tuple[Accused, Comparison], ...] = ()  # smaller ones, in the same package
    remainder: Estimate | None = None  # of the group's slowdown, what lies beside its boundaries


@dataclass(frozen=True)
class Culprit:
    causes: tuple[Cause, ...]  # more than one in an interaction
    estimate: Estimate
    added: float  # in the metric's unit

    @property
    def kind(self) -> Literal["single", "group", "interaction"]:
        return "interaction" if len(self.causes) > 1 else "group" if len(self.causes[0].families) > 1 else "single"

    @property
    def packages(self) -> list[Accused]:
        return [accused for cause in self.causes for family in cause.families for accused in family]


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
    broken: dict[str, str] = field(default_factory=dict)  # why, by lock id
    learned: tuple[tuple[Key, Key], ...] = ()


def culprits_of(lab: Lab, ends: Pair, prior: Prior, finding: Sequence[Narrowing]) -> list[Culprit]:
    """One culprit, unless a group turned out to hold several."""
    by_group = [_causes(lab, ends, prior, narrowing) for narrowing in finding]
    causes = [cause for causes in by_group for cause in causes]
    if len(finding) == 1 and len(causes) > 1:
        return [Culprit((c,), c.boundary.estimate, _added(lab, c.boundary)) for c in causes if c.boundary]
    # What undoing it gains, since those gains add up to the whole gap even where one change amplifies another.
    return [Culprit(tuple(causes), causes[0].near_old.estimate, _added(lab, causes[0].near_new))]


def _added(lab: Lab, comparison: Comparison) -> float:
    ratio = comparison.estimate.ratio
    return lab.evidence.typical(comparison.pair.fast) * (
        1 / ratio - 1 if lab.terms.metric.higher_is_better else ratio - 1
    )


def combined(lab: Lab, spans: Sequence[Pair]) -> Estimate | None:
    """The ratios of several stretches, multiplied."""
    parts = [estimate for span in spans if (estimate := lenient(lab, span)).pairs]
    if not parts:
        return None
    mean = sum(part.mean for part in parts)
    below = sum((part.mean - part.low) ** 2 for part in parts) ** 0.5
    above = sum((part.high - part.mean) ** 2 for part in parts) ** 0.5
    return Estimate(mean, mean - below, mean + above, min(part.pairs for part in parts))


def _causes(lab: Lab, ends: Pair, prior: Prior, narrowing: Narrowing) -> list[Cause]:
    guilty, changes = narrowing.guilty, changes_between(*ends)
    unsplit = Boundary(guilty.near_old, guilty.keys, searched=False)
    boundaries = sorted(narrowing.boundaries or [unsplit], key=lambda found: -found.comparison.estimate.mean)

    def accuse(boundary: Boundary) -> tuple[tuple[Accused, ...], ...]:
        across = changes_between(*boundary.comparison.pair)
        families = prior.ranked([across[key] for key in sorted(boundary.keys)])
        return tuple(
            tuple(
                Accused(
                    changes[change.key],
                    change.old,
                    change.new,
                    boundary.untested.get(family[0].key, ()),
                    boundary.searched
                    and narrowing.catalog is not None
                    and family is families[0]
                    and change.key.manager == "conda",
                )
                for change in family
            )
            for family in families
        )

    by_leader: dict[Key, list[Boundary]] = {}
    for boundary in boundaries:
        by_leader.setdefault(accuse(boundary)[0][0].change.key, []).append(boundary)
    named = frozenset().union(*(boundary.keys for boundary in boundaries))
    causes = []
    for main, *others in by_leader.values():
        across = changes_between(*main.comparison.pair)
        is_small = main.comparison.estimate.mean < GRADUAL_BELOW * guilty.near_old.estimate.mean
        causes.append(
            Cause(
                accuse(main),
                guilty.near_old,
                guilty.near_new,
                boundary=None if main.comparison is guilty.near_old else main.comparison,
                cleared=tuple(sorted(guilty.keys - named)),
                also_moved=tuple(change for key, change in across.items() if key not in guilty.keys),
                forced=main.forced,
                gradual=(narrowing.gradual and not main.searched) or (is_small and bool(others or len(by_leader) == 1)),
                further_steps=tuple((accuse(other)[0][0], other.comparison) for other in others),
                remainder=combined(lab, narrowing.remainders),
            )
        )
    return causes
