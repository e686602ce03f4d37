"""What follows a verdict: where the time went, what restores it, and a way for others to see it."""

import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbisect.errors import EnvbisectError, listing, printable
from envbisect.experiment.comparer import Comparer
from envbisect.experiment.driver import OutOfTime, drive
from envbisect.experiment.protocol import Counted
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.timing import Timing
from envbisect.explain.bundle import code_for, lacks_code, torch_commits, write_bundle
from envbisect.explain.candidates import Candidate, Candidates
from envbisect.explain.layers import FirstLayer, first_layer
from envbisect.explain.limits import Limits
from envbisect.explain.minimal import Minimal, minimise
from envbisect.explain.profile import Profile
from envbisect.explain.remedies import Remedies, Remedy
from envbisect.explain.written import BUNDLE, CONDA_LIST, FIXED, FIXED_FILES, place
from envbisect.masking import masked
from envbisect.measure.script import Script
from envbisect.measure.session import Session
from envbisect.measure.workload import Benchmark, Command
from envbisect.model.lock import Lock
from envbisect.runtimes.images.recipe import has_a_recipe, write_recipe
from envbisect.search.search import Search
from envbisect.search.verdict import Verdict
from envbisect.store.repacking import wheel_of
from envbisect.store.writers import environment_yml, explicit_list

_NOT_IN_A_PROFILE = ("startup", "first-step", "before", "memory", "device-memory")
_STEPS_BEFORE_A_PROFILE = 8
# What only makes for a better answer is begun within this part of the search's time, or these seconds.
_PART_OF_THE_SEARCH, _LEAST_SECONDS = 0.5, 60.0


@dataclass
class Explanation:
    comparer: Comparer  # that has the samples of the remedies
    old: Profile | None = None
    new: Profile | None = None
    layer: FirstLayer | None = None
    remedies: Sequence[Remedy] = ()
    fix: Remedy | None = None
    has_fixed_file: bool = False
    has_fixed_files: bool = False  # from the old image or installed environment
    minimal: Minimal | None = None  # what the bundle holds
    torch_commits: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    out_of_time: bool = False


class Explainer:
    """The verdict stands whatever happens here, so a failure becomes a note."""

    def __init__(
        self, search: Search, verdict: Verdict, session: Session, out: Path, limits: Limits, search_seconds: float
    ) -> None:
        self.search, self.verdict, self.session, self.out, self.limits = search, verdict, session, out, limits
        has_budget = session.executor.budget.left < math.inf
        allowed = math.inf if has_budget else max(_LEAST_SECONDS, _PART_OF_THE_SEARCH * search_seconds)
        self._deadline = time.monotonic() + allowed
        self.comparer, self.is_sorted, self.ends = search.comparer, not search.comparer.is_timed, search.ends
        if isinstance(search.comparer, Timing):  # what has been sorted stays so
            self.comparer = search.comparer.afresh()
        self.comparer.standing = lambda: "Ctrl-C keeps the answer so far" * bool(verdict.culprits)
        self.found = Explanation(self.comparer)

    def run(self) -> Explanation:
        started = time.monotonic()
        stages: Mapping[str, Callable[[], None]] = (
            {"Comparing the model's layers": self._compare_layers} if self.is_sorted else {"Profiling": self._profile}
        )
        if self.verdict.culprits:
            stages = {**stages, "The search for remedies": self._try_remedies, "The bundle": self._bundle}
        for title, stage in stages.items():
            with self._noting(title):
                stage()
        self.found.seconds = time.monotonic() - started
        return self.found

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            self.found.notes.append(f"{what} was cut short by the budget. The same command goes on from here.")
            self.found.out_of_time = True
        except Exception as error:  # a fault of our own too must not cost the verdict
            cause = error.cause if isinstance(error, EnvbisectError) else repr(error)
            self.found.notes.append(f"{what} was cut short. {' '.join(cause.split())[:300]}")

    @contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=self.out) as folder:
            yield Path(folder, name)
            place(Path(folder, name), self.out, name)

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _require_time(self) -> None:
        if self.session.executor.budget.left <= 0:
            raise OutOfTime

    def _profile(self) -> None:
        """With no slowdown, what is wrong may be in the benchmark itself, so the new side is profiled alone."""
        if self.verdict.slowdown.at_least:
            self.found.notes.append("Nothing was profiled, because the new environment times out.")
            return
        stepping, metric = self.search.comparer.evidence.stepping, self.comparer.criterion.metric.name
        if metric in _NOT_IN_A_PROFILE and not (stepping and metric == "first-step"):
            return
        if isinstance(protocol := self.comparer.protocol, Counted) and protocol.skip > _STEPS_BEFORE_A_PROFILE:
            self.found.notes.append(
                f"Nothing was profiled, because the first {protocol.skip:,} steps are not like the rest."
            )
            return
        self.session.progress.outlook("Profiling", self.comparer.standing())
        for side in ("new", "old") if self.verdict.slowdown_is_proven else ("new",):
            self._require_time()
            rank = self.found.new.seen.rank if self.found.new else None
            profile = Profile.of(self.session.executor.profile(self.ends[side == "new"], side, stepping, rank))
            setattr(self.found, side, profile)
            self.found.notes += profile.notes

    def _compare_layers(self) -> None:
        """Across the first culprit, which leaves out the rounding that other changes bring."""
        evidence = self.comparer.evidence
        if self.comparer.criterion.symptom_name != "difference" or not self.verdict.slowdown_is_proven:
            return
        if not (seen := evidence.first(self.ends.fast).seen).torch:
            self.found.notes += ["With --script in place of --command, the first module that differs is named."] * bool(
                seen.stack
            )
            return
        pair = self.verdict.culprits[0].causes[0].closest.pair if self.verdict.culprits else self.ends
        self._require_time()
        recorded = (
            self.session.executor.profile(lock, self.session.names[lock.id], evidence.stepping) for lock in pair
        )
        self.found.layer = first_layer(*(recording.readings["layers"] for recording in recorded))

    def _try_remedies(self) -> None:
        self._require_time()
        search, found = self.search, self.found
        firsts = list(map(search.comparer.evidence.first, self.ends))
        losses, slow = [sample.seen.loss for sample in firsts if sample.seen.python], firsts[1]
        if isinstance(self.comparer, Sorting):
            losses, slow = [], self.comparer.evidence.bad_sample(self.ends.slow) or slow
        remedies = Remedies(self.comparer, self.ends, self.verdict.slowdown, losses, self._has_time)
        graph = search.comparer.graph(self.ends)
        candidates = Candidates(graph, self.verdict, search.catalog, search.options, self.limits)
        try:
            drive(remedies.run(candidates, slow, found.new.packages if found.new else {}), self.session)
        finally:
            found.remedies, found.fix = remedies.best_first, remedies.fix
            if untried := remedies.untried:
                found.notes.append(f"To keep this short, {listing(untried)} were not tried. --budget allows for them.")
            if found.fix:
                self._write_fixed(found.fix.candidate)

    def _write_fixed(self, fix: Candidate) -> None:
        if fix.lock.is_portable and not fix.is_in_the_code and self._is_free(FIXED):
            pins = "".join(f"#   {printable(' '.join(pin.split()))}\n" for pin in fix.changes)
            header = f"# Exactly what envbisect ran: the new environment with\n{pins}"
            with self._writing(FIXED) as draft:
                draft.write_text(masked(header) + environment_yml(fix.lock, "fixed", self.out), encoding="utf-8")
            self.found.has_fixed_file = True
        elif (
            fix.moves_files(self.ends.slow)
            and (not fix.lock.container or has_a_recipe(fix.lock))
            and self._is_free(FIXED_FILES)
        ):
            with self._writing(FIXED_FILES) as draft:
                draft.mkdir()
                if fix.lock.container:
                    write_recipe(fix.lock, draft, self.session.executor.cache, self.out / FIXED_FILES)
                else:
                    self._write_old_builds(fix.lock, draft)
            self.found.has_fixed_files = True

    def _write_old_builds(self, lock: Lock, folder: Path) -> None:
        back = [package for package in lock.swapped.values() if package]
        for wheel in (package for package in back if package.details["tags"]):
            shutil.copy(wheel_of(wheel.details, wheel.details["tags"], self.session.executor.cache), folder)
        if listed := [replace(package, sha256="") for package in back if package.url]:
            (folder / CONDA_LIST).write_text(explicit_list(Lock.of(listed, lock.platform)))

    def _bundle(self) -> None:
        boundary, conditions = self.verdict.culprits[0].causes[0].closest, self.session.executor.conditions
        if isinstance(workload := conditions.workload, Benchmark):
            fitted = self.search.comparer.evidence.first(self.search.ends.fast).seen.fitted or {}
            conditions = replace(conditions, workload=replace(workload, params={**fitted, **workload.params}))
        elif isinstance(workload, Script):
            conditions = replace(
                conditions, workload=replace(workload, stepping=self.search.comparer.evidence.stepping)
            )
        if not all(lock.is_portable for lock in boundary.pair):
            self.found.notes.append("There is no bundle, because the environments are not made of packages alone.")
        elif isinstance(conditions.workload, Command) and conditions.metric.name == "device-memory":
            self.found.notes.append("There is no bundle, because its script cannot read a command's GPU memory.")
        elif self._is_free(BUNDLE):
            minimal = Minimal(boundary.pair, boundary.estimate)
            with self._noting("Shrinking the bundle"):
                if self._has_time():
                    minimal = drive(minimise(self.comparer, boundary, self.search.prior.loaded), self.session)
            seen = {**self.search.comparer.evidence.samples, **self.comparer.evidence.samples}
            commits = torch_commits(minimal.pair, seen)
            blocks = (*self.search.comparer.evidence.blocks, *self.comparer.evidence.blocks)
            code = code_for(workload, (sample for block in blocks for sample in block))
            with self._writing(BUNDLE) as draft:
                had_secrets = write_bundle(draft, minimal.pair, conditions, self.comparer.protocol, commits, code)
            if had_secrets:
                self.found.notes.append(f"In the bundle, *** stands for a secret in {listing(had_secrets, 3)}.")
            self.found.minimal, self.found.torch_commits = minimal, commits
            if lacks_code(conditions.workload, code):
                self.found.notes.append(
                    f"Any code that the command takes from elsewhere has to be added to {BUNDLE}/benchmark."
                )
            if isinstance(workload, Script) and workload.named_files:
                self.found.notes.append(
                    f"Add to {BUNDLE}/benchmark what the script reads: {listing(workload.named_files)}."
                )
            if projects := minimal.pair.slow.projects:
                self.found.notes.append(f"The bundle lacks your own project: {listing(key.name for key in projects)}.")

    def _is_free(self, name: str) -> bool:
        if is_taken := (self.out / name).exists():
            self.found.notes.append(
                f"{name} was not written, because the one in the run folder is yours, edited or in use."
            )
        return not is_taken
