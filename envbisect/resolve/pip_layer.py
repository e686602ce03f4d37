"""What an input puts on top of its conda packages with pip: its wheels, and the user's own projects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from envbisect.inputs.pins import locked_pin
from envbisect.inputs.spec import EnvironmentSpec, Project
from envbisect.model.lock import PYTHON, Lock, Package
from envbisect.resolve.index import File, Index
from envbisect.resolve.locked import files_of_releases, relocate_wheels, without_lost_private
from envbisect.resolve.pip_pins import PipPins
from envbisect.resolve.pip_solver import PipSolver
from envbisect.store import projects, wheels
from envbisect.store.cache import Cache


class PipLayer:
    def __init__(self, spec: EnvironmentSpec, conda: Lock, index: Index, cache: Cache) -> None:
        self.spec, self.conda, self.index, self.cache = spec, conda, index, cache
        self.python = conda.packages[PYTHON].version
        self.notes: list[str] = []
        self.needs: list[str] = []  # of the projects, as far as the input did not tell them
        self.projects = list(self._build(spec.projects))

    def packages(self, as_locked: bool, strict: bool, may_go_far: bool) -> list[Package]:
        """`as_locked` says that the input's exact files fit the Python that it got."""
        editable = (*self.spec.editable, *(project.name for project in self.projects))
        spec = replace(self.spec, pip=(*self.spec.pip, *self.needs), editable=editable)
        return [*self._wheels(spec, as_locked, strict, may_go_far), *self.projects]

    def _wheels(self, spec: EnvironmentSpec, as_locked: bool, strict: bool, may_go_far: bool) -> list[Package]:
        conda, index, cache = self.conda, self.index, self.cache
        files = [file for file in spec.locked if file.manager == "pip"]
        found = relocate_wheels(files, index) if files and as_locked else None
        if found := found or (files_of_releases(spec, index, self.python) if spec.releases else None):
            return PipSolver(spec, conda, index, cache).as_locked(found)
        # A file of the user's own must not be mistaken for a public package of that name.
        lines = (f"{f.name} @ {f.url}" if f.url.startswith("file:") else locked_pin(f).text for f in files)
        spec = replace(spec, pip=(*without_lost_private(spec, index), *lines))
        index.announce_downloads(spec.pip, self.python, self._is_unpacked)
        if strict:
            return PipSolver(spec, conda, index, cache).solve(spec.pip)
        return PipPins(spec, conda, index, cache).resolve(may_go_far)

    def _is_unpacked(self, name: str, file: File) -> bool:
        package = Package("pip", name, str(file.version), "", file.url, file.sha256)
        return wheels.is_unpacked(package, self.python, self.cache)

    def _build(self, own: Sequence[Project]) -> Iterator[Package]:
        """Without dependencies: a project is the same on both sides, whichever of its commits an input is from."""
        solver = PipSolver(self.spec, self.conda, self.index, self.cache) if own else None
        for project in {project.folder: project for project in own}.values():
            assert solver
            package = projects.unbuilt(project)
            entry = wheels.unpack(package, solver.python, self.python, self.cache, self.index.lines)
            metadata = wheels.distribution(entry).metadata
            if (problem := entry / projects.PROBLEM_FILE).exists():
                self.notes.append(
                    f"The project in {project.folder} cannot be built, so it was only put on the path"
                    f"{', without its requirements' * project.with_requirements} ({problem.read_text()})."
                )
            if project.with_requirements:
                self.needs += map(str, solver.active(metadata.get_all("Requires-Dist", []), set(project.extras)))
            name, version = canonicalize_name(metadata["Name"]), metadata["Version"]
            yield replace(package, name=name, version=version, provides=((name, version),))
