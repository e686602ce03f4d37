"""What people do without envbisect, as well as it can be done with micromamba and git.

Both ways start with the two environments at hand, time each three times, and call a step slow if it lies beyond their
geometric middle. Each step is repeated often enough for the whole search to err 5% of the time at most.
"""

import json
import math
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from envbisect import probe
from envbisect.model.changes import ChangeGraph
from envbisect.model.lock import Lock
from envbisect.store.writers import explicit_list

ERROR_RATE = 0.05
CALIBRATION_RUNS = 3
_QUIETLY = ["--yes", "--quiet", "--no-pyc"]  # compiling all bytecode would take four times as long as installing


def create(listing: Path, prefix: Path) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    subprocess.run(["micromamba", "create", *_QUIETLY, "-p", prefix, "-f", listing], check=True, capture_output=True)


def create_from(lock: Lock, prefix: Path) -> None:
    (listing := prefix.with_suffix(".txt")).write_text(explicit_list(lock))
    create(listing, prefix)


def log_time(prefix: Path, bench: str) -> float:
    timer = Path(probe.__file__).with_name("standalone.py")
    command = [str(prefix / "bin" / "python"), str(timer), bench, "--device", "cpu", "--seconds", "1"]
    return math.log(json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["step"])


@dataclass(frozen=True)
class Judge:
    bench: str
    middle: float
    repeats: int

    @classmethod
    def calibrated(cls, old: Path, new: Path, bench: str, steps: float) -> "Judge":
        fast, slow = zip(*([log_time(end, bench) for end in (old, new)] for _ in range(CALIBRATION_RUNS)), strict=True)
        noise, margin = max(map(statistics.stdev, (fast, slow))), (statistics.fmean(slow) - statistics.fmean(fast)) / 2
        repeats = math.ceil((statistics.NormalDist().inv_cdf(1 - ERROR_RATE / steps) * noise / margin) ** 2)
        return cls(bench, statistics.fmean(fast) + margin, repeats)

    def is_slow(self, prefix: Path) -> bool | None:
        try:
            return statistics.fmean(log_time(prefix, self.bench) for _ in range(self.repeats)) > self.middle
        except subprocess.CalledProcessError:
            return None


def one_at_a_time(graph: ChangeGraph, folder: Path, bench: str) -> set[str]:
    """Upgrades folder/old in place, in alphabetical order. Returns what moved since it last was fast."""
    prefix = folder / "old"
    judge = Judge.calibrated(prefix, folder / "new", bench, len(graph.keys))

    def installed() -> set[str]:
        return {record.stem for record in prefix.glob("conda-meta/*.json")}

    fast = installed()
    for package in (change.new for change in graph.changes.values() if change.new):
        if f"{package.name}-{package.version}-{package.build}" not in installed():
            (prefix / "conda-meta" / "history").write_text("")  # or every earlier request would be a pin
            spec = f"{package.name}={package.version}={package.build}"
            if subprocess.run(
                ["micromamba", "install", *_QUIETLY, "-p", prefix, "-c", "conda-forge", spec], capture_output=True
            ).returncode:
                continue
            if is_slow := judge.is_slow(prefix):
                return {stem.rsplit("-", 2)[0] for stem in fast ^ installed()}
            fast = fast if is_slow is None else installed()
    return set()


def git_bisect(graph: ChangeGraph, folder: Path, bench: str) -> set[str]:
    """Over a commit for each group. envbisect supplies an order in which every one can be installed."""
    groups, repository = graph.chain(dict.fromkeys(graph.keys, 1.0)), folder / "chain"
    judge = Judge.calibrated(folder / "old", folder / "new", bench, math.log2(len(groups)))

    def git(*arguments: str) -> str:
        command = ["git", "-c", "user.name=speed", "-c", "user.email=speed@invalid", *arguments]
        return subprocess.run(command, cwd=repository, check=True, capture_output=True, text=True).stdout

    repository.mkdir()
    git("init")
    for count in range(len(groups) + 1):
        (repository / "lock.txt").write_text(explicit_list(graph.hybrid(chain(*groups[:count]))))
        git("add", "lock.txt")
        git("commit", "-m", str(count))
    git("bisect", "start", "HEAD", f"HEAD~{len(groups)}")
    git("bisect", "run", sys.executable, __file__, str(folder / "step"), bench, str(judge.middle), str(judge.repeats))
    return {key.name for key in groups[int(git("log", "-1", "--format=%s", "refs/bisect/bad")) - 1]}


if __name__ == "__main__":  # one step of git bisect run
    create(Path("lock.txt").resolve(), Path(sys.argv[1]))
    sys.exit(
        {False: 0, True: 1, None: 125}[
            Judge(sys.argv[2], float(sys.argv[3]), int(sys.argv[4])).is_slow(Path(sys.argv[1]))
        ]
    )
