"""Finds each line of old's first output in another output, in whatever order the lines come.

A line's *shape* is its words without their values. Lines of one shape form a table, whose rows are known again by the
columns that every run fills alike.
"""

import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

Lines = tuple[str, ...]
Words = tuple[str, ...]
Value = float | str | None

PATH = r"(?<![\w/])(?:~|\.{1,3})?(?:/[\w.+@-]+){2,}"
CLOCK = r"\d{4}-\d\d-\d\d|(?:\d+ days?, )?\d+:\d\d:\d\d(?:\.\d+)?"
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?=\d*[a-f])[0-9a-f]{7,}\b(?![-+]\d)|0x[0-9a-f]+"
_VERSION = r"\d+(?:\.\d+){2,}[\w+.]*|\d+\.\d+(?:rc|a|b|\.dev|\.post|\+)\w[\w+.]*"
_BEFORE_A_VERSION = r"(?:[-+]|[^\W\d]+)(?=\d+\.\d+\.\d)"
_WORD = re.compile("|".join([PATH, _ID, CLOCK, _VERSION, _BEFORE_A_VERSION, _NUMBER.pattern, r"[^\W\d]\w*|[\S\t]"]))
_VALUE = re.compile(r"\d|./|^(?i:nan|inf)$|^[ho]?[a-f]{8,}$")


@lru_cache(maxsize=2**16)
def value_of(word: str) -> Value:
    """A float would lose the last digits of a long integer."""
    is_exact = len(word) < 16 or not word.lstrip("+-").isdigit()
    return float(word) if is_exact and _NUMBER.fullmatch(word) else word


@lru_cache(maxsize=2**16)
def _without_value(word: str) -> str:
    return "#" if _VALUE.search(word) else word


def around(line: str, word: int, most: int = 50) -> str:
    """Of a long line, the part that leads up to one of its words."""
    ends = [found.end() for found in _WORD.finditer(line)]
    if len(line) <= most or not 0 <= word < len(ends):
        return line
    return ("..." if ends[word] > most else "") + line[: ends[word]][-most:] + ("..." if word + 1 < len(ends) else "")


class Table(NamedTuple):
    words: list[Words]  # of each line
    shapes: list[Words]
    rows: dict[Words, list[int]]  # the lines of each shape

    def columns(self, shape: Words, numbers: Sequence[int]) -> list[Words]:
        return [tuple(self.words[row][number] for number in numbers) for row in self.rows[shape]]


@lru_cache(maxsize=512)
def table_of(lines: Lines) -> Table:
    words = [tuple(map(sys.intern, _WORD.findall(line))) for line in lines]
    table, known = Table(words, [], {}), dict[Words, Words]()
    for index, own in enumerate(words):
        shape = tuple(map(_without_value, own))
        table.shapes.append(known.setdefault(shape, shape))
        table.rows.setdefault(shape, []).append(index)
    return table


class Paired(NamedTuple):
    own: list[int | None]  # for each line of the reference
    added: dict[Words, list[int]]  # by shape
    order: tuple[int, ...]  # of the reference's lines here; empty if it is theirs


class Pairing:
    def __init__(self, sides: Sequence[Sequence[Lines]], likeness: Callable[[str, Words], Sequence[Hashable]]) -> None:
        """`sides` are the runs of old and of new. `likeness` gives what a line may share with its counterpart of
        another shape, the most telling first."""
        self.reference, self._likeness = sides[0][0], likeness
        self._sides = [list(map(table_of, dict.fromkeys(side))) for side in sides]
        self._keys: dict[Words, tuple[list[int], bool]] = {}
        self._paired = {self.reference: Paired(list(range(len(self.reference))), {}, ())}

    def of(self, lines: Lines) -> Paired:
        if lines not in self._paired:
            self._paired[lines] = self._pair(lines)
        return self._paired[lines]

    def _pair(self, lines: Lines) -> Paired:
        reference, table = table_of(self.reference), table_of(lines)
        found: dict[int, int] = {}
        for shape in reference.rows.keys() & table.rows.keys():
            found.update(self._rows(shape, reference, table))
        order = sorted(found, key=found.__getitem__)
        before = {
            n: self._likeness(line, reference.shapes[n]) for n, line in enumerate(self.reference) if n not in found
        }
        taken = set(found.values())
        after = {n: self._likeness(line, table.shapes[n]) for n, line in enumerate(lines) if n not in taken}
        for rank in range(max(map(len, before.values()), default=0)):
            waiting = ([(n, own[rank]) for n, own in side.items() if own[rank:]] for side in (before, after))
            for one, other in _alike(*waiting):
                found[one] = other
                del before[one], after[other]
        added = defaultdict(list)
        for index in after:
            added[table.shapes[index]].append(index)
        return Paired(
            list(map(found.get, range(len(self.reference)))), added, () if order == sorted(order) else (*order,)
        )

    def _rows(self, shape: Words, reference: Table, table: Table) -> Iterable[tuple[int, int]]:
        ours, theirs = reference.rows[shape], table.rows[shape]
        if len(ours) == len(theirs) == 1:
            return zip(ours, theirs, strict=True)
        key, is_unordered = self._key(shape)
        before, after = (dict(zip(t.rows[shape], t.columns(shape, key), strict=True)) for t in (reference, table))
        if len(ours) == len(theirs) and not is_unordered and Counter(before.values()) != Counter(after.values()):
            return zip(ours, theirs, strict=True)
        found = _alike(before.items(), after.items())
        for one, other in found:
            del before[one], after[other]
        rest = [sorted(side, key=lambda n: _sortable(side[n])) if is_unordered else side for side in (before, after)]
        return [*found, *zip(*rest, strict=False)]

    def _key(self, shape: Words) -> tuple[list[int], bool]:
        """The columns by which a row is known, and whether the rows come in any order."""
        if shape not in self._keys:
            having = ([table for table in side if shape in table.rows] for side in self._sides)
            sides = [[t for t in side if len(t.rows[shape]) == len(side[0].rows[shape])] for side in having if side]

            def is_steady(numbers: list[int], seen_as: Callable[[list[Words]], object]) -> bool:
                return all(
                    seen_as(table.columns(shape, numbers)) == seen_as(side[0].columns(shape, numbers))
                    for side in sides
                    for table in side[1:]
                )

            steady = [n for n, word in enumerate(shape) if word == "#" and is_steady([n], Counter)]
            moving = [n for n in steady if not is_steady([n], list)]
            moving.sort(key=lambda n: -len(set(sides[0][0].columns(shape, [n]))))
            key: list[int] = []
            for number in dict.fromkeys([*moving, *steady]):  # a counter or a worker's number goes with any row
                key += [number] if not moving or is_steady([*key, number], Counter) else []
            self._keys[shape] = sorted(key), bool(moving)
        return self._keys[shape]


def _sortable(words: Words) -> list[tuple[float, str]]:
    return [(value, "") if isinstance(value := value_of(word), float) else (0.0, word) for word in words]


def _alike(before: Iterable[tuple[int, Hashable]], after: Iterable[tuple[int, Hashable]]) -> list[tuple[int, int]]:
    waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for index, key in after:
        waiting[key].append(index)
    return [(index, waiting[key].popleft()) for index, key in before if waiting[key]]
