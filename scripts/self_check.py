"""Checks a Docker image against a rebuilt copy of itself, many times, and counts the outcomes.

scripts/run python scripts/self_check.py -- --bench scripts/noisy_pair/bench.py
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections import Counter

from envbisect import api

TAGS = ("envbisect-self-check:first", "envbisect-self-check:again")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--environment", default="scripts/noisy_pair/old.yml")
    parser.add_argument("--base-image", default="debian:12-slim")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--threshold", type=float, default=1.2)
    parser.add_argument("options", nargs="*", help="of envbisect check")
    given = parser.parse_args()
    for tag in TAGS:  # each export has a label of its own, so the second shares no layer of packages with the first
        export = ["export", given.environment, "--format", "image", "--to", tag, "--base-image", given.base_image]
        subprocess.run([sys.executable, "-m", "envbisect", *export], check=True)
    outcomes, seconds = Counter[str](), []
    for _ in range(given.runs):
        with tempfile.TemporaryDirectory() as out:
            first, again = (f"docker://{tag}" for tag in TAGS)
            found = api.check(again, first, threshold=given.threshold, out=out, options=given.options)
        print(found.verdict, *(benchmark.ratio for benchmark in found.benchmarks), file=sys.stderr)
        outcomes[found.verdict] += 1
        seconds.append(found.json["seconds"])
    print(f"{dict(outcomes)}, median {statistics.median(seconds):.0f} s")


if __name__ == "__main__":
    main()
