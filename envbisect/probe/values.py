"""Writes what a step returns as lines of text, the same way under every release. The host uses this for arrays too."""

import math
import sys
import zlib
from collections import deque
from enum import Enum
from itertools import islice
from types import GeneratorType
from typing import Any, Iterable, Iterator, List, Mapping, Optional, Sequence, Tuple

FIRST, PARTS, MOST_ITEMS, LONGEST, MOST_LINES = 16, 8, 2000, 1800, 200000


def numbers_of(value: Any) -> Any:
    """A flat array or tensor of float64, or None if it holds something else."""
    if hasattr(value, "is_sparse") and hasattr(value, "detach"):
        value = (value.to_dense() if value.is_sparse else value).detach().cpu()
        is_complex = getattr(value, "is_complex", bool)()
        return (sys.modules["torch"].view_as_real(value) if is_complex else value).double().contiguous().view(-1)
    numpy = sys.modules.get("numpy")
    if numpy is None or not (any(hasattr(value, way) for way in ("__array__", "__array_interface__", "toarray"))):
        return None
    array = numpy.asarray(value.toarray() if hasattr(value, "toarray") else value).ravel()
    if array.dtype.kind == "c":
        return numpy.stack([array.real, array.imag], -1).ravel().astype("float64")
    is_too_long = array.dtype.kind in "iu" and array.size and max(int(array.max()), -int(array.min())) > 2**53
    return array.astype("float64") if array.dtype.kind in "biuf" and not is_too_long else None


def summary(flat: Any) -> List[float]:
    """Changes with any of its numbers, and with their order."""
    return [float(each) for each in (flat.mean(), flat.min(), flat.max(), flat.cumsum(0).mean() / len(flat))]


def lines_of(name: str, value: Any, within: Sequence[int] = ()) -> Iterator[str]:
    """`within` has the ids of what holds it."""
    if id(value) in within or (value is None and not within):
        return
    within = [*within, id(value)]
    if not isinstance(value, type) and hasattr(value, "iloc"):  # a series or a data frame
        yield from lines_of(f"{name}.index", value.index, within)
        for label, column in value.items() if hasattr(value, "columns") else ():
            yield from lines_of(f"{name}[{label}]", column.values, within)
        if hasattr(value, "columns"):
            return
    if not isinstance(value, type) and hasattr(value, "filled") and hasattr(value, "mask"):
        yield from lines_of(f"{name}.mask", value.mask, within)
        value = value.filled(0)
    flat = None if isinstance(value, type) else numbers_of(value)
    if flat is not None:
        yield from _of_array(name, value, flat)
        return
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    items = _items(value)
    if items is None:
        items = _attributes(value)
        text = repr(value) if isinstance(value, (str, bytes)) else " ".join(repr(value).split())
        if not (items and _is_plain(value)):
            yield f"{name} = {text}" if len(text) <= LONGEST else f"{name} = {_checksum([text])}"
    for place, item in items[:MOST_ITEMS]:
        yield from lines_of(name + place, item, within)
    if items[MOST_ITEMS:]:
        rest = (line for place, item in items[MOST_ITEMS:] for line in lines_of(place, item, within))
        yield f"{name}[{MOST_ITEMS}:{len(items)}] = {_checksum(rest)}"


def is_a_result(value: Any) -> bool:
    """Not what a call gives back in passing: a model, a part of a plot, a generator, a handle."""
    if isinstance(value, (list, tuple, dict)):
        return all(map(is_a_result, islice(value.values() if isinstance(value, dict) else value, FIRST)))
    is_a_tool = any(hasattr(type(value), name) for name in ("fit", "parameters", "draw", "__next__"))
    return hasattr(value, "__array__") or not (is_a_tool or " at 0x" in repr(value))


def _items(value: Any) -> Optional[List[Tuple[str, Any]]]:
    """Of a collection or a model."""
    if isinstance(value, Mapping):
        return [(f"[{key}]", item) for key, item in value.items()]
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        listed = sorted(value, key=repr) if isinstance(value, (set, frozenset)) else value
        return [(f"[{index}]", item) for index, item in enumerate(listed)]
    if isinstance(value, (GeneratorType, map, filter, zip)):
        return _items(list(islice(value, MOST_LINES)))
    if hasattr(value, "getpixel") and not isinstance(value, type):  # an image, where numpy is not at hand
        return [("", value.tobytes())]
    if hasattr(value, "state_dict") and hasattr(value, "parameters") and not isinstance(value, type):
        return _items(value.state_dict())
    return None


def _is_plain(value: Any) -> bool:
    """Its attributes are all that there is to it."""
    return not any("__repr__" in vars(kind) for kind in type(value).__mro__[:-1]) or hasattr(
        value, "__dataclass_fields__"
    )


def _attributes(value: Any) -> List[Tuple[str, Any]]:
    """A repr may leave much out. But beside one, the private attributes are a library's own affair."""
    if callable(value) or isinstance(value, (type(sys), Enum)):
        return []
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if name[:2] != "__"]
    own = {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}}
    return [(f".{name}", item) for name, item in own.items() if _is_plain(value) or not str(name).startswith("_")]


def _checksum(lines: Iterable[str]) -> str:
    checksum = 0
    for line in lines:
        checksum = zlib.crc32(line.encode(errors="backslashreplace") + b"\n", checksum)
    return f"h{checksum:08x}"


def for_a_reply(lines: List[str]) -> List[str]:
    rest = lines[MOST_LINES:]
    return lines[:MOST_LINES] + ([f"{len(rest)} more lines: {_checksum(rest)}"] if rest else [])


def _of_array(name: str, value: Any, flat: Any) -> Iterator[str]:
    shape = tuple(getattr(value, "shape", ()))
    if not shape and len(flat) == 1:
        yield f"{name} = {float(flat[0])!r}"
        return
    yield f"{name} has shape {list(shape)}, {str(getattr(value, 'dtype', '')).replace('torch.', '')}"
    for index, number in enumerate(flat[:FIRST].tolist()):
        yield f"{name}[{index}] = {number!r}"
    length = max(1, -(-(len(flat) - FIRST) // PARTS))
    for start in range(FIRST, len(flat), length):
        yield from summary_lines(name, start, flat[start : start + length])


def summary_lines(name: str, start: int, part: Any) -> Iterator[str]:
    title, finite = f"{name}[{start}:{start + len(part)}] has", abs(part) < float("inf")
    if not finite.all():  # they would hide all the others
        places, others = (~finite * 1.0).cumsum(0).sum(), part[~finite]
        signs = [int(count.sum()) for count in (others != others, others > 0, others < 0)]
        yield "{} {} nan, {} inf and {} -inf, at places that add up to {}".format(title, *signs, int(places))
    if finite.any():
        part = part[finite] + 0.0  # which has no negative zero
        data = __import__("ctypes").string_at(part.data_ptr(), 8 * len(part)) if hasattr(part, "data_ptr") else part
        figures = "mean {!r}, least {!r}, most {!r}, running mean {!r}".format(*summary(part))
        yield f"{title} {figures}, h{zlib.crc32(data):08x}"
        # Under a tolerance, large numbers would hide a change in small ones.
        logarithms = sys.modules["torch" if hasattr(part, "data_ptr") else "numpy"].log(abs(part) + 1e-6)
        yield f"{title} a typical size of {math.exp(float(logarithms.mean())):.9e}"
