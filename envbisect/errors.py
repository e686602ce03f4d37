"""Failures that the user can act on. The command line prints them without a traceback."""

import re

_URL_SECRET = re.compile(r"(?<=://)[^/@\s]+@|(?<=/t/)[\w-]{16,}(?=/)|(?<=[?&]token=)[^&\s]+")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from a user's file, or from a benchmark, must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def redact(text: str) -> str:
    """Hide the passwords and channel tokens that URLs may carry."""
    return _URL_SECRET.sub(lambda match: "***@" if match[0].endswith("@") else "***", text)


def excerpt(output: str, lines: int = 12) -> str:
    """The end of another program's output, indented to stand inside a message."""
    return "\n".join(f"    {line[:300]}" for line in output.strip().splitlines()[-lines:])


class EnvbisectError(Exception):
    exit_code = 1

    def __init__(self, cause: str, next_step: str) -> None:
        self.cause = redact(cause.rstrip())
        self.next_step = next_step
        super().__init__(f"{self.cause}\n{next_step}")


class RunError(EnvbisectError):
    """An environment could not be built, or the benchmark could not run."""


class Unavailable(RunError):
    """The network or the disk failed. That says nothing about an environment, so the search must not go round it."""


class BadInput(EnvbisectError):
    """A file or an option is wrong."""

    exit_code = 2
