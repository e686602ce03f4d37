"""Bridges: other builds of the two sides' versions, with which the members of a group can move apart."""

from collections.abc import Iterator
from itertools import permutations

from envbisect.model.changes import Change, variant
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.records import spec_name
from envbisect.search.midpoints.between import Between, Offer
from envbisect.search.midpoints.catalog import Catalog

BRIDGED_FAMILIES = 6


def variant_bridges(between: Between, catalog: Catalog) -> Iterator[Offer]:
    """One side's version in the other side's variant."""
    for change in between.axes:
        if change.key.manager == "conda" and change.changes_variant and not change.same_version:
            for stays, wanted, near in ((1, 0, between.pair.slow), (0, 1, between.pair.fast)):
                own, model = change.sides[stays], change.sides[wanted]
                builds = [build for build in catalog.builds(change) if build.version == own.version]
                closest = variant(min([own, *builds], key=lambda build: _unlikeness(build, model)))
                if closest != variant(own):
                    fitting = [build for build in builds if variant(build) == closest]
                    if lock := between.with_one_of(catalog, fitting, [near], any_variant=True):
                        yield _bridge(between, change.key, lock)


def version_bridges(between: Between, catalog: Catalog) -> Iterator[Offer]:
    """Some packages as on one side, and some as on the other."""
    axes = [c for c in between.axes if c.key.manager == "conda" and not c.same_version][:BRIDGED_FAMILIES]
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
            if lock := between.solve(catalog, pins, between.pair[python_moves]):
                yield _bridge(between, min(moved, kept, key=len)[0].key, lock)


def _bridge(between: Between, subject: Key, lock: Lock) -> Offer:
    package = lock.packages[subject]
    name = " ".join([package.name, package.version, *sorted(variant(package))])
    return Offer("bridge", subject, between.path_over(lock, name))


def _unlikeness(build: Package, model: Package) -> tuple[int, int]:
    """By the words of the build string; where those do not tell, by which of the model's dependencies it lacks."""
    if variant(build) == variant(model):
        return 0, 0
    lacking = set(map(spec_name, model.depends)) - set(map(spec_name, build.depends))
    return len(variant(build) ^ variant(model)), len(lacking)
