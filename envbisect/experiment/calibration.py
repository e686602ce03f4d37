"""The way of timing that all comparisons of a run share, and the one that comes next if it is found wanting."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from envbisect.experiment.metric import RUN
from envbisect.experiment.protocol import FEW_TURNS, Counted, Protocol, Turns, Whole
from envbisect.experiment.references import SHORT_JOB, References

SHORTEST_WAIT, WAIT_FACTOR = 10.0, 20  # seconds, and times the first step of a process that finished


@dataclass(frozen=True)
class Calibration:
    protocol: Protocol
    step_limit: float | None = None
    rung: Literal["early", "unpaused", "late", "plain"] = "early"  # each is dearer than the one before
    why: str = ""  # it is not the cheapest, for people

    @classmethod
    def cheapest(cls, references: References) -> "Calibration":
        """From the first block."""
        firsts, metric = list(map(references.evidence.first, references.locks)), references.criterion.metric
        is_brief = references.counts_all and all(RUN in sample.metrics for sample in firsts)
        finished = [sample for sample in firsts if sample.outcome == "ok"]
        protocol: Protocol = Turns()
        if is_brief or any(isinstance(sample.protocol, Whole) for sample in firsts):
            protocol = Whole()
        elif metric.unit == "bytes" and (steps := [sample.steps for sample in finished if sample.turns]):
            protocol = Counted(min(steps))  # or the faster side would keep the memory of more steps
        elif metric.is_of_the_start:
            protocol = Turns(FEW_TURNS)
        waits = [s.metrics["step"] for s in firsts if s.outcome == "timed-out" and "step" in s.metrics]
        if not (waits and finished):
            return cls(protocol)
        # If an end times out, many hybrids will. Far less patience tells them from the ones that finish.
        longest = max((s.metrics.get("first-step") or s.metrics["step"]) + sum(s.seen.between[:1]) for s in finished)
        limit = math.ceil(max(SHORTEST_WAIT, WAIT_FACTOR * longest))
        return cls(protocol, limit if limit < min(waits) else None)

    @property
    def is_plain(self) -> bool:
        """It is no shortcut, so no reference could contradict it."""
        return self.rung == "plain" or isinstance(self.protocol, Whole)

    def following(self, references: References, timed: float) -> "Calibration":
        """The next dearer one, after `references` have contradicted this one's ratio."""
        if references.some_ended or references.unequal_passes:
            return replace(self, protocol=Whole(), why="The script ends, and some of its steps cannot stand for it.")
        now, runs, plain = self.protocol, references.runs, references.ratio
        assert isinstance(now, Turns | Counted)
        why = self.why or f"Left to run, the two are {math.exp(plain):.2f}x apart, but {math.exp(timed):.2f}x in turns."
        warm_up = max(now.warm_up, references.warm_up)
        if isinstance(now, Turns):
            early = min(run.early(SHORT_JOB) for run in runs)
            there = fmean(run.pace(early) for run in runs)
            if abs(there - plain) < abs(there - timed) and warm_up == now.warm_up:  # then the pauses are at fault
                return Calibration(Counted(early.steps, early.skip, warm_up), self.step_limit, "unpaused", why)
            if warm_up > now.warm_up:
                return replace(self, protocol=replace(now, warm_up=warm_up), why=why)
        # What comes late may come after some seconds rather than some steps. A stall is only met by counting, and a
        # job that ends or runs out of data has no more steps than it was seen to take.
        samples = [trace.sample for run in runs for trace in run.traces]
        is_counted = any(s.outcome != "ok" or s.seen.has_ended for s in samples) or all(run.stalls for run in runs)
        if not (is_counted or references.criterion.metric.unit == "bytes"):
            warm_up = round(min(run.seconds for run in runs) / 2, 1)
        skip, steps = min((run.late for run in runs), key=sum)
        if self.rung == "late" or references.criterion.metric.unit == "bytes":
            return Calibration(Counted(steps, skip, warm_up), self.step_limit, "plain", why)
        return Calibration(Counted(steps, skip, warm_up, Turns.rounds), self.step_limit, "late", why)

    @property
    def description(self) -> str:
        match self.protocol:
            case Turns(warm_up=seconds):
                return f"in turns, after {seconds:g} s"
            case Counted(steps, skip, seconds, rounds):
                first = f"its first {skip + 1:,}" + (f" and at least {seconds:g} s" if seconds else "")
                return f"over {steps:,} steps after {first}, {'in turns' if rounds > 1 else 'one after the other'}"
        return "to its end"
