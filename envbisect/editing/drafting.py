"""Makes a fix in a copy of new's files, in one way after another, until what is read back is what was tested."""

import os
from collections.abc import Sequence
from dataclasses import replace

from envbisect.editing.by_hand import is_a_requirement, step_for
from envbisect.editing.copy import Copy, shown
from envbisect.editing.draft import Draft, NotTried, Wanted
from envbisect.editing.formats import ways_for
from envbisect.editing.holds import Hold, holds_of
from envbisect.editing.job import Job, Way
from envbisect.editing.patches import patch_of
from envbisect.editing.programs import Programs
from envbisect.errors import EnvbisectError, listing
from envbisect.inputs.git import Commit
from envbisect.inputs.read import read_text
from envbisect.inputs.spec import EnvironmentSpec, Origin
from envbisect.inputs.text import Text, read_bytes
from envbisect.model.changes import changes_between, variant
from envbisect.model.lock import PYTHON, Lock
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolved, Resolver

_LONGEST_LABEL = 24


def drafted(new: Resolved, wanted: Sequence[Wanted], tested: Lock, resolver: Resolver) -> Draft:
    """`tested` is new with the wanted packages, and whatever had to move for them."""
    return _Drafter(new, list(holds_of(wanted, new.lock, tested)), tested, resolver).best()


class _Drafter:
    def __init__(self, new: Resolved, holds: Sequence[Hold], tested: Lock, resolver: Resolver) -> None:
        self.new, self.spec, self.tested, self.resolver = new, new.spec, tested, resolver
        self.wanted = [hold for hold in holds if hold.is_wanted]
        self.holds = tuple(hold for hold in holds if is_a_requirement(hold, new.spec))
        self.beside = [hold for hold in self.wanted if hold not in self.holds]
        self.python = tested.packages[PYTHON].version if PYTHON in tested.packages else ""
        self.programs = Programs(resolver.cache, tested, [project.folder for project in new.spec.projects])
        self.label = new.label if len(new.label) <= _LONGEST_LABEL and "=" not in new.label else "the new file"

    def best(self) -> Draft:
        """Of those that give the wanted packages, the first that moves the fewest others."""
        drafts = []
        try:
            for way in ways_for(self._job()):
                drafts.append(draft := self._made(way))
                if draft.lock and not self._astray(draft.lock):
                    break
        except (NotTried, EnvbisectError, OSError, UnicodeError) as reason:
            drafts.append(self._by_hand(_told(reason)))
        tried = [(self._astray(draft.lock), draft) for draft in drafts if draft.lock]
        return min(tried, key=lambda found: found[0])[1] if tried else drafts[0]

    def _by_hand(self, why: str) -> Draft:
        return Draft([step_for(hold, self.spec, self.label) for hold in self.wanted], why_untried=why)

    def _job(self) -> Job:
        """With a fresh copy."""
        origin = self.spec.origin
        if origin is None or self.new.lock.image or not (origin.revision or os.path.isfile(origin.path)):
            raise NotTried(f"{self.new.label} is no file that an environment is installed from.")
        copy = Copy(Commit(origin.path, origin.revision).fetch if origin.revision else read_bytes, self.programs)
        if self.beside:
            copy.give_up(f"No line of {self.new.label} can set {listing(hold.name for hold in self.beside)}.")
        if self.spec.goes_back:
            copy.give_up(f"{shown(origin.path)} was read as of a date, which no installer would do.")
        spec = replace(self._read(copy, origin), origin=origin)
        self._require_the_real(copy)
        return Job(copy, origin.path, spec, self.holds, self.python, self.tested.platform)

    def _made(self, way: Way) -> Draft:
        way(job := self._job())
        copy = job.copy
        steps = [*copy.steps, *(step_for(hold, self.spec, self.label) for hold in self.beside)]
        self._require_the_real(copy)
        try:
            if not copy.why_untried and job.spec.origin:
                lock = self._read_back(job.spec, self._read(copy, job.spec.origin))
                return Draft(
                    steps, copy.edited, lock, patch=patch_of(copy.edited), notes=[*self.programs.notes, *copy.notes]
                )
        except (NotTried, EnvbisectError) as reason:
            copy.give_up(_told(reason))
        return Draft(steps, why_untried=copy.why_untried) if steps else self._by_hand(copy.why_untried)

    def _require_the_real(self, copy: Copy) -> None:
        """A git revision will do while its files are those of the work tree."""
        for path in copy.unlike_the_real():
            copy.give_up(f"{shown(path)} is no longer as it was in {self.new.label}.")

    def _read(self, copy: Copy, origin: Origin) -> EnvironmentSpec:
        return read_text(Text.read(origin.path, copy.fetch, shown(origin.path)), self.tested.platform, origin.names)

    def _read_back(self, before: EnvironmentSpec, spec: EnvironmentSpec) -> Lock:
        """With the Python and the project that new has shared with old."""
        if (lost := _indexes(before) - _indexes(spec)) and all(h.package and not h.url for h in self.holds):
            raise NotTried(f"Its tool, as it is set up here, would no longer lock from {listing(sorted(lost))}.")
        if not spec.projects:
            spec = replace(spec, projects=self.spec.projects, folders=self.spec.folders)
        options = replace(self.resolver.options, python=self.python)
        resolver = Resolver(self.resolver.cache, Progress(), options)
        resolver.solver = self.resolver.solver
        (found,) = resolver.resolve(spec)
        known = {(own.pin.manager, own.pin.name) for own in self.new.relaxations}
        if unmet := [own.pin.text for own in found.relaxations if (own.pin.manager, own.pin.name) not in known]:
            raise NotTried(f"With these changes, {spec.label} cannot have {listing(unmet)}.")
        if missed := [hold.name for hold in self.wanted if not hold.is_in(found.lock)]:
            raise NotTried(f"With these changes, {spec.label} does not give the tested {listing(missed)}.")
        return Lock(found.lock.packages, self.tested.platform, self.tested.base)

    def _astray(self, lock: Lock) -> int:
        """Another build of a release is not worth a tighter pin."""
        sides = [change.sides for change in changes_between(self.tested, lock).values()]
        return len([pair for pair in sides if len(pair) < 2 or len({(p.version, variant(p)) for p in pair}) > 1])


def _indexes(spec: EnvironmentSpec) -> set[str]:
    return {line.partition(" ")[2].rstrip("/") for line in spec.pip_options if "index-url" in line}


def _told(reason: Exception) -> str:
    return reason.cause if isinstance(reason, EnvbisectError) else str(reason)
