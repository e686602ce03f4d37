"""Times envbisect beside `git bisect run`, to the package, on real pairs. Prints the tables of docs/speed.md.

Every package is downloaded and the two ends are built beforehand, for both. No hybrid is. It needs micromamba and git.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import by_hand
from tabulate import tabulate

from envbisect import api
from envbisect.commands.bisect.ends import Ends
from envbisect.progress import Progress
from envbisect.resolve.options import Resolving
from envbisect.resolve.resolver import Resolver
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix

OWN, ENVS = Path(__file__).resolve().with_name("speed_pairs"), Path(__file__).resolve().parent.with_name("envs")
PYTHON = "3.10"  # of a pair that names none


class Case(NamedTuple):
    old: Path
    new: Path
    workload: str  # an option of envbisect's
    culprit: str | None


CASES = {
    "pytorch": Case(ENVS / "old.yml", ENVS / "new.yml", "--bench=unet3d", "pytorch"),
    "numpy": Case(OWN / "numpy/old.yml", OWN / "numpy/new.yml", f"--bench={OWN}/numpy/unique.py", "numpy"),
    "script": Case(OWN / "script/old.yml", ENVS / "new.yml", f"--script={OWN}/script/train.py", "libopenblas"),
    "pip": Case(OWN / "pip/old.txt", OWN / "pip/new.txt", f"--bench={OWN}/pip/signing.py", "cryptography"),
    "equal": Case(OWN / "pip/old.txt", OWN / "pip/unused.txt", f"--bench={OWN}/pip/signing.py", None),
}


class Run(NamedTuple):
    seconds: float
    is_right: bool
    processes: int


def with_envbisect(case: Case, folder: Path) -> Run:
    """The whole command, from its start to its exit. Like git bisect, it stops at the package."""
    options = [case.workload, "--no-narrow", "--no-explain", "--device=cpu", "--runtime=local", f"--python={PYTHON}"]
    started = time.monotonic()
    found = api.bisect(case.old, case.new, out=folder / "out", options=[*options, "--fresh"])
    named = {package.name for culprit in found.culprits[:1] for package in culprit.packages}
    is_right = case.culprit in named if case.culprit else found.verdict == "no-slowdown"
    return Run(time.monotonic() - started, is_right, found.json["cost"]["processes"])


def compare(case: Case, folder: Path, runs: int, ways: list[str]) -> dict[str, list[Run]]:
    cache, found = Cache.default(), defaultdict(list)
    graph = Ends.read(case.old, case.new, Resolver(cache, Progress(), Resolving(python=PYTHON))).graph
    for name, lock in (("old", graph.old), ("new", graph.new)):
        build_prefix(lock, cache)
        by_hand.create_from(lock, folder / name)
        by_hand.log_time(folder / name, case.workload)
    for _ in range(runs):
        for way in ways if case.culprit else ["envbisect"]:
            if way == "envbisect":
                found[way].append(with_envbisect(case, folder))
            else:
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    started = time.monotonic()
                    named, processes = by_hand.git_bisect(graph, folder, Path(scratch), case.workload)
                    found[way].append(Run(time.monotonic() - started, case.culprit in named, processes))
            print(f"  {way}: {found[way][-1]}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pair", choices=CASES, action="append")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--way", choices=["envbisect", "git bisect"], action="append")
    options, rows = parser.parse_args(), []
    for name in options.pair or CASES:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(dir=Cache.default().folder()) as folder:
            found = compare(CASES[name], Path(folder), options.runs, options.way or ["envbisect", "git bisect"])
        for way, runs in found.items():
            seconds, right, processes = zip(*runs, strict=True)
            shown = f"{statistics.median(seconds):.1f} ({min(seconds):.0f}-{max(seconds):.0f})"
            rows.append([name, way, shown, statistics.median(processes), f"{sum(right)} of {len(right)}"])
    print(tabulate(rows, ["pair", "way", "seconds", "processes", "right"], "github"))


if __name__ == "__main__":
    main()
