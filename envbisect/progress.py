"""How the library tells a front end what it is doing."""

from contextlib import AbstractContextManager, nullcontext


class Progress:
    """Ignores everything; front ends override what they show."""

    def say(self, line: str) -> None:
        """Something happened that is worth keeping on the screen."""

    def doing(self, activity: str) -> None:
        """Work has begun that may take a while."""

    def outlook(self, stage: str, seconds_left: float | None) -> None:
        """Where the search stands, and how long it is likely to go on."""

    def paused(self) -> AbstractContextManager[None]:
        """For writing to standard output."""
        return nullcontext()
