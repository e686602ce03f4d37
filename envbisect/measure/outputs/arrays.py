"""Reads arrays of any size from a stream, a piece at a time."""

import json
import math
import zlib
from collections.abc import Iterator
from typing import IO

import numpy as np

from envbisect.probe.values import FIRST, lines_of, numbers_of, summary_lines

PIECE = 2**20  # numbers
BFLOAT = "bfloat"  # which numpy lacks
TORCH_TYPES = {
    "Double": "f8",
    "Float": "f4",
    "Half": "f2",
    "BFloat16": BFLOAT,
    "Long": "i8",
    "Int": "i4",
    "Short": "i2",
}
_SAFE_TYPES = {"F64": "f8", "F32": "f4", "F16": "f2", "BF16": BFLOAT, "I64": "i8", "I32": "i4", "I16": "i2"}


def array_lines(name: str, kind: str, file: IO[bytes], size: int = 2**62) -> Iterator[str]:
    """Of the next `size` bytes."""
    stored, start = np.dtype("u2" if kind == BFLOAT else kind), 0
    while data := file.read(min(size - start * stored.itemsize, PIECE * stored.itemsize)):
        piece = np.frombuffer(data, stored)
        piece = (piece.astype("u4") << 16).view("f4") if kind == BFLOAT else piece
        if not start and len(piece) <= FIRST:
            yield from lines_of(name, piece)
        elif (flat := numbers_of(piece)) is None:
            yield f"{name}[{start}:{start + len(piece)}] = h{zlib.crc32(data):08x}"
        else:
            yield from summary_lines(name, start, flat)
        start += len(piece)


def npy_lines(file: IO[bytes]) -> Iterator[str]:
    is_first_format = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_format else np.lib.format.read_array_header_2_0
    shape, is_fortran, kind = read(file)
    if math.prod(shape) <= PIECE:
        yield from lines_of("", np.frombuffer(file.read(), kind).reshape(shape, order="F" if is_fortran else "C"))
    else:
        yield f"shape {list(shape)}, {kind}" + (", by columns" if is_fortran else "")
        yield from array_lines("", kind.str, file)


def safetensors_lines(file: IO[bytes]) -> Iterator[str]:
    length = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(length))
    yield from lines_of("metadata", dict(sorted((header.pop("__metadata__", None) or {}).items())))
    for name, tensor in sorted(header.items()):
        start, end = tensor["data_offsets"]
        file.seek(8 + length + start)
        yield f"{name} has shape {tensor['shape']}, {tensor['dtype']}"
        yield from array_lines(name, _SAFE_TYPES.get(tensor["dtype"], "u1"), file, end - start)
