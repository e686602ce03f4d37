"""Two lists of requirements name what is compared. What else the script needs is added to both alike."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envbisect.commands.bisect.ends import Ends
from envbisect.commands.bisect.next_command import to_supply
from envbisect.commands.bisect.one_torch import declared_by, one_torch
from envbisect.commands.given import Inputs
from envbisect.commands.options import RunOptions
from envbisect.errors import BadInput, EndFails, NewFails, RunError, listing
from envbisect.inputs.pins import pip_pin
from envbisect.inputs.requirement_list import FORMAT as LIST
from envbisect.measure import advice, exports
from envbisect.measure.script import Script
from envbisect.measure.well_known import PROJECTS
from envbisect.model.lock import Lock
from envbisect.model.needs import requirement_allows
from envbisect.progress import Progress
from envbisect.resolve.pip_pins import TORCH, pypi_name
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix

T = TypeVar("T")

_TOP_LEVEL = re.compile(r"lib/python[^/]+/site-packages/(\w+)")


class Completion:
    def __init__(self, options: RunOptions, cache: Cache, progress: Progress) -> None:
        """`options` gain the imports that the script turns out to lack."""
        self.options, self.cache, self.progress = options, cache, progress
        self.added: list[str] = []  # projects

    @property
    def script(self) -> Script | None:
        workload = self.options.conditions.workload
        return workload if isinstance(workload, Script) else None

    def attempt(self, old: Path, new: Path, work: Callable[[Ends, Inputs, RunOptions], T]) -> T:
        """Again and again, while a failure shows what certain package or import is lacking."""
        while True:
            ends, inputs = self.read(old, new)
            try:
                return work(ends, inputs, self.options)
            except EndFails as error:
                failing = ends.new if isinstance(error, NewFails) else ends.old
                if not self._applies_to([ends.old, ends.new]):
                    raise
                if "NameError: " in error.cause and self._import_from([ends.old, ends.new]):
                    continue
                certain, others = self._lacking(error.cause, failing)
                if others:
                    raise RunError(advice.less_that_on_imports(error.cause), to_supply(others, self.options)) from None
                if not certain:
                    raise
                self._add(certain)

    def read(self, old: Path, new: Path, in_place: bool = True) -> tuple[Ends, Inputs]:
        """Without `in_place`, images and installed environments are rebuilt."""
        inputs, given = self._resolve(old, new, in_place)
        remarks = list(self.script.remarks) if self.script else []
        if self._applies_to(given) and not inputs.images:
            if self._add(list(self._absent(given))):
                inputs, given = self._resolve(old, new, in_place)
            remarks += [f"The workload needs {listing(self.added)}: added to both sides."] if self.added else []
            for pins, remark in one_torch(given, self._wants_torch, self.options.conditions, inputs.resolver):
                with suppress(BadInput, RunError):
                    inputs, given = self._resolve(old, new, in_place, pins)
                    remarks.append(remark)
                    break
        ends = Ends.as_they_are(*given) if inputs.images and in_place else Ends.of(*given, resolver=inputs.resolver)
        return replace(ends, remarks=tuple(remarks)), inputs

    @property
    def _wants_torch(self) -> bool:
        return TORCH in (*self.added, *self.options.resolving.added)

    def _resolve(
        self, old: Path, new: Path, in_place: bool, torch: Sequence[str] = ()
    ) -> tuple[Inputs, list[Resolved]]:
        """torch is left out until its build has been chosen. A side that is no list takes it as it was given."""
        resolving, runtime = self.options.resolving, self.options.conditions.runtime
        has_lists = any(map(Inputs.is_a_list, (old, new)))
        added = [text for text in (*resolving.added, *self.added) if not (has_lists and text == TORCH)]
        resolver = Resolver(self.cache, self.progress, replace(resolving, added=(*added, *torch)))
        inputs = Inputs([old, new], resolver, runtime.name, in_place=in_place and not runtime.needs_containers)
        return inputs, inputs.as_they_are() if in_place else inputs.rebuilt()

    def _applies_to(self, given: Sequence[Resolved]) -> bool:
        return any(end.spec.format == LIST for end in given) and not any(end.lock.image for end in given)

    def _add(self, projects: Sequence[str]) -> bool:
        if projects := [name for name in dict.fromkeys(projects) if name not in self.added]:
            self.added += projects
            self.progress.say(f"The workload needs {listing(projects)}: adding that to both sides.")
        return bool(projects)

    def _import_from(self, given: Sequence[Resolved]) -> bool:
        """The script's unbound names, from the packages that the user has named or that it imports."""
        if not (self.script and (names := self.script.unbound_names)):
            return False
        sides = []
        for end in self._that_must_run(given):
            prefix, imported = build_prefix(end.lock, self.cache), self.script.needed_modules
            modules = {
                path: module
                for path, module in exports.public_modules(prefix.owners).items()
                if prefix.owners[path].name in end.named or module.partition(".")[0] in imported
            }
            sides.append(exports.offered_by(prefix.path, modules, names))
        statements = [statement for name in names if (statement := exports.import_of(name, sides))]
        self.options = self.options.with_workload(self.script.after(statements))
        return bool(statements)

    def _that_must_run(self, given: Sequence[Resolved]) -> Sequence[Resolved]:
        """That a release no longer has a name, or brings a package, may be the very failure."""
        return given[:1] if self.options.criterion.symptom_name == "failure" else given

    def _absent(self, given: Sequence[Resolved]) -> Iterator[str]:
        sides = self._that_must_run(given)
        for module in self.script.needed_modules if self.script else ():
            if (project := PROJECTS.get(module)) and not all(_has(end.lock, project, module) for end in sides):
                yield project

    def _lacking(self, problem: str, end: Resolved) -> tuple[list[str], list[str]]:
        """The projects that are certain, and the modules whose project is not."""
        declared = {pin.name for line in declared_by(end, self.cache) if (pin := pip_pin(line))}
        modules = advice.lacking_modules(problem)
        if modules and self.script:
            there = {
                found[1] for path in build_prefix(end.lock, self.cache).owners if (found := _TOP_LEVEL.match(path))
            }
            modules += [name for name in self.script.needed_modules if name not in (*there, *modules)]
        projects = {module: PROJECTS.get(module) or str(canonicalize_name(module)) for module in modules}
        certain = [name for module, name in projects.items() if module in PROJECTS or name in declared]
        if not modules:  # a library may ask in its own words, and offer a choice
            asked = {pypi_name(word) for word in advice.asked_for(problem)} & declared
            ranked = [*(name for name in PROJECTS.values() if name in asked), *sorted(asked)]
            certain = [name for name in ranked if not _has(end.lock, name, name)][:1]
        others = [module for module, name in projects.items() if name not in certain]
        return [name for name in certain if name not in self.added], others


def _has(lock: Lock, project: str, module: str) -> bool:
    """Under any of its names, such as opencv-python for opencv-python-headless."""
    wanted, versions = Requirement(project), dict[str, str]()
    for package in lock.packages.values():
        versions |= {pypi_name(package.name): package.version, **dict(package.provides)}
    kin = (project.removesuffix("-headless"), "opencv", "opencv-contrib-python") if module == "cv2" else ()
    names = versions.keys() & {wanted.name, f"{wanted.name}-cpu", f"{wanted.name}-base", *kin}
    return any(not wanted.specifier or requirement_allows(wanted, versions[name]) for name in names)
