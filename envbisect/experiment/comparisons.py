"""Sequential comparisons of two locks: lenient ones that steer the search, strict ones that it answers for."""

import math
import statistics
from collections.abc import Sequence

from envbisect.experiment.criterion import GLARING, Comparison, Criterion
from envbisect.experiment.driver import Steps
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment
from envbisect.experiment.statistics import Estimate, Noise, pairs_needed
from envbisect.model.lock import Lock

SCREEN_ERROR_RATE = 0.01  # beside a culprit, where a false lead costs a whole search
SCREEN_PAIRS = 18
MINOR_PAIRS = 4
MINOR_RATIO, MINOR_SHARE = 1.12, 0.25  # the share is of a culprit's effect, as logarithms
LARGEST_MINOR, MINOR_PART = 1.5, 0.1  # beside a glaring culprit; the part is of the time that it adds
FUTILITY_PAIRS = 12
CLEARING_PAIRS = 12
# "No slowdown" is the dearest verdict, so the ends get more pairs than other comparisons if their processes are quick.
ENDS_PAIRS = (256, 192, 128, 96, 64)
ENDS_SECONDS = 1800


def pairs_to_settle(estimate: Estimate, criterion: Criterion, expected: float = 0.0, hope: float = 0.0) -> int | None:
    """How many pairs would decide, if the truth is within `hope` of the estimate and on the easier side."""
    to_same = criterion.same_below(expected) - (estimate.mean - hope)
    to_worse = estimate.mean + hope - criterion.margin if estimate.mean + hope >= criterion.log_threshold else 0.0
    return pairs_needed(estimate.deviation, max(to_same, to_worse), criterion.confidence)


def most_pairs(experiment: Experiment, pair: Pair) -> float:
    most, timed = experiment.criterion.max_pairs, [experiment.evidence.timed(end, experiment.protocol) for end in pair]
    if experiment.stage != "ends" or not all(timed):
        return most
    seconds = sum(statistics.median(sample.seconds for sample in samples) for samples in timed)
    return max([most, *(pairs for pairs in ENDS_PAIRS if 0 < pairs * seconds <= ENDS_SECONDS)])


def is_worth_sampling(experiment: Experiment, comparison: Comparison, expected: float = 0.0) -> bool:
    estimate, most = comparison.estimate, most_pairs(experiment, comparison.pair)
    if comparison.answer != "undecided" or experiment.first_broken(comparison.pair) or estimate.pairs >= most:
        return False
    if estimate.at_most:
        return False  # the fast side timed out, which no more samples will undo
    if estimate.pairs < FUTILITY_PAIRS or most == math.inf:
        return True
    standard_errors = 2 if experiment.stage == "ends" else 1  # giving up on the ends leaves no answer at all
    hope = standard_errors * estimate.deviation / math.sqrt(estimate.pairs)
    needed = pairs_to_settle(estimate, experiment.criterion, expected, hope)
    return needed is not None and needed <= most


def compare_ends(experiment: Experiment, ends: Pair, until_likely: bool, most: float = math.inf) -> Steps[Comparison]:
    """With `until_likely` it stops as soon as a search is worth starting, since the search adds samples of the ends."""
    criterion = experiment.criterion
    while is_worth_sampling(experiment, comparison := experiment.strict(ends, Noise())):
        if until_likely and criterion.judge(likely := experiment.lenient(ends)) == "worse":
            return Comparison(ends, likely, "worse")
        if comparison.estimate.pairs >= most:
            break
        yield from experiment.run(ends, repeats=True)
    return comparison


def confirm(
    experiment: Experiment,
    pairs: Sequence[Pair],
    expected: float,
    beside: tuple[Lock, ...] = (),
    most: float = math.inf,
    minor: float = 0.0,
) -> Steps[list[Comparison]]:
    """Decides each pair on fresh samples: those that chose a suspect are biased in its favour. The locks `beside`
    join the first blocks, which spares measuring them again for what the suspect leaves unexplained. A suspect whose
    effect looks smaller than `minor` in every pair is given up."""
    since, pooled = {pair: experiment.first_fresh_block(pair) for pair in dict.fromkeys(pairs)}, experiment.noise()
    began, decided = experiment.blocks, dict[Pair, Comparison]()
    while True:
        current = {pair: decided.get(pair) or experiment.strict(pair, pooled, since[pair], expected) for pair in pairs}
        decided |= {pair: c for pair, c in current.items() if not is_worth_sampling(experiment, c, expected)}
        done = experiment.blocks - began + any(first < began for first in since.values())
        is_minor = minor and all(c.estimate.pairs >= 3 and c.estimate.mean < minor for c in current.values())
        is_over = len(decided) == len(current) or experiment.first_broken(*pairs) or done >= most
        if is_over or (is_minor and done >= MINOR_PAIRS):
            return [current[pair] for pair in pairs]
        locks = [lock for pair in pairs if pair not in decided for lock in pair]
        yield from experiment.run([*locks, *beside * (done < 3 - experiment.is_stark)], repeats=True)


def minor_beside(effect: float) -> float:
    """Beside a culprit, a smaller effect is stated with the rest, and not pursued. Both are logarithms."""
    if effect >= math.log(GLARING):
        return math.log(min(LARGEST_MINOR, 1 + MINOR_PART * math.expm1(effect)))
    return min(math.log(MINOR_RATIO), MINOR_SHARE * effect)


def screen(experiment: Experiment, pair: Pair, at_least: float = 0.0) -> Steps[bool]:
    """Whether a pair holds a slowdown that is worth a search. "No" clears nothing."""
    criterion = experiment.criterion
    while pair.fast != pair.slow and not experiment.first_broken(pair):
        estimate = experiment.lenient(pair)
        if experiment.is_glaring and at_least and estimate.pairs:
            doubt = math.sqrt(experiment.noise().variance) * (estimate.pairs == 1)
            if estimate.mean + doubt < at_least and not estimate.at_least:
                return False
        cautious = experiment.lenient(pair, SCREEN_ERROR_RATE) if at_least else estimate
        if criterion.judge(cautious) == "worse" and estimate.mean >= at_least:
            return True
        if estimate.high < max(criterion.log_threshold, at_least) or estimate.at_most:
            return False
        # The nearer the estimate is to one that would pass with all the pairs allowed, the more of them it gets.
        passing = max(criterion.log_threshold, at_least, criterion.margin + 2 * estimate.deviation / SCREEN_PAIRS**0.5)
        if estimate.pairs >= max(3, SCREEN_PAIRS * min(1, max(0, estimate.mean / passing)) ** 1.5):
            return False
        yield from experiment.run(pair, repeats=True)
    return False


def screen_beside(experiment: Experiment, effect: float, pair: Pair, at_least: float) -> Steps[bool]:
    """Beside a culprit of that effect. A glance may dismiss the pair, but is too noisy to start a search on."""
    is_seen = yield from screen(experiment.if_glaring(effect), pair, at_least)
    return is_seen and (yield from screen(experiment, pair, at_least))


def try_to_clear(experiment: Experiment, pair: Pair) -> Steps[None]:
    """Adds samples for as long as a few more could show that the pair is within the threshold."""
    criterion, (least, most) = experiment.criterion, (0, MINOR_PAIRS) if experiment.is_glaring else (3, CLEARING_PAIRS)
    while is_worth_sampling(experiment, found := experiment.strict(pair, experiment.noise())):
        estimate = found.estimate
        pooled = math.sqrt(experiment.noise().variance)
        deviation = max(estimate.deviation, pooled) if experiment.is_glaring else estimate.deviation or pooled
        needed = pairs_needed(deviation, criterion.log_threshold - estimate.mean, criterion.confidence)
        if estimate.pairs >= most or (estimate.pairs >= least and (needed or math.inf) > most):
            return
        yield from experiment.run(pair, repeats=True)
