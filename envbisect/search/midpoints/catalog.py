"""The search's view of the channels, and the one way to put a build into a lock."""

from collections.abc import Callable, Sequence
from typing import Protocol

from envbisect.model.changes import Change
from envbisect.model.lock import Key, Lock, Package
from envbisect.model.records import exact_spec, spec_allows, spec_name

BUILDS_TRIED = 3  # for one lock, before it counts as impossible


class Catalog(Protocol):
    """What the channels offer. It is only called within a `Solve` request."""

    def builds(self, change: Change) -> Sequence[Package]:
        """Every build of the package in the channels that its two sides came from, oldest first."""

    def nearest(self, pins: Sequence[str], near: Lock, keep: Sequence[Key]) -> Lock | None:
        """A lock that meets `pins`, with as many of `keep` as possible, and as `near` has them."""

    def with_wheel(self, name: str, version: str, near: Lock) -> Lock | None:
        """`near` with that release of a pip package, and whatever else has to move for it."""


def with_one_of(
    catalog: Catalog,
    builds: Sequence[Package],
    sides: Sequence[Lock],
    solve: Callable[[str, Lock], Lock | None],
    accept: Callable[[Lock, Lock], bool],
) -> Lock | None:
    """Tries first the builds that would disturb a side least, and among those the latest. `solve` takes a conda pin
    and a side, and `accept` a side and what was made from it."""
    options = sorted(
        ((build, near) for near in sides for build in reversed(builds)),
        key=lambda option: (_disturbance(*option), -build_number(option[0])),
    )
    for build, near in options[:BUILDS_TRIED]:
        is_wheel = build.manager == "pip"
        lock = catalog.with_wheel(build.name, build.version, near) if is_wheel else solve(exact_spec(build), near)
        if lock and accept(near, lock):
            return lock
    return None


def build_number(package: Package) -> int:
    return int(package.details.get("build_number", 0))


def _disturbance(build: Package, near: Lock) -> float:
    """How many of a lock's packages would have to move for this build. Another Python moves nearly all."""
    total = 0.0
    for spec in build.depends if build.manager == "conda" else ():
        name = spec_name(spec)
        present = near.packages.get(Key("conda", name))
        if present is None:
            total += 0.0 if name.startswith("__") else 0.5
        elif not spec_allows(spec, present.version, present.build):
            total += 100 if name in ("python", "python_abi") else 1
    return total
