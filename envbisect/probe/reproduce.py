"""Runs a bundle's workload in its two environments. It exits with 0 only if they show what the job expects."""

import argparse
import difflib
import importlib
import math
import os
import shutil
import sys
from typing import Any, Dict

Json = Dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of a timing (default: 3)")
    parser.add_argument("--bisect", action="store_true", help="judge the current folder, for git bisect run")
    options = parser.parse_args()
    rounds = max(1, options.rounds)
    side, signs = map(importlib.import_module, ("side", "signs"))
    job, envs = side.read_job(), os.path.join(side.BUNDLE, "envs")
    runs = {name: [] for name in job["variables"]}  # type: Any

    def run(name: str, patience: float) -> Json:
        kept = os.path.join(envs, name + "-files")
        shutil.rmtree(kept, ignore_errors=True)
        prefix = os.path.join(envs, "commit" if options.bisect and name in ("bad", "slow") else name)
        seen = side.in_a_copy(job, name, prefix, patience, kept if "find" in job else "")
        runs[name].append(seen)
        if "figure" in seen:
            print(f"{job['metric']}: {name} {seen['figure']:.4g}", flush=True)
        else:
            print(f"== {name}", *seen["tail"], f"== {name} {seen['ending']}", sep="\n", flush=True)
        if os.path.isdir(kept):
            print(f"== what it wrote is in envs/{name}-files")
        return dict(seen)

    if "find" not in job:
        job["expected"].update(rounds=rounds, tries=rounds)
    amiss = signs.what_is_amiss(job, run)
    if job.get("find") == "difference" and runs["bad"]:
        tails = (runs[name][-1]["tail"] for name in ("good", "bad"))
        print(*difflib.unified_diff(next(tails), next(tails), "good", "bad", n=0, lineterm=""), sep="\n")
    if options.bisect:
        sys.exit(_for_git(amiss, runs))
    if amiss:
        sys.exit(f"Not reproduced: {amiss}")
    print("Reproduced: " + job["expected"]["text"])
    logarithms = [signs.logarithm(*pair) for pair in zip(*runs.values()) if "cost" in pair[1]]
    if logarithms:
        print(f"slow is {math.exp(sum(logarithms) / len(logarithms)):.2f}x as costly as fast")


def _for_git(amiss: str, runs: Json) -> int:
    """Bad, good, to be skipped, or no use in going on."""
    if not amiss:
        return 1
    print(amiss)
    good, commit = (runs["good"], runs["bad"]) if "good" in runs else (runs["fast"], runs["slow"])
    return 255 if not commit else 0 if commit[-1]["status"] == good[0]["status"] else 125


if __name__ == "__main__":
    main()
