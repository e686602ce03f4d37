"""Checks the timing against the real thing: each lock alone and uninterrupted, for longer.

Turns cancel a machine's drift, but they hide a wait that goes on while a process is stopped, and they end before a
late slowdown, a rare stall or a long warm-up does. Where the two disagree, the experiment goes on with a protocol that
agrees. A long run meets the drift in full, so it is repeated until chance is ruled out.
"""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from envbisect.experiment.driver import Say, Steps
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment
from envbisect.experiment.protocol import Block, Protocol
from envbisect.experiment.statistics import BORROWED_DEGREES, Estimate
from envbisect.experiment.traces import LEAST_STEPS, Watch, Window, long_runs, shortest_window, watches
from envbisect.model.lock import Lock

MOST_WATCHES = 10  # of one length
MOST_FAILED = 3
PAIRS_A_BLOCK = 5
RESOLUTION = math.log(1.5)  # a disagreement of this size is to be noticed, however noisy the machine
ODDS = 100  # against one of that size, at which the turns are believed
LEAST_DRIFT = 0.02
TOLERANCE, TOLERATED_SHARE = 0.025, 0.12  # of a gap, as logarithms
TRIAL_PAIRS = 3
LONG_TURNS = 4


def has_steps(experiment: Experiment, locks: Sequence[Lock]) -> bool:
    """A command and a start-up are timed whole, as they really run. So is a step that times out."""
    firsts = [experiment.evidence.first(lock) for lock in locks]
    return not experiment.criterion.metric.is_of_the_start and all(s.turns and s.outcome == "ok" for s in firsts)


def watch(experiment: Experiment, locks: Sequence[Lock], whole: bool = True) -> Steps[None]:
    """If not `whole`, each takes as many steps as the slowest does in half the time."""
    seconds, protocol = experiment.criterion.watch, experiment.criterion.full.watching(LEAST_STEPS)
    if whole:
        protocol, detail = replace(protocol, seconds=seconds), f": each runs alone for {seconds:g} s"
    else:
        slowest = max(experiment.evidence.first(lock).metrics["step"] for lock in locks)
        protocol, detail = replace(protocol, steps=max(LEAST_STEPS, round(seconds / 2 / slowest))), ": each runs alone"
    yield from experiment.take(Block(tuple(locks), protocol), detail=detail)


@dataclass(frozen=True)
class _Alone:
    """What a pair's uninterrupted runs show."""

    runs: list[Watch]
    ratio: float
    variance: float  # of that mean

    def error(self, timed: Estimate) -> float:
        """Of its difference from a ratio that was timed otherwise."""
        return math.sqrt(self.variance + timed.deviation**2 / max(1, timed.pairs))


def _summed_up(experiment: Experiment, pair: Pair, runs: list[Watch]) -> _Alone:
    """Until there are several runs, their scatter is taken from how each lock's time has drifted between blocks."""
    levels = [list(map(math.log, experiment.evidence.values(lock, experiment.protocol))) for lock in pair]
    degrees = min(BORROWED_DEGREES, min(map(len, levels)) - 1)
    drift = sum(map(statistics.variance, levels)) if degrees > 0 else 0.0
    ratios = [run.cost() for run in runs]
    own = statistics.pvariance(ratios) * len(ratios)
    variance = (max(0, degrees) * drift + own) / max(1, degrees + len(ratios) - 1)
    return _Alone(runs, statistics.fmean(ratios), max(variance, LEAST_DRIFT**2) / len(ratios))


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
    tolerance, is_last = max(TOLERANCE, TOLERATED_SHARE * abs(turns)), len(found.runs) >= MOST_WATCHES
    if miss > tolerance + (2 if is_last else 2.5) * error:
        return "differs"
    # What would make the verdict wrong: a gap that is not there, or one that the turns hide.
    feared = min(0, turns - RESOLUTION) if is_worse else max(0, turns) + RESOLUTION
    log_odds = ((alone - feared) ** 2 - miss**2) / (2 * error**2)
    return "agrees" if is_last or (log_odds >= math.log(ODDS) and miss < tolerance + 1.5 * error) else "unsure"


def check_timing(experiment: Experiment, claims: Mapping[Pair, bool]) -> Steps[bool]:
    """Whether the protocol had to change, after which nothing that was timed before counts. `claims` says of each pair
    whether the turns find it worse. A gap only has to show; its absence takes the whole of the watch."""
    while needs := {pair: need for pair in claims if (need := _need(experiment, pair, claims[pair]))}:
        for pair, need in needs.items():
            if isinstance(need, _Alone):
                if (yield from _adapt(experiment, pair, need, experiment.lenient(pair))):
                    return True
                claims = {other: is_worse for other, is_worse in claims.items() if other != pair}
                break
        else:
            whole = "whole" in needs.values()
            some = [pair for pair, need in needs.items() if (need == "whole") == whole][: PAIRS_A_BLOCK if whole else 1]
            yield from watch(experiment, list(dict.fromkeys(lock for pair in some for lock in pair)), whole)
    return False


def _need(experiment: Experiment, pair: Pair, is_worse: bool) -> Literal["short", "whole"] | _Alone | None:
    """Another watch, or another protocol because of what the watches show."""
    evidence, timed = experiment.evidence, experiment.lenient(pair)
    if not timed.pairs or timed.at_least or timed.at_most or experiment.first_broken(pair):
        return None
    taken = watches(evidence, pair, experiment.protocol)
    failed = len(long_runs(evidence, pair, experiment.protocol)) - len(taken)
    if failed >= MOST_FAILED or not has_steps(experiment, pair):
        return None
    if not (runs := [run for run in taken if run.is_whole] or (taken if is_worse else [])):
        return "short" if is_worse else "whole"
    found = _summed_up(experiment, pair, runs)
    verdict = _weigh(experiment, found, timed, is_worse)
    if verdict == "differs" and runs[0].is_whole and len(taken) > 1:
        return found
    return None if verdict == "agrees" else "whole" if runs[0].is_whole or verdict == "differs" else "short"


def _adapt(experiment: Experiment, pair: Pair, found: _Alone, timed: Estimate) -> Steps[bool]:
    before, most = experiment.criterion.full, _most(experiment)
    tolerance = max(TOLERANCE, TOLERATED_SHARE / 2 * abs(found.ratio))
    window = shortest_window(found.runs, found.ratio, tolerance + math.sqrt(found.variance), most)
    used = {block[0].protocol.method for block in experiment.evidence.blocks}
    options = [p for p in dict.fromkeys(_protocols(before, window, found.runs)) if p.method not in used]
    status, figures = experiment.status, f"{math.exp(found.ratio):.2f}x, and the short turns {timed.ratio:.2f}x"
    if options:
        yield Say(f"  Uninterrupted runs show {figures}. Looking for a way of timing that agrees.")
    for protocol in options:
        experiment.adopt(protocol)
        experiment.begin(experiment.stage, f"Timing {described(protocol)}")
        is_fit = not protocol.together  # those are the real thing
        for _ in range(0 if is_fit else TRIAL_PAIRS):
            yield from experiment.run(pair, TRIAL_PAIRS, repeats=True)
            trial = experiment.lenient(pair)
            trial = replace(trial, deviation=max(trial.deviation, timed.deviation))
            miss, noise = abs(min(trial.mean, most) - min(found.ratio, most)), 2 * found.error(trial)
            is_fit = bool(trial.pairs) and miss < min(tolerance + noise, abs(timed.mean - found.ratio) / 2)
            if trial.pairs and miss > tolerance + 2 * noise:
                break
        if is_fit:
            experiment.begin(experiment.stage, status)
            experiment.changes_of_protocol.append(
                f"Uninterrupted runs showed {figures}. So each process was timed {described(protocol)}."
            )
            return True
    experiment.adopt(before)
    return False


def _protocols(now: Protocol, window: Window, runs: Sequence[Watch]) -> Iterator[Protocol]:
    """The cheapest and steadiest first. None ends earlier than the present one, which another pair may have needed."""
    late = min((run.late for run in runs), key=sum)
    window, late = (Window(max(w.skip, now.skip), max(w.steps, now.steps * now.turns)) for w in (window, late))
    if now.together:
        yield now.counting(*window, Protocol.turns, now.lead)
        yield now.counting(*window, LONG_TURNS, lead=max(2, now.lead, window.steps // LONG_TURNS))
        yield now.counting(*late, Protocol.turns, now.lead)
    yield now.uninterrupted(*window)
    yield now.uninterrupted(*late)


def described(protocol: Protocol) -> str:
    steps = f"over {protocol.steps * protocol.turns:,} steps after its first {protocol.skip + 1:,}"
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
        if runs := watches(experiment.evidence, [lock], experiment.protocol):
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
    if taken := watches(evidence, locks, experiment.protocol):
        runs = [run for run in taken if run.is_whole] or taken
        longest = max(runs, key=lambda run: run.seconds)
        ratio = statistics.fmean(run.cost() for run in runs) if len(locks) > 1 else None
        return Watched(longest.steps, longest.seconds, len(runs), ratio)
    firsts = [evidence.first(lock) for lock in locks if evidence.is_measured(lock)]
    if firsts and all(sample.outcome == "ok" and not sample.turns for sample in firsts):  # a command
        return Watched(1, min(sample.metrics["step"] for sample in firsts))
    return None
