"""Where outputs part from old's. What varies between runs of old is no difference.

Each output is cut into words and numbers, and laid against old's first. A place is one of that one's words.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from envbisect.experiment.sample import Sample
from envbisect.experiment.symptom import PRINTED, RETURNED, Output

SPREADS = 8  # of old's own, within which a number is as old
OF_THE_GAP = 1e-4  # less than this of the way to new is rounding
SMALLEST = 1e-6  # a tolerance is relative to no less than this
WHOLE, ADDED = -1, -2  # in place of a word's index: a line whose words do not match up, and lines before it

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?=\d*[a-f])[0-9a-f]{7,}\b(?![-+]\d)|0x[0-9a-f]+"
_WORD = re.compile(
    rf"{_ID}|\d+(?:\.\d+){{2,}}[\w+.]*|\d+\.\d+(?:rc|a|b|\.dev|\.post|\+)\w[\w+.]*|{_NUMBER}|[^\W\d]\w*|\S"
)
_DIGEST = re.compile(r"h[0-9a-f]{8,16}")
_SUMMARY = re.compile(r"\[(\d+):(\d+)\] has mean \S+, least (\S+), most (\S+),")  # as probe/values.py writes it
_TIME_LABEL = re.compile(r"(took|elapsed|duration|time|seconds)\W*$")
_TIME_UNIT = re.compile(r"[nuµm]?s|[mu]?secs?|(?:milli|micro)?seconds?")

NOT_AS_OLD = "\0"  # in place of new's value where that varies: any two that are not as old are then alike

Value = float | str | None
Lines = tuple[str, ...]


class Place(NamedTuple):
    source: str
    line: int
    word: int


@dataclass(frozen=True)
class Parting:
    """One line, in two outputs."""

    where: str
    old: str | None
    new: str | None
    numbers: tuple[float, float] | None

    @property
    def relative(self) -> float | None:
        old, new = self.numbers or (math.nan, math.nan)
        return abs(new - old) / max(abs(old), abs(new)) if math.isfinite(new - old) and old != new else None


@lru_cache(maxsize=2**16)
def _words(line: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(line))


def _value(word: str) -> Value:
    """A float would lose the last digits of a long integer."""
    is_exact = len(word) < 16 or not word.lstrip("+-").isdigit()
    return float(word) if is_exact and re.fullmatch(_NUMBER, word) else word


@lru_cache(maxsize=1024)
def _matched(reference: Lines, lines: Lines) -> tuple[list[str | None], dict[int, list[str]]]:
    """For each line of the reference its counterpart, and the lines that were added before it."""
    if len(lines) == len(reference):
        return list(lines), {}
    own: list[str | None] = []
    added: dict[int, list[str]] = {}
    before, after = ([re.sub(_NUMBER, "0", line) for line in side] for side in (reference, lines))
    for _, start, end, first, last in SequenceMatcher(None, before, after).get_opcodes():
        own += [*lines[first:last], *[None] * (end - start)][: end - start]
        if more := lines[first + end - start : last]:
            added[end] = list(more)
    return own, added


@lru_cache(maxsize=1024)
def _by_place(source: str, reference: Lines, lines: Lines) -> dict[Place, Value]:
    matched, added = _matched(reference, lines)
    values: dict[Place, Value] = {Place(source, index, ADDED): "\n".join(more) for index, more in added.items()}
    for index, (expected, line) in enumerate(zip(reference, matched, strict=True)):
        if line is not None and len(_words(line)) == len(_words(expected)):
            values |= {Place(source, index, n): _value(word) for n, word in enumerate(_words(line))}
        else:
            values[Place(source, index, WHOLE)] = " ".join(_words(line or ""))
    return values


class Outputs:
    def __init__(
        self, old: Sequence[Sample], new: Sequence[Sample], versions: Sequence[tuple[str, str, str]], tolerance: float
    ) -> None:
        """`versions` are the name, and the old and the new version, of each package that changes."""
        old, new = ([sample for sample in side if self.is_testable(sample)] for side in (old, new))
        self.reference: Output = old[0].seen.output if old else {}
        self.versions, self._values = versions, dict[int, Mapping[Place, Value]]()
        self.sought: dict[Place, tuple[Value, Value, float]] = {}  # as in old, as in new, and the tolerance
        self.varying: list[Place] = []  # in old
        self.excused: list[Place] = []  # versions and durations
        self.unsure: list[Place] = []  # that may hide a difference
        self.compared = 0
        befores, afters = ([self.values(sample) for sample in side] for side in (old, new))
        sources = list(self.reference)
        places = {place for values in (*befores, *afters) for place in values} if old and new else set()
        for place in sorted(places, key=lambda p: (sources.index(p.source), p.line, p.word)):
            before, after = ([values.get(place) for values in side] for side in (befores, afters))
            self._consider(place, before, after, tolerance)

    def _consider(self, place: Place, before: Sequence[Value], after: Sequence[Value], tolerance: float) -> None:
        numbers = [value for value in before if isinstance(value, float)]
        spread = max(numbers) - min(numbers) if len(numbers) == len(before) else 0.0
        line, is_digest = "".join(self.lines_of([place])), _DIGEST.fullmatch(str(before[0]))
        if varies := len(set(before)) > 1:
            self.varying.append(place)
            if not spread:
                self.unsure += [place] if is_digest or (place.word == WHOLE and re.search(r"\d", line)) else []
                return
        self.compared += 1
        summary = _SUMMARY.search(line) if tolerance else None
        size = max(SMALLEST, *map(abs, numbers), *(abs(float(n)) for n in (summary.groups()[2:] if summary else [0])))
        within = max(SPREADS * spread, tolerance * size)
        other = [value for value in after if not _agree(value, before[0], within)]
        if not other or (varies and len(other) < len(after)) or (is_digest and tolerance):
            if varies:
                apart = [value for value in after if isinstance(value, float)] or numbers
                gap = max(min(apart) - max(numbers), min(numbers) - max(apart))
                may_differ = gap > max(spread, tolerance * size) and not self._is_excused(place, before[0], after[0])
            else:  # one of many numbers moves their mean by so much less
                many = int(summary[2]) - int(summary[1]) if summary else 1
                may_differ = not all(_agree(value, before[0], within / many) for value in after)
            self.unsure += [place] * may_differ
            return
        if self._is_excused(place, before[0], other[0]):
            self.excused.append(place)
            return
        gap = abs(other[0] - numbers[0]) if numbers and isinstance(other[0], float) else 0.0
        within = max(within, OF_THE_GAP * gap)
        is_steady = all(_agree(value, other[0], within) for value in other)
        self.sought[place] = before[0], other[0] if is_steady else NOT_AS_OLD, within

    def _is_excused(self, place: Place, before: Value, after: Value) -> bool:
        if place.word < 0 or place.source == RETURNED or after is None:
            return False
        line = self.reference[place.source][place.line]
        words, is_number = _words(line), isinstance(before, float)
        prior, following = " ".join(words[: place.word][-3:]).lower(), "".join(words[place.word + 1 :][:3])
        is_duration = _TIME_UNIT.fullmatch("".join(words[place.word + 1 :][:1])) or re.match(r"\w+/s(ec)?$", following)
        if is_number and isinstance(after, float) and (is_duration or _TIME_LABEL.search(prior)):
            return True
        is_alone = len(words) == 1 and place.source == PRINTED
        for name, old, new in self.versions:
            is_named = not is_number or is_alone or name in line.lower() or "version" in line.lower()
            if is_named and _is_version(before, old) and _is_version(after, new):
                return True
        return False

    def values(self, sample: Sample) -> Mapping[Place, Value]:
        if id(sample) not in self._values:
            own = (
                _by_place(s, tuple(lines), tuple(sample.seen.output.get(s, ()))) for s, lines in self.reference.items()
            )
            self._values[id(sample)] = {place: value for values in own for place, value in values.items()}
        return self._values[id(sample)]

    def is_testable(self, sample: Sample) -> bool:
        return sample.outcome == "ok"

    def is_bad(self, sample: Sample) -> bool:
        return self.progress(None, sample) is not None

    def _apart(self, before: Sample | None, after: Sample | None) -> Iterator[tuple[Place, Value, Value]]:
        for place, (old, new, within) in self.sought.items():
            first, second = (self.values(sample).get(place) if sample else old for sample in (before, after))
            if new == NOT_AS_OLD:
                first, second = (old if _agree(value, old, within) else new for value in (first, second))
            if not _agree(first, second, within):
                yield place, first, second

    def progress(self, before: Sample | None, after: Sample | None) -> float | None:
        """The share of the way from old to new that lies between two samples, or None if they are alike. None also
        stands for one that is as old."""
        moves = [
            self._level(place, second) - self._level(place, first)
            for place, first, second in self._apart(before, after)
        ]
        if not moves:
            return None
        # Where two changes add up, either may lead away from new. Only a return to old is a step back.
        is_back = after is None or not any(self._apart(None, after))
        return -abs(sum(moves)) / len(self.sought) - 1e-9 if is_back else abs(sum(moves)) / len(self.sought)

    def _level(self, place: Place, value: Value) -> float:
        old, new, within = self.sought[place]
        if _agree(value, old, within):
            return 0.0
        if isinstance(value, float) and isinstance(old, float) and isinstance(new, float):
            return abs(value - old) / (abs(value - old) + abs(value - new))
        return 1.0 if value == new else 0.5

    def partings(self, before: Sample, after: Sample) -> list[Parting]:
        """In the order of the output, one for each line."""
        found: dict[tuple[str, int, bool], Parting] = {}
        for place, *_ in self._apart(before, after):
            one, other = (self.values(sample).get(place) for sample in (before, after))
            numbers = (one, other) if isinstance(one, float) and isinstance(other, float) else None
            parting = Parting(where(place), self._line(before, place), self._line(after, place), numbers)
            found.setdefault((place.source, place.line, place.word == ADDED), parting)
        return list(found.values())

    def _line(self, sample: Sample, place: Place) -> str | None:
        matched, added = _matched(tuple(self.reference[place.source]), tuple(sample.seen.output.get(place.source, ())))
        return next(iter(added.get(place.line, [])), None) if place.word == ADDED else matched[place.line]

    def lines_of(self, places: Sequence[Place]) -> list[str]:
        lines = ((self.reference[place.source], place.line) for place in places)
        return list(dict.fromkeys(own[index] for own, index in lines if index < len(own)))


def where(place: Place) -> str:
    if place.source == RETURNED:
        return "what is returned"
    if place.source.endswith((".npy", ".npz", ".pt", ".pth", ".png")):
        return place.source
    return f"line {place.line + 1} of {'the printed output' if place.source == PRINTED else place.source}"


def _agree(one: Value, other: Value, within: float) -> bool:
    return one == other or (isinstance(one, float) and isinstance(other, float) and abs(one - other) <= within)


def _is_version(value: Value, version: str) -> bool:
    """As 2.1.2+cpu, 2.1.2.post100 and 2.1 are for 2.1.2."""
    if isinstance(value, float):
        return "." in version and value == _value(".".join(version.split(".")[:2]))
    own = zip_longest(*(re.split(r"[.+]", str(text))[:3] for text in (value, version)), fillvalue="0")
    return all(one == other for one, other in own)
