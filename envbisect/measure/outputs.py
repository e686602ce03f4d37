"""What a process has printed and written, as lines that can be compared with another environment's."""

import hashlib
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from envbisect.probe.values import lines_of

FIRST_LINES, LAST_LINES, LONGEST_LINE = 4500, 500, 2000
MOST_BYTES = 2**26  # of text

_PIECE = re.compile(r"(?:[^,\s]+[,\s]*){1,20}")  # of a long line, such as JSON's
_NO_RESULTS = {
    r"^.*\r(?!$)|\x1b\[[\d;]*[A-Za-z]": "",  # colours, and what a progress bar has overwritten
    r"(?<= at )0x[0-9a-f]{6,}|\b0x[57][0-9a-f]{11}\b": "0x",  # addresses
    r"\((main|default|tags/\S+), [^)]*\) ?\[GCC[^]]*\]": "",  # of sys.version
    r"python3\.\d+(?=/)": "python3",
}


def text_lines(text: str, own_folders: list[str]) -> list[str]:
    """Less what only tells where and how it ran. The middle of a long text stands as one line."""
    folders = "|".join(map(re.escape, own_folders))
    text = re.sub(rf"(?:{folders})(?:/[0-9a-f]{{12,}})*|{re.escape(tempfile.gettempdir())}/tmp[\w.-]+", "...", text)
    lines = text.removesuffix("\n").split("\n") if text else []
    for pattern, replacement in _NO_RESULTS.items():
        lines = [re.sub(pattern, replacement, line) for line in lines]
    lines = [piece for line in lines for piece in (_PIECE.findall(line) if line[LONGEST_LINE:] else [line])]
    if middle := lines[FIRST_LINES:-LAST_LINES]:
        lines[FIRST_LINES:-LAST_LINES] = [f"({len(middle)} more lines: {_digest(chr(10).join(middle))})"]
    cut = (line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]} {_digest(line)}" for line in lines)
    return list(cut)


def _digest(text: str) -> str:
    return "h" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def read_text(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return file.read(MOST_BYTES).decode(errors="replace")
    return ""


def file_lines(path: Path, own_folders: list[str], shown: Callable[[str], str] = str) -> list[str]:
    """`shown` gives a text as the user is to see it."""
    with suppress(EOFError, ValueError, zipfile.BadZipFile):
        if path.suffix in (".npy", ".npz"):
            loaded = np.load(path)
            return list(lines_of("", dict(loaded) if path.suffix == ".npz" else loaded))
    if path.suffix in (".pt", ".pth") and zipfile.is_zipfile(path):
        return list(_tensors(path))
    with suppress(zlib.error):
        if path.suffix == ".png":
            return [f"pixels: h{hashlib.sha256(_pixels(path.read_bytes())).hexdigest()[:16]}"]
    if path.stat().st_size <= MOST_BYTES and "\0" not in (text := read_text(path)):
        return text_lines(shown(text), own_folders)
    with path.open("rb") as file:
        return [f"bytes: h{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"]


def _pixels(png: bytes) -> bytes:
    """The other chunks tell the release that drew it."""
    start, packed = 8, []
    while start < len(png):
        end = start + 8 + int.from_bytes(png[start : start + 4])
        packed += [png[start + 8 : end]] if png[start + 4 : start + 8] == b"IDAT" else []
        start = end + 4
    return zlib.decompress(b"".join(packed))


def _tensors(path: Path) -> Iterator[str]:
    """The rest of torch's archive tells its release."""
    with zipfile.ZipFile(path) as archive:
        members = sorted((member.CRC, member.file_size) for member in archive.infolist() if "/data/" in member.filename)
    return (f"a tensor of {size} bytes: h{checksum:08x}" for checksum, size in members[:FIRST_LINES])
