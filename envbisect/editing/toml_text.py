"""Puts a change that tomlkit has made into the text as it was.

tomlkit adds an entry after the comments on the next table, and brings the scattered parts of a list of tables together.
"""

import re
from itertools import takewhile


def with_change(text: str, before: str, after: str) -> str:
    """`before` and `after` are what tomlkit writes of `text`, without the change and with it."""
    head, old, new, tail = _parts(before.splitlines(keepends=True), after.splitlines(keepends=True))
    if not (old or new):
        return text
    if not old and tail and tail[0].startswith("["):
        of_the_next = list(takewhile(lambda line: re.match(r"\s*(#|$)", line), reversed(head)))[::-1]
        added = "".join(new).strip("\n")
        if added.startswith("[") and head != of_the_next:
            added = f"\n{added}"
        gap = ["\n"] if added.lstrip().startswith("[") and of_the_next[:1] != ["\n"] else []
        head, old, new = head[: len(head) - len(of_the_next)], of_the_next, [f"{added}\n", *gap, *of_the_next]
    for lines_before in range(len(head) + 1):
        context = head[len(head) - lines_before :]
        if f"\n{text}".count(place := "".join(["\n", *context, *old])) == 1 and place != "\n":
            return f"\n{text}".replace(place, "".join(["\n", *context, *new]))[1:]
    return "".join([*head, *new, *tail])


def _parts(before: list[str], after: list[str]) -> tuple[list[str], list[str], list[str], list[str]]:
    """What both begin with, what each has then, and what both end with."""
    first = _shared(before, after)
    last = _shared(before[first:][::-1], after[first:][::-1])
    return (
        before[:first],
        before[first : len(before) - last],
        after[first : len(after) - last],
        before[len(before) - last :],
    )


def _shared(one: list[str], other: list[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))
