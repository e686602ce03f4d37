"""What the plain runs of some locks show, and whether a shortcut has reproduced that.

A shortcut cancels the machine's drift, but it can hide a wait, and it ends before a late slowdown, a rare stall or a
long warm-up does. A reference has all of those, and meets the drift in full. So references are repeated until chance
is ruled out.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from envbisect.experiment.criterion import WIDE, Criterion
from envbisect.experiment.evidence import Evidence
from envbisect.experiment.metric import BEFORE, RUN
from envbisect.experiment.protocol import Protocol, Reference, Turns, Untimed, Whole
from envbisect.experiment.statistics import BORROWED_DEGREES, FEW_PAIRS, NOISE_FLOOR, Estimate, t_quantile
from envbisect.experiment.traces import Watch, long_runs, watches
from envbisect.model.lock import Lock

FEW_RUNS, MOST_RUNS, MOST_FAILED = 2, 24, 3
RESOLUTION = math.log(1.5)  # a disagreement of this size is to be noticed, however noisy the machine
ERROR_RATE = 0.002  # of believing a shortcut that misses so much, and of rejecting a true one
TOLERATED_SHARE = 0.15  # of a gap, as logarithms
LONGEST_WARM_UP = 1000  # what a warm-up may cost in all, in ordinary steps
LEAST_SECONDS = 0.6  # of a warm-up that a process does not see for itself
SHORT_JOB = 3.0  # seconds. Turns would take as long.
MOST_OF_A_JOB = 0.8

Finding = Literal["agrees", "differs", "more pairs", "more references", "a full reference"]


@dataclass(frozen=True)
class Watched:
    """The longest that each of some locks ran uninterrupted."""

    steps: int
    seconds: float
    runs: int = 1
    ratio: float | None = None  # of a pair, as a logarithm
    has_ended: bool = False


@dataclass(frozen=True)
class Covered:
    """How much of the job an answer speaks of."""

    part: str = ""  # such as "training", if it is not the whole
    unreached: Sequence[str] = ()  # places in the script


class References:
    """Of a pair, or of one lock."""

    def __init__(self, evidence: Evidence, criterion: Criterion, locks: Sequence[Lock]) -> None:
        self.evidence, self.criterion, self.locks = evidence, criterion, locks
        self.samples, self.all = long_runs(evidence, locks), watches(evidence, locks)
        self.full = [run for run in self.all if run.is_full]
        self.runs = self.full or self.all
        stepping = evidence.stepping
        # A script that ends is judged by all of its time, unless that is fixed or the user has said what to time.
        self.counts_all = bool(criterion.is_open and stepping and stepping.is_guessed and not stepping.paces_itself)

    @property
    def apply(self) -> bool:
        """A command, a start-up and a run of a script are timed as they really run. So is a step that times out."""
        firsts = map(self.evidence.first, self.locks)
        has_steps = all(s.outcome == "ok" and s.seen.steps and not isinstance(s.protocol, Whole) for s in firsts)
        return has_steps and not self.criterion.metric.is_of_the_start

    @property
    def have_failed(self) -> bool:
        return len(self.samples) - len(self.all) >= MOST_FAILED

    @property
    def some_ended(self) -> bool:
        return self.counts_all and any(RUN in sample.metrics for run in self.samples for sample in run)

    @property
    def covered(self) -> Covered:
        stepping = self.evidence.stepping
        if stepping is None or stepping.kind in ("run", "statement"):
            return Covered()
        if self.criterion.symptom:
            last = [sample for lock in self.locks for sample in self.evidence.attempts(lock)[-1:]]
            if any(isinstance(s.protocol, Untimed) and s.protocol.ending == "leave" for s in last):
                return Covered(f"the first steps of {stepping.scope}, and all after it")
            ended = all(sample.seen.has_ended for sample in last if sample.outcome == "ok")
        else:
            ended = self.counts_all and any(run.has_ended for run in self.all)
        return Covered() if ended else Covered(stepping.scope, stepping.unreached)

    @property
    def unequal_passes(self) -> list[int]:
        """The lengths of the steps' loop, if they differ. Its passes then do other work."""
        lengths = [self.evidence.first(lock).seen.passes or 0 for lock in self.locks]
        return lengths if self.counts_all and all(lengths) and len(set(lengths)) > 1 else []

    @property
    def may_finish(self) -> bool:
        """Whether the job is known to end soon enough to wait for that."""
        stepping, most = self.evidence.stepping, self.criterion.watch * (4 if self.unequal_passes else 2)
        return bool(self.counts_all and stepping and (stepping.is_short or 0 < stepping.lasts < most))

    def plan(self, is_full: bool) -> Reference:
        """A gap only has to outlast a warm-up; its absence takes the whole watch. A job that soon ends may."""
        watch, stepping = self.criterion.watch, self.evidence.stepping
        lasts = stepping.lasts if self.counts_all and stepping else math.inf
        if self.may_finish:
            return Reference(max(watch, round(3 * lasts)))
        # Passes of a loop may be fewer and larger, which only its end would show.
        may_end = not lasts and stepping is not None and stepping.kind == "loop"
        steps = [self.evidence.first(lock).metrics["step"] for lock in self.locks]
        fast, slow = min(steps), max(steps)
        if is_full or may_end or fast == slow:
            return Reference(watch)
        seconds = LONGEST_WARM_UP * fast * slow / (slow - fast)
        return Reference(round(min(watch / 2, max(watch / 10, seconds)), 1), matched=True)

    def ratio_of(self, run: Watch) -> float:
        return run.whole() if self.counts_all and run.has_ended else run.pace()

    @cached_property
    def ratio(self) -> float:
        return statistics.fmean(map(self.ratio_of, self.runs))

    @cached_property
    def warm_up(self) -> float:
        """The seconds that the slowest to warm up needs. In a job that ends, they count like any others."""
        sides = zip(*(run.traces for run in self.all if not self.some_ended), strict=True)
        longest = max((statistics.median_low(trace.warm_up[0] for trace in side) for side in sides), default=0.0)
        return math.ceil(longest) if longest > LEAST_SECONDS else 0.0

    @property
    def steps_hold_the_job(self) -> bool:
        """Whether some steps of a job that ends can stand for all of it. Each run tells that by itself, whatever the
        machine's speed was."""
        if not self.all or len(self.locks) == 1:
            return False
        run = self.all[-1]
        fast, slow = run.traces
        if not run.has_ended:  # the one that was cut short is the slower
            is_most = slow.stepped >= MOST_OF_A_JOB * (slow.stepped + slow.sample.metrics.get(BEFORE, 0.0))
            return bool(fast.whole) and is_most and run.pace() >= WIDE
        longer, in_steps = max(run.traces, key=lambda trace: trace.whole or 0), math.log(slow.stepped / fast.stepped)
        is_worth_it = longer.stepped >= max(SHORT_JOB, MOST_OF_A_JOB * (longer.whole or 0))
        is_alike = fast.sample.steps == slow.sample.steps and abs(run.whole() - in_steps) <= self._tolerance(in_steps)
        return is_worth_it and is_alike

    @property
    def needs_the_whole(self) -> bool:
        return bool(self.unequal_passes) or (self.some_ended and not self.steps_hold_the_job)

    def _tolerance(self, gap: float) -> float:
        return max(self.criterion.margin, TOLERATED_SHARE * abs(gap))

    def _variance(self, protocol: Protocol) -> float:
        """Of their mean ratio. Until there are many runs, their scatter is also told by the drift between blocks and
        within a run. That is taken from the steadier lock, since the other's may be just what is being looked for."""
        levels = [self.evidence.costs(lock, protocol) for lock in self.locks]
        between = min(statistics.variance(own) if own[1:] else 0.0 for own in levels)
        sides = zip(*(run.traces for run in self.runs), strict=True)
        within = min(statistics.fmean(trace.unrest for trace in side) for side in sides)
        within, count = within if self.criterion.metric.unit == "seconds" else 0.0, len(self.runs)  # memory may grow
        own = statistics.pvariance(list(map(self.ratio_of, self.runs)))
        pooled = (BORROWED_DEGREES * 2 * max(between, within) + count * own) / (BORROWED_DEGREES + count - 1)
        return max(pooled, own, (2 * NOISE_FLOOR) ** 2) / count

    def judge(self, protocol: Protocol, timed: Estimate, is_worse: bool, needs_full: bool) -> Finding:
        """Of the shortcut by which a pair was `timed`. This is a sequential test between its ratio and one that would
        make its verdict wrong."""
        if self.needs_the_whole:
            return "differs"
        if not self.runs or (needs_full and not self.full):
            return "a full reference" if needs_full else "more references"
        # Memory that leaks has no ratio of its own, so there any clear gap agrees with any other.
        most = RESOLUTION + self.criterion.log_threshold if self.criterion.metric.unit == "bytes" else math.inf
        plain, short = min(self.ratio, most), min(timed.mean, most)
        of_plain, of_short = self._variance(protocol), timed.deviation**2 / timed.pairs
        error, miss, tolerance = math.sqrt(of_plain + of_short), abs(plain - short), self._tolerance(short)
        is_overstated = is_worse and short - plain > tolerance
        if is_overstated and isinstance(protocol, Turns) and self.warm_up > protocol.warm_up:
            return "differs"
        if not is_worse and max(plain, short) + 3 * error < 0:
            return "agrees"
        feared = min(0, short - RESOLUTION) if is_worse else max(0, short) + RESOLUTION
        log_odds = ((plain - feared) ** 2 - miss**2) / (2 * error**2)
        # If both show a wide gap and the shortcut misses none of it, further runs could only refine the ratio.
        is_last = len(self.runs) >= (FEW_RUNS if WIDE <= plain <= short else MOST_RUNS)
        is_off = miss > tolerance + t_quantile(BORROWED_DEGREES + len(self.runs) - 1, ERROR_RATE) * error
        if is_off or (is_last and (log_odds < 0 or miss > tolerance + 3 * error)):
            return "differs" if self.full else "a full reference"
        if is_last or (log_odds > -math.log(ERROR_RATE) and miss < tolerance + error):
            return "agrees"
        is_cheaper = timed.pairs < FEW_PAIRS * len(self.runs) and of_short > of_plain / FEW_PAIRS
        return "more pairs" if is_cheaper else "more references"

    def keep(self, values: Sequence[float]) -> bool:
        """Whether the references of one lock have the figure that it was timed at."""
        logs = list(map(math.log, values))
        if not self.runs or self.runs[-1].traces[0].sample.outcome != "ok":
            return False
        miss = abs(statistics.fmean(run.pace() for run in self.runs) - statistics.fmean(logs))
        return miss < self.criterion.margin + 2 * statistics.stdev(logs) * math.sqrt(1 / len(self.runs) + 1 / len(logs))

    def watched(self, protocol: Protocol) -> Watched | None:
        if isinstance(protocol, Whole):
            seconds = [self.evidence.timed(lock, protocol)[:1] for lock in self.locks]
            if not all(own and own[0].outcome == "ok" for own in seconds):
                return None
            return Watched(1, min(own[0].metrics["step"] for own in seconds), has_ended=True)
        if not self.runs:
            return None
        longest = max(self.runs, key=lambda run: run.seconds)
        ratio = self.ratio if len(self.locks) > 1 else None
        return Watched(longest.steps, longest.seconds, len(self.runs), ratio, longest.has_ended)
