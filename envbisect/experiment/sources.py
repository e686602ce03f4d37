"""One stream or file, across the runs of a workload: what each run has at each place of old's first."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

from envbisect.experiment.pairing import CLOCK, PATH, Lines, Pairing, Value, Words, table_of, value_of
from envbisect.experiment.symptom import CONDENSED, FILES, LOGGED, MIXED, PRINTED, REMARK, RETURNED, STREAMS

# In place of a word's index: a line whose words do not match up, lines that old lacks, and the order of all.
WHOLE, ADDED, ORDER = -1, -2, -3
MOST_REWORDED = 2  # words of a logged line, beyond which it may be another message

# What a steady change at a place is worth: a changed result, a reason against an all-clear, or only a mention.
Weight = Literal["result", "doubt", "mention"]

_WARNING = re.compile(r"\w*Warning: ")  # of Python's, as measure/outputs.py leaves it
_FIGURE = re.compile(r"(?<![\w./-])-?\d[\d.e+-]*\b")
_DECIMAL = re.compile(r"(?<![\d.])\d+\.\d+(?!\d|\.\d)")  # and no version
_ALARM = re.compile(r"ERROR|CRITICAL|FATAL|Error\b|(?i:\bfail)")
_COUNTED = re.compile(r"(\d+) lines ")
_OF_ORDER = re.compile(r"o[0-9a-f]{8}")


class Place(NamedTuple):
    source: str
    line: int
    word: int


class Source:
    def __init__(self, name: str, sides: Sequence[Sequence[Lines]], is_named: bool) -> None:
        """`sides` are the runs of old and of new. If the user has named it, all that is in it counts."""
        self.name, self.reference, self._table = name, sides[0][0], table_of(sides[0][0])
        self.is_strict = is_named or name == RETURNED
        self.is_log = not is_named and (name in (LOGGED, FILES) or name.endswith(".log"))
        self._has_remarks = not self.is_strict and (name in STREAMS or name.endswith((".log", ".txt", ".out", ".err")))
        self._pairing = Pairing(sides, self._likeness)
        self._added: list[Words] = []  # the shapes of lines that old's first lacks, as places after its last

    @property
    def title(self) -> str:
        titles = {RETURNED: "what is returned", PRINTED: "the printed output", LOGGED: "standard error"}
        return {**titles, FILES: "the names of the files"}.get(self.name, self.name)

    @property
    def size(self) -> int:
        """In words."""
        return sum(
            len(words)
            for words, line in zip(self._table.words, self.reference, strict=True)
            if not self.is_remark(line)
        )

    def is_remark(self, line: str) -> bool:
        return self._has_remarks and bool(REMARK.search(line) or not line.strip())

    def _likeness(self, line: str, shape: Words) -> list[Hashable]:
        is_remark = self.is_remark(line)
        if is_remark and (_WARNING.match(line) or not shape):
            return []
        keys: list[Hashable] = [(len(shape), shape[:1]), len(shape), shape[:1]]
        return [(is_remark, key) for key in (keys if self.is_log or is_remark else [*keys, None])]

    def changing(self, runs: Sequence[Lines]) -> Iterator[Place]:
        """Where any of these is not as old's first."""
        others = [(self._pairing.of(own), table_of(own).words) for own in dict.fromkeys(runs) if own != self.reference]
        for index, expected in enumerate(self._table.words if others else ()):
            lines = {None if (own := paired.own[index]) is None else words[own] for paired, words in others}
            alike = [line for line in lines if line is not None and len(line) == len(expected)]
            yield from [Place(self.name, index, WHOLE)] if len(alike) < len(lines) else []
            columns = zip(expected, *alike, strict=True)
            yield from (Place(self.name, index, n) for n, column in enumerate(columns) if len(set(column)) > 1)
        self._added = list(dict.fromkeys(shape for paired, _ in others for shape in paired.added))
        yield from (Place(self.name, len(self.reference) + n, ADDED) for n in range(len(self._added)))
        yield from [Place(self.name, 0, ORDER)] if any(paired.order for paired, _ in others) else []

    def reader(self, lines: Lines) -> "Run":
        return Run(self, lines)

    def is_of_order(self, place: Place) -> bool:
        return place.word == ORDER or (place.word >= 0 and bool(_OF_ORDER.fullmatch(self.words(place)[place.word])))

    def words(self, place: Place) -> Words:
        return self._table.words[place.line]

    def weight(self, place: Place, new: "Run") -> Weight:
        if self.is_strict:
            return "result"
        if self.is_of_order(place):
            return "mention" if self.is_log else "doubt"
        if self.is_log and (CONDENSED in self.reference[:1]) != (CONDENSED in new.lines[:1]):
            return "doubt"
        line = new.line(place)
        if place.word == ADDED:
            is_own = self.is_log and self._added[place.line - len(self.reference)] not in self._table.rows
            if self.is_remark(line or ""):
                return "mention"
            return "result" if not is_own else "doubt" if _ALARM.search(line or "") else "mention"
        expected = self.reference[place.line]
        if line is not None and not (self.is_log and _are_strangers(expected, line)):
            return self._weight_of_a_change(place, line)
        if self.is_remark(expected):
            return "mention"
        if not self.is_log or self._table.shapes[place.line] in new.table.rows:
            return "result"
        return "doubt" if self.name == FILES or _DECIMAL.search(expected) else "mention"

    def _weight_of_a_change(self, place: Place, line: str) -> Weight:
        expected, shapes = self.reference[place.line], (self._table.shapes[place.line], table_of((line,)).shapes[0])
        is_remark, word = self.is_remark(expected), self.words(place)[place.word] if place.word >= 0 else ""
        if _WARNING.match(expected):  # releases reword these, but a figure in one may be a result
            return "mention" if _FIGURE.findall(expected) == _FIGURE.findall(line) else "doubt"
        if re.fullmatch(PATH, word):
            return "doubt"
        if (counted := _COUNTED.match(expected)) and not line.startswith(counted[0]):
            return "doubt" if is_remark or (self.is_log and MIXED in expected) else "result"
        if shapes[0] == shapes[1] or not (is_remark or self.is_log):
            return "result"
        is_close = place.word >= 0 and sum(a != b for a, b in zip(*shapes, strict=False)) <= MOST_REWORDED
        return "result" if is_close and not is_remark else "doubt"

    def has_a_unit_of_time(self, place: Place) -> bool:
        word, *following = self.words(place)[place.word :][:4]
        unit = r"([nuµm]?s|[mu]?secs?|(milli|micro)?seconds?)( |$)|\w+ / s(ec)?$"
        return bool(re.fullmatch(CLOCK, word) or re.match(unit, " ".join(following)))

    def where(self, place: Place) -> str:
        has_lines = self.name not in (RETURNED, FILES) and CONDENSED not in self.reference[:1] and place.word >= WHOLE
        return f"line {place.line + 1} of {self.title}" if has_lines else self.title


def _are_strangers(one: str, other: str) -> bool:
    """Two messages that have no word in common."""
    own, others = ({word for word in shape if word.isalpha()} for shape in table_of((one, other)).shapes)
    return len(own) > MOST_REWORDED and own.isdisjoint(others)


class Run:
    """A source as one process has left it."""

    def __init__(self, source: Source, lines: Lines) -> None:
        self.source, self.lines, self.table = source, lines, table_of(lines)
        self._paired = source._pairing.of(lines)

    def _indexes(self, place: Place) -> Sequence[int]:
        if place.word == ADDED:
            return self._paired.added.get(self.source._added[place.line - len(self.source.reference)], ())
        if place.word == ORDER:
            return range(len(self.lines))
        return () if (own := self._paired.own[place.line]) is None else (own,)

    def line(self, place: Place) -> str | None:
        if place.word == ORDER:
            order = self._paired.order
            moved = next((index for index, expected in zip(order, sorted(order), strict=True) if index != expected), 0)
            return self.source.reference[moved]
        return next((self.lines[index] for index in self._indexes(place)), None)

    def _spelled(self, word: str, expected: str) -> Value:
        """To whoever reads a file, 02134 is not 2134. On a screen, 1. is 1.0."""
        is_respelled = word != expected and value_of(word) == value_of(expected)
        return word if is_respelled and self.source.name not in STREAMS else value_of(word)

    def value(self, place: Place) -> Value:
        if place.word == ORDER:
            return str(hash(self._paired.order))
        indexes = self._indexes(place)
        if place.word == ADDED:
            return float(len(indexes))
        words = self.table.words[indexes[0]] if indexes else None
        if words is not None and len(words) == len(self.source.words(place)):
            return self._spelled(words[place.word], self.source.words(place)[place.word]) if place.word >= 0 else None
        return None if place.word >= 0 else " ".join(self.table.shapes[indexes[0]]) if indexes else ""
