"""Resolves pip lines, and relaxes those that cannot be met as they stand, by the rules of conda_pins."""

import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envbisect.errors import BadInput, EnvbisectError, NoSuchRelease, Unavailable, listing, quoted
from envbisect.inputs.pins import Pin, applies, conda_pin, local_path, pip_pin, requirement
from envbisect.inputs.requirement_list import FORMAT as LIST
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.cuda_stack import axis_of
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.versions import nearest_first
from envbisect.resolve.dispensable import is_of_another_os
from envbisect.resolve.index import Index
from envbisect.resolve.pip_solver import PipSolver
from envbisect.store.cache import Cache

TORCH = "torch"
MAX_RETRIES = 40

# conda env export writes conda's names into the pip section.
_PYPI_NAMES = {"python-graphviz": "graphviz", "pytorch": TORCH}
_BLAMED = re.compile(
    r"(?:Failed to (?:download and |download|build)\w* ?`"
    r"|pip package |no versions? of |Because (?:only |all versions of )?)([\w.-]+)"
)


def without_repeats(spec: EnvironmentSpec) -> EnvironmentSpec:
    """Old exports list some of conda's packages again under pip."""
    of_conda = {(pypi_name(pin.name), pin.version) for pin in map(conda_pin, spec.conda) if pin and spec.is_record}
    return replace(
        spec, pip=tuple(line for line in spec.pip if not ((p := pip_pin(line)) and (p.name, p.version) in of_conda))
    )


class PipPins:
    def __init__(self, spec: EnvironmentSpec, conda: Lock, index: Index, cache: Cache) -> None:
        self.spec, self.conda, self.index, self.cache = spec, conda, index, cache
        self.solver = PipSolver(spec, conda, index, cache)
        self.python = conda.packages[PYTHON].version

    def resolve(self, may_go_far: bool) -> list[Package]:
        if not (may_go_far or any(map(self._is_gone, self.spec.pip))):
            try:
                return self.solver.solve(self.spec.pip)
            except EnvbisectError:
                pass
        self.index.fetch(pypi_name(pin.name) for pin in map(pip_pin, self.spec.pip) if pin)
        may_go_far = may_go_far or bool(self.index.unreachable)
        lines = [line for asked in self.spec.pip if (line := self._relaxed(asked, may_go_far))]
        lines = self._without_stale_cuda(lines)
        excluded: list[str] = []
        for _ in range(MAX_RETRIES if may_go_far else 0):
            try:
                return self._solve(lines, excluded)
            except Unavailable:
                raise
            except EnvbisectError as error:
                if not self._give_way(error, lines, excluded):
                    raise
        return self.solver.solve(lines)

    def _solve(self, lines: Sequence[str], excluded: Sequence[str]) -> list[Package]:
        """pip lets an environment drift out of line with its metadata, so a record's pins win over that."""
        pins = [pin for pin in map(pip_pin, lines) if pin and pin.is_exact and "==" in pin.text]
        overrides = [pin.text for pin in pins if self.spec.is_record or pin.name == TORCH]
        if TORCH not in (pin.name for pin in map(pip_pin, lines) if pin):
            # Or some package's lower bound would put today's torch over the one that conda was asked for.
            provided = (dict(package.provides) for package in self.conda.managed_by("conda"))
            overrides += filter(requirement, (f"{TORCH}=={own[TORCH]}" for own in provided if TORCH in own))
        return self.solver.solve(lines, overrides, excluded)

    def _give_way(self, error: EnvbisectError, lines: list[str], excluded: list[str]) -> bool:
        """Unpins the package that the failure names first; if it is unpinned already, leaves it out."""
        names = [canonicalize_name(name) for name in _BLAMED.findall(" ".join(error.cause.split()))]
        name = next((name for name in names if name not in (TORCH, "the", "there", "you", *excluded)), None)
        if name is None:
            return False
        pinned = [line for line in lines if (pin := pip_pin(line)) and pin.name == name]
        lines[:] = [line for line in lines if line not in pinned]
        if any(line != name for line in pinned) and any(
            file.is_wheel_for(self.python) for file in self.index.files(name)
        ):
            lines.append(name)
        else:
            excluded.append(name)
        return True

    def _relaxed(self, line: str, may_go_far: bool) -> str | None:
        pin, parsed = pip_pin(line), requirement(line)
        if not applies(line, self.python):
            return None
        if pin is None:
            return line  # without a name it could not be listed as left out, so it has to install
        if parsed is None or parsed.url:
            return self._relaxed_location(pin, may_go_far)
        name = pypi_name(pin.name)
        if (is_foreign := is_of_another_os(Key("pip", name))) or not self.index.files(name):
            return None if may_go_far or is_foreign else line
        if not pin.is_exact:
            return line
        extras = f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else ""
        version = self._version(replace(pin, name=name), may_go_far)
        if (version is None and name == TORCH) or not may_go_far:
            self._require_its_nightly(replace(pin, name=name))
        if version is None and name == TORCH:
            minors = sorted({f.version.release[:2] for f in self.index.files(name) if f.is_wheel_for(self.python)})
            raise BadInput(
                f"{self.spec.label}: '{line}' stands in the way: its indexes have no wheel of that minor version "
                f"for Python {self.python}. They have: {', '.join(f'{a}.{b}' for a, b in minors) or 'none'}.",
                "Add the index that has it (--extra-index-url in the file, or PIP_EXTRA_INDEX_URL), or edit the pin.",
            )
        build = str(pin.version).partition("+")[2]
        if name == TORCH and version and version.local != build and not pypi_stands_in(build):
            raise BadInput(
                f"{self.spec.label}: '{line}' stands in the way: no index has that build, and torch {version} is not "
                "for the same kind of GPU.",
                "Add the index that has it (--extra-index-url in the file, or PIP_EXTRA_INDEX_URL), or edit the pin.",
            )
        if version is None and not may_go_far and self.spec.format == LIST:
            self._require_its_release(replace(pin, name=name), extras)
        return f"{name}{extras}=={version}" if version else None if may_go_far else line

    def _require_its_release(self, pin: Pin, extras: str) -> None:
        versions = {file.version for file in self.index.files(pin.name, ever=True)}
        with suppress(InvalidVersion):
            wanted, releases = Version(str(pin.version)), [own for own in versions if not own.is_prerelease]
            if releases and wanted.public not in (own.public for own in versions) and wanted not in versions:
                nearest = nearest_first(map(str, releases), str(wanted), Version)
                raise NoSuchRelease(
                    f"{self.spec.label}: its indexes have no {pin.name} {wanted}. "
                    f"The nearest are {listing(nearest[:3])}.",
                    "Take one of those, or add the index that has it.",
                    {pin.text: f"{pin.name}{extras}=={nearest[0]}"},
                )

    def _require_its_nightly(self, pin: Pin) -> None:
        """They expire, and no release stands for one."""
        with suppress(InvalidVersion):
            wanted = Version(str(pin.version))
            offered = [file.version for file in self.index.files(pin.name, ever=True) if file.version.is_devrelease]
            if wanted.is_devrelease and offered and Version(wanted.public) < Version(offered[0].public):
                raise NoSuchRelease(
                    f"{self.spec.label}: the nightly {pin.name} {wanted} has expired. The oldest that its indexes "
                    f"still have is {offered[0]}.",
                    "Take that one, or the last release before it.",
                    {pin.text: f"{pin.name}=={offered[0]}"},
                )

    def _relaxed_location(self, pin: Pin, may_go_far: bool) -> str | None:
        is_gone = self._is_gone(pin.text)
        if not is_gone and self.solver.can_fetch(pin.text):
            return pin.text
        if pin.name == TORCH and not pin.version:
            raise BadInput(
                f"{self.spec.label}: {quoted(pin.text)} stands in the way: it cannot be fetched, and tells no version.",
                "Write torch==VERSION there, or give the output of 'conda list'.",
            )
        if pin.name == TORCH:
            return self._relaxed(f"{TORCH}=={pin.version}", may_go_far)
        # pip prints a package that conda built with the folder that it was built in. Another file may be private.
        return pin.name if is_gone and not pin.version and self.index.files(pin.name) else None

    def _version(self, pin: Pin, may_go_far: bool) -> Version | None:
        try:
            wanted = Version(str(pin.version))
        except InvalidVersion:
            return None
        files = [
            file
            for file in self.index.files(pin.name)
            if "cpu" not in (file.version.local or "") or wanted.local == "cpu"
        ]
        if any(file.version == wanted and file.is_wheel_for(self.python) for file in files):
            return next(file.version for file in files if file.version == wanted)
        # A source archive that needs a compiler takes minutes and mostly fails. Any other is as good as a wheel.
        is_compiled = any(tag.platform != "any" for file in files for tag in file.tags)
        builds = not (is_compiled and may_go_far)
        usable = [f for f in files if f.is_wheel_for(self.python) or (builds and not f.tags and f.allows(self.python))]
        versions = {f.version for f in usable if f.version == wanted or not (f.is_yanked or f.version.is_prerelease)}
        if not may_go_far or pin.name == TORCH:
            versions = {version for version in versions if version.release[:2] == wanted.release[:2]}
        if not versions and pin.name != TORCH and any(f.version == wanted and not f.tags for f in files):
            return wanted
        release = next(iter(nearest_first((v.public for v in versions), wanted.public, Version)), None)
        builds_of_it = (version for version in versions if version.public == release)
        return min(builds_of_it, key=lambda version: (version != wanted, bool(version.local), version), default=None)

    def _without_stale_cuda(self, lines: list[str]) -> list[str]:
        """Another build of torch brings its own CUDA wheels, which have the same files as those that were listed."""
        before, after = (
            {pin.version for pin in map(pip_pin, some) if pin and pin.name == TORCH} for some in (self.spec.pip, lines)
        )
        is_library = (
            axis_of(Key("pip", pin.name)) in ("cuda", "cudnn") if pin else False for pin in map(pip_pin, lines)
        )
        return lines if before == after else [line for line, stale in zip(lines, is_library, strict=True) if not stale]

    def _is_gone(self, line: str) -> bool:
        parsed = requirement(line)
        location = parsed.url if parsed else line
        path = local_path(location.partition("#")[0], self.spec.folder) if location else None
        return path is not None and not os.path.isfile(path)


def pypi_stands_in(build: str) -> bool:
    """For a torch of this build. PyPI's is for NVIDIA's GPUs, and on other processors than x86 mostly for none."""
    return not re.search("rocm|xpu|hpu" if platform.machine() == "x86_64" else "rocm|xpu|hpu|cu", build)


def pypi_name(name: str) -> str:
    return _PYPI_NAMES.get(name, canonicalize_name(name))
