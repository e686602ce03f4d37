"""Writes what a step returns as lines of text, the same way under every release. The host uses this for arrays too."""

import sys
from typing import Any, Iterator, List

FIRST, PARTS, MOST_ITEMS, DEEPEST = 16, 8, 200, 6


def numbers_of(value: Any) -> Any:
    """A flat array or tensor of float64, or None if it holds something else."""
    if hasattr(value, "is_sparse") and hasattr(value, "detach"):
        value = (value.to_dense() if value.is_sparse else value).detach().cpu()
        is_complex = getattr(value, "is_complex", bool)()
        return (sys.modules["torch"].view_as_real(value) if is_complex else value).double().contiguous().view(-1)
    numpy = sys.modules.get("numpy")
    if numpy is None or not (hasattr(value, "__array__") or hasattr(value, "toarray")):
        return None
    array = numpy.asarray(value.toarray() if hasattr(value, "toarray") else value).ravel()
    if array.dtype.kind == "c":
        return numpy.stack([array.real, array.imag], -1).ravel().astype("float64")
    is_too_long = array.dtype.kind in "iu" and array.size and max(int(array.max()), -int(array.min())) > 2**53
    return array.astype("float64") if array.dtype.kind in "biuf" and not is_too_long else None


def summary(flat: Any) -> List[float]:
    """Changes with any of its numbers, and with their order."""
    return [float(each) for each in (flat.mean(), flat.min(), flat.max(), flat.cumsum(0).mean() / len(flat))]


def lines_of(name: str, value: Any, depth: int = 0) -> Iterator[str]:
    if depth > DEEPEST or (value is None and not depth):
        return
    if hasattr(value, "columns") and hasattr(value, "items"):  # a data frame
        yield from lines_of(f"{name}.index", value.index, depth + 1)
        value = dict(value.items())
    flat = numbers_of(value)
    if flat is not None:
        yield from _of_array(name, value, flat)
    elif isinstance(value, (bool, int, float, complex, str, bytes)):
        yield f"{name} = {value!r}"[:2000]
    elif isinstance(value, (dict, list, tuple, set, frozenset)) or hasattr(value, "tolist"):
        listed = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(listed, (dict, list, tuple, set, frozenset)):
            yield f"{name} = {listed}"
            return
        listed = sorted(listed, key=repr) if isinstance(listed, (set, frozenset)) else listed
        items = list(listed.items() if isinstance(listed, dict) else enumerate(listed))
        for key, item in items[:MOST_ITEMS]:
            yield from lines_of(f"{name}[{key}]", item, depth + 1)
        if items[MOST_ITEMS:]:
            rest = "\n".join(line for key, item in items[MOST_ITEMS:] for line in lines_of(str(key), item, depth + 1))
            yield f"{name}[{MOST_ITEMS}:{len(items)}] = {_checksum(rest)}"
    else:
        text = " ".join(repr(value).split())
        yield f"{name} = {type(value).__name__ if ' at 0x' in text else text}"[:2000]


def _checksum(text: str) -> str:
    return f"h{__import__('zlib').crc32(text.encode(errors='replace')):08x}"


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
        part = flat[start : start + length]
        title, finite = f"{name}[{start}:{start + len(part)}] has", abs(part) < float("inf")
        if not finite.all():  # they would hide all the others
            places, others = (~finite * 1.0).cumsum(0).sum(), part[~finite]
            signs = [int(count.sum()) for count in (others != others, others > 0, others < 0)]
            yield "{} {} nan, {} inf and {} -inf, at places that add up to {}".format(title, *signs, int(places))
        if finite.any():
            yield "{} mean {!r}, least {!r}, most {!r}, running mean {!r}".format(title, *summary(part[finite]))
