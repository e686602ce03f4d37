"""One input on its way to a lock: its conda packages first, then what lies on top of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache as cached
from functools import partial

from envbisect.errors import BadInput, RunError, listing
from envbisect.inputs.pins import Pin, conda_pin, pins_of, pip_pin
from envbisect.inputs.requirement_list import FORMAT as LIST
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.cuda_stack import AXES, axis_of, dependency_names, series
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.records import exact_spec, spec_allows, spec_name
from envbisect.progress import Progress
from envbisect.resolve.added import with_added
from envbisect.resolve.channels import FALLBACK
from envbisect.resolve.conda_lock_solver import solve_with_conda_lock
from envbisect.resolve.conda_pins import TORCH, NoSuchTorch, Problem, explain, relaxed_specs, wants_gpu
from envbisect.resolve.conda_solver import CondaSolver, Unsolvable, host_platform
from envbisect.resolve.dates import taken_back
from envbisect.resolve.dispensable import only_selects
from envbisect.resolve.index import Index, Shared
from envbisect.resolve.locked import channel_of, refill
from envbisect.resolve.options import Resolving
from envbisect.resolve.pip_layer import PipLayer
from envbisect.resolve.pip_pins import pypi_name, pypi_stands_in, without_repeats
from envbisect.resolve.relaxations import relaxations
from envbisect.resolve.release_days import release_days
from envbisect.resolve.sources import Sources
from envbisect.store.cache import Cache
from envbisect.store.distributions import with_provides
from envbisect.store.overlay import interpreter_base, wrap


class Side:
    def __init__(
        self,
        spec: EnvironmentSpec,
        options: Resolving,
        solver: CondaSolver,
        cache: Cache,
        progress: Progress,
        shared: Shared,
    ) -> None:
        if spec.python and not any(pin.name == PYTHON.name for pin in pins_of(spec)):
            spec = replace(spec, conda=(*spec.conda, f"python={spec.python}"))
        spec = without_repeats(spec)
        self.options, self.solver, self.cache, self.progress = options, solver, cache, progress
        self.index, self.sources = Index(spec, progress, shared), Sources(spec, options, solver)
        named = [text.rpartition("::")[0] for text in spec.conda if "::" in text]
        origins = list(dict.fromkeys(channel_of(file) for file in spec.locked if file.manager == "conda"))
        self.channels = [] if spec.interpreter else self.sources.all_urls(named + origins)
        own = pins_of(spec)
        if options.added:
            self.channels += (
                []
                if spec.interpreter
                else [
                    url
                    for text in options.added
                    if "::" in text
                    for url in self.sources.urls_for(text.rpartition("::")[0])
                ]
            )
            self.index.spec = spec = with_added(spec, options.added, partial(solver.builds, self.channels))
        if spec.format == LIST and not spec.date:
            self.index.spec = spec = self._as_released(spec, own)
        if spec.goes_back:
            builds = partial(solver.builds, self.channels)
            self.index.spec = spec = taken_back(spec, partial(builds, date=spec.date), builds, self.index)
        self.spec, self.pins, self.notes = spec, pins_of(spec), list(spec.notes)
        self.python = ""  # chosen for an input that has no conda packages
        self.conda: list[Package] = []
        self._files = [file for file in spec.locked if file.manager == "conda"]
        self._is_locked = False
        self._not_from_conda: list[Pin] = []

    def _as_released(self, spec: EnvironmentSpec, own: Sequence[Pin]) -> EnvironmentSpec:
        added = [pin for pin in pins_of(spec) if pin not in own]
        for day in release_days(own, added, self.index, self.solver, self.channels):
            if self.can_solve(dated := replace(spec, date=day)):
                return dated
        if any(pin.version for pin in own if pin.name != PYTHON.name):
            return replace(
                spec, notes=(*spec.notes, f"{spec.label}: the other packages are today's, not those of its day.")
            )
        return spec

    def can_solve(self, spec: EnvironmentSpec, *more: str) -> bool:
        """Its conda packages, as they are pinned."""
        texts = [self.sources.in_channel(text) for text in (*spec.conda, *more)]
        with suppress(Unsolvable):
            return not spec.conda or bool(self.solver.solve(self.channels, texts, date=spec.date, assume_cuda=True))
        return False

    @property
    def is_list_without_python(self) -> bool:
        return self.spec.format == LIST and all(pin.name != PYTHON.name for pin in self.pins)

    @property
    def needs_python(self) -> bool:
        return self.spec.has_pip and all(pin.manager == "pip" for pin in self.pins)

    def solve_conda(self) -> None:
        if self.spec.interpreter:
            return
        self.notes = list(self.spec.notes)
        pins = [pin for pin in self.pins if pin.manager == "conda" and pin not in self._not_from_conda]
        urls = {channel: self.sources.urls_for(channel) for channel in map(channel_of, self._files)}
        found = refill(self._files, urls, self.solver, self.spec.label, self.notes) if urls else None
        self._is_locked = found is not None
        try:
            self.conda = found or self._with_pip(self._solve(pins))
        except NoSuchTorch:
            if not self._take_torch_from_pip(pins):
                raise
            self.solve_conda()
            return
        if self.options.solver == "conda-lock" and not self._is_locked:
            self.conda = self._by_conda_lock(pins)
        if not self._is_locked and any(map(_needs_driver, self.conda)):
            if self.solver.assumes_driver:
                self.notes.append(
                    f"{self.spec.label} was solved for the newest CUDA driver. If the nodes have an older one, set "
                    "CONDA_OVERRIDE_CUDA to the CUDA version that nvidia-smi shows there."
                )
            elif self._lacks_driver():
                driver = "a newer CUDA driver" if self.solver.has_cuda else "a CUDA driver"
                self.notes.append(
                    f"{self.spec.label} needs {driver}, which this machine lacks; it was solved as if it had one."
                )

    def complete(self, conda: Sequence[Package], beside_pip: bool, spec: EnvironmentSpec | None = None) -> Lock:
        """Adds what the input, or a variation of it, puts on top of conda's packages."""
        is_varied, spec = spec is not None and spec.pip != self.spec.pip, spec or self.spec
        packages = with_provides(conda, self.cache, self.progress) if beside_pip else list(conda)
        if spec.has_pip:
            packages += self._wheels(spec, Lock.of(packages, host_platform()), strict=self.options.strict or is_varied)
        packages += [Package("variable", name, value) for name, value in spec.variables.items()]
        packages += [wrap(files, spec.label) for files in spec.wrapped]
        return Lock.of(
            packages, host_platform(), interpreter_base(spec.interpreter, spec.label) if spec.interpreter else None
        )

    def all_notes(self) -> tuple[str, ...]:
        chosen = f"{self.spec.label} names no Python, so {self.python} was used (--python sets it)."
        is_ours = bool(self.python) and not (self.options.python or self.spec.requires_python.startswith("=="))
        if self.spec.format == LIST and self.spec.date and not self.spec.goes_back:
            python = f", on Python {self.python} (--python sets it)" * bool(is_ours)
            chosen, is_ours = f"{self.spec.label} was solved as of {self.spec.date:%Y-%m-%d}{python}.", True
        yanked = [
            f"{self.spec.label}: {name} {version} was yanked. Another package pins it, so it was taken, as pip would."
            for name, version in self.index.yanked.items()
        ]
        return (*self.notes, *yanked, *self.sources.notes, *self._left_out(), *([chosen] if is_ours else []))

    def missing(self, lock: Lock) -> tuple[str, ...]:
        """A sentence on each thing that the input could not be given, unless it got the very files that it names."""
        has_files = self.spec.releases or any(file.manager == "pip" for file in self.spec.locked)
        is_met = not any(found.pin.manager == "pip" for found in relaxations(self.pins, lock))
        return tuple(self._left_out(channels=not self.is_exact(lock), indexes=not (has_files and is_met)))

    def is_exact(self, lock: Lock) -> bool:
        """Whether it names each of its conda builds, and got them."""
        pins = [pin for pin in self.pins if pin.manager == "conda"]
        return bool(pins) and all(pin.build for pin in pins) and not relaxations(pins, lock)

    def _left_out(self, channels: bool = True, indexes: bool = True) -> list[str]:
        found = [
            f"The pip index {url} {why}, and was left out." for url, why in self.index.unreachable.items() if indexes
        ]
        if names := listing(sorted(self.index.undated)):
            found.append(f"{self.spec.label}: no index tells when these came out, so they are today's: {names}.")
        return [*(self.sources.missing if channels else ()), *found]

    def _solve(self, pins: list[Pin]) -> list[Package]:
        spec, date = self.spec, None if self.needs_python else self.spec.date
        pins = [replace(pin, text=self.sources.in_channel(pin.text)) for pin in pins]
        if (spec.has_pip or self.python) and PYTHON.name not in (pin.name for pin in pins):
            pins += filter(None, [conda_pin(f"python={self.python}" if self.python else PYTHON.name)])
        gpu = spec.gpu if spec.gpu is not None else wants_gpu(pins)
        texts, has_torch = [pin.text for pin in pins], any(pin.name == TORCH for pin in pins)
        # Written for another channel, 'pytorch' beside a toolkit may solve to a CPU build here.
        is_plain = not (self.sources.are_replaced and has_torch and gpu is not None)
        if is_plain and (found := self._as_conda_would(texts)) is not None:
            return found
        if more := [url for url in self.sources.default_urls() if url not in self.channels]:
            self.channels = self.channels + more
            if is_plain and (found := self._as_conda_would(texts)) is not None:
                self.notes.append(
                    f"{spec.label}: what its channels lack was taken from {FALLBACK}, as the default one."
                )
                return found
        builds = cached(partial(self.solver.builds, self.channels, date=date))
        of_the_stack = (
            pin for pin in pins if axis_of(Key("conda", pin.name)) in AXES or only_selects(Key("conda", pin.name))
        )
        # Where only other pins are relaxed, torch's build stays the solver's choice, as it is on a side with none.
        is_as_asked = all(any(spec_allows(p.text, b.version, b.build) for b in builds(p.name)) for p in of_the_stack)
        problem = Problem(
            spec.label + (f" as of {spec.date:%Y-%m-%d}" if spec.date and " as of " not in spec.label else ""),
            pins,
            partial(self.solver.solve, self.channels, date=date, assume_cuda=True),
            builds,
            may_go_far=(spec.is_record or self.sources.are_replaced) and not self.options.strict,
            gpu=None if is_as_asked and is_plain and not spec.is_record else gpu,
            torch_is_unused=any(pin.name == "torch" and pin.is_exact for pin in self.pins if pin.manager == "pip"),
            is_settling=lambda left: self.progress.doing(f"Settling {left} of the {len(pins)} pins of {spec.label}"),
        )
        if self.options.strict and not self.sources.are_replaced:
            raise explain(problem, pins)
        return self._as_conda_would(relaxed_specs(problem)) or []

    def _as_conda_would(self, specs: Sequence[str]) -> list[Package] | None:
        date = None if self.needs_python else self.spec.date
        for assume_cuda in (False, True):
            with suppress(Unsolvable):
                return self.solver.solve(self.channels, specs, date=date, assume_cuda=assume_cuda)
        return None

    def _take_torch_from_pip(self, pins: Sequence[Pin]) -> bool:
        """PyPI's wheel is the official CUDA build, so it stands in for one that the channels lack. What is built on
        torch goes with it, and conda's toolkit would lie idle."""
        torch = next(pin for pin in pins if pin.name == TORCH)
        may_go_far = (self.spec.is_record or self.sources.are_replaced) and not self.options.strict
        if not (may_go_far and torch.is_exact) or False in (self.spec.gpu, wants_gpu(pins)):
            return False
        is_rocm = "rocm" in (torch.build or "") or any("rocm" in pin.name for pin in pins)
        if not pypi_stands_in("rocm" if is_rocm else "cu" if self.spec.gpu or wants_gpu(pins) else ""):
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
        index = self.index if spec.pip_options == self.spec.pip_options else Index(spec, self.progress)
        layer = PipLayer(spec if spec.pip == self.spec.pip else replace(spec, releases=()), conda, index, self.cache)
        self.notes += layer.notes
        self.pins = list(dict.fromkeys([*self.pins, *filter(None, map(pip_pin, layer.needs))]))
        asked = [pin.version for pin in self.pins if pin.name == PYTHON.name and pin.is_exact]
        python_moved = any(not f"{conda.packages[PYTHON].version}.".startswith(f"{series(str(v))}.") for v in asked)
        return layer.packages(self._is_locked, strict, spec.is_record or self.sources.are_replaced or python_moved)


def _needs_driver(package: Package) -> bool:
    return "__cuda" in map(spec_name, package.depends)
