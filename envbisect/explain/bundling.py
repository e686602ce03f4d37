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
from functools import cached_property, partial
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
from envbisect.explain.forewarnings import Foretold, foretelling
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
_FURTHER_LISTENING = 10.0  # seconds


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
        self.boundary, self.leader = subject.culprit.causes[0].closest, subject.culprit.causes[0].leader.change.key
        self.pair, self.name = self.boundary.pair, self.leader.name
        self.failures = self.comparer.failures_across(self.pair) if isinstance(self.comparer, Sorting) else []

    @property
    def samples(self) -> list[Sample]:
        return [sample for block in self.comparer.evidence.blocks for sample in block]

    @property
    def longest(self) -> float:
        return max(sample.seconds for sample in self.samples)

    @property
    def errands(self) -> Errands:
        if self.executor.budget.left <= 0:
            raise OutOfTime
        return Errands(self.executor, 2 * self.executor.conditions.workload.timeout + _TO_FINISH * self.longest)

    def run(self, folder: str) -> None:
        obstacle, (first, *others) = self._obstacle(), self._jobs()
        is_wanted = not obstacle and is_free(self.bundler.out, folder, self.bundler.notes)
        needs_a_trace = self.failures or (is_wanted and not is_built_in(first.conditions.workload))
        traced = self._trace(self.pair.fast, first) if needs_a_trace else None
        if traced and self.failures:
            self._find_warnings(first, traced)
        if is_wanted:
            obstacle = self._try(folder, first, traced)
        if others and signs.NO_FAILURE in obstacle and self.bundler.has_time():
            obstacle = self._try(folder, others[0], self._trace(self.pair.fast, others[0]))
        if obstacle:
            self.bundler.notes.add(f"There is no bundle for {self.name}, because {obstacle}")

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

    def _find_warnings(self, job: Job, traced: Traced) -> None:
        """In the last good release, and in old if that has another."""
        old, good, has_time = self.subject.search.ends.fast, self.pair.fast, self.bundler.has_time
        is_old = old.packages.get(self.leader) == good.packages.get(self.leader)
        found, patience = self._foretold(good, traced, is_old), 0.0
        # An import fails before any test, and the one that would have warned may be any.
        if not found and has_time() and (wider := self._tests_behind(job)) is not None:
            job, patience = replace(job, tests=wider), _FURTHER_LISTENING
            found = self._foretold(good, self._trace(good, job, patience), is_old)
        self.found.foretold = found
        if not is_old and has_time():
            earlier = self._foretold(old, self._trace(old, job, patience), in_old=True)
            messages = {told.message for told in earlier}
            self.found.foretold = [*earlier, *(told for told in found if told.message not in messages)]

    def _tests_behind(self, job: Job) -> list[str] | None:
        """Those that a failure in collecting keeps from running, if it is one."""
        names = {failure.name for failure in self.failures if failure.kind == "test"}
        ran = {
            name
            for sample in self.comparer.evidence.samples[self.subject.search.ends.fast.id]
            for name in sample.seen.tests
        }
        if not job.tests or (names and names <= ran):
            return None
        folders = tuple(f"{name}{sign}" for name in names for sign in ("::", "/"))
        return sorted(name for name in ran if not names or name.startswith(folders))

    def _foretold(self, lock: Lock, traced: Traced, in_old: bool) -> list[Foretold]:
        assert isinstance(self.comparer, Sorting)
        failures = [(failure, self.comparer.traceback(self.pair.slow, failure)) for failure in self.failures]
        blamed = {own.change.key for own in self.subject.culprit.packages}
        release = f"{self.name} {getattr(lock.packages.get(self.leader), 'version', '')}".strip()
        return list(foretelling(traced.heard, failures, blamed, lambda: self._still_heard, release, in_old))

    @cached_property
    def _still_heard(self) -> set[str]:
        return {
            warning.message
            for warning in self._trace(self.pair.slow, self._jobs()[0], _FURTHER_LISTENING + self.longest).heard
        }

    def _try(self, folder: str, job: Job, traced: Traced | None) -> str:
        """First with the smallest environments. Returns why it is not written."""
        workload, good = job.conditions.workload, self.pair.fast
        known = known_files(workload, self.samples, job.tests, good)
        own = belongings(workload, good, traced, known, self.executor.cache, self.bundler.out)
        whole = Pair(*(lock.without(lock.projects) for lock in self.pair))
        loaded = {*(traced.loaded if traced else ()), *self.subject.search.prior.loaded}
        for pair in dict.fromkeys([shrunk(whole, loaded), whole]):
            with self._draft(job, pair, own) as draft:
                had_secrets = own.copy_to(draft)
                amiss, shown = self._run_alone(draft, job, pair)
                if not amiss:
                    self._keep(draft, folder, job, pair, shown)
                    if had_secrets:
                        self.bundler.notes.add(f"In {folder}, *** stands for a secret in {listing(had_secrets, 3)}.")
                    return ""
            if not self.bundler.has_time():
                break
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
