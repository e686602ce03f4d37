"""A culprit's boundary as a job that runs apart from the search, and shows what it reads and warns of."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from envbisect.errors import OutOfTime
from envbisect.experiment.comparer import Comparer
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Sample
from envbisect.experiment.sorting import Sorting
from envbisect.explain import expected
from envbisect.explain.belongings import Belongings
from envbisect.explain.bundle import Job, write_job
from envbisect.explain.written import BUNDLE
from envbisect.measure.errands import Errands, Traced
from envbisect.measure.script import Script
from envbisect.measure.session import Session
from envbisect.measure.workload import Benchmark
from envbisect.model.lock import Lock
from envbisect.probe import signs
from envbisect.runtimes.activation import jit_folder
from envbisect.search.search import Search
from envbisect.search.verdict import Culprit

_TO_FINISH = 4  # times the longest process of the search, beyond the timeout
_TO_START = 30.0  # seconds


class Subject(NamedTuple):
    culprit: Culprit
    search: Search  # that has found it
    comparer: Comparer  # for more samples of its symptom


class Case:
    def __init__(self, subject: Subject, session: Session) -> None:
        self.subject, self.session = subject, session
        self.executor, self.comparer = session.executor, subject.search.comparer
        self.boundary, leader = subject.culprit.causes[0].closest, subject.culprit.causes[0].leader
        self.pair, self.name = self.boundary.pair, leader.change.key.name
        self.failures = self.comparer.failures_across(self.pair) if isinstance(self.comparer, Sorting) else []

    @property
    def samples(self) -> list[Sample]:
        return [sample for block in self.comparer.evidence.blocks for sample in block]

    @property
    def errands(self) -> Errands:
        if self.executor.budget.left <= 0:
            raise OutOfTime
        longest = max(sample.seconds for sample in self.samples)
        return Errands(self.executor, self.executor.conditions.workload.timeout + _TO_FINISH * longest + _TO_START)

    @property
    def patience(self) -> float:
        """With a bad side, which may hang."""
        good = self.comparer.evidence.samples[self.pair.fast.id]
        return _TO_START + signs.PATIENCE * max(sample.seconds for sample in good)

    def jobs(self) -> list[Job]:
        """A few failing tests. Then all those that the search ran, since one may only fail after another."""
        conditions, comparer, protocol = self.executor.conditions, self.comparer, self.subject.comparer.protocol
        if isinstance(workload := conditions.workload, Benchmark):
            fitted = comparer.evidence.first(self.subject.search.ends.fast).seen.fitted or {}
            conditions = replace(conditions, workload=replace(workload, params={**fitted, **workload.params}))
        elif isinstance(workload, Script):
            conditions = replace(conditions, workload=replace(workload, stepping=comparer.evidence.stepping))
        if not isinstance(comparer, Sorting):
            return [Job(conditions, protocol, expected.of_a_slowdown(self.boundary))]
        if not self.failures:
            return [Job(conditions, protocol, expected.of_a_difference(comparer, self.pair))]
        few, searched = expected.one_of_each(self.failures), getattr(protocol, "tests", ())
        choices = dict.fromkeys([tuple(expected.pytest_ids(few)) or searched, searched])
        of_it = partial(expected.of_a_failure, comparer, self.pair, few, timeout=workload.timeout)
        return [Job(conditions, protocol, of_it(is_whole=tests == searched), tests) for tests in choices]

    @contextmanager
    def draft(self, job: Job, pair: Pair, own: Belongings | None = None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=jit_folder(self.pair.fast, self.executor.cache)) as folder:
            write_job(draft := Path(folder, BUNDLE), job, pair, own)
            yield draft

    def trace(self, lock: Lock, job: Job, patience: float = 0.0, with_calls: bool = False) -> Traced:
        with self.draft(job, self.pair) as draft:
            return self.errands.trace(lock, self.session.names.get(lock.id, "old"), draft, patience, with_calls)
