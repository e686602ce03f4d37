"""Runs one real bisection many times and counts the answers.

scripts/run python scripts/repeat.py --runs 20 --load -- old.yml new.yml --bench bench.py
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import nullcontext

from bursts import load_in_bursts


def answer(arguments: list[str]) -> tuple[str, float]:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "envbisect", *arguments, "--no-explain", "--out", out, "--json", "-"]
        done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout:
        raise SystemExit(done.stderr)
    result = json.loads(done.stdout)
    culprits = [
        " + ".join(f"{p['name']} {p['last_fast']} -> {p['first_slow']} ({p['boundary']})" for p in culprit["packages"])
        for culprit in result["culprits"]
    ]
    return "; ".join(culprits) or result["verdict"], result["cost"]["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--load", action="store_true", help="load every core in random bursts meanwhile")
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    seconds = defaultdict(list)
    with load_in_bursts() if options.load else nullcontext():
        for _ in range(options.runs):
            text, took = answer(options.arguments)
            print(f"{took:5.0f} s  {text}", file=sys.stderr)
            seconds[text].append(took)
    for text, times in seconds.items():
        print(f"{len(times)} of {options.runs}, median {statistics.median(times):.0f} s: {text}")


if __name__ == "__main__":
    main()
