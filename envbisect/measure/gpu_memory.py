"""GPU memory as a budget. A process that lacks room for cuDNN's workspace does not fail: it gets slower."""

from collections.abc import Callable, Mapping, Sequence

HEADROOM = 1.1
LEAST_CONTEXT_BYTES = 100e6

Free = Callable[[], Mapping[str, int]]  # bytes, by UUID


class GpuUse:
    """What one process takes of each GPU while it is alone, with its context and what it keeps in reserve."""

    def __init__(self, free: Free) -> None:
        self._free, self._most = free, dict(free())
        self.taken = dict.fromkeys(self._most, 0)

    def look(self, rooms: Mapping[str, int] = {}) -> None:
        """`rooms` is the least that the process itself has found free."""
        for uuid, free in self._free().items():
            self._most[uuid] = max(self._most[uuid], free)  # an earlier process may have been slow to let go
            self.taken[uuid] = max(self.taken[uuid], self._most[uuid] - min(free, rooms.get(uuid, free)))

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
