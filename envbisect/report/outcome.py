"""What the workload does with the culprits of a failure or a difference held back, in words."""

from collections.abc import Iterator

from envbisect.commands.bisect.run import Result
from envbisect.experiment.failures import Failures
from envbisect.experiment.protocol import Untimed
from envbisect.experiment.sample import Sample
from envbisect.experiment.sorting import Sorting
from envbisect.explain.candidates import Candidate
from envbisect.explain.rounds import Outcome
from envbisect.report.answer import Line
from envbisect.report.words import count, listing


def held_words(candidate: Candidate) -> str:
    packages = ((key, candidate.lock.packages.get(key)) for key in candidate.keys)
    return listing(f"{key.name} {own.version}" if own else f"no {key.name}" for key, own in packages)


def tested(result: Result) -> str:
    outcome, comparer, old = result.outcome, result.comparer, result.ends.short_labels[0]
    assert outcome and isinstance(comparer, Sorting)
    if not outcome.passes:
        return _what_is_left(outcome, comparer)
    if comparer.symptom.find == "difference":
        return f"the results are those of {old}"
    before, runs = (
        [sample for sample in comparer.earlier if sample.lock == lock.id and _is_whole(sample)]
        for lock in (comparer.ends.fast, outcome.candidate.lock)
    )
    reading = (
        outcome.search.comparer.evidence.reading
        if outcome.search and isinstance(outcome.search.comparer, Sorting)
        else None
    )
    flaky = reading.flaky if isinstance(reading, Failures) else set()
    aside = (set().union(*map(_failed_tests, before)) | flaky) & set().union(*map(_failed_tests, runs))
    clean = sum(_failed_tests(run) <= aside and (run.outcome == "ok" or bool(_failed_tests(run))) for run in runs)
    if not clean:
        return f"that is gone, and the workload still fails as it does in {old}"
    share = "" if clean == len(runs) else f" in {clean} of {count(len(runs), 'run')}"
    when = ", some only at times" if flaky else ""
    return f"it works{share}" + (f", but for {count(len(aside), 'test')} that {old} fails too{when}" if aside else "")


def _is_whole(sample: Sample) -> bool:
    return isinstance(sample.protocol, Untimed) and not sample.protocol.tests


def _failed_tests(sample: Sample) -> set[str]:
    return {failure.name for failure in sample.seen.failures if failure.kind == "test"}


def _what_is_left(outcome: Outcome, comparer: Sorting) -> str:
    lock, search = outcome.candidate.lock, outcome.search
    if comparer.is_bad(lock):
        return "it is not gone" if comparer.levels(comparer.ends, lock) == [1.0] else "only a part of it is gone"
    if outcome.problem:
        return "the workload fails in another way"
    if search and search.comparer.lenient(search.ends).mean <= 0:
        return "that is gone, but the workload was not seen to pass"
    return "that is gone, and the workload still " + ("fails" if comparer.symptom.find == "failure" else "differs")


def reservations(result: Result, label: str) -> Iterator[Line]:
    """What would have kept the run of the fix from being an all-clear."""
    assert result.outcome
    if result.outcome.problem:
        yield Line(label, result.outcome.problem.splitlines()[0])
    elif (search := result.outcome.search) and all(own.comparer is not search.comparer for own in result.later):
        doubts = (doubt for doubt in search.verdict().doubts if doubt.is_grave and doubt not in result.verdict.doubts)
        yield from (Line(label, f"With that as new: {doubt.text}") for doubt in doubts)
