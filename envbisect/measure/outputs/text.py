"""A text's lines, less what only tells where and how it ran."""

import codecs
import hashlib
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from envbisect.experiment.symptom import PROGRESS

BLOCK, LONGEST_LINE = 2**22, 2000

_PIECE = re.compile(r"[,\s]*(?:[^,\s]+[,\s]*){1,20}")  # of a long line, such as JSON's
_BAR = re.compile(  # tqdm's: its title, and its postfix
    r"\r([^\r\n]*?) *(?:\d+%)?(?:\|[^|\r\n]*\| *)?(?<!\S)[\d.]+\S* "
    r"\[[\d:]+(?:<[\d:?]+)?, *[^,\]\r\n]*(?:, ([^\r\n]*))?\] *\n*"
)
_WARNING = re.compile(r"^(?:[^\n:]*:\d+: )(?:\w+\.)*(\w*Warning: .*\n)(?:  .*\n)?", re.MULTILINE)
_SOURCES = (".py", ".pyx", ".cpp", ".cc", ".cu", ".rs")
_LINE_NUMBER = re.compile(rf"({'|'.join(map(re.escape, _SOURCES))}):\d+")
# A sign that is quick to find, a pattern, and what is left of it.
_NO_RESULTS = [
    (sign, re.compile(pattern, re.MULTILINE), left)
    for sign, pattern, left in (
        ("\x1b", r"\x1b\[[\d;?]*[A-Za-z]", ""),
        ("\b", "\b+", ""),
        ("\r\n", r"\r+\n", "\n"),
        ("0x", r"(?<= at )0x[0-9a-f]{6,}|\b0x[57][0-9a-f]{11}\b", "0x"),  # addresses
        ("[GCC", r"\((main|default|tags/\S+), [^)]*\) ?\[GCC[^]]*\]", ""),  # of sys.version
        ("ersion", r'(?<=ersion)("?: ?)\[(\d+), ?(\d+), ?(\d+)\]', r"\1\2.\3.\4"),
        ("warnings summary", r"^=+ warnings summary.*\n(.*\n)+?-- Docs: .*\n|, \d+ warnings?(?= in )", ""),  # pytest's
    )
]


def digest(text: str) -> str:
    return "h" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


class Cleaner:
    def __init__(self, own_folders: Sequence[str] = (), real: Callable[[str], str] = str) -> None:
        """`real` gives a text with the paths that the user knows."""
        self._signs, self._real = (*own_folders, "/tmp"), real
        temporary = rf"(?:{re.escape(tempfile.gettempdir())}|/tmp)/tmp[\w-]{{8}}"
        self._paths = re.compile("|".join([*(rf"{re.escape(own)}[^\s'\":,)\]]*" for own in own_folders), temporary]))

    def without_paths(self, text: str) -> str:
        text = self._real(text)
        return self._paths.sub("...", text) if any(sign in text for sign in self._signs) else text

    def blocks(self, file: IO[bytes]) -> Iterator[list[str]]:
        """Its lines, so many at a time as fit in memory."""
        decoder, rest, said = codecs.getincrementaldecoder("utf-8")("backslashreplace"), "", set[str]()
        while data := file.read(BLOCK):
            text = rest + decoder.decode(data)
            end = next((found + 1 for found in map(text.rfind, "\n\r, ") if found >= 0), len(text))
            end = end if data[BLOCK - 1 :] else 0
            text, rest = text[:end], text[end:]
            yield self.lines(text, said)
        yield self.lines(rest + decoder.decode(b"", final=True), said)

    def lines(self, text: str, said: set[str]) -> list[str]:
        """A warning or a progress bar stands once. `said` has those that were met."""

        def once(line: str) -> str:
            is_new = line not in said
            said.add(line)
            return line if is_new else ""

        def of_a_bar(found: re.Match[str]) -> str:
            return "\r" + once(f"{PROGRESS}{found[1]} {found[2] or ''}\n")

        text = self.without_paths(text if text.endswith("\n") or not text else text + "\n")
        for sign, pattern, left in _NO_RESULTS:
            text = pattern.sub(left, text) if sign in text else text
        if "\r" in text:
            text = re.sub(r"^([^\r\n]+)(?=\r)", r"\1\n", _BAR.sub(of_a_bar, text), flags=re.MULTILINE)
            text = re.sub(r"\r([^\r\n]*)(?=\r)", lambda own: own[1].strip() and f"{PROGRESS}{own[1]}\n", text)
            text = text.replace("\r", "")
        if "Warning: " in text:
            text = _WARNING.sub(lambda found: once(found[1]), text)
        if any(f"{suffix}:" in text for suffix in _SOURCES):
            text = _LINE_NUMBER.sub(r"\1", text)
        lines = text.split("\n")[:-1]
        return (
            lines if max(map(len, lines), default=0) <= LONGEST_LINE else [p for line in lines for p in _pieces(line)]
        )


def _pieces(line: str) -> Iterator[str]:
    for piece in _PIECE.findall(line) if line[LONGEST_LINE:] else [line]:
        yield digest(piece) if piece[LONGEST_LINE:] else piece
