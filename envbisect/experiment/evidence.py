"""All samples so far, arranged for comparing locks within blocks."""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from envbisect.experiment.metric import Metric
from envbisect.experiment.protocol import Protocol, Reference
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import FEW_PAIRS, Estimate, Noise, early_estimate, estimate
from envbisect.experiment.stepping import Stepping
from envbisect.model.lock import Lock

ASSUMED_CRASH_RATE = 0.03  # of processes that crash at random, until more are seen to
FALSELY_BROKEN = 0.001  # the chance that a lock which works is given up
MOST_ATTEMPTS = 8
CROWDED_BLOCKS = 3  # in a row, before failures are put down to the other processes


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
        self.blocks: list[list[Sample]] = []
        self.samples: defaultdict[str, list[Sample]] = defaultdict(list)
        # Both by protocol.
        self._differences: defaultdict[Protocol, dict[tuple[str, str], list[Difference]]] = defaultdict(dict)
        self._signatures: defaultdict[Protocol, Counter[frozenset[str]]] = defaultdict(Counter)
        self._attempts: defaultdict[str, list[Sample]] = defaultdict(list)
        self._failures: defaultdict[str, list[Sample]] = defaultdict(list)
        self._device: str | None = None
        self.references: list[list[Sample]] = []  # those of the blocks
        self.fit_together = True  # no processes have got in each other's way
        self.crowded_out: list[Sample] = []  # failures that no longer count

    def add(self, block: list[Sample]) -> None:
        block, protocol, timed = list(map(self._on_one_device, block)), block[0].protocol, list[Sample]()
        for sample in block:
            self.samples[sample.lock].append(sample)
            if not isinstance(protocol, Reference):  # that may end for reasons of its own, such as its data running out
                self._attempts[sample.lock].append(sample)
                has_a_figure = self.metric.value(sample) or self.metric.is_cut_off(sample)
                (timed if has_a_figure else self._failures[sample.lock]).append(sample)
        for fast, slow in permutations(timed, 2):
            cut = fast.outcome == "timed-out", slow.outcome == "timed-out"
            found = Difference(len(self.blocks), self._difference(fast, slow), *cut)
            self._differences[protocol].setdefault((fast.lock, slow.lock), []).append(found)
        self._signatures[protocol][frozenset(sample.lock for sample in timed if sample.outcome == "ok")] += 1
        self.blocks.append(block)
        self.references += [block] if isinstance(protocol, Reference) else []
        self.fit_together &= all(sample.fits for sample in block)

    def _difference(self, fast: Sample, slow: Sample) -> float:
        before, after = self.metric.cost(fast), self.metric.cost(slow)
        if before is None or after is None:
            return math.log(slow.metrics["step"] / fast.metrics["step"])
        return after - before

    def _on_one_device(self, sample: Sample) -> Sample:
        """A process that fell back to the CPU is a finding, never a timing."""
        device = sample.seen.device
        self._device = self._device or (device if sample.outcome == "ok" else None)
        if sample.outcome == "ok" and device not in (None, self._device):
            return replace(sample, outcome="broken", problem=f"it ran on {device}, and the others on {self._device}")
        return sample

    @property
    def stepping(self) -> Stepping | None:
        """As it was last timed, if the workload is a script."""
        return next((s.seen.stepping for block in reversed(self.blocks) for s in block if s.seen.stepping), None)

    def attempts(self, lock: Lock) -> list[Sample]:
        """Its samples, less the references."""
        return self._attempts.get(lock.id, [])

    def failures(self, lock: Lock) -> list[Sample]:
        return self._failures.get(lock.id, [])

    def first(self, lock: Lock) -> Sample:
        """The first that did not crash, if there is one. That is the inspected one, if any is."""
        return next((sample for sample in self.attempts(lock) if sample.outcome != "broken"), self.attempts(lock)[0])

    def timed(self, lock: Lock, protocol: Protocol) -> list[Sample]:
        return [s for s in self.attempts(lock) if s.protocol == protocol and s.outcome != "broken"]

    def is_measured(self, lock: Lock) -> bool:
        return lock.id in self._attempts

    def is_broken(self, lock: Lock) -> bool:
        """A lock that has worked is forgiven an occasional crash."""
        failed = len(self.failures(lock))
        worked = len(self.attempts(lock)) - failed
        return failed > (2 + worked if worked else 0)

    def may_be_unlucky(self, lock: Lock, least_attempts: int = 0) -> bool:
        """Whether a lock that has only crashed deserves another process, at the rate at which the others crash."""
        failures = self.failures(lock)
        if not failures or len(failures) < len(self.attempts(lock)):
            return False
        if failures[-1].outcome != "broken" or failures[-1].seen.built is False or failures[-1].seen.lacks == "device":
            return False
        counts = ((len(self._failures.get(other, ())), len(own)) for other, own in self._attempts.items())
        rate = max([ASSUMED_CRASH_RATE, *(failed / (taken + 2) for failed, taken in counts if failed < taken)])
        return len(failures) < min(MOST_ATTEMPTS, max(least_attempts, math.log(FALSELY_BROKEN, rate)))

    def fails_only_in_company(self, sample: Sample) -> bool:
        """Whether it failed beside other processes, and its lock never has alone."""
        failures = self._failures.get(sample.lock, [])
        return bool(sample.seen.beside) and sample in failures and all(failure.seen.beside for failure in failures)

    def excuse_crowding(self) -> bool:
        """Whether the processes of the last block get in each other's way, over memory, a port or a GPU that takes one
        at a time. Then no block of that size goes without a failure, which chance would not manage."""
        size = next((len(block) for block in reversed(self.blocks) if len(block) > 1), 0)
        blocks = [b for b in self.blocks if len(b) >= size > 1 and not isinstance(b[0].protocol, Reference)]
        failed = [list(filter(self.fails_only_in_company, block)) for block in blocks]
        if len(failed) < CROWDED_BLOCKS or not all(failed[-CROWDED_BLOCKS:]):
            return False
        for sample in (sample for samples in failed for sample in samples):
            self.crowded_out.append(sample)
            self._failures[sample.lock].remove(sample)
            self._attempts[sample.lock].remove(sample)
        self.fit_together = False
        return True

    def differences(self, pair: Pair, protocol: Protocol, since: int = 0) -> list[Difference]:
        met = self._differences[protocol].get((pair.fast.id, pair.slow.id), ())
        return [found for found in met if found.block >= since]

    def noise(self, protocol: Protocol) -> Noise:
        """Pooled over every pair of locks that has met more than once."""
        squares, terms = 0.0, 0
        for (fast, slow), differences in self._differences[protocol].items():
            if fast < slow and len(differences) > 1:
                values = [d.value for d in differences if not (d.fast_timed_out or d.slow_timed_out)] or [0.0]
                mean = sum(values) / len(values)
                squares += sum((value - mean) ** 2 for value in values)
                terms += len(values) - 1
        # The pairs of one block share processes, so there are fewer degrees of freedom than terms.
        signatures = self._signatures[protocol]
        degrees = sum(max(0, len(locks) - 1) * (repeats - 1) for locks, repeats in signatures.items())
        return Noise(squares / terms, degrees) if terms else Noise()

    def values(self, lock: Lock, protocol: Protocol) -> list[float]:
        return [value for sample in self.timed(lock, protocol) if (value := self.metric.value(sample))]

    def costs(self, lock: Lock, protocol: Protocol) -> list[float]:
        return [self.metric.sign * math.log(value) for value in self.values(lock, protocol)]

    def typical(self, lock: Lock, protocol: Protocol) -> float | None:
        values = self.values(lock, protocol)
        return statistics.geometric_mean(values) if values else None


def interval_of(differences: list[Difference], error_rate: float, pooled: Noise) -> Estimate:
    values = [difference.value for difference in differences]
    found = (early_estimate if 0 < len(values) < FEW_PAIRS else estimate)(values, error_rate, pooled)
    if len(values) == FEW_PAIRS:  # with their own two degrees alone, three pairs would say less than two did
        early = early_estimate(values, error_rate, pooled)
        found = replace(found, low=max(found.low, early.low), high=min(found.high, early.high))
    # A timeout is only a bound, so it can support one end of the interval.
    if any(difference.slow_timed_out for difference in differences):
        found = replace(found, high=math.inf, at_least=True)
    if any(difference.fast_timed_out for difference in differences):
        found = replace(found, low=-math.inf, at_most=True)
    return found
