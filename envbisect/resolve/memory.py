"""Keeps what the channels and indexes have answered, so that the same command also runs with no network."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from envbisect.model.lock import digest
from envbisect.store.cache import Cache, mark_used, write_atomically

T = TypeVar("T")

_FORMAT = ("0.1.0", 1)  # part of each file's name: the release that began the format, and its number
# A pickle names its classes by module. Whoever moves one of them adds a line here, or empties every cache.
_MOVED = {"envbisect.packages.lock": "envbisect.model.lock"}


class Unknown(Exception):
    """The question has not been asked with the network."""


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)


def remembered(cache: Cache, question: object, ask: Callable[[], T]) -> T:
    """With the network it always asks, since channels change."""
    file = cache.folder("answers") / digest(*_FORMAT, question)
    if not cache.offline:
        answer = ask()
        write_atomically(file, pickle.dumps(answer))
        return answer
    try:
        with mark_used(file).open("rb") as opened:
            stored: T = _Reader(opened).load()
    except (OSError, EOFError, AttributeError, ImportError, pickle.UnpicklingError):
        raise Unknown from None
    return stored
