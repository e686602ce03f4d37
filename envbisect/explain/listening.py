"""Which runs it takes to hear of the warnings that foretold a culprit's failures. None of them counts for a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from envbisect.experiment.sorting import Sorting
from envbisect.experiment.symptom import Failure
from envbisect.explain.bundle import Job
from envbisect.explain.forewarnings import Foretold, foretelling
from envbisect.measure.errands import Traced
from envbisect.model.lock import Lock
from envbisect.search.verdict import Culprit

_MORE_TESTS = 10.0  # seconds


@dataclass
class Listening:
    culprit: Culprit
    comparer: Sorting
    failures: Sequence[Failure]
    job: Job
    trace: Callable[[Lock, Job, float], Traced]  # for at most so many seconds, or 0

    def find(self, traced: Traced, also_in_old: bool) -> list[Foretold]:
        """`traced` is the job's run in the last good release."""
        old, good = self.comparer.ends.fast, self.culprit.causes[0].closest.pair.fast
        found, job, patience = self._foretold(good, traced), self.job, 0.0
        if not found and (wider := self._tests_behind()) is not None:
            job, patience = replace(job, tests=wider), _MORE_TESTS
            found = self._foretold(good, self.trace(good, job, patience))
        earlier = self._foretold(old, self.trace(old, job, patience)) if also_in_old and old != good else []
        return [*earlier, *(told for told in found if told.message not in {own.message for own in earlier})]

    def _tests_behind(self) -> list[str] | None:
        """An import fails before any test, and any of those behind it may be the one that warns."""
        names = {failure.name for failure in self.failures if failure.kind == "test"}
        of_old = (sample for sample in self.comparer.earlier if sample.lock == self.comparer.ends.fast.id)
        ran = {name for sample in of_old for name in sample.seen.tests}
        if not self.job.tests or (names and names <= ran):
            return None
        folders = tuple(f"{name}{sign}" for name in names for sign in ("::", "/"))
        return sorted(name for name in ran if not names or name in names or name.startswith(folders))

    def _foretold(self, lock: Lock, traced: Traced) -> list[Foretold]:
        cause = self.culprit.causes[0]
        failures = [(failure, self.comparer.traceback(cause.closest.pair.slow, failure)) for failure in self.failures]
        blamed, key = {own.change.key for own in self.culprit.packages}, cause.leader.change.key
        release = f"{key.name} {lock.packages[key].version}" if key in lock.packages else f"without {key.name}"
        in_old = lock == self.comparer.ends.fast
        return list(foretelling(traced.heard, failures, blamed, lambda: self._still_heard, release, in_old))

    @cached_property
    def _still_heard(self) -> set[str]:
        bad = self.culprit.causes[0].closest.pair.slow
        return {warning.message for warning in self.trace(bad, self.job, self.job.expected["hangs_after"]).heard}
