"""A file's content as lines, whatever its format. A date or a version that is stamped into it stands apart."""

import bz2
import gzip
import hashlib
import lzma
import re
import sqlite3
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from envbisect.experiment.symptom import CONDENSED
from envbisect.measure.outputs import pickles
from envbisect.measure.outputs.arrays import npy_lines, safetensors_lines
from envbisect.measure.outputs.text import BLOCK, Cleaner

STAMPED = 2**16  # bytes at each end of a file, in which stamps are sought
_LINES_AT_ONCE = 2**15
_STAMP = re.compile(
    rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?|(?<=D:)\d{14}|\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}|"
    rb"\d+\.\d+\.\d+(?:(?:\+|\.?dev|\.post|rc)\w+)?"
)


def _inflated(file: IO[bytes]) -> IO[bytes]:
    """As joblib packs a file."""
    inner, unpacker = tempfile.TemporaryFile(), zlib.decompressobj()  # noqa: SIM115  (the caller closes it)
    inner.writelines(map(unpacker.decompress, iter(partial(file.read, STAMPED), b"")))
    return inner


_PACKED: dict[bytes | tuple[bytes, ...], Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
    (b"x\1", b"x^", b"x\x9c", b"x\xda"): _inflated,
}

Blocks = Iterator[list[str]]


def blocks_of(file: IO[bytes], name: str, cleaner: Cleaner) -> Blocks:
    try:
        yield from _by_its_format(file, name, cleaner)
    except Exception:
        yield list(byte_lines(file))


def _by_its_format(file: IO[bytes], name: str, cleaner: Cleaner) -> Blocks:
    size, head = _size(file), file.read(8192)
    file.seek(0)
    for unpack in (unpack for magic, unpack in _PACKED.items() if head.startswith(magic)):
        with unpack(file) as inner:
            yield from blocks_of(inner, name, cleaner)
        return
    if head.startswith(b"PK\3\4"):
        parts = _zip_blocks(zipfile.ZipFile(file), cleaner)
    elif head[257:262] == b"ustar":
        parts = _tar_blocks(file, cleaner)
    elif reader := _reader(head, name, size):
        parts = _cleaned(reader(file), cleaner)
    else:
        yield from cleaner.blocks(file)
        return
    yield [CONDENSED]
    yield from parts


def _size(file: IO[bytes]) -> int:
    size = file.seek(0, 2)
    file.seek(0)
    return size


def _reader(head: bytes, name: str, size: int) -> Callable[[IO[bytes]], Iterator[str]] | None:
    """None for a text."""
    if re.match(rb"\x80[\2-\5]", head) and size <= pickles.LARGEST:
        return pickles.pickle_lines
    if name.endswith(".safetensors"):
        return safetensors_lines
    if "tfevents" in Path(name).name:
        return _event_lines
    known = {b"\x93NUMPY": npy_lines, b"\x89PNG": _png_lines, b"PAR1": _parquet_lines, b"SQLite f": _database_lines}
    is_binary = re.search(rb"[\0-\6\x0e-\x1a]|^%PDF|^\x80", head)
    return next((read for magic, read in known.items() if head.startswith(magic)), byte_lines if is_binary else None)


def _cleaned(lines: Iterator[str], cleaner: Cleaner) -> Blocks:
    while block := list(islice(lines, _LINES_AT_ONCE)):
        yield cleaner.lines("\n".join(block), set())


def named(name: str, blocks: Iterable[list[str]]) -> Blocks:
    """As one of several files in a source."""
    yield [name]
    yield from ([f"{name}: {line}" for line in block if line != CONDENSED] for block in blocks)


def _zip_blocks(archive: zipfile.ZipFile, cleaner: Cleaner) -> Blocks:
    names = sorted(archive.namelist())
    if index := next((name for name in names if re.fullmatch(r"[^/]+/data\.pkl", name)), None):
        yield from _cleaned(pickles.checkpoint_lines(archive, index), cleaner)
        return
    for name in (name for name in names if name != "docProps/app.xml"):  # an office file's, which names its writer
        with archive.open(name) as member:
            yield from named(name, blocks_of(member, name, cleaner))


def _tar_blocks(file: IO[bytes], cleaner: Cleaner) -> Blocks:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            own = archive.extractfile(member) if member.isfile() else None
            yield from named(member.name, blocks_of(own, member.name, cleaner) if own else [[member.linkname]])


def byte_lines(file: IO[bytes]) -> Iterator[str]:
    size, checksum, stamps = _size(file), hashlib.sha256(), list[bytes]()
    middle = max(0, size - 2 * STAMPED)
    for part in (STAMPED, *[BLOCK] * (middle // BLOCK), middle % BLOCK, STAMPED):
        is_an_end = not file.tell() or file.tell() >= STAMPED + middle
        data = file.read(part)
        stamps += _STAMP.findall(data) if is_an_end else []
        checksum.update(_STAMP.sub(b"", data) if is_an_end else data)
    yield _stamped("bytes", stamps, checksum.hexdigest())


def _stamped(title: str, stamps: Iterable[bytes], checksum: str) -> str:
    return " ".join([f"{title}:", *map(bytes.decode, dict.fromkeys(stamps)), f"h{checksum[:16]}"])


def _parquet_lines(file: IO[bytes]) -> Iterator[str]:
    """Its footer has the versions of its writers, and all of that once more in base64. The encoder's stands beside
    the data, whose bytes may change with it."""
    file.seek(-8, 2)
    start = file.seek(-8 - int.from_bytes(file.read(4), "little"), 2)
    footer, checksum = re.sub(rb"(?s)(?<=ARROW:schema).{2,4}[\w+/=]+", b"", file.read()[:-8]), hashlib.sha256()
    file.seek(0)
    while data := file.read(min(BLOCK, start - file.tell())):
        checksum.update(data)
    yield _stamped("data", re.findall(rb"version (\d[\d.]*\d)", footer), checksum.hexdigest())
    yield _stamped("footer", _STAMP.findall(footer), hashlib.sha256(_STAMP.sub(b"", footer)).hexdigest())


def _png_lines(file: IO[bytes]) -> Iterator[str]:
    """Releases pack the same pixels in other ways, and sign their work."""
    unpacker, pixels = zlib.decompressobj(), hashlib.sha256(file.read(8))
    for head in iter(partial(file.read, 8), b""):
        data = file.read(int.from_bytes(head[:4]) + 4)[:-4]
        if head[4:] in (b"tEXt", b"iTXt"):
            yield data.replace(b"\0", b" ").decode(errors="backslashreplace")
        else:
            pixels.update(unpacker.decompress(data) if head[4:] == b"IDAT" else data)
    yield _stamped("pixels", [], pixels.hexdigest())


def _database_lines(file: IO[bytes]) -> Iterator[str]:
    with closing(sqlite3.connect(f"{Path(file.name).absolute().as_uri()}?immutable=1", uri=True)) as database:
        yield from database.iterdump()


def _event_lines(file: IO[bytes]) -> Iterator[str]:
    """TensorBoard's log, with one record to a line."""
    for head in iter(partial(file.read, 12), b""):
        yield " ".join(_fields(file.read(int.from_bytes(head[:8], "little") + 4)[:-4]))


def _fields(message: bytes) -> list[str]:
    """The values in a protocol buffer, read without its schema."""
    found, rest = [], iter(message)

    def integer() -> int:
        byte = next(rest)
        return byte if byte < 128 else byte - 128 + (integer() << 7)

    if message.isascii() and message.decode().isprintable():
        return [message.decode()]
    try:
        for tag in rest:
            if not 8 <= tag < 128 or tag % 8 not in (0, 1, 2, 5):
                raise StopIteration
            if form := {1: "<d", 5: "<f"}.get(tag % 8):
                found.append(repr(*struct.unpack(form, bytes(islice(rest, struct.calcsize(form))))))
            else:
                found += _fields(bytes(islice(rest, integer()))) if tag % 8 else [str(integer())]
    except (StopIteration, struct.error, ValueError, RecursionError):
        is_text = b"\0" not in message and message.isascii()
        return message.decode().split() if is_text else [f"h{zlib.crc32(message):08x}"]
    return found
