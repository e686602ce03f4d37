"""Where outputs part from old's. What varies between runs of old is no difference, nor is what moves with the clock."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from envbisect.experiment.pairing import Lines, Value, Words, around, table_of, value_of
from envbisect.experiment.sample import Sample
from envbisect.experiment.sources import ORDER, WHOLE, Place, Run, Source
from envbisect.experiment.symptom import FILES, LOGGED, PRINTED, STANDARD_OUTPUT, STREAMS, Symptom
from envbisect.probe.clock.sitecustomize import ANNOUNCEMENT

SPREADS = 8  # of old's own, within which a number is as old
OF_THE_GAP = 1e-4  # less than this of the way to new is rounding
SMALLEST = 1e-6  # a tolerance is relative to no less than this

_DIGEST = re.compile(r"h[0-9a-f]{8,16}")
_SUMMARY = re.compile(r"\[(\d+):(\d+)\] has (?:mean \S+, least (\S+), most (\S+),|a typical)")  # of probe/values.py
_SPEAKS_OF_TIME = re.compile(r"(?i)took|elapsed|duration|time|seconds")

NOT_AS_OLD = "\0"  # in place of new's value where that varies: any two that are not as old are then alike

Sought = dict[Place, tuple[Value, Value, float]]  # as in old, as in new, and the tolerance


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


class Outputs:
    def __init__(
        self,
        old: Sequence[Sample],
        new: Sequence[Sample],
        skewed: Sequence[Sample],
        versions: Sequence[tuple[str, str, str]],
        symptom: Symptom,
    ) -> None:
        """`skewed` are runs of old whose clock jumps, each twice as far as the one before. `versions` are the name,
        and the old and the new version, of each package that changes."""
        self._old, self._new, self._skewed = (list(filter(self.is_testable, side)) for side in (old, new, skewed))
        self._versions, self._symptom, self._was_skewed = versions, symptom, bool(skewed)
        self._is_clock_tried = any(
            ANNOUNCEMENT in "".join(sample.seen.output.get(LOGGED, ())) for sample in self._skewed
        )
        self.sources: dict[str, Source] = {}
        self._runs: dict[tuple[int, str], Run] = {}
        self._differing: Sought = {}
        self.varying: list[Place] = []  # in old
        self.excused: list[Place] = []  # versions and times
        self.unsure: list[Place] = []  # that may hide a difference
        self.mentioned: list[Place] = []  # that only one side logs
        self.has_steady_words = self.needs_a_skewed_run = False
        if self._old and self._new:
            for name in (FILES, *self._old[0].seen.output):
                self._compare(name)
        places = [place for place in self._differing if symptom.seeks_logged_words or not self.is_a_logged_word(place)]
        rank = min(map(self._rank, places), default=0)
        self.sought = {place: self._differing[place] for place in places if self._rank(place) == rank}

    def is_a_logged_word(self, place: Place) -> bool:
        is_a_figure = place.word >= 0 and isinstance(self._differing[place][0], float)
        return self.sources[place.source].is_log and place.source != FILES and not is_a_figure

    def _rank(self, place: Place) -> int:
        """A library also writes its settings into files and logs, and changes them with most releases. So those are
        followed only where what the job prints or returns is the same, and their values before their structure."""
        if place.source == PRINTED or self.sources[place.source].is_strict:
            return 0
        return 1 if place.word >= 0 else 2

    def _lines(self, sample: Sample, name: str) -> Lines | None:
        """None for a file that it has not written. A file's name may differ from run to run."""
        output = sample.seen.output
        if name == FILES:
            return tuple(source for source in output if source not in STREAMS)
        if name in STREAMS:
            return tuple(output.get(name, ()))
        own = self._run(sample, FILES).line(Place(FILES, self.sources[FILES].reference.index(name), WHOLE))
        return None if own is None else tuple(output[own])

    def _run(self, sample: Sample, name: str) -> Run:
        if (id(sample), name) not in self._runs:
            self._runs[id(sample), name] = self.sources[name].reader(self._lines(sample, name) or ())
        return self._runs[id(sample), name]

    def _value(self, sample: Sample, place: Place) -> Value:
        return self._run(sample, place.source).value(place)

    def _compare(self, name: str) -> None:
        old, new, skewed = (
            [lines for sample in side if (lines := self._lines(sample, name)) is not None]
            for side in (self._old, self._new, self._skewed)
        )
        is_named = (STANDARD_OUTPUT if name == PRINTED else name) in self._symptom.files
        source = self.sources[name] = Source(name, [[*old, *skewed], new], is_named)
        if len(old) < len(self._old) or len(new) < len(self._new):  # the names of the files show that
            return
        varying = len(self.varying)
        for place in list(source.changing([*old, *new])):
            self._consider(place, *([self._value(s, place) for s in side] for side in (self._old, self._new)))
        if name != FILES and not self.has_steady_words:
            self.has_steady_words = source.size > sum(place.word >= 0 for place in self.varying[varying:])

    def _consider(self, place: Place, before: Sequence[Value], after: Sequence[Value]) -> None:
        source, tolerance = self.sources[place.source], self._symptom.tolerance
        numbers = [value for value in before if isinstance(value, float)]
        spread = max(numbers) - min(numbers) if len(numbers) == len(before) else 0.0
        line = source.reference[place.line] if place.word >= WHOLE else ""
        is_digest, summary = _DIGEST.fullmatch(str(before[0])), _SUMMARY.search(line)
        is_sole_digest = is_digest and not summary  # nothing else stands for what it does
        if varies := len(set(before)) > 1:
            self.varying += [] if source.is_of_order(place) else [place]
            if not spread:
                is_unread = is_sole_digest or (place.word == WHOLE and re.search(r"\d", line))
                self.unsure += [place] if is_unread and not source.is_remark(line) else []
                return
        if is_digest and tolerance:
            self.unsure += [place] if is_sole_digest else []
            return
        size = max(
            SMALLEST, *map(abs, numbers), *(abs(float(n)) for n in (summary.groups("0")[2:] if summary else [0]))
        )
        within = max(SPREADS * spread, tolerance * size)
        other = [n for n, value in enumerate(after) if not _agree(value, before[0], within)]
        if other and not (varies and len(other) < len(after)):
            self._judge(place, before, after, other, within)
        elif varies:
            apart = [value for value in after if isinstance(value, float)] or numbers
            gap = max(min(apart) - max(numbers), min(numbers) - max(apart))
            if gap > max(spread, tolerance * size):
                (self.excused if self._is_a_time(place, before) else self.unsure).append(place)
        elif summary:  # one of many numbers moves their mean by so much less
            many = int(summary[2]) - int(summary[1])
            if not all(_agree(value, before[0], within / many) for value in after):
                (self.excused if self._is_a_time(place, before) else self.unsure).append(place)

    def _judge(
        self, place: Place, before: Sequence[Value], after: Sequence[Value], at: list[int], within: float
    ) -> None:
        """Of a place where the runs of new `at` these indexes are not as old."""
        source, old, new = self.sources[place.source], before[0], after[at[0]]
        if place.word >= 0 and new is None:  # the line as a whole shows that
            return
        weight = source.weight(place, self._run(self._new[at[0]], place.source))
        if source.is_of_order(place) and not source.is_strict:
            (self.unsure if weight == "doubt" else self.mentioned).extend([place] if len(set(after)) == 1 else [])
        elif weight == "mention":
            self.mentioned.append(place)
        elif self._is_a_version(place, old, new) or self._is_a_time(place, before):
            self.excused.append(place)
        elif weight == "doubt" or self._may_be_no_result(place, before, within):
            self.unsure.append(place)
        else:
            gap = abs(new - old) if isinstance(old, float) and isinstance(new, float) else 0.0
            within = max(within, OF_THE_GAP * gap)
            is_steady = all(_agree(after[n], new, within) for n in at)
            self._differing[place] = old, new if is_steady else NOT_AS_OLD, within

    def _is_a_time(self, place: Place, before: Sequence[Value]) -> bool:
        """A duration grows with the clock's jumps, and so does the inverse of a rate. A result that a time limit has
        cut short does not."""
        skewed = [self._value(sample, place) for sample in self._skewed]
        if place.word < 0 or len(skewed) < 2:
            self.needs_a_skewed_run |= not skewed or (place.word >= 0 and skewed[0] != before[0])
            return False
        values = [*before, *skewed]
        if not (numbers := [value for value in values if isinstance(value, float)]):
            return None not in values and len({before[0], *skewed}) == 3
        if len(numbers) < len(values):
            return False
        *old, once, twice = numbers
        if len(set(old)) > 1 and 0 <= twice <= once < min(old) / SPREADS:  # a rate, rounded to next to nothing
            return True
        return _grows_in_step(numbers) or (all(numbers) and _grows_in_step([1 / number for number in numbers]))

    def _may_be_no_result(self, place: Place, before: Sequence[Value], within: float) -> bool:
        source = self.sources[place.source]
        if place.word < 0:
            skewed = (self._run(sample, place.source) for sample in self._skewed)
            return any(run.line(place) and run.value(place) != before[0] for run in skewed)
        line = source.reference[place.line]
        if _DIGEST.fullmatch(str(before[0])) and any(other[:2] == place[:2] for other in self.excused[-8:]):
            return True  # a stamp of another length moves all that a file points to
        for run in (self._run(sample, place.source) for sample in self._skewed):
            if run.line(place) is not None and not _agree(run.value(place), before[0], within):
                return True
        # Only Python's clocks are made to jump, and a command may keep that from them.
        if self._is_clock_tried:
            return len(set(before)) > 1 and source.has_a_unit_of_time(place)
        return self._was_skewed and (source.has_a_unit_of_time(place) or bool(_SPEAKS_OF_TIME.search(line)))

    def _is_a_version(self, place: Place, before: Value, after: Value) -> bool:
        if place.word < 0:
            return False
        source = self.sources[place.source]
        line = source.reference[place.line].lower()
        is_alone = len(source.words(place)) == 1 and place.source == PRINTED
        for name, old, new in self._versions:
            is_named = not isinstance(before, float) or is_alone or name in line or "version" in line + place.source
            if is_named and _is_version(before, old) and _is_version(after, new):
                return True
        return False

    def is_testable(self, sample: Sample) -> bool:
        return sample.outcome == "ok"

    def is_bad(self, sample: Sample) -> bool:
        return self.progress(None, sample) is not None

    def _apart(self, before: Sample | None, after: Sample | None) -> Iterator[tuple[Place, Value, Value]]:
        for place, (old, new, within) in self.sought.items():
            first, second = (self._value(sample, place) if sample else old for sample in (before, after))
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
            one, other = (self._value(sample, place) for sample in (before, after))
            numbers = (one, other) if isinstance(one, float) and isinstance(other, float) and place.word >= 0 else None
            old, new = (self._run(sample, place.source).line(place) for sample in (before, after))
            parting = Parting(self.sources[place.source].where(place), old, new, numbers)
            found.setdefault((place.source, place.line, place.word == ORDER), parting)
        return list(found.values())

    def left_over(self, samples: Iterable[Sample]) -> list[str]:
        """The sources that were not followed, and that differ where all that was followed is as in old."""
        good = [sample for sample in samples if self.is_testable(sample) and not self.is_bad(sample)]
        found = (
            self.sources[place.source].title
            for place, (old, _, within) in self._differing.items()
            if any(not _agree(self._value(sample, place), old, within) for sample in good)
        )
        return list(dict.fromkeys(found))

    def lines_of(self, places: Sequence[Place]) -> list[str]:
        """One of each shape, as old has it, or else as new has. A file's line comes with its name."""
        found: dict[tuple[str, Words], str] = {}
        for place in places:
            lines = (self._run(sample, place.source).line(place) for sample in (self._old[0], *self._new, *self._old))
            if (line := next((line for line in lines if line is not None), "")).strip():
                file = "" if place.source in (*STREAMS, FILES) else f"{os.path.basename(place.source)[:20]}: "
                found.setdefault((place.source, table_of((line,)).shapes[0]), file + around(line, place.word))
        return list(dict.fromkeys(found.values()))


def _grows_in_step(numbers: Sequence[float]) -> bool:
    *old, once, twice = numbers
    return once - old[0] > SPREADS * (max(old) - min(old)) and 1.4 <= (twice - old[0]) / (once - old[0]) <= 3


def _agree(one: Value, other: Value, within: float) -> bool:
    return one == other or (isinstance(one, float) and isinstance(other, float) and abs(one - other) <= within)


def _is_version(value: Value, version: str) -> bool:
    """As 2.1.2+cpu, 2.1.2.post100 and 2.1 are for 2.1.2."""
    if isinstance(value, float):
        return "." in version and abs(value) == value_of(".".join(version.split(".")[:2]))
    own = zip_longest(*(re.split(r"[.+]", str(text))[:3] for text in (value, version)), fillvalue="0")
    return all(one == other for one, other in own)
