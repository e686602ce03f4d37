"""Real pairs of conda-forge environments, with what a real probe saw them load."""

import copy
import json
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.changes import Change, ChangeGraph, Keys
from envbisect.model.lock import Key, Lock, Package, digest
from envbisect.resolve.catalog import ChannelCatalog
from envbisect.resolve.channels import channel_urls
from envbisect.resolve.conda_solver import CondaSolver, host_platform
from envbisect.resolve.wheel_catalog import WheelCatalog
from envbisect.store.cache import Cache, write_atomically

DATA = Path(__file__).with_name("data")
CHANNELS = channel_urls(["conda-forge"], DATA)


class RememberingCatalog(ChannelCatalog):
    """Keeps its answers in the cache's `simulation` folder, for the other workers and the next run. Delete that folder
    when the channel or the catalog has changed."""

    withdrawn: Set[tuple[Key, str]] = frozenset()

    def builds(self, change: Change) -> Sequence[Package]:
        return [build for build in super().builds(change) if (build.key, build.version) not in self.withdrawn]

    def _nearest(self, specs: list[str], near: Lock, keep: Sequence[Key]) -> Lock | None:
        file = self.cache.folder("simulation") / digest(specs, near.id, keep)
        if not file.exists():
            lock = super()._nearest(specs, near, keep)
            write_atomically(file, json.dumps(lock and lock.to_json()).encode())
            return lock
        saved = json.loads(file.read_text())
        return Lock.of(map(_one_of_each, map(Package.from_json, saved["packages"])), near.platform) if saved else None


@cache
def _one_of_each(package: Package) -> Package:
    return package


@cache
def catalog() -> RememberingCatalog:
    no_wheels = WheelCatalog([EnvironmentSpec("no index", DATA, pip_options=("--no-index",))], Cache.default())
    return RememberingCatalog(CondaSolver(Cache.default()), CHANNELS, Cache.default(), no_wheels)


def without_releases(withdrawn: Set[tuple[Key, str]]) -> ChannelCatalog:
    lacking = copy.copy(catalog())
    lacking.withdrawn = withdrawn
    return lacking


@dataclass(frozen=True)
class RealPair:
    old: Lock
    new: Lock
    loaded: tuple[Key, ...]

    @cached_property
    def graph(self) -> ChangeGraph:
        return ChangeGraph(self.old, self.new)

    @cached_property
    def group_of(self) -> dict[Key, Keys]:
        return {key: group for group in self.graph.groups for key in group}


def locks_of(recording: dict[str, str]) -> list[Lock]:
    solver = catalog().solver
    return [Lock.of(solver.solve(CHANNELS, recording[side].split()), host_platform()) for side in ("old", "new")]


@cache
def real_pair(name: str) -> RealPair:
    recording = json.loads((DATA / f"pair-{name}.json").read_text())
    old, new = locks_of(recording)
    return RealPair(old, new, tuple(Key("conda", package) for package in recording["loaded"].split()))
