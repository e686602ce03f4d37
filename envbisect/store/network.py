"""What to do when a server fails, and what to say of it."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

from envbisect.errors import Unavailable
from envbisect.store.settings import condarc

PAUSES = (0.5, 2.0, 5.0)  # before each further try

T = TypeVar("T")

_STATUS = re.compile(r"(?i)(?:error|status)\W{1,3}([45]\d\d)\b")
_PASSING = re.compile(r"(?i)timed out|timeout|stalled|reset|closed|decoding response|incomplete|disconnected")
LOGIN_ADVICE = "Check the user and password, or the token, in its URL or in your settings."


def patience() -> float:
    """The seconds for which a server may send nothing."""
    return float(condarc().get("remote_read_timeout_secs", 60))


def status_in(problem: object) -> int | None:
    found = _STATUS.search(str(problem))
    return int(found[1]) if found else None


def is_login_problem(problem: object) -> bool:
    return status_in(problem) in (401, 403)


def reason(problem: object) -> str:
    status = status_in(problem)
    if is_login_problem(problem):
        return f"refuses the login ({status})"
    return "cannot be reached" + (f" ({status})" if status else "")


def retried(attempt: Callable[[], T]) -> T:
    """Of any library's errors, those that may pass are told by their text."""
    for pause in PAUSES:
        try:
            return attempt()
        except Exception as error:
            text = error.cause if isinstance(error, Unavailable) else f"{type(error).__name__} {error}"
            status = status_in(text)
            if not (status == 429 or status >= 500 if status else _PASSING.search(text)):
                raise
        time.sleep(pause)
    return attempt()
