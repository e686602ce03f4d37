"""Times envbisect beside `git bisect run`, to the package, on real pairs. Prints the first table of docs/speed.md.

Every package is downloaded and the two ends are built beforehand, for both. No hybrid is. It needs micromamba and git.
"""

import argparse
import compileall
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import by_hand
from tabulate import tabulate

import envbisect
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
    to_group: float  # seconds until the packages that change together are named, which is all that git bisect finds
    to_answer: float
    is_right: bool
    processes: int
    own: float = 0.0  # the share of the wall time outside the workload's processes
    tail: float = 0.0  # seconds after the last line


def with_envbisect(case: Case, folder: Path) -> Run:
    """From the start of the command. Before it answers, it tests the members of the group apart."""
    options = [case.workload, "--no-narrow", "--no-explain", "--device=cpu", "--runtime=local", f"--python={PYTHON}"]
    command = [sys.executable, "-m", "envbisect", str(case.old), str(case.new), *options, "--fresh", f"--out={folder}"]
    started, moments = time.monotonic(), {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout or ():
            moments["group" if line.startswith("The cause is in") else "answer"] = time.monotonic() - started
    seconds = time.monotonic() - started
    found = json.loads((folder / "result.json").read_text())
    named = [culprit["packages"][0]["name"] for culprit in found["culprits"]]
    is_right = named[:1] == [case.culprit] if case.culprit else found["verdict"] == "no-slowdown"
    answer, cost = moments["answer"], found["cost"]
    own = 1 - cost["benchmark_seconds"] / answer
    return Run(moments.get("group", answer), answer, is_right, cost["processes"], own, seconds - answer)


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
                found[way].append(with_envbisect(case, folder / "out"))
            else:
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    started = time.monotonic()
                    named, processes = by_hand.git_bisect(graph, folder, Path(scratch), case.workload)
                    seconds = time.monotonic() - started
                    found[way].append(Run(seconds, seconds, case.culprit in named, processes))
            print(f"  {way}: {found[way][-1]}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pair", choices=CASES, action="append")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--way", choices=["envbisect", "git bisect"], action="append")
    options, rows = parser.parse_args(), []
    compileall.compile_dir(Path(envbisect.__file__).parent, quiet=1)  # as an installation does
    for name in options.pair or CASES:
        print(name, flush=True)
        with tempfile.TemporaryDirectory(dir=Cache.default().folder()) as folder:
            found = compare(CASES[name], Path(folder), options.runs, options.way or ["envbisect", "git bisect"])
        for way, runs in found.items():
            *seconds, right, processes, shares, tails = zip(*runs, strict=True)
            shown = (f"{statistics.median(own):.1f} ({min(own):.0f}-{max(own):.0f})" for own in seconds)
            rows.append([name, way, *shown, statistics.median(processes), f"{sum(right)} of {len(right)}"])
            rows[-1] += [f"{statistics.median(shares):.0%}", f"{max(tails):.1f}"]
    titles = ["pair", "way", "seconds to the group", "to the answer", "processes", "right", "our share", "longest tail"]
    print(tabulate(rows, titles, "github"))


if __name__ == "__main__":
    main()
