"""Runs a bundle's benchmark in its two environments, and prints the ratio or what each gives. run.sh calls it."""

import argparse
import difflib
import glob
import importlib
import json
import math
import os
import re
import shutil
import subprocess
import sys
import time
from typing import Any, Dict, Set

BUNDLE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
ACTIVATE = (
    'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [ ! -f "$script" ] || . "$script" >&2; done; exec "$@"'
)


def variables(job: Dict[str, Any], side: str) -> Dict[str, str]:
    prefix = os.path.join(BUNDLE, "envs", side)
    found = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "CONDA_"))}
    for path in sorted(glob.glob(os.path.join(glob.escape(prefix), "etc/conda/env_vars.d/*.json"))):
        with open(path) as file:
            found.update((name, str(value)) for name, value in json.load(file).items())
    found.update((name, value) for name, value in job["variables"][side].items() if "***" not in value)
    found.update(CONDA_PREFIX=prefix, PYTHONNOUSERSITE="1")
    found["PATH"] = os.pathsep.join([os.path.join(prefix, "bin"), found.get("PATH", os.defpath)])
    if job["device"] == "cpu":
        found["CUDA_VISIBLE_DEVICES"] = ""
    return found


def start(job: Dict[str, Any], side: str) -> Any:
    if "command" in job:
        command = ["bash", "-o", "pipefail", "-c", "exec 2>&1\n" * ("find" not in job) + job["command"]]
    else:
        command = [
            "python",
            "../probe/standalone.py",
            "--device",
            job["device"],
            "--seconds",
            "2",
            "../job.json" if "script" in job else "./" + job["benchmark"],
        ]
        command[2:2] = [f"--{name}={job[name]}" for name in ("skip", "skip-seconds", "steps", "ranks") if name in job]
        command[2:2] = ["--plain"] if "find" in job else []
        command[2:2] = ["--unseeded"] if job.get("find") == "failure" else []
        command += ["{}={}".format(*param) for param in job.get("params", {}).items()]
    return subprocess.Popen(
        ["bash", "-c", ACTIVATE, "activate", *command],
        cwd=os.path.join(BUNDLE, "benchmark"),
        env=variables(job, side),
        stdout=subprocess.PIPE,
    )


def files_of_the_benchmark() -> Set[str]:
    top = os.path.join(BUNDLE, "benchmark")
    found = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
    return {os.path.relpath(path, top) for path in found if "__pycache__" not in path}


def show_both(job: Dict[str, Any]) -> None:
    outputs, before = [], files_of_the_benchmark()
    for side in ("good", "bad"):
        print(f"== {side}", flush=True)
        process = start(job, side)
        outputs.append(process.communicate()[0].decode(errors="replace").splitlines())
        print(*outputs[-1][-20:], f"== {side} exits with status {process.returncode}", sep="\n", flush=True)
        # Also so that the second run finds nothing of the first.
        for name in sorted(files_of_the_benchmark() - before | set(job["files"])):
            if os.path.isfile(os.path.join(BUNDLE, "benchmark", name)):
                kept = os.path.join(BUNDLE, "envs", f"{side}-files", name.replace("../", "").lstrip("/"))
                os.makedirs(os.path.dirname(kept), exist_ok=True)
                shutil.move(os.path.join(BUNDLE, "benchmark", name), kept)
    if glob.glob(os.path.join(glob.escape(BUNDLE), "envs", "*-files")):
        print("== what each wrote is now in envs/good-files and envs/bad-files")
    if job["find"] == "difference":
        print(*list(difflib.unified_diff(outputs[0], outputs[1], "good", "bad", n=0, lineterm=""))[:40], sep="\n")


def measure(job: Dict[str, Any], side: str) -> float:
    started, process = time.perf_counter(), start(job, side)
    output = process.stdout.read().decode(errors="replace") if process.stdout else ""
    _, status, usage = os.wait4(process.pid, 0)
    figures = {"step": time.perf_counter() - started, "memory": usage.ru_maxrss * 1024.0}
    if status:
        sys.exit(f"{output}\nThe benchmark failed in envs/{side}.")
    if job.get("pattern"):
        return float(importlib.import_module("printed").last_number(job["pattern"], output)[0])
    if "command" not in job:
        figures = json.loads(output[output.rindex('{\n  "step"') :])
    name = "step" if job["metric"] == "between" else job["metric"]
    source: Any = figures["phases"] if name.startswith("phase:") else figures
    return float(source[re.sub("^phase:", "", name)])


def main() -> None:
    parser = argparse.ArgumentParser(prog="run.sh", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = max(1, parser.parse_args().rounds)
    with open(os.path.join(BUNDLE, "job.json")) as file:
        job = json.loads(file.read().replace('"~/', json.dumps(os.path.expanduser("~/"))[:-1]))
    if "find" in job:
        show_both(job)
        return
    logarithms = []
    for number in range(rounds):
        taken = {side: measure(job, side) for side in ("fast", "slow")[:: -1 if number % 2 else 1]}
        print("{}: fast {fast:.4g}, slow {slow:.4g}".format(job["metric"], **taken), flush=True)
        logarithms.append(math.log(taken["slow"] / taken["fast"]) * (-1 if job["higher_is_better"] else 1))
    print(f"slow is {math.exp(sum(logarithms) / rounds):.2f}x as costly as fast")


if __name__ == "__main__":
    main()
