"""Pass, fail or inconclusive, for one benchmark."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envbisect.commands.check.baseline import Times
from envbisect.commands.check.sanity import Grade, loss_fault
from envbisect.commands.check.suite import Case
from envbisect.errors import BadInput, RunError
from envbisect.experiment.comparisons import compare_ends, is_slower
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment, Steps
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import NOISE_FLOOR, Estimate, look_at, t_quantile
from envbisect.measure.checks import disturbances, doubts
from envbisect.model.lock import Lock

SAVED_PROCESSES = 12


@dataclass(frozen=True)
class Judged:
    case: Case
    outcome: Grade
    ratio: Estimate | None = None
    baseline: float | None = None  # the typical value
    candidate: float | None = None
    detail: str = ""
    against_saved: bool = False
    is_doubted: bool = False  # more samples would not make it a pass

    def doubted(self, why: str) -> "Judged":
        outcome: Grade = "inconclusive" if self.outcome == "pass" else self.outcome
        return replace(self.noting(why), outcome=outcome, is_doubted=True)

    def noting(self, *notes: str) -> "Judged":
        return replace(self, detail=" ".join(filter(None, (self.detail, *notes))))

    @property
    def is_slower(self) -> bool:
        return self.outcome == "fail" and self.ratio is not None


def side_by_side(experiment: Experiment, case: Case, pair: Pair) -> Steps[Judged]:
    experiment.begin("ends", f"Checking {case.name}")
    yield from experiment.run(pair, 3, inspect=True, repeats=True)
    reference = experiment.evidence.samples[pair.fast.id][0]
    require_working(reference, case, "the baseline")
    require_gpu_in_both(reference.facts["device"], experiment.evidence.samples[pair.slow.id][0])
    if fault := _fault(experiment, case, pair.slow, reference.facts.get("loss")):
        return Judged(case, "fail", detail=fault)
    if pair.fast == pair.slow:
        return Judged(case, "pass", detail="The two are the same environment.")
    found = yield from compare_ends(experiment, pair, until_likely=False)
    if experiment.evidence.is_broken(pair.fast):
        require_working(experiment.evidence.failures(pair.fast)[-1], case, "the baseline")
    if fault := _fault(experiment, case, pair.slow, reference.facts.get("loss")):
        return Judged(case, "fail", detail=fault)
    outcomes: dict[str, Grade] = {"slower": "fail", "absent": "pass", "undecided": "inconclusive"}
    return Judged(
        case,
        outcomes[found.answer],
        found.estimate,
        experiment.evidence.typical(pair.fast),
        experiment.evidence.typical(pair.slow),
    )


def against_saved(experiment: Experiment, case: Case, candidate: Lock, saved: Times) -> Steps[Judged]:
    """These times are not paired, so they cannot tell the candidate from a node that has changed."""
    experiment.begin("ends", f"Checking {case.name} against the saved times")
    for taken in range(1, SAVED_PROCESSES + 1):
        yield from experiment.run([candidate], 3, inspect=taken == 1, repeats=True)
        if fault := _fault(experiment, case, candidate, saved.loss):
            return Judged(case, "fail", detail=fault)
        values = values_of(experiment, candidate)
        count, share = look_at(len(values))
        if count != len(values):
            continue
        found = _unpaired(saved.values, values, case.metric.higher_is_better, (1 - experiment.terms.confidence) * share)
        if any(sample.outcome == "timed-out" for sample in experiment.evidence.samples[candidate.id]):
            found = replace(found, high=math.inf, at_least=True)
        outcome: Grade = (
            "fail"
            if is_slower(found, experiment.terms)
            else "pass"
            if found.high < experiment.terms.log_threshold
            else "inconclusive"
        )
        if outcome != "inconclusive" or count == SAVED_PROCESSES:
            before, after = map(statistics.geometric_mean, (saved.values, values))
            return Judged(case, outcome, found, before, after, against_saved=True)
    return Judged(case, "inconclusive", against_saved=True)


def with_doubts(judged: Judged, experiment: Experiment, candidate: Lock) -> Judged:
    """A pass says that the candidate works, and that it was the two environments that were timed."""
    evidence = experiment.evidence
    if (crashed := evidence.failures(candidate)) and not evidence.is_broken(candidate):
        some = f"{len(crashed)} of the candidate's {len(evidence.samples[candidate.id])} processes"
        judged = judged.doubted(f"{some} failed: {crashed[0].problem or 'no result'}")
    for lock, (first, *_) in evidence.samples.items():
        found = " ".join(doubts(f"the {experiment.names[lock]}", first.facts))
        judged = judged.doubted(found) if first.facts.get("foreign_python") else judged.noting(found)
    return judged.noting(*disturbances([sample for samples in evidence.samples.values() for sample in samples]))


def for_saving(experiment: Experiment, case: Case, lock: Lock) -> Steps[Judged]:
    """Alone, as a later candidate will be."""
    experiment.begin("ends", f"Timing {case.name} for the baseline")
    while (left := SAVED_PROCESSES - len(values_of(experiment, lock))) > 0:
        yield from experiment.run([lock], left, inspect=not experiment.evidence.is_measured(lock), repeats=True)
        require_working(experiment.evidence.samples[lock.id][-1], case, "the environment to be saved")
    return Judged(case, "pass", candidate=experiment.evidence.typical(lock), detail="Saved.")


def values_of(experiment: Experiment, lock: Lock) -> list[float]:
    return [
        value
        for sample in experiment.evidence.samples.get(lock.id, ())
        if (value := experiment.terms.metric.value(sample))
    ]


def require_working(sample: Sample, case: Case, where: str) -> None:
    if sample.outcome != "ok":
        raise RunError(
            f"{case.name} does not run in {where}: {sample.problem}",
            "Mend it, or choose other benchmarks with --bench or --suite.",
        )
    if case.metric.value(sample) is None:
        raise BadInput(
            f"{case.name} gives no '{case.metric.name}'.", f"Choose one of these metrics: {', '.join(sample.metrics)}."
        )


def require_gpu_in_both(baselines_device: str | None, candidate: Sample) -> None:
    """The other way round, it is the candidate that fails."""
    if baselines_device == "cpu" and candidate.facts.get("device") == "cuda":
        raise RunError(
            "The baseline ran on the CPU and the candidate on the GPU, so their times do not compare.",
            "Take a baseline that uses the GPU, or compare the two with --device cpu.",
        )


def _fault(experiment: Experiment, case: Case, candidate: Lock, loss: float | None) -> str:
    if experiment.evidence.is_broken(candidate):
        return f"It does not run: {experiment.evidence.failures(candidate)[0].problem or 'it gives no result'}"
    facts = experiment.evidence.samples[candidate.id][0].facts
    return loss_fault(facts["loss"], loss) if case.compare_loss and "loss" in facts else ""


def _unpaired(before: Sequence[float], after: Sequence[float], higher_is_better: bool, error_rate: float) -> Estimate:
    """Welch's interval, with the degrees of freedom of the smaller side."""
    old, new = ([math.log(value) * (-1 if higher_is_better else 1) for value in values] for values in (before, after))
    mean = statistics.fmean(new) - statistics.fmean(old)
    variances = [max(statistics.variance(side), NOISE_FLOOR**2) / len(side) for side in (old, new)]
    margin = t_quantile(min(len(old), len(new)) - 1, error_rate) * math.sqrt(sum(variances))
    return Estimate(mean, mean - margin, mean + margin, len(new))
