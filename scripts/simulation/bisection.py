"""One simulated bisection, marked."""

import random
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

from envbisect.errors import OutOfTime, RunError
from envbisect.experiment.criterion import Criterion
from envbisect.experiment.driver import Measure, drive
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Sample
from envbisect.model.lock import Lock
from envbisect.search.search import Search
from simulation.judge import Mark, groups_of, mark, mark_groups
from simulation.machine import Machine
from simulation.scenarios import Scenario

STOPPED_SHARE = 0.25  # of the runs, which are stopped once and resumed from their journal
STOPPED_WITHIN = 20  # blocks


class Outcome(NamedTuple):
    mark: Mark
    environments: int
    processes: int
    seconds: float


@dataclass(frozen=True)
class Simulated:
    outcome: Outcome
    search: Search
    hybrids: int  # that the search for a group took


def simulate(scenario: Scenario, seed: int, narrow: bool = True) -> Simulated:
    """Without `narrow`, it ends when the groups are confirmed."""
    machine, rng, hybrids = Machine(scenario, seed), random.Random(seed), set[Lock]()
    session = machine.session()
    stops = [rng.randrange(1, STOPPED_WITHIN)] * (rng.random() < STOPPED_SHARE)

    def take(request: Measure) -> list[Sample]:
        if len(session.journal.blocks) in stops or (request.stage == "narrow" and not narrow):
            raise OutOfTime
        hybrids.update(request.block.locks if request.stage == "search" else ())
        return session.take(request)

    with machine.running():
        while True:
            search, failed = (
                Search(
                    Pair(*scenario.ends),
                    Criterion(is_open=True, symptom=scenario.symptom),
                    catalog=scenario.catalog if narrow else None,
                ),
                False,
            )
            try:
                with suppress(OutOfTime):
                    drive(search.run(), SimpleNamespace(take=take, progress=session.progress, is_out_of_time=False))
            except RunError:
                failed = True
            if search.is_finished or failed or not stops:
                break
            session, stops = machine.session(session.journal.blocks), []
    found: Mark
    if failed:  # "The benchmark fails in new"
        found = "right" if scenario.flaky else "inconclusive"
    else:
        found = mark(scenario, search.verdict()) if narrow else mark_groups(scenario, groups_of(search.verdict()))
    return Simulated(Outcome(found, *machine.bill), search, len(hybrids - set(scenario.ends)))
