"""What followed a verdict, for programs."""

from dataclasses import asdict
from typing import Any

from envbisect.commands.bisect.run import Result
from envbisect.experiment.metric import PHASE
from envbisect.explain.growth import Growth, by_line, by_operator, ranked
from envbisect.explain.remedies import Remedy
from envbisect.explain.run import Explanation
from envbisect.explain.written import FIXED
from envbisect.model.changes import changes_between
from envbisect.model.lock import Lock
from envbisect.report import observations
from envbisect.report.bundles import bundles_json
from envbisect.report.fix import fix_json
from envbisect.report.profile import findings_json
from envbisect.report.words import describe, estimate_json

_MOST_ROWS = 8
_LEAST_SHARE = 0.01  # of the slower step


def explanation_json(result: Result, found: Explanation) -> dict[str, Any]:
    notes = list(found.notes.texts)
    try:
        profiled = {**_growth(result, found), "findings": findings_json(found.new) if found.new else []}
    except Exception as error:  # a profile of an unforeseen shape must not cost the verdict
        profiled = {"lines": [], "operators": [], "functions": [], "packages": [], "findings": []}
        notes.append(f"The profiles could not be read: {error!r}")
    return {
        **profiled,
        "settings": _settings(result),
        "remedies": list(map(_remedy, found.remedies)),
        "fix": found.fix and fix_json(result, found.fix),
        "fixed": _fixed(found.fix, result.ends.as_given.new.lock) if found.fix and found.has_fixed_file else None,
        **bundles_json(found.bundles),
        "notes": notes,
        "seconds": round(found.seconds, 1),
    }


def _growth(result: Result, found: Explanation) -> dict[str, Any]:
    old, new = found.old, found.new
    if old is None or new is None:
        return {"lines": [], "operators": [], "functions": [], "packages": []}
    typical = list(map(observations.typical_metrics, observations.end_samples(result)))
    profiled = "first-step" if result.options.conditions.metric.name == "first-step" else "step"
    before, after = (metrics[profiled] for metrics in typical)
    backward = [metrics.get(PHASE + "backward", 0.0) for metrics in typical]

    def notable(rows: list[Growth]) -> list[dict[str, Any]]:
        return [asdict(row) for row in rows if max(row.old, row.new) >= _LEAST_SHARE * max(before, after)][:_MOST_ROWS]

    return {
        "lines": notable(by_line(old, new, (before, after))),
        "operators": notable(by_operator(old, new, (before, after), backward)),
        "functions": notable(ranked(old.functions, new.functions, (before, after))),
        "packages": notable(ranked(old.packages, new.packages, (before, after))),
    }


def _settings(result: Result) -> list[dict[str, Any]]:
    old, new = (sample.seen.settings or {} for sample in observations.inspected_ends(result))
    # A switch that one release lacks says nothing about a default. A variable that one side lacks does.
    names = [
        name
        for name in {**old, **new}
        if (name in old and name in new) or (old and new and "_" in name and name.isupper())
    ]
    return [
        {"name": name, "old": old.get(name), "new": new.get(name)} for name in names if old.get(name) != new.get(name)
    ]


def _remedy(remedy: Remedy) -> dict[str, Any]:
    return {
        "kind": remedy.candidate.kind,
        "changes": list(remedy.candidate.changes),
        "lock": remedy.candidate.lock.id,
        "outcome": remedy.outcome,
        "to_old": remedy.to_old and estimate_json(remedy.to_old),
        "gain": remedy.gain and estimate_json(remedy.gain),
        "problem": remedy.problem,
    }


def _fixed(fix: Remedy, new: Lock) -> dict[str, Any]:
    changes = [
        change for key, change in changes_between(new, fix.candidate.lock).items() if key not in fix.candidate.keys
    ]
    return {
        "file": FIXED,
        "pins": list(fix.candidate.changes),
        "outcome": fix.outcome,
        "to_old": fix.to_old and estimate_json(fix.to_old),
        "also_moved": [describe(change) for change in changes if change.new],
        "removed": [str(change.key) for change in changes if not change.new],
    }
