"""What each package needs of the others, and the implications between changes that follow from it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import combinations, product

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.records import spec_allows, spec_name

Implication = tuple[Key, Key]  # making the first change requires making the second
Present = Sequence[Package | None]

parse_requirement = lru_cache(maxsize=2**16)(Requirement)


@dataclass(frozen=True)
class _Need:
    keys: tuple[Key, ...]  # the packages that decide whether it is met
    is_met: Callable[[Present], bool]
    is_optional: bool = False  # a constraint


def requirement_allows(requirement: Requirement, version: str) -> bool:
    try:
        return requirement.specifier.contains(version, prereleases=True)
    except InvalidVersion:
        return not requirement.specifier


def implications(old: Lock, new: Lock, changed: Set[Key]) -> set[Implication]:
    """Any set of changes that is closed under these meets every need that the two ends meet."""
    needs = _Needs(old, new)
    found: set[Implication] = set()
    for side, other in ((old, new), (new, old)):
        # Many packages need the same. None stands for a need that says nothing about the changes.
        known: dict[object, tuple[Key, ...] | None] = {}
        for package in side.packages.values():
            twin = other.packages.get(package.key)
            for text, need in needs.of(package):
                if (question := (package.manager, text, need.keys, need.is_optional)) not in known:
                    matters = not changed.isdisjoint(need.keys) and need.is_met(
                        [side.packages.get(key) for key in need.keys]
                    )
                    known[question] = _keys_to_hold(need, side, other, changed) if matters else None
                if (held := known[question]) is None:
                    continue
                owner = package.key
                if twin is not None and owner not in changed and text not in twin.depends + twin.constrains:
                    owner = PYTHON  # the same wheel needs this under one of the two Pythons only
                if owner in changed:
                    found.update((owner, key) if side is new else (key, owner) for key in held if key != owner)
                elif need.is_met([other.packages.get(key) for key in need.keys]):
                    found.update(_between_providers(need, old, new, changed))
    return found


def _mixes(need: _Need, side: Lock, other: Lock, free: Set[Key]) -> Iterator[Present]:
    choices = [(side, other) if key in free else (side,) for key in need.keys]
    for locks in product(*choices):
        yield [lock.packages.get(key) for lock, key in zip(locks, need.keys, strict=True)]


def _keys_to_hold(need: _Need, side: Lock, other: Lock, changed: Set[Key]) -> tuple[Key, ...]:
    """The fewest keys that must stay as `side` has them for the need to be met, whatever the rest do."""
    moving = [key for key in need.keys if key in changed]
    for count in range(len(moving)):
        for held in combinations(moving, count):
            if all(map(need.is_met, _mixes(need, side, other, set(moving) - set(held)))):
                return held
    return tuple(moving)


def _between_providers(need: _Need, old: Lock, new: Lock, changed: Set[Key]) -> Iterator[Implication]:
    """An unchanged package's need moved to another provider: the first may not leave before the second arrives."""
    moving = [key for key in need.keys if key in changed]
    for key in moving:
        if not need.is_met([(new if other == key else old).packages.get(other) for other in need.keys]):
            yield from ((key, other) for other in moving if other != key)


class _Needs:
    def __init__(self, old: Lock, new: Lock) -> None:
        self.locks = (old, new)
        self.conda_providers: defaultdict[str, set[Key]] = defaultdict(set)
        self.overriding_wheels: defaultdict[Key, set[Key]] = defaultdict(set)
        for lock in self.locks:
            for package in lock.managed_by("conda"):
                for distribution, _ in package.provides:
                    self.conda_providers[distribution].add(package.key)
                    if self._anywhere(wheel := Key("pip", distribution)):
                        self.overriding_wheels[package.key].add(wheel)

    def of(self, package: Package) -> Iterator[tuple[str, _Need]]:
        for spec in package.constrains:
            yield spec, _Need((Key("conda", spec_name(spec)),), partial(_conda_meets, spec, True), is_optional=True)
        for text in package.depends:
            if package.manager == "pip":
                yield text, self._distribution_need(parse_requirement(text))
                continue
            key = Key("conda", spec_name(text))
            yield text, _Need((key,), partial(_conda_meets, text, False))
            for wheel in sorted(self.overriding_wheels.get(key, ())):
                yield text, _Need((wheel,), partial(_override_meets, text))

    def _distribution_need(self, requirement: Requirement) -> _Need:
        name = canonicalize_name(requirement.name)
        keys = (Key("pip", name), *sorted(self.conda_providers.get(name, ())))
        return _Need(keys, partial(_distribution_meets, requirement))

    def _anywhere(self, key: Key) -> bool:
        return any(key in lock.packages for lock in self.locks)


def _conda_meets(spec: str, may_be_absent: bool, present: Present) -> bool:
    (package,) = present
    return may_be_absent if package is None else spec_allows(spec, package.version, package.build)


def _override_meets(spec: str, present: Present) -> bool:
    """A wheel that replaces a conda package is what that package's dependants really import."""
    (wheel,) = present
    return wheel is None or spec_allows(spec, wheel.version, None)


def _distribution_meets(requirement: Requirement, present: Present) -> bool:
    wheel, *providers = present
    if wheel is not None:
        return requirement_allows(requirement, wheel.version)
    name = canonicalize_name(requirement.name)
    versions = [version for package in providers if package for given, version in package.provides if given == name]
    return any(requirement_allows(requirement, version) for version in versions)


def moves_between_managers(old: Lock, new: Lock) -> set[Implication]:
    """A distribution that both ends have, one from conda and one from pip, moves as one: a benchmark may import it."""
    found: set[Implication] = set()
    for side, other in ((old, new), (new, old)):
        for package in side.managed_by("conda"):
            for distribution, _ in package.provides:
                wheel = Key("pip", distribution)
                if package.key not in other.packages and wheel in other.packages and wheel not in side.packages:
                    found |= {(package.key, wheel), (wheel, package.key)}
    return found


def unmet_needs(lock: Lock) -> list[str]:
    """What a lock's packages ask for and do not get. Virtual packages are the machine's affair."""
    needs = _Needs(lock, lock)
    return [
        f"{package.key} needs {text}"
        for package in lock.packages.values()
        for text, need in needs.of(package)
        if not text.startswith("__") and not need.is_met([lock.packages.get(key) for key in need.keys])
    ]
