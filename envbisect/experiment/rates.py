"""Whether a lock is good or bad, when a process may show either by chance.

Bad locks share one rate of bad processes, and good locks another. Most symptoms always show in the one and never in the
other, so each rate has much of its prior there and the rest spread evenly. One process then settles a lock, until some
lock contradicts itself.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from scipy.special import betaln

ALWAYS, NEVER = 0.75, 0.9


class Tally(NamedTuple):
    """Of processes."""

    bad: int = 0
    good: int = 0

    @property
    def runs(self) -> int:
        return self.bad + self.good

    @classmethod
    def of(cls, tallies: Iterable["Tally"]) -> "Tally":
        return cls(*map(sum, zip(*tallies, strict=True)))


def _log_chance(usual: int, unusual: int, spike: float) -> float:
    spread = math.log(1 - spike) + float(betaln(usual + 1, unusual + 1))
    return spread if unusual else math.log(spike + math.exp(spread))


def log_odds(own: Tally, of_bad: Tally, of_good: Tally) -> float:
    """That a lock is bad, given the processes of other locks of each kind."""
    bad, good = Tally.of([own, of_bad]), Tally.of([own, of_good])
    as_bad = _log_chance(*bad, ALWAYS) - _log_chance(*of_bad, ALWAYS)
    return as_bad - _log_chance(good.good, good.bad, NEVER) + _log_chance(of_good.good, of_good.bad, NEVER)


def chance_if_alike(old: Tally, new: Tally) -> float:
    """Of so many more bad processes in new: Fisher's exact test."""
    bad = old.bad + new.bad
    ways = sum(math.comb(new.runs, own) * math.comb(old.runs, bad - own) for own in range(new.bad, bad + 1))
    return ways / math.comb(old.runs + new.runs, bad)
