"""Resolves the inputs that will be compared. They share a Python if they name none, and the user's own project."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from envbisect.errors import BadInput, Unavailable
from envbisect.inputs.manifests import name_of
from envbisect.inputs.pins import Pin, applies, pins_of
from envbisect.inputs.read import read_input
from envbisect.inputs.requirement_list import FORMAT as LIST
from envbisect.inputs.requirement_list import read_list
from envbisect.inputs.spec import Declared, EnvironmentSpec
from envbisect.masking import hidden
from envbisect.model.cuda_stack import numbers, series, written
from envbisect.model.lock import PYTHON, Lock, Package
from envbisect.progress import Progress
from envbisect.resolve.conda_solver import CondaSolver, host_platform
from envbisect.resolve.index import Index, Shared
from envbisect.resolve.memory import Unknown, remembered
from envbisect.resolve.options import Resolving
from envbisect.resolve.pip_pins import without_repeats
from envbisect.resolve.pip_solver import OLDEST_PYTHON
from envbisect.resolve.pythons import choose_pythons
from envbisect.resolve.relaxations import Relaxation, relaxations
from envbisect.resolve.release_days import pythons_of_the_day
from envbisect.resolve.side import Side
from envbisect.store.cache import Cache

T = TypeVar("T")

_NEWEST_BY_CHOICE = (3, 13)  # a later one is taken only if it has more wheels


@dataclass(frozen=True)
class Resolved:
    label: str
    lock: Lock
    channels: tuple[str, ...]
    notes: tuple[str, ...]
    pins: Sequence[Pin]
    relaxations: Sequence[Relaxation]
    side: Side | None = field(compare=False)  # None unless it was solved just now
    spec: EnvironmentSpec = field(compare=False)
    missing: tuple[str, ...] = ()  # a sentence on each source that it had to do without
    is_mapped: bool = False  # to other channels than its pins were written for

    @property
    def declared(self) -> list[Declared]:
        """Those that hold on this machine, with the extras and groups that were chosen."""
        python = self.lock.packages.get(PYTHON)
        taken = (own for own in self.spec.declared if own.part not in self.spec.untaken)
        return [own for own in taken if own.manager == "conda" or (python and applies(own.line, python.version))]

    @property
    def named(self) -> list[str]:
        """The packages that the user has typed, if it is a list."""
        typed = pins_of(read_list(self.spec.label.partition(" as of ")[0])) if self.spec.format == LIST else ()
        return [pin.name for pin in typed if pin.name != PYTHON.name]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "side": None}


class Resolver:
    def __init__(self, cache: Cache, progress: Progress, options: Resolving | None = None) -> None:
        self.cache, self.progress, self.options = cache, progress, options or Resolving()
        self._pages: Shared = {}

    @cached_property
    def solver(self) -> CondaSolver:
        return CondaSolver(self.cache, self.options.for_gpu)

    def read(self, *arguments: Path) -> list[Resolved]:
        return self.resolve(*(self.dated(read_input(a, host_platform()), index) for index, a in enumerate(arguments)))

    def dated(self, spec: EnvironmentSpec, index: int) -> EnvironmentSpec:
        """As of the date that was given for the input in that place."""
        date = self.options.dates[index] if index < len(self.options.dates) else None
        return replace(spec, date=date, goes_back=True, label=f"{spec.label} as of {date:%Y-%m-%d}") if date else spec

    def resolve(self, *specs: EnvironmentSpec) -> list[Resolved]:
        specs = tuple(_with_the_project(spec, specs) for spec in specs)
        # What an input is called, and where it lies if no path starts there, changes nothing.
        asked = [
            repr(replace(spec, label="", notes=(), folder=spec.folder if spec.has_pip else Path())) for spec in specs
        ]
        question: list[object] = [host_platform(), repr(replace(self.options, dates=(), offline=False)), asked]
        later = [(spec.requires_python, spec.projects, spec.releases) for spec in specs]
        driver = [self.options.for_gpu, os.environ.get("CONDA_OVERRIDE_CUDA")]
        question += [repr(later), driver] if any(map(any, [*later, driver])) else []
        question += [self.options.added] if self.options.added else []
        specs = tuple(replace(spec, variables=hidden(spec.variables)) for spec in specs)
        try:
            found = remembered(self.cache, question, partial(self._resolve, specs))
        except Unknown:
            raise Unavailable(
                f"With --offline, {' with '.join(spec.label for spec in specs)} cannot be resolved.",
                "Run the same command, or 'envbisect cache add' on the same inputs, once with the network.",
            ) from None
        return [_as_given(resolved, spec) for resolved, spec in zip(found, specs, strict=True)]

    def _resolve(self, specs: Sequence[EnvironmentSpec]) -> list[Resolved]:
        sides, solver = [], self.solver  # which applies the user's proxies and certificates
        with ThreadPoolExecutor() as pool:
            for spec in specs:  # while the channels are read. What goes wrong here shows when a page is needed.
                pool.submit(Index(spec, self.progress, self._pages).fetch_named, without_repeats(spec).pip)
            for spec in specs:
                self.progress.doing(f"Resolving {spec.label}")
                sides.append(Side(spec, self.options, solver, self.cache, self.progress, self._pages))
        bare = [side for side in sides if side.needs_python or side.is_list_without_python]
        _at_once(Side.solve_conda, [side for side in sides if side not in bare])
        if bare:
            others = [package for side in sides for package in side.conda]
            for side, python in zip(bare, self._pythons(bare, others), strict=True):
                side.python = python
                side.solve_conda()
        # If one has wheels, all learn which distributions conda provides.
        return _at_once(partial(self._finish, beside_pip=any(side.spec.has_pip for side in sides)), sides)

    def _pythons(self, sides: Sequence[Side], others: Sequence[Package]) -> list[str]:
        if self.options.python:
            return [self.options.python] * len(sides)
        first_built: dict[tuple[int, ...], datetime | None] = {}
        for build in self.solver.builds(sides[0].channels, PYTHON.name):
            if build.version.replace(".", "").isdigit() and numbers(build.version)[:2] >= OLDEST_PYTHON:
                first_built.setdefault(numbers(build.version)[:2], self.solver.built_on(build))
        offered = list(map(written, sorted(first_built, key=lambda v: (v <= _NEWEST_BY_CHOICE, v), reverse=True)))
        if days := [side.spec.date for side in sides if side.spec.format == LIST and side.spec.date]:
            offered = pythons_of_the_day({written(v): built for v, built in first_built.items()}, min(days))
        beside = [series(package.version) for package in others if package.key == PYTHON]
        if not (minors := [*beside, *offered]):
            raise BadInput(f"The channels of {sides[0].spec.label} have no Python.", "Add one that has with --channel.")
        if not any(side.spec.conda for side in sides):
            return choose_pythons([side.index for side in sides], minors)
        fitting = [[m for m in minors if side.can_solve(side.spec, f"python={m}")] or minors for side in sides]
        if shared := [minor for minor in minors if all(minor in own for own in fitting)]:
            return choose_pythons([side.index for side in sides], shared)
        return [choose_pythons([side.index], own)[0] for side, own in zip(sides, fitting, strict=True)]

    def _finish(self, side: Side, beside_pip: bool) -> Resolved:
        label = side.spec.label
        if side.spec.has_pip:
            self.progress.doing(f"Resolving the pip packages of {label}")
        lock = side.complete(side.conda, beside_pip)
        relaxed = relaxations(side.pins, lock)
        if self.options.strict and (
            pins := [found.pin.text for found in relaxed if found.pin.text not in side.spec.editable]
        ):
            raise BadInput(
                f"{label}: these pins cannot be met: {', '.join(pins[:8])}.", "Edit them, or leave out --strict."
            )
        if relaxed:
            missing = [found.pin.name for found in relaxed if found.got is None]
            left_out = f", and left out {', '.join(missing)}" if missing else ""
            self.progress.say(f"{label}: relaxed {len(relaxed)} of {len(side.pins)} pins{left_out}.")
        return Resolved(
            label,
            lock,
            tuple(side.channels),
            side.all_notes(),
            side.pins,
            relaxed,
            side,
            side.spec,
            side.missing(lock),
            side.sources.is_mapped and not side.is_exact(lock),
        )


def _at_once(work: Callable[[Side], T], sides: Sequence[Side]) -> list[T]:
    """The solver and uv work outside Python's lock."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(work, sides))


def _as_given(resolved: Resolved, spec: EnvironmentSpec) -> Resolved:
    """With what changes no lock, and so is no part of the question that the cache has answered."""
    names = ("unapplied", "untaken", "declared", "content", "on_disk", "origin")
    told = {name: getattr(spec, name) for name in names}
    return replace(resolved, label=spec.label, spec=replace(resolved.spec, **told))


def _with_the_project(spec: EnvironmentSpec, all_specs: Sequence[EnvironmentSpec]) -> EnvironmentSpec:
    """An export does not say where the user's own code lies, and the other input may."""
    pins = pins_of(spec)
    has_python = spec.has_pip or spec.python or any(pin.name == PYTHON.name for pin in pins)
    if spec.projects or spec.interpreter or spec.format == "image" or not has_python:
        return spec
    # Unless it takes a release of that very project, to compare it with the checkout.
    released = {pin.name for pin in pins if pin.text not in spec.editable}
    others = (project for other in all_specs for project in other.projects)
    lent = dict.fromkeys(replace(p, with_requirements=False) for p in others if name_of(p.folder) not in released)
    # They stand in for as many folders that only this input lacks.
    shared = tuple(folder for folder in spec.folders if all(folder in other.folders for other in all_specs))
    is_covered = lent and len(spec.folders) - len(shared) <= len(lent)
    return replace(spec, projects=tuple(lent), folders=shared if is_covered else spec.folders)
