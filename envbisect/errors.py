"""Failures that the user can act on. The command line prints them without a traceback."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
_TOKEN = re.compile(r"(?<=/t/)[\w-]{16,}(?=/)")
_IN_QUERY = re.compile(r"""(?i)([?&][\w-]{0,20}(?:token|sig|key|secret|pass|auth|credential)[\w-]{0,20}=)[^&\s"'#]+""")
_SECRET_NAME = re.compile(r"(?i)secret|passw|credential|(token|auth|(^|[_-]|api)key|(^|_)pat)([_-]|$)")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text from a user's file, or from a benchmark, must not steer the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def redact(text: str) -> str:
    """Hide the passwords and channel tokens that URLs may carry."""
    return _IN_QUERY.sub(r"\1***", _TOKEN.sub("***", _LOGIN.sub("***@", text)))


def redact_all(value: Any) -> Any:
    """Every string in what will become JSON. Redacting the JSON's text could take a backslash from a quote."""
    if isinstance(value, Mapping):
        return {redact(key): redact_all(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(redact_all, value))
    return redact(value) if isinstance(value, str) else value


def is_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def quoted(line: str) -> str:
    """The start of a line of the user's. Cut first, a password would lose the @ by which it is found."""
    return f"'{redact(line[:10_000])[:80]}'"


def listing(names: Iterable[object], most: int = 8) -> str:
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def excerpt(output: str, lines: int = 12) -> str:
    """The end of another program's output, indented to stand inside a message."""
    return "\n".join(f"    {line[:300]}" for line in redact(output).strip().splitlines()[-lines:])


class EnvbisectError(Exception):
    exit_code = 1

    def __init__(self, cause: str, next_step: str) -> None:
        self.cause = redact(cause.rstrip())
        self.next_step = next_step
        super().__init__(f"{self.cause}\n{next_step}")

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.cause, self.next_step)


class RunError(EnvbisectError):
    """An environment could not be built, or the benchmark could not run."""


class Unavailable(RunError):
    """The network or the disk failed. That says nothing about an environment, so the search must not go round it."""


class BadInput(EnvbisectError):
    """A file or an option is wrong."""

    exit_code = 2


class BadOption(BadInput):
    """An option does not fit the environments. No way round an environment that cannot be had may hide that."""
