"""The answer of `envbisect check`."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from envbisect.commands.check.judge import Judged
from envbisect.commands.check.run import SANITY, Check
from envbisect.report.documents import bisection_json
from envbisect.report.folder import save
from envbisect.report.inspection import relaxation_lines, relaxations_json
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


def save_check(check: Check) -> tuple[dict[str, Any], Page]:
    """With the reports of its bisections, each in its own folder."""
    bisections = {}
    for name, result in check.bisections.items():
        save(result.options.out, "result", document := bisection_json(result))
        bisections[name] = {**document, "folder": result.options.out.name}
    document = check_json(check, bisections)
    return document, save(check.options.out, "check", document)


def check_json(check: Check, bisections: Mapping[str, Any]) -> dict[str, Any]:
    where = check.options.conditions.device.description + (
        "" if check.runtime == "local" else f", in {check.runtime.title()}"
    )
    return {
        "schema": SCHEMA,
        "verdict": check.outcome,
        "candidate": check.inputs[-1].label,
        "baseline": check.baseline,
        "sanity": list(map(asdict, check.sanity)),
        "sanity_bisection": bisections.get(SANITY.name),
        "benchmarks": [
            {**_benchmark(judged), "bisection": bisections.get(judged.case.name)} for judged in check.judged
        ],
        "confidence": check.options.confidence,
        "hardware": check.hardware,
        "runtime": check.runtime,
        "relaxations": relaxations_json(check.inputs),
        "warnings": check.notes,
        "seconds": round(check.seconds, 1),
        "summary": "\n".join(_summary(check)),
        "footer": f"{duration(check.seconds)} on {where}. Report: {check.options.out / 'check.html'}",
    }


def _benchmark(judged: Judged) -> dict[str, Any]:
    case, ranks = judged.case, dict.fromkeys(("baseline", "candidate"))
    ranks |= zip(list(ranks), map(between_ranks, judged.samples), strict=False)
    return {
        "name": case.name,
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
    }


def _summary(check: Check) -> Iterator[str]:
    candidate = check.inputs[-1].label
    outcomes = [(found.name, found.outcome) for found in check.sanity] + [
        (j.case.name, j.outcome) for j in check.judged
    ]
    named = listing(name for name, outcome in outcomes if outcome == check.outcome)
    against = f"{candidate} against {check.baseline}" if check.baseline else candidate
    if check.outcome == "fail":
        yield f"Fail: {against}. Failed: {named}."
    elif check.outcome == "inconclusive":
        yield f"Inconclusive: {against}. Not settled: {named or 'what the budget cut short'}."
        yield from (f"{j.case.name}: {doubt.text}" for j in check.judged for doubt in j.doubts if doubt.is_grave)
        if check.needs_samples:
            yield "What would settle it: more samples (add --budget 1h), a wider threshold, or --fresh on a quiet node."
    elif check.baseline:
        parts = listing(f"{j.case.name} only in {j.covered.part}" for j in check.judged if j.covered.part)
        scope = f" ({parts})" if parts else ""
        yield f"Pass: {against}. Within the threshold on {count(len(check.judged), 'benchmark')}{scope}."
        yield from (unreached_text(judged.covered) for judged in check.judged if judged.covered.unreached)
        seen = [judged.watched for judged in check.judged if judged.watched]
        yield from map(watched_text, sorted(seen, key=lambda watched: (watched.has_ended, watched.seconds))[:1])
    else:
        yield f"Timed {candidate} on {count(len(check.judged), 'benchmark')}."
    if not check.agenda.bisect and check.to_bisect:
        yield "--bisect goes on to the culprit."
    said = {doubt.text for judged in check.judged for doubt in judged.doubts if check.outcome == "inconclusive"}
    yield from (f"Note: {note}" for note in check.notes if note not in said)
    yield from relaxation_lines(check.inputs)
