"""Resolves the inputs that will be compared, together, so that they are relaxed alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from envbisect.errors import BadInput, Unavailable
from envbisect.inputs.pins import Pin
from envbisect.inputs.read import read_input
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.cuda_stack import numbers, series
from envbisect.model.lock import PYTHON, Lock, Package
from envbisect.model.records import exact_spec
from envbisect.progress import Progress
from envbisect.resolve.conda_solver import CondaSolver, host_platform
from envbisect.resolve.incremental import Specs, meets
from envbisect.resolve.memory import Unknown, remembered
from envbisect.resolve.options import Resolving
from envbisect.resolve.pip_solver import OLDEST_PYTHON
from envbisect.resolve.pythons import choose_pythons
from envbisect.resolve.relaxations import Relaxation, relaxations
from envbisect.resolve.side import Side
from envbisect.store.cache import Cache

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

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "side": None}


class Resolver:
    def __init__(self, cache: Cache, progress: Progress, options: Resolving | None = None) -> None:
        self.cache, self.progress, self.options = cache, progress, options or Resolving()

    @cached_property
    def solver(self) -> CondaSolver:
        return CondaSolver(self.cache)

    def read(self, *arguments: Path) -> list[Resolved]:
        return self.resolve(*(self.dated(read_input(a, host_platform()), index) for index, a in enumerate(arguments)))

    def dated(self, spec: EnvironmentSpec, index: int) -> EnvironmentSpec:
        """As of the date that was given for the input in that place."""
        date = self.options.dates[index] if index < len(self.options.dates) else None
        return replace(spec, date=date, label=f"{spec.label} as of {date:%Y-%m-%d}") if date else spec

    def resolve(self, *specs: EnvironmentSpec) -> list[Resolved]:
        # What an input is called, and where it lies if no path starts there, changes nothing.
        asked = [
            repr(replace(spec, label="", notes=(), folder=spec.folder if spec.has_pip else Path())) for spec in specs
        ]
        question = [host_platform(), repr(replace(self.options, dates=(), offline=False)), asked]
        try:
            found = remembered(self.cache, question, partial(self._resolve, specs))
        except Unknown:
            raise Unavailable(
                f"With --offline, {' with '.join(spec.label for spec in specs)} cannot be resolved.",
                "Run the same command, or 'envbisect cache add' on the same inputs, once with the network.",
            ) from None
        return [replace(resolved, label=spec.label) for resolved, spec in zip(found, specs, strict=True)]

    def _resolve(self, specs: Sequence[EnvironmentSpec]) -> list[Resolved]:
        sides = []
        for spec in specs:
            self.progress.doing(f"Resolving {spec.label}")
            sides.append(Side(spec, self.options, self.solver, self.cache))
        self._solve_alike([side for side in sides if not side.needs_python])
        if bare := [side for side in sides if side.needs_python]:
            others = [package for side in sides for package in side.conda]
            for side, python in zip(bare, self._pythons(bare, others), strict=True):
                side.python = python
                side.solve_conda({}, others)
        # If one has wheels, all learn which distributions conda provides.
        return [self._finish(side, any(other.spec.has_pip for other in sides)) for side in sides]

    def _solve_alike(self, sides: Sequence[Side]) -> None:
        """A version that all sides pin is relaxed on all of them if it is on one, or the relaxation would be a change.
        So is the choice of torch's device, which only a relaxed side is held to."""
        agreed: dict[str, Specs | None] = {}
        solved: list[Package] = []
        for side in (*sides, *sides[:-1]):
            own = {package.name: package for package in side.conda}
            options = [agreed.get(pin.text) or () for pin in side.pins]
            is_behind = not side.is_relaxed and any(other.is_relaxed for other in sides)
            if own and not is_behind and all(meets(own, spec) for option in options for spec in option):
                continue
            side.is_relaxed |= is_behind
            side.solve_conda(agreed, solved)
            solved = side.conda
            for found in relaxations([pin for pin in side.pins if pin.manager == "conda"], Lock.of(solved, "")):
                agreed |= _agreement(found, sides)

    def _pythons(self, sides: Sequence[Side], others: Sequence[Package]) -> list[str]:
        if self.options.python:
            return [self.options.python] * len(sides)
        offered = {
            numbers(b.version)[:2]
            for b in self.solver.builds(sides[0].channels, PYTHON.name)
            if b.version.replace(".", "").isdigit()
        }
        newest_first = sorted(
            (v for v in offered if v >= OLDEST_PYTHON), key=lambda v: (v <= _NEWEST_BY_CHOICE, v), reverse=True
        )
        beside = [series(package.version) for package in others if package.key == PYTHON]
        if not (minors := [*beside, *(f"{major}.{minor}" for major, minor in newest_first)]):
            raise BadInput(f"The channels of {sides[0].spec.label} have no Python.", "Add one that has with --channel.")
        return choose_pythons([side.index for side in sides], minors)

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
        return Resolved(label, lock, tuple(side.channels), side.all_notes(), side.pins, relaxed, side, side.spec)


def _agreement(found: Relaxation, sides: Sequence[Side]) -> dict[str, Specs | None]:
    """What the same pin, or the same version in another build, has to become on every side."""
    pin, got = found.pin, found.got
    twins = [
        [p for p in side.pins if (p.manager, p.name, p.version) == ("conda", pin.name, pin.version)] for side in sides
    ]
    if not all(twins):
        return {}
    agreed: dict[str, Specs | None] = {pin.text: [exact_spec(got)] if got else None}
    if got is None or found.kind != "build":
        others = (twin for own in twins for twin in own if twin != pin)
        agreed |= {twin.text: [f"{got.name} =={got.version}"] if got else None for twin in others}
    return agreed
