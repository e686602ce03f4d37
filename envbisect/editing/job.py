"""What each format's editor is given."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from envbisect.editing.copy import Copy, shown
from envbisect.editing.draft import NotTried
from envbisect.editing.holds import Hold
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.lock import Manager


@dataclass(frozen=True)
class Job:
    copy: Copy
    path: Path  # new's file
    spec: EnvironmentSpec  # as it was read from there
    holds: tuple[Hold, ...]
    python: str  # the tested one
    platform: str

    def of(self, manager: Manager) -> list[Hold]:
        return [hold for hold in self.holds if hold.key.manager == manager]

    def lacking(self, manager: Manager, named: set[Hold]) -> Iterator[Hold]:
        """Those that need a requirement of their own, since none names them."""
        return (hold for hold in self.of(manager) if hold.is_wanted and hold.package and hold not in named)

    def with_holds(self, change: Callable[[Hold], Hold]) -> "Job":
        return replace(self, holds=tuple(map(change, self.holds)))

    def require_name(self, name: str) -> None:
        if self.path.name != name:
            raise NotTried(f"{shown(self.path)} is not named {name}, so its tool would not use it.")


Way = Callable[[Job], None]  # of making a fix: it edits the copy, and runs programs there


def exactly(way: Way) -> Way:
    """For a file with no lock, whose range may allow more than the tested release."""
    return lambda job: way(job.with_holds(Hold.exactly))


def then_locking(edit: Way, lock: Way) -> tuple[Way, Way]:
    """For a tool that keeps what its lock has, and cannot be told which release to take within a range."""

    def plainly(job: Job) -> None:
        edit(job)
        lock(job)

    def by_way_of_pins(job: Job) -> None:
        plainly(job.with_holds(lambda hold: replace(hold, is_wanted=True, allowed="") if hold.package else hold))
        undone = " ".join(map(shown, job.copy.undo(but=job.path)))
        job.copy.steps.append(("Those pins only lead the lock to what was tested. Keep it, and undo them in:", undone))
        plainly(job)

    return plainly, by_way_of_pins
