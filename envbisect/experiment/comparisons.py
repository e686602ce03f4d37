"""Sequential comparisons of two locks: lenient ones that steer the search, strict ones that it answers for."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from envbisect.experiment.criterion import Terms
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment, Steps
from envbisect.experiment.statistics import Estimate, Noise, look_at, pairs_needed
from envbisect.model.lock import Lock

LENIENT_ERROR_RATE = 0.04
SCREEN_ERROR_RATE = 0.01  # beside a culprit, where a false lead costs a whole search
SCREEN_PAIRS = 18
MINOR_PAIRS = 4
FUTILITY_PAIRS = 12
# "No slowdown" is the dearest verdict, so the ends get more pairs than other comparisons if their processes are quick.
ENDS_PAIRS = (256, 192, 128, 96, 64)
ENDS_SECONDS = 1800
ABSENT_FRACTION = 1 / 3  # an effect is absent when it is surely below this much of what was expected

Answer = Literal["slower", "absent", "undecided"]


@dataclass(frozen=True)
class Comparison:
    pair: Pair
    estimate: Estimate
    answer: Answer


def is_slower(estimate: Estimate, terms: Terms) -> bool:
    return estimate.low > terms.bar and estimate.mean >= terms.log_threshold


def strict(experiment: Experiment, pair: Pair, pooled: Noise, since: int = 0, expected: float = 0.0) -> Comparison:
    """The comparison as of the last look that its samples have reached."""
    terms = experiment.terms
    pairs, share = look_at(len(experiment.evidence.differences(pair, since)))
    estimate = experiment.evidence.compare(pair, (1 - terms.confidence) * share, pooled, since, pairs)
    answer: Answer = "undecided"
    if estimate.pairs == pairs:
        if is_slower(estimate, terms):
            answer = "slower"
        elif estimate.high < max(terms.log_threshold, expected * ABSENT_FRACTION):
            answer = "absent"
    return Comparison(pair, estimate, answer)


def lenient(experiment: Experiment, pair: Pair, error_rate: float = LENIENT_ERROR_RATE) -> Estimate:
    return experiment.evidence.compare(
        pair, error_rate, experiment.evidence.noise() if experiment.stage != "ends" else Noise()
    )


def pairs_to_settle(estimate: Estimate, terms: Terms, expected: float = 0.0, hope: float = 0.0) -> int | None:
    """How many pairs would decide, if the truth is within `hope` of the estimate and on the easier side."""
    to_absent = max(terms.log_threshold, expected * ABSENT_FRACTION) - (estimate.mean - hope)
    to_slower = estimate.mean + hope - terms.bar if estimate.mean + hope >= terms.log_threshold else 0.0
    return pairs_needed(estimate.deviation, max(to_absent, to_slower), terms.confidence)


def most_pairs(experiment: Experiment, pair: Pair) -> float:
    if experiment.stage != "ends":
        return experiment.terms.max_pairs
    seconds = sum(statistics.median(sample.seconds for sample in experiment.evidence.samples[lock.id]) for lock in pair)
    return max([experiment.terms.max_pairs, *(pairs for pairs in ENDS_PAIRS if 0 < pairs * seconds <= ENDS_SECONDS)])


def is_worth_sampling(experiment: Experiment, comparison: Comparison, expected: float = 0.0) -> bool:
    estimate, terms, most = comparison.estimate, experiment.terms, most_pairs(experiment, comparison.pair)
    if comparison.answer != "undecided" or experiment.first_broken(comparison.pair) or estimate.pairs >= most:
        return False
    if estimate.at_most:
        return False  # the fast side timed out, which no more samples will undo
    if estimate.pairs < FUTILITY_PAIRS or most == math.inf:
        return True
    standard_errors = 2 if experiment.stage == "ends" else 1  # giving up on the ends leaves no answer at all
    needed = pairs_to_settle(
        estimate, terms, expected, standard_errors * estimate.deviation / math.sqrt(estimate.pairs)
    )
    return needed is not None and needed <= most


def compare_ends(experiment: Experiment, ends: Pair, until_likely: bool) -> Steps[Comparison]:
    """With `until_likely` it stops as soon as a search is worth starting, since the search adds samples of the ends."""
    while is_worth_sampling(experiment, comparison := strict(experiment, ends, Noise())):
        if until_likely and is_slower(lenient(experiment, ends), experiment.terms):
            return Comparison(ends, lenient(experiment, ends), "slower")
        experiment.coarse &= comparison.estimate.pairs < 3
        needed = pairs_to_settle(comparison.estimate, experiment.terms) if comparison.estimate.pairs > 3 else None
        yield from experiment.run(
            ends, max(2, min(needed or 0, most_pairs(experiment, ends)) - comparison.estimate.pairs), repeats=True
        )
    return comparison


def confirm(
    experiment: Experiment,
    pairs: Sequence[Pair],
    expected: float,
    beside: Sequence[Lock] = (),
    most: float = math.inf,
    minor: float = 0.0,
) -> Steps[list[Comparison]]:
    """Decides each pair on fresh samples: those that chose a suspect are biased in its favour. The locks `beside`
    join the first blocks, which spares measuring them again for what the suspect leaves unexplained. A suspect whose
    effect looks smaller than `minor` in every pair is given up."""
    since, pooled = experiment.evidence.blocks, experiment.evidence.noise()
    decided: dict[Pair, Comparison] = {}
    while True:
        current = {pair: decided.get(pair) or strict(experiment, pair, pooled, since, expected) for pair in pairs}
        decided |= {
            pair: found for pair, found in current.items() if not is_worth_sampling(experiment, found, expected)
        }
        done = experiment.evidence.blocks - since
        is_minor = minor and done >= MINOR_PAIRS and all(found.estimate.mean < minor for found in current.values())
        if is_minor or len(decided) == len(current) or experiment.first_broken(*pairs) or done >= most:
            return [current[pair] for pair in pairs]
        locks = [lock for pair in pairs if pair not in decided for lock in pair]
        yield from experiment.run([*locks, *(beside if done < 3 else ())], max(1, 3 - done), repeats=True)


def screen(experiment: Experiment, pair: Pair, at_least: float = 0.0) -> Steps[bool]:
    """Whether a pair holds a slowdown that is worth a search. It uses every sample there is, and promises nothing."""
    if pair.fast == pair.slow:
        return False
    while not experiment.first_broken(pair):
        estimate = lenient(experiment, pair)
        if (
            is_slower(lenient(experiment, pair, SCREEN_ERROR_RATE) if at_least else estimate, experiment.terms)
            and estimate.mean >= at_least
        ):
            return True
        if estimate.high < max(experiment.terms.log_threshold, at_least):
            return False
        if estimate.at_most:
            return False
        # The nearer the estimate is to one that would pass with all the pairs allowed, the more of them it gets.
        passing = max(
            experiment.terms.log_threshold, at_least, experiment.terms.bar + 2 * estimate.deviation / SCREEN_PAIRS**0.5
        )
        if estimate.pairs >= max(3, SCREEN_PAIRS * min(1, max(0, estimate.mean / passing)) ** 1.5):
            return False
        yield from experiment.run(pair, 2, repeats=True)
    return False
