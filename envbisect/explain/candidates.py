"""Environments that might be as fast as the old one while staying close to the new one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from envbisect.experiment.sample import Sample
from envbisect.model.changes import Change, ChangeGraph, variant
from envbisect.model.cuda_stack import series, stack_of
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.probe.worker import SETTING
from envbisect.search.midpoints.catalog import Catalog, with_one_of
from envbisect.search.options import SearchOptions
from envbisect.search.verdict import Blamed, Culprit

HOT_SHARE = 0.15
MOST_BROKEN = 2
MOST_BUILDS = 2  # of other variants, over all hot libraries

RemedyKind = Literal["pin", "release", "build", "setting"]


@dataclass(frozen=True)
class Candidate:
    kind: RemedyKind
    changes: tuple[str, ...]  # what the user would write: pins, or a setting
    lock: Lock
    keys: tuple[Key, ...] = ()  # what is pinned

    @classmethod
    def pinning(cls, kind: RemedyKind, lock: Lock, *keys: Key) -> "Candidate":
        return cls(kind, tuple(_pin(key, lock) for key in keys), lock, keys)

    @property
    def name(self) -> str:
        return "new with " + ", ".join(self.changes)


class Candidates:
    def __init__(
        self, graph: ChangeGraph, culprits: Sequence[Culprit], catalog: Catalog | None, options: SearchOptions
    ) -> None:
        self.graph, self.new, self.catalog, self.options = graph, graph.new, catalog, options
        self.blamed = {blamed.change.key for culprit in culprits for blamed in culprit.packages}
        # Of an interaction, one member is enough.
        self.leaders = [culprit.causes[0].leader for culprit in culprits]
        # A wheel that came with another Python is pinned by that.
        self.pinned = [culprit.packages[0].change.key for culprit in culprits]

    def pins(self) -> Iterator[Candidate]:
        """The largest culprit at its last fast build, then the next one as well, and so on."""
        lock = self.new
        for index, leader in enumerate(self.leaders):
            is_own = self.pinned[index] == leader.change.key
            lock = (self._at_last_fast(leader, lock) if is_own else None) or self._undone(leader, lock)
            yield Candidate.pinning("pin", lock, *self.pinned[: index + 1])

    def undoing(self) -> Candidate:
        """Every culprit as in the old environment. This needs no solver, and takes along whatever is tied to them."""
        keys = [leader.change.key for leader in self.leaders]
        lock = self.graph.hybrid(self.graph.keys - self.graph.with_dependants(keys))
        return Candidate.pinning("pin", lock, *self.pinned)

    def of_the_broken(self, bad: Sample) -> Iterator[Candidate]:
        """A package in the traceback may have caught up with the culprit since."""
        broken = (
            self.new.packages.get(key)
            for key in sorted(bad.hot, key=lambda key: -bad.hot[key])
            if key not in self.blamed
        )
        for package in islice(filter(None, broken), MOST_BROKEN):
            yield from islice(self.releases(True, Change(package.key, package, package)), 1)

    def releases(self, newest_first: bool, change: Change | None = None) -> Iterator[Candidate]:
        """Of the largest culprit or another package, after the new environment's and in its variant."""
        change = change or self.leaders[0].change
        if (
            self.catalog is None
            or change.new is None
            or change.key.manager not in ("conda", "pip")
            or change.key == PYTHON
        ):
            return
        builds = self.catalog.builds(change)
        versions = list(dict.fromkeys(build.version for build in builds))
        later = versions[versions.index(change.new.version) + 1 :] if change.new.version in versions else []
        for version in later[:: -1 if newest_first else 1]:
            alike = [b for b in builds if b.version == version and variant(b) == variant(change.new)]
            if lock := self._with_one_of(alike, self.new):
                yield Candidate.pinning("release", lock, change.key)

    def builds(self, shares: Mapping[str, float]) -> Iterator[Candidate]:
        """Other variants of the libraries that the time goes to. Those of a culprit are its pin."""
        hot = sorted(
            (p for p in self.new.managed_by("conda") if shares.get(p.name, 0) >= HOT_SHARE),
            key=lambda p: -shares[p.name],
        )
        for package in (p for p in hot if self.catalog and p.key not in self.blamed):
            assert self.catalog
            same = [
                b for b in self.catalog.builds(Change(package.key, package, package)) if b.version == package.version
            ]
            for other in dict.fromkeys(variant(build) for build in same if variant(build) != variant(package)):
                if lock := self._with_one_of([build for build in same if variant(build) == other], self.new):
                    yield Candidate.pinning("build", lock, package.key)

    def settings(self, slow: Sample) -> Iterator[Candidate]:
        for setting in slow.seen.untried:
            yield Candidate("setting", (setting,), self._with_variable(SETTING, setting))
        cores = slow.seen.cores or len(os.sched_getaffinity(0))
        names = " ".join(key.name for key in slow.loaded)
        pools = {"OMP_NUM_THREADS": slow.seen.torch or "omp" in names, "OPENBLAS_NUM_THREADS": "openblas" in names}
        for name in (name for name, is_there in pools.items() if is_there and slow.seen.device != "cuda"):
            for threads in dict.fromkeys((1, cores // 2)) if cores > 1 else ():
                if Key("variable", name) not in self.options.held:
                    yield Candidate("setting", (f"{name}={threads}",), self._with_variable(name, str(threads)))

    def _with_variable(self, name: str, value: str) -> Lock:
        variable = Package("variable", name, value)
        return replace(self.new, packages={**self.new.packages, variable.key: variable})

    def _undone(self, leader: Blamed, lock: Lock) -> Lock:
        return lock.taking(self.graph.with_dependants([leader.change.key]), self.graph.old)

    def _at_last_fast(self, leader: Blamed, near: Lock) -> Lock | None:
        wanted = leader.last_fast
        if self.catalog is None or wanted is None or wanted.manager not in ("conda", "pip") or wanted.key == PYTHON:
            return None
        if wanted.manager == "pip" or (
            leader.boundary == "build" and variant(wanted) == variant(leader.first_slow or wanted)
        ):
            return self._with_one_of([wanted], near)
        builds = self.catalog.builds(Change(wanted.key, wanted, wanted))
        alike = [build for build in builds if (build.version, variant(build)) == (wanted.version, variant(wanted))]
        return self._with_one_of(alike, near)

    def _with_one_of(self, builds: Sequence[Package], near: Lock) -> Lock | None:
        """Python's minor version stays, and so does the device that torch is built for."""
        catalog = self.catalog
        assert catalog
        python = [f"python {series(near.packages[PYTHON].version)}.*"] if PYTHON in near.packages else []
        keep = [package.key for package in near.managed_by("conda")]
        return with_one_of(
            catalog,
            builds,
            [near],
            lambda pin, _: catalog.nearest([pin, *python], near, keep),
            lambda _, lock: stack_of(lock).gpu_build == stack_of(near).gpu_build and self.options.allow(near, lock),
        )


def _pin(key: Key, lock: Lock) -> str:
    package = lock.packages.get(key)
    if package is None:
        return f"no {key}"
    if key.manager == "conda":
        return f"{key}={package.version}={package.build}"
    return f"{key}=={package.version}" if key.manager == "pip" else f"{key.name}={package.version}"
