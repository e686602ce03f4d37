"""Whether a bundle's two sides show what its job expects. run.sh judges by this, and so does the host."""

import math
import re
from typing import Any, Callable, Dict, List

Json = Dict[str, Any]
Run = Callable[[str, float], Json]  # of the side with that name, for at most so many seconds, or 0

HANGS, NO_FAILURE = "did not finish", "the bad side does not fail"
MOST_FOUND = 1000
PATIENCE = 10  # times what the first side took


def found_in(text: str, expected: Json) -> List[List[str]]:
    """For each pattern, what its first group has at each match."""
    matches = (re.finditer(pattern, text, re.MULTILINE) for pattern in expected.get("patterns", ()))
    return [["".join(match.groups("")[:1]) for _, match in zip(range(MOST_FOUND), own)] for own in matches]


def what_is_amiss(job: Json, run: Run) -> str:
    """Nothing, if it is reproduced."""
    judge = {"failure": _of_a_failure, "difference": _of_a_difference}.get(job.get("find", ""), _of_a_slowdown)
    return judge(job["expected"], run)


def _patience(expected: Json, first: Json) -> float:
    return float(max(expected["hangs_after"], PATIENCE * first["seconds"])) if expected["hangs_after"] else 0.0


def _fails(side: str, seen: Json) -> str:
    return f"the {side} side {seen['ending']}" + (f": {seen['last']}" if seen["last"] else "")


def _of_a_failure(expected: Json, run: Run) -> str:
    def has_it(seen: Json) -> bool:
        return all(seen["found"]) and (seen["status"] != 0 or expected["may_exit_with_0"])

    good = run("good", 0)
    if has_it(good) or (good["status"] != 0 and not expected["good_may_fail"]):
        return _fails("good", good)
    for _ in range(expected["tries"]):
        bad = run("bad", _patience(expected, good))
        if has_it(bad):
            return ""
    return NO_FAILURE if bad["status"] == 0 else "it fails in another way, as " + _fails("bad", bad)


def _of_a_difference(expected: Json, run: Run) -> str:
    good = run("good", 0)
    if good["status"] != 0:
        return _fails("good", good)
    for _ in range(expected["tries"]):
        bad = run("bad", _patience(expected, good))
        if bad["status"] != 0:
            return _fails("bad", bad)
        if any(good["found"] + bad["found"]):
            differs = any(map(_differ, good["found"], bad["found"], expected["gaps"]))
        else:  # it lies in an array or a pickle. What holds a time differs anyway.
            again, other = run("good", 0)["digests"], bad["digests"]
            differs = any(again.get(name) == own != other.get(name) for name, own in good["digests"].items())
        if differs:
            return ""
    return "both sides give the same"


def _differ(good: List[str], bad: List[str], gap: float) -> bool:
    if not gap or len(good) != len(bad):
        return good != bad
    return any(abs(float(one) - float(other)) >= gap for one, other in zip(good, bad))


def logarithm(fast: Json, slow: Json) -> float:
    """Of how much costlier the second is."""
    return math.log(max(slow["cost"], 1e-300) / max(fast["cost"], 1e-300))


def _of_a_slowdown(expected: Json, run: Run) -> str:
    """It is reproduced from half of the way to the expected ratio."""
    logarithms = []
    for _ in range(expected["tries"]):
        fast = run("fast", 0)
        if fast["status"] != 0:
            return _fails("fast", fast)
        slow = run("slow", _patience(expected, fast))
        if slow["status"] != 0:
            return "" if slow["ending"].startswith(HANGS) else _fails("slow", slow)
        logarithms.append(logarithm(fast, slow))
        mean = sum(logarithms) / len(logarithms)
        if len(logarithms) >= expected["rounds"] and mean >= math.log(expected["ratio"]) / 2:
            return ""
    return f"the slow side is {math.exp(mean):.2f}x as costly as the fast one, and not {expected['ratio']:.2f}x"
