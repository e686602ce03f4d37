"""What a view of the files costs, beside the same process with --writable /. It works in a scratch folder.

scripts/run python scripts/view_overhead.py overlay copy
scripts/run python scripts/view_overhead.py overlay --runtime docker
"""

import argparse
import json
import os
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from tabulate import tabulate

from envbisect.experiment.protocol import Block, Turns
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import choose_device
from envbisect.measure.executor import Executor
from envbisect.measure.turns import take_turns
from envbisect.measure.workload import Benchmark, Command, Workload
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver
from envbisect.runtimes.base import RuntimeChoice
from envbisect.store.cache import Cache
from envbisect.view.choose import VARIABLE

READS = """
import glob, zlib
def setup(use):
    return sorted(glob.glob("data/*")), getattr(zlib, use), bytearray(b"x" * 200_000_000)
def step(state):
    for name in state[0]:
        with open(name, "rb") as file:
            state[1](file.read())
"""
WRITES = """
import os
def step(_):
    open("made", "w").close()
    os.unlink("made")
"""
# Each folder has so many files of so many bytes.
BESIDE = {"10 files": (10, 100), "100,000 files": (100_000, 100), "50 GB": (50, 10**9)}
DECODED = "110 kB, decoded"  # as a loader decodes images. The others are only summed up.
READ = {DECODED: (20, 110_000), "20 MB": (4, 20_000_000), "110 kB": (200, 110_000), "4 kB": (200, 4000)}


def fill(folder: Path, count: int, size: int) -> None:
    """Files of a gigabyte are sparse."""
    for number in range(count):
        (file := folder / (str(number // 1000) if count > 1000 else "") / f"{number}.bin").parent.mkdir(
            parents=True, exist_ok=True
        )
        file.write_bytes(os.urandom(size if size < 10**9 else 1))
        os.truncate(file, size)


@contextmanager
def executors(lock: Lock, workload: Workload, runtime: RuntimeChoice, names: Sequence[str]) -> Iterator[list[Executor]]:
    """An empty name stands for no view."""
    with ExitStack() as held:
        found = []
        for name in names:
            os.environ[VARIABLE] = name
            choice = runtime if name else replace(runtime, writable=(Path("/"),))
            conditions = Conditions(workload, choose_device("cpu"), runtime=choice)
            found.append(held.enter_context(closing(Executor.open([lock], conditions, Cache.default(), Progress()))))
        yield found


def added(lock: Lock, runtime: RuntimeChoice, names: Sequence[str], rounds: int) -> list[str]:
    """From before the view is opened until it is gone. And once in a run, to choose the protection and prepare it."""
    once = []
    for name in ("", *names):
        started = time.perf_counter()
        with executors(lock, Command("true"), runtime, [name]):
            once.append(time.perf_counter() - started)
    seconds: list[list[float]] = [[] for _ in range(len(names) + 1)]
    with executors(lock, Command("python -c 'import json' >out"), runtime, ["", *names]) as each:
        for _ in range(rounds + 1):
            for executor, own in zip(each, seconds, strict=True):
                started = time.perf_counter()
                (sample,) = executor.run(Block((lock,)), Past(warm=frozenset([lock.id])), {lock.id: ""})
                own.append(time.perf_counter() - started)
                assert sample.outcome == "ok", sample.problem
    plain = median(seconds[0][1:])
    each_and_once = zip(seconds[1:], once[1:], strict=True)
    return [f"{median(own[1:]) - plain:.3f} s, and {first - once[0]:.2f} s once" for own, first in each_and_once]


def in_turns(
    lock: Lock, benchmark: Benchmark, runtime: RuntimeChoice, names: Sequence[str], rounds: int
) -> list[list[dict[str, float]]]:
    """For each round, the metrics of each executor's process."""
    found = []
    with executors(lock, benchmark, runtime, ["", *names]) as each:
        prefix = each[0]._build(lock, "")
        for number in range(rounds):
            trials = [executor._trial(lock, prefix, Block((lock,), Turns()), number) for executor in each]
            take_turns(trials[number % len(trials) :] + trials[: number % len(trials)], benchmark, "cpu")
            found.append([trial.metrics for trial in trials])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("protections", nargs="+", choices=["overlay", "copy"])
    parser.add_argument("--runtime", default="local")
    parser.add_argument("--base-image", default="")
    parser.add_argument("--rounds", type=int, default=11)
    options, rows = parser.parse_args(), []
    runtime, names = RuntimeChoice(options.runtime, options.base_image), options.protections
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "env.yml")).write_text(
            json.dumps({"channels": ["conda-forge"], "dependencies": ["python=3.12"]})
        )
        lock = Resolver(Cache.default(), Progress()).read(file)[0].lock
        for number, (title, files) in enumerate((BESIDE | READ | {"": (0, 0)}).items()):
            (work := Path(scratch, str(number))).mkdir()
            fill(work / "data", *files)
            os.chdir(work)
            os.sync()
            if title in BESIDE:
                rows.append([f"A process, beside {title}", *added(lock, runtime, names, options.rounds)])
                continue
            use = "decompress" if title == DECODED else "crc32"
            for own in Path("data").glob("*") if title == DECODED else ():
                own.write_bytes(zlib.compress(own.read_bytes().hex().encode()))
            Path("bench.py").write_text(READS if title else WRITES)
            benchmark = Benchmark.named("bench.py", {"use": use} if title else {})
            rounds = in_turns(lock, benchmark, runtime, names, options.rounds)
            for metric in ("step", "memory") if title == DECODED else ("step",):
                ratios = (median(own[n][metric] / own[0][metric] for own in rounds) for n in range(1, len(names) + 1))
                more = (median(own[n][metric] - own[0][metric] for own in rounds) for n in range(1, len(names) + 1))
                shown = [f"{ratio - 1:+.1%}" for ratio in ratios] if title else [f"{s * 1e6:+.0f} us" for s in more]
                rows.append([f"Reading files of {title}: {metric}" if title else "Making and removing a file", *shown])
    print(tabulate(rows, ["", *names], tablefmt="github"))


if __name__ == "__main__":
    main()
