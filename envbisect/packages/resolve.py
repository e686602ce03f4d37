"""An environment as it was asked for -> a lock."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbisect.errors import BadInput, RunError, excerpt
from envbisect.inputs.read import read_input
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.packages.cache import Cache
from envbisect.packages.conda_lock_solver import solve_with_conda_lock
from envbisect.packages.conda_solver import CondaSolver, Unsolvable, channel_urls, host_platform
from envbisect.packages.distributions import with_provides
from envbisect.packages.lock import PYTHON, Lock, Package
from envbisect.packages.locked import channel_of, refill
from envbisect.packages.overlay import interpreter_base, wrap
from envbisect.packages.pip_solver import resolve_pip
from envbisect.packages.records import exact_spec, spec_allows, spec_name
from envbisect.progress import Progress

_SHOWN_BUILDS = 6


@dataclass(frozen=True)
class Resolved:
    label: str
    lock: Lock
    channels: tuple[str, ...]
    notes: tuple[str, ...]


class Resolver:
    def __init__(self, cache: Cache, progress: Progress, solver: str = "rattler") -> None:
        self.cache, self.progress, self.uses_conda_lock = cache, progress, solver == "conda-lock"
        self.solver = CondaSolver(cache)

    def read(self, *files: Path) -> list[Resolved]:
        return self.resolve(*(read_input(file, host_platform()) for file in files))

    def resolve(self, *specs: EnvironmentSpec) -> list[Resolved]:
        """Resolves environments that will be compared. If one has a pip section, all learn what conda provides."""
        return [self._resolve(spec, any(other.has_pip for other in specs)) for spec in specs]

    def _resolve(self, spec: EnvironmentSpec, beside_pip: bool) -> Resolved:
        self.progress.doing(f"Resolving {spec.label}")
        notes = list(spec.notes)
        channels, packages = self._conda_part(spec, notes)
        return Resolved(spec.label, self.complete(spec, packages, beside_pip), tuple(channels), tuple(notes))

    def complete(self, spec: EnvironmentSpec, conda: list[Package], beside_pip: bool) -> Lock:
        """Adds what `spec` puts on top of its conda packages."""
        packages = list(conda)
        if beside_pip:
            packages = with_provides(packages, self.cache)
        if spec.has_pip:
            self.progress.doing(f"Resolving the pip section of {spec.label}")
            packages += resolve_pip(spec, Lock.of(packages, host_platform()), self.cache)
        packages += [Package("variable", name, value) for name, value in spec.variables.items()]
        packages += [wrap(files, spec.label) for files in spec.wrapped]
        base = interpreter_base(spec.interpreter, spec.label) if spec.interpreter else None
        return Lock.of(packages, host_platform(), base)

    def _conda_part(self, spec: EnvironmentSpec, notes: list[str]) -> tuple[list[str], list[Package]]:
        if spec.interpreter:
            return [], []
        if files := [file for file in spec.locked if file.manager == "conda"]:
            return list(dict.fromkeys(map(channel_of, files))), refill(files, self.solver, spec.label, notes)
        channels = channel_urls(spec.channels, spec.folder)
        if not set(spec.channels) - {"nodefaults"}:
            notes.append(f"{spec.label} names no channel, so conda-forge was used.")
        packages = self._solve_conda(spec, channels, notes)
        return channels, self._solve_again(spec, channels, packages, notes) if self.uses_conda_lock else packages

    def _solve_again(
        self, spec: EnvironmentSpec, channels: list[str], first: list[Package], notes: list[str]
    ) -> list[Package]:
        """The first solution has shown that the pins can be met, and whether they take a driver."""
        needs_driver = any(spec_name(needed) == "__cuda" for package in first for needed in package.depends)
        virtual = {str(p.name.normalized): str(p.version) for p in self.solver.virtual_packages(needs_driver)}
        unasked = [package.name for package in first if package.name in ("pip", PYTHON.name)]
        specs = [*spec.conda, *(name for name in unasked if name not in map(spec_name, spec.conda))]
        try:
            files = solve_with_conda_lock(channels, specs, virtual, self.cache)
        except Unsolvable as error:
            raise RunError(
                f"conda-lock could not solve {spec.label}:\n{error}", "The default solver can: leave out --solver."
            ) from None
        return refill(files, self.solver, spec.label, notes)

    def _solve_conda(self, spec: EnvironmentSpec, channels: list[str], notes: list[str]) -> list[Package]:
        specs = [*spec.conda, *([PYTHON.name] if spec.pip else [])]
        try:
            packages = self.solver.solve(channels, specs)
        except Unsolvable as error:
            if "__cuda" not in str(error):
                raise self._explain(spec, channels, error) from None
            try:
                packages = self.solver.solve(channels, specs, assume_cuda=True)
            except Unsolvable as remaining:
                raise self._explain(spec, channels, remaining) from None
            driver = "a newer CUDA driver" if self.solver.has_cuda else "a CUDA driver"
            notes.append(f"{spec.label} needs {driver}, which this machine lacks; it was solved as if it had one.")
        names = {package.name for package in packages}
        if PYTHON.name in names and "pip" not in names:
            # conda installs pip with every Python, and pip brings setuptools, which some packages import unasked.
            exact = map(exact_spec, packages)
            with suppress(Unsolvable):
                packages = self.solver.solve(channels, [*specs, *exact, "pip"], preferred=packages, assume_cuda=True)
        return packages

    def _explain(self, spec: EnvironmentSpec, channels: list[str], error: Unsolvable) -> BadInput:
        for pin in spec.conda:
            name, builds = spec_name(pin), self.solver.builds(channels, pin)
            if not builds:
                return BadInput(
                    f"{spec.label}: there is no package '{name}' for {host_platform()} in its channels "
                    f"({', '.join(spec.channels) or 'conda-forge'}).",
                    "Check the spelling, add the channel that has it, or move it under pip:.",
                )
            if not any(spec_allows(pin, build.version, build.build) for build in builds):
                near = [f"{b.version}={b.build}" for b in builds if spec_allows(pin, b.version, None)]
                offered = list(dict.fromkeys(near or [build.version for build in builds]))[-_SHOWN_BUILDS:]
                return BadInput(
                    f"{spec.label}: nothing in its channels matches '{pin}'. The newest are {', '.join(offered)}.",
                    "Pin one that exists, or " + ("drop the build string." if near else "loosen the version."),
                )
        explanation = "\n".join(str(error).splitlines()[:12])
        return BadInput(
            f"{spec.label}: the pins cannot be met together.\n{excerpt(explanation)}",
            "Loosen or remove one of the pins named above.",
        )
