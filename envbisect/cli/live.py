"""Progress on stderr: a live line on a terminal, plain lines elsewhere."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.status import Status
from rich.text import Text

from envbisect.errors import printable
from envbisect.masking import masked
from envbisect.progress import Progress

_REDRAWS_A_SECOND = 2  # drawing takes time from the benchmark


class _Lines(Progress):
    def __init__(self, console: Console) -> None:
        self.console = console
        self.stage = self.estimate = ""
        self._announced = ""

    def say(self, line: str) -> None:
        self.console.print(Text(printable(masked(line))), soft_wrap=True)

    def doing(self, activity: str) -> None:
        # The line that follows a measurement already says what was timed.
        if not activity.startswith(("Timing", "Choosing")):
            self.say(f"  {activity}" if self.stage else activity)

    def outlook(self, stage: str, seconds_left: float | None) -> None:
        self.stage = stage
        self.estimate = "" if seconds_left is None else f" (about {math.ceil(seconds_left / 60)} min to go)"
        if stage != self._announced:
            self.say(stage + self.estimate)
            self._announced = stage


class _Live(_Lines):
    def __init__(self, console: Console, status: Status) -> None:
        super().__init__(console)
        self.status = status

    def doing(self, activity: str) -> None:
        self.status.update(Text(printable(activity + self.estimate), no_wrap=True, overflow="ellipsis"))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.status.stop()
        yield
        self.status.start()


@contextmanager
def live_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    if console.is_terminal and not console.is_dumb_terminal:
        with console.status("", refresh_per_second=_REDRAWS_A_SECOND) as status:
            yield _Live(console, status)
    else:
        yield _Lines(console)
