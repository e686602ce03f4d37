"""Times --help, and the grouping of 500 and of 5,000 made-up changes with their ranking."""

import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from envbisect.packages.changes import ChangeGraph
from envbisect.packages.lock import Lock, Package
from envbisect.search.prior import Prior


def median_seconds(work: Callable[[int], object], runs: int) -> float:
    seconds = []
    for run in range(runs):
        started = time.perf_counter()
        work(run)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def pair(size: int, seed: int) -> tuple[Lock, Lock]:
    """Each package has six dependencies, and pins a fifth of them to their release. New names defeat the caches."""
    rng, names = random.Random(seed), [f"p{size}x{seed}x{number}" for number in range(size)]
    needs = [
        [(names[int(index * rng.random() ** 3)], rng.random() < 0.2) for _ in range(6 * bool(index))]
        for index in range(size)
    ]

    def lock(major: int) -> Lock:
        depends = (
            [f"{name} >={major},<{major + 1}" if tight else f"{name} >=1" for name, tight in own] for own in needs
        )
        return Lock.of(
            (Package("conda", n, f"{major}.0", "0", depends=tuple(d)) for n, d in zip(names, depends, strict=True)), ""
        )

    return lock(1), lock(2)


def grouping_seconds(size: int, runs: int) -> float:
    pairs = [pair(size, seed) for seed in range(runs)]

    def group(run: int) -> None:
        graph = ChangeGraph(*pairs[run])
        for keys in graph.groups:
            Prior().ranked([graph.changes[key] for key in sorted(keys)])

    return median_seconds(group, runs)


if __name__ == "__main__":
    program = Path(sys.executable).with_name("envbisect")
    seconds = median_seconds(lambda _: subprocess.run([program, "--help"], capture_output=True, check=True), 15)
    print(f"--help: {seconds:.3f} s")
    small, large = grouping_seconds(500, 9), grouping_seconds(5000, 5)
    print(f"500 changes: {small:.3f} s; 5,000: {large:.3f} s, {large / small:.1f} times as long")
