"""Progress on stderr: a few live lines on a terminal, plain lines elsewhere.

It gives the time left of a stage whose length is known. That of the whole run depends on what the samples show.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from envbisect.errors import printable
from envbisect.masking import masked
from envbisect.progress import Progress

_REDRAWS_A_SECOND = 2  # drawing takes time from the benchmark
LEAST_TOLD = 10  # seconds


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(int(seconds), 60))


class _Lines(Progress):
    def __init__(self, console: Console) -> None:
        self.console, self._started = console, time.monotonic()
        self.stage = self.standing = ""
        self._ends_at = 0.0

    @property
    def so_far(self) -> str:
        now = time.monotonic()
        left = f"about {_clock(self._ends_at - now)} more for this stage" if self._ends_at - now >= LEAST_TOLD else ""
        return ", ".join(filter(None, [f"{_clock(now - self._started)} spent", left, self.standing]))

    def say(self, line: str) -> None:
        self.console.print(Text(printable(masked(line))), soft_wrap=True)

    def doing(self, activity: str) -> None:
        # The line that follows a measurement already says what was timed.
        if not activity.startswith(("Timing", "Choosing")):
            self.say(f"  {activity}" if self.stage else activity)

    def measured(self, line: str) -> None:
        self.say(f"  {line}")

    def outlook(self, stage: str, standing: str = "", seconds_left: float = 0.0) -> None:
        is_new, self.stage, self.standing = stage != self.stage, stage, standing
        self._ends_at = time.monotonic() + seconds_left
        if is_new:
            self._announce_stage()

    def _announce_stage(self) -> None:
        self.say(f"{self.stage} ({self.so_far})")


class _Live(_Lines):
    """What it shows of the blocks goes away again, so that the answer stays in sight."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self.activity = self.latest = ""
        self._spinner = Spinner("dots", style="green")

    def start(self) -> None:
        """A new one each time: one that is started again first wipes as many lines as it last drew."""
        self._live = Live(
            console=self.console, get_renderable=self._drawn, refresh_per_second=_REDRAWS_A_SECOND, transient=True
        )
        self._live.start(refresh=True)

    def stop(self) -> None:
        self._live.stop()

    def _drawn(self) -> Group:
        def line(text: str, style: str = "") -> Text:
            return Text(printable(masked(text)), style, no_wrap=True, overflow="ellipsis")

        self._spinner.text = line(self.stage or self.activity or "Working")
        below = [self.so_far, self.activity * bool(self.stage), self.latest and f"Last: {self.latest}"]
        return Group(self._spinner, *(line(f"  {text}", "dim" * bool(n)) for n, text in enumerate(below) if text))

    def doing(self, activity: str) -> None:
        self.activity = activity

    def measured(self, line: str) -> None:
        self.latest = line

    def _announce_stage(self) -> None:
        pass

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        self.stage = self.standing = self.activity = self.latest = ""
        yield
        self.start()


@contextmanager
def live_progress(keeps_lines: bool = False) -> Iterator[Progress]:
    console = Console(stderr=True)
    if console.is_terminal and not (console.is_dumb_terminal or keeps_lines):
        (progress := _Live(console)).start()
        try:
            yield progress
        finally:
            progress.stop()
    else:
        yield _Lines(console)
