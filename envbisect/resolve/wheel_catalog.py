"""The releases of a pip package, and locks that hold one of them and otherwise stay close to a given one."""

import re
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from envbisect.errors import EnvbisectError, Unavailable
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.changes import Change
from envbisect.model.cuda_stack import axis_of, dependency_names
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.needs import parse_requirement, requirement_allows
from envbisect.progress import Progress
from envbisect.resolve.index import Index
from envbisect.resolve.pip_solver import PipSolver
from envbisect.store.cache import Cache

_MAIN = re.compile(r"^(-i|--index-url) ")


class WheelCatalog:
    def __init__(self, specs: Sequence[EnvironmentSpec], cache: Cache, progress: Progress | None = None) -> None:
        """Searches the indexes of all `specs`."""
        lines = dict.fromkeys(line for spec in specs for line in spec.pip_options if line != "--no-deps")
        # There can be only one main index. It is the usual one, if any input uses that.
        mains = [next((line for line in spec.pip_options if _MAIN.match(line)), None) for spec in specs]
        kept = mains[0] if all(mains) else None
        lines = dict.fromkeys(line if line == kept else _MAIN.sub("--extra-index-url ", line) for line in lines)
        self.spec = EnvironmentSpec("a midpoint", specs[0].folder, pip_options=tuple(lines))
        self.index, self.cache = Index(self.spec, progress), cache

    def releases(self, change: Change) -> list[Package]:
        """Those that the index has, with pre-releases only between two. Of builds such as +cu118, those of a side."""
        own = {Version(side.version): side.version for side in change.sides}
        # An index's package of the same name as a folder of the user's may be a stranger's.
        is_a_folder = any("project" in side.details for side in change.sides)
        files = [] if is_a_folder else self.index.files(change.key.name)
        span = (min(own), max(own)) if len(own) > 1 and all(version.is_prerelease for version in own) else None
        builds = {version.local for version in own}
        offered = {
            f.version
            for f in files
            if f.version.local in builds
            and (not f.version.is_prerelease or f.version in own or (span and span[0] < f.version < span[1]))
        }
        latest = {v.public: v for v in sorted(offered, key=lambda version: (version in own, version))}
        current, model = {f.version for f in files if not f.is_yanked}, change.sides[0]
        return [
            Package("pip", model.name, own.get(v, str(v)), model.build, details={"is_yanked": v not in current})
            for v in sorted({*latest.values(), *offered.intersection(own)})
        ]

    def nearest(self, name: str, version: str, near: Lock) -> Lock | None:
        """Other wheels move only if this one's metadata or theirs makes them. Nothing is compiled from source."""
        python = near.packages[PYTHON].version
        files = self.index.files(name)
        is_pure = all(tag.platform == "any" for file in files for tag in file.tags)
        if not any(
            f.version == Version(version) and (f.is_wheel_for(python) or (is_pure and not f.tags)) for f in files
        ):
            return None
        conda = near.without(key for key in near.packages if key.manager != "conda")
        solver, pin = PipSolver(self.spec, conda, self.index, self.cache), f"{name}=={version}"
        wheels = {wheel.name: wheel for wheel in near.managed_by("pip")}
        try:
            wanted = solver.requirements_of(pin)
            objectors = [other for other, wheel in wheels.items() if not _allows(wheel.depends, name, version)]
            held = [
                f"{other}=={wheel.version}"
                for other, wheel in wheels.items()
                if other not in (name, *objectors) and _allows(wanted, other, wheel.version)
            ]
            found = self._solve(conda, [pin, *objectors], held)
        except Unavailable:
            raise
        except EnvbisectError as error:
            self.index.progress.say(f"  {pin} cannot be tried. {' '.join(error.cause.split())[:300]}")
            return None
        # The CUDA wheels of another torch may hold the same files under other names.
        needed = {needed for wheel in found for needed in dependency_names(wheel)}
        before = dependency_names(wheels[name]) if name in wheels else set()
        stale = [Key("pip", other) for other in before - needed if axis_of(Key("pip", other))]
        same = {(wheel.name, wheel.version): wheel for wheel in wheels.values()}
        moved = {wheel.key: same.get((wheel.name, wheel.version), wheel) for wheel in found}
        return replace(near, packages={**near.without(stale).packages, **moved})

    def _solve(self, conda: Lock, lines: list[str], held: list[str]) -> list[Package]:
        try:
            return PipSolver(replace(self.spec, pip_constraints=tuple(held)), conda, self.index, self.cache).solve(
                lines
            )
        except Unavailable:
            raise
        except EnvbisectError:  # something further down has to move too
            return PipSolver(self.spec, conda, self.index, self.cache).solve(lines)


def _allows(requirements: Sequence[str], name: str, version: str) -> bool:
    return all(requirement_allows(r, version) for r in map(parse_requirement, requirements) if r.name == name)
