"""Sources of locks between two that differ by one group. Each offers paths, the most promising first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, pairwise, permutations
from typing import Literal, Protocol

from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment
from envbisect.model.changes import Change, changes_between, variant
from envbisect.model.cuda_stack import axis_of, stack_of
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.records import exact_spec, spec_allows, spec_name
from envbisect.search.locate import Path
from envbisect.search.midpoints.stacks import Mix, mixes
from envbisect.search.midpoints.swaps import Swap, swaps
from envbisect.search.prior import Prior
from envbisect.search.subsets import chain_path

BUILDS_TRIED = 3  # for one midpoint, before it counts as impossible
BRIDGED_FAMILIES = 6
SEARCHED_FAMILIES = 3
SWAPPED_FAMILIES = 4
RELEASE_PATIENCE = 8
# Between two neighbouring releases, the step is far likelier at the change of version than at a rebuild.
VERSION_ODDS = 4.0


class Catalog(Protocol):
    """What the channels offer."""

    def builds(self, change: Change) -> Sequence[Package]:
        """Every build of the package in the channels that its two sides came from, oldest first."""

    def nearest(self, pins: Sequence[str], near: Lock, keep: Sequence[Key]) -> Lock | None:
        """A lock that meets `pins`, with as many of `keep` as possible, and as `near` has them."""

    def with_wheel(self, name: str, version: str, near: Lock) -> Lock | None:
        """`near` with that release of a pip package, and whatever else has to move for it."""


@dataclass(frozen=True)
class Offer:
    kind: Literal["bridge", "release", "build", "forced"]
    subject: Key  # the package that is varied
    path: Path
    releases: tuple[str, ...] = ()  # what stands at the path's inner points
    swap: Swap | None = None


class Midpoints:
    def __init__(
        self, experiment: Experiment, pair: Pair, prior: Prior, catalog: Catalog | None, blamed: frozenset[Key]
    ) -> None:
        self.experiment, self.pair, self.prior, self.catalog = experiment, pair, prior, catalog
        self.changes = changes_between(*pair)
        self.families = prior.ranked(list(self.changes.values()))
        # What the solver can vary: the heads of families that are on both sides and more than rebuilt.
        heads = [
            family
            for family in self.families
            if family[0].key.manager in ("conda", "pip") and len(family[0].sides) == 2
        ]
        acting = [family for family in heads if self._is_loaded(family)] or heads
        self.axes = [family[0] for family in acting if not family[0].is_rebuild]
        # Whose releases and builds are searched. A lone rebuild is no axis, but has builds to bisect.
        searchable = [change for change in self.axes if change.key in blamed][:SEARCHED_FAMILIES]
        self.leaders = searchable or [family[0] for family in heads if len(self.families) == 1]

    def offers(self, releases: bool) -> Iterator[Offer]:
        if self.catalog is not None:
            yield from self._variant_bridges(self.catalog)
            yield from self._stack_bridges()
            yield from self._version_bridges(self.catalog)
            # Wheels cannot be bridged. Swaps need no download, and show whose releases are worth a search.
            if any(leader.key.manager == "pip" for leader in self.leaders):
                yield from self._swap_offers()
            for leader in self.leaders if releases else ():
                yield from self._releases(self.catalog, leader)
        yield from self._forced()
        yield from self._swap_offers()

    def _swap_offers(self) -> Iterator[Offer]:
        for swap in self.swaps():
            self.experiment.names.setdefault(swap.lock.id, f"forced swap of {swap.subject}")
            yield Offer("forced", swap.subject, self._path_over(swap.lock), swap=swap)

    def with_mix(self, mix: Mix) -> Lock | None:
        """A lock with a mix of the two CUDA stacks, if some build of torch allows it."""
        torches = [stack_of(lock).torch for lock in self.pair]
        if self.catalog is None or not all(torch and torch.manager == "conda" for torch in torches):
            return None
        change = Change(next(filter(None, torches)).key, *torches)
        builds = [b for b in self.catalog.builds(change) if mix.may_use(b) and _holds_variant(change, b)]
        for pins in mix.pins():
            # A channel has few CUDA builds, so Python may move if it has to. Later steps clear it again.
            lock = self._with_one_of(
                self.catalog,
                builds,
                self.pair,
                pins=[*pins, PYTHON.name] if PYTHON in self.pair.fast.packages else pins,
            )
            if lock and mix.is_met_by(lock):
                return lock
        return None

    def swaps(self) -> Iterator[Swap]:
        loaded = sorted(filter(self._is_loaded, self.families), key=lambda family: axis_of(family[0].key) is None)
        possible = (
            list(swaps(self.pair, family, [change for other in loaded if other is not family for change in other]))
            for family in loaded
        )
        for ways in islice(filter(None, possible), SWAPPED_FAMILIES):
            yield from ways

    def _stack_bridges(self) -> Iterator[Offer]:
        for mix in mixes(self.pair):
            if lock := self.with_mix(mix):
                stack = stack_of(lock)
                versions = ", ".join(f"{axis} {part.version}" for axis, part in stack.parts.items())
                self.experiment.names.setdefault(lock.id, f"bridge ({versions})")
                assert stack.torch
                yield self._bridge(stack.torch.key, lock)

    def _variant_bridges(self, catalog: Catalog) -> Iterator[Offer]:
        """One side's version in the other side's variant. It comes first, or a release is blamed for a variant."""
        for change in self.axes:
            if change.key.manager == "conda" and change.changes_variant and not change.same_version:
                for stays, wanted, near in ((1, 0, self.pair.slow), (0, 1, self.pair.fast)):
                    own, model = change.sides[stays], change.sides[wanted]
                    builds = [build for build in catalog.builds(change) if build.version == own.version]
                    closest = variant(min([own, *builds], key=lambda build: _unlikeness(build, model)))
                    if closest != variant(own):
                        fitting = [build for build in builds if variant(build) == closest]
                        if lock := self._with_one_of(catalog, fitting, [near], any_variant=True):
                            yield self._bridge(change.key, lock)

    def _version_bridges(self, catalog: Catalog) -> Iterator[Offer]:
        """Other builds of the same versions, with some packages as on one side and some as on the other."""
        axes = [change for change in self.axes if change.key.manager == "conda" and not change.same_version][
            :BRIDGED_FAMILIES
        ]
        if len(axes) < 2:
            return
        splits: list[tuple[list[Change], list[Change]]] = []
        for change in axes:
            others = [other for other in axes if other is not change]
            splits += [([change], others), (others, [change])]
        splits += [([one], [other]) for one, other in permutations(axes, 2)]
        for index, (moved, kept) in enumerate(splits):
            if (moved, kept) not in splits[:index]:
                wanted = [change.sides[1] for change in moved] + [change.sides[0] for change in kept]
                python_moves = any(change.key == PYTHON for change in moved)
                pins = [f"{package.name} =={package.version}" for package in wanted]
                lock = self._solve(catalog, pins, self.pair.slow if python_moves else self.pair.fast)
                if lock:
                    yield self._bridge(min(moved, kept, key=len)[0].key, lock)

    def _bridge(self, subject: Key, lock: Lock) -> Offer:
        package = lock.packages[subject]
        self.experiment.names.setdefault(lock.id, f"bridge ({package.name} {package.version})")
        return Offer("bridge", subject, self._path_over(lock))

    def _path_over(self, lock: Lock) -> Path:
        return Path(self.pair, [1.0, 1.0], lambda _: lock, unit="")

    def _releases(self, catalog: Catalog, change: Change) -> Iterator[Offer]:
        old, new = change.sides
        builds = list(catalog.builds(change))
        versions = [version for version, _ in groupby(build.version for build in builds)]
        if old.version not in versions or new.version not in versions:
            return
        direction = (
            1 if (versions.index(old.version), _number(old)) <= (versions.index(new.version), _number(new)) else -1
        )
        versions = versions[::direction]
        between = versions[versions.index(old.version) + 1 : versions.index(new.version)]
        held = [build for build in builds if _holds_variant(change, build)]
        if between:
            stops = [[build for build in held if build.version == version] for version in between]
            path = self._path_through(catalog, stops, [1.0] * (len(stops) + 1), "releases")
            yield Offer("release", change.key, path, tuple(between))
        if change.changes_variant and change.same_version:
            return

        def place(package: Package) -> tuple[int, int]:
            return versions.index(package.version), direction * _number(package)

        inner = [b for b in held if b.version in (old.version, new.version) and place(old) < place(b) < place(new)]
        stops = [list(alike) for _, alike in groupby(sorted(inner, key=place), key=place)]
        if stops:
            row = [old, *(stop[0] for stop in stops), new]
            odds = [VERSION_ODDS * len(row) if a.version != b.version else 1.0 for a, b in pairwise(row)]
            yield Offer("build", change.key, self._path_through(catalog, stops, odds, "builds"))

    def _path_through(self, catalog: Catalog, stops: list[list[Package]], weights: list[float], unit: str) -> Path:
        def make(point: int) -> Lock | None:
            lock = self._with_one_of(catalog, stops[point - 1], self.pair)
            if lock is not None:
                package = lock.packages[stops[0][0].key]
                build = f" {package.build}" if unit == "builds" else ""
                self.experiment.names.setdefault(lock.id, f"{package.name} {package.version}{build}")
            return lock

        return Path(self.pair, weights, make, unit, RELEASE_PATIENCE)

    def _with_one_of(
        self,
        catalog: Catalog,
        builds: Sequence[Package],
        sides: Sequence[Lock],
        any_variant: bool = False,
        pins: Sequence[str] = (),
    ) -> Lock | None:
        """Tries first the builds that would disturb a side least, and among those the latest."""
        options = sorted(
            ((build, near) for near in sides for build in reversed(builds)),
            key=lambda option: (disturbance(*option), -_number(option[0])),
        )
        for build, near in options[:BUILDS_TRIED]:
            if build.manager == "pip":
                lock = self._vetted(catalog.with_wheel(build.name, build.version, near), near, any_variant=True)
            else:
                lock = self._solve(catalog, [exact_spec(build), *pins], near, any_variant)
            if lock:
                return lock
        return None

    def _solve(self, catalog: Catalog, pins: list[str], near: Lock, any_variant: bool = False) -> Lock | None:
        pins = pins + [
            exact_spec(near.packages[key]) for key in sorted(self.experiment.terms.held) if _is_conda(key, near)
        ]
        if PYTHON in near.packages and PYTHON.name not in map(spec_name, pins):
            pins.append(f"python {'.'.join(near.packages[PYTHON].version.split('.')[:2])}.*")
        common = [key for key in near.packages if all(_is_conda(key, side) for side in self.pair)]
        skipped = self.experiment.terms.skipped
        pins += [f"{name} !={version}" for name, version in sorted(skipped) if Key("conda", name) in common]
        keep = sorted(common, key=lambda key: (key not in self.prior.loaded, key))
        return self._vetted(catalog.nearest(pins, near, keep), near, any_variant)

    def _vetted(self, lock: Lock | None, near: Lock, any_variant: bool) -> Lock | None:
        if lock is None or lock in self.pair or not self.experiment.terms.allow(near, lock):
            return None
        # The solver may have got round a conflict by dropping what the benchmark needs, or through another variant.
        for key in (key for key in self.prior.loaded if all(_is_conda(key, side) for side in self.pair)):
            sides = Change(key, *(side.packages[key] for side in self.pair))
            if key not in lock.packages or not (any_variant or _holds_variant(sides, lock.packages[key])):
                return None
        return lock

    def _forced(self) -> Iterator[Offer]:
        """The metadata ties these together, but a package that the benchmark never loads, or that only one side has,
        can be moved apart regardless: additions and idle packages before the rest, removals after."""
        if len(self.families) < 2:
            return
        before, core, after = [], [], []
        for family in self.families:
            keys = frozenset(change.key for change in family)
            if all(change.new is None for change in family):
                after.append(keys)
            elif all(change.old is None for change in family) or not self._is_loaded(family):
                before.append(keys)
            else:
                core.append(keys)
        groups = [*before[::-1], *([frozenset().union(*core)] if core else []), *after]
        if len(groups) > 1:
            path = chain_path(self.pair, groups, self.prior.weights(self.changes))
            path.unit = "packages"
            yield Offer("forced", self.families[0][0].key, path)

    def _is_loaded(self, family: Sequence[Change]) -> bool:
        return any(change.key in self.prior.loaded for change in family)


def _holds_variant(change: Change, build: Package) -> bool:
    """Variants get renamed (cpu became cpu_mkl), so a build may use any of the two sides' words, but no other."""
    old, new = map(variant, change.sides)
    return old & new <= variant(build) <= old | new


def _is_conda(key: Key, lock: Lock) -> bool:
    return key.manager == "conda" and key in lock.packages


def _number(package: Package) -> int:
    return int(package.details.get("build_number", 0))


def _unlikeness(build: Package, model: Package) -> tuple[int, int]:
    """By the words of the build string; where those do not tell, by which of the model's dependencies it lacks."""
    if variant(build) == variant(model):
        return 0, 0
    lacking = set(map(spec_name, model.depends)) - set(map(spec_name, build.depends))
    return len(variant(build) ^ variant(model)), len(lacking)


def disturbance(build: Package, near: Lock) -> float:
    """How many of a lock's packages would have to move for this build. Another Python moves nearly all."""
    total = 0.0
    for spec in build.depends:
        name = spec_name(spec)
        present = near.packages.get(Key("conda", name))
        if present is None:
            total += 0.0 if name.startswith("__") else 0.5
        elif not spec_allows(spec, present.version, present.build):
            total += 100 if name in ("python", "python_abi") else 1
    return total
