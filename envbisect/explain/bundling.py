"""Which culprits get a bundle, and of which two environments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from envbisect.errors import listing
from envbisect.experiment.comparer import Comparer
from envbisect.experiment.driver import drive
from envbisect.explain.bundle import code_for, lacks_code, torch_commits, write_bundle
from envbisect.explain.minimal import Minimal, minimise
from envbisect.explain.notes import Notes
from envbisect.explain.written import BUNDLE, is_free, writing
from envbisect.measure.script import Script
from envbisect.measure.session import Session
from envbisect.measure.workload import Benchmark, Command
from envbisect.search.search import Search
from envbisect.search.verdict import Culprit


class Subject(NamedTuple):
    culprit: Culprit
    search: Search  # that has found it
    comparer: Comparer  # for more samples of its symptom


@dataclass(frozen=True)
class Bundled:
    minimal: Minimal
    torch_commits: Sequence[str]


@dataclass
class Bundler:
    session: Session
    out: Path
    notes: Notes
    has_time: Callable[[], bool]

    def run(self, subjects: Sequence[Subject]) -> list[Bundled]:
        culprit, search, comparer = subjects[0]
        return list(filter(None, [self._write(search, comparer, culprit)]))

    def _write(self, search: Search, comparer: Comparer, culprit: Culprit) -> Bundled | None:
        boundary, conditions = culprit.causes[0].closest, self.session.executor.conditions
        if isinstance(workload := conditions.workload, Benchmark):
            fitted = search.comparer.evidence.first(search.ends.fast).seen.fitted or {}
            conditions = replace(conditions, workload=replace(workload, params={**fitted, **workload.params}))
        elif isinstance(workload, Script):
            conditions = replace(conditions, workload=replace(workload, stepping=search.comparer.evidence.stepping))
        if not all(lock.is_portable for lock in boundary.pair):
            self.notes.add("There is no bundle, because the environments are not made of packages alone.")
        elif isinstance(conditions.workload, Command) and conditions.metric.name == "device-memory":
            self.notes.add("There is no bundle, because its script cannot read a command's GPU memory.")
        elif is_free(self.out, BUNDLE, self.notes):
            minimal = Minimal(boundary.pair, boundary.estimate)
            with self.notes.if_cut_short("Shrinking the bundle"):
                if self.has_time():
                    minimal = drive(minimise(comparer, boundary, search.prior.loaded), self.session)
            seen = {**search.comparer.evidence.samples, **comparer.evidence.samples}
            commits = torch_commits(minimal.pair, seen)
            blocks = (*search.comparer.evidence.blocks, *comparer.evidence.blocks)
            code = code_for(workload, (sample for block in blocks for sample in block))
            with writing(self.out, BUNDLE) as draft:
                had_secrets = write_bundle(draft, minimal.pair, conditions, comparer.protocol, commits, code)
            if had_secrets:
                self.notes.add(f"In the bundle, *** stands for a secret in {listing(had_secrets, 3)}.")
            if lacks_code(conditions.workload, code):
                self.notes.add(f"Any code that the command takes from elsewhere has to be added to {BUNDLE}/benchmark.")
            if isinstance(workload, Script) and workload.named_files:
                self.notes.add(f"Add to {BUNDLE}/benchmark what the script reads: {listing(workload.named_files)}.")
            if projects := minimal.pair.slow.projects:
                self.notes.add(f"The bundle lacks your own project: {listing(key.name for key in projects)}.")
            return Bundled(minimal, commits)
        return None
