"""How likely each change is to be the culprit, before any hybrid is timed. It orders the search and clears nobody:
activation scripts, data files and subprocesses act without being loaded."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from envbisect.experiment.sample import Sample
from envbisect.model.changes import Change, families
from envbisect.model.lock import Key

# How the prior is divided. A part that applies to no change goes to the others.
EVERYONE = 0.15  # costs under three more steps than a flat prior, should the rest mislead
LOADED = 0.35
GREW = 0.5
SUSPECTED = 3.0


@dataclass(frozen=True)
class Prior:
    loaded: frozenset[Key] = frozenset()
    growth: Mapping[Key, float] = field(default_factory=dict)  # seconds a step that moved into each package
    suspects: frozenset[Key] = frozenset()

    @classmethod
    def from_samples(cls, old: Sample, new: Sample, suspects: frozenset[Key] = frozenset()) -> "Prior":
        """Both sides count: the slow side may be slow because it no longer uses the culprit."""
        before, after = (sample.metrics.get("step", 0.0) for sample in (old, new))
        growth = {key: share * after - old.hot.get(key, 0.0) * before for key, share in new.hot.items()}
        return cls(frozenset(old.loaded + new.loaded), {k: v for k, v in growth.items() if v > 0}, suspects)

    def weights(self, changes: Mapping[Key, Change]) -> dict[Key, float]:
        reach = {key: _reach(change) for key, change in changes.items()}
        # A variable is always in force, so it counts as loaded.
        loaded = {key: reach[key] for key in changes if key in self.loaded or key.manager == "variable"}
        grew = {key: self.growth[key] * reach[key] for key in changes if key in self.growth}
        parts = [
            (EVERYONE, dict.fromkeys(changes, 1.0)),
            (LOADED, loaded),
            # A sliver of the growth must not earn a package the whole part.
            (GREW * min(1.0, sum(grew.values()) / max(self.growth.values(), default=1.0)), grew),
            (SUSPECTED, {key: 1.0 for key in changes if key in self.suspects}),
        ]
        weights = dict.fromkeys(changes, 0.0)
        for share, amounts in parts:
            total = math.fsum(amounts.values())
            for key, amount in amounts.items():
                weights[key] += share * amount / total
        return weights

    def ranked(self, changes: Sequence[Change]) -> list[list[Change]]:
        """The families among `changes`, likeliest first. One that was only rebuilt comes after any that changed."""
        weights = self.weights({change.key: change for change in changes})
        names = {change.key.name for change in changes}

        def likelihood(family: list[Change]) -> tuple[bool, float, int]:
            own = {change.key.name for change in family}
            return (
                not all(change.is_rebuild for change in family),
                round(max(weights[change.key] * _reach(change) for change in family), 9),
                max(len((change.mentions & names) - own) for change in family),
            )

        return sorted(families(changes), key=likelihood, reverse=True)


def _reach(change: Change) -> float:
    """How much of a package's code a change may have touched."""
    if change.old is None or change.new is None:
        return 0.5
    if change.is_rebuild:
        return 0.15
    same_series = change.old.version.split(".")[:2] == change.new.version.split(".")[:2]
    return 0.5 if same_series and not change.changes_variant else 1.0
