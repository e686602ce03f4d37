"""Reads pickles, and torch's archives of them, without importing or running anything that they name."""

import math
import pickle
import zipfile
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any, NamedTuple

import numpy as np

from envbisect.measure.outputs.arrays import TORCH_TYPES, array_lines
from envbisect.probe.values import lines_of

LARGEST = 2**25  # bytes; as objects, that may take ten times as much


class _Storage(NamedTuple):
    kind: str
    key: str


class _Inert:
    """Stands for any class or function, and keeps what it is given."""

    def __new__(cls, *args: Any, **named: Any) -> "_Inert":
        self = super().__new__(cls)
        self.args, self.state, self.items, self.listed = args, named or None, {}, []
        return self

    def __init__(self, *args: Any, **named: Any) -> None:
        self.args: tuple[Any, ...]
        self.items: dict[Any, Any]
        self.listed: list[Any]

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Any) -> None:
        self.listed += values


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _as_bytes if (module, name) == ("_codecs", "encode") else type(name, (_Inert,), {})

    def persistent_load(self, pid: Any) -> _Storage:
        return _Storage(pid[1].__name__.removesuffix("Storage"), pid[2])


def _as_bytes(text: str, _encoding: str) -> bytes:
    return text.encode("latin1")


def pickle_lines(file: IO[bytes]) -> Iterator[str]:
    """Several may follow each other."""
    while file.read(1):
        file.seek(-1, 1)
        yield from _Walk(None, "").lines("", _Reader(file).load())


def checkpoint_lines(archive: zipfile.ZipFile, index: str) -> Iterator[str]:
    """`index` is its member data.pkl. The members beside that and the tensors only tell torch's release."""
    with archive.open(index) as file:
        yield from _Walk(archive, index.removesuffix(".pkl")).lines("", _Reader(file).load())


class _Walk:
    def __init__(self, archive: zipfile.ZipFile | None, folder: str) -> None:
        self._archive, self._folder = archive, folder
        self._above: set[int] = set()
        self._read: dict[object, str] = {}  # objects and storages, which may be shared many times over

    def lines(self, name: str, value: Any) -> Iterator[str]:
        identity = value if isinstance(value, _Storage) else id(value)
        if id(value) in self._above or identity in self._read:
            yield f"{name} is as {self._read.get(identity, 'above')}"
        elif isinstance(value, _Storage) and self._archive:
            self._read[value] = name
            with self._archive.open(f"{self._folder}/{value.key}") as file:
                yield from array_lines(name, TORCH_TYPES.get(value.kind, "u1"), file)
        elif (array := _array(value)) is not None:
            yield from lines_of(name, array)
        elif type(value).__name__ == "datetime":
            yield f"{name} = {datetime(value.args[0])}"  # type: ignore[call-arg]
        elif isinstance(value, _Inert | dict | list | tuple):
            if isinstance(value, _Inert) and value.state:
                yield f"{name} is a {type(value).__name__}"
                self._read[identity] = name
            self._above.add(id(value))
            for place, part in _parts(value):
                yield from self.lines(name + place, part)
            self._above.remove(id(value))
        else:
            yield from lines_of(name, value.__name__ if isinstance(value, type) else value, within=[0])


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from (
            (f"[{key if not isinstance(key, _Inert) else n}]", own) for n, (key, own) in enumerate(value.items())
        )
        yield from ((f" key {n}", key) for n, key in enumerate(value) if isinstance(key, _Inert))
    elif not isinstance(value, _Inert):
        is_numbers = value and all(type(item) is float for item in value)
        yield from [("", np.array(value))] if is_numbers else ((f"[{n}]", item) for n, item in enumerate(value))
    elif value.args and isinstance(value.args[0], _Storage):  # a tensor
        yield from [("", value.args[0]), ("", "at {}, of shape {} and strides {}".format(*value.args[1:4]))]
    else:
        parts = value.args[0] if len(value.args) == 1 else value.args, value.items, value.listed, value.state
        yield from (("", part) for part in parts if part is not None)


def _array(value: Any) -> Any:
    """Each of numpy's ways to pickle an array or a scalar has a dtype beside the bytes."""
    if not isinstance(value, _Inert):
        return None
    parts = (*value.args, *(value.state if isinstance(value.state, tuple) else ()))
    kinds = [part.args[0] for part in parts if type(part).__name__ == "dtype"]
    data = [part for part in parts if isinstance(part, bytes | bytearray)]
    if not (
        kinds and data and kinds[0][0] in "biufc" and type(value).__name__ in ("_reconstruct", "scalar", "_frombuffer")
    ):
        return None
    array = np.frombuffer(data[-1], kinds[0])
    shapes = [part for part in parts if isinstance(part, tuple) and math.prod(part) == array.size]
    return array.reshape(shapes[-1] if shapes else (), order="F" if {True, "F"} & set(parts[-2:-1]) else "C")
