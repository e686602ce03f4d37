"""One input on its way to a lock: its conda packages first, then what lies on top of them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from envbisect.errors import BadInput, RunError, redact
from envbisect.inputs.pins import Pin, conda_pin, locked_pin, pins_of
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.cuda_stack import axis_of, dependency_names, series
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.records import exact_spec, spec_name
from envbisect.resolve.conda_lock_solver import solve_with_conda_lock
from envbisect.resolve.conda_pins import TORCH, NoSuchTorch, Problem, explain, solve_relaxed, wants_gpu
from envbisect.resolve.conda_solver import CondaSolver, Unsolvable, host_platform
from envbisect.resolve.incremental import Specs
from envbisect.resolve.index import Index
from envbisect.resolve.locked import channel_of, refill, relocate_wheels
from envbisect.resolve.options import Resolving
from envbisect.resolve.pip_pins import PipPins, pypi_name, without_repeats
from envbisect.resolve.pip_solver import PipSolver
from envbisect.resolve.sources import Sources
from envbisect.store.cache import Cache
from envbisect.store.distributions import with_provides
from envbisect.store.overlay import interpreter_base, wrap


class Side:
    def __init__(self, spec: EnvironmentSpec, options: Resolving, solver: CondaSolver, cache: Cache) -> None:
        if spec.python and not any(pin.name == PYTHON.name for pin in pins_of(spec)):
            spec = replace(spec, conda=(*spec.conda, f"python={spec.python}"))
        self.spec = spec = without_repeats(spec)
        self.options, self.solver, self.cache = options, solver, cache
        self.pins = pins_of(spec)
        self.index, self.sources = Index(spec), Sources(spec, options, solver)
        self.notes = list(spec.notes)
        self.python = ""  # chosen for an input that has no conda packages
        self.conda: list[Package] = []
        self._files = [file for file in spec.locked if file.manager == "conda"]
        named = [text.rpartition("::")[0] for text in spec.conda if "::" in text]
        origins = list(dict.fromkeys(map(channel_of, self._files)))
        self.channels = [] if spec.interpreter else self.sources.all_urls(named + origins)
        self._is_locked = False
        self.is_relaxed = False
        self._not_from_conda: list[Pin] = []

    @property
    def needs_python(self) -> bool:
        return self.spec.has_pip and all(pin.manager == "pip" for pin in self.pins)

    def solve_conda(self, agreed: Mapping[str, Specs | None], preferred: Sequence[Package]) -> None:
        """`agreed` and `preferred` make a relaxation come out as it did on the other side."""
        if self.spec.interpreter:
            return
        self.notes = list(self.spec.notes)
        pins = [pin for pin in self.pins if pin.manager == "conda" and pin not in self._not_from_conda]
        agreed = {pin.text: agreed[pin.text] for pin in pins if pin.text in agreed}
        urls = {channel: self.sources.urls_for(channel) for channel in map(channel_of, self._files)}
        found = refill(self._files, urls, self.solver, self.spec.label, self.notes) if urls and not agreed else None
        self._is_locked = found is not None
        try:
            self.conda = found or self._with_pip(self._solve(pins, agreed, preferred))
        except NoSuchTorch:
            if not self._take_torch_from_pip(pins):
                raise
            self.solve_conda(agreed, preferred)
            return
        if self._is_locked and self.spec.date:
            self.notes.append(f"{self.spec.label} names exact files, so the date changes nothing.")
        if self.options.solver == "conda-lock" and not self._is_locked:
            self.conda = self._by_conda_lock(pins)
        if not self._is_locked and any(map(_needs_driver, self.conda)) and self._lacks_driver():
            driver = "a newer CUDA driver" if self.solver.has_cuda else "a CUDA driver"
            self.notes.append(
                f"{self.spec.label} needs {driver}, which this machine lacks; it was solved as if it had one."
            )

    def complete(self, conda: Sequence[Package], beside_pip: bool, spec: EnvironmentSpec | None = None) -> Lock:
        """Adds what the input, or a variation of it, puts on top of conda's packages."""
        is_varied, spec = spec is not None and spec.pip != self.spec.pip, spec or self.spec
        packages = with_provides(conda, self.cache) if beside_pip else list(conda)
        if spec.has_pip:
            packages += self._wheels(spec, Lock.of(packages, host_platform()), strict=self.options.strict or is_varied)
        packages += [Package("variable", name, value) for name, value in spec.variables.items()]
        packages += [wrap(files, spec.label) for files in spec.wrapped]
        return Lock.of(
            packages, host_platform(), interpreter_base(spec.interpreter, spec.label) if spec.interpreter else None
        )

    def all_notes(self) -> tuple[str, ...]:
        dropped = (
            f"{self.spec.label}: the pip location {url} cannot be read, and was left out."
            for url in self.index.unreachable
        )
        chosen = f"{self.spec.label} names no Python, so {self.python} was used (--python sets it)."
        return (
            *self.notes,
            *self.sources.notes,
            *map(redact, dropped),
            *([chosen] if self.python and not self.options.python else []),
        )

    def _solve(
        self, pins: list[Pin], agreed: Mapping[str, Specs | None], preferred: Sequence[Package]
    ) -> list[Package]:
        spec = self.spec
        pins = [replace(pin, text=self.sources.in_channel(pin.text)) for pin in pins]
        if spec.has_pip and PYTHON.name not in (pin.name for pin in pins):
            pins += filter(None, [conda_pin(f"python={self.python}" if self.python else PYTHON.name)])
        gpu = spec.gpu if spec.gpu is not None else wants_gpu(pins)
        has_torch = any(pin.name == TORCH for pin in pins)
        solve = partial(self.solver.solve, self.channels, date=None if self.needs_python else spec.date)
        # Written for another channel, 'pytorch' beside a toolkit may solve to a CPU build here.
        if not agreed and not ((self.sources.are_replaced or self.is_relaxed) and has_torch and gpu is not None):
            for assume_cuda in (False, True):
                with suppress(Unsolvable):
                    return solve([pin.text for pin in pins], assume_cuda=assume_cuda)
        problem = Problem(
            spec.label + (f" as of {spec.date:%Y-%m-%d}" if spec.date and " as of " not in spec.label else ""),
            pins,
            partial(solve, assume_cuda=bool(gpu), preferred=preferred),
            partial(self.solver.builds, self.channels, date=None if self.needs_python else spec.date),
            may_go_far=(spec.is_record or self.sources.are_replaced) and not self.options.strict,
            gpu=gpu,
            torch_is_unused=any(pin.name == "torch" and pin.is_exact for pin in self.pins if pin.manager == "pip"),
            agreed=agreed,
        )
        if self.options.strict and not self.sources.are_replaced:
            raise explain(problem, pins)
        self.is_relaxed = True
        return solve_relaxed(problem)

    def _take_torch_from_pip(self, pins: Sequence[Pin]) -> bool:
        """PyPI's wheel is the official CUDA build, so it stands in for one that the channels lack. What is built on
        torch goes with it, and conda's toolkit would lie idle."""
        torch = next(pin for pin in pins if pin.name == TORCH)
        may_go_far = (self.spec.is_record or self.sources.are_replaced) and not self.options.strict
        if not (may_go_far and torch.is_exact) or False in (self.spec.gpu, wants_gpu(pins)):
            return False
        if all(series(file.version.public) != series(str(torch.version)) for file in self.index.files("torch")):
            return False

        def is_on_torch(pin: Pin) -> bool:
            builds = self.solver.builds(self.channels, pin.name)
            return TORCH in dependency_names(builds[-1]) if builds else pin.name.startswith("torch")

        moving = [pin for pin in pins if pin == torch or is_on_torch(pin)]
        self._not_from_conda = moving + [pin for pin in pins if axis_of(Key("conda", pin.name))]
        taken = {pin.name for pin in self.pins if pin.manager == "pip"}
        lines = (
            pypi_name(pin.name) + f"=={pin.version}" * pin.is_exact
            for pin in moving
            if pypi_name(pin.name) not in taken
        )
        self.spec = replace(self.spec, pip=(*self.spec.pip, *lines))
        return True

    def _with_pip(self, packages: list[Package]) -> list[Package]:
        """conda installs pip with every Python, and pip brings setuptools, which some packages import unasked."""
        names = {package.name for package in packages}
        if PYTHON.name in names and "pip" not in names:
            specs = [*map(exact_spec, packages), "pip"]
            date = None if self.needs_python else self.spec.date
            with suppress(Unsolvable):
                return self.solver.solve(self.channels, specs, preferred=packages, assume_cuda=True, date=date)
        return packages

    def _lacks_driver(self) -> bool:
        try:
            self.solver.solve(self.channels, list(map(exact_spec, self.conda)), preferred=self.conda)
        except Unsolvable:
            return True
        return False

    def _by_conda_lock(self, pins: list[Pin]) -> list[Package]:
        """Our own solution has shown whether the pins take a driver."""
        if self.spec.date:
            raise BadInput(f"conda-lock cannot solve {self.spec.label} as of a date.", "Leave out --solver.")
        virtual = {
            str(p.name.normalized): str(p.version)
            for p in self.solver.virtual_packages(any(map(_needs_driver, self.conda)))
        }
        specs = [self.sources.in_channel(pin.text) for pin in pins] + [f"python={self.python}"] * bool(self.python)
        specs += [p.name for p in self.conda if p.name in ("pip", PYTHON.name) and p.name not in map(spec_name, specs)]
        try:
            files = solve_with_conda_lock(self.channels, specs, virtual, self.cache)
        except Unsolvable as error:
            raise RunError(
                f"conda-lock could not solve {self.spec.label}:\n{error}", "The default solver can: leave out --solver."
            ) from None
        found = refill(
            files, {channel_of(file): self.channels for file in files}, self.solver, self.spec.label, self.notes
        )
        if found is None:
            raise RunError(
                f"conda-lock chose packages that the channels of {self.spec.label} lack.", "Leave out --solver."
            )
        return found

    def _wheels(self, spec: EnvironmentSpec, conda: Lock, strict: bool) -> list[Package]:
        if PYTHON not in conda.packages:
            raise BadInput(f"{spec.label} has pip packages and no python.", "Add python to it.")
        index = self.index if spec.pip_options == self.spec.pip_options else Index(spec)
        if files := [file for file in spec.locked if file.manager == "pip"]:
            if self._is_locked and (found := relocate_wheels(files, index)):
                return PipSolver(spec, conda, index, self.cache).as_locked(found)
            # A file of the user's own must not be mistaken for a public package of that name.
            lines = (
                f"{file.name} @ {file.url}" if file.url.startswith("file:") else locked_pin(file).text for file in files
            )
            spec = replace(spec, pip=(*spec.pip, *lines))
        if strict:
            return PipSolver(spec, conda, index, self.cache).solve(spec.pip)
        asked = [pin.version for pin in self.pins if pin.name == PYTHON.name and pin.is_exact]
        python_moved = any(not f"{conda.packages[PYTHON].version}.".startswith(f"{series(str(v))}.") for v in asked)
        return PipPins(spec, conda, index, self.cache).resolve(
            spec.is_record or self.sources.are_replaced or python_moved
        )


def _needs_driver(package: Package) -> bool:
    return "__cuda" in map(spec_name, package.depends)
