"""The one loop between asking and measuring.

A procedure is a generator. It yields requests and is sent their results, and has no other contact with the world. So
resuming a run is replaying its journal into the procedure, and a simulator drives the very code that users run.
"""

import math
import threading
import time
import typing
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from envbisect import strays
from envbisect.errors import OutOfTime, RunError, Unavailable
from envbisect.experiment.protocol import Block
from envbisect.experiment.sample import Sample
from envbisect.progress import Progress

GRACE = 15.0  # seconds, for a solve, a download or a build that is under way when the budget ends

Stage = Literal["ends", "search", "crash", "confirm", "rest", "narrow", "other"]


@dataclass(frozen=True)
class Measure:
    """Is sent the block's samples."""

    block: Block
    stage: Stage
    status: str  # what is being asked, for people
    names: Mapping[str, str]  # of the locks, by id
    standing: str = ""  # what is known so far, likewise for people
    judge: Callable[[Sample], str] = lambda _: ""  # likewise, of one that has run
    ahead: Sequence[Block] = ()  # that will be asked for next, whatever this one shows
    blocks_left: float = 0  # of its stage, with this one, where that can be told


@dataclass(frozen=True)
class Solve:
    """Work with the channels, such as making a lock. Is sent its result."""

    work: Callable[[], Any]


@dataclass(frozen=True)
class Say:
    line: str


T = TypeVar("T")
Steps = Generator[Measure | Solve | Say, Any, T]


def solve(work: Callable[[], T]) -> Steps[T]:
    result: T = yield Solve(work)
    return result


class Budget:
    """Wall time from now on, less the waits for another run."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds, self.waited, self._started = seconds or math.inf, 0.0, time.monotonic()
        self.processes = 0  # that were started within it

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started - self.waited

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Within, a helper that outlasts it is ended, and raises OutOfTime."""
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(max(0.0, self.left) + GRACE):
                if self.left <= -GRACE:
                    strays.end_helpers_in_vain()

        if self.left < threading.TIMEOUT_MAX - GRACE:
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()

    @contextmanager
    def for_at_most(self, seconds: float) -> Iterator[None]:
        whole, self.seconds = self.seconds, self.spent + min(seconds, self.left)
        try:
            yield
        finally:
            self.seconds = whole


class Session(typing.Protocol):
    progress: Progress

    @property
    def is_out_of_time(self) -> bool: ...

    def take(self, request: Measure) -> list[Sample]:
        """Raises OutOfTime."""


class Queue(Session, typing.Protocol):
    def order(self, request: Measure) -> bool:
        """Begins with it, without waiting. False if it cannot take more."""


def drive(procedure: Steps[T], session: Session) -> T:
    """Raises OutOfTime. What the procedure has found by then stays valid."""
    requests = _answered(procedure, session)
    try:
        while True:
            next(requests)
    except StopIteration as stop:
        found: T = stop.value
        return found


def drive_together(procedures: Sequence[tuple[Steps[Any], Queue]]) -> None:
    """Only for the samples. Each has a block under way while another's is waited for."""
    going = deque((_answered(procedure, queue), queue) for procedure, queue in procedures)
    while going:
        requests, queue = going.popleft()
        try:
            if not queue.order(next(requests)):
                return
        except Unavailable:
            raise
        except (StopIteration, OutOfTime, RunError):
            continue
        going.append((requests, queue))


def _answered(procedure: Steps[T], session: Session) -> Generator[Measure, None, T]:
    """It shows each request for samples before it is answered."""
    result = None
    while True:
        try:
            request = procedure.send(result)
        except StopIteration as stop:
            found: T = stop.value
            return found
        match request:
            case Measure():
                yield request
                result = session.take(request)
            case Solve():
                if session.is_out_of_time:
                    raise OutOfTime
                session.progress.doing("Choosing the next environment")
                result = request.work()
            case Say():
                result = None
                session.progress.say(request.line)
