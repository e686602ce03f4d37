"""Keeps any number of lines in little room, with nothing left out of a checksum.

Lines that differ only in their values are of one kind. A rare kind is kept as it is. A common one is summed up column
by column, so that a column of times does not hide the others, and in a way that no order of the lines changes.
"""

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse

import numpy as np

from envbisect.experiment.symptom import CONDENSED, MIXED, REMARK
from envbisect.measure.outputs.text import digest

MOST_LINES = 6500  # that are kept one by one, and as many remarks
RARE, MOST_KINDS, BUCKETS, LONGEST_TITLE = 10, 1000, 64, 100

_VALUE = re.compile(
    r"(?<!\w)(?:[0-9a-f]{7,}(?:-[0-9a-f]{4,})*(?![\w.]|[-+]\d)|-?\d++(?:\.\d*+)?+(?:[eE][-+]?\d++)?+(?![a-zA-Z_]*+\d)"
    r"|[^\W\d]*+\d\w*+|(?:nan|-?inf)\b)"
)

Masking = Callable[[str], str]


def bounded(blocks: Iterable[Sequence[str]], mask: Masking = str) -> list[str]:
    """The lines themselves, if they are few enough. A flood of warnings does not change how the others are kept."""
    blocks, kept, plain, flood = iter(blocks), list[str](), 0, _Condenser(mask)
    for block in blocks:
        plain += len(list(filterfalse(REMARK.search, block)))
        kept += block
        if len(kept) - plain > MOST_LINES or (flood.kinds and len(kept) > plain):
            flood.add(list(filter(REMARK.search, kept)))
            kept = list(filterfalse(REMARK.search, kept))
        if plain > MOST_LINES:
            flood.add(kept)
            kept.clear()
            for later in blocks:
                flood.add(later)
            return [CONDENSED, *flood.lines()]
    return [*map(mask, kept), *flood.lines()]


class _Checksums:
    def __init__(self) -> None:
        self.count = self.of_all = self.of_order = 0

    def add(self, texts: Sequence[str]) -> None:
        self.count += len(texts)
        self.of_all += sum(map(zlib.crc32, map(str.encode, texts)))
        self.of_order = zlib.crc32("\n".join([*texts, ""]).encode(), self.of_order)


class _Column(_Checksums):
    def __init__(self) -> None:
        super().__init__()
        self.sums: list[float] | None = []  # None once it has held something other than a number
        self.finite, self.least, self.most = 0, math.inf, -math.inf

    def add(self, texts: Sequence[str]) -> None:
        super().add(texts)
        try:
            numbers = np.array(list(map(float, texts)))
        except ValueError:
            self.sums = None
        if self.sums is not None and (finite := numbers[abs(numbers) < 1e290].tolist()):
            # With what rounding has lost, so that the total does not depend on where a block ends.
            self.sums += [total := math.fsum(finite), math.fsum([*finite, -total])]
            self.finite, self.least, self.most = (
                self.finite + len(finite),
                min(self.least, *finite),
                max(self.most, *finite),
            )

    def __str__(self) -> str:
        checksums = f"h{self.of_all % 2**32:08x} o{self.of_order:08x}"
        if not self.sums:
            return checksums
        mean = math.fsum(self.sums) / self.finite
        return f"[0:{self.count}] has mean {mean!r}, least {self.least!r}, most {self.most!r}, {checksums}"


class _Kind(_Checksums):
    def __init__(self) -> None:
        super().__init__()
        self.first: list[str] = []
        self.columns: list[_Column] = []

    def add(self, texts: Sequence[str]) -> None:
        super().add(texts)
        self.first += texts[: RARE - len(self.first)]
        values = _VALUE.findall("\n".join(texts))
        self.columns = self.columns or [_Column() for _ in range(len(values) // len(texts))]
        for number, column in enumerate(self.columns):
            column.add(values[number :: len(self.columns)])

    def lines(self, mask: Masking) -> Iterator[str]:
        if self.count <= RARE:
            yield from map(mask, self.first)
            return
        shape = _VALUE.sub("#", mask(self.first[0]))
        shape = f"{shape[:LONGEST_TITLE]} {digest(shape)}" if shape[LONGEST_TITLE:] else shape
        title = f"{self.count} lines like ({shape})"
        yield f"{title} o{self.of_all % 2**32:08x}"  # it tells which values share a line
        yield from (f"{title}, value {number + 1}: {column}" for number, column in enumerate(self.columns))


class _Condenser:
    def __init__(self, mask: Masking) -> None:
        self._mask = mask
        self.kinds: defaultdict[str, _Kind] = defaultdict(_Kind)
        self._buckets: defaultdict[int, _Checksums] = defaultdict(_Checksums)  # once there are too many kinds

    def add(self, lines: Sequence[str]) -> None:
        by_shape = defaultdict(list)
        for shape, line in zip(_VALUE.sub("\0", "\n".join(lines).replace("\0", "")).split("\n"), lines, strict=False):
            by_shape[shape].append(line.replace("\0", "\\0"))
        if not self._buckets and len(self.kinds.keys() | by_shape.keys()) <= MOST_KINDS:
            for shape, own in by_shape.items():
                self.kinds[shape].add(own)
            return
        for shape in [shape for shape in self.kinds if not REMARK.search(shape)]:
            kind, bucket = self.kinds.pop(shape), self._bucket(shape)
            bucket.count, bucket.of_all = bucket.count + kind.count, bucket.of_all + kind.of_all
        for shape, own in by_shape.items():
            has_room = shape in self.kinds or len(self.kinds) < MOST_KINDS
            (self.kinds[shape] if has_room and REMARK.search(shape) else self._bucket(shape)).add(own)

    def _bucket(self, shape: str) -> _Checksums:
        return self._buckets[zlib.crc32(shape.encode()) % BUCKETS]

    def lines(self) -> Iterator[str]:
        for shape in sorted(self.kinds):
            yield from self.kinds[shape].lines(self._mask)
        for number, bucket in sorted(self._buckets.items()):
            yield f"{bucket.count} {MIXED}, part {number + 1}: h{bucket.of_all % 2**32:08x}"
