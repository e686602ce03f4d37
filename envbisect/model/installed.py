"""What ties captured packages to each other and to the environment that they stand on, beyond their requirements."""

from collections.abc import Iterator, Set
from itertools import permutations

from envbisect.model.lock import IMAGE, PYTHON, Key, Lock, Package
from envbisect.model.needs import Implication


def sonames(*packages: Package | None) -> set[str]:
    """The names under which the loader takes a system package's libraries."""
    return {name for package in packages if package for name in package.details.get("sonames", ())}


def ties(old: Lock, new: Lock, changed: Set[Key]) -> Iterator[Implication]:
    for side, other in ((old, new), (new, old)) if old.image and new.image else ():
        for package in filter(None, map(side.packages.get, changed - {IMAGE})):
            for key in _held_by(package, side, other, changed):
                yield (package.key, key) if side is new else (key, package.key)
    system = [key for key in changed if key.manager == "system"]
    for one, other_one in permutations(system, 2):
        if sonames(old.packages.get(one)) & sonames(new.packages.get(other_one)):  # the second takes its place
            yield from ((one, other_one), (other_one, one))


def _held_by(package: Package, side: Lock, other: Lock, changed: Set[Key]) -> Iterator[Key]:
    """What has to stay as its side has it. The versions that a system package asks for do not count: it is forced."""
    assert other.image
    base, own = other.image.details, package.details
    yield from (Key(*key) for key in own.get("overwritten_by", ()))  # without those, it would lack files
    if own.get("glibc", 0) > base.get("glibc", 0):
        yield IMAGE
    if own.get("cpython") and package.manager == "pip":
        python = other.packages.get(PYTHON)
        if own["cpython"] != ("".join(python.version.split(".")[:2]) if python else base.get("cpython")):
            yield PYTHON if python else IMAGE
    for key in (key for key in changed if key.manager == package.manager == "system" and key != package.key):
        is_lacking = key in side.packages and key not in other.packages
        if is_lacking and not {key.name, *sonames(side.packages[key])}.isdisjoint(own.get("needs", ())):
            yield key
