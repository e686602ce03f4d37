"""How processes are to be timed, and the blocks in which that is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from envbisect.model.lock import Lock

BURST_SECONDS = 0.1


@dataclass(frozen=True)
class Protocol:
    """A process takes its first step, warms up, and then takes its turns. Each sample says which protocol it met."""

    turns: int = 10  # at most
    seconds: float = BURST_SECONDS  # of a turn, at least
    steps: int = 0  # of a turn, at least. With these, all processes take the same steps, and `skip` is the warm-up.
    skip: int = 0
    skip_seconds: float = 0.0  # that the skipped steps last, at least
    lead: int = 0  # steps at the start of each turn that do not count
    together: bool = True  # else each process runs to its end before the next one starts
    brief: bool = False  # the processes warm up in turns, and the end of that counts
    uneven: bool = False  # steps are known to scatter, so that a slow one is no sign of a warm-up
    traced: bool = False  # there is no warm-up, and the course of the one turn is kept
    at_most: float = 0.0  # seconds, after which a traced turn ends with steps left. The slow lock then comes first.
    overlaps: bool = False  # the second lock's traced turn may go on beside the start of the first's
    step_limit: float | None = None  # shorter than the workload's timeout
    inspect: bool = False  # afterwards, find out what is loaded and where the time goes
    plain: bool = False  # it only runs, for `steps` or `seconds`. Nothing is timed, so `together` means at once.
    startup: bool = True  # that is timed too, so the processes start one by one

    @cached_property
    def method(self) -> "Protocol":
        """Without what cannot change the compared figure. Only samples of one method share an interval."""
        return replace(self, inspect=False, startup=True)

    def counting(self, skip: int, steps: int, turns: int, lead: int = 0) -> "Protocol":
        """Times about `steps` steps after the first `skip`, in at most `turns` parts."""
        turns = max(1, min(turns, steps // 2))
        return replace(self, turns=turns, seconds=0.0, steps=-(-steps // turns), skip=skip, lead=lead)

    def uninterrupted(self, skip: int, steps: int) -> "Protocol":
        return replace(self.counting(skip, steps, 1), together=False)

    def watching(self, steps: int, seconds: float = 0.0) -> "Protocol":
        return replace(self.uninterrupted(0, steps), seconds=seconds, traced=True)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Protocol":
        return cls(**{known.name: data[known.name] for known in fields(cls) if known.name in data})


@dataclass(frozen=True)
class Block:
    """One fresh process of each lock, on one node. Times are compared only within a block."""

    locks: tuple[Lock, ...]
    protocol: Protocol = Protocol()
    repeats: bool = False  # it is likely to be asked for again

    @property
    def signature(self) -> tuple[str, ...]:
        return tuple(sorted(lock.id for lock in self.locks))
