"""Names a lock for what it tests: by how it differs from the nearest one that has a name of its own."""

from collections.abc import Mapping

from envbisect.errors import listing
from envbisect.experiment.evidence import Pair
from envbisect.model.changes import Change, changes_between
from envbisect.model.lock import Lock
from envbisect.search.prior import Prior


def name_of(lock: Lock, ends: Pair, named: Mapping[Lock, str], prior: Prior, new: str = "new") -> str:
    if lock in ends:
        is_rebuilt = lock.container and not lock.image
        return ("old" if lock == ends.fast else "new") + " (built)" * bool(is_rebuilt)
    bases = {**named, ends.fast: "old", ends.slow: new}
    base = min(bases, key=lambda other: (len(changes_between(other, lock)), other != ends.fast))
    families = prior.ranked(list(changes_between(base, lock).values()))
    told = listing((_told(family[0], ends) for family in families), 2)
    return f"{bases[base]}{' with' if base in ends else ', but'} {told}"


def _told(change: Change, ends: Pair) -> str:
    if change.new is None:
        return f"no {change.key}"
    sides = [side for side, end in zip(("old", "new"), ends, strict=True) if end.packages.get(change.key) == change.new]
    return f"{sides[0]} {change.key}" if sides and change.old else f"{change.key} {change.new.version}"
