"""Times --help, and the grouping of 500 and of 5,000 made-up changes with their ranking."""

import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from envbisect.model.changes import ChangeGraph
from envbisect.model.lock import Lock, Package
from envbisect.search.prior import Prior


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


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


def grouping_seconds(size: int, seeds: range) -> float:
    """The mean over pairs."""
    pairs = [pair(size, seed) for seed in seeds]

    def group() -> None:
        for graph in (ChangeGraph(*locks) for locks in pairs):
            for keys in graph.groups:
                Prior().ranked([graph.changes[key] for key in sorted(keys)])

    return seconds_of(group) / len(pairs)


if __name__ == "__main__":
    command = [str(Path(sys.executable).with_name("envbisect")), "--help"]
    helps = [seconds_of(lambda: subprocess.run(command, capture_output=True, check=True)) for _ in range(15)]
    print(f"--help: {statistics.median(helps):.3f} s")
    # Ten small pairs take as long as a large one, and so meet as much of the machine's drift.
    rounds = [
        (grouping_seconds(500, range(10 * n, 10 * n + 10)), grouping_seconds(5000, range(n, n + 1))) for n in range(7)
    ]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(after / before for before, after in rounds)
    print(f"500 changes: {small:.3f} s; 5,000: {large:.3f} s, {ratio:.1f} times as long")
