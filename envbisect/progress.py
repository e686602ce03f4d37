"""How the library tells a front end what it is doing."""

from contextlib import AbstractContextManager, nullcontext


class Progress:
    """Ignores everything; front ends override what they show."""

    def say(self, line: str) -> None:
        """Something happened that is worth keeping on the screen."""

    def doing(self, activity: str) -> None:
        """Work has begun that may take a while."""

    def measured(self, line: str) -> None:
        """The figures of one block."""

    def outlook(self, stage: str, standing: str = "", seconds_left: float = 0.0) -> None:
        """What is being asked, what is known so far, and how long that stage should still take, if it can be told."""

    def paused(self) -> AbstractContextManager[None]:
        """For writing to standard output."""
        return nullcontext()
