"""Prints the figures for --to-commit. All of it runs for real: git, builds, conda-forge's Python and the command line.

scripts/run python scripts/commits.py accuracy   generated histories, each with a planted cause
scripts/run python scripts/commits.py speed      500 commits of pure Python, against git bisect run
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from simulation.histories import KINDS, generate
from simulation.repositories import MODULES, Generated
from tabulate import tabulate

WORKLOADS = {
    "failure": "import ours\nassert ours.value() < 5, 'too large'\n",
    "difference": "import ours\nprint(ours.value() < 5)\n",
    "slowdown": "import time\nimport ours\nfor _ in range(8):\n    time.sleep(0.01 * min(5, ours.value()))\n",
}


def trace(folder: Path, find: str) -> dict[str, Any]:
    """The package, as the answer has it."""
    for name, version in (("old", "1.0"), ("new", "1.1")):
        (folder / f"{name}.txt").write_text(f"--no-index\n--find-links wheels\nours=={version}\n")
    (folder / "work.py").write_text(WORKLOADS[find])
    command = [sys.executable, "-m", "envbisect", "old.txt", "new.txt", "--python=3.11", "--script=work.py"]
    command += [f"--find={find}", "--source=ours=repository", "--no-explain", "--json=-"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    culprits = json.loads(done.stdout or "{}").get("culprits")
    return dict(culprits[0]["packages"][0]) if culprits else {"commit": None, "history": {"outcome": done.stderr}}


def accuracy(seeds: range) -> None:
    def one(seed: int) -> tuple[str, str]:
        find = random.Random(f"find{seed}").choices(list(WORKLOADS), [5, 4, 1])[0]
        with tempfile.TemporaryDirectory() as folder:
            planted = generate(seed, Path(folder))
            mark = planted.mark(package := trace(Path(folder), find))
        print(seed, planted.kind, find, mark, "" if mark == "right" else package, sep=", ", file=sys.stderr)
        return planted.kind, mark

    marks: defaultdict[str, Counter[str]] = defaultdict(Counter)
    with ThreadPoolExecutor(2) as pool:
        for kind, mark in pool.map(one, seeds):
            marks[kind][mark] += 1
            marks["all"][mark] += 1
    names = ("right", "wrong", "inconclusive")
    print(tabulate([[kind, *(marks[kind][n] for n in names)] for kind in (*KINDS, "all")], ["cause", *names], "github"))


def plain_history(seed: int, folder: Path, length: int, fault: dict[str, Any], **first: Any) -> str:
    """Half of the commits change the package, as in numpy. Returns the culprit."""
    rng, history = random.Random(seed), Generated()
    good = tip = history.commit(version="1.0", back_end="setuptools", **first)
    culprit = rng.randrange(2, length)
    for number in range(2, length + 1):
        name = rng.choice([f"ours/m{rng.randrange(MODULES)}.py", rng.choice(["docs/guide.md", "tests/test_all.py"])])
        tip = history.commit(tip, **(fault if number == culprit else {name: f"NUMBER = {number}\n"}))
    tip = history.commit(tip, version="1.1")
    history.write(folder / "repository", tip, {"v1.0": good, "v1.1": tip})
    for release in (good, tip):
        history.release(release, folder / "wheels")
    return history.shas[culprit]


def by_git(folder: Path, install: str) -> str:
    """In a clone and a virtualenv that are there already."""
    step = f"{install} . || exit 125; cd .. && venv/bin/python work.py || exit 1"
    script = 'git bisect start v1.1 v1.0 && git bisect run sh -c "$1" >&2 && git rev-parse refs/bisect/bad'
    done = subprocess.run(["sh", "-c", script, "sh", step], cwd=folder / "clone", capture_output=True, text=True)
    subprocess.run(["git", "bisect", "reset"], cwd=folder / "clone", capture_output=True)
    return done.stdout.split()[-1]


def speed(seeds: range) -> None:
    installs = {
        "git bisect run, with pip": "../venv/bin/pip install -q --no-deps --force-reinstall",
        "git bisect run, with uv": "uv pip install -q --no-deps --reinstall --python ../venv",
    }
    seconds = defaultdict(list)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            culprit = plain_history(seed, folder := Path(scratch), 500, {"python": 5})
            subprocess.run(["git", "clone", "--quiet", "repository", "clone"], cwd=folder, check=True)
            subprocess.run([sys.executable, "-m", "venv", "venv"], cwd=folder, check=True)
            for name, install in {"envbisect": "", **installs}.items():
                started = time.perf_counter()
                found = by_git(folder, install) if install else trace(folder, "failure")["commit"]["sha"]
                seconds[name].append(time.perf_counter() - started)
                assert found == culprit, (name, seed)
    ratios = {
        name: [own / ours for own, ours in zip(times, seconds["envbisect"], strict=True)]
        for name, times in seconds.items()
    }
    rows = [[name, statistics.median(seconds[name]), statistics.median(ratios[name])] for name in seconds]
    print(tabulate(rows, ["method", "seconds", "times envbisect's"], "github", floatfmt=".1f"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["accuracy", "speed"])
    parser.add_argument("--count", type=int, default=5, help="of histories")
    parser.add_argument("--first", type=int, default=0, help="seed. The search was tuned on those below 100.")
    options = parser.parse_args()
    {"accuracy": accuracy, "speed": speed}[options.table](range(options.first, options.first + options.count))


if __name__ == "__main__":
    main()
