"""Failures that the user can act on. The command line prints them without a traceback."""

import re
from collections.abc import Iterable, Mapping

from envbisect.masking import masked

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from a user's file, or from a benchmark, must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def quoted(line: str) -> str:
    """The start of a line of the user's. Cut first, a password would lose the @ by which it is found."""
    return f"'{masked(line[:10_000])[:80]}'"


def listing(names: Iterable[object], most: int = 8) -> str:
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def excerpt(output: str, lines: int = 12) -> str:
    """The end of another program's output, indented to stand inside a message."""
    return "\n".join(f"    {line[:300]}" for line in masked(output).strip().splitlines()[-lines:])


class OutOfTime(Exception):
    """The budget has ended. It is no failure."""


class EnvbisectError(Exception):
    exit_code = 1

    def __init__(self, cause: str, next_step: str) -> None:
        self.cause = masked(cause.rstrip())
        self.next_step = next_step
        super().__init__(f"{self.cause}\n{next_step}")

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.cause, self.next_step)


class RunError(EnvbisectError):
    """An environment could not be built, or the benchmark could not run."""


class EndFails(RunError):
    """The workload fails in one of the user's own two environments."""


class OldFails(EndFails):
    """And in new too, in another way."""


class BothFail(OldFails):
    """In the same way."""


class OnlyOldFails(OldFails):
    pass


class NewFails(EndFails):
    """The workload runs in old alone, which can be bisected itself."""


class Unfinished(EnvbisectError):
    """The budget ended before anything could be said."""

    exit_code = 4


class Unavailable(RunError):
    """The network or the disk failed. That says nothing about an environment, so the search must not go round it."""


class BadInput(EnvbisectError):
    """A file or an option is wrong."""

    exit_code = 2


class NoSuchRelease(BadInput):
    def __init__(self, cause: str, next_step: str, instead: Mapping[str, str] | None = None) -> None:
        """`instead` has the nearest pin that can be met, by the one that cannot."""
        super().__init__(cause, next_step)
        self.instead = instead or {}


class BadOption(BadInput):
    """An option does not fit the environments. No way round an environment that cannot be had may hide that."""


def in_one_line(error: EnvbisectError) -> str:
    return " ".join(error.cause.split())
