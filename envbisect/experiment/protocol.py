"""How processes are to be run, and the blocks in which that is asked for."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from envbisect.model.lock import Lock

FEW_TURNS = 4


@dataclass(frozen=True)
class Reference:
    """The job as its user runs it: alone and never paused, until it ends or has stepped for so long."""

    seconds: float
    matched: bool = False  # the locks after the first take only as many steps as that did


@dataclass(frozen=True)
class Whole:
    """The job to its end, as one figure."""


@dataclass(frozen=True)
class Turns:
    """Each process steps until it is warm. Then they take short turns."""

    rounds: int = 10  # at most
    warm_up: float = 0.0  # seconds, at least


@dataclass(frozen=True)
class Counted:
    """All processes are timed over the same steps. With one round, none is ever paused."""

    steps: int
    skip: int = 0
    warm_up: float = 0.0  # seconds that the skipped steps last, at least
    rounds: int = 1


@dataclass(frozen=True)
class Untimed:
    """For a failure or a result: to the end, or for so many steps, or so long."""

    steps: int = 0
    seconds: float = 0.0
    # What has ended goes on to the interpreter's exit, unless it is killed. What has not may leave its loops for that.
    ending: Literal["exit", "leave", "kill"] = "exit"
    within: float = 0.0  # seconds. If it has not ended after these, nor by the timeout, it hangs.
    jump: float = 0.0  # seconds that its clocks skip at each reading, to show which of its outputs are times
    tests: tuple[str, ...] = ()  # the only ones that pytest runs, if any are named


Protocol = Reference | Whole | Turns | Counted | Untimed
_KINDS = {kind.__name__.lower(): kind for kind in (Reference, Whole, Turns, Counted, Untimed)}


def takes_turns(protocol: Protocol) -> bool:
    return isinstance(protocol, Turns | Counted) and protocol.rounds > 1


def is_matched(protocol: Protocol) -> bool:
    return isinstance(protocol, Reference) and protocol.matched


def protocol_json(protocol: Protocol) -> dict[str, Any]:
    return {"kind": type(protocol).__name__.lower(), **asdict(protocol)}


def read_protocol(data: Mapping[str, Any]) -> Protocol:
    """Journals before format 3 have one record for all kinds, or none."""
    if "kind" in data:
        given: dict[str, Any] = {name: tuple(own) if isinstance(own, list) else own for name, own in data.items()}
        known: Protocol = _KINDS[given.pop("kind")](**given)
        return known
    if data.get("plain"):
        return Untimed(data["steps"], data["seconds"], "kill")
    if data.get("traced"):
        return Reference(data["seconds"])
    if data.get("steps"):
        return Counted(data["steps"] * data["turns"], data["skip"], data["skip_seconds"], data["turns"])
    return Turns()


@dataclass(frozen=True)
class Block:
    """One fresh process of each lock, on one node. Times are compared only within a block."""

    locks: tuple[Lock, ...]
    protocol: Protocol = field(default_factory=Turns)
    inspect: bool = False  # afterwards, find out what is loaded and where the time goes
    together: bool = True  # the processes may be alive at once
    startup: bool = True  # that is timed too, so the processes start one by one
    step_limit: float | None = None  # shorter than the workload's timeout
    repeats: bool = False  # it is likely to be asked for again

    @property
    def signature(self) -> tuple[str, ...]:
        return tuple(sorted(lock.id for lock in self.locks))
