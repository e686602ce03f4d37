"""What follows a verdict: where the time went, what restores it, and a way for others to see it."""

import math
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from envbisect.errors import EnvbisectError, printable, redact
from envbisect.explain.bundle import torch_commits, write_bundle
from envbisect.explain.candidates import Candidates
from envbisect.explain.follow import OutOfTime, follow
from envbisect.explain.minimal import Minimal, minimise
from envbisect.explain.profile import Profile
from envbisect.explain.remedies import Remedies, Remedy
from envbisect.measure.session import Session
from envbisect.packages.writers import environment_yml
from envbisect.search.lab import Lab, Steps, T
from envbisect.search.search import Search
from envbisect.search.verdict import Verdict

FIXED, BUNDLE = "fixed.yml", "reproduce"
_NOT_IN_A_PROFILE = ("startup", "first-step", "memory", "device-memory")
_FIXED_HEADER = "# Written by envbisect."


@dataclass
class Explanation:
    old: Profile | None = None
    new: Profile | None = None
    remedies: Sequence[Remedy] = ()
    fix: Remedy | None = None  # what fixed.yml holds
    minimal: Minimal | None = None  # what the bundle holds
    torch_commits: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0


def clear_earlier(out: Path) -> None:
    """An earlier run's fix must not pass for this one's. Files that envbisect did not write stay."""
    if (out / FIXED).is_file() and (out / FIXED).read_text(errors="replace").startswith(_FIXED_HEADER):
        (out / FIXED).unlink()
    if (out / BUNDLE / "probe" / "reproduce.py").exists():
        shutil.rmtree(out / BUNDLE)


class Explainer:
    """The verdict stands whatever happens here, so a failure becomes a note."""

    def __init__(
        self, search: Search, verdict: Verdict, session: Session, out: Path, deadline: float = math.inf
    ) -> None:
        self.search, self.verdict, self.session, self.out, self.deadline = search, verdict, session, out, deadline
        self.ends, self.lab = search.ends, Lab(search.lab.terms)
        self.found = Explanation()

    def run(self) -> Explanation:
        started = time.monotonic()
        stages: Mapping[str, Callable[[], None]] = {"Profiling": self._profile}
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
            self.found.notes.append(f"{what} was cut short by the budget.")
        except EnvbisectError as error:
            self.found.notes.append(f"{what} was cut short. {' '.join(error.cause.split())[:300]}")

    def _require_time(self) -> None:
        if time.monotonic() >= self.deadline:
            raise OutOfTime

    def _profile(self) -> None:
        """With no slowdown, what is wrong may be in the benchmark itself, so the new side is profiled alone."""
        if self.verdict.slowdown.at_least:
            self.found.notes.append("Nothing was profiled, because the new environment times out.")
            return
        if self.lab.terms.metric.name in _NOT_IN_A_PROFILE:
            return
        self.session.progress.outlook("Profiling", None)
        for side in ("old", "new") if self.verdict.slowdown_is_proven else ("new",):
            self._require_time()
            profile = Profile.of(self.session.executor.profile(self.ends[side == "new"], side))
            setattr(self.found, side, profile)
            self.found.notes += profile.notes

    def _try_remedies(self) -> None:
        search, found = self.search, self.found
        remedies = Remedies(self.lab, self.ends, self.verdict.slowdown.mean)
        candidates = Candidates(search.lab.graph(self.ends), self.verdict.culprits, search.catalog)
        slow = search.lab.evidence.samples[self.ends.slow.id][0]
        try:
            self._drive(remedies.run(candidates, slow, found.new.packages if found.new else {}))
        finally:
            found.remedies = remedies.best_first
            if (fix := remedies.fix) and fix.candidate.lock.is_portable and self._is_free(FIXED):
                pins = "".join(f"#   {printable(' '.join(pin.split()))}\n" for pin in fix.candidate.changes)
                header = f"{_FIXED_HEADER} It is exactly what was timed: the new environment with\n{pins}"
                (self.out / FIXED).write_text(redact(header + environment_yml(fix.candidate.lock, "fixed")))
                found.fix = fix

    def _bundle(self) -> None:
        boundary = self.verdict.culprits[0].causes[0].closest
        if not all(lock.is_portable for lock in boundary.pair):
            self.found.notes.append("There is no bundle, because the environments are not made of packages alone.")
        elif self._is_free(BUNDLE):
            minimal = Minimal(boundary.pair, boundary.estimate)
            with self._noting("Shrinking the bundle"):
                minimal = self._drive(minimise(self.lab, boundary, self.search.prior.loaded))
            seen = {**self.search.lab.evidence.samples, **self.lab.evidence.samples}
            self.found.minimal, self.found.torch_commits = minimal, torch_commits(minimal.pair, seen)
            write_bundle(self.out / BUNDLE, minimal.pair, self.session.executor.conditions, self.found.torch_commits)
            if any(package.url.startswith("file:") for lock in minimal.pair for package in lock.packages.values()):
                self.found.notes.append("The bundle installs some packages from folders of this machine.")

    def _is_free(self, name: str) -> bool:
        if is_taken := (self.out / name).exists():
            self.found.notes.append(f"{name} was not written, because the run folder has one of yours.")
        return not is_taken

    def _drive(self, steps: Steps[T]) -> T:
        return follow(steps, self.session, self.deadline)
