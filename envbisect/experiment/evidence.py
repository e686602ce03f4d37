"""All samples so far, arranged for comparing locks within blocks."""

import heapq
import math
import statistics
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from envbisect.experiment.sample import Metric, Sample
from envbisect.experiment.statistics import Estimate, Noise, estimate
from envbisect.model.lock import Lock


class Pair(NamedTuple):
    """Two locks in the order of the changes. The names are the hypothesis, not a result."""

    fast: Lock
    slow: Lock


class Difference(NamedTuple):
    block: int  # counts the blocks in the order that they were added
    value: float
    fast_timed_out: bool
    slow_timed_out: bool


class Evidence:
    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.blocks = 0
        self.samples: defaultdict[str, list[Sample]] = defaultdict(list)
        self._differences: defaultdict[tuple[str, str], list[Difference]] = defaultdict(list)
        self._signatures: Counter[frozenset[str]] = Counter()
        self._device: str | None = None

    def add(self, block: list[Sample]) -> None:
        sign = -1 if self.metric.higher_is_better else 1
        costs = []
        for sample in map(self._on_one_device, block):
            self.samples[sample.lock].append(sample)
            if (value := self.metric.value(sample)) is not None:
                costs.append((sample.lock, sign * math.log(value), sample.outcome == "timed-out"))
        for (fast, before, fast_cut), (slow, after, slow_cut) in permutations(costs, 2):
            self._differences[fast, slow].append(Difference(self.blocks, after - before, fast_cut, slow_cut))
        self._signatures[frozenset(lock for lock, _, cut in costs if not cut)] += 1
        self.blocks += 1

    def _on_one_device(self, sample: Sample) -> Sample:
        """A process that fell back to the CPU is a finding, never a timing."""
        device = sample.facts.get("device")
        self._device = self._device or device
        if sample.outcome == "ok" and device not in (None, self._device):
            return replace(sample, outcome="broken", problem=f"it ran on {device}, and the others on {self._device}")
        return sample

    def failures(self, lock: Lock) -> list[Sample]:
        return [sample for sample in self.samples.get(lock.id, ()) if self.metric.value(sample) is None]

    def is_measured(self, lock: Lock) -> bool:
        return lock.id in self.samples

    def is_broken(self, lock: Lock) -> bool:
        """A lock that has worked is forgiven an occasional crash."""
        failed = len(self.failures(lock))
        worked = len(self.samples.get(lock.id, ())) - failed
        return failed > (2 + worked if worked else 0)

    def differences(self, pair: Pair, since: int = 0) -> list[Difference]:
        return [found for found in self._differences.get((pair.fast.id, pair.slow.id), ()) if found.block >= since]

    def compare(
        self, pair: Pair, error_rate: float, pooled: Noise, since: int = 0, most: int | None = None
    ) -> Estimate:
        differences = self.differences(pair, since)[:most]
        found = estimate([difference.value for difference in differences], error_rate, pooled)
        # A timeout is only a bound, so it can support one end of the interval.
        if any(difference.slow_timed_out for difference in differences):
            found = replace(found, high=math.inf, at_least=True)
        if any(difference.fast_timed_out for difference in differences):
            found = replace(found, low=-math.inf, at_most=True)
        return found

    def noise(self) -> Noise:
        """Pooled over every pair of locks that has met more than once."""
        squares, terms = 0.0, 0
        for (fast, slow), differences in self._differences.items():
            if fast < slow and len(differences) > 1:
                values = [d.value for d in differences if not (d.fast_timed_out or d.slow_timed_out)] or [0.0]
                mean = sum(values) / len(values)
                squares += sum((value - mean) ** 2 for value in values)
                terms += len(values) - 1
        # The pairs of one block share processes, so there are fewer degrees of freedom than terms.
        degrees = sum(max(0, len(locks) - 1) * (repeats - 1) for locks, repeats in self._signatures.items())
        return Noise(squares / terms, degrees) if terms else Noise()

    def typical(self, lock: Lock) -> float:
        """The geometric mean of the metric."""
        values = [value for sample in self.samples[lock.id] if (value := self.metric.value(sample))]
        return statistics.geometric_mean(values)

    def typical_beside(self, lock: Lock, ends: Pair) -> float:
        """What the metric would have been while both ends were timed, however the machine has drifted since."""
        blocks = {sample.block for sample in self.samples[ends.slow.id]}
        values = [value for s in self.samples[ends.fast.id] if s.block in blocks and (value := self.metric.value(s))]
        level = self._level(lock, ends.fast)
        if level is None or not values:
            return self.typical(lock)
        return statistics.geometric_mean(values) * math.exp(-level if self.metric.higher_is_better else level)

    def _level(self, lock: Lock, reference: Lock) -> float | None:
        """The logarithm of its cost over the reference's, by the least noisy chain of locks that shared blocks."""
        queue, reached = [(0.0, reference.id, 0.0)], set()
        while queue:
            variance, here, level = heapq.heappop(queue)
            if here == lock.id:
                return level
            if here not in reached:
                reached.add(here)
                for there in self.samples.keys() - reached:
                    met = self._differences.get((here, there), ())
                    if values := [d.value for d in met if not (d.fast_timed_out or d.slow_timed_out)]:
                        heapq.heappush(queue, (variance + 1 / len(values), there, level + statistics.fmean(values)))
        return None
