"""Prints the tables of docs/accuracy.md. Needs conda-forge's index, and downloads no package.

scripts/run python scripts/simulate.py kinds     envbisect on every kind of scenario
scripts/run python scripts/simulate.py rivals    envbisect and its rivals, as far as the group
scripts/run python scripts/simulate.py scaling   the environments needed at 20, 100 and 500 changes
scripts/run python scripts/simulate.py claims    the sentences of the answers, held against what was planted
scripts/run python scripts/simulate.py upgrades  the locks that are handed back
"""

import argparse
import os
import random
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import repeat
from multiprocessing import get_context

from simulation.answers import answer
from simulation.bisection import Outcome, simulate
from simulation.judge import Mark, mark_groups
from simulation.machine import Machine
from simulation.reader import Reading, read
from simulation.rivals import RIVALS
from simulation.scenarios import KINDS, for_scaling
from simulation.upgrades import mark_upgrade
from tabulate import tabulate

from envbisect.errors import RunError

SEEDS_A_JOB = 10
ABOUT = ("verdict", "cause", "boundary", "proof", "fix")
UPGRADES = ("breaks that hide each other", "two differences", "several")


def outcomes_of(kind: str, seeds: range, with_rivals: bool) -> dict[str, list[Outcome]]:
    outcomes = defaultdict(list)
    for seed in seeds:
        scenario = KINDS[kind](seed)
        outcomes["envbisect"].append(simulate(scenario, seed, narrow=not with_rivals).outcome)
        for name, rival in RIVALS.items() if with_rivals else ():
            with (machine := Machine(scenario, seed)).running():
                outcomes[name].append(Outcome(mark_groups(scenario, rival(machine)), *machine.bill))
    return outcomes


def upgrades_of(kind: str, seeds: range) -> dict[str, list[Outcome]]:
    outcomes = []
    for seed in seeds:
        scenario = KINDS[kind](seed)
        found, why = mark_upgrade(scenario, answered := answer(scenario, seed))
        outcomes.append(Outcome(found, *answered.bill))
        if why:
            print(f"{kind}, seed {seed}, {found}: {why}", file=sys.stderr)
    return {"envbisect": outcomes}


def kind_rows(kind: str, parts: list[dict[str, list[Outcome]]]) -> Iterator[list[object]]:
    for name in parts[0]:
        marks, environments, processes, seconds = zip(*(found for part in parts for found in part[name]), strict=True)
        costs = [f"{statistics.fmean(values):.0f}" for values in (environments, processes)]
        yield [kind, *[name] * (len(parts[0]) > 1), *shares(marks), *costs, f"{statistics.fmean(seconds) / 60:.0f}"]


def scaling_rows(case: tuple[str, str], count: int) -> list[list[object]]:
    scenarios = [for_scaling(seed, *case) for seed in range(count)]
    runs = [simulate(scenario, seed, narrow=False) for seed, scenario in enumerate(scenarios)]
    graph = scenarios[0].pair.graph
    hybrids = statistics.median(run.hybrids for run in runs)
    processes = statistics.median(run.outcome.processes for run in runs)
    return [
        [
            len(graph.keys),
            len(graph.groups),
            case[1],
            *shares([run.outcome.mark for run in runs]),
            f"{hybrids:g}",
            f"{processes:g}",
        ]
    ]


def readings_of(kind: str, seeds: range) -> list[Reading]:
    """Every fourth scenario is also read as it stands when the budget ends, at a random block."""
    readings = []
    for seed in seeds:
        scenario = KINDS[kind](seed)
        with suppress(RunError):  # "The benchmark fails in new" is no answer
            answers = [answer(scenario, seed)]
            if seed % 4 == 0:
                answers.append(answer(scenario, seed, random.Random(seed).randrange(1, answers[0].blocks)))
            for reading in (read(scenario, answered) for answered in answers):
                readings.append(reading)
                for false in reading.false:
                    print(f"{kind}, seed {seed}, {false.about}: {false.why}: {false.sentence}", file=sys.stderr)
    return readings


def claim_row(kind: str, readings: list[Reading]) -> list[object]:
    false = Counter(false.about for reading in readings for false in reading.false)
    sentences, intervals, missed = map(sum, zip(*((r.sentences, r.intervals, r.missed) for r in readings), strict=True))
    return [kind, len(readings), sentences, *(false[about] for about in ABOUT), f"{missed} of {intervals}"]


def shares(marks: list[Mark] | tuple[Mark, ...]) -> list[str]:
    counts = Counter(marks)
    return [f"{100 * counts[name] / len(marks):.1f}" for name in ("right", "wrong", "inconclusive")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["kinds", "rivals", "scaling", "claims", "upgrades"])
    parser.add_argument("--count", type=int, default=300, help="scenarios for each row")
    parser.add_argument("--first", type=int, default=0, help="seed. The search was tuned on those below 100.")
    parser.add_argument("--kind", action="append", choices=list(KINDS), help="only these kinds")
    options = parser.parse_args()
    marks = ["right %", "wrong %", "inconclusive %"]
    every_seed = range(options.first, options.first + options.count)
    seeds = [every_seed[n : n + SEEDS_A_JOB] for n in range(0, options.count, SEEDS_A_JOB)]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers have the cores already
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        if options.table == "scaling":
            header = ["changes", "groups", "prior", *marks, "hybrids searched", "processes in all"]
            cases = [(pair, prior) for pair in ("20", "100", "500") for prior in ("recorded", "flat", "misleading")]
            rows = [row for found in pool.map(scaling_rows, cases, repeat(options.count)) for row in found]
        elif options.table == "claims":
            header = ["scenario", "answers", "sentences", *(f"false {about}" for about in ABOUT), "intervals missed"]
            reading = {k: [pool.submit(readings_of, k, some) for some in seeds] for k in options.kind or KINDS}
            by_kind = {kind: [found for job in own for found in job.result()] for kind, own in reading.items()}
            by_kind["all"] = [found for own in by_kind.values() for found in own]
            rows = [claim_row(kind, own) for kind, own in by_kind.items()]
        else:
            with_rivals = options.table == "rivals"
            header = ["scenario", *["method"] * with_rivals, *marks, "environments", "processes", "minutes"]
            is_upgrades = options.table == "upgrades"
            work = upgrades_of if is_upgrades else partial(outcomes_of, with_rivals=with_rivals)
            kinds = options.kind or (UPGRADES if is_upgrades else KINDS)
            jobs = {kind: [pool.submit(work, kind, some) for some in seeds] for kind in kinds}
            rows = [row for kind in jobs for row in kind_rows(kind, [job.result() for job in jobs[kind]])]
    print(tabulate(rows, header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
