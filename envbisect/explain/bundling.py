"""For each culprit: the warnings that foretold its failure, and a bundle that has been seen to reproduce it.

The good side first runs among the user's files, which shows what it reads and warns of.
Then the bundle runs without them.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from envbisect.errors import listing
from envbisect.experiment.comparer import Comparer
from envbisect.experiment.driver import OutOfTime
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Sample
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.statistics import Estimate, Noise, estimate
from envbisect.explain import expected
from envbisect.explain.belongings import Belongings, belongings, known_files
from envbisect.explain.bundle import Job, torch_commits, write_environments, write_job
from envbisect.explain.forewarnings import Foretold
from envbisect.explain.listening import Listening
from envbisect.explain.minimal import Installer, installer_of, shrunk
from envbisect.explain.notes import Notes
from envbisect.explain.written import BUNDLE, is_free, writing
from envbisect.measure.errands import Errands, Traced
from envbisect.measure.run_folder import save_lock
from envbisect.measure.script import Script
from envbisect.measure.session import Session
from envbisect.measure.workload import Benchmark, Command, is_built_in
from envbisect.model.lock import Lock
from envbisect.probe import signs
from envbisect.runtimes.activation import jit_folder
from envbisect.search.search import Search
from envbisect.search.verdict import Culprit

_TO_FINISH = 4  # times the longest process of the search, beyond the timeout
_TO_START = 30.0  # seconds
_SHORT_RUN = 5.0  # seconds


class Subject(NamedTuple):
    culprit: Culprit
    search: Search  # that has found it
    comparer: Comparer  # for more samples of its symptom


@dataclass(frozen=True)
class Bundle:
    folder: str
    pair: Pair
    estimate: Estimate
    torch_commits: Sequence[str]
    installer: Installer
    tests: Sequence[str]


@dataclass
class Bundled:
    foretold: list[Foretold] = field(default_factory=list)
    bundle: Bundle | None = None


@dataclass
class Bundler:
    session: Session
    out: Path
    notes: Notes
    has_time: Callable[[], bool]

    def run(self, subjects: Sequence[Subject]) -> list[Bundled]:
        """One for each, in their order."""
        cases = [_Case(self, subject) for subject in subjects]
        for number, case in enumerate(cases, 1):
            with self.notes.if_cut_short(f"The bundle for {case.name}"):
                self.session.progress.outlook(f"Making a bundle for {case.name}", subjects[0].comparer.standing())
                case.run(BUNDLE if number == 1 else f"{BUNDLE}-{number}")
        return [case.found for case in cases]


class _Case:
    def __init__(self, bundler: Bundler, subject: Subject) -> None:
        self.bundler, self.subject, self.found = bundler, subject, Bundled()
        self.executor, self.comparer = bundler.session.executor, subject.search.comparer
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

    def run(self, folder: str) -> None:
        obstacle, (first, *others) = self._obstacle(), self._jobs()
        is_wanted = not obstacle and is_free(self.bundler.out, folder, self.bundler.notes)
        needs_a_trace = self.failures or (is_wanted and not is_built_in(first.conditions.workload))
        traced = self._trace(self.pair.fast, first) if needs_a_trace else None
        if traced and self.failures and isinstance(self.comparer, Sorting):
            listening = Listening(self.subject.culprit, self.comparer, self.failures, first, self._trace)
            self.found.foretold = listening.find(traced, also_in_old=self._can_afford(traced))
        if is_wanted:
            obstacle = self._try(folder, first, traced)
        if others and signs.NO_FAILURE in obstacle and self.bundler.has_time():
            obstacle = self._try(folder, others[0], self._trace(self.pair.fast, others[0]))
        if obstacle:
            self.bundler.notes.add(f"There is no bundle for {self.name}, because {obstacle}")

    def _can_afford(self, traced: Traced | None) -> bool:
        """A run that only makes for a better answer."""
        return self.bundler.has_time() or (traced is not None and traced.seconds < _SHORT_RUN)

    def _obstacle(self) -> str:
        conditions = self.executor.conditions
        if not all(lock.is_portable for lock in self.pair):
            return "the environments are not made of packages alone."
        if isinstance(conditions.workload, Command) and conditions.metric.name == "device-memory":
            return "its script cannot read a command's GPU memory."
        return ""

    def _jobs(self) -> list[Job]:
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
    def _draft(self, job: Job, pair: Pair, own: Belongings | None = None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=jit_folder(self.pair.fast, self.executor.cache)) as folder:
            write_job(draft := Path(folder, BUNDLE), job, pair, own)
            yield draft

    def _trace(self, lock: Lock, job: Job, patience: float = 0.0) -> Traced:
        with self._draft(job, self.pair) as draft:
            return self.errands.trace(lock, self.bundler.session.names.get(lock.id, "old"), draft, patience)

    def _try(self, folder: str, job: Job, traced: Traced | None) -> str:
        """First with the smallest environments. Returns why it is not written."""
        workload, good = job.conditions.workload, self.pair.fast
        known = known_files(workload, self.samples)
        own = belongings(workload, good, traced, known, self.executor.cache, self.bundler.out)
        whole = Pair(*(lock.without(lock.projects) for lock in self.pair))
        loaded = {*(traced.loaded if traced else ()), *self.subject.search.prior.loaded}
        for pair in dict.fromkeys([shrunk(whole, loaded), whole] if self._can_afford(traced) else [whole]):
            with self._draft(job, pair, own) as draft:
                had_secrets = own.copy_to(draft)
                amiss, shown = self._run_alone(draft, job, pair)
                if not amiss:
                    self._keep(draft, folder, job, pair, shown)
                    if had_secrets:
                        self.bundler.notes.add(f"In {folder}, *** stands for a secret in {listing(had_secrets, 3)}.")
                    return ""
        reasons = [f"{os.path.relpath(file)} {why}" for file, why in own.left_out.items()]
        reasons += [f"{name} has a secret masked" for name in had_secrets]
        lacking = f" Of what it reads, {listing(reasons, 3)}." if reasons else ""
        return f"it does not reproduce apart from your files: {amiss[:300].rstrip('.')}.{lacking}"

    def _run_alone(self, draft: Path, job: Job, pair: Pair) -> tuple[str, Estimate]:
        """What is amiss, and how far the sides were apart."""
        locks, projects = dict(zip(job.sides, pair, strict=True)), self.pair.fast.projects.values()
        runs: dict[str, list[dict[str, Any]]] = {side: [] for side in job.sides}
        self.bundler.session.locks.update(pair)

        def run(side: str, patience: float) -> dict[str, Any]:
            runs[side].append(self.errands.alone(locks[side], side, draft, projects, patience))
            return runs[side][-1]

        amiss = signs.what_is_amiss(job.to_json(pair, None), run)
        ratios = [signs.logarithm(*both) for both in zip(*runs.values(), strict=False) if "cost" in both[1]]
        error_rate = 1 - self.comparer.criterion.confidence
        return amiss, estimate(ratios, error_rate, Noise()) if ratios and pair != self.pair else self.boundary.estimate

    def _keep(self, draft: Path, folder: str, job: Job, pair: Pair, shown: Estimate) -> None:
        commits = torch_commits(self.pair, self.comparer.evidence.samples)
        write_environments(draft, job, pair, commits)
        with writing(self.bundler.out, folder) as target:
            shutil.copytree(draft, target)
        for side, lock in zip(job.sides, pair, strict=True):
            save_lock(self.bundler.out, lock)
            self.bundler.session.names.setdefault(lock.id, f"{folder} {side}")
        self.found.bundle = Bundle(folder, pair, shown, commits, installer_of(pair), job.tests)
