"""Environments that might be as fast as the old one while staying close to the new one."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from envbisect.experiment.sample import Sample
from envbisect.explain.limits import Limits
from envbisect.model.changes import Change, ChangeGraph, changes_between, variant
from envbisect.model.cuda_stack import series, stack_of
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.probe.worker import SETTING
from envbisect.search.midpoints.catalog import Catalog, build_number, with_one_of
from envbisect.search.midpoints.listed import Listed, is_a_commit, order
from envbisect.search.options import SearchOptions
from envbisect.search.verdict import Blamed, Verdict

HOT_SHARE = 0.15
MOST_BROKEN = 2
MOST_BUILDS = 2  # of other variants, over all hot libraries
MOST_UNSOLVED = 4  # releases or variants that are tried for one that can be installed

RemedyKind = Literal["pin", "release", "build", "setting"]


@dataclass(frozen=True)
class Candidate:
    kind: RemedyKind
    changes: tuple[str, ...]  # what the user would write: pins, or a setting
    lock: Lock
    keys: tuple[Key, ...] = ()  # what is pinned
    against: tuple[str, ...] = ()  # demands of the new input that it does not meet
    # Of those that are pinned, the ones for which a name and a version would not give what was tried:
    unlisted: frozenset[Key] = frozenset()  # their source does not offer them
    rebuilt: frozenset[Key] = frozenset()  # it may have a later build

    @property
    def is_in_the_code(self) -> bool:
        """No environment file can hold it."""
        return self.kind == "setting" and SETTING in self.lock.variables

    def moves_files(self, new: Lock) -> bool:
        """It is the new image or installed environment, with packages of the old one in it."""
        return bool(self.lock.swapped and self.lock.image == new.image)

    @property
    def name(self) -> str:
        return "new with " + ", ".join(self.changes)


class Candidates:
    def __init__(
        self,
        graph: ChangeGraph,
        verdict: Verdict,
        catalog: Catalog | None,
        options: SearchOptions,
        limits: Limits,
    ) -> None:
        self.graph, self.new, self.catalog, self.options = graph, graph.new, catalog, options
        self.limits, self.learned, culprits = limits, verdict.learned, verdict.culprits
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
            yield self._pinning("pin", lock, *self.pinned[: index + 1])

    def undoing(self) -> Candidate:
        """Every culprit as in the old environment. This needs no solver, and takes along whatever is tied to them."""
        keys = [leader.change.key for leader in self.leaders]
        lock = self.graph.hybrid(self.graph.keys - self.graph.with_dependants(keys))
        return self._pinning("pin", lock, *self.pinned)

    def of_the_broken(self, bad: Sample) -> Iterator[Candidate]:
        """A package in the traceback may have caught up with the culprit since."""
        keys = (key for key in sorted(bad.hot, key=lambda key: -bad.hot[key]) if key not in self.blamed)
        for package in islice(filter(None, map(self.new.packages.get, keys)), MOST_BROKEN):
            newest_first = self.later(Change(package.key, package, package))[::-1]
            yield from islice(filter(None, map(self.release, newest_first[:MOST_UNSOLVED])), 1)

    def later(self, change: Change | None = None) -> list[list[Package]]:
        """The builds of each later release that the input allows, in new's variant. By default, of the culprit."""
        change = change or self.leaders[0].change
        own = change.new
        if self.catalog is None or own is None or own.manager not in ("conda", "pip") or own.key == PYTHON:
            return []
        listed = Listed.of(self.catalog, change)
        later = dict.fromkeys(build.version for build in listed.builds if order(build) > order(own))
        alike = ([build for build in listed.of_release(version) if variant(build) == variant(own)] for version in later)
        return [same for same in alike if same and not self.limits.broken_by(self._with(same[-1]), [own.key])]

    def release(self, builds: Sequence[Package]) -> Candidate | None:
        lock = self._with_one_of(builds, self.new)
        return self._pinning("release", lock, builds[0].key) if lock else None

    def builds(self, shares: Mapping[str, float]) -> list[Candidate]:
        """New's releases in other variants: of the libraries that the time goes to, and of the culprit. Those that
        move the fewest packages come first."""
        hot = [p for p in self.new.managed_by("conda") if shares.get(p.name, 0) >= HOT_SHARE]
        hot = sorted((p for p in hot if p.key not in self.blamed), key=lambda p: -shares[p.name])
        found = list(islice((c for package in hot for c in self._variants(package, package)), MOST_BUILDS))
        own, fast = self.leaders[0].change.new, self.leaders[0].last_fast
        if own and fast and own.manager == "conda" and own.key != PYTHON:
            if own.version == fast.version:
                found += (pin for pin in islice(self.pins(), 1) if not pin.against)
            elif variant(own) != variant(fast):
                found += islice(self._variants(own, fast), 1)
        return sorted(found, key=lambda candidate: len(changes_between(self.new, candidate.lock)))

    def _variants(self, package: Package, like: Package) -> Iterator[Candidate]:
        builds = self.catalog.builds(Change(package.key, package, package)) if self.catalog else []
        same = [build for build in builds if build.version == package.version]
        others = dict.fromkeys(variant(build) for build in same if variant(build) != variant(package))
        for other in sorted(others, key=lambda other: len(other ^ variant(like)))[:MOST_UNSOLVED]:
            if lock := self._with_one_of([build for build in same if variant(build) == other], self.new):
                yield self._pinning("build", lock, package.key)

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
        return self._with(Package("variable", name, value))

    def _with(self, package: Package) -> Lock:
        return replace(self.new, packages={**self.new.packages, package.key: package})

    def _pinning(self, kind: RemedyKind, lock: Lock, *keys: Key) -> Candidate:
        """No installer knows of a need that was learned, so whatever moves for one is pinned too."""
        moved = changes_between(self.new, lock)
        keys = tuple(dict.fromkeys([*keys, *(key for key, _ in self.learned if key in moved)]))
        against = tuple(pin.text for pin in self.limits.broken_by(lock, {*keys, *self.blamed}))
        packages = [p for p in map(lock.packages.get, keys) if p and p.manager in ("conda", "pip")]
        return Candidate(
            kind,
            tuple(_pin(key, lock) for key in keys),
            lock,
            keys,
            against,
            frozenset(package.key for package in packages if self._is_unlisted(package)),
            frozenset(package.key for package in packages if self._may_be_rebuilt(package)),
        )

    def _is_unlisted(self, package: Package) -> bool:
        """A package that is no end's has just come from its source."""
        change = self.graph.changes.get(package.key)
        if self.catalog is None or change is None or package not in change.sides:
            return is_a_commit(package)
        return bool(package.url) and not Listed.of(self.catalog, change).has(package)

    def _may_be_rebuilt(self, package: Package) -> bool:
        if package.manager != "conda" or self.catalog is None:
            return package.manager == "conda"
        builds = Listed.of(self.catalog, Change(package.key, package, package)).of_release(package.version)
        return any(build_number(b) > build_number(package) and variant(b) == variant(package) for b in builds)

    def _undone(self, leader: Blamed, lock: Lock) -> Lock:
        return lock.taking(self.graph.with_dependants([leader.change.key]), self.graph.old)

    def _at_last_fast(self, leader: Blamed, near: Lock) -> Lock | None:
        wanted = leader.last_fast
        if self.catalog is None or wanted is None or wanted.manager not in ("conda", "pip") or wanted.key == PYTHON:
            return None
        if self._is_unlisted(wanted):
            return None
        if wanted.manager == "pip" or (
            leader.boundary == "build" and variant(wanted) == variant(leader.first_slow or wanted)
        ):
            return self._with_one_of([wanted], near, is_last_resort=True)
        builds = self.catalog.builds(Change(wanted.key, wanted, wanted))
        alike = [build for build in builds if (build.version, variant(build)) == (wanted.version, variant(wanted))]
        return self._with_one_of(alike, near, is_last_resort=True)

    def _with_one_of(self, builds: Sequence[Package], near: Lock, is_last_resort: bool = False) -> Lock | None:
        """Python's minor version stays, and so do the device that torch is built for and the input's own limits."""
        catalog, repinned = self.catalog, {*self.blamed, *(build.key for build in builds)}
        assert catalog
        python = [f"python {series(near.packages[PYTHON].version)}.*"] if PYTHON in near.packages else []
        keep = [package.key for package in near.managed_by("conda")]

        def solve(pin: str, _: Lock) -> Lock | None:
            lock = catalog.nearest([pin, *python], near, keep)
            if lock and (kept := [p.text for p in self.limits.broken_by(lock, repinned) if p.manager == "conda"]):
                return catalog.nearest([pin, *python, *kept], near, keep) or (lock if is_last_resort else None)
            return lock

        def accept(_: Lock, lock: Lock) -> bool:
            is_alike = stack_of(lock).gpu_build == stack_of(near).gpu_build and self.options.allow(near, lock)
            return is_alike and (is_last_resort or not self.limits.broken_by(lock, repinned))

        return with_one_of(catalog, builds, [near], solve, accept)


def _pin(key: Key, lock: Lock) -> str:
    package = lock.packages.get(key)
    if package is None:
        return f"no {key}"
    if key.manager == "conda":
        return f"{key}={package.version}={package.build}"
    return f"{key}=={package.version}" if key.manager == "pip" else f"{key.name}={package.version}"
