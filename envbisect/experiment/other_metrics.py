"""What else got worse between two locks, from the samples that were taken anyway."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.evidence import Pair
from envbisect.experiment.metric import BEFORE, BETWEEN, HELD, PHASE, RUN, Metric
from envbisect.experiment.protocol import Reference
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import Estimate, Noise, estimate
from envbisect.experiment.traces import Trace, Watch, Window, watches

LEAST_RATIO = 1.1
NOTABLE_LEAK = 100e6  # bytes
STARK, STARK_AT_ONCE = 1.5, 2.0  # between the nearest values of the two sides, where those are too few for an interval
MORE_STEPS = 1.25  # a process that took so many more may hold more memory for that reason
TAKES_OVER = 3.0  # from a step that is worse too

# What it is called, and the least growth that is worth a word.
_OTHERS = {
    "step": ("A step", 0.0),
    "startup": ("Start-up (imports and setup)", 0.1),
    "first-step": ("The first step", 0.1),
    "memory": ("Peak memory", 20e6),
    HELD: ("The memory that is held between steps", 20e6),
    "device-memory": ("Peak memory on the GPU", 20e6),
    BEFORE: ("The script's work before its first step", 1.0),
    BETWEEN: ("The script's work between and after its steps", 0.02),
}
_OF_A_PART = 0.005  # seconds


@dataclass(frozen=True)
class Worse:
    metric: Metric
    title: str
    before: float
    after: float
    estimate: Estimate
    is_the_work: bool  # of a script, so that it is not "no slower" with this
    takes_over: bool  # it is the slowdown to bisect

    @property
    def flag(self) -> str:
        return f"--metric {self.metric.name.removeprefix(PHASE)}"


def also_worse(comparer: Comparer, pair: Pair) -> list[Worse]:
    criterion, evidence = comparer.criterion, comparer.evidence
    old, new = ({s.block: s for s in evidence.samples[lock.id] if s.outcome == "ok"} for lock in pair)
    pairs = [(old[block], new[block]) for block in old if block in new]
    pairs = [both for both in pairs if both[0].seen.stepping == evidence.stepping]
    if not pairs or criterion.metric.name == BETWEEN:
        return []
    stepping, main = evidence.stepping, comparer.lenient(pair)
    is_whole = bool(stepping and stepping.is_whole)
    has_ended = any(all(RUN in s.metrics for s in both) for both in pairs if isinstance(both[0].protocol, Reference))
    # The rest of a script that ends has been compared with its steps.
    is_open = criterion.is_open and stepping is not None and (is_whole or not has_ended)
    names = dict(_OTHERS) if pairs[0][0].seen.python else {**_OTHERS, "step": ("The whole run", 0.0)}
    parts = [name for name in pairs[-1][0].metrics if name.startswith(PHASE)]
    if (
        stepping
        and is_whole
        and (stepping.marked or stepping.reads_clock)
        and parts[1:]
        and criterion.judge(main) != "worse"
    ):
        least = 0.0 if stepping.marked else _OF_A_PART
        names |= {name: (f"The script's part {name.removeprefix(PHASE)}", least) for name in parts}
    steps = _means(list(_values("step", pairs)) or [(1.0, 1.0)])
    found = []
    for name, (title, least) in names.items():
        if name == criterion.metric.name or not (values := list(_values(name, pairs))):
            continue
        (before, after), logs = _means(values), [math.log(b / a) for a, b in values]
        ratio, grown = estimate(logs, (1 - criterion.confidence) / len(names), Noise()), after - before
        if name == "first-step":  # only what it costs beyond an ordinary one, and has not merely taken over
            starts = _means(list(_values("startup", pairs)) or [(1.0, 1.0)])
            grown -= max(0, steps[1] - steps[0]) + max(0, starts[0] - starts[1])
        follows = steps[1] / steps[0] if name in ("first-step", BETWEEN) else 1
        if grown < least or not _is_sure(values, ratio, max(LEAST_RATIO, criterion.threshold) * max(1, follows)):
            continue
        is_the_work = is_open and (name in (BEFORE, BETWEEN) or name.startswith(PHASE))
        outweighs = criterion.judge(main) != "worse" or (main.ratio < STARK and ratio.ratio >= TAKES_OVER)
        takes_over = (
            is_the_work
            and (is_whole or name == BEFORE)
            and outweighs
            and ratio.mean > 2 * main.mean
            and len(values) > 2
        )
        found.append(Worse(Metric(name), title, before, after, ratio, is_the_work, takes_over))
    found = _with_held_memory(comparer, pair, found, _means(list(_values("memory", pairs)) or [(1.0, 1.0)]))
    return sorted(found, key=lambda worse: -worse.estimate.mean)


def _with_held_memory(comparer: Comparer, pair: Pair, found: list[Worse], peaks: Sequence[float]) -> list[Worse]:
    """It only counts where an early peak hides it. Then it is the memory that was asked for. A leak may only show in
    the long runs."""
    criterion, others = comparer.criterion, [worse for worse in found if worse.metric.name != HELD]
    is_asked = criterion.metric.name == "memory"
    if criterion.metric.name == HELD or peaks[1] >= criterion.threshold * peaks[0]:
        return others
    held = [worse for worse in found if worse.metric.name == HELD]
    for run in [run for run in watches(comparer.evidence, pair) if run.is_full and not held][:1]:
        leaks = [leaked(run, side, HELD) for side in (0, 1)]
        if leaks[1] > NOTABLE_LEAK + 2 * max(0.0, leaks[0]) and leaked(run, 1, "memory") < leaks[1] / 2:
            before, after = (Trace(trace.sample, Metric(HELD)).value(run.late) for trace in run.traces)
            ratio = Estimate(math.log(after / before), -math.inf, math.inf, 1)
            held = [Worse(Metric(HELD), _OTHERS[HELD][0], before, after, ratio, False, False)] if after > before else []
    return others + [replace(worse, is_the_work=is_asked, takes_over=is_asked) for worse in held]


def leaked(run: Watch, side: int, metric: str) -> float:
    """The bytes that the second half of a run has added."""
    trace = Trace(run.traces[side].sample, Metric(metric))
    return trace.value(run.late) - trace.value(Window(0, run.late.skip))


def _means(values: Sequence[tuple[float, float]]) -> list[float]:
    return [statistics.geometric_mean(side) for side in zip(*values, strict=True)]


def _values(name: str, pairs: Sequence[tuple[Sample, Sample]]) -> Iterator[tuple[float, float]]:
    for old, new in pairs:
        values = old.metrics.get(name, 0.0), new.metrics.get(name, 0.0)
        if name == BETWEEN:  # as far as both got
            both = min(len(old.seen.between), len(new.seen.between))
            values = sum(old.seen.between[:both]) / max(1, both), sum(new.seen.between[:both]) / max(1, both)
        is_cold = Metric(name).is_of_the_start and (old.cold or new.cold)
        is_further = name.endswith("memory") and (new.seen.all_steps or 0) > MORE_STEPS * (old.seen.all_steps or 0)
        if min(values) > 0 and not (is_cold or is_further):
            yield values


def _is_sure(values: Sequence[tuple[float, float]], ratio: Estimate, least: float) -> bool:
    before, after = zip(*values, strict=True)
    is_stark = min(after) > (STARK if values[1:] else STARK_AT_ONCE) * max(before)
    return ratio.ratio >= least and (is_stark or ratio.low > math.log(least) / 2)
