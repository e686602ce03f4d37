"""The ways to make an environment of a commit: its Python files over a release, or a build in the release's place."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from envbisect.experiment.driver import Say, Steps
from envbisect.explain.commits.released import Released
from envbisect.model.commits import SECONDS_TO_COMPILE, Commit, How, is_compiled, steers_a_build, suffix_of
from envbisect.model.lock import Lock, Package, digest
from envbisect.search.commits import LIKELY, UNLIKELY
from envbisect.store.commit_builds import toolchain

IN_A_TRACEBACK = 4.0  # beside 1 for a file whose functions the workload calls
_NOT_BUILT = re.compile(r"(^|/)(tests?|docs?|examples?|benchmarks?|third_party|vendor)/")


@dataclass(frozen=True)
class Leads:
    """Paths within site-packages."""

    read: Set[str] = frozenset()
    called: Set[str] = frozenset()  # of those, the ones whose functions run after the imports
    tracebacks: str = ""

    def weight(self, paths: Iterable[str]) -> float:
        def of(path: str) -> float:
            if f"/{path}" in self.tracebacks:
                return IN_A_TRACEBACK
            return 1.0 if path in self.called or not path.endswith(".py") else LIKELY

        return max((of(path) for path in paths if path in self.read), default=0.0)


@dataclass
class _Way:
    released: Released
    leads: Leads
    names: dict[str, str]  # of locks, by id; its own join them
    _locks: dict[str, Lock] = field(default_factory=dict, init=False)

    @property
    def release(self) -> Lock:
        return self.released.lock

    def _installed(self, commit: Commit) -> list[str]:
        return [rest for path in commit.files for _, rest in self.released.places_of(path) if not is_compiled(rest)]

    def _with(self, sha: str, how: How, content: str, details: Mapping[str, Any], name: str) -> Lock:
        package, repository = self.released.package, self.released.repository
        details = {"release": list(package.key), "clone": repository.name, **details}
        source = Package("source", package.name, sha, how, repository.url, content, details=details)
        lock = replace(self.release, packages={**self.release.packages, source.key: source})
        self.names.setdefault(lock.id, f"{package.name} {sha[:9]} {name}")
        return lock


@dataclass
class Overlay(_Way):
    tag: str  # the commit of its release
    ends: tuple[str, str]
    is_exact: bool
    how: How = field(default="overlay", init=False)
    only_steers: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._of_the_tag = self.released.at(self.tag)
        good, bad = map(self.released.at, self.ends)
        self._moving = {path for path, _ in good.items() ^ bad.items()}

    def begin(self) -> Steps[None]:
        yield from ()

    def lock(self, sha: str) -> Lock:
        if sha not in self._locks:
            self._locks[sha] = self._laid(sha)
        return self._locks[sha]

    def _laid(self, sha: str) -> Lock:
        """What packaging has made of a file stays, such as a version number or a patch. But not in one that changes
        between the ends, or the last commit that touches it would be blamed for the patch."""
        released, own = self.released, self.released.at(sha)
        changed = self._moving.union(path for path, _ in own.items() ^ self._of_the_tag.items())
        laid = {path: own.get(path, "") for path in sorted(changed) if not released.has(path, own.get(path, ""))}
        if not laid and sha == self.tag:
            return self.release
        if blobs := set(filter(None, laid.values())):
            released.repository.download([sha], blobs)
        files = {released.site + path: blob for path, blob in laid.items()}
        return self._with(sha, "overlay", digest(files), {"files": files}, f"over {released.package.version}")

    def weight(self, commit: Commit) -> float:
        return max(self.leads.weight(paths), UNLIKELY) if (paths := self._installed(commit)) else 0.0


@dataclass
class Build(_Way):
    indexes: Sequence[str]  # lines of a requirements file
    seconds: float  # that one from nothing may take
    is_incremental: bool
    is_exact: bool
    how: How = field(default="build", init=False)

    def __post_init__(self) -> None:
        self.only_steers = not self.is_exact

    def begin(self) -> Steps[None]:
        took = "under a minute" if self.seconds < 40 else f"roughly {self.seconds / 60:.0f} min"
        which = "The first" if self.is_incremental else "Each"
        yield Say(f"Building commits of {self.released.package.name}. {which} will take {took}.")

    def lock(self, sha: str) -> Lock:
        if sha not in self._locks:
            self._locks[sha] = self._built(sha)
        return self._locks[sha]

    def _built(self, sha: str) -> Lock:
        released, repository = self.released, self.released.repository
        repository.download([sha])
        day = datetime.fromisoformat(repository.commit(sha).date) + timedelta(days=1)
        details = {
            "distributions": [released.package.name, *dict(released.package.provides)],
            "folder": released.project_folder(sha),
            "day": day.isoformat(),
            "indexes": list(self.indexes),
            "is_incremental": self.is_incremental,
        }
        content = digest(sha, details["folder"], toolchain(), self.is_incremental)
        return self._with(sha, "build", content, details, "built" if self.is_exact else "rebuilt")

    def weight(self, commit: Commit) -> float:
        sources = (path for path in commit.files if not _NOT_BUILT.search(path))
        is_built = any(is_compiled(path) or steers_a_build(path) for path in sources)
        return max(self.leads.weight(self._installed(commit)), 1.0 if is_built else UNLIKELY)


def seconds_to_build(paths: Collection[str]) -> float:
    """Of a tree with these. Only a guess: a partial clone does not know their sizes. setuptools uses one core."""
    work = sum(SECONDS_TO_COMPILE.get(suffix_of(path), 0.0) for path in paths if not _NOT_BUILT.search(path))
    is_parallel = any(os.path.basename(path) in ("meson.build", "CMakeLists.txt", "Cargo.toml") for path in paths)
    return work / len(os.sched_getaffinity(0)) if is_parallel else work
