"""The answer of `envbisect check`."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from envbisect.commands.check.judge import Judged, Shown
from envbisect.commands.check.result import SANITY, Check, Fix
from envbisect.report.documents import bisection_json
from envbisect.report.folder import save
from envbisect.report.inspection import relaxation_lines, relaxations_json
from envbisect.report.pages.check import causes, parting_lines
from envbisect.report.pages.model import Page
from envbisect.report.stack import between_ranks, ranks_text
from envbisect.report.words import (
    SCHEMA,
    count,
    covered_json,
    doubts_json,
    duration,
    estimate_json,
    listing,
    unreached_text,
    watched_json,
    watched_text,
)

_LISTED, _MOST_DIFFERENCES = 5, 20


def save_check(check: Check) -> tuple[dict[str, Any], Page]:
    """With the reports of its bisections, each in its own folder."""
    bisections = defaultdict(list)
    for title, results in check.bisections.items():
        for result in results:
            save(result.options.out, "result", document := bisection_json(result))
            bisections[title].append({**document, "folder": result.options.out.name})
    document = check_json(check, bisections)
    return document, save(check.options.out, "check", document)


def check_json(check: Check, bisections: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    where = check.options.conditions.device.description + (
        "" if check.runtime == "local" else f", in {check.runtime.title()}"
    )
    return {
        "schema": SCHEMA,
        "verdict": check.outcome,
        "candidate": check.inputs[-1].label,
        "baseline": check.baseline,
        "sanity": list(map(asdict, check.sanity)),
        "sanity_bisection": next(iter(bisections.get(SANITY.title, ())), None),
        "benchmarks": [_benchmark(judged, bisections.get(judged.case.title, ())) for judged in check.judged],
        "fix": check.fix and _fix(check.fix),
        "confidence": check.options.confidence,
        "hardware": check.hardware,
        "runtime": check.runtime,
        "relaxations": relaxations_json(check.inputs),
        "warnings": check.notes,
        "seconds": round(check.seconds, 1),
        "summary": "\n".join(_summary(check, bisections)),
        "footer": f"{duration(check.seconds)} on {where}. Report: {check.options.out / 'check.html'}",
    }


def _benchmark(judged: Judged, bisections: Sequence[Any]) -> dict[str, Any]:
    case, ranks = judged.case, dict.fromkeys(("baseline", "candidate"))
    ranks |= zip(list(ranks), map(between_ranks, judged.samples), strict=False)
    return {
        "name": case.name,
        "find": case.symptom.find if case.symptom else "slowdown",
        "outcome": judged.outcome,
        "ratio": judged.ratio and estimate_json(judged.ratio),
        "threshold": case.threshold,
        "metric": case.metric.name,
        "baseline": judged.baseline,
        "candidate": judged.candidate,
        "against_saved": judged.against_saved,
        "detail": f"{judged.detail} {ranks_text(*ranks.values())}".strip(),
        **({"ranks": ranks} if case.workload.ranks else {}),
        "doubts": doubts_json(judged.doubts),
        "watched": watched_json(judged.watched),
        "covered": covered_json(judged.covered),
        **_shown(judged.shown),
        "with_the_fix": judged.is_of_the_fix,
        "bisection": bisections[0] if bisections else None,
        "later_bisections": list(bisections[1:]),
    }


def _shown(shown: Shown | None) -> dict[str, Any]:
    runs = shown and {"baseline": shown.baseline_runs, "candidate": shown.candidate_runs}
    shown = shown or Shown(0, 0)
    return {
        "runs": runs,
        "failures": list(map(asdict, shown.failures)),
        "tests_failing_in_both": list(shown.left_aside),
        "differences": [{**asdict(found), "relative": found.relative} for found in shown.partings[:_MOST_DIFFERENCES]],
    }


def _fix(fix: Fix) -> dict[str, Any]:
    explanation = fix.result.explanation
    patch = explanation.draft.patch if explanation and explanation.draft and explanation.has_patch else None
    return {
        "folder": fix.result.options.out.name,
        "patch": patch,
        "outcomes": {title: judged.outcome for title, judged in fix.judged.items()},
        "written": list(map(str, fix.written)),
    }


def _summary(check: Check, bisections: Mapping[str, Sequence[Any]]) -> Iterator[str]:
    candidate = check.inputs[-1].label
    outcomes = [(found.name, found.outcome) for found in check.sanity] + [
        (j.case.title, j.outcome) for j in check.judged if not j.is_of_the_fix
    ]
    named = listing(name for name, outcome in outcomes if outcome == check.outcome)
    against = f"{candidate} against {check.baseline}" if check.baseline else candidate
    timed = [judged for judged in check.judged if not judged.case.symptom]
    if check.outcome == "fail":
        yield f"Fail: {against}. Failed: {named}."
    elif check.outcome == "inconclusive":
        yield f"Inconclusive: {against}. Not settled: {named or 'what the budget cut short'}."
        yield from (f"{j.case.name}: {doubt.text}" for j in timed for doubt in j.doubts if doubt.is_grave)
        if check.needs_samples:
            yield "What would settle it: more samples (add --budget 1h), a wider threshold, or --fresh on a quiet node."
    elif not timed:
        yield f"Pass: {against}."
    elif check.baseline:
        parts = listing(f"{j.case.name} only in {j.covered.part}" for j in check.judged if j.covered.part)
        scope = f" ({parts})" if parts else ""
        yield f"Pass: {against}. Within the threshold on {count(len(timed), 'benchmark')}{scope}."
        yield from (unreached_text(judged.covered) for judged in check.judged if judged.covered.unreached)
        seen = [judged.watched for judged in check.judged if judged.watched]
        yield from map(watched_text, sorted(seen, key=lambda watched: (watched.has_ended, watched.seconds))[:1])
    else:
        yield f"Timed {candidate} on {count(len(timed), 'benchmark')}."
    for judged in (judged for judged in check.judged if judged.case.symptom):
        yield from _symptom_lines(judged)
        if culprits := [culprit for own in bisections.get(judged.case.title, ()) for culprit in own["culprits"]]:
            yield f"  Cause: {causes(culprits)}."
    if check.fix:
        yield from _fix_lines(check.fix)
    if not check.agenda.bisect and check.to_bisect:
        yield "--bisect goes on to the culprit."
    said = {doubt.text for judged in check.judged for doubt in judged.doubts if check.outcome == "inconclusive"}
    yield from (f"Note: {note}" for note in check.notes if note not in said)
    yield from relaxation_lines(check.inputs)


def _symptom_lines(judged: Judged) -> Iterator[str]:
    shown = judged.shown or Shown(0, 0)
    which = ", with the fix" if judged.is_of_the_fix else ""
    yield f"{judged.case.title}: {judged.outcome}{which}. {judged.detail}".strip()
    yield from (f"  {failure.text}" for failure in shown.failures[:_LISTED])
    if more := shown.failures[_LISTED:]:
        yield f"  and {len(more)} more, listed in the report"
    for parting in shown.partings[:1]:
        yield from (f"  {line}" for line in parting_lines(asdict(parting)))
    if shown.left_aside:
        yield f"  Left aside, since the baseline fails there too: {listing(shown.left_aside, 3)}."


def _fix_lines(fix: Fix) -> Iterator[str]:
    if passed := [title for title, judged in fix.judged.items() if judged.outcome == "pass"]:
        yield f"The fix in {fix.result.options.out} passes {listing(passed)}."
    for judged in fix.unmet:
        yield f"The fix has not passed {judged.case.title}: {judged.outcome}. {judged.detail}".strip()
    if fix.written:
        yield f"Wrote it to {listing(map(os.path.relpath, fix.written))}."
