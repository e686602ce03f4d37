"""For each culprit: the warnings that foretold its failure, and a bundle that has been seen to reproduce it.

The good side first runs among the user's files, which shows what it reads and warns of.
Then the bundle runs without them.
"""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbisect.errors import listing
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.statistics import Estimate, Noise, estimate
from envbisect.explain.belongings import belongings, known_files
from envbisect.explain.bundle import Job, torch_commits, write_environments
from envbisect.explain.by_hand import ByHand, by_hand
from envbisect.explain.cases import Case, Subject
from envbisect.explain.forewarnings import Foretold
from envbisect.explain.listening import Listening
from envbisect.explain.minimal import Installer, installer_of, shrunk
from envbisect.explain.notes import Notes
from envbisect.explain.written import BUNDLE, is_free, writing
from envbisect.measure.errands import Traced
from envbisect.measure.run_folder import save_lock
from envbisect.measure.session import Session
from envbisect.measure.workload import Command, is_built_in
from envbisect.probe import signs

_SHORT_RUN = 5.0  # seconds


@dataclass(frozen=True)
class Bundle:
    folder: str
    pair: Pair
    estimate: Estimate
    torch_commits: Sequence[str]
    installer: Installer
    tests: Sequence[str]
    by_hand: ByHand | None = None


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


class _Case(Case):
    def __init__(self, bundler: Bundler, subject: Subject) -> None:
        super().__init__(subject, bundler.session)
        self.bundler, self.found = bundler, Bundled()

    def run(self, folder: str) -> None:
        obstacle, (first, *others) = self._obstacle(), self.jobs()
        is_wanted = not obstacle and is_free(self.bundler.out, folder, self.bundler.notes)
        needs_a_trace = self.failures or (is_wanted and not is_built_in(first.conditions.workload))
        traced = self.trace(self.pair.fast, first) if needs_a_trace else None
        if traced and self.failures and isinstance(self.comparer, Sorting):
            listening = Listening(self.subject.culprit, self.comparer, self.failures, first, self.trace)
            self.found.foretold = listening.find(traced, also_in_old=self._can_afford(traced))
        if is_wanted:
            obstacle = self._try(folder, first, traced)
        if others and signs.NO_FAILURE in obstacle and self.bundler.has_time():
            obstacle = self._try(folder, others[0], self.trace(self.pair.fast, others[0]))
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

    def _try(self, folder: str, job: Job, traced: Traced | None) -> str:
        """First with the smallest environments. Returns why it is not written."""
        workload, good = job.conditions.workload, self.pair.fast
        known = known_files(workload, self.samples)
        own = belongings(workload, good, traced, known, self.executor.cache, self.bundler.out)
        whole = Pair(*(lock.without(lock.projects) for lock in self.pair))
        loaded = {*(traced.loaded if traced else ()), *self.subject.search.prior.loaded}
        for pair in dict.fromkeys([shrunk(whole, loaded), whole] if self._can_afford(traced) else [whole]):
            with self.draft(job, pair, own) as draft:
                had_secrets = own.copy_to(draft)
                amiss, shown = self._run_alone(draft, job, pair)
                if not amiss:
                    quoted = by_hand(draft, job, pair, os.path.relpath(own.start, own.root), loaded)
                    self._keep(draft, folder, job, pair, shown, quoted)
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
        self.session.locks.update(pair)

        def run(side: str, patience: float) -> dict[str, Any]:
            runs[side].append(self.errands.alone(locks[side], side, draft, projects, patience))
            return runs[side][-1]

        amiss = signs.what_is_amiss(job.to_json(pair, None), run)
        ratios = [signs.logarithm(*both) for both in zip(*runs.values(), strict=False) if "cost" in both[1]]
        error_rate = 1 - self.comparer.criterion.confidence
        return amiss, estimate(ratios, error_rate, Noise()) if ratios and pair != self.pair else self.boundary.estimate

    def _keep(self, draft: Path, folder: str, job: Job, pair: Pair, shown: Estimate, quoted: ByHand | None) -> None:
        commits = torch_commits(self.pair, self.comparer.evidence.samples)
        write_environments(draft, job, pair, commits)
        with writing(self.bundler.out, folder) as target:
            shutil.copytree(draft, target)
        for side, lock in zip(job.sides, pair, strict=True):
            save_lock(self.bundler.out, lock)
            self.session.names.setdefault(lock.id, f"{folder} {side}")
        self.found.bundle = Bundle(folder, pair, shown, commits, installer_of(pair), job.tests, quoted)
