"""Reads the course of reference runs. Two jobs that go on are always compared over the same steps."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from envbisect.experiment.evidence import Evidence
from envbisect.experiment.metric import PHASE, RUN, Metric
from envbisect.experiment.protocol import Reference
from envbisect.experiment.sample import Sample
from envbisect.model.lock import Lock

WARMING = 1.5  # times the later pace
STALL = 6  # times the usual length of a run's stretches


class Window(NamedTuple):
    """Steps of a run, counted from the one after the first."""

    skip: int
    steps: int


@dataclass(frozen=True)
class Trace:
    sample: Sample
    metric: Metric

    @cached_property
    def _course(self) -> tuple[list[int], list[float]]:
        """The steps taken, and the metric's total or peak by then."""
        turns, name = self.sample.turns, self.metric.name
        steps = list(accumulate((turn.steps for turn in turns), initial=0))
        if self.metric.unit == "bytes":
            peaks = [turn.peaks.get(name, 0.0) for turn in turns]
            others = max(0.0, self.sample.metrics.get(name, 0) - peaks[-1])  # children are seen only at the end
            return steps, [peak + others for peak in (peaks[0], *peaks)]
        phase = name.removeprefix(PHASE)
        # A step that timed out has no phases.
        spent = (t.phases.get(phase, 0.0) if phase != name and t.phases else t.seconds for t in turns)
        return steps, list(accumulate(spent, initial=0.0))

    @property
    def stepped(self) -> float:
        """Seconds."""
        return sum(turn.seconds for turn in self.sample.turns)

    @property
    def whole(self) -> float | None:
        """The seconds of a job that has ended."""
        return self.sample.metrics.get(RUN)

    @cached_property
    def unrest(self) -> float:
        """The variance of its logarithm between the three last quarters."""
        quarter = max(1, self.sample.steps // 4)
        return statistics.variance(math.log(self.value(Window(n * quarter, quarter))) for n in (1, 2, 3))

    @cached_property
    def warm_up(self) -> tuple[float, float]:
        """The seconds after which it is warm, and those that it has lost by then."""
        timed, half = Trace(self.sample, Metric()), self.sample.steps // 2
        pace = timed.value(Window(half, self.sample.steps - half))
        steps, seconds = max(zip(*timed._course, strict=True), key=lambda at: at[1] - WARMING * pace * at[0])
        return seconds, seconds - pace * steps

    def steps_within(self, seconds: float) -> int:
        return int(np.interp(seconds, *Trace(self.sample, Metric())._course[::-1]))

    def value(self, window: Window) -> float:
        skip = min(window.skip, self.sample.steps - window.steps)
        before, after = np.interp([skip, skip + window.steps], *self._course)
        return max(1e-12, float(after if self.metric.unit == "bytes" else (after - before) / window.steps))


@dataclass(frozen=True)
class Watch:
    """One reference run of a lock, or of each of a pair."""

    traces: tuple[Trace, ...]

    @property
    def steps(self) -> int:
        return min(trace.sample.steps for trace in self.traces)

    @property
    def seconds(self) -> float:
        return min(trace.stepped + trace.sample.aside for trace in self.traces)

    @property
    def has_ended(self) -> bool:
        return all(trace.whole for trace in self.traces)

    @property
    def is_full(self) -> bool:
        """Else it was only meant to show a gap."""
        protocol = self.traces[0].sample.protocol
        return self.has_ended or (isinstance(protocol, Reference) and not protocol.matched)

    @cached_property
    def stalls(self) -> bool:
        lengths = ([turn.seconds for turn in trace.sample.turns] for trace in self.traces)
        return any(max(own) > STALL * statistics.median(own) for own in lengths)

    @cached_property
    def late(self) -> Window:
        """The second half stands for a job that goes on, since what comes before may be warm-up. That is also the
        second half of the slower one's time, unless stalls have taken most of that."""
        halfway = min(
            trace.steps_within(trace.stepped / 2) for trace in self.traces if trace.sample.steps == self.steps
        )
        skip = min(self.steps - 1, max(self.steps // 2, 0 if self.stalls else halfway))
        return Window(skip, self.steps - skip)

    def early(self, seconds: float) -> Window:
        """So long for the slower one, after half as long."""
        steps = max(1, min(self.steps // 2, *(trace.steps_within(seconds) for trace in self.traces)))
        return Window(-(-steps // 2), steps)

    def pace(self, window: Window | None = None) -> float:
        """The logarithm of a pair's ratio, or of one lock's figure."""
        *fast, slow = (math.log(trace.value(window or self.late)) for trace in self.traces)
        return slow - sum(fast)

    def whole(self) -> float:
        """Likewise, of a job that has ended."""
        *fast, slow = (math.log(trace.whole or 1) for trace in self.traces)
        return slow - sum(fast)


def long_runs(evidence: Evidence, locks: Sequence[Lock]) -> list[list[Sample]]:
    """The samples of these locks, from each block of references that has them all."""
    by_lock = ({s.lock: s for s in block} for block in evidence.references)
    return [[block[lock.id] for lock in locks] for block in by_lock if all(lock.id in block for lock in locks)]


def watches(evidence: Evidence, locks: Sequence[Lock]) -> list[Watch]:
    """A run that crashed counts as far as it got."""
    runs = (run for run in long_runs(evidence, locks) if all(sample.steps >= 2 for sample in run))
    return [Watch(tuple(Trace(sample, evidence.metric) for sample in run)) for run in runs]
