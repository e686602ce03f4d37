"""The order of versions is conda's or pip's own. This only says which are nearest to one that cannot be had."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from envbisect.model.cuda_stack import numbers

T = TypeVar("T")


def nearest_first(offered: Iterable[T], wanted: T, parse: Callable[[T], Any]) -> list[T]:
    """The first number in which two differ counts most. Beyond it, the nearer in the order of `parse` is the closer."""
    ordered = sorted(dict.fromkeys([wanted, *(offered := list(offered))]), key=parse)
    places, theirs = {version: place for place, version in enumerate(ordered)}, _release(wanted)

    def distance(version: T) -> tuple[int, ...]:
        steps = places[version] - places[wanted]
        for index, (a, b) in enumerate(zip(_release(version), theirs, strict=True)):
            if a != b:
                return -index, abs(a - b), a < b, abs(steps)
        return -len(theirs), 0, abs(steps), steps > 0

    return sorted(dict.fromkeys(offered), key=distance)


def _release(version: object) -> tuple[int, ...]:
    return (*numbers(str(version).partition("+")[0]), 0, 0, 0, 0)[:4]
