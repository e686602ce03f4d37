"""Pass, fail or inconclusive, for one benchmark."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from envbisect.commands.check.baseline import Times
from envbisect.commands.check.sanity import Grade, loss_fault
from envbisect.commands.check.suite import Case
from envbisect.errors import BadInput, RunError
from envbisect.experiment.calibration import Calibration
from envbisect.experiment.criterion import Answer
from envbisect.experiment.doubts import Doubt, diverged_at, divergence, doubts_about, rules_out
from envbisect.experiment.driver import Steps
from envbisect.experiment.evidence import Pair
from envbisect.experiment.metric import BEFORE
from envbisect.experiment.outputs import Parting
from envbisect.experiment.references import Covered, Watched
from envbisect.experiment.sample import LOSS_TOLERANCE, Sample
from envbisect.experiment.statistics import FEW_PAIRS, NOISE_FLOOR, Estimate, look_at, t_quantile
from envbisect.experiment.symptom import Symptom
from envbisect.experiment.timing import Timing
from envbisect.model.lock import Lock

SAVED_PROCESSES = 12
OTHER_LOSS = Symptom("difference", tolerance=LOSS_TOLERANCE, steps=1)
_GRADES: dict[Answer, Grade] = {"worse": "fail", "same": "pass", "undecided": "inconclusive"}


@dataclass(frozen=True)
class Broken:
    kind: str
    name: str
    text: str
    traceback: str


@dataclass(frozen=True)
class Shown:
    """What the runs for a failure or a difference have."""

    baseline_runs: int
    candidate_runs: int
    failures: Sequence[Broken] = ()  # the candidate's own
    left_aside: Sequence[str] = ()  # the tests that fail on both sides
    partings: Sequence[Parting] = ()


@dataclass(frozen=True)
class Judged:
    case: Case
    outcome: Grade
    ratio: Estimate | None = None
    baseline: float | None = None  # the typical value
    candidate: float | None = None
    remark: str = ""
    against_saved: bool = False
    watched: Watched | None = None
    covered: Covered = field(default_factory=Covered)
    doubts: tuple[Doubt, ...] = ()  # the gravest first
    symptom: Symptom | None = None  # of a failure that is no slowdown
    samples: Sequence[Sequence[Sample]] = ()  # of the baseline and of the candidate, if they ran side by side
    shown: Shown | None = None
    is_of_the_fix: bool = False  # for an earlier symptom, and not of the candidate itself

    def doubted(self, doubts: Iterable[Doubt]) -> "Judged":
        """With these too, and without what they rule out."""
        every = tuple(sorted((*self.doubts, *doubts), key=lambda doubt: doubt.rank))
        is_void = (self.is_compared or self.outcome == "pass") and rules_out(every, self.outcome == "pass")
        return replace(self, outcome="inconclusive" if is_void else self.outcome, doubts=every)

    @property
    def is_doubted(self) -> bool:
        """More samples would not make it a pass."""
        return any(doubt.is_grave for doubt in self.doubts)

    @property
    def detail(self) -> str:
        grave, others = ([doubt.text for doubt in self.doubts if doubt.is_grave == own] for own in (True, False))
        return " ".join(filter(None, (*grave, self.remark, *others)))

    @property
    def is_slower(self) -> bool:
        return self.outcome == "fail" and self.ratio is not None

    @property
    def is_compared(self) -> bool:
        """Whether it fails by what the baseline does, and not on its own."""
        return self.is_slower or (self.outcome == "fail" and self.shown is not None)

    @property
    def has_a_culprit(self) -> bool:
        return self.is_slower or (self.outcome == "fail" and self.symptom is not None)


def not_judged(case: Case, why: str) -> Judged:
    return Judged(case, "inconclusive").doubted([Doubt(f"{why.rstrip('.')}.", "any verdict")])


def side_by_side(comparer: Timing, case: Case, pair: Pair) -> Steps[Judged]:
    comparer.begin("ends", f"Checking {case.name}")
    yield from comparer.meet(pair)
    reference = require_working(comparer, pair.fast, case, "the baseline")
    require_gpu_in_both(reference.seen.device, comparer.evidence.first(pair.slow))
    if fault := _fault(comparer, case, pair, reference.seen.loss):
        return fault
    if pair.fast == pair.slow:
        return Judged(case, "pass", remark="The two are the same environment.")
    found = comparer.strict(pair)

    def compare() -> Steps[list[Pair]]:
        nonlocal found
        comparer.begin("ends", f"Checking {case.name}")
        found = yield from comparer.compare_ends(pair)
        return [pair]

    yield from comparer.settle([pair], compare)
    require_working(comparer, pair.fast, case, "the baseline")
    if fault := _fault(comparer, case, pair, reference.seen.loss):
        return fault
    before, after = map(comparer.typical, pair)
    judged = Judged(case, _GRADES[found.answer], found.estimate, before, after, watched=comparer.watched(pair))
    doubts = doubts_about(comparer, {pair.fast: "the baseline", pair.slow: "the candidate"})
    samples = [comparer.evidence.timed(lock, comparer.protocol) for lock in pair]
    return replace(judged, samples=samples, covered=comparer.references(pair).covered).doubted(doubts)


def against_saved(comparer: Timing, case: Case, candidate: Lock, saved: Times) -> Steps[Judged]:
    """These times are not paired, so they cannot tell the candidate from a node that has changed."""
    comparer.begin("ends", f"Checking {case.name} against the saved times")
    judged, criterion = Judged(case, "inconclusive", against_saved=True), comparer.criterion
    assert saved.protocol
    comparer.calibration = Calibration(saved.protocol)
    while judged.outcome == "inconclusive" and len(values_of(comparer, candidate)) < SAVED_PROCESSES:
        yield from comparer.run([candidate], inspect=not comparer.blocks, repeats=True)
        if fault := _fault(comparer, case, [candidate], saved.loss):
            return fault
        if case.metric.is_cut_off(last := comparer.evidence.attempts(candidate)[-1]):
            return Judged(case, "fail", remark=f"It is too slow to finish: {last.problem}.", against_saved=True)
        count, share = look_at(len(values := values_of(comparer, candidate)))
        if count == len(values) >= FEW_PAIRS:
            found = _unpaired(saved.values, values, case.metric.sign, (1 - criterion.confidence) * share)
            if any(sample.outcome == "timed-out" for sample in comparer.evidence.attempts(candidate)):
                found = replace(found, high=math.inf, at_least=True)
            before, after = map(statistics.geometric_mean, (saved.values, values))
            judged = Judged(case, _GRADES[criterion.judge(found)], found, before, after, against_saved=True)
    if judged.outcome == "pass":
        why = ""
        if not (saved.is_steady and (yield from _is_steady(comparer, candidate))):
            why = "Left to run, it fails or does not keep the pace of its first steps, which are all that was saved."
        elif time_before(comparer, candidate) > saved.before * criterion.threshold + 1:
            why = "It takes longer to reach its first step."
        elif step := diverged_at(comparer, candidate):
            why = f"Its step {step:,} returns no finite number."
        judged = replace(judged, outcome="inconclusive" if why else "pass", remark=why)
    doubts = doubts_about(comparer, {candidate: "the candidate"})
    return replace(
        judged, watched=comparer.watched([candidate]), covered=comparer.references([candidate]).covered
    ).doubted(doubts)


def for_saving(comparer: Timing, case: Case, lock: Lock) -> Steps[tuple[Judged, bool]]:
    """Alone, as a later candidate will be. Also whether a long run keeps that pace."""
    comparer.begin("ends", f"Timing {case.name} for the baseline")
    yield from comparer.meet([lock])
    require_working(comparer, lock, case, "the environment to be saved")
    if comparer.references([lock]).apply:
        yield from comparer.watch([lock])
        if (references := comparer.references([lock])).some_ended:
            comparer.calibration = comparer.calibration.following(references, 0.0)
    while len(values_of(comparer, lock)) < SAVED_PROCESSES:
        yield from comparer.run([lock], repeats=True)
        require_working(comparer, lock, case, "the environment to be saved")
    steady = yield from _is_steady(comparer, lock)
    judged = Judged(case, "pass", None, None, comparer.typical(lock), "Saved.", watched=comparer.watched([lock]))
    return judged.doubted(doubts_about(comparer, {lock: "the environment to be saved"})), steady


def _is_steady(comparer: Timing, lock: Lock) -> Steps[bool]:
    """Whether a lock that has no other beside it keeps, left to run, the figure that it was timed at."""
    if comparer.calibration.is_plain or not comparer.references([lock]).apply:
        return True
    while not (references := comparer.references([lock])).keep(values_of(comparer, lock)):
        if len(references.samples) >= 2:
            return False
        yield from comparer.watch([lock])
    return not references.some_ended


def time_before(comparer: Timing, lock: Lock) -> float:
    return statistics.median(sample.metrics.get(BEFORE, 0.0) for sample in comparer.evidence.attempts(lock))


def values_of(comparer: Timing, lock: Lock) -> list[float]:
    return comparer.evidence.values(lock, comparer.protocol)


def require_working(comparer: Timing, lock: Lock, case: Case, where: str) -> Sample:
    """Returns its first sample."""
    evidence = comparer.evidence
    timeouts = [sample for sample in evidence.attempts(lock) if sample.outcome == "timed-out"]
    for sample in (evidence.failures(lock) if evidence.is_broken(lock) else timeouts)[-1:]:
        if sample.outcome == "ok":
            offered = ", ".join(sample.metrics)
            raise BadInput(f"{case.name} gives no '{case.metric.name}'.", f"Choose one of these metrics: {offered}.")
        raise RunError(
            f"{case.name} does not run in {where}: {sample.problem}",
            "Mend it, or choose other benchmarks with --bench or --suite.",
        )
    return evidence.first(lock)


def require_gpu_in_both(baselines_device: str | None, candidate: Sample) -> None:
    """The other way round, it is the candidate that fails."""
    if baselines_device == "cpu" and candidate.seen.device == "cuda":
        raise RunError(
            "The baseline ran on the CPU and the candidate on the GPU, so their times do not compare.",
            "Take a baseline that uses the GPU, or compare the two with --device cpu.",
        )


def _fault(comparer: Timing, case: Case, locks: Sequence[Lock], loss: float | None) -> Judged | None:
    """Of the candidate, which is the last of `locks`."""
    evidence, candidate = comparer.evidence, locks[-1]
    if evidence.is_broken(candidate):
        remark = f"It does not run: {evidence.failures(candidate)[0].problem or 'it gives no result'}"
        return Judged(case, "fail", remark=remark, symptom=Symptom("failure"))
    if len(locks) > 1 and (step := divergence(comparer, Pair(*locks))):
        remark = f"Its step {step:,} returns no finite number, and the baseline's does."
        return Judged(case, "fail", remark=remark, symptom=Symptom("difference", tolerance=math.inf, steps=step))
    seen = evidence.first(candidate).seen
    remark = loss_fault(seen.loss, loss) if case.compare_loss and seen.python else ""
    return Judged(case, "fail", remark=remark, symptom=OTHER_LOSS) if remark else None


def _unpaired(before: Sequence[float], after: Sequence[float], sign: int, error_rate: float) -> Estimate:
    """Welch's interval, with the degrees of freedom of the smaller side."""
    old, new = ([sign * math.log(value) for value in values] for values in (before, after))
    mean = statistics.fmean(new) - statistics.fmean(old)
    variances = [max(statistics.variance(side), NOISE_FLOOR**2) / len(side) for side in (old, new)]
    margin = t_quantile(min(len(old), len(new)) - 1, error_rate) * math.sqrt(sum(variances))
    return Estimate(mean, mean - margin, mean + margin, len(new))
