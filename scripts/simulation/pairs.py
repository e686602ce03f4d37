"""Real pairs of conda-forge environments, with what a real probe saw them load."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from envbisect.packages.cache import Cache
from envbisect.packages.catalog import ChannelCatalog
from envbisect.packages.changes import ChangeGraph, Keys
from envbisect.packages.conda_solver import CondaSolver, channel_urls, host_platform
from envbisect.packages.lock import Key, Lock

DATA = Path(__file__).with_name("data")
CHANNELS = channel_urls(["conda-forge"], DATA)


@cache
def catalog() -> ChannelCatalog:
    return ChannelCatalog(CondaSolver(Cache.default()), CHANNELS, Cache.default())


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
