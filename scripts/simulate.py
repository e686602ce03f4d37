"""Prints the tables of docs/accuracy.md. Needs conda-forge's index, and downloads no package.

scripts/run python scripts/simulate.py kinds     envbisect and its rivals, on every kind of scenario
scripts/run python scripts/simulate.py scaling   the environments needed at 20, 100 and 500 changes
"""

import argparse
import os
import statistics
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from simulation.judge import Mark, groups_of, mark, mark_groups
from simulation.machine import Machine
from simulation.pairs import catalog
from simulation.rivals import RIVALS
from simulation.scenarios import KINDS, Scenario, for_scaling
from tabulate import tabulate

from envbisect.experiment.criterion import Terms
from envbisect.model.lock import Lock
from envbisect.search.search import Search

Outcome = tuple[Mark, int, int, float]


def run_envbisect(scenario: Scenario, seed: int, narrow: bool = True) -> tuple[Outcome, Outcome, int]:
    """The outcome at the end, the outcome when the groups are confirmed, and the hybrids that the search took."""
    machine = Machine(scenario, seed)
    search = Search(*scenario.ends, Terms(), catalog() if narrow else None)
    at_groups: Outcome | None = None
    hybrids: set[Lock] = set()
    while True:
        request = search.request
        if at_groups is None and (request is None or request.stage == "narrow"):
            at_groups = (mark_groups(scenario, groups_of(search.verdict())), *machine.bill)
        if at_groups and (request is None or not narrow):
            whole = (mark(scenario, search.verdict()), *machine.bill) if narrow else at_groups
            return whole, at_groups, len(hybrids - set(scenario.ends))
        assert request is not None
        if request.stage == "search":
            hybrids.update(request.block.locks)
        search.record(machine.run(request.block.locks))


def kind_rows(kind: str, count: int) -> list[list[object]]:
    outcomes: dict[str, list[Outcome]] = {name: [] for name in ("envbisect", "envbisect, to the group", *RIVALS)}
    for seed in range(count):
        scenario = KINDS[kind](seed)
        whole, at_groups, _ = run_envbisect(scenario, seed)
        outcomes["envbisect"].append(whole)
        outcomes["envbisect, to the group"].append(at_groups)
        for name, rival in RIVALS.items():
            machine = Machine(scenario, seed)
            outcomes[name].append((mark_groups(scenario, rival(machine)), *machine.bill))
    rows: list[list[object]] = []
    for name, found in outcomes.items():
        marks, environments, processes, seconds = zip(*found, strict=True)
        costs = [f"{statistics.fmean(values):.0f}" for values in (environments, processes)]
        rows.append(["" if rows else kind, name, *shares(marks), *costs, f"{statistics.fmean(seconds) / 60:.1f}"])
    return rows


def scaling_rows(case: tuple[str, str], count: int) -> list[list[object]]:
    scenarios = [for_scaling(seed, *case) for seed in range(count)]
    runs = [run_envbisect(scenario, seed, narrow=False) for seed, scenario in enumerate(scenarios)]
    graph = scenarios[0].pair.graph
    hybrids, processes = statistics.median(run[2] for run in runs), statistics.median(run[0][2] for run in runs)
    return [
        [
            len(graph.keys),
            len(graph.groups),
            case[1],
            *shares([run[0][0] for run in runs]),
            f"{hybrids:g}",
            f"{processes:g}",
        ]
    ]


def shares(marks: list[Mark] | tuple[Mark, ...]) -> list[str]:
    counts = Counter(marks)
    return [f"{100 * counts[name] / len(marks):.1f}" for name in ("right", "wrong", "inconclusive")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["kinds", "scaling"])
    parser.add_argument("--count", type=int, default=1000, help="scenarios for each row")
    parser.add_argument("--kind", action="append", choices=list(KINDS), help="only these kinds")
    options = parser.parse_args()
    marks = ["right %", "wrong %", "inconclusive %"]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the workers have the cores already
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        if options.table == "kinds":
            header = ["scenario", "method", *marks, "environments", "processes", "minutes"]
            jobs = [pool.submit(kind_rows, kind, options.count) for kind in options.kind or KINDS]
        else:
            header = ["changes", "groups", "prior", *marks, "hybrids searched", "processes in all"]
            cases = [(pair, prior) for pair in ("20", "100", "500") for prior in ("recorded", "flat", "misleading")]
            jobs = [pool.submit(scaling_rows, case, options.count) for case in cases]
        print(tabulate([row for job in jobs for row in job.result()], header, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
