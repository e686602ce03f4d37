"""Puts what the hunt and the narrowing proved into the culprits of a verdict."""

import math
from collections.abc import Sequence

from envbisect.experiment.comparisons import Comparison, lenient
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment
from envbisect.experiment.statistics import Estimate
from envbisect.model.changes import Change, changes_between
from envbisect.model.lock import Key
from envbisect.search.groups import MINOR_RATIO
from envbisect.search.prior import Prior
from envbisect.search.releases import Boundary, ReleaseSearch
from envbisect.search.verdict import Blamed, Cause, Culprit


def combined(experiment: Experiment, spans: Sequence[Pair]) -> Estimate | None:
    """The ratios of several stretches, multiplied."""
    parts = [estimate for span in spans if (estimate := lenient(experiment, span)).pairs]
    if not parts:
        return None
    mean = sum(part.mean for part in parts)
    below = math.hypot(*(part.mean - part.low for part in parts))
    above = math.hypot(*(part.high - part.mean for part in parts))
    return Estimate(mean, mean - below, mean + above, min(part.pairs for part in parts))


class Culprits:
    def __init__(
        self, experiment: Experiment, ends: Pair, prior: Prior, findings: Sequence[Sequence[ReleaseSearch]]
    ) -> None:
        self.experiment, self.ends, self.prior, self.findings = experiment, ends, prior, findings
        self.changes = changes_between(*ends)

    def largest_first(self) -> tuple[Culprit, ...]:
        culprits = [culprit for finding in self.findings for culprit in self._of(finding)]
        return tuple(sorted(culprits, key=lambda culprit: -abs(culprit.added)))

    def _of(self, finding: Sequence[ReleaseSearch]) -> list[Culprit]:
        """One culprit, unless a group turned out to hold several."""
        causes = [cause for narrowing in finding for cause in self._causes(narrowing)]
        first = causes[0]
        is_part = len(causes) > 1 or (first.remainder is not None and not first.gradual)
        if len(finding) == 1 and is_part and first.boundary:
            return [Culprit((c,), c.boundary.estimate, self._added(c.boundary)) for c in causes if c.boundary]
        # What undoing it gains, since those gains add up to the whole gap even where one change amplifies another.
        return [Culprit(tuple(causes), first.near_old.estimate, self._added(first.near_new))]

    def _added(self, comparison: Comparison) -> float:
        ratio = comparison.estimate.ratio ** (-1 if self.experiment.terms.metric.higher_is_better else 1)
        return self.experiment.evidence.typical_beside(comparison.pair.fast, self.ends) * (ratio - 1)

    def _causes(self, narrowing: ReleaseSearch) -> list[Cause]:
        guilty = narrowing.guilty
        boundaries = narrowing.boundaries or [Boundary(guilty.near_old, guilty.keys)]
        by_leader: dict[Key, list[Boundary]] = {}
        for boundary in sorted(boundaries, key=lambda found: -found.comparison.estimate.mean):
            by_leader.setdefault(self._families(boundary)[0][0].key, []).append(boundary)
        still_open = [span for span in narrowing.unsearched if narrowing.boundaries and self._may_be_slower(span)]
        among = guilty.keys & {key for span in still_open for key in changes_between(*span)}
        cleared = guilty.keys.difference(among, *(boundary.keys for boundary in boundaries))

        causes = []
        for main, *others in by_leader.values():
            # A package that is a culprit in its own right, and was only rebuilt for this one, is not listed twice.
            leading, *rest = self._families(main)
            families = [leading, *(f for f in rest if not (f[0].key in by_leader and f[0].is_rebuild))]
            listed = {change.key for family in families for change in family}
            causes.append(
                Cause(
                    tuple(self._blame(family, main) for family in families),
                    guilty.near_old,
                    guilty.near_new,
                    boundary=None if main.comparison is guilty.near_old else main.comparison,
                    cleared=tuple(sorted(cleared)),
                    also_moved=tuple(c for c in changes_between(*main.comparison.pair).values() if c.key not in listed),
                    forced=main.forced,
                    swaps=main.swaps,
                    gradual=narrowing.gradual or bool(others),
                    further_steps=tuple(
                        (self._blame(self._families(other)[0], other)[0], other.comparison) for other in others
                    ),
                    remainder=combined(self.experiment, still_open),
                    remainder_among=tuple(sorted(among)),
                    also_undone=self._others_undone(narrowing),
                    masked=guilty.masked,
                )
            )
        return causes

    def _may_be_slower(self, span: Pair) -> bool:
        found, threshold = lenient(self.experiment, span), self.experiment.terms.log_threshold
        return not found.pairs or found.mean >= (threshold if found.low > 0 else max(threshold, math.log(MINOR_RATIO)))

    def _families(self, boundary: Boundary) -> list[list[Change]]:
        across = changes_between(*boundary.comparison.pair)
        return self.prior.ranked([across[key] for key in sorted(boundary.keys)])

    def _blame(self, family: list[Change], boundary: Boundary) -> tuple[Blamed, ...]:
        untested = boundary.untested.get(family[0].key)
        return tuple(Blamed(self.changes[c.key], c.old, c.new, untested or (), untested is not None) for c in family)

    def _others_undone(self, narrowing: ReleaseSearch) -> tuple[Key, ...]:
        undone = changes_between(narrowing.guilty.near_new.pair.slow, self.ends.slow)
        groups = [
            other.guilty.keys for finding in self.findings for other in finding if other.guilty.keys <= undone.keys()
        ]
        return tuple(self.prior.ranked([self.changes[key] for key in sorted(keys)])[0][0].key for keys in groups)
