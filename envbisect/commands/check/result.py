"""What a check is asked, and what it has found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envbisect.commands.bisect import run as bisection
from envbisect.commands.check import judge
from envbisect.commands.check.judge import Judged
from envbisect.commands.check.sanity import SAME_LOSS, Grade, Sanity
from envbisect.commands.check.suite import Case
from envbisect.commands.options import RunOptions
from envbisect.experiment.metric import Metric
from envbisect.experiment.symptom import Symptom
from envbisect.measure.workload import Benchmark
from envbisect.resolve.resolver import Resolved

SANITY = Case("the sanity pass", Benchmark.for_sanity(), Metric(), 2)


@dataclass(frozen=True)
class Agenda:
    """What only a check is told. Each case brings its own workload, symptom, metric and threshold."""

    cases: Sequence[Case]
    bisect: bool = False
    save: Path | None = None
    is_one_fix: bool = False  # is wanted for all the cases. Else each is bisected from the candidate.
    apply: bool = False

    @property
    def timed(self) -> list[Case]:
        return [case for case in self.cases if not case.symptom]


@dataclass(frozen=True)
class Fix:
    result: bisection.Result  # of the last bisection that has a tested fix
    judged: Mapping[str, Judged]  # its lock, by the title of each case

    @property
    def written(self) -> Sequence[Path]:
        return self.result.applied.files if self.result.applied else ()

    @property
    def unmet(self) -> list[Judged]:
        return [judged for judged in self.judged.values() if judged.outcome != "pass"]


@dataclass
class Check:
    options: RunOptions  # its confidence is that of the whole suite
    agenda: Agenda
    inputs: Sequence[Resolved]  # the candidate last
    baseline: str | None
    sanity: Sequence[Sanity] = ()
    judged: list[Judged] = field(default_factory=list)
    bisections: dict[str, list[bisection.Result]] = field(default_factory=dict)  # by the title of the case
    fix: Fix | None = None
    hardware: Mapping[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    runtime: str = ""
    seconds: float = 0.0
    out_of_time: bool = False

    @property
    def needs_samples(self) -> bool:
        is_close = any(found.outcome == "inconclusive" and not found.is_doubted for found in self.judged)
        return self.out_of_time or (is_close and self.outcome == "inconclusive")

    @property
    def with_sanity(self) -> list[Judged]:
        """The sanity pass is among them if it has failed in a way that can be bisected."""
        failed = [check for check in self.sanity if check.outcome == "fail"]
        crash = Symptom("failure") if any(check.stops_the_suite for check in failed) else None
        symptom = crash or (judge.OTHER_LOSS if any(check.name == SAME_LOSS for check in failed) else None)
        return [Judged(SANITY, "fail", symptom=symptom), *self.judged] if symptom else list(self.judged)

    @property
    def to_bisect(self) -> list[Judged]:
        return [judged for judged in self.with_sanity if judged.has_a_culprit]

    @property
    def outcome(self) -> Grade:
        outcomes = {found.outcome for found in self.sanity} | {found.outcome for found in self.judged}
        return (
            "fail"
            if "fail" in outcomes
            else "inconclusive"
            if "inconclusive" in outcomes or self.out_of_time
            else "pass"
        )
