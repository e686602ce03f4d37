"""Records what the simulator replays, into simulation/data.

scripts/run python scripts/record.py loaded PAIR                 what the pair's benchmark loads on either side
scripts/run python scripts/record.py noise NAME PAIR [--load]    step times of equal processes that take turns
"""

import argparse
import json
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from bursts import load_in_bursts
from simulation.pairs import DATA, locks_of

from envbisect.experiment.protocol import Block, Turns
from envbisect.experiment.sample import Sample
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import choose_device
from envbisect.measure.executor import Executor
from envbisect.measure.workload import Benchmark
from envbisect.model.lock import Key, Lock, Package
from envbisect.progress import Progress
from envbisect.runtimes.local import LocalRuntime
from envbisect.store.cache import Cache

PROCESSES_A_BLOCK = 4
COPY = Key("variable", "COPY")


def measure(benchmark: str, locks: list[Lock], blocks: int, inspect: bool) -> list[list[Sample]]:
    file = Path(__file__).parent / "simulation" / benchmark
    conditions = Conditions(Benchmark.named(str(file) if file.exists() else benchmark), choose_device("cpu"))
    block, names = Block(tuple(locks), Turns(), inspect), {lock.id: "" for lock in locks}
    with closing(Executor(conditions, LocalRuntime(Cache.default()), Cache.default(), Progress())) as executor:
        rows = [executor.run(block, Past(number), names) for number in range(blocks)]
    if problems := [sample.problem for row in rows for sample in row if sample.outcome != "ok"]:
        raise SystemExit(problems[0])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["loaded", "noise"])
    parser.add_argument("names", nargs="+")
    parser.add_argument("--load", action="store_true", help="load every core in random bursts meanwhile")
    parser.add_argument("--blocks", type=int, default=24)
    options = parser.parse_args()
    pair_file = DATA / f"pair-{options.names[-1]}.json"
    pair = json.loads(pair_file.read_text())
    old, new = locks_of(pair)
    if options.what == "loaded":
        (samples,) = measure(pair["benchmark"], [old, new], 1, inspect=True)
        pair["loaded"] = " ".join(sorted({key.name for sample in samples for key in sample.loaded}))
        pair_file.write_text(json.dumps(pair, indent=1) + "\n")
        return
    copies = [replace(old, packages={**old.packages, COPY: Package(*COPY, str(n))}) for n in range(PROCESSES_A_BLOCK)]
    with load_in_bursts() if options.load else nullcontext():
        rows = measure(pair["benchmark"], copies, options.blocks, inspect=False)
    blocks = [[float(f"{sample.metrics['step']:.4g}") for sample in row] for row in rows]
    recording = {"benchmark": pair["benchmark"], "load": options.load, "blocks": blocks}
    (DATA / f"noise-{options.names[0]}.json").write_text(json.dumps(recording) + "\n")


if __name__ == "__main__":
    main()
