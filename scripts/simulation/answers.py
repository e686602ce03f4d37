"""A simulated bisection as its user sees it: the command's own steps, from the two locks to the answer and the fix."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import DEFAULT, patch

from envbisect.commands.bisect import run
from envbisect.commands.bisect.ends import Ends
from envbisect.commands.gaps import Gaps
from envbisect.commands.options import RunOptions
from envbisect.experiment.driver import Budget
from envbisect.experiment.sample import Sample
from envbisect.explain.run import Explainer
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.changes import ChangeGraph
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.report.documents import bisection_json
from envbisect.resolve.resolver import Resolved
from envbisect.store.cache import Cache
from simulation.machine import Machine
from simulation.scenarios import Scenario


@dataclass(frozen=True)
class Answered:
    document: Mapping[str, Any]
    log: Mapping[Lock, Sequence[Sample]]  # every process that the machine ran
    blocks: int
    bill: tuple[int, int, float]


class _InBlocks(Budget):
    def __init__(self, blocks: Sequence[object], most: int) -> None:
        super().__init__()
        self.blocks, self.most = blocks, most

    @property
    def left(self) -> float:
        return 1e9 if len(self.blocks) < self.most else 0.0


def answer(scenario: Scenario, seed: int, most_blocks: int = 10**9) -> Answered:
    """Raises RunError as the command does. Profiles, the bundle and commits need real processes."""
    machine = Machine(scenario, seed)
    session = machine.session()
    session.executor.budget = budget = _InBlocks(session.journal.blocks, most_blocks)
    old, new = (
        Resolved(label, lock, (), (), (), (), None, EnvironmentSpec(label, Path(), "environment.yml", conda=("pip",)))
        for label, lock in zip(("old.yml", "new.yml"), scenario.ends, strict=True)
    )
    ends = Ends(old, new, ChangeGraph(*scenario.ends), scenario.catalog, (), Gaps())
    inputs = SimpleNamespace(images=(), resolver=SimpleNamespace(cache=Cache.default(), progress=Progress()))
    with (
        tempfile.TemporaryDirectory() as out,
        machine.running(),
        patch.object(run, "_to_commits", lambda result, *_: result),
        patch.object(RunOptions, "session", lambda *_: nullcontext(session)),
        patch.multiple(Explainer, _profile=DEFAULT, _compare_layers=DEFAULT, _bundle=DEFAULT, _write_fixed=DEFAULT),
    ):
        options = RunOptions(machine.executor.conditions, Path(out), is_open=True)
        result = run._bisect(ends, cast(Any, inputs), (), options, run.Hints(), budget, lambda _: None)
    samples = [sample for block in session.journal.blocks for sample in block]
    log = {lock: [sample for sample in samples if sample.lock == lock.id] for lock in session.locks}
    return Answered(
        bisection_json(result),
        {lock: own for lock, own in log.items() if own},
        len(session.journal.blocks),
        machine.bill,
    )
