"""--dry-run: what a bisection would build and download, from metadata alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from envbisect.commands.bisect.ends import Ends
from envbisect.experiment.evidence import Pair
from envbisect.measure import preflight
from envbisect.measure.device import Device
from envbisect.model.cuda_stack import AXES, Axis, axis_of, stack_of
from envbisect.model.lock import Lock
from envbisect.search.midpoints.between import Between
from envbisect.search.midpoints.stacks import Mix, mixes, moved_axes, with_mix
from envbisect.search.midpoints.swaps import swap_offers
from envbisect.search.options import SearchOptions
from envbisect.search.prior import Prior
from envbisect.store.cache import Cache
from envbisect.store.prefix import downloads

Making = Literal["end", "subset", "bridge", "forced", "forced, unsupported"]
_BEST_FIRST: list[Making] = ["end", "subset", "bridge", "forced", "forced, unsupported"]
_BESIDE_THE_HALVINGS = 5  # the ends, the confirmation, and a release or two


@dataclass(frozen=True)
class Planned:
    name: str
    kind: Making
    lock: Lock
    download: int = 0  # bytes, beyond the cache and the environments listed before it


@dataclass(frozen=True)
class Plan:
    ends: Ends
    environments: list[Planned]
    # For each axis that changes, the names of two environments that differ in no other axis; None if there are none.
    alone: dict[Axis, tuple[str, str] | None]
    likely_environments: int
    obstacles: list[preflight.Obstacle]
    device: Device


def plan(ends: Ends, options: SearchOptions, narrow: bool, device: Device, cache: Cache) -> Plan:
    pair = Pair(ends.old.lock, ends.new.lock)
    axes = moved_axes(pair)
    found = {frozenset(axes): Planned("new", "end", pair.slow), frozenset(): Planned("old", "end", pair.fast)}
    found |= dict(_Hybrids(ends, options, narrow).with_mixes())
    edges = {axis: _best_edge(found, axis) for axis in axes}
    needed = [Planned("old", "end", pair.fast), Planned("new", "end", pair.slow)]
    needed += [planned for edge in edges.values() for planned in edge or () if planned.kind != "end"]
    counted: dict[str, int] = {}
    environments = []
    for planned in dict.fromkeys(needed):
        before = sum(counted.values())
        counted |= downloads(planned.lock, cache)
        environments.append(Planned(planned.name, planned.kind, planned.lock, sum(counted.values()) - before))
    groups = len(ends.graph.groups)
    return Plan(
        ends,
        environments,
        {axis: edge and (edge[0].name, edge[1].name) for axis, edge in edges.items()},
        math.ceil(math.log2(groups)) + _BESIDE_THE_HALVINGS if groups else 0,
        preflight.obstacles({end.label: end.lock for end in (ends.old, ends.new)}, device),
        device,
    )


def _best_edge(found: dict[frozenset[Axis], Planned], axis: Axis) -> tuple[Planned, Planned] | None:
    edges = [(found[moved], found[moved | {axis}]) for moved in found if axis not in moved and moved | {axis} in found]

    edges = [edge for edge in edges if axis in moved_axes(Pair(edge[0].lock, edge[1].lock))]

    def flaws(edge: tuple[Planned, Planned]) -> tuple[int, list[int]]:
        ranks = sorted((_BEST_FIRST.index(planned.kind) for planned in edge), reverse=True)
        return len(moved_axes(Pair(edge[0].lock, edge[1].lock))), ranks

    return min(edges, key=flaws, default=None)


class _Hybrids:
    """Asks the search's own sources of midpoints, as if the benchmark had loaded the three axes."""

    def __init__(self, ends: Ends, options: SearchOptions, narrow: bool) -> None:
        self.graph, self.pair = ends.graph, Pair(ends.old.lock, ends.new.lock)
        stack = frozenset(key for lock in self.pair for key in lock.packages if axis_of(key))
        self.catalog = ends.catalog if narrow else None
        self.between = Between(self.pair, Prior(loaded=stack), options, self.graph.changes, {})

    def with_mixes(self) -> Iterator[tuple[frozenset[Axis], Planned]]:
        for mix in mixes(self.pair):
            name = "old + " + ", ".join(title for axis, title in AXES.items() if axis in mix.moved)
            fitting = (
                Planned(name, kind, lock) for kind, lock in self._candidates(mix) if lock and mix.is_met_by(lock)
            )
            if planned := next(fitting, None):
                yield mix.moved, planned

    def _candidates(self, mix: Mix) -> Iterator[tuple[Making, Lock | None]]:
        parts = (stack_of(self.pair.slow).parts.get(axis) for axis in mix.moved)
        yield "subset", self.graph.hybrid(self.graph.with_needs(p.package.key for p in parts if p and p.package))
        yield "bridge", with_mix(self.between, self.catalog, mix) if self.catalog else None
        for swap in filter(None, (offer.swap for offer in swap_offers(self.between))):
            yield "forced, unsupported" if swap.is_older else "forced", swap.lock
