"""Which processes fail the way that new does. One that fails in any other way says nothing."""

from collections.abc import Iterable, Iterator, Sequence

from envbisect.experiment.sample import Sample
from envbisect.experiment.symptom import Failure


class Failures:
    def __init__(
        self, old: Sequence[Sample], new: Sequence[Sample], others: Sequence[Sequence[Sample]], pattern: str
    ) -> None:
        self.pattern, self._old, self._new = pattern, old, new
        self._logged = _distinct(f for s in old if s.outcome == "ok" for f in s.seen.failures if f.kind == "exception")
        self._most_skipped = max((sample.seen.skipped_tests or 0 for sample in (*old, *new)), default=0)
        self.of_old, of_new = (_distinct(f for sample in side for f in self.of(sample)) for side in (old, new))
        seen = [failure for failure in of_new if (failure.kind == "pattern") == bool(pattern)]
        gains = [self._rate(new, failure) - self._rate(old, failure, by_name=True) for failure in seen]
        steady = [failure for failure, gain in zip(seen, gains, strict=True) if gain == 1]
        # A test that fails only at times would make a hybrid look like another culprit.
        self.sought = [f for f in steady if all(self._rate(own, f) in (0, 1) for own in others)] or steady[:1]
        if not steady and max(gains, default=0) > 0:
            self.sought = [seen[gains.index(max(gains))]]
        self.tests_aside = {f.name for f in (*self.of_old, *seen) if f.kind == "test"} - {f.name for f in self.sought}

    def of(self, sample: Sample) -> Sequence[Failure]:
        found = sample.seen.failures
        if not found or found[0].kind != "exception":
            return found
        return () if sample.outcome == "ok" else found[1:] if any(map(found[0].is_like, self._logged)) else found[:1]

    def _rate(self, samples: Sequence[Sample], failure: Failure, by_name: bool = False) -> float:
        def is_it(other: Failure) -> bool:
            return other.name == failure.name if by_name and failure.kind == "test" else failure.is_like(other)

        return sum(any(map(is_it, self.of(sample))) for sample in samples) / max(1, len(samples))

    def shown(self, sample: Sample) -> frozenset[int]:
        return frozenset(n for n, sought in enumerate(self.sought) if any(map(sought.is_like, self.of(sample))))

    def reservations(self) -> Iterator[str]:
        """Why new may fail all the same, if no failure is sought."""
        before, after = ([s.seen.failures for s in side if self.is_testable(s)] for side in (self._old, self._new))
        known = _distinct(failure for own in before for failure in own)
        if any(failure.kind == "pattern" for failure in known):
            yield "--match matches in old too. Give a pattern that only the failure has."
        elif other := [f for own in after for f in own if not (self.pattern or any(map(f.is_like, known)))]:
            yield f"Only new prints this. To bisect it, give a part of it as --match: {other[0].text}"
        if any(sample.seen.stops_at_a_failure for sample in self._new):
            yield "The tests stop at a failure that old has too, so the later ones never ran. Leave out -x."
        if self._most_skipped > max((sample.seen.skipped_tests or 0 for sample in self._old), default=0):
            yield "New skips more tests than old. To bisect that, give --match a pattern for the line that says so."

    def is_bad(self, sample: Sample) -> bool:
        return bool(self.shown(sample))

    def is_testable(self, sample: Sample) -> bool:
        if self.is_bad(sample):
            return True
        if (sample.seen.skipped_tests or 0) > self._most_skipped:  # the one that would fail may be among them
            return False
        return sample.outcome == "ok" or (bool(own := self.of(sample)) and all(map(self._is_of_no_account, own)))

    def _is_of_no_account(self, failure: Failure) -> bool:
        if failure.kind == "test":
            return failure.name in self.tests_aside
        return bool(self.pattern) and any(map(failure.is_like, self.of_old))

    def progress(self, before: Sample | None, after: Sample | None) -> float | None:
        """The share of the way from old to new that lies between two samples, or None if they are alike. None also
        stands for one that is as old."""
        first, second = (self.shown(sample) if sample else frozenset() for sample in (before, after))
        return None if first == second else (len(second) - len(first)) / len(self.sought)


def _distinct(failures: Iterable[Failure]) -> list[Failure]:
    found: list[Failure] = []
    for failure in dict.fromkeys(failures):
        found += [] if any(map(failure.is_like, found)) else [failure]
    return found
