"""What follows a verdict: where the time went, what restores it, and a way for others to see it."""

import math
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbisect.editing.draft import Draft
from envbisect.errors import OutOfTime, listing, printable
from envbisect.experiment.comparer import Comparer
from envbisect.experiment.driver import drive
from envbisect.experiment.protocol import Counted
from envbisect.explain.bundling import Bundled, Bundler
from envbisect.explain.candidates import Candidate
from envbisect.explain.fixing import Fixing
from envbisect.explain.layers import FirstLayer, first_layer
from envbisect.explain.notes import Notes
from envbisect.explain.profile import Profile
from envbisect.explain.remedies import Remedy
from envbisect.explain.rounds import Rounds
from envbisect.explain.written import CONDA_LIST, FIXED, FIXED_FILES, is_free, writing
from envbisect.masking import masked
from envbisect.measure.session import Session
from envbisect.model.lock import Lock
from envbisect.runtimes.images.recipe import has_a_recipe, write_recipe
from envbisect.store.repacking import wheel_of
from envbisect.store.writers import environment_yml, explicit_list

_NOT_IN_A_PROFILE = ("startup", "first-step", "before", "memory", "held-memory", "device-memory")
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
    bundles: Sequence[Bundled] = ()
    notes: Notes = field(default_factory=Notes)
    seconds: float = 0.0
    has_patch: bool = False

    @property
    def draft(self) -> Draft | None:
        return self.fix.candidate.draft if self.fix else None


class Explainer:
    def __init__(self, rounds: Rounds, session: Session, out: Path, search_seconds: float) -> None:
        self.rounds, self.session, self.out, first = rounds, session, out, rounds.all[0]
        self.search, self.verdict, self.comparer, self.ends = (
            first.search,
            first.verdict,
            first.comparer,
            first.search.ends,
        )
        has_budget = session.executor.budget.left < math.inf
        allowed = math.inf if has_budget else max(_LEAST_SECONDS, _PART_OF_THE_SEARCH * search_seconds)
        self._deadline = time.monotonic() + allowed
        self.comparer.standing = lambda: "Ctrl-C keeps the answer so far" * bool(self.verdict.culprits)
        self.found = Explanation(self.comparer)
        self.notes = self.found.notes

    def run(self) -> Explanation:
        started = time.monotonic()
        stages: Mapping[str, Callable[[], None]] = (
            {"Comparing the model's layers": self._compare_layers}
            if not self.rounds.is_timed
            else {"Profiling": self._profile}
        )
        if self.verdict.culprits:
            stages = {**stages, "The search for remedies": self._try_remedies, "The bundle": self._bundle}
        for title, stage in stages.items():
            with self.notes.if_cut_short(title):
                stage()
        self.found.seconds = time.monotonic() - started
        return self.found

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _require_time(self) -> None:
        if self.session.executor.budget.left <= 0:
            raise OutOfTime

    def _profile(self) -> None:
        """With no slowdown, what is wrong may be in the benchmark itself, so the new side is profiled alone."""
        if self.verdict.slowdown.at_least:
            self.notes.add("Nothing was profiled, because the new environment times out.")
            return
        stepping, metric = self.search.comparer.evidence.stepping, self.comparer.criterion.metric.name
        if metric in _NOT_IN_A_PROFILE and not (stepping and metric == "first-step"):
            return
        if isinstance(protocol := self.comparer.protocol, Counted) and protocol.skip > _STEPS_BEFORE_A_PROFILE:
            self.notes.add(f"Nothing was profiled, because the first {protocol.skip:,} steps are not like the rest.")
            return
        self.session.progress.outlook("Profiling", self.comparer.standing())
        for side in ("new", "old") if self.verdict.slowdown_is_proven else ("new",):
            self._require_time()
            rank = self.found.new.seen.rank if self.found.new else None
            profile = Profile.of(self.session.executor.profile(self.ends[side == "new"], side, stepping, rank))
            setattr(self.found, side, profile)
            self.notes.add(*profile.notes)

    def _compare_layers(self) -> None:
        """Across the first culprit, which leaves out the rounding that other changes bring."""
        evidence = self.comparer.evidence
        if self.comparer.criterion.symptom_name != "difference" or not self.verdict.slowdown_is_proven:
            return
        if not (seen := evidence.first(self.ends.fast).seen).torch:
            if seen.stack:
                self.notes.add("With --script in place of --command, the first module that differs is named.")
            return
        pair = self.verdict.culprits[0].causes[0].closest.pair if self.verdict.culprits else self.ends
        self._require_time()
        recorded = (
            self.session.executor.profile(lock, self.session.names[lock.id], evidence.stepping) for lock in pair
        )
        self.found.layer = first_layer(*(recording.readings["layers"] for recording in recorded))

    def _try_remedies(self) -> None:
        self._require_time()
        found, fixing = self.found, Fixing(self.rounds, self._has_time, self.notes)
        try:
            if self.rounds.is_timed:
                drive(self.rounds.run(), self.session)
            drive(fixing.run(found.new.packages if found.new else {}), self.session)
        finally:
            self.rounds.take_stock()
            found.remedies, found.fix = fixing.tried, fixing.fix
            if untried := fixing.untried:
                self.notes.add(f"To keep this short, {listing(untried)} were not tried. --budget allows for them.")
            if found.fix:
                self._write_fixed(found.fix.candidate)

    def _write_fixed(self, fix: Candidate) -> None:
        if fix.lock.is_portable and not fix.is_in_the_code and is_free(self.out, FIXED, self.notes):
            pins = "".join(f"#   {printable(' '.join(pin.split()))}\n" for pin in fix.changes)
            header = f"# Exactly what envbisect ran: the new environment with\n{pins}"
            with writing(self.out, FIXED) as draft:
                draft.write_text(masked(header) + environment_yml(fix.lock, "fixed", self.out), encoding="utf-8")
            self.found.has_fixed_file = True
        elif (
            fix.moves_files(self.ends.slow)
            and (not fix.lock.container or has_a_recipe(fix.lock))
            and is_free(self.out, FIXED_FILES, self.notes)
        ):
            with writing(self.out, FIXED_FILES) as draft:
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
        self.found.bundles = Bundler(self.session, self.out, self.notes, self._has_time).run(self.rounds.subjects)
