"""A package's releases between the two sides, and then the builds of the two sides' own."""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

from envbisect.model.changes import Change
from envbisect.model.cuda_stack import series
from envbisect.model.lock import Lock, Package
from envbisect.search.locate import Path
from envbisect.search.midpoints.between import Between, Offer, holds_variant
from envbisect.search.midpoints.catalog import Catalog, build_number
from envbisect.search.midpoints.listed import Listed, order

RELEASE_PATIENCE = 8
# Between two neighbouring releases, the step is far likelier at the change of version than at a rebuild.
VERSION_ODDS = 4.0
SERIES_ODDS = 4.0  # likewise, at a feature release than at a patch


def releases(between: Between, catalog: Catalog, change: Change) -> Iterator[Offer]:
    old, new = change.sides
    listed = Listed.of(catalog, change)

    def builds_of(version: str) -> list[Package]:
        return [build for build in listed.of_release(version) if holds_variant(change, build)]

    if stops := list(map(builds_of, inner_versions := listed.between(old, new))):
        versions = [old.version, *inner_versions, new.version]
        odds = [SERIES_ODDS if series(a) != series(b) else 1.0 for a, b in pairwise(versions)]
        yield Offer("release", change.key, _path_through(between, catalog, stops, odds, "releases"))
    if change.changes_variant and change.same_version:
        return
    first, last = sorted(map(_place, change.sides))
    own = (build for version in dict.fromkeys((old.version, new.version)) for build in builds_of(version))
    inner = sorted((build for build in own if first < _place(build) < last), key=_place, reverse=_place(old) == last)
    if stops := [list(alike) for _, alike in groupby(inner, key=_place)]:
        row = [old, *(stop[0] for stop in stops), new]
        odds = [VERSION_ODDS * len(row) if a.version != b.version else 1.0 for a, b in pairwise(row)]
        yield Offer("build", change.key, _path_through(between, catalog, stops, odds, "builds"))


def _place(package: Package) -> tuple[Any, int]:
    return order(package), build_number(package)


def _path_through(between: Between, catalog: Catalog, stops: list[list[Package]], odds: list[float], unit: str) -> Path:
    def make(point: int) -> Lock | None:
        if lock := between.with_one_of(catalog, stops[point - 1], between.pair):
            package = lock.packages[stops[point - 1][0].key]
            build = f" {package.build}" if unit == "builds" else ""
            between.names.setdefault(lock.id, f"{package.name} {package.version}{build}")
        return lock

    return Path(between.pair, odds, make, unit, RELEASE_PATIENCE)
