"""How figures and packages are written."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from envbisect.errors import listing as listing
from envbisect.experiment.doubts import Doubt
from envbisect.experiment.metric import Metric
from envbisect.experiment.references import Covered, Watched
from envbisect.experiment.statistics import Estimate
from envbisect.masking import masked
from envbisect.model.changes import Change
from envbisect.model.lock import Package

SCHEMA = 1  # of every JSON answer
_JSON_DECIMALS = 4  # of a ratio
_WIDEST = 3  # an interval whose ends are further apart than this says nothing


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def times(ratio: float) -> str:
    ratio = round(ratio, _JSON_DECIMALS)  # or a page, which is made from the JSON, could differ in the last digit
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}"


def factor(logarithm: float) -> str:
    return times(math.exp(logarithm))


def ratio(estimate: Estimate) -> str:
    return f"{'at least ' if estimate.at_least else ''}{factor(estimate.mean)}x"


def bounds(low: float | None, high: float | None, prefix: str = "") -> str:
    """Of an interval of ratios, whose open end is None."""
    if low is None and high is not None:
        return f"{prefix}up to {times(high)}"
    if low is not None and high is None and low > 1:
        return f"{prefix}{times(low)} or more"
    if low is None or high is None or high > _WIDEST * low:
        # That it is above 1 is the point of many a comparison.
        sure = f" at {prefix.split()[0]} confidence" if prefix else ""
        if low is not None and low > 1:
            return f"at least {times(low)}x{sure}"
        return f"at most {times(high)}x{sure}" if high is not None and high < 1 else "not measured closely"
    return f"{prefix}{times(low)}-{times(high)}"


def interval(estimate: Estimate, prefix: str = "") -> str:
    found = estimate_json(estimate)
    return bounds(found["low"], found["high"], prefix)


def shown_ratio(found: Mapping[str, Any] | None) -> str:
    """Of a ratio as the JSON holds it."""
    if not found or found.get("ratio") is None:
        return ""
    low, high = found.get("low"), found.get("high")
    within = f" ({bounds(low, high)})" if found.get("pairs", 3) >= 3 and low is not None and high is not None else ""
    return f"{'at least ' * bool(found.get('at_least'))}{times(found['ratio'])}x{within}"


def sides(change: Change) -> tuple[str, str]:
    """Versions, with as much else as it takes to tell the two apart."""
    old, new = change.old, change.new
    same_build = bool(change.same_version and old and new and (old.version, old.build) == (new.version, new.build))

    def show(package: Package | None) -> str:
        if package is None:
            return "(unset)" if change.key.manager == "variable" else "(absent)"
        if package.manager == "variable":
            return repr(package.version)
        parts = [package.version]
        if change.same_version or change.changes_variant:
            parts.append(package.build)
        if same_build:
            parts.append(f"({package.sha256[:8] or package.id[:8]})")
        return " ".join(filter(None, parts))

    return show(old), show(new)


def describe(change: Change) -> str:
    return "{} {} -> {}".format(change.key, *sides(change))


def size(number_of_bytes: int) -> str:
    return f"{number_of_bytes / 1e9:.1f} GB" if number_of_bytes >= 1e9 else f"{math.ceil(number_of_bytes / 1e6)} MB"


def directions(metric: Metric) -> tuple[str, str]:
    """The words for worse and for better."""
    return {"seconds": ("slower", "faster"), "bytes": ("larger", "smaller")}.get(metric.unit, ("worse", "better"))


def estimate_json(estimate: Estimate) -> dict[str, Any]:
    def as_ratio(logarithm: float) -> float | None:
        return round(math.exp(logarithm), _JSON_DECIMALS) if math.isfinite(logarithm) else None

    return {
        "ratio": as_ratio(estimate.mean) if estimate.pairs or estimate.low == 0 else None,
        "low": as_ratio(estimate.low),
        "high": as_ratio(estimate.high),
        "pairs": estimate.pairs,
        "at_least": estimate.at_least,
    }


def watched_text(watched: Watched) -> str:
    runs = f", {watched.runs} times" * (watched.runs > 1)
    span = f"Each ran uninterrupted for {Metric().show(watched.seconds)} or more"
    if watched.has_ended:
        return f"{span}, to its end."
    return f"{span} ({watched.steps:,} steps){runs}. For what only shows later, raise --watch."


def covered_json(covered: Covered) -> dict[str, Any]:
    return {"whole": not covered.part, "part": covered.part or None, "unreached": list(covered.unreached)}


def unreached_text(covered: Covered) -> str:
    return (
        f"The work at {listing(covered.unreached)} lies outside those steps, and was not seen to run. To compare it "
        "too, give the script fewer steps, raise --watch, or name its loop with --loop."
    )


def watched_json(watched: Watched | None) -> dict[str, Any] | None:
    if watched is None:
        return None
    ratio = None if watched.ratio is None else round(math.exp(watched.ratio), _JSON_DECIMALS)
    return {"steps": watched.steps, "seconds": round(watched.seconds, 3), "runs": watched.runs, "ratio": ratio}


def doubts_json(doubts: Sequence[Doubt]) -> list[dict[str, str]]:
    return [{"text": doubt.text, "rules_out": doubt.rules_out} for doubt in doubts if doubt.is_grave]


def as_json(document: Mapping[str, Any]) -> str:
    return json.dumps(masked(document), indent=2) + "\n"
