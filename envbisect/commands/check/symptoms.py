"""Pass, fail or inconclusive, for a failure or a difference."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from envbisect.commands.check.judge import Broken, Judged, Shown, not_judged
from envbisect.commands.check.suite import Case
from envbisect.errors import listing
from envbisect.experiment.calibration import Calibration
from envbisect.experiment.doubts import Doubt, doubts_about, rules_out
from envbisect.experiment.driver import Steps
from envbisect.experiment.failures import Failures
from envbisect.experiment.outputs import Outputs
from envbisect.experiment.protocol import Block, Untimed
from envbisect.experiment.reach import choose_reach, how_far
from envbisect.experiment.sample import Sample
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.symptom import Failure, Symptom
from envbisect.measure.failures import UNTESTABLE
from envbisect.measure.workload import Command
from envbisect.model.lock import Lock

_GOES_ON_AFTER_THE_TESTS = re.compile(r"(?s)\b(pytest|unittest)\b.*(&&|;|(?<!\\)\n)\s*\w")


class _NotClean(Exception):
    pass


def alone(comparer: Sorting, case: Case) -> Steps[Judged | None]:
    """Of a candidate that is both of the comparer's ends. None if only the baseline can tell what its run means."""
    lock, taken = comparer.ends.slow, dict[Untimed, Sample]()

    def run(protocol: Untimed, only_old: bool = False, limit: float | None = None) -> Steps[list[Sample]]:
        if protocol not in taken:
            block = Block((lock,), protocol, inspect=True, together=False, step_limit=limit)
            (taken[protocol],) = yield from comparer.take(block)
        sample = taken[protocol]
        is_short = sample.seen.stops_at_a_failure or sample.seen.passed_tests == 0
        if sample.outcome != "ok" or _failures_in([sample]) or is_short:
            raise _NotClean
        return [sample] if only_old else [sample, sample]

    comparer.begin("ends", f"Checking {case.title}")
    try:
        protocol, _ = yield from choose_reach(comparer.symptom, comparer.criterion.watch, run)
    except _NotClean:
        return None
    comparer.calibration = Calibration(protocol)
    return _passed(comparer, case, Shown(0, len(taken)), "It has no failure, so the baseline was not run.")


def without_a_baseline(case: Case, samples: Sequence[Sample], why: str) -> Judged:
    """Of a candidate whose run was not clean."""
    shown = Shown(0, len(samples), _broken(_failures_in(samples), samples))
    return replace(not_judged(case, why), remark=_ending("The candidate", samples[-1]), shown=shown)


def are_left_aside(samples: Sequence[Sample], judged: Judged) -> bool:
    names = {failure.name for failure in _failures_in(samples)}
    return bool(names and judged.shown and names <= set(judged.shown.left_aside))


def side_by_side(comparer: Sorting, case: Case) -> Steps[Judged]:
    (baseline, candidate), evidence = comparer.ends, comparer.evidence
    comparer.begin("ends", f"Checking {case.title}")
    if baseline == candidate:
        yield from comparer.take(Block((candidate,), comparer.protocol, inspect=True, together=False))
    else:
        yield from comparer.meet(comparer.ends)
    old, new = (_whole_runs(comparer, lock) for lock in comparer.ends)
    shown = Shown(
        len(evidence.samples[baseline.id]) if baseline != candidate else 0, len(evidence.samples[candidate.id])
    )
    if evidence.is_broken(baseline):
        why = f"{_ending('The baseline', evidence.failures(baseline)[-1])} So there is nothing to compare with."
        return without_a_baseline(case, new, why)
    if evidence.is_broken(candidate):
        return _not_running(case, evidence.failures(candidate)[-1], shown)
    answer = "same" if baseline == candidate else comparer.strict(comparer.ends).answer
    if isinstance(reading := evidence.reading, Outputs):
        if sample := evidence.bad_sample(candidate):
            shown = replace(shown, partings=reading.partings(evidence.first(baseline), sample))
        is_clear, remark = answer == "same", "Its results are the baseline's."
    else:
        shown = _with_failures(shown, old, new, comparer, is_worse=answer == "worse")
        is_clear, remark = answer != "worse" and not shown.failures, "It has no failure that the baseline has not."
    if is_clear:
        remark = "The two are the same environment." if baseline == candidate else remark
        return _passed(comparer, case, shown, remark)
    if answer == "worse":
        judged = Judged(case, "fail", remark=_how_often(comparer), symptom=comparer.symptom, shown=shown)
        return judged.doubted(doubt for doubt in _doubts(comparer) if doubt.rules_out == "any verdict")
    why = f"The {comparer.symptom.find} comes only at times, and may be chance. {_how_often(comparer)}".strip()
    return Judged(case, "inconclusive", shown=shown).doubted([Doubt(why, "an all-clear"), *_doubts(comparer)])


def _passed(comparer: Sorting, case: Case, shown: Shown, remark: str) -> Judged:
    seen = _whole_runs(comparer, comparer.ends.slow)[-1].seen
    doubts = [*_doubts(comparer), *_about_what_is_left_aside(case, shown)]
    if seen.passed_tests == 0 and comparer.symptom.find == "failure" and not rules_out(doubts, is_all_clear=True):
        doubts.append(Doubt("No test passes in the candidate. Check the command.", "an all-clear"))
    if rules_out(doubts, is_all_clear=True):
        return Judged(case, "inconclusive", shown=shown).doubted(doubts)
    if seen.passed_tests:
        skipped = f", skipped: {seen.skipped_tests}" if seen.skipped_tests else ""
        remark += f" Tests passed: {seen.passed_tests}{skipped}."
    remark = f"{remark} {how_far(comparer.protocol, seen)}".strip()
    return Judged(case, "pass", remark=remark, shown=shown).doubted(doubts)


def _doubts(comparer: Sorting) -> list[Doubt]:
    return doubts_about(comparer, dict(zip(comparer.ends, ("the baseline", "the candidate"), strict=True)))


def _not_running(case: Case, sample: Sample, shown: Shown) -> Judged:
    """The baseline runs, and the candidate shows neither the symptom nor its absence."""
    assert case.symptom
    said = _ending("The candidate", sample)
    if sample.seen.built is False:
        return Judged(case, "fail", remark=said, shown=shown)
    shown = replace(shown, failures=_broken(_failures_in([sample]), [sample]))
    if case.symptom.find == "difference" and UNTESTABLE not in sample.problem:
        return Judged(case, "fail", remark=said, symptom=Symptom("failure", steps=case.symptom.steps), shown=shown)
    why = "--match does not match that." if case.symptom.pattern else "That says nothing either way."
    return Judged(case, "inconclusive", shown=shown).doubted([Doubt(f"{said} {why}", "an all-clear")])


def _with_failures(
    shown: Shown, old: Sequence[Sample], new: Sequence[Sample], comparer: Sorting, is_worse: bool
) -> Shown:
    """The search follows some of the candidate's failures. Here every one counts, but a test that fails in both."""
    reading = comparer.evidence.reading
    assert isinstance(reading, Failures)
    followed = {failure.name for failure in reading.sought} if is_worse else set()
    aside = {failure.name for failure in _failures_in(old) if failure.kind == "test"} - followed | reading.flaky
    found = _failures_in(new, old)
    # Beside --match, the reading has excused whatever else both sides end in.
    own = [f for f in found if (f.name not in aside if f.kind == "test" else reading.sought)]
    return replace(shown, failures=_broken(own, new), left_aside=sorted(aside & {f.name for f in found}))


def _about_what_is_left_aside(case: Case, shown: Shown) -> Iterator[Doubt]:
    if shown.left_aside and isinstance(case.workload, Command) and _GOES_ON_AFTER_THE_TESTS.search(case.workload.text):
        yield Doubt(
            "These tests fail on both sides, which hides how the rest of the command ends: "
            f"{listing(shown.left_aside, 3)}. Deselect them, or check each part of the command on its own.",
            "an all-clear",
        )


def _whole_runs(comparer: Sorting, lock: Lock) -> list[Sample]:
    """Those that went as far as the ends have chosen, with all of the tests."""
    assert isinstance(comparer.protocol, Untimed)
    protocol, samples = replace(comparer.protocol, tests=()), comparer.evidence.samples[lock.id]
    return [sample for sample in samples if sample.protocol == protocol] or comparer.evidence.attempts(lock)


def _failures_in(samples: Sequence[Sample], baseline: Sequence[Sample] = ()) -> list[Failure]:
    """One of each name. An exception that was only logged is none."""
    reading = Failures(baseline or samples, (), (), "")
    return list({(f.kind, f.name): f for sample in samples for f in reading.of(sample)}.values())


def _broken(failures: Iterable[Failure], samples: Sequence[Sample]) -> list[Broken]:
    tracebacks = {name: text for sample in samples for name, text in sample.seen.tracebacks.items()}
    return [Broken(f.kind, f.name, f.text, tracebacks.get(f.name or f.kind, "")) for f in failures]


def _ending(side: str, sample: Sample) -> str:
    problem = " ".join(sample.problem.split()).rstrip(".")
    if sample.seen.built is False:
        return f"{side} does not install: {problem}."
    return f"{side} does not pass: {problem}." if problem else ""


def _how_often(comparer: Sorting) -> str:
    old, new = map(comparer.evidence.tally, comparer.ends)
    if not comparer.evidence.is_by_chance:
        return ""
    return (
        f"It showed in {new.bad} of {new.runs} runs of the candidate, and in {old.bad} of {old.runs} of the baseline."
    )
