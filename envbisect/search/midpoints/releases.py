"""A package's releases between the two sides, and then the builds of the two sides' own."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from envbisect.model.changes import Change
from envbisect.model.lock import Lock, Package
from envbisect.search.locate import Path
from envbisect.search.midpoints.between import Between, Offer, holds_variant
from envbisect.search.midpoints.catalog import Catalog, build_number

RELEASE_PATIENCE = 8
# Between two neighbouring releases, the step is far likelier at the change of version than at a rebuild.
VERSION_ODDS = 4.0


def releases(between: Between, catalog: Catalog, change: Change) -> Iterator[Offer]:
    old, new = change.sides
    builds = list(catalog.builds(change))
    versions = [version for version, _ in groupby(build.version for build in builds)]
    if old.version not in versions or new.version not in versions:
        return
    first, last = ((versions.index(side.version), build_number(side)) for side in (old, new))
    direction = 1 if first <= last else -1
    versions = versions[::direction]
    inside = versions[versions.index(old.version) + 1 : versions.index(new.version)]
    held = [build for build in builds if holds_variant(change, build)]
    if inside:
        stops = [[build for build in held if build.version == version] for version in inside]
        path = _path_through(between, catalog, stops, [1.0] * (len(stops) + 1), "releases")
        yield Offer("release", change.key, path, tuple(inside))
    if change.changes_variant and change.same_version:
        return

    def place(package: Package) -> tuple[int, int]:
        return versions.index(package.version), direction * build_number(package)

    inner = [b for b in held if b.version in (old.version, new.version) and place(old) < place(b) < place(new)]
    if stops := [list(alike) for _, alike in groupby(sorted(inner, key=place), key=place)]:
        row = [old, *(stop[0] for stop in stops), new]
        odds = [VERSION_ODDS * len(row) if a.version != b.version else 1.0 for a, b in pairwise(row)]
        yield Offer("build", change.key, _path_through(between, catalog, stops, odds, "builds"))


def _path_through(between: Between, catalog: Catalog, stops: list[list[Package]], odds: list[float], unit: str) -> Path:
    def make(point: int) -> Lock | None:
        if lock := between.with_one_of(catalog, stops[point - 1], between.pair):
            package = lock.packages[stops[point - 1][0].key]
            build = f" {package.build}" if unit == "builds" else ""
            between.names.setdefault(lock.id, f"{package.name} {package.version}{build}")
        return lock

    return Path(between.pair, odds, make, unit, RELEASE_PATIENCE)
