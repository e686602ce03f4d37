"""A noisy neighbour: loads every core at once, in bursts of random length."""

import multiprocessing
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

MEAN_BURST = MEAN_PAUSE = 2.0  # seconds, exponentially distributed


def _burn(seed: int, parent: int) -> None:
    rng, until = random.Random(seed), time.monotonic()
    while os.getppid() == parent:
        until += rng.expovariate(1 / MEAN_BURST)
        while time.monotonic() < until:
            pass
        until += rng.expovariate(1 / MEAN_PAUSE)
        time.sleep(max(0.0, until - time.monotonic()))


@contextmanager
def load_in_bursts(seed: int = 0) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    burners = [context.Process(target=_burn, args=(seed, os.getpid())) for _ in os.sched_getaffinity(0)]
    try:
        for burner in burners:
            burner.start()
        yield
    finally:
        for burner in burners:
            if burner.pid:
                burner.kill()
