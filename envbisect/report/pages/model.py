"""A report, apart from its format. All strings in it are plain text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from envbisect.report.answer import Line
from envbisect.store.origins import Link

Document = Mapping[str, Any]


@dataclass(frozen=True)
class Verbatim:
    text: str


@dataclass(frozen=True)
class Spread:
    """Ratios to a reference."""

    samples: Sequence[float]
    mean: float
    low: float | None = None
    high: float | None = None
    at_least: bool = False  # it timed out


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    bars: Sequence[Sequence[float]] = ()  # for each row one length, or an old and a new one
    spreads: Sequence[Spread | None] = ()
    in_terminal: int | None = None  # how many rows


@dataclass(frozen=True)
class Trace:
    """Each sample in the order of its block: the block, the ratio, and the name of its environment."""

    points: Sequence[tuple[int, float, str]]
    slow_above: float


@dataclass(frozen=True)
class HeatMap:
    corner: str
    columns: Sequence[str]
    rows: Mapping[str, Sequence[tuple[str, float | None]]]  # each cell's text and ratio


@dataclass(frozen=True)
class Rows:
    lines: Sequence[Line]


Part = str | Verbatim | Rows | Link | Table | Trace | HeatMap


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]
    in_terminal: bool = True
    in_markdown: bool = True


@dataclass(frozen=True)
class Page:
    title: str
    summary: str  # the answer as the terminal shows it
    sections: Sequence[Section]
    footer: str = ""
    answer: Sequence[Line] = ()  # the summary's own lines, if it has them


def spread_of(found: Document | None) -> Spread | None:
    is_known = found and found.get("ratio") and math.isfinite(found["ratio"])
    return Spread((), found["ratio"], found.get("low"), found.get("high")) if found and is_known else None
