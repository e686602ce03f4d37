"""What a bundle has to show, in the form that probe/signs.py judges by."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from envbisect.experiment.criterion import Comparison
from envbisect.experiment.evidence import Pair
from envbisect.experiment.outputs import Parting
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.symptom import Failure
from envbisect.masking import MASK
from envbisect.probe.signs import HANGS

_MOST_FAILURES, _MOST_LINES, _MOST_PIECES = 10, 3, 4
_MOST_TRIES, _MISSED = 30, 0.01  # of a symptom that comes only at times
_ROUNDS = 3  # of a timing, at most
_PATIENCE = 10.0  # seconds, with a side that hangs
_NUMBER = re.compile(r"(?<![\w.])(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|-?inf)(?![\w.])")
_ANY_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?|nan|-?inf"


def one_of_each(failures: Sequence[Failure]) -> list[Failure]:
    """A few, with as many reasons as there are."""
    firsts = {failure.message: failure for failure in reversed(failures)}
    return sorted(failures, key=lambda failure: firsts[failure.message] != failure)[:_MOST_FAILURES]


def pytest_ids(failures: Sequence[Failure]) -> list[str]:
    return [f.name for f in failures if f.kind == "test" and not re.match(r"\w+ \([\w.]+\)", f.name)]


def of_a_slowdown(boundary: Comparison) -> dict[str, Any]:
    found = boundary.estimate
    text = f"{'at least ' if found.at_least else ''}{found.ratio:.2f}x was measured"
    patience = _PATIENCE if found.at_least else 0
    return {"text": text, "ratio": round(found.ratio, 3), "hangs_after": patience, "rounds": 1, "tries": _ROUNDS}


def of_a_failure(
    comparer: Sorting, pair: Pair, failures: Sequence[Failure], is_whole: bool, timeout: float
) -> dict[str, Any]:
    """Where the whole workload runs, the good side may have other failures, as old has."""
    return {
        "text": failures[0].text,
        "patterns": [sign for failure in failures for sign in _signs(failure, comparer.symptom.pattern)],
        "hangs_after": min(_PATIENCE, timeout) if failures[0].kind == "hang" else 0,
        "may_exit_with_0": failures[0].kind == "pattern",
        "good_may_fail": is_whole and any(s.outcome != "ok" for s in comparer.evidence.samples[pair.fast.id]),
        "tries": _tries(comparer, pair),
    }


def of_a_difference(comparer: Sorting, pair: Pair) -> dict[str, Any]:
    partings = comparer.partings_across(pair)[:_MOST_LINES]
    signs = [sign for parting in partings for sign in _lines_like(parting)]
    return {
        "text": "a difference" + "".join(f" in {parting.where}" for parting in partings[:1]),
        "patterns": [pattern for pattern, _ in signs],
        "gaps": [gap for _, gap in signs],
        "hangs_after": 0,
        "tries": _tries(comparer, pair),
    }


def _tries(comparer: Sorting, pair: Pair) -> int:
    tally = comparer.evidence.tally(pair.slow)
    return min(_MOST_TRIES, math.ceil(math.log(_MISSED, tally.good / tally.runs))) if all(tally) else 1


def _signs(failure: Failure, pattern: str) -> list[str]:
    reason = failure.text.removeprefix(failure.name).removeprefix(" - ")
    match failure.kind:
        case "pattern":
            return [pattern]
        case "hang":
            return [f"^It {HANGS}"]
        case "signal":
            return [f"^It exits with status -{failure.name}$"]
        case "status":
            return [f"^It exits with status {failure.name}$", _wording(failure.text.partition(": ")[2])]
        case "exception":
            return [_wording(failure.text.partition(", after ")[0])]
    name = re.escape(failure.name if pytest_ids([failure]) else failure.name.partition(")")[0])
    # Without a summary, pytest only heads a section with the name.
    return [
        rf"^(?:FAIL|FAILED|ERROR):? {name}(?![\w\[])",
        "(?i)assert" if failure.message == "assert" else _wording(reason),
    ]


def _wording(message: str) -> str:
    """Less what may be otherwise on another machine: paths, numbers and secrets."""
    pieces = (piece.strip() for piece in re.split(r"\S*[/*]\S*|\b\d\w*", message[:200]))
    return ".*?".join(map(re.escape, list(filter(None, pieces))[:_MOST_PIECES]))


def _lines_like(parting: Parting) -> Iterator[tuple[str, float]]:
    """A pattern for each form of the line, with the least gap of the number that it catches, if that is what differs.
    Another machine may round otherwise, and other numbers in the line may be times."""
    lines = [line for line in (parting.old, parting.new) if line and line.strip() and MASK not in line]
    with suppress(IndexError, ValueError):
        if parting.numbers and math.isfinite(gap := abs(parting.numbers[1] - parting.numbers[0])):
            numbers = zip(*(map(float, _NUMBER.findall(line)) for line in (lines[0], lines[1])), strict=True)
            yield _form(lines[0], list(numbers).index(parting.numbers)), gap / 2
            return
    forms = dict.fromkeys(map(_form, lines))
    yield from ((form if len(forms) > 1 or not lines[1:] else f"({form})", 0.0) for form in forms)


def _form(line: str, caught: int | None = None) -> str:
    def shown(word: str) -> str:
        return r"\S+" if re.search("/.*/", word) else re.escape(word)  # a path is of this machine

    words = [r"\s*".join(map(shown, part.split())) for part in _NUMBER.split(line)]
    numbers = [f"({_ANY_NUMBER})" if n == caught else f"(?:{_ANY_NUMBER})" for n in range(len(words) - 1)]
    pieces = [piece for pair in zip(words, [*numbers, ""], strict=True) for piece in pair if piece]
    return r"^[ \t]*" + r"[ \t]*".join(pieces) + r"[ \t\r]*$"
