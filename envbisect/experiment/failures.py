"""Which processes fail the way that new does. One that fails in any other way says nothing."""

from collections.abc import Sequence

from envbisect.experiment.sample import Sample
from envbisect.experiment.symptom import Failure


class Failures:
    def __init__(
        self, old: Sequence[Sample], new: Sequence[Sample], others: Sequence[Sequence[Sample]], pattern: str
    ) -> None:
        self.pattern = pattern
        self.of_old = _distinct(old)
        seen = [failure for failure in _distinct(new) if (failure.kind == "pattern") == bool(pattern)]
        in_old = [_rate(old, failure, by_name=True) for failure in seen]
        gains = [_rate(new, failure) - before for failure, before in zip(seen, in_old, strict=True)]
        steady = [failure for failure, gain in zip(seen, gains, strict=True) if gain == 1]
        # A test that fails only at times would make a hybrid look like another culprit.
        self.sought = [f for f in steady if all(_rate(own, f) in (0, 1) for own in others)] or steady[:1]
        if not steady and max(gains, default=0) > 0:
            self.sought = [seen[gains.index(max(gains))]]
        self.tests_aside = {f.name for f in (*self.of_old, *seen) if f.kind == "test"} - {f.name for f in self.sought}

    def shown(self, sample: Sample) -> frozenset[int]:
        return frozenset(n for n, sought in enumerate(self.sought) if any(map(sought.is_like, sample.seen.failures)))

    def is_bad(self, sample: Sample) -> bool:
        return bool(self.shown(sample))

    def is_testable(self, sample: Sample) -> bool:
        if sample.outcome == "ok" or self.is_bad(sample):
            return True
        return bool(sample.seen.failures) and all(map(self._is_of_no_account, sample.seen.failures))

    def _is_of_no_account(self, failure: Failure) -> bool:
        if failure.kind == "test":
            return failure.name in self.tests_aside
        return bool(self.pattern) and any(map(failure.is_like, self.of_old))

    def progress(self, before: Sample | None, after: Sample | None) -> float | None:
        """The share of the way from old to new that lies between two samples, or None if they are alike. None also
        stands for one that is as old."""
        first, second = (self.shown(sample) if sample else frozenset() for sample in (before, after))
        return None if first == second else (len(second) - len(first)) / len(self.sought)


def _distinct(samples: Sequence[Sample]) -> list[Failure]:
    found: list[Failure] = []
    for failure in dict.fromkeys(failure for sample in samples for failure in sample.seen.failures):
        found += [] if any(map(failure.is_like, found)) else [failure]
    return found


def _rate(samples: Sequence[Sample], failure: Failure, by_name: bool = False) -> float:
    def is_it(other: Failure) -> bool:
        return other.name == failure.name if by_name and failure.kind == "test" else failure.is_like(other)

    return sum(any(map(is_it, sample.seen.failures)) for sample in samples) / max(1, len(samples))
