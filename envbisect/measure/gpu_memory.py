"""GPU memory as a budget. A process that lacks room for cuDNN's workspace does not fail: it gets slower."""

from collections.abc import Collection, Mapping, Sequence

import psutil

from envbisect.measure.telemetry import Telemetry

HEADROOM = 1.1
LEAST_CONTEXT_BYTES = 100e6


class GpuUse:
    """What one process and its children take of each GPU while no other of ours runs, by UUID. That includes the
    context, and what a library keeps in reserve."""

    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry, self._most_free, self._others = telemetry, telemetry.free(), telemetry.holders()
        self.taken = dict.fromkeys(self._most_free, 0)

    def look(self, family: Collection[int], rooms: Mapping[str, int] = {}) -> None:
        """`rooms` is the least that the process itself has found free."""
        holders = self._telemetry.holders()
        for uuid, free in self._telemetry.free().items():
            most = self._most_free[uuid] = max(self._most_free[uuid], free)  # an earlier one may be slow to let go
            listed = holders.get(uuid, {})
            # From within a container, NVML may give the host's ids.
            new = listed.keys() - self._others.get(uuid, {})
            own = [listed[pid] for pid in listed if pid in family or (pid in new and not psutil.pid_exists(pid))]
            now = sum(filter(None, own)) if listed and None not in own else most - free
            self.taken[uuid] = max(self.taken[uuid], now, most - rooms.get(uuid, most))

    @property
    def gpus(self) -> list[str]:
        return [uuid for uuid, taken in self.taken.items() if taken >= LEAST_CONTEXT_BYTES]


def groups_that_fit(needs: Sequence[float], free: float) -> list[list[int]] | None:
    """Of the indices, in their order. None unless any two fit together."""
    if len(needs) > 1 and sum(sorted(needs)[-2:]) * HEADROOM > free:
        return None
    groups: list[list[int]] = [[]]
    for index, need in enumerate(needs):
        if groups[-1] and (need + sum(needs[member] for member in groups[-1])) * HEADROOM > free:
            groups.append([])
        groups[-1].append(index)
    return groups
