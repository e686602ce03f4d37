"""Resolves a pip: section on top of the conda packages.

As with pip in a conda environment, a distribution that conda provides is kept unless a requirement rules its version
out. uv cannot see conda's packages, so they are excluded from its resolution, and let back in when they do not fit.
"""

import re
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envbisect.errors import BadInput, EnvbisectError, Unavailable, excerpt
from envbisect.inputs.pins import markers_of, pip_pin, requirement
from envbisect.inputs.spec import EnvironmentSpec, LockedFile
from envbisect.model.cuda_stack import numbers
from envbisect.model.lock import PYTHON, Lock, Package
from envbisect.model.needs import requirement_allows
from envbisect.model.records import spec_allows
from envbisect.resolve.dates import Dating
from envbisect.resolve.index import CONCURRENT_READS, Index
from envbisect.resolve.pip_files import PipFiles
from envbisect.store.cache import Cache
from envbisect.store.distributions import requires_dist
from envbisect.store.network import LOGIN_ADVICE
from envbisect.store.prefix import build_interpreter
from envbisect.store.uv import INDEXES_AS_FOR_PIP, UvFailed, run_uv

OLDEST_PYTHON = (3, 6)  # that uv and the probe run on


class PipSolver:
    def __init__(self, spec: EnvironmentSpec, conda: Lock, index: Index, cache: Cache) -> None:
        """`conda` must know what its packages provide."""
        self.spec, self.index, self.cache = spec, index, cache
        version = conda.packages[PYTHON].version
        if numbers(version) < OLDEST_PYTHON:
            raise BadInput(
                f"{spec.label}: python={version} stands in the way: pip packages and benchmarks need 3.6 or later.",
                "Edit that pin.",
            )
        self.python = build_interpreter(conda, cache)
        self.files, self.markers = PipFiles(spec, index, self.python, version, cache), markers_of(version)
        self._of_conda = {name: (version, p) for p in conda.managed_by("conda") for name, version in p.provides}
        self.provided = dict(self._of_conda)

    def as_locked(self, files: Sequence[LockedFile]) -> list[Package]:
        entries = (
            {
                "name": canonicalize_name(f.name),
                "version": f.version,
                "archive": {"url": f.url, "hashes": {"sha256": f.sha256}},
            }
            for f in files
        )
        with ThreadPoolExecutor(CONCURRENT_READS) as pool:
            packages = {package.name: package for package in pool.map(self.files.package, entries)}
        self.provided = {name: found for name, found in self._of_conda.items() if name not in packages}
        return _with_depends(packages, self._walk([], packages)[0])

    def can_fetch(self, location: str) -> bool:
        try:
            return bool(self._compile([location]))
        except EnvbisectError:
            return False

    def requirements_of(self, pin: str) -> list[str]:
        (package,) = self._compile([pin])
        return list(map(_written, self.active(self.files.requires[package.id], set())))

    def solve(self, asked: Sequence[str], overrides: Sequence[str] = (), excluded: Sequence[str] = ()) -> list[Package]:
        """`overrides` hold whatever other packages require. `excluded` ones are not installed even if they do."""
        lines, self.provided = list(asked), dict(self._of_conda)
        fixed = {canonicalize_name(Requirement(line).name): Requirement(line) for line in overrides}
        if locations := [line for line in lines if not requirement(line)]:
            # A file or a URL always replaces what conda provides, and only uv can tell which distribution it is.
            for package in self._compile(locations):
                self.provided.pop(package.name, None)
        for wanted in self.active(lines, set()):
            named = canonicalize_name(wanted.name)
            if named in self.provided and not self._conda_meets(named, fixed.get(named, wanted)):
                del self.provided[named]
        own = [pin.name for pin in map(pip_pin, self.spec.editable) if pin]
        while lines:
            absent = [*self.provided, *own, *excluded]
            found = self._if_complete(lines, overrides, absent) or self._compile(lines, overrides, absent, follows=True)
            packages = {package.name: package for package in found}
            depends, asked_of_conda = self._walk(lines, packages)
            unfit = {
                name
                for name, wanted in asked_of_conda
                if not self._conda_meets(name, fixed.get(canonicalize_name(name), wanted))
            }
            extras = [line for name, wanted in asked_of_conda for line in self._extra_requirements(name, wanted)]
            if not unfit and set(extras) <= set(lines):
                return _with_depends(packages, depends)
            lines = list(dict.fromkeys(lines + extras))
            for name in unfit:
                del self.provided[name]
        return []

    def _if_complete(self, lines: list[str], overrides: Sequence[str], absent: Sequence[str]) -> list[Package]:
        """Exact pins that meet all their own needs leave nothing to solve. To find that out, uv would fetch each one's
        metadata again, and from many mirrors that means the whole wheel."""
        if not all((pin := pip_pin(line)) and pin.is_exact and "://" not in line for line in lines):
            return []
        try:
            packages = {package.name: package for package in self._compile(lines, overrides, absent)}
        except Unavailable:
            raise
        except EnvbisectError:
            return []
        overridden = {canonicalize_name(Requirement(line).name) for line in overrides}

        def is_met(need: Requirement) -> bool:
            if (name := canonicalize_name(need.name)) not in packages:
                return name in absent
            return not need.url and (name in overridden or requirement_allows(need, packages[name].version))

        python = self.files.python_version
        fit = all(spec_allows(spec, python, None) for package in packages.values() for spec in package.constrains)
        needs = chain.from_iterable(self._walk(lines, packages)[0].values())
        return list(packages.values()) if fit and all(map(is_met, needs)) else []

    def _conda_meets(self, name: str, wanted: Requirement) -> bool:
        limits = [r for r in self.active(self.spec.pip_constraints, set()) if canonicalize_name(r.name) == name]
        return all(not r.url and requirement_allows(r, self.provided[name][0]) for r in (wanted, *limits))

    def _extra_requirements(self, name: str, wanted: Requirement) -> list[str]:
        """What `name[extra]` adds to a distribution that conda provides."""
        if not wanted.extras:
            return []
        lines = requires_dist(self.provided[name][1], name, self.cache)
        always = set(map(str, self.active(lines, set())))
        return [line for line in map(str, self.active(lines, wanted.extras)) if line not in always]

    def _walk(
        self, lines: list[str], packages: Mapping[str, Package]
    ) -> tuple[dict[str, list[Requirement]], list[tuple[str, Requirement]]]:
        """Follows requirements and extras from the top. Returns what each wheel needs, and what conda is asked for."""
        depends: dict[str, list[Requirement]] = {name: [] for name in packages}
        asked_of_conda = []
        todo = [*self.active(lines, set()), *map(Requirement, packages)]
        seen = set()
        while todo:
            wanted = todo.pop()
            name = canonicalize_name(wanted.name)
            if name in self.provided:
                asked_of_conda.append((str(name), wanted))
            elif name in packages and (visit := (name, frozenset(wanted.extras))) not in seen:
                seen.add(visit)
                needs = list(self.active(self.files.requires[packages[name].id], wanted.extras))
                depends[name] += needs
                todo += needs
        return depends, asked_of_conda

    def active(self, lines: Iterable[str], extras: set[str]) -> Iterator[Requirement]:
        """The named requirements whose markers hold, without the markers."""
        for parsed in filter(None, map(requirement, lines)):
            marker, parsed.marker = parsed.marker, None
            if marker is None or any(marker.evaluate({**self.markers, "extra": extra}) for extra in ("", *extras)):
                yield parsed

    def _compile(
        self, lines: list[str], overrides: Sequence[str] = (), absent: Sequence[str] = (), follows: bool = False
    ) -> list[Package]:
        """Just these lines, unless it `follows` what they need."""
        options = self.index.options
        arguments = ["-", "--format", "pylock.toml", "--python", str(self.python)]
        arguments += INDEXES_AS_FOR_PIP
        arguments += ["--prerelease", "allow"] if ("--pre", "") in options else []
        arguments += ["--no-deps"] if not follows or ("--no-deps", "") in options else []
        arguments += [f"--allow-insecure-host={value}" for kind, value in options if kind == "--trusted-host"]
        # On standard input, where other users of the machine cannot see an index's password.
        text = "\n".join([*self.index.lines, *lines])
        lists = {"excludes": absent, "overrides": overrides}
        dating, yanked = Dating(self.index, lines), dict[str, str]()
        while True:
            try:
                lists["constraints"] = [*self.spec.pip_constraints, *dating.limits, *map("==".join, yanked.items())]
                entries = self._run([*arguments, *dating.arguments], text, lists)
                if not dating.learn(entry["name"] for entry in entries):
                    break
            except UvFailed as error:
                if more := {n: v for n, v in _pinned_and_yanked(str(error)).items() if n not in yanked}:
                    yanked |= more
                    continue
                if not dating.learn(re.findall(r"(\S+?)-\d\S* is missing an upload date", str(error))):
                    raise BadInput(
                        f"The pip section of {self.spec.label} cannot be resolved:\n{excerpt(_problem(str(error)))}",
                        LOGIN_ADVICE if "401 Unauthorized" in str(error) else "Correct the name, or loosen the pin.",
                    ) from None
        self.index.yanked |= {entry["name"]: yanked[entry["name"]] for entry in entries if entry["name"] in yanked}
        with ThreadPoolExecutor(CONCURRENT_READS) as pool:
            return list(pool.map(self.files.package, entries))

    def _run(self, arguments: list[str], text: str, lists: Mapping[str, Sequence[str]]) -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as scratch:
            for name, listed in lists.items():
                (file := Path(scratch, f"{name}.txt")).write_text("\n".join(listed))
                arguments += [f"--{name}", str(file)] if listed else []
            output = run_uv(self.cache, "pip", "compile", *arguments, stdin=text, folder=self.spec.folder)
        return list(tomllib.loads(output).get("packages", []))


def _written(need: Requirement) -> str:
    return f"{canonicalize_name(need.name)}{need.specifier}"


def _with_depends(packages: Mapping[str, Package], needs: Mapping[str, Sequence[Requirement]]) -> list[Package]:
    return [replace(own, depends=tuple(sorted(set(map(_written, needs[name]))))) for name, own in packages.items()]


def _pinned_and_yanked(printed: str) -> dict[str, str]:
    """pip takes a yanked release that another package pins. uv only does if it is pinned at the top."""
    text = " ".join(printed.split())
    found = re.findall(r"([\w.-]+)(?:\{[^}]*\}|\[[^]]*\])?==([\w.!+]+) was yanked", text)
    pin = r"depends on [^,]*?(?<![\w.-]){}(\{{[^}}]*\}}|\[[^]]*\])?=={}(?![\w!+]|\.\w)"
    return {name: version for name, version in found if re.search(pin.format(*map(re.escape, (name, version))), text)}


def _problem(printed: str) -> str:
    """uv says what failed first, and then prints a build's whole log."""
    return "\n".join([line for line in printed.splitlines() if line.strip() and not line.startswith("warning")][:8])
