"""Checks the timing against the real thing: each lock alone and uninterrupted, for longer.

Turns cancel a machine's drift, but they hide a wait that goes on while a process is stopped, and they end before a
late slowdown, a rare stall or a long warm-up does. Where the two disagree, the experiment goes on with a protocol that
agrees. A long run meets the drift in full, so it is repeated until chance is ruled out.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from envbisect.experiment.criterion import GLARING, STARK
from envbisect.experiment.driver import Say, Steps
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment
from envbisect.experiment.protocol import Block, Protocol
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import BORROWED_DEGREES, Estimate, Noise, estimate, t_quantile
from envbisect.experiment.traces import (
    LEAST_STEPS,
    WINDOW_STEPS,
    Watch,
    Window,
    in_turns,
    long_runs,
    shortest_window,
    watches,
)
from envbisect.model.lock import Lock

MOST_WATCHES = 12  # of one length
MOST_FAILED = 3
PAIRS_A_BLOCK = 5
RESOLUTION = math.log(1.5)  # a disagreement of this size is to be noticed, however noisy the machine
ODDS = 100  # against one of that size, at which the turns are believed
LEAST_DRIFT = 0.02
TOLERANCE, TOLERATED_SHARE = 0.025, 0.12  # of a gap, as logarithms
GLARING_SHARE = 0.2  # is tolerated where both show a glaring gap: that changes no verdict
FALSE_ALARM, LAST_FALSE_ALARM = 0.002, 0.03  # at each watch, and at the last
FADING_ALARM = 0.2
BEYOND_DOUBT = 8  # standard errors
TRIAL_PAIRS = 2
PAIRS_A_WATCH = 3
LONG_TURNS = 4
LONG_ENOUGH = 0.7  # of the time that a short watch was meant to take
LONGEST_WARM_UP = 1000  # what a warm-up may cost in all, in ordinary steps
LATE_ENOUGH = 0.75  # of the second half's place and length, which vary from run to run


def has_steps(experiment: Experiment, locks: Sequence[Lock]) -> bool:
    """A command, a start-up and a run of a script are timed whole, as they really run. So is a step that times out."""
    firsts = [experiment.evidence.first(lock) for lock in locks]
    return not experiment.criterion.metric.is_of_the_start and all(
        s.outcome == "ok" and not _is_whole(s) for s in firsts
    )


def _is_whole(sample: Sample) -> bool:
    return not sample.turns or (sample.seen.stepping is not None and sample.seen.stepping.kind == "run")


def watch(experiment: Experiment, locks: Sequence[Lock], whole: bool = True) -> Steps[None]:
    seconds, protocol = experiment.criterion.watch, experiment.criterion.full.watching(LEAST_STEPS)
    protocol = replace(protocol, seconds=seconds) if whole else _to_show_the_gap(experiment, locks, protocol)
    protocol = replace(protocol, overlaps=_may_overlap(experiment, locks, protocol))
    detail = ": a long run of each" if protocol.overlaps else ": each runs alone" + f" for {seconds:g} s" * whole
    yield from experiment.take(Block(tuple(locks[::-1] if protocol.at_most else locks), protocol), detail)


def _may_overlap(experiment: Experiment, locks: Sequence[Lock], protocol: Protocol) -> bool:
    """If each keeps one thread busy, and the fast side will be done before the slow side's steps are compared. Should
    that narrow the gap, the next run is of each alone."""
    if not (protocol.at_most and experiment.protocol.together) or long_runs(experiment.evidence, locks):
        return False
    fast, slow = map(experiment.evidence.first, locks)
    if any(sample.seen.gpus or round(sample.seen.busy or 0) != 1 for sample in (fast, slow)):
        return False
    start = fast.metrics.get("startup", math.inf) + fast.metrics["first-step"]
    return start + protocol.steps * (experiment.typical(locks[0]) or math.inf) < protocol.at_most / 2


def _to_show_the_gap(experiment: Experiment, locks: Sequence[Lock], protocol: Protocol) -> Protocol:
    """Each takes as many steps as the slowest does in half of the watch. A glaring gap takes a third of it, or less
    if the slow side has lost more time by then than a warm-up costs."""
    finished = ([s for s in experiment.evidence.samples[lock.id] if s.outcome == "ok"] for lock in locks)
    steps = [min(s.metrics["step"] + s.aside / max(1, s.steps) for s in own) for own in finished]
    fast, slow, whole = min(steps), max(steps), experiment.criterion.watch
    if experiment.criterion.metric.name == "step" and experiment.lenient(Pair(*locks)).ratio >= GLARING and slow > fast:
        seconds = min(whole / 3, max(whole / 10, LONGEST_WARM_UP * fast * slow / (slow - fast)))
        if seconds / slow > 2 * LEAST_STEPS:
            return replace(protocol, steps=round(seconds / slow), at_most=round(seconds, 2))
    return replace(protocol, steps=max(LEAST_STEPS, round(whole / 2 / slow)))


def _is_long_enough(experiment: Experiment, run: Watch) -> bool:
    """To outlast a warm-up. Else its steps have become faster, or the machine has."""
    protocol = run.traces[0].sample.protocol
    if protocol.overlaps and run.steps < LONG_ENOUGH * protocol.steps:  # they shared a core after all, as under a quota
        return False
    planned = protocol.at_most or experiment.criterion.watch / 2
    return run.is_whole or max(run.lengths) >= LONG_ENOUGH * planned


def _fades_at_its_end(run: Watch, timed: Estimate) -> bool:
    """In the shorter run of a glaring gap, a warm-up may show only there."""
    last = Window(run.steps, max(1, run.steps // 5))
    return bool(run.traces[0].sample.protocol.at_most) and run.cost(last) <= timed.mean / 2


@dataclass(frozen=True)
class _Alone:
    """What a pair's uninterrupted runs show."""

    runs: list[Watch]
    ratio: float
    variance: float  # of that mean
    degrees: int

    def error(self, timed: Estimate) -> float:
        """Of its difference from a ratio that was timed otherwise."""
        return math.sqrt(self.variance + timed.deviation**2 / max(1, timed.pairs))


def _summed_up(experiment: Experiment, pair: Pair, runs: list[Watch]) -> _Alone:
    """Until there are many runs, their scatter is also told by the drift between blocks and within a run. That is
    taken from the steadier of the two locks, since the other's may be just what is being looked for, or from a third
    that has seen more of the machine."""
    levels = {lock: experiment.evidence.values(lock, experiment.protocol) for lock in experiment.locks.values()}
    drifts = {lock: float(np.var(np.log(own), ddof=1)) if len(own) > 1 else 0.0 for lock, own in levels.items()}
    longest = max(levels, key=lambda lock: len(levels[lock]))
    between = max(min(drifts[lock] for lock in pair), drifts[longest] * (longest not in pair))
    within = min(statistics.fmean(run.traces[side].unrest for run in runs) for side in (0, 1))
    ratios = [run.cost() for run in runs]
    degrees = BORROWED_DEGREES + len(ratios) - 1
    own = statistics.pvariance(ratios) * len(ratios)
    variance = max(LEAST_DRIFT**2, (BORROWED_DEGREES * 2 * max(between, within) + own) / degrees)
    return _Alone(runs, statistics.fmean(ratios), max(variance, own / len(ratios)) / len(ratios), degrees)


def _most(experiment: Experiment) -> float:
    """Memory that leaks has no ratio of its own, so there any clear gap agrees with any other."""
    criterion = experiment.criterion
    return RESOLUTION + criterion.log_threshold if criterion.metric.unit == "bytes" else math.inf


def _weigh(
    experiment: Experiment, found: _Alone, timed: Estimate, is_worse: bool
) -> Literal["agrees", "differs", "unsure"]:
    alone, turns = (min(ratio, _most(experiment)) for ratio in (found.ratio, timed.mean))
    error, miss, threshold = found.error(timed), abs(alone - turns), experiment.criterion.log_threshold
    if not is_worse and max(abs(alone) + 2 * error, abs(turns)) < threshold:
        return "agrees"
    is_glaring = min(alone, turns) >= math.log(GLARING)
    share = GLARING_SHARE if is_glaring else TOLERATED_SHARE
    tolerance, is_last = max(TOLERANCE, share * abs(turns)), len(found.runs) >= MOST_WATCHES
    if miss > tolerance + t_quantile(found.degrees, LAST_FALSE_ALARM if is_last else FALSE_ALARM) * error:
        return "differs"
    # What would make the verdict wrong: a gap that is not there, or one that the turns hide.
    feared = min(0, turns - RESOLUTION) if is_worse else max(0, turns) + RESOLUTION
    log_odds = ((alone - feared) ** 2 - miss**2) / (2 * error**2)
    beyond = (alone - threshold) / error if not is_worse and turns < threshold else 0.0
    if is_last:
        return "agrees" if log_odds >= 0 and beyond < 2 else "differs"
    is_believed = is_glaring or log_odds >= math.log(ODDS)
    return "agrees" if is_believed and miss < tolerance + 1.5 * error and beyond < 1 else "unsure"


def seems_worse(experiment: Experiment, pair: Pair) -> bool:
    """Before it is proven, a gap of several times the noise is likely enough to be one. So is a wide one that
    exceeds the noise at all: more long runs could not make up for too few pairs."""
    found, criterion = experiment.lenient(pair), experiment.criterion
    margin = min(2 * found.deviation, max(found.deviation, RESOLUTION))
    is_wide = found.pairs > 1 and found.mean > criterion.log_threshold + margin
    return is_wide or criterion.judge(found) == "worse"


def check_timing(experiment: Experiment, claims: Mapping[Pair, bool], always_whole: bool = False) -> Steps[bool]:
    """Whether the protocol had to change, after which nothing that was timed before counts. `claims` says of each pair
    whether the turns find it worse. A gap only has to show; its absence takes the whole of the watch."""
    has_changed = False
    while needs := {pair: need for pair in claims if (need := _need(experiment, pair, claims[pair]))}:
        for pair, need in needs.items():
            if isinstance(need, Protocol):
                yield from _change_to(experiment, need, pair)
                has_changed, claims = True, {pair: seems_worse(experiment, pair)}
                break
            if need == "turns":
                yield from experiment.run(pair, repeats=True)
                break
        else:
            whole = [pair for pair, need in needs.items() if need == "whole" or always_whole]
            some = whole[:PAIRS_A_BLOCK] or list(needs)[:1]
            yield from watch(experiment, list(dict.fromkeys(lock for pair in some for lock in pair)), bool(whole))
    return has_changed


def _need(experiment: Experiment, pair: Pair, is_worse: bool) -> Literal["turns", "short", "whole"] | Protocol | None:
    """Another block in turns, another watch, another protocol, or nothing."""
    evidence, timed = experiment.evidence, experiment.lenient(pair)
    experiment.disagreements.pop(pair, None)
    if not timed.pairs or timed.at_least or timed.at_most or experiment.first_broken(pair):
        return None
    if is_worse and (later := _past_a_fading_gap(experiment, pair, timed)):
        return later
    taken = watches(evidence, pair)
    failed = len(long_runs(evidence, pair)) - len(taken)
    if failed >= MOST_FAILED or not has_steps(experiment, pair):
        return None
    if not (runs := [run for run in taken if run.is_whole] or (taken if is_worse else [])):
        return "short" if is_worse else "whole"
    found = _summed_up(experiment, pair, runs)
    verdict = _weigh(experiment, found, timed, is_worse)
    # A few timings of an erratic side can be far off, which no number of long runs would put right.
    is_doubted = verdict != "agrees" and not runs[0].is_whole and found.ratio >= math.log(STARK)
    if is_doubted and not experiment.protocol.steps and timed.pairs <= PAIRS_A_WATCH * len(taken):
        return "turns"
    if any(_fades_at_its_end(run, timed) for run in runs):
        return "whole"
    if not _is_long_enough(experiment, runs[-1]):
        return "short" if verdict == "agrees" and len(runs) == 1 else "whole"
    if verdict == "differs" and runs[0].is_whole and len(taken) > 1:
        # The runs that raised the alarm are biased towards it. They must not bring down one protocol after another.
        is_sure = abs(found.ratio - timed.mean) > BEYOND_DOUBT * found.error(timed) or len(runs) >= MOST_WATCHES
        began = evidence.timed(pair.slow, experiment.protocol)[0].block
        if is_sure or runs[-1].traces[0].sample.block > began:
            if (protocol := _next_protocol(experiment, pair, found, timed)) is None:
                experiment.disagreements[pair] = found.ratio, timed.mean
            return protocol
    if is_worse and runs[0].is_whole and len(runs) == 1 < len(taken):
        return "whole"  # the short runs raised an alarm, which one long run may silence by luck
    return None if verdict == "agrees" else "whole" if runs[0].is_whole or verdict == "differs" else "short"


def _past_a_fading_gap(experiment: Experiment, pair: Pair, timed: Estimate) -> Protocol | None:
    """A warm-up that ends within the turns leaves a gap too small for a long run to refute. But the turns show it:
    by their end, most of the gap is gone."""
    now, blocks = experiment.protocol, in_turns(experiment.evidence, pair, experiment.protocol)
    if now.steps or now.brief:
        return None
    gone = estimate([slow.fading - fast.fading for fast, slow in blocks], FADING_ALARM, Noise())
    if not (gone.low > 0 and gone.mean > timed.mean / 2):
        return None
    samples = [trace.sample for block in blocks for trace in block]
    seconds = max(s.metrics["warm-up"] - s.metrics["first-step"] + s.steps * s.metrics["step"] for s in samples)
    steps = min(sample.steps for sample in samples)
    skip = max(slow.sample.seen.all_steps or steps for _, slow in blocks)
    return replace(now, skip_seconds=round(seconds, 1)).counting(skip, max(WINDOW_STEPS, steps), Protocol.turns)


def _next_protocol(experiment: Experiment, pair: Pair, found: _Alone, timed: Estimate) -> Protocol | None:
    """Later steps, if the runs themselves show the timed ratio at the steps that were timed. Else fewer stops. None
    ends earlier than the present one, which another pair may have needed."""
    now, late = experiment.criterion.full, min((run.late for run in found.runs), key=sum)
    taken = Window(now.skip or 2, experiment.evidence.timed(pair.slow, experiment.protocol)[0].steps)
    there = statistics.fmean(run.cost(taken) for run in found.runs) if sum(taken) <= sum(late) else found.ratio
    is_memory = experiment.criterion.metric.unit == "bytes"
    is_early = abs(there - timed.mean) < abs(there - found.ratio) or is_memory
    traces = [trace for run in found.runs for trace in run.traces]
    # A warm-up may last some seconds rather than some steps, and so may what comes before a late slowdown. A stall
    # is only met reliably by counting.
    runs_out = any(t.sample.outcome != "ok" or t.sample.seen.has_ended for t in traces)  # of data, perhaps
    may_go_by_the_clock = is_early and not (is_memory or runs_out or all(run.stalls for run in found.runs))

    def over(window: Window, with_lead: bool) -> Protocol:
        seconds = max(trace.seconds_until(window.skip) for trace in traces) * may_go_by_the_clock
        base = replace(now, skip_seconds=max(now.skip_seconds, round(min(seconds, experiment.criterion.watch / 2), 1)))
        if runs_out and window.steps > Protocol.turns:  # equal turns would round it up
            window = window._replace(steps=window.steps - window.steps % Protocol.turns)
        if not now.together:
            return base.uninterrupted(*window)
        lead = max(2, window.steps // LONG_TURNS) * with_lead
        return base.counting(*window, LONG_TURNS if lead else Protocol.turns, lead)

    if not now.steps or (is_memory and not experiment.changes_of_protocol):
        tolerance = max(TOLERANCE, TOLERATED_SHARE / 2 * abs(found.ratio)) + math.sqrt(found.variance)
        window = shortest_window(found.runs, found.ratio, tolerance, _most(experiment))
        # The change of pace may lie within that window, too thinned out to show.
        beyond = max(window.skip, min(sum(window), late.skip)) if may_go_by_the_clock else window.skip
        return over(Window(beyond, window.steps), with_lead=not is_early)
    is_late = taken.skip >= LATE_ENOUGH * late.skip and taken.steps >= LATE_ENOUGH * late.steps
    later = None if is_late else over(Window(*map(max, taken, late)), with_lead=False)
    is_noisy = abs(found.ratio - timed.mean) < BEYOND_DOUBT * found.error(timed)
    if (later and (is_early or is_noisy)) or not now.together:
        return later
    return now.uninterrupted(*taken) if now.lead else over(taken, with_lead=True)


def _change_to(experiment: Experiment, protocol: Protocol, pair: Pair) -> Steps[None]:
    shown = f"The two are {experiment.lenient(pair).ratio:.2f}x apart in turns, but that fades by their end."
    if runs := [run for run in watches(experiment.evidence, pair) if run.is_whole]:
        alone = math.exp(statistics.fmean(run.cost() for run in runs))
        shown = f"Left to run, the two are {alone:.2f}x apart, but {experiment.lenient(pair).ratio:.2f}x in turns."
    first = experiment.changes_of_protocol[:1] or [shown]
    experiment.changes_of_protocol[:] = [*first, f"So each process was timed {described(protocol)}."]
    yield Say(f"  {shown} Now timing each {described(protocol)}.")
    experiment.adopt(protocol)
    for _ in range(TRIAL_PAIRS):
        yield from experiment.run(pair, repeats=True)


def described(protocol: Protocol) -> str:
    steps = f"over {protocol.steps * protocol.turns:,} steps after its first {protocol.skip + 1:,}"
    steps += f" and at least {protocol.skip_seconds:g} s" * bool(protocol.skip_seconds)
    if not protocol.together:
        return f"{steps}, one after the other"
    return f"{steps}, in {'long turns whose first steps do not count' if protocol.lead else 'turns'}"


def is_steady(experiment: Experiment, lock: Lock) -> Steps[bool]:
    """Whether a lock that has no other beside it keeps, in a long run, the figure that it was timed at."""
    values = list(map(math.log, experiment.evidence.values(lock, experiment.protocol)))
    if len(values) < 2 or not has_steps(experiment, [lock]):
        return True
    for _ in range(2):
        yield from watch(experiment, [lock])
        if runs := watches(experiment.evidence, [lock]):
            if runs[-1].traces[0].sample.outcome != "ok":
                return False
            miss = abs(statistics.fmean(run.cost() for run in runs) - statistics.fmean(values))
            error = statistics.stdev(values) * math.sqrt(1 / len(runs) + 1 / len(values))
            if miss < experiment.criterion.margin + 2 * error:
                return True
    return False


@dataclass(frozen=True)
class Watched:
    """The longest that each of some locks ran uninterrupted."""

    steps: int
    seconds: float
    runs: int = 1
    ratio: float | None = None  # of a pair, as a logarithm


def watched(experiment: Experiment, locks: Sequence[Lock]) -> Watched | None:
    evidence = experiment.evidence
    if taken := watches(evidence, locks):
        runs = [run for run in taken if run.is_whole] or taken
        longest = max(runs, key=lambda run: run.seconds)
        ratio = statistics.fmean(run.cost() for run in runs) if len(locks) > 1 else None
        return Watched(longest.steps, longest.seconds, len(runs), ratio)
    firsts = [evidence.first(lock) for lock in locks if evidence.is_measured(lock)]
    if firsts and all(sample.outcome == "ok" and _is_whole(sample) for sample in firsts):
        return Watched(1, min(sample.metrics["step"] for sample in firsts))
    return None
