"""Resolves a pip: section on top of the conda packages.

As with pip in a conda environment, a distribution that conda provides is kept unless a requirement rules its version
out. uv cannot see conda's packages, so they are excluded from its resolution, and let back in when they do not fit.
"""

import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envbisect.errors import BadInput, excerpt
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.packages.cache import Cache
from envbisect.packages.distributions import requires_dist
from envbisect.packages.lock import PYTHON, Lock, Package
from envbisect.packages.needs import requirement_allows
from envbisect.packages.pip_files import PipFiles
from envbisect.packages.prefix import build_interpreter
from envbisect.packages.uv import UvFailed, run_uv


def resolve_pip(spec: EnvironmentSpec, conda: Lock, cache: Cache) -> list[Package]:
    """`conda` must know what its packages provide."""
    return _PipSolver(spec, conda, cache).resolve()


class _PipSolver:
    def __init__(self, spec: EnvironmentSpec, conda: Lock, cache: Cache) -> None:
        self.spec, self.cache = spec, cache
        if PYTHON not in conda.packages:
            raise BadInput(f"{spec.label} has pip packages and no python.", "Add python to it.")
        self.python = build_interpreter(conda, cache)
        version = conda.packages[PYTHON].version
        self.files = PipFiles(spec, self.python, version, cache)
        self.markers = {
            "python_version": self.files.minor,
            "python_full_version": version,
            "implementation_version": version,
        }
        self.provided = {
            name: (version, package) for package in conda.managed_by("conda") for name, version in package.provides
        }

    def resolve(self) -> list[Package]:
        return self._as_locked() if self.spec.locked else self._solve()

    def _as_locked(self) -> list[Package]:
        entries = (
            {
                "name": canonicalize_name(f.name),
                "version": f.version,
                "archive": {"url": f.url, "hashes": {"sha256": f.sha256}},
            }
            for f in self.spec.locked
            if f.manager == "pip"
        )
        packages = {package.name: package for package in map(self.files.package, entries)}
        for name in packages:
            self.provided.pop(name, None)
        depends, _ = self._walk([], packages)
        return [replace(package, depends=tuple(sorted(depends[name]))) for name, package in packages.items()]

    def _solve(self) -> list[Package]:
        lines = list(self.spec.pip)
        if locations := [line for line in lines if not _is_named(line)]:
            # A file or a URL always replaces what conda provides, and only uv can tell which distribution it is.
            for package in self._compile(locations, alone=True):
                self.provided.pop(package.name, None)
        while True:
            packages = {package.name: package for package in self._compile(lines)}
            depends, asked_of_conda = self._walk(lines, packages)
            unfit = {name for name, wanted in asked_of_conda if not self._conda_meets(name, wanted)}
            extras = [line for name, wanted in asked_of_conda for line in self._extra_requirements(name, wanted)]
            if not unfit and set(extras) <= set(lines):
                return [replace(package, depends=tuple(sorted(depends[name]))) for name, package in packages.items()]
            lines = list(dict.fromkeys(lines + extras))
            for name in unfit:
                del self.provided[name]

    def _conda_meets(self, name: str, wanted: Requirement) -> bool:
        limits = [r for r in self._active(self.spec.pip_constraints, set()) if canonicalize_name(r.name) == name]
        return all(not r.url and requirement_allows(r, self.provided[name][0]) for r in (wanted, *limits))

    def _extra_requirements(self, name: str, wanted: Requirement) -> list[str]:
        """What `name[extra]` adds to a distribution that conda provides."""
        if not wanted.extras:
            return []
        lines = requires_dist(self.provided[name][1], name, self.cache)
        always = set(map(str, self._active(lines, set())))
        return [line for line in map(str, self._active(lines, wanted.extras)) if line not in always]

    def _walk(
        self, lines: list[str], packages: Mapping[str, Package]
    ) -> tuple[dict[str, set[str]], list[tuple[str, Requirement]]]:
        """Follows requirements and extras from the top. Returns what each wheel needs, and what conda is asked for."""
        depends: dict[str, set[str]] = {name: set() for name in packages}
        asked_of_conda = []
        todo = [*self._active(lines, set()), *map(Requirement, packages)]
        seen = set()
        while todo:
            wanted = todo.pop()
            name = canonicalize_name(wanted.name)
            if name in self.provided:
                asked_of_conda.append((str(name), wanted))
            elif name in packages and (visit := (name, frozenset(wanted.extras))) not in seen:
                seen.add(visit)
                for needed in self._active(self.files.requires[packages[name].id], wanted.extras):
                    depends[name].add(f"{canonicalize_name(needed.name)}{needed.specifier}")
                    todo.append(needed)
        return depends, asked_of_conda

    def _active(self, lines: Iterable[str], extras: set[str]) -> Iterator[Requirement]:
        """The named requirements whose markers hold, without the markers."""
        for requirement in map(Requirement, filter(_is_named, lines)):
            marker, requirement.marker = requirement.marker, None
            if marker is None or any(marker.evaluate({**self.markers, "extra": extra}) for extra in ("", *extras)):
                yield requirement

    def _compile(self, lines: list[str], alone: bool = False) -> list[Package]:
        """`alone` resolves just these lines, whatever they need and whatever conda provides."""
        options = self.spec.pip_options
        arguments = ["-", "--format", "pylock.toml", "--python", str(self.python)]
        arguments += ["--index-strategy", "unsafe-best-match"]  # pip's way: the best version on any index
        if "--pre" in options:
            arguments += ["--prerelease", "allow"]
        if alone or "--no-deps" in options:
            arguments.append("--no-deps")
        text = "\n".join([*(line for line in options if line not in ("--pre", "--no-deps")), *lines])
        with tempfile.TemporaryDirectory() as scratch:
            for name, listed in (
                ("excludes", () if alone else self.provided),
                ("constraints", self.spec.pip_constraints),
            ):
                (file := Path(scratch, f"{name}.txt")).write_text("\n".join(listed))
                arguments += [f"--{name}", str(file)] if listed else []
            try:
                output = run_uv(self.cache, "pip", "compile", *arguments, stdin=text, folder=self.spec.folder)
            except UvFailed as error:
                raise BadInput(
                    f"The pip section of {self.spec.label} cannot be resolved:\n{excerpt(str(error))}",
                    "Correct the name, or loosen the pin.",
                ) from None
        return [self.files.package(entry) for entry in tomllib.loads(output).get("packages", [])]


def _is_named(line: str) -> bool:
    """False for a bare path or URL. The name of a wheel's file would pass for that of a package."""
    try:
        return not Requirement(line).name.endswith((".whl", ".tar.gz", ".zip"))
    except InvalidRequirement:
        return False
