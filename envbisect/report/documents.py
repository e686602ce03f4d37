"""A bisection's answer, for programs."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from envbisect.commands.bisect.run import Result
from envbisect.experiment.criterion import Comparison
from envbisect.experiment.evidence import Pair
from envbisect.experiment.protocol import protocol_json
from envbisect.experiment.sample import Sample
from envbisect.experiment.sorting import Sorting
from envbisect.explain.commits.traced import Traced
from envbisect.measure.workload import Command
from envbisect.model.changes import Change, changes_between
from envbisect.model.cuda_stack import AXES, stack_of
from envbisect.model.lock import PYTHON, Lock
from envbisect.report import observations, stack
from envbisect.report.answer import as_text
from envbisect.report.changes import change_json
from envbisect.report.commits import commit_lines, commit_links, traced_json
from envbisect.report.explained import explained_lines
from envbisect.report.explanation import explanation_json
from envbisect.report.inspection import relaxations_json
from envbisect.report.symptom import SymptomText, across_json, symptom_json
from envbisect.report.terminal import Text, bisection_footer
from envbisect.report.words import SCHEMA, covered_json, doubts_json, estimate_json, watched_json
from envbisect.report.workload import facts_json, workload_json
from envbisect.resolve.resolver import Resolved
from envbisect.search.spread import Spread
from envbisect.search.verdict import Blamed, Cause, Culprit

_OF_STEPS, _OF_A_COMMAND = ("step", "startup", "first-step", "memory"), ("step", "memory")  # metrics


def bisection_json(result: Result) -> dict[str, Any]:
    verdict, options, given = result.verdict, result.options, result.ends.as_given
    old, new = observations.end_samples(result)
    sorting = result.comparer if isinstance(result.comparer, Sorting) else None
    explanation = result.explanation and explanation_json(result, result.explanation)
    text = SymptomText(result, sorting) if sorting else Text(result)
    answer = [*text.lines(), *explained_lines(result, explanation or {}), *commit_lines(result)]
    document = {
        "schema": SCHEMA,
        "find": options.criterion.symptom_name,
        "verdict": "not-reproduced" if sorting and verdict.kind == "no-slowdown" else verdict.kind,
        "symptom": sorting and symptom_json(result, sorting),
        "slowdown": estimate_json(verdict.slowdown),
        "culprits": [
            {**_culprit(own, culprit, result.traced), "round": number}
            for number, own in enumerate(result.rounds, 1)
            for culprit in own.verdict.culprits
        ],
        "later_rounds": list(map(_round, result.later)),
        "passes": result.outcome and (result.outcome.passes if sorting else result.fixed is not None),
        "changes": list(map(change_json, changes_between(given.old.lock.contents, given.new.lock.contents).values())),
        "suspects": [change_json(change) for change in verdict.suspects],
        "unexplained": verdict.unexplained and estimate_json(verdict.unexplained),
        "pairs_to_settle": verdict.pairs_to_settle,
        "out_of_time": verdict.out_of_time,
        "broken": [{"lock": lock, "name": result.names[lock], "problem": why} for lock, why in verdict.broken.items()],
        "learned": [{"change": str(change), "needs": str(needed)} for change, needed in verdict.learned],
        "warnings": [doubt.text for doubt in verdict.doubts],
        "doubts": doubts_json(verdict.doubts),
        "untouched": verdict.untouched,
        "watched": watched_json(verdict.watched),
        "covered": covered_json(verdict.covered),
        "spread": verdict.spread and _spread(verdict.spread),
        "relaxations": relaxations_json([result.ends.old, result.ends.new]),
        "erased": list(map(str, result.ends.gaps.lost)),
        "workload": workload_json(options.conditions.workload, result.comparer.evidence.stepping),
        "also_worse": [
            {"metric": w.metric.name, "old": w.before, "new": w.after, **estimate_json(w.estimate), "flag": w.flag}
            for w in verdict.also_worse
        ],
        "metric": options.conditions.metric.name,
        "threshold": options.threshold,
        "confidence": options.confidence,
        "device": observations.device_used(result),
        "runtime": result.runtime,
        "old": _end(result, result.ends.old, old),
        "new": _end(result, result.ends.new, new),
        "cost": {name: round(value, 1) for name, value in asdict(result.cost).items()},
        "explanation": explanation,
        "applied": result.applied
        and {"files": list(map(str, result.applied.files)), "problem": result.applied.problem or None},
        "links": list({link.text: asdict(link) for link in (*commit_links(result), *result.links)}.values()),
        "protocol": protocol_json(result.comparer.protocol),
        "higher_is_better": options.conditions.metric.higher_is_better,
        "journal": result.journal and result.journal.name,
        "environments": dict(result.names),
        "answer": list(map(asdict, answer)),
        "summary": as_text([line for line in answer if not line.is_detail]),
        "footer": bisection_footer(result),
    }
    return dict(_without_ratios(document)) if sorting else document


def _round(later: Result) -> dict[str, Any]:
    assert later.held
    return {
        "held": list(later.held.changes),
        "lock": later.held.lock.id,
        "verdict": "culprit" if later.verdict.culprits else "inconclusive",
        "symptom": symptom_json(later, later.comparer) if isinstance(later.comparer, Sorting) else None,
        "slowdown": estimate_json(later.verdict.slowdown),
        "suspects": list(map(change_json, later.verdict.suspects)),
        "doubts": doubts_json(later.verdict.doubts),
    }


def _without_ratios(part: Any) -> Any:
    """The search's measure of good and bad is of no use to a reader."""
    if isinstance(part, list):
        return list(map(_without_ratios, part))
    if not isinstance(part, dict):
        return part
    blank = {name: None for name in ("ratio", "low", "high", "added") if name in part and "at_least" in part}
    return {name: _without_ratios(value) for name, value in part.items()} | blank


def _spread(spread: Spread) -> dict[str, Any]:
    parts = [{"changes": list(map(str, sorted(part.keys))), **estimate_json(part.estimate)} for part in spread.parts]
    return {"parts": parts, "threshold": spread.threshold}


def _culprit(result: Result, culprit: Culprit, traced: Mapping[Pair, Traced]) -> dict[str, Any]:
    of_leaders = {cause.leader.change.key: traced.get(cause.closest.pair) for cause in culprit.causes}
    return {
        "kind": culprit.kind,
        **estimate_json(culprit.estimate),
        "added": culprit.added,
        "failures": [],
        "differences": [],
        "lines_that_differ": 0,
        **(
            across_json(result.comparer, culprit.causes[0].closest.pair) if isinstance(result.comparer, Sorting) else {}
        ),
        "needs": list(map(str, culprit.needs)),
        "gradual": any(cause.gradual for cause in culprit.causes),
        "packages": [_blamed(own) | traced_json(of_leaders.get(own.change.key)) for own in culprit.packages],
        "evidence": [_evidence(result, cause) for cause in culprit.causes],
    }


def _blamed(blamed: Blamed) -> dict[str, Any]:
    at = change_json(Change(blamed.change.key, blamed.last_fast, blamed.first_slow))
    so_far = blamed.unconfirmed and change_json(blamed.unconfirmed)
    return {
        **change_json(blamed.change),
        "last_fast": at["old"],
        "first_slow": at["new"],
        "last_good": at["old"],
        "first_bad": at["new"],
        "last_fast_build": at["old_build"],
        "first_slow_build": at["new_build"],
        "boundary": blamed.boundary,
        "untested": list(blamed.untested),
        "releases_searched": blamed.releases_searched,
        "unconfirmed": so_far and {"last_fast": so_far["old"], "first_slow": so_far["new"]},
    }


def _comparison(found: Comparison) -> dict[str, Any]:
    return {
        **estimate_json(found.estimate),
        "locks": [lock.id for lock in found.pair],
        "changes": list(map(change_json, changes_between(*found.pair).values())),
    }


def _evidence(result: Result, cause: Cause) -> dict[str, Any]:
    comparisons = {"near_old": cause.near_old, "near_new": cause.near_new, "boundary": cause.boundary}
    return {
        "package": str(cause.families[0][0].change.key),
        **{name: found and _comparison(found) for name, found in comparisons.items()},
        "tied": [str(first.change.key) for first, *_ in cause.families[1:]],
        "through_python": cause.python is not None,
        "cleared": list(map(str, cause.cleared)),
        "also_moved": [change_json(change) for change in cause.also_moved],
        "forced": cause.forced,
        "swaps": [{"package": str(swap.subject), "unsupported": swap.is_older} for swap in cause.swaps],
        "axes": stack.moved(*observations.stacks_across(result, cause)),
        "further_steps": [{**_blamed(step), **estimate_json(found.estimate)} for step, found in cause.further_steps],
        "also_undone": list(map(str, cause.also_undone)),
        "masked": cause.masked,
        "remainder_among": list(map(str, cause.remainder_among)),
        "remainder": cause.remainder and estimate_json(cause.remainder),
    }


def _versions(result: Result, lock: Lock) -> dict[str, str]:
    """Of Python, the culprits, and what a report about PyTorch is always asked for."""
    blamed = [culprit.causes[0].leader.change.key for culprit in result.culprits]
    parts = [part.package for part in stack_of(lock).parts.values()]
    packages = filter(None, [*map(lock.packages.get, (PYTHON, *blamed)), *parts])
    return {
        p.name: f"{p.version} {p.build * (p.key in blamed)}".strip() for p in packages if p.manager in ("conda", "pip")
    }


def _end(result: Result, end: Resolved, samples: list[Sample]) -> dict[str, Any]:
    first, attempts = observations.inspected(result, end.lock), result.comparer.evidence.attempts(end.lock)
    workload = result.options.conditions.workload
    unknown = dict.fromkeys(_OF_A_COMMAND if isinstance(workload, Command) else _OF_STEPS)
    # Processes that start together have no start-up of their own, so that may come from other blocks.
    metrics = {**unknown, **observations.typical_metrics(attempts), **observations.typical_metrics(samples)}
    return {
        "input": end.label,
        "lock": end.lock.id,
        "versions": _versions(result, end.lock),
        "metrics": metrics,
        "stack": {axis: [] for axis in AXES} | dict(stack.loaded(attempts)),
        **({"ranks": stack.between_ranks(samples or attempts)} if workload.ranks else {}),
        "first_process": first and {**unknown, **first.metrics},
        "facts": first and {**facts_json(first.seen), "turns": [turn.step for turn in first.turns]},
    }
