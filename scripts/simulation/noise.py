"""Replays recorded timings of equal processes: the machine's drift, and each process's offset from it."""

import json
import math
import random
import statistics
from functools import cache

from simulation.pairs import DATA

# These three are assumed, not recorded.
PREFIX_LUCK = 0.005  # a constant offset for each environment
BLOCK_SECONDS = 10.0  # from one recorded block to the next
PASSING_SHARE = 0.25  # of a process's variance over ten turns, that changes from each tenth of a second to the next
JITTER_SECONDS = 0.1


@cache
def traces() -> dict[str, list[list[float]]]:
    """By recording: for each block, the logarithms of its processes' step times over the typical one."""
    found = {}
    for file in sorted(DATA.glob("noise-*.json")):
        rows = [[math.log(seconds) for seconds in row] for row in json.loads(file.read_text())["blocks"]]
        typical = statistics.median(value for row in rows for value in row)
        found[file.stem.removeprefix("noise-")] = [[value - typical for value in row] for row in rows]
    return found


@cache
def process_deviation(trace: str) -> float:
    return math.sqrt(statistics.fmean(map(statistics.variance, traces()[trace])))


class Noise:
    """Equal seeds give equal machines, so that rival methods meet the same one."""

    def __init__(self, seed: int, deviation: float | None = None) -> None:
        self.rng, self.seed = random.Random(seed), seed
        trace = self.rng.choice(sorted(traces()))
        self.rows = traces()[trace]
        self.scale = deviation / process_deviation(trace) if deviation else 1.0
        self._levels = list(map(statistics.fmean, self.rows))
        self._jitter = self.scale * process_deviation(trace) * math.sqrt(10 * PASSING_SHARE)
        self._start = self.rng.randrange(len(self.rows))

    def drift(self, now: float) -> float:
        """It goes in straight lines from one recorded block to the next."""
        index, part = divmod(self._start + now / BLOCK_SECONDS, 1)
        before, after = (self._levels[(int(index) + n) % len(self.rows)] for n in (0, 1))
        return self.scale * (before + part * (after - before))

    def luck(self, lock: str, now: float) -> float:
        """Of a process that starts then."""
        index = int(self._start + now / BLOCK_SECONDS) % len(self.rows)
        row = self.rows[index]
        # Offsets from a block's own mean are a little too small, and sum to zero; these are independent draws.
        widen = self.scale * math.sqrt((1 - PASSING_SHARE) * len(row) / (len(row) - 1))
        offset = widen * (self.rng.choice(row) - self._levels[index])
        return offset + random.Random(f"{self.seed}{lock}").gauss(0, PREFIX_LUCK)

    def jitter(self) -> float:
        return self.rng.gauss(0, self._jitter)
