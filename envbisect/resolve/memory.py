"""Keeps what the channels and indexes have answered, so that the same command also runs with no network."""

import pickle
from collections.abc import Callable
from typing import TypeVar

from envbisect import __version__
from envbisect.packages.cache import Cache, mark_used, write_atomically
from envbisect.packages.lock import digest

T = TypeVar("T")

_FORMAT = 1


class Unknown(Exception):
    """The question has not been asked with the network."""


def remembered(cache: Cache, question: object, ask: Callable[[], T]) -> T:
    """With the network it always asks, since channels change."""
    file = cache.folder("answers") / digest(__version__, _FORMAT, question)
    if not cache.offline:
        answer = ask()
        write_atomically(file, pickle.dumps(answer))
        return answer
    try:
        stored: T = pickle.loads(mark_used(file).read_bytes())
    except (OSError, EOFError, AttributeError, ImportError, pickle.UnpicklingError):
        raise Unknown from None
    return stored
