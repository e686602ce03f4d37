"""Reads the course of uninterrupted runs. Two runs are always compared over the same steps."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count, takewhile
from typing import NamedTuple

import numpy as np

from envbisect.experiment.evidence import Evidence
from envbisect.experiment.metric import PHASE, Metric
from envbisect.experiment.protocol import Protocol
from envbisect.experiment.sample import Sample
from envbisect.model.lock import Lock

LEAST_STEPS = 6  # of a run, however long a step takes
WINDOW_STEPS, WINDOW_SECONDS = 8, 1.5  # the least that a protocol times
STALL = 6  # times the usual length of a run's stretches
_STARTS = 24  # of a window, that are tried along a run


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

    @cached_property
    def unrest(self) -> float:
        """The variance of its logarithm between the three last quarters."""
        quarter = max(1, self.sample.steps // 4)
        return statistics.variance(math.log(self.value(Window(n * quarter, quarter))) for n in (1, 2, 3))

    @property
    def fading(self) -> float:
        """The logarithm of its figure over that of its last third."""
        steps, third = self.sample.steps, max(1, self.sample.steps // 3)
        return math.log(self.value(Window(0, steps)) / self.value(Window(steps - third, third)))

    def seconds_until(self, steps: int) -> float:
        return Trace(self.sample, Metric()).value(Window(0, steps)) * steps

    def value(self, window: Window) -> float:
        skip = min(window.skip, self.sample.steps - window.steps)
        before, after = np.interp([skip, skip + window.steps], *self._course)
        return max(1e-12, float(after if self.metric.unit == "bytes" else (after - before) / window.steps))


@dataclass(frozen=True)
class Watch:
    """One uninterrupted run of a lock, or of each of a pair."""

    traces: tuple[Trace, ...]

    @property
    def steps(self) -> int:
        return min(trace.sample.steps for trace in self.traces)

    @property
    def lengths(self) -> list[float]:
        return [sum(turn.seconds for turn in trace.sample.turns) + trace.sample.aside for trace in self.traces]

    @property
    def seconds(self) -> float:
        return min(self.lengths)

    @property
    def is_whole(self) -> bool:
        """Else it was only meant to show a gap."""
        return bool(self.traces[0].sample.protocol.seconds)

    @property
    def stalls(self) -> bool:
        lengths = ([turn.seconds for turn in trace.sample.turns] for trace in self.traces)
        return any(max(own) > STALL * statistics.median(own) for own in lengths)

    @property
    def late(self) -> Window:
        """The second half stands for the program as it really runs. What comes before may be warm-up."""
        return Window(self.steps // 2, self.steps - self.steps // 2)

    def cost(self, window: Window | None = None) -> float:
        """The logarithm of a pair's ratio, or of one lock's figure."""
        *fast, slow = (math.log(trace.value(window or self.late)) for trace in self.traces)
        return slow - sum(fast)


def long_runs(evidence: Evidence, locks: Sequence[Lock]) -> list[list[Sample]]:
    """The samples of these locks, from each block in which they ran uninterrupted."""
    traced = (block for block in evidence.blocks if block[0].protocol.traced)
    by_lock = ({s.lock: s for s in block} for block in traced)
    return [[block[lock.id] for lock in locks] for block in by_lock if all(lock.id in block for lock in locks)]


def in_turns(evidence: Evidence, locks: Sequence[Lock], protocol: Protocol) -> list[list[Trace]]:
    """The course of these locks' turns, in each block in which all of them finished."""
    timed = [{s.block: s for s in evidence.timed(lock, protocol) if s.outcome == "ok" and s.turns} for lock in locks]
    blocks = (number for number in timed[0] if all(number in own for own in timed))
    return [[Trace(own[number], evidence.metric) for own in timed] for number in blocks]


def watches(evidence: Evidence, locks: Sequence[Lock]) -> list[Watch]:
    """A run that crashed counts as far as it got."""
    runs = (run for run in long_runs(evidence, locks) if all(sample.steps >= 2 for sample in run))
    return [Watch(tuple(Trace(sample, evidence.metric) for sample in run)) for run in runs]


def shortest_window(runs: Sequence[Watch], wanted: float, tolerance: float, most: float = math.inf) -> Window:
    """The earliest steps that show the ratio `wanted`, or `most` if that is less. So must the steps that follow: a
    window that fits by the luck of where a stall falls would not fit the next process."""
    shortest = min(runs, key=lambda run: run.steps)
    late, total = shortest.late, shortest.steps
    slower = max(Trace(trace.sample, Metric()).value(late) for trace in shortest.traces)
    least = max(WINDOW_STEPS, math.ceil(WINDOW_SECONDS / slower))

    def fits(window: Window) -> bool:
        starts = (window.skip + shift * window.steps // 2 for shift in range(4))
        shifted = (Window(start, window.steps) for start in starts if start + window.steps <= total)
        ratios = (statistics.fmean(run.cost(each) for run in runs) for each in shifted)
        return all(abs(min(ratio, most) - min(wanted, most)) <= tolerance for ratio in ratios)

    lengths = takewhile(lambda length: length < late.steps, (least * 2**doubling for doubling in count()))
    windows = [Window(skip, n) for n in lengths for skip in range(2, total - n + 1, max(1, total // _STARTS))]
    return next(filter(fits, sorted(windows, key=sum)), late)
