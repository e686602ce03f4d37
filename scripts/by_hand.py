"""What people do without envbisect, as well as it can be done with git, micromamba and uv.

It starts with the two environments at hand, times each three times, and calls a step slow if it lies beyond their
geometric middle. Each step is repeated often enough for the whole search to err 5% of the time at most.
"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
from itertools import chain
from pathlib import Path

from envbisect import probe
from envbisect.model.changes import ChangeGraph
from envbisect.model.lock import Lock
from envbisect.store.writers import explicit_list

ERROR_RATE = 0.05
CALIBRATION_RUNS = 3
_QUIETLY = ["--yes", "--quiet", "--no-pyc"]  # compiling all bytecode would take four times as long as installing


def run(*command: str | Path, cwd: Path | None = None) -> str:
    # On a usual machine Python keeps its bytecode, so only an environment's first process compiles.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return subprocess.run(command, cwd=cwd, env=env, check=True, capture_output=True, text=True).stdout


def git(folder: Path, *arguments: str) -> str:
    return run("git", "-c", "user.name=speed", "-c", "user.email=speed@invalid", *arguments, cwd=folder)


def listing(lock: Lock) -> str:
    """Of the wheels alone, if it has any: such a pair shares its Python."""
    return "".join(f"{wheel.name}=={wheel.version}\n" for wheel in lock.managed_by("pip")) or explicit_list(lock)


def install(file: Path, prefix: Path, python: Path) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    if "@EXPLICIT" in file.read_text():
        run("micromamba", "create", *_QUIETLY, "-p", prefix, "-f", file)
    else:
        run("uv", "venv", "--python", python, prefix)
        run("uv", "pip", "install", "--no-deps", "--python", prefix / "bin" / "python", "-r", file)


def create_from(lock: Lock, prefix: Path) -> None:
    base, file = prefix.with_name("base"), prefix.with_suffix(".txt")
    if lock.managed_by("pip") and not base.exists():
        file.write_text(explicit_list(lock))
        run("micromamba", "create", "--yes", "--quiet", "-p", base, "-f", file)
    file.write_text(listing(lock))
    install(file, prefix, base / "bin" / "python")


def log_time(prefix: Path, workload: str) -> float:
    """A script prints its own pace."""
    kind, _, name = workload.partition("=")
    python, timer = prefix / "bin" / "python", Path(probe.__file__).with_name("standalone.py")
    if kind == "--script":
        return math.log(float(run(python, name)))
    return math.log(json.loads(run(python, timer, name, "--device", "cpu", "--seconds", "1"))["step"])


def git_bisect(graph: ChangeGraph, ends: Path, scratch: Path, workload: str) -> tuple[set[str], int]:
    """The packages that it names, and the processes that it took. There is a commit for each group, and envbisect
    supplies an order in which every one can be installed."""
    groups = graph.chain(dict.fromkeys(graph.keys, 1.0))
    rounds = ([log_time(ends / side, workload) for side in ("old", "new")] for _ in range(CALIBRATION_RUNS))
    fast, slow = zip(*rounds, strict=True)
    noise, margin = max(map(statistics.stdev, (fast, slow))), (statistics.fmean(slow) - statistics.fmean(fast)) / 2
    quantile = statistics.NormalDist().inv_cdf(1 - ERROR_RATE / math.log2(len(groups)))
    repeats, middle = math.ceil((quantile * noise / margin) ** 2), statistics.fmean(fast) + margin

    git(scratch, "init")
    for count in range(len(groups) + 1):
        (scratch / "lock.txt").write_text(listing(graph.hybrid(chain(*groups[:count]))))
        git(scratch, "add", "lock.txt")
        git(scratch, "commit", "-m", str(count))
    git(scratch, "bisect", "start", "HEAD", f"HEAD~{len(groups)}")
    said = git(scratch, "bisect", "run", sys.executable, __file__, str(ends), workload, str(middle), str(repeats))
    first_bad = int(git(scratch, "log", "-1", "--format=%s", "refs/bisect/bad"))
    return {key.name for key in groups[first_bad - 1]}, 2 * CALIBRATION_RUNS + repeats * said.count("running ")


def step(ends: Path, workload: str, middle: float, repeats: int) -> int:
    """The exit status for git."""
    install(Path("lock.txt").resolve(), prefix := Path("step").resolve(), ends / "base" / "bin" / "python")
    try:
        return int(statistics.fmean(log_time(prefix, workload) for _ in range(repeats)) > middle)
    except subprocess.CalledProcessError:
        return 125


if __name__ == "__main__":
    sys.exit(step(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]), int(sys.argv[4])))
