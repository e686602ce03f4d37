"""The answer of a bisection: a headline, and rows under a few labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

# The rows that only the explanation can give. They come last, so that they can be printed later.
EXPLAINED = ("Where", "Also", "Fix", "Commit")
_LABEL_WIDTH = 8


@dataclass(frozen=True)
class Line:
    label: str  # empty in the headline
    text: str
    value: str = ""  # stands in a column beside the text: a figure, or what to type
    is_detail: bool = False  # left to the reports and --verbose


def detail(label: str, text: str, value: str = "") -> Line:
    return Line(label, text, value, is_detail=True)


def by_label(lines: Iterable[Line]) -> Iterator[tuple[str, list[Line]]]:
    return ((label, list(same)) for label, same in groupby(lines, lambda line: line.label))


def as_text(lines: Sequence[Line]) -> str:
    shown: list[str] = []
    for label, same in by_label(lines):
        width = max((len(line.text) for line in same if line.value), default=0)
        for index, line in enumerate(same):
            value = line.value.replace("\n", "\n" + " " * (_LABEL_WIDTH + width + 3))
            text = f"{line.text:<{width}}   {value}" if value else line.text
            shown.append(f"{'' if index else label:<{_LABEL_WIDTH}}{text}" if label else text)
        shown += [""] * (not label)
    return "\n".join(shown).rstrip()
