"""Times the two ends, and settles the protocol for all that follows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median, stdev

from envbisect.experiment.comparisons import compare_ends
from envbisect.experiment.criterion import CLEAR_OF, GLARING, STARK, Comparison
from envbisect.experiment.doubts import is_pointless
from envbisect.experiment.driver import Steps
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import Noise
from envbisect.experiment.traces import watches
from envbisect.experiment.watching import RESOLUTION, check_timing, has_steps, seems_worse, watch
from envbisect.model.changes import changes_between
from envbisect.model.lock import Lock

SHORTEST_WAIT = 10.0
WAIT_FACTOR = 20  # times the first step of a process that finished
PAIRS_BEFORE_THE_WATCH = 3
MOST_PAIRS_OF_ONE_PROGRAM = 6
BRIEF_TURNS = 2
UNEVEN = 0.2  # the standard deviation of a process's turns, as logarithms
QUICK_STEP = 0.01  # seconds, of which half a turn holds enough


def meet(experiment: Experiment, locks: Sequence[Lock]) -> Steps[None]:
    """The first block of some locks, and what follows from it for the protocol."""
    yield from experiment.run(locks, inspect=True, repeats=True)
    firsts, protocol = [experiment.evidence.first(lock) for lock in locks], experiment.criterion.full
    finished = [sample for sample in firsts if sample.outcome == "ok"]
    waits = [s.metrics["step"] for s in firsts if s.outcome == "timed-out" and "step" in s.metrics]
    if waits and finished:
        # If an end times out, many hybrids will. Far less patience tells them from the ones that finish.
        longest = max(sample.metrics.get("first-step") or sample.metrics["step"] for sample in finished)
        limit = math.ceil(max(SHORTEST_WAIT, WAIT_FACTOR * longest))
        protocol = replace(protocol, step_limit=limit) if limit < min(waits) else protocol
    experiment.adopt(protocol)
    take_equal_steps(experiment, locks)


def take_equal_steps(experiment: Experiment, locks: Sequence[Lock]) -> None:
    """Where memory is compared, or the faster side would keep that of more steps."""
    protocol, firsts = experiment.criterion.full, map(experiment.evidence.first, locks)
    steps = [sample.steps for sample in firsts if sample.outcome == "ok" and sample.turns]
    if experiment.criterion.metric.unit == "bytes" and steps and not protocol.steps:
        experiment.adopt(protocol.counting(1, min(steps), 1))


def is_obvious(experiment: Experiment, ends: Pair) -> bool:
    """Whether the first block is enough to start a search on. The ends then join its blocks, and are checked after."""
    old, new = map(experiment.evidence.first, ends)
    is_clean = experiment.blocks == 1 and not is_pointless(experiment, ends)
    return is_clean and experiment.lenient(ends).mean >= math.log(STARK) and _shows_briefly(old, new)


def are_one_program(experiment: Experiment, ends: Pair) -> Steps[bool]:
    """If neither end opens a file that differs, the timing only has to show no sign against that. A package that only
    one side has may be looked for and never opened, so then a smaller sign is enough."""
    evidence, threshold = experiment.evidence, experiment.criterion.log_threshold
    errors = 2 * all(change.old and change.new for change in changes_between(*ends).values())

    def is_untouched() -> bool:
        samples = (sample for lock in ends for sample in evidence.samples[lock.id])
        return all(s.seen.untouched and s.outcome == "ok" for s in samples)

    while is_untouched() and not (seems_worse(experiment, ends) or is_pointless(experiment, ends)):
        found = experiment.lenient(ends)
        if (
            found.pairs >= PAIRS_BEFORE_THE_WATCH
            and found.mean < threshold + errors * found.deviation / found.pairs**0.5
        ):
            if has_steps(experiment, ends):
                yield from watch(experiment, ends)
            return is_untouched() and all(run.cost() < RESOLUTION for run in watches(evidence, ends))
        if found.pairs >= MOST_PAIRS_OF_ONE_PROGRAM:
            break
        yield from experiment.run(ends, repeats=True)
    return False


def time_ends(experiment: Experiment, ends: Pair, until_likely: bool = False) -> Steps[Comparison]:
    """After `meet`. The timing is checked early, since a change of protocol voids all samples, and again at the end."""
    most: float = PAIRS_BEFORE_THE_WATCH
    while not is_pointless(experiment, ends):
        found = yield from compare_ends(experiment, ends, until_likely, most)
        if is_pointless(experiment, ends):
            break
        is_worse = found.answer == "worse" or (found.answer == "undecided" and seems_worse(experiment, ends))
        if (yield from check_timing(experiment, {ends: is_worse})):
            most = PAIRS_BEFORE_THE_WATCH
        elif most == math.inf:
            return found
        else:
            most = math.inf
    return replace(experiment.strict(ends, Noise()), answer="undecided")


def allow_brief_timing(experiment: Experiment, ends: Pair) -> None:
    """If, in most blocks of the ends, the gap is so stark that two turns of a process tell all about it."""
    full = experiment.criterion.full
    olds, news = (experiment.evidence.timed(lock, full) for lock in ends)
    shown = list(map(_shows_briefly, olds, news))
    if experiment.criterion.metric.name != "step" or full.steps or 2 * sum(shown) <= len(shown):
        experiment.adopt(full)
        return
    uneven = fmean(stdev(math.log(turn.step) for turn in s.turns) for s in news if len(s.turns) > 1) > UNEVEN
    is_quick = all(not s.seen.gpus and s.metrics.get("step", math.inf) < QUICK_STEP for s in olds)
    brief = replace(full, brief=True, uneven=uneven, turns=BRIEF_TURNS * (1 + uneven))
    experiment.adopt(full, replace(brief, seconds=full.seconds / 2) if is_quick and not uneven else brief)


def _shows_briefly(old: Sample, new: Sample) -> bool:
    """An uneven side does no harm if old at its worst is still clear of new at its best."""
    if not all(s.outcome == "ok" and len(s.turns) > 1 and s.seen.early is not None for s in (old, new)):
        return False
    fast, slow = (list(map(fmean, pairwise(turn.step for turn in sample.turns))) for sample in (old, new))
    is_wide = min(slow) >= STARK * median(fast) or median(slow) >= GLARING * median(fast)
    return is_wide and min(slow) >= CLEAR_OF * max(*fast, old.seen.early or 0)
