"""Prints the figures for --to-commit. All of it runs for real: git, builds, conda-forge's Python and the command line.

scripts/run python scripts/commits.py accuracy   generated histories, each with a planted cause
scripts/run python scripts/commits.py speed      500 commits of pure Python, against git bisect run
scripts/run python scripts/commits.py builds     500 commits with 24 C files: the first build, and those after it
"""

import argparse
import contextlib
import itertools
import json
import random
import re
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
from simulation.repositories import MODULES, Generated, Settings
from tabulate import tabulate

from envbisect import api

LENGTH = 500
C_FILES = [f"csrc/part{number}.c" for number in range(24)]
_EXTENSIONS = {"_fast": "ours/_fast.c", **{Path(file).stem: file for file in C_FILES}}
BACK_ENDS = {
    "setuptools": {
        "setup.py": "from setuptools import Extension, setup\n"
        f"setup(ext_modules=[Extension('ours.' + name, [file]) for name, file in {_EXTENSIONS}.items()])\n"
    },
    "meson-python": {
        "pyproject.toml": '[build-system]\nrequires = ["meson-python"]\nbuild-backend = "mesonpy"\n',
        "meson.build": "project('ours', 'c', version: files('VERSION'))\n"
        "py = import('python').find_installation(pure: false)\n"
        "install_subdir('ours', install_dir: py.get_install_dir())\n"
        f"foreach name, file : {_EXTENSIONS}\n"
        "py.extension_module(name, file, subdir: 'ours', install: true, gnu_symbol_visibility: 'default')\n"
        "endforeach\n",
    },
}
WORKLOADS = {
    "failure": "import ours\nassert ours.value() < 5, 'too large'\n",
    "difference": "import ours\nprint(ours.value() < 5)\n",
    "slowdown": "import time\nimport ours\nfor _ in range(8):\n    time.sleep(0.01 * min(5, ours.value()))\n",
}


def write_inputs(folder: Path, find: str) -> None:
    for name, version in (("old", "1.0"), ("new", "1.1")):
        (folder / f"{name}.txt").write_text(f"--no-index\n--find-links wheels\nours=={version}\n")
    (folder / "work.py").write_text(WORKLOADS[find])


def trace(folder: Path, find: str) -> dict[str, Any]:
    """The package, as the answer has it."""
    write_inputs(folder, find)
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


def plain_history(seed: int, folder: Path, fault: Settings, **first: Any) -> str:
    """Half of the commits change the package, as in numpy: a fifth of those its C, if any. Returns the culprit."""
    rng, history = random.Random(seed), Generated()
    good = tip = history.commit(version="1.0", back_end="setuptools", **first)
    culprit = rng.randrange(2, LENGTH)
    for number in range(2, LENGTH + 1):
        name = rng.choice([f"ours/m{rng.randrange(MODULES)}.py", rng.choice(["docs/guide.md", "tests/test_all.py"])])
        change = {name: f"NUMBER = {number}\n"}
        if "compiled" in first and rng.random() < 0.1:
            change = {rng.choice(C_FILES): c_file(number)}
        tip = history.commit(tip, **(fault if number == culprit else change))
    tip = history.commit(tip, version="1.1")
    history.write(folder / "repository", tip, {"v1.0": good, "v1.1": tip})
    for release in (good, tip):
        history.release(release, folder / "wheels")
    return history.shas[culprit]


def c_file(number: int) -> str:
    """It takes a compiler about a second."""
    body = "double s = 0; for (int i = 0; i < n; i++) s += x[i] * x[n - i] / (i + {}); return s;"
    return "".join(f"double f{own}(double *x, int n) {{ {body.format(own + number)} }}\n" for own in range(150))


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
            culprit = plain_history(seed, folder := Path(scratch), {"python": 5})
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


def builds(seeds: range) -> None:
    rows = []
    for seed, back_end in itertools.product(seeds, BACK_ENDS):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            sources = {name: c_file(0) for name in C_FILES}
            culprit = plain_history(seed, Path(scratch), {"compiled": 5}, compiled=1, **sources, **BACK_ENDS[back_end])
            download = ["download", "--quiet", "--dest=wheels", "setuptools", "meson-python", "ninja", "patchelf"]
            subprocess.run(["uv", "tool", "run", "--quiet", "pip", *download], check=True)  # the inputs have no index
            sha, seconds = timed_builds(Path(scratch))
            assert sha == culprit, (back_end, seed)
        # What setuptools has kept only steers the search, and the answer is built from nothing.
        (first, *later), clean = (
            (seconds["rebuilt"], seconds["built"]) if seconds["rebuilt"] else (seconds["built"], [])
        )
        shares = [statistics.median(later) / first, statistics.fmean(later) / first]
        rows.append([back_end, first, " ".join(f"{own:.0f}" for own in later), *shares, len(clean)])
    header = ["back end", "first, s", "each incremental one, s", "median / first", "mean / first", "clean ones after"]
    print(tabulate(rows, header, "github", floatfmt=".2f"))


def timed_builds(folder: Path) -> tuple[str, dict[str, list[float]]]:
    """The commit, and the seconds of each build of one, with its environment, by what the progress calls it."""
    write_inputs(folder, "failure")
    lines: list[tuple[float, str]] = []
    found = api.bisect(
        *("old.txt", "new.txt"),
        script="work.py",
        find="failure",
        sources={"ours": "repository"},
        options=["--python=3.11", "--no-explain"],
        progress=lambda line: lines.append((time.perf_counter(), line)),
    )
    seconds = defaultdict(list)
    for (start, line), (end, _) in itertools.pairwise(lines):
        if building := re.search(r"Building ours \w+ (built|rebuilt)", line):
            seconds[building[1]].append(end - start)
    commit = found.culprits[0].packages[0].commit
    return commit.sha if commit else "", seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tables = {"accuracy": accuracy, "speed": speed, "builds": builds}
    parser.add_argument("table", choices=tables)
    parser.add_argument("--count", type=int, default=5, help="of histories")
    parser.add_argument("--first", type=int, default=0, help="seed. The search was tuned on those below 100.")
    options = parser.parse_args()
    tables[options.table](range(options.first, options.first + options.count))


if __name__ == "__main__":
    main()
