"""Replays recorded timings of equal processes: the drift and bursts between blocks, and the offsets within one."""

import json
import math
import random
import statistics
from functools import cache

from simulation.pairs import DATA

PREFIX_LUCK = 0.005  # assumed, not recorded: a constant offset for each environment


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
    """Equal seeds give equal streams, so that rival methods meet the same machine."""

    def __init__(self, seed: int, deviation: float | None = None) -> None:
        self.rng, self.seed = random.Random(seed), seed
        trace = self.rng.choice(sorted(traces()))
        self.rows = traces()[trace]
        self.scale = deviation / process_deviation(trace) if deviation else 1.0
        self.position = self.rng.randrange(len(self.rows))

    def block(self, locks: list[str]) -> list[tuple[float, float]]:
        """For each process: the drift that it shares with the others, and its own offset."""
        self.position += 1
        row = self.rows[self.position % len(self.rows)]
        drift = statistics.fmean(row)
        # Offsets from a block's own mean are a little too small, and sum to zero; these are independent draws.
        widen = self.scale * math.sqrt(len(row) / (len(row) - 1))
        return [
            (drift, widen * (self.rng.choice(row) - drift) + random.Random(f"{self.seed}{lock}").gauss(0, PREFIX_LUCK))
            for lock in locks
        ]
