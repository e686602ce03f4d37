"""Bytes -> the lines of one listing, however an editor or a shell saved it, and whatever was pasted round it."""

import re
import textwrap
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from ftfy import guess_bytes

from envbisect.errors import BadInput, quoted

MAX_BYTES = 16 * 2**20
MAX_LINES = 200_000

T = TypeVar("T")

_FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*[\w-]*\s*")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PROMPT = re.compile(
    r"(\([^)]*\) *)?(PS [^>]*>|[A-Z]:\\[^>]*>|\[[^]]*\][$#]|[$%\u276f\u279c!]|>>>"
    r"|[\w.-]+@[\w.-]+(:(?!//)\S*| \S+)? ?[$#%]( |$))"
)
_COURTESY = re.compile(r"Thanks|Cheers|Regards|Hi|Hello")  # each would pass for the name of a package
_PROSE = re.compile(r".*[:.!?,)]|</?\w+>.*|[*_=-]{3,}|\*\*.*|\S+(\s+[^\W\d][\w'’,.:-]*){2,}.*|[^\W\d]+ [^\W\d]+")  # noqa: RUF001


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise BadInput(f"{path} does not exist.", "Check the path.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BadInput(f"{path} cannot be read: {reason}.", "Check the path and its permissions.") from None


@dataclass(frozen=True)
class Text:
    label: str
    path: Path
    lines: tuple[str, ...]  # what is not part of the listing is blank, so that line numbers stay true
    fetch: Callable[[Path], bytes] = field(default=read_bytes, compare=False)  # for the files that it includes

    @classmethod
    def read(cls, path: Path, fetch: Callable[[Path], bytes] = read_bytes, label: str = "") -> "Text":
        label, data = label or str(path), fetch(path)
        if len(data) > MAX_BYTES:
            raise BadInput(f"{label} is larger than {MAX_BYTES >> 20} MB.", "Check that it is an environment file.")
        try:
            text, _ = guess_bytes(data)  # UTF-16 by its mark, else UTF-8 if it is valid, else Windows-1252
        except UnicodeDecodeError as error:
            raise BadInput(f"{label} is damaged UTF-16: {error.reason}.", "Save it again, as UTF-8.") from None
        if "\0" in text:
            raise BadInput(
                f"{label} is not a text file, or is in UTF-32, or in UTF-16 without a byte-order mark.",
                "Check the path, or save the file as UTF-8.",
            )
        # No-break and zero-width spaces come from text that was copied off a web page.
        text = re.sub("[\u200b\ufeff\x1a]", "", _COLOUR.sub("", text)).replace("\xa0", " ")
        lines = re.split(r"\r{0,3}\n|\r", text)
        if len(lines) > MAX_LINES:
            raise BadInput(f"{label} has more than {MAX_LINES:,} lines.", "Check that it is an environment file.")
        return cls(label, path, tuple(line.rstrip(" \t") for line in lines), fetch)

    @property
    def folder(self) -> Path:
        return self.path.absolute().parent

    def numbered(self) -> Iterator[tuple[int, str]]:
        return ((number, line.strip()) for number, line in enumerate(self.lines, 1) if line.strip())

    def find(self, pattern: str) -> list[int]:
        """The numbers of the lines that start like this."""
        start = re.compile(pattern).match
        return [number for number, line in self.numbered() if start(line)]

    def only(self, first: int, last: int) -> "Text":
        """These lines, less the indentation or the quote marks that all of them have."""
        part = self.lines[first - 1 : last]
        if all(line.startswith(">") and not line.startswith(">>> ") for line in part if line):
            part = tuple(line[1:] for line in part)
        return replace(self, lines=("",) * (first - 1) + tuple(textwrap.dedent("\n".join(part)).split("\n")))

    @property
    def first(self) -> int:
        return next((number for number, _ in self.numbered()), 1)

    def between_fences(self) -> list["Text"]:
        """Markdown's prose and code blocks in turn, prose first. The last block may be left open."""
        fences = [number for number, line in enumerate(self.lines, 1) if _FENCE.fullmatch(line[:80])][:200]
        return [self.only(start + 1, end - 1) for start, end in pairwise([0, *fences, len(self.lines) + 1])]

    def split_at(self, numbers: Sequence[int]) -> list["Text"]:
        return [self.only(start, end - 1) for start, end in pairwise([1, *numbers[:100], len(self.lines) + 1])]

    def without(self, numbers: Container[int]) -> "Text":
        return replace(self, lines=tuple("" if n in numbers else line for n, line in enumerate(self.lines, 1)))

    def without_talk(self, own: str) -> "Text":
        """Less the prompts and prose before the first line that starts like `own`, and after the last."""
        found = [number for number in self.find(own) if not is_prompt(self.lines[number - 1])]
        first, last = min(found, default=0), max(found, default=len(self.lines))
        return self.without({n for n, line in self.numbered() if not first <= n <= last and is_talk(line)})

    def beside(self, name: str | Path) -> "Text | None":
        """A neighbouring file, as it was at the same commit."""
        try:
            return Text.read(self.path.parent / name, self.fetch)
        except BadInput:
            return None

    def rows(self, parse: Callable[[str], T | None], what: str) -> tuple[list[tuple[int, T]], tuple[str, ...]]:
        """The lines that parse, and a note on those that are only talk round them. Between two rows, a line that
        does not parse may be a package, so it is refused."""
        lines = [(number, line) for number, line in self.numbered() if not line.startswith("#")]
        parsed = {number: row for number, line in lines if not is_prompt(line) and (row := parse(line)) is not None}
        first, last = min(parsed, default=0), max(parsed, default=0)
        skipped = [(number, line) for number, line in lines if number not in parsed]
        for number, line in skipped:
            if first < number < last or not is_talk(line):
                raise self.error(number, f"{quoted(line)} is not {what}", "Correct that line, or remove it.")
        return list(parsed.items()), self.ignoring([number for number, line in skipped if not is_prompt(line)])

    def ignoring(self, numbers: list[int]) -> tuple[str, ...]:
        shown = ", ".join(map(str, numbers[:6])) + (f" and {len(numbers) - 6} more" if numbers[6:] else "")
        return (f"{self.label}: ignored the text on line{'s' * (len(numbers) > 1)} {shown}.",) if numbers else ()

    def error(self, number: int, problem: str, next_step: str) -> BadInput:
        return BadInput(f"{self.label}, line {number}: {problem}.", next_step)


def is_prompt(line: str) -> bool:
    """Or another line that is surely no package."""
    return bool(_PROMPT.match(line[:300]) or _COURTESY.fullmatch(line))


def is_talk(line: str) -> bool:
    return is_prompt(line) or bool(_FENCE.fullmatch(line[:80]) or _PROSE.fullmatch(line[:150] + line[150:][-1:]))
