"""Intervals for a ratio, from paired processes. All values are logarithms; positive means slower.

A comparison is looked at again and again as samples arrive, so the error rate is divided among a fixed list of looks.
Whatever the rule for stopping, all the intervals of one comparison then hold together with the stated confidence.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

from scipy.special import stdtrit

NOISE_FLOOR = 0.01  # a few samples can agree by chance more closely than any machine repeats itself
BORROWED_DEGREES = 4  # the run's pooled noise counts for at most this many samples of a comparison's own
WIDEST_MARGIN = math.log(1000)  # a wider interval says nothing
# Fewer pairs cannot tell their own noise. They take the run's, and at least this much.
FEW_PAIRS, LEAST_UNKNOWN_NOISE = 3, 0.15
# The looks up to 256 pairs. They overlap, so at this share each they spend less than the whole error rate.
_EVEN_LOOKS, _SHARE = 16, 0.09


@dataclass(frozen=True)
class Noise:
    """The variance of the difference between two processes of one block."""

    variance: float = 0.0
    degrees: int = 0


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float
    pairs: int
    deviation: float = 0.0
    at_least: bool = False  # the slow side timed out
    at_most: bool = False  # the fast side did

    @property
    def ratio(self) -> float:
        return math.exp(self.mean)


def looks() -> Iterator[tuple[int, float]]:
    """1, 2, 3, 4, 6, 8, 12, 16, ... pairs, each with its share of the error rate."""
    for index in count():
        pairs = index + 1 if index < 2 else (3 + index % 2) << (index // 2 - 1)
        yield pairs, _SHARE * 0.5 ** max(0, index - _EVEN_LOOKS + 1)


def look_at(pairs: int) -> tuple[int, float]:
    """The last look that `pairs` samples reach, or the first if they reach none."""
    schedule = looks()
    latest = next(schedule)
    while (following := next(schedule))[0] <= pairs:
        latest = following
    return latest


@lru_cache(maxsize=4096)
def t_quantile(degrees: int, error_rate: float) -> float:
    return float(stdtrit(degrees, 1 - error_rate / 2))


def estimate(differences: Sequence[float], error_rate: float, pooled: Noise) -> Estimate:
    """A two-sided t interval. Pooled noise adds degrees of freedom but never lowers the comparison's own variance:
    the slow side is often the erratic one."""
    pairs = len(differences)
    mean = math.fsum(differences) / pairs if pairs else 0.0
    if pairs < 2:
        return Estimate(mean, -math.inf, math.inf, pairs)
    own = math.fsum((value - mean) ** 2 for value in differences) / (pairs - 1)
    borrowed = min(pooled.degrees, BORROWED_DEGREES)
    degrees = borrowed + pairs - 1
    deviation = math.sqrt(max(own, (borrowed * pooled.variance + (pairs - 1) * own) / degrees, NOISE_FLOOR**2))
    margin = t_quantile(degrees, error_rate) * deviation / math.sqrt(pairs)
    if margin > WIDEST_MARGIN:
        margin = math.inf
    return Estimate(mean, mean - margin, mean + margin, pairs, deviation)


def early_estimate(differences: Sequence[float], error_rate: float, pooled: Noise) -> Estimate:
    """With an assumption in place of the run's noise, which settles only a wide gap."""
    pairs, mean = len(differences), math.fsum(differences) / len(differences)
    own = math.fsum((value - mean) ** 2 for value in differences) / max(1, pairs - 1)
    deviation = math.sqrt(max(own, pooled.variance, LEAST_UNKNOWN_NOISE**2))
    margin = t_quantile(BORROWED_DEGREES + pairs - 1, error_rate) * deviation / math.sqrt(pairs)
    return Estimate(mean, mean - margin, mean + margin, pairs, deviation)


def pairs_needed(deviation: float, distance: float, confidence: float) -> int | None:
    """The first look at which an interval would be narrower than `distance` on each side; None if none in reach is."""
    for pairs, share in looks():
        if pairs > 10_000:
            break
        if (
            pairs >= FEW_PAIRS
            and t_quantile(pairs - 1, (1 - confidence) * share) * deviation / math.sqrt(pairs) < distance
        ):
            return pairs
    return None
