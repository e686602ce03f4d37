"""What every source of midpoints works with: the two locks, what differs in them, and the solver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Sample
from envbisect.model.changes import Change, Keys, changes_between, variant
from envbisect.model.cuda_stack import series
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.records import exact_spec, spec_name
from envbisect.search.locate import Path
from envbisect.search.midpoints.catalog import Catalog, with_one_of
from envbisect.search.midpoints.listed import lies_within, order
from envbisect.search.options import SearchOptions
from envbisect.search.prior import Prior

SEARCHED_FAMILIES = 3


@dataclass(frozen=True)
class Swap:
    subject: Key
    keys: Keys  # the library's packages
    lock: Lock
    is_older: bool  # than the one that its users were built with, which its makers do not support

    def is_in_effect(self, sample: Sample) -> bool:
        """Whether a process loaded the swapped library, and no part of it from elsewhere."""
        return not self.keys.isdisjoint(sample.loaded) and set(sample.seen.bypassed).isdisjoint(map(str, self.keys))


@dataclass(frozen=True)
class Offer:
    kind: Literal["bridge", "release", "build", "forced"]
    subject: Key  # the package that is varied
    path: Path
    swap: Swap | None = None


class Between:
    def __init__(
        self, pair: Pair, prior: Prior, options: SearchOptions, guilty: Mapping[Key, Change], names: dict[str, str]
    ) -> None:
        """`guilty` are the group's changes between the user's two environments. `names` is where a midpoint's name
        goes, by its id."""
        self.pair, self.prior, self.options, self.guilty, self.names = pair, prior, options, guilty, names
        self.changes = changes_between(*pair)
        self.families = prior.ranked(list(self.changes.values()))
        # What the solver can vary: the heads of families that are on both sides and more than rebuilt.
        heads = [f for f in self.families if f[0].key.manager in ("conda", "pip") and len(f[0].sides) == 2]
        acting = [family for family in heads if self.is_loaded(family)] or heads
        self.axes = [family[0] for family in acting if not family[0].is_rebuild]
        # Whose releases and builds are searched. A lone rebuild is no axis, but has builds to bisect.
        searchable = [change for change in self.axes if change.key in guilty][:SEARCHED_FAMILIES]
        self.leaders = searchable or [family[0] for family in heads if len(self.families) == 1]

    def is_loaded(self, family: Sequence[Change]) -> bool:
        return any(change.key in self.prior.loaded for change in family)

    def path_over(self, lock: Lock, name: str) -> Path:
        self.names.setdefault(lock.id, name)
        return Path(self.pair, [1.0, 1.0], lambda _: lock, unit="")

    def with_one_of(
        self,
        catalog: Catalog,
        builds: Sequence[Package],
        sides: Sequence[Lock],
        any_variant: bool = False,
        pins: Sequence[str] = (),
    ) -> Lock | None:
        any_variant = any_variant or any(build.manager == "pip" for build in builds)
        return with_one_of(
            catalog,
            builds,
            sides,
            lambda pin, near: self._nearest(catalog, [pin, *pins], near),
            lambda near, lock: self._accepts(near, lock, any_variant),
        )

    def solve(self, catalog: Catalog, pins: list[str], near: Lock) -> Lock | None:
        lock = self._nearest(catalog, pins, near)
        return lock if lock and self._accepts(near, lock, any_variant=False) else None

    def _nearest(self, catalog: Catalog, pins: list[str], near: Lock) -> Lock | None:
        pins = pins + [exact_spec(near.packages[key]) for key in sorted(self.options.held) if _is_conda(key, near)]
        if PYTHON in near.packages and PYTHON.name not in map(spec_name, pins):
            pins.append(f"python {series(near.packages[PYTHON].version)}.*")
        common = [key for key in near.packages if all(_is_conda(key, side) for side in self.pair)]
        skipped = sorted(self.options.skipped)
        pins += [f"{name} !={version}" for name, version in skipped if Key("conda", name) in common]
        keep = sorted(common, key=lambda key: (key not in self.prior.loaded, key))
        if (lock := catalog.nearest(pins, near, keep)) and self._strays(lock):
            ranges = [_as_a_range(change) for key, change in self.guilty.items() if key in common and change.sides[1:]]
            return catalog.nearest([*pins, *ranges], near, keep)
        return lock

    def _strays(self, lock: Lock) -> bool:
        """A step that lies outside the user's two releases is none of theirs."""
        return not all(lies_within(lock.packages.get(key), change) for key, change in self.guilty.items())

    def _accepts(self, near: Lock, lock: Lock, any_variant: bool) -> bool:
        if lock in self.pair or not self.options.allow(near, lock) or self._strays(lock):
            return False
        # The solver may have got round a conflict by dropping what the benchmark needs, or through another variant.
        for key in (key for key in self.prior.loaded if all(_is_conda(key, side) for side in self.pair)):
            sides = Change(key, *(side.packages[key] for side in self.pair))
            if key not in lock.packages or not (any_variant or holds_variant(sides, lock.packages[key])):
                return False
        return True


def holds_variant(change: Change, build: Package) -> bool:
    """Variants get renamed (cpu became cpu_mkl), so a build may use any of the two sides' words, but no other."""
    old, new = map(variant, change.sides)
    return old & new <= variant(build) <= old | new


def _as_a_range(change: Change) -> str:
    low, high = sorted(change.sides, key=order)
    return f"{change.key.name} >={low.version},<={high.version}"


def _is_conda(key: Key, lock: Lock) -> bool:
    return key.manager == "conda" and key in lock.packages
