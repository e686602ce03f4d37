"""Environments that might be as good as the old one while staying close to the new one.

Each is new with some choices made in it. Its lock is made from new each time, so that nothing stays back that only an
earlier choice had taken along.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

from envbisect.editing.draft import Draft, Wanted
from envbisect.experiment.sample import Sample
from envbisect.explain.limits import Limits
from envbisect.inputs.pins import Pin
from envbisect.model.changes import Change, ChangeGraph, changes_between, variant
from envbisect.model.cuda_stack import series, stack_of
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.needs import Implication
from envbisect.probe.worker import SETTING
from envbisect.search.midpoints.catalog import Catalog, build_number, with_one_of
from envbisect.search.midpoints.listed import Listed, is_a_commit, order
from envbisect.search.options import SearchOptions
from envbisect.search.verdict import Blamed, Culprit

HOT_SHARE = 0.15
MOST_BROKEN = 2
MOST_BUILDS = 2  # of other variants, over all hot libraries
MOST_UNSOLVED = 4  # releases or variants that are tried for one that can be installed

RemedyKind = Literal["pin", "release", "build", "setting"]


@dataclass(frozen=True)
class Choice:
    """Of one package: held back by a pin, at a later release, or in another build. Or of a variable."""

    kind: RemedyKind
    key: Key
    builds: tuple[Package, ...] = ()  # any of these. A pin that can have none is as in old.
    needs: tuple[Implication, ...] = ()  # that the metadata lacks


@dataclass(frozen=True)
class Candidate:
    choices: tuple[Choice, ...]
    lock: Lock
    keys: tuple[Key, ...] = ()  # what is pinned
    against: tuple[str, ...] = ()  # demands of the new input that it does not meet
    draft: Draft | None = field(default=None, compare=False)  # in the user's files. If that was tried, it is the lock.

    @property
    def kind(self) -> RemedyKind:
        return next((choice.kind for choice in self.choices if choice.kind != "pin"), "pin")

    @property
    def changes(self) -> tuple[str, ...]:
        """What the user would write: pins, or a setting."""
        return tuple(_pin(key, self.lock) for key in self.keys)

    @property
    def is_in_the_code(self) -> bool:
        """No environment file can hold it."""
        return SETTING in self.lock.variables

    def moves_files(self, new: Lock) -> bool:
        """It is the new image or installed environment, with packages of the old one in it."""
        return bool(self.lock.swapped and self.lock.image == new.image)

    @property
    def name(self) -> str:
        return "new with " + ", ".join(self.changes)

    def without(self, key: Key) -> tuple[Choice, ...]:
        return tuple(choice for choice in self.choices if choice.key != key)


class Candidates:
    def __init__(self, graph: ChangeGraph, catalog: Catalog | None, options: SearchOptions, limits: Limits) -> None:
        self.graph, self.new, self.catalog, self.options, self.limits = graph, graph.new, catalog, options, limits
        self.blamed: set[Key] = set()
        self._locks: dict[tuple[Choice, ...], Lock | None] = {(): self.new}

    def of(self, choices: Sequence[Choice]) -> Candidate | None:
        """No installer knows of a need that was learned, so whatever moves for one is pinned too."""
        if (lock := self._lock(tuple(choices))) is None:
            return None
        moved = changes_between(self.new, lock)
        needy = (key for choice in choices for key, _ in choice.needs if key in moved)
        keys = tuple(dict.fromkeys([*(choice.key for choice in choices), *needy]))
        against = tuple(pin.text for pin in self.limits.broken_by(lock, {*keys, *self.blamed}))
        return Candidate(tuple(choices), lock, keys, against)

    def holding(
        self, choices: Sequence[Choice], culprits: Sequence[Culprit], needs: Sequence[Implication]
    ) -> Candidate:
        """With each of these too at its last good build. One that is tied to another by `needs` is as in old."""
        tied = {key for need in needs for key in need}
        for culprit in culprits:
            self.blamed |= {blamed.change.key for blamed in culprit.packages}
            key, cause = held_for(culprit), culprit.causes[0]
            is_one_step = key == cause.leader.change.key and not cause.gradual
            builds = self._last_good(cause.leader) if is_one_step and key not in tied else ()
            choices = [*(own for own in choices if own.key != key), Choice("pin", key, builds, tuple(needs))]
        return self._of_pins(choices)

    def undoing(self, base: Candidate, needs: Sequence[Implication]) -> Candidate:
        """Every culprit as in the old environment. This needs no solver, and takes along whatever is tied to them."""
        undone = (Choice("pin", own.key, (), tuple(needs)) if own.key in self.blamed else own for own in base.choices)
        return self._of_pins(list(undone))

    def _of_pins(self, choices: Sequence[Choice]) -> Candidate:
        """A pin can always be met. What else stands in its way goes."""
        found = self.of(choices) or self.of([choice for choice in choices if choice.kind == "pin"])
        assert found
        return found

    def onward(self, base: Candidate, held: Choice) -> list[tuple[Package, ...]]:
        """The builds of each release between one that is held and new's."""
        own, new = base.lock.packages.get(held.key), self.new.packages.get(held.key)
        if not (own and new and self._has_releases(new)):
            return []
        listed = self._listed(held.key, new)
        alike = ((b for b in listed.of_release(v) if variant(b) == variant(own)) for v in listed.between(own, new))
        return [builds for builds in map(tuple, alike) if builds]

    def moving(self, base: Candidate, held: Choice, builds: tuple[Package, ...]) -> Candidate | None:
        """With that release for one that is held. Without any builds, it is let go."""
        if not builds:
            return self.of(base.without(held.key))
        moved = replace(held, builds=builds)
        # A pin that comes after it may take it back again.
        for choices in ([moved if own == held else own for own in base.choices], [*base.without(held.key), moved]):
            got = (found := self.of(choices)) and found.lock.packages.get(held.key)
            if got and got.version == builds[0].version:
                return found
        return None

    def of_the_broken(self, others: Sequence[Choice], bad: Sample) -> Iterator[Candidate]:
        """A package in the traceback may have caught up with the culprit since."""
        keys = (key for key in sorted(bad.hot, key=lambda key: -bad.hot[key]) if key not in self.blamed)
        for package in islice(filter(None, map(self.new.packages.get, keys)), MOST_BROKEN):
            newest_first = self.later(package.key)[::-1][:MOST_UNSOLVED]
            yield from islice(filter(None, (self.release(others, builds) for builds in newest_first)), 1)

    def later(self, key: Key) -> list[tuple[Package, ...]]:
        """The builds of each release after new's that the input allows, in new's variant."""
        if (own := self.new.packages.get(key)) is None or key == PYTHON or not self._has_releases(own):
            return []
        listed = self._listed(key, own)
        later = dict.fromkeys(build.version for build in listed.builds if order(build) > order(own))
        alike = (tuple(b for b in listed.of_release(version) if variant(b) == variant(own)) for version in later)
        return [same for same in alike if same and not self.limits.broken_by(_with(self.new, same[-1]), [key])]

    def release(self, others: Sequence[Choice], builds: tuple[Package, ...]) -> Candidate | None:
        key = builds[0].key
        return self.of([*(choice for choice in others if choice.key != key), Choice("release", key, builds)])

    def builds(self, base: Candidate, culprit: Culprit, shares: Mapping[str, float]) -> list[Candidate]:
        """New's releases in other variants: of the libraries that the time goes to, and of the culprit. Those that
        move the fewest packages come first."""
        others, leader = base.without(held_for(culprit)), culprit.causes[0].leader
        hot = [p for p in self.new.managed_by("conda") if shares.get(p.name, 0) >= HOT_SHARE]
        hot = sorted((p for p in hot if p.key not in {*self.blamed, *base.keys}), key=lambda p: -shares[p.name])
        found = list(islice((c for package in hot for c in self._variants(others, package, package)), MOST_BUILDS))
        own, fast = leader.change.new, leader.last_fast
        if own and fast and own.manager == "conda" and own.key != PYTHON:
            if own.version == fast.version:
                found += [] if base.against else [base]
            elif variant(own) != variant(fast):
                found += islice(self._variants(others, own, fast), 1)
        return sorted(found, key=lambda candidate: len(changes_between(self.new, candidate.lock)))

    def _variants(self, others: Sequence[Choice], package: Package, like: Package) -> Iterator[Candidate]:
        builds = self.catalog.builds(Change(package.key, package, package)) if self.catalog else []
        same = [build for build in builds if build.version == package.version]
        kinds = dict.fromkeys(variant(build) for build in same if variant(build) != variant(package))
        for kind in sorted(kinds, key=lambda kind: len(kind ^ variant(like)))[:MOST_UNSOLVED]:
            choice = Choice("build", package.key, tuple(build for build in same if variant(build) == kind))
            if found := self.of([*others, choice]):
                yield found

    def settings(self, others: Sequence[Choice], slow: Sample) -> Iterator[Candidate]:
        variables = [Package("variable", SETTING, setting) for setting in slow.seen.untried]
        cores = slow.seen.cores or len(os.sched_getaffinity(0))
        names = " ".join(key.name for key in slow.loaded)
        pools = {"OMP_NUM_THREADS": slow.seen.torch or "omp" in names, "OPENBLAS_NUM_THREADS": "openblas" in names}
        for name in (name for name, is_there in pools.items() if is_there and slow.seen.device != "cuda"):
            for threads in dict.fromkeys((1, cores // 2)) if cores > 1 else ():
                if Key("variable", name) not in self.options.held:
                    variables.append(Package("variable", name, str(threads)))
        yield from filter(None, (self.of([*others, Choice("setting", own.key, (own,))]) for own in variables))

    def wanted(self, candidate: Candidate) -> Iterator[Wanted]:
        """What has to be written for it."""
        kinds = {choice.key: choice.kind for choice in candidate.choices}
        for key in (key for key in candidate.keys if key != Key("variable", SETTING)):
            package = candidate.lock.packages.get(key)
            if package is None or package.manager not in ("conda", "pip"):
                yield Wanted(key, package)
                continue
            is_unlisted = self._is_unlisted(package)
            allowed = "" if is_unlisted else self._allowed(package, kinds.get(key) == "release")
            yield Wanted(key, package, allowed, is_unlisted, self._may_be_rebuilt(package))

    def _allowed(self, package: Package, is_a_cure: bool) -> str:
        """A held package is kept from the release next to it, so that nothing untested can take its place."""
        new = self.new.packages.get(package.key)
        if not (new and self._has_releases(new)) or order(new) == order(package) or variant(new) != variant(package):
            return ""
        if is_a_cure or order(package) > order(new):
            return f">={package.version}"
        return "<" + next(iter(self._listed(package.key, new).between(package, new)), new.version)

    def _has_releases(self, package: Package) -> bool:
        """That can be had with all else as it is. Another minor version of Python moves nearly everything."""
        pythons = {series(end.packages[PYTHON].version) for end in (self.graph.old, self.new) if PYTHON in end.packages}
        is_apart = package.key != PYTHON or len(pythons) == 1
        return self.catalog is not None and package.manager in ("conda", "pip") and is_apart

    def _listed(self, key: Key, package: Package) -> Listed:
        assert self.catalog
        return Listed.of(self.catalog, self.graph.changes.get(key) or Change(key, package, package))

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

    def _last_good(self, leader: Blamed) -> tuple[Package, ...]:
        wanted = leader.last_fast
        if wanted is None or not self._has_releases(wanted) or self._is_unlisted(wanted):
            return ()
        is_a_rebuild = leader.boundary == "build" and variant(wanted) == variant(leader.first_slow or wanted)
        if wanted.manager == "pip" or is_a_rebuild:
            return (wanted,)
        builds = self._listed(wanted.key, wanted).builds
        return tuple(build for build in builds if (build.version, variant(build)) == (wanted.version, variant(wanted)))

    def _lock(self, choices: tuple[Choice, ...]) -> Lock | None:
        if choices not in self._locks:
            near = self._lock(choices[:-1])
            lock = near and self._making(choices[-1], near)
            # Only a pin may take an earlier choice along.
            is_kept = lock and near and changes_between(near, lock).keys().isdisjoint(own.key for own in choices[:-1])
            self._locks[choices] = lock if is_kept or choices[-1].kind == "pin" else None
        return self._locks[choices]

    def _making(self, choice: Choice, near: Lock) -> Lock | None:
        if choice.kind == "setting":
            return _with(near, choice.builds[0])
        lock = self._with_one_of(choice.builds, near, is_last_resort=choice.kind == "pin") if choice.builds else None
        if lock or choice.kind != "pin":
            return lock
        old = self.graph.old
        undone = near.taking(ChangeGraph(old, near, choice.needs).with_dependants([choice.key]), old)
        # What needs it may have no build between the two ends' that does with that release.
        return (self._with_one_of(choice.builds, undone, is_last_resort=True) if choice.builds else None) or undone

    def _with_one_of(self, builds: Sequence[Package], near: Lock, is_last_resort: bool) -> Lock | None:
        """Python's minor version stays, and so do the device that torch is built for and the input's own limits."""
        catalog = self.catalog
        assert catalog
        repinned = {*self.blamed, builds[0].key, *changes_between(self.new, near)}
        python = [f"python {series(near.packages[PYTHON].version)}.*"] if PYTHON in near.packages else []
        keep, known = [package.key for package in near.managed_by("conda")], self.limits.broken_by(near, repinned)

        def broken_by(lock: Lock) -> list[Pin]:
            return [pin for pin in self.limits.broken_by(lock, repinned) if pin not in known]

        def solve(pin: str, _: Lock) -> Lock | None:
            lock = catalog.nearest([pin, *python], near, keep)
            if lock and (kept := [own.text for own in broken_by(lock) if own.manager == "conda"]):
                return catalog.nearest([pin, *python, *kept], near, keep) or (lock if is_last_resort else None)
            return lock

        def accept(_: Lock, lock: Lock) -> bool:
            is_alike = stack_of(lock).gpu_build == stack_of(near).gpu_build and self.options.allow(near, lock)
            return is_alike and (is_last_resort or not broken_by(lock))

        return with_one_of(catalog, builds, [near], solve, accept)


def held_for(culprit: Culprit) -> Key:
    """Of an interaction, one member is enough. A wheel that came with another Python is held by that."""
    return culprit.packages[0].change.key


def _with(lock: Lock, package: Package) -> Lock:
    return replace(lock, packages={**lock.packages, package.key: package})


def _pin(key: Key, lock: Lock) -> str:
    package = lock.packages.get(key)
    if package is None:
        return f"no {key}"
    if key.manager == "conda":
        return f"{key}={package.version}={package.build}"
    if key.manager == "pip":
        return f"{key}=={package.version}"
    return package.version if key.name == SETTING else f"{key.name}={package.version}"
