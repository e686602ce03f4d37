"""The rows of the answer that the explanation gives: where the time went, and the fix."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from envbisect.commands.bisect.run import Result
from envbisect.experiment.metric import Metric
from envbisect.experiment.sorting import Sorting
from envbisect.explain.written import FIXED, PATCH
from envbisect.inputs.requirement_list import FORMAT as LIST
from envbisect.report import observations
from envbisect.report.answer import Line, detail
from envbisect.report.outcome import held_words, reservations, tested
from envbisect.report.words import bounds, count, directions, listing, shown_ratio, times

_NOTABLE = 0.3  # of the time that was added
_MOST_FINDINGS = 2
_MOST_MOVED = 6
_seconds = Metric().show

Document = Mapping[str, Any]


def explained_lines(result: Result, explanation: Document) -> Iterator[Line]:
    """`explanation` is as in the JSON, and empty if there is none."""
    if result.verdict.slowdown_is_proven:
        yield from _where(result, explanation)
    for found in explanation.get("findings", ())[:_MOST_FINDINGS] if not result.verdict.culprits else ():
        place = f" ({found['line']})" * bool(found["line"])
        yield Line("Also", f"In the workload itself: {found['title']}{place}.")
        yield Line("Also", f"Remedy, not measured: {found['remedy']}")
    if result.explanation and result.verdict.culprits:
        yield from _fix(result, explanation)
    elif result.outcome and not result.options.explain:
        yield Line("Then", f"With {held_words(result.outcome.candidate)}, {tested(result)}.")
        yield from reservations(result, "Then")
    if (applied := result.applied) and applied.problem:
        yield Line("Fix", f"Not applied: {applied.problem}")
    elif applied:
        yield Line(
            "Fix", f"Applied to {listing(map(os.path.relpath, applied.files))}. Install from there as you always do."
        )


def _where(result: Result, explanation: Document) -> Iterator[Line]:
    if result.explanation and result.explanation.layer:
        yield Line("Where", f"In the model, {result.explanation.layer.text}")
    old, new = (observations.typical_metrics(side).get("step", 0.0) for side in observations.end_samples(result))

    def grown(rows: Sequence[Document]) -> Document | None:
        return next((row for row in rows[:1] if row["new"] - row["old"] >= _NOTABLE * (new - old) > 0), None)

    phases = [{"name": name, "old": before, "new": after} for name, before, after in observations.phase_growth(result)]
    phase = grown(phases) if result.options.conditions.metric.name == "step" else None
    line, call, function, package = (
        grown(explanation.get(key, ())) for key in ("lines", "operators", "functions", "packages")
    )
    inside = f", inside {package['name']}" if package else ""
    if found := call or line or function or phase:
        name = f"The phase '{found['name']}'" if found is phase and ":" not in found["name"] else found["name"][:70]
        place = f" ({place})" if (place := found.get("line") or (line and line["line"])) else ""
        yield Line("Where", f"{name}{place}: {_growth(found)}{inside}.")
    elif package:
        yield Line("Where", f"Inside {package['name']}: {_growth(package)}.")
    if phase and found is not phase:
        yield detail("Where", f"The phase '{phase['name']}': {_growth(phase)}.")
    if settings := [f"{row['name']} {row['old']} -> {row['new']}" for row in explanation.get("settings", ())]:
        yield Line("Where", f"torch reports other settings: {listing(settings, 3)}.")


def _growth(row: Document) -> str:
    return f"{_seconds(row['old']) if row['old'] else 'nothing'} -> {_seconds(row['new'])} a step"


def _fix(result: Result, explanation: Document) -> Iterator[Line]:
    fix, remedy = explanation["fix"], result.explanation and result.explanation.fix
    if not remedy:
        cut_short = [note for note in explanation["notes"] if note.startswith("The search for remedies")]
        yield Line("Fix", cut_short[0] if cut_short else "None was found. The report lists what was tried.")
        return
    yield from (Line("Fix", step["action"], step["line"]) for step in fix["steps"])
    blamed = {found.change.key for culprit in result.culprits for found in culprit.packages}
    candidate = remedy.candidate
    if candidate.kind == "build" and blamed.isdisjoint(candidate.keys):
        yield Line("Fix", f"That is a faster build of {listing(candidate.keys)}, which is where the time goes.")
    among = f", among them {listing(fix['keeps'], 3)}" if fix["keeps"] else ""
    keeps = f" It keeps {fix['kept']} of the {fix['of']} changes{among}." if fix["of"] > 1 else ""
    keeps = keeps or (f" It keeps {listing(fix['keeps'], 3)}." if fix["keeps"] else "")
    how = f" with {count(len(fix['also_moved']), 'more change')}" if fix["also_moved"] else ""
    if isinstance(result.comparer, Sorting):
        yield Line("Fix", f"Tested{how}: {tested(result)}.{keeps}")
        yield from reservations(result, "Fix")
    else:
        yield Line("Fix", f"Measured{how}: {_measured(result, fix)}.{keeps}")
    if moved := fix["also_moved"]:
        yield Line("Fix", f"{'They are' if moved[1:] else 'That is'} {listing(moved, _MOST_MOVED)}.")
    yield from (Line("Fix", note) for note in fix["notes"])
    if (
        fix["why_untried"]
        and fix["steps"]
        and result.ends.new.spec.format != LIST
        and not ((result.explanation and result.explanation.has_fixed_files) or candidate.is_in_the_code)
    ):
        why, *words = fix["why_untried"].splitlines()
        yield Line("Fix", f"These steps were not tried, only those packages. {why}")
        yield from (Line("Fix", line) for line in words)
    elif fix["passes"] and fix["files"] and not (fix["patch"] or result.applied):
        yield Line("Fix", "--apply writes it.")
    elif fix["patch"] and not result.applied:
        yield Line("Fix", f"--apply writes it, and so does: git apply {shlex.quote(str(result.options.out / PATCH))}")
    if fix["against"]:
        yield Line("Fix", f"It goes against your {listing(fix['against'], 3)}. No fix was found that does not.")
    file = f"{result.options.out / FIXED} has every package as it was tested." if explanation["fixed"] else ""
    if not fix["is_whole"]:
        yield Line("Fix", f"These pins have to move with it: {listing(fix['other_pins'], 4)}. {file}".strip())
    elif file:
        yield Line("Fix", file, is_detail=len(fix["also_moved"]) <= _MOST_MOVED)


def _measured(result: Result, fix: Document) -> str:
    old, new = result.ends.short_labels
    worse, better = directions(result.options.conditions.metric)
    gain = f"{shown_ratio(fix['gain']).partition(' (')[0]} {better} than {new}"
    if fix["outcome"] == "restores":
        return f"{gain}, and no {worse} than {old}"
    left, within = times(fix["to_old"]["ratio"]), bounds(fix["to_old"]["low"], fix["to_old"]["high"])
    of_old = f"takes {left}x the time of" if worse == "slower" else f"is {left}x"
    return f"{gain}, and {of_old} {old} ({within})"
