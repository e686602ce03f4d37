"""Reads the number that a command prints. The host uses this, and so does a bundle."""

import re
from typing import Tuple

_WHOLE = re.compile(r"\.?\d(?:[\d.,_'\u2019\u202f\xa0]*\d)?(?:[eE][-+]?\d+)?")
_IN_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,_'\u2019\u202f\xa0])\d{3}(\1\d{3})*(\.\d+)?")
_UNIT = re.compile(r" ?([^\W\d_]+(?:/[^\W\d_]+)?)?")


def last_number(pattern: str, output: str) -> Tuple[float, str]:
    """And the word after it, where the pattern leaves that open. A pattern such as ([0-9.]+) may catch only a piece
    of 1,300.0 or 9.0e+03; it then stands for the whole. Raises ValueError, with the reason."""
    matches = [match for match in re.finditer(pattern, output, re.MULTILINE) if match.group(1)]
    if not matches:
        raise ValueError(f"printed no positive number for the pattern {pattern}")
    match = matches[-1]
    start, end = match.span(1)
    # Where the pattern goes on beside its group, it has said where the number ends.
    left = start if match.start() < start else output.rfind("\n", 0, start) + 1
    right = end if match.end() > end else len(output)
    whole = next((found for found in _WHOLE.finditer(output, left, right) if found.end() > start), None)
    if whole and whole.start() < end:
        start, end = min(start, whole.start()), max(end, whole.end())
    text = output[start:end].strip().rstrip(".,")
    thousands = _IN_THOUSANDS.fullmatch(text)
    try:
        number = float(text.replace(thousands.group(1), "") if thousands else text)
    except ValueError:
        raise ValueError(f"printed '{text[:40]}', which is not a number like 1300.5, 1,300.5 or 1.3e3") from None
    if not 0 < number < float("inf"):
        raise ValueError(f"printed no positive number for the pattern {pattern}, but '{text[:40]}'")
    unit = _UNIT.match(output, end) if match.end() <= end else None
    return number, (unit and unit.group(1)) or ""
