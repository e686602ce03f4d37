"""Puts what the searches of groups and of releases proved into the culprits of a verdict."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.criterion import MINOR, Comparison
from envbisect.experiment.evidence import Pair
from envbisect.experiment.levels import Level, levels
from envbisect.experiment.statistics import Estimate
from envbisect.model.changes import Change, changes_between
from envbisect.model.cuda_stack import series
from envbisect.model.lock import PYTHON, Key
from envbisect.search.prior import Prior
from envbisect.search.releases import Boundary, ReleaseSearch
from envbisect.search.verdict import Blamed, Cause, Culprit, Releases


def combined(comparer: Comparer, spans: Sequence[Pair]) -> Estimate | None:
    """The ratios of several stretches, multiplied."""
    parts = [estimate for span in spans if (estimate := comparer.lenient(span)).pairs]
    if not parts:
        return None
    mean = sum(part.mean for part in parts)
    below = math.hypot(*(part.mean - part.low for part in parts))
    above = math.hypot(*(part.high - part.mean for part in parts))
    return Estimate(mean, mean - below, mean + above, min(part.pairs for part in parts))


class Culprits:
    def __init__(
        self, comparer: Comparer, ends: Pair, prior: Prior, searches: Sequence[Sequence[ReleaseSearch]]
    ) -> None:
        """The `searches` of one entry are those of groups that are only slow together."""
        self.comparer, self.ends, self.prior, self.searches = comparer, ends, prior, searches
        self.changes = changes_between(*ends)

    def largest_first(self) -> tuple[Culprit, ...]:
        culprits = [culprit for together in self.searches for culprit in self._of(together)]
        return tuple(sorted(culprits, key=lambda culprit: -abs(culprit.added)))

    def unnarrowed(self, culprit: Culprit) -> Culprit:
        """With no more than the proofs of its groups."""
        causes = []
        for cause in {cause.near_old.pair: cause for cause in culprit.causes}.values():
            ranked = self.prior.ranked(list(changes_between(*cause.near_old.pair).values()))
            families = tuple(tuple(Blamed(change, change.old, change.new) for change in family) for family in ranked)
            whole = Cause(families, cause.near_old, cause.near_new, needs=cause.needs)
            causes.append(replace(whole, also_undone=cause.also_undone, masked=cause.masked))
        return Culprit(tuple(causes), causes[0].near_old.estimate, self._added(causes[0].near_new))

    def _of(self, together: Sequence[ReleaseSearch]) -> list[Culprit]:
        """One culprit, unless a group turned out to hold several."""
        causes = [cause for search in together for cause in self._causes(search)]
        first, search = causes[0], together[0]
        is_part = len(causes) > 1 or (any(map(self._may_be_slower, search.unsearched)) and not first.gradual)
        if len(together) == 1 and is_part and first.boundary:
            return [Culprit((c,), c.boundary.estimate, self._added(c.boundary)) for c in causes if c.boundary]
        # What undoing it gains, since those gains add up to the whole gap even where one change amplifies another.
        return [Culprit(tuple(causes), first.near_old.estimate, self._added(first.near_new))]

    @cached_property
    def _levels(self) -> dict[str, Level]:
        criterion = self.comparer.criterion
        blocks = [block for block in self.comparer.evidence.blocks if block[0].protocol == self.comparer.protocol]
        return levels(blocks, criterion.metric, self.ends.fast.id, criterion.confidence)

    def _added(self, comparison: Comparison) -> float:
        """At the speed that the machine had while both ends were timed, however it has drifted since."""
        comparer, metric = self.comparer, self.comparer.criterion.metric
        if not comparer.is_timed:
            return comparison.estimate.mean
        old, new = (comparer.evidence.timed(lock, comparer.protocol) for lock in self.ends)
        met = {sample.block for sample in new}
        values = [value for sample in old if sample.block in met and (value := metric.value(sample))]
        level = self._levels.get(comparison.pair.fast.id, Level(0.0, 0.0)).mean
        base = statistics.geometric_mean(values) * math.exp(metric.sign * level) if values else 0.0
        return base * (comparison.estimate.ratio**metric.sign - 1)

    def _causes(self, search: ReleaseSearch) -> list[Cause]:
        group = search.group
        boundaries = search.boundaries or [Boundary(group.near_old, group.keys)]
        by_leader: dict[Key, list[Boundary]] = {}
        for boundary in sorted(boundaries, key=lambda found: -found.comparison.estimate.mean):
            by_leader.setdefault(self._families(boundary)[0][0].key, []).append(boundary)
        # A member is cleared only if it moves in no boundary, and an interval clears each stretch that it moves in.
        still_open = [span for span in search.unsearched if search.boundaries and self._is_open(search, span)]
        blamed = frozenset().union(*(boundary.keys for boundary in boundaries))
        among = group.keys & {key for span in still_open for key in changes_between(*span)}
        among |= group.keys & {key for found in boundaries for key in changes_between(*found.comparison.pair)} - blamed

        causes = []
        for main, *others in by_leader.values():
            # A package that is a culprit in its own right, and was only rebuilt for this one, is not listed twice.
            leading, *rest = self._families(main)
            families = [leading, *(f for f in rest if not (f[0].key in by_leader and f[0].is_rebuild))]
            listed = {change.key for family in families for change in family}
            causes.append(
                Cause(
                    tuple(self._blame(family, main, search) for family in families),
                    group.near_old,
                    group.near_new,
                    boundary=None if main.comparison is group.near_old else main.comparison,
                    needs=tuple(changes_between(self.ends.fast, group.near_old.pair.fast)),
                    python=self._python_behind(leading[0], listed),
                    cleared=tuple(sorted(group.keys - among - blamed)),
                    also_moved=tuple(c for c in changes_between(*main.comparison.pair).values() if c.key not in listed),
                    forced=main.forced,
                    swaps=main.swaps,
                    gradual=search.gradual or bool(others),
                    further_steps=tuple(
                        (self._blame(self._families(other)[0], other, search)[0], other.comparison) for other in others
                    ),
                    remainder=combined(self.comparer, still_open),
                    remainder_among=tuple(sorted(among)),
                    also_undone=self._others_undone(search),
                    masked=group.masked,
                )
            )
        return causes

    def _is_open(self, search: ReleaseSearch, span: Pair) -> bool:
        if search.moves_other_members(span):
            return self.comparer.strict(span).answer != "same"
        return self._may_be_slower(span)

    def _may_be_slower(self, span: Pair) -> bool:
        found, threshold = self.comparer.lenient(span), self.comparer.criterion.log_threshold
        return not found.pairs or found.mean >= (threshold if found.low > 0 else max(threshold, MINOR))

    def _python_behind(self, leader: Change, listed: set[Key]) -> Blamed | None:
        """Nobody chooses another file of the same release of a wheel. It comes with another Python."""
        python, whole = self.changes.get(PYTHON), self.changes[leader.key]
        if leader.key.manager != "pip" or python is None or PYTHON in listed or not whole.same_version:
            return None
        is_swapped = len({series(side.version) for side in python.sides}) == 2
        is_tied = len({side.build for side in whole.sides}) == 2
        return Blamed(python, python.old, python.new) if is_swapped and is_tied else None

    def _families(self, boundary: Boundary) -> list[list[Change]]:
        across = changes_between(*boundary.comparison.pair)
        return self.prior.ranked([across[key] for key in sorted(boundary.keys)])

    def _blame(self, family: list[Change], boundary: Boundary, search: ReleaseSearch) -> tuple[Blamed, ...]:
        releases, reached = self._releases(family[0], boundary, search), search.unconfirmed
        so_far = changes_between(*reached) if reached and not search.boundaries else {}
        return tuple(
            Blamed(
                self.changes[change.key],
                change.old,
                change.new,
                releases,
                so_far.get(change.key) if so_far.get(change.key) != change else None,
            )
            for change in family
        )

    def _releases(self, step: Change, boundary: Boundary, search: ReleaseSearch) -> Releases | None:
        listed, whole, evidence = boundary.searched.get(step.key), self.changes[step.key], self.comparer.evidence
        if not (listed and step.old and step.new):
            return None
        working = (lock for lock in self.comparer.locks.values() if not evidence.is_broken(lock))
        ran = {lock.packages[step.key].version for lock in working if step.key in lock.packages}
        rise = self.comparer.lenient(Pair(search.group.near_old.pair.fast, boundary.comparison.pair.fast))
        is_level = rise.pairs and rise.mean < self.comparer.criterion.log_threshold
        return Releases(
            listed.between(step.old, step.new),
            tuple(dict.fromkeys(side.version for side in step.sides if not listed.has(side))),
            tuple(version for version in listed.between(step.new, whole.new or step.new) if version not in ran),
            boundary.came_back or not (is_level or Change(step.key, whole.old, step.old).same_version),
        )

    def _others_undone(self, search: ReleaseSearch) -> tuple[Key, ...]:
        undone = changes_between(search.group.near_new.pair.slow, self.ends.slow).keys()
        groups = [other.group.keys for together in self.searches for other in together if other.group.keys <= undone]
        return tuple(self.prior.ranked([self.changes[key] for key in sorted(keys)])[0][0].key for keys in groups)
