"""Which processes fail the way that new does. One that fails in any other way says nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from envbisect.errors import listing
from envbisect.experiment.sample import Sample
from envbisect.experiment.symptom import Failure


class _Known:
    """Distinct failures, filed by name, since a suite may have thousands."""

    def __init__(self, failures: Iterable[Failure]) -> None:
        self.all: list[Failure] = []
        self._by_name: defaultdict[tuple[str, str], list[Failure]] = defaultdict(list)
        for failure in dict.fromkeys(failures):
            if failure not in self:
                self.all.append(failure)
                self._by_name[failure.kind, failure.name].append(failure)

    def __contains__(self, failure: Failure) -> bool:
        return any(map(failure.is_like, self._by_name.get((failure.kind, failure.name), ())))

    def has_test(self, failure: Failure) -> bool:
        """Whatever it fails for."""
        return failure.kind == "test" and (failure.kind, failure.name) in self._by_name


class Failures:
    def __init__(
        self,
        old: Sequence[Sample],
        new: Sequence[Sample],
        others: Sequence[Sequence[Sample]],
        pattern: str,
        excuses_flakes: bool = False,
    ) -> None:
        """If it `excuses_flakes`, a test that fails at times on both sides is left aside, at whatever rates."""
        self.pattern, self._old, self._new = pattern, old, new
        self._known: dict[int, tuple[Sample, _Known]] = {}  # by the sample's id, which holding it keeps its own
        self._logged = _Known(f for s in old if s.outcome == "ok" for f in s.seen.failures if f.kind == "exception")
        self._failing_in_old = {f.name for sample in old for f in sample.seen.failures if f.kind == "test"}
        self._old_statuses = {f.name for sample in old for f in sample.seen.beside_tests[-1:]}
        self._most_skipped = max((sample.seen.skipped_tests or 0 for sample in (*old, *new)), default=0)
        self._of_old, of_new = (_Known(f for sample in side for f in self.of(sample)) for side in (old, new))
        seen = [failure for failure in of_new.all if (failure.kind == "pattern") == bool(pattern)]
        self.flaky = _flaky(old, new) if excuses_flakes else set()
        seen = [failure for failure in seen if failure.name not in self.flaky]
        gains = [self._rate(new, failure) - self._rate(old, failure, by_name=True) for failure in seen]
        steady = [failure for failure, gain in zip(seen, gains, strict=True) if gain == 1]
        # A test that fails only at times would make a hybrid look like another culprit.
        self.sought = [f for f in steady if all(self._rate(own, f) in (0, 1) for own in others)] or steady[:1]
        if not steady and max(gains, default=0) > 0:
            self.sought = [seen[gains.index(max(gains))]]
        sought = {failure.name for failure in self.sought}
        self.tests_aside = {f.name for f in (*self._of_old.all, *seen) if f.kind == "test"} - sought | self.flaky
        self._must_run = sought & _always_passed(old)

    def of(self, sample: Sample) -> Sequence[Failure]:
        found, beside = sample.seen.failures, sample.seen.beside_tests
        # Tests that fail in old too explain only the status that old ends with.
        if beside and beside[-1].name not in self._old_statuses and all(f.name in self._failing_in_old for f in found):
            return (*found, beside[0])
        if not found or found[0].kind != "exception":
            return found
        return () if sample.outcome == "ok" else found[1:] if found[0] in self._logged else found[:1]

    def _in(self, sample: Sample) -> _Known:
        if id(sample) not in self._known:
            self._known[id(sample)] = sample, _Known(self.of(sample))
        return self._known[id(sample)][1]

    def _rate(self, samples: Sequence[Sample], failure: Failure, by_name: bool = False) -> float:
        having = [own for own in map(self._in, samples) if failure in own or (by_name and own.has_test(failure))]
        return len(having) / max(1, len(samples))

    def shown(self, sample: Sample) -> frozenset[int]:
        own = self._in(sample)
        return frozenset(n for n, sought in enumerate(self.sought) if sought in own)

    def reservations(self, excused: Collection[str] = ()) -> Iterator[str]:
        """Why new may fail all the same, if no failure is sought. The `excused` tests and files need not run."""
        before, after = ([s.seen.failures for s in side if self.is_testable(s)] for side in (self._old, self._new))
        known = _Known(failure for own in before for failure in own)
        if any(failure.kind == "pattern" for failure in known.all):
            yield "--match matches in old too. Give a pattern that only the failure has."
        elif other := [f for own in after for f in own if not (self.pattern or f in known or f.name in self.flaky)]:
            yield f"Only new prints this. To bisect it, give a part of it as --match: {other[0].text}"
        if self.runs_no_test:
            yield f"No test passes in old, so nothing was learned. {' '.join(self._old[0].problem.split())}".strip()
        if any(sample.seen.stops_at_a_failure for sample in self._new):
            yield (
                "The tests stop at a failure that old has too, so the later ones never ran. Leave out -x, or add "
                "--continue-on-collection-errors."
            )
        not_run = self._lost_tests()
        if lost := [name for name in not_run if not (name in excused or name.partition("::")[0] in excused)]:
            yield (
                f"These tests pass in old, and new does not run them: {listing(lost, 3)}. To bisect that, give --match "
                "a pattern for the line that says so."
            )
        elif not (not_run or excused) and self._most_skipped > max(
            (sample.seen.skipped_tests or 0 for sample in self._old), default=0
        ):
            yield "New skips more tests than old. To bisect that, give --match a pattern for the line that says so."

    @property
    def runs_no_test(self) -> bool:
        return all(sample.seen.passed_tests == 0 for sample in self._old)

    def _lost_tests(self) -> list[str]:
        """A test's parameters may hold a version or an address, so it is enough that it ran with any."""
        told = [item for sample in self._new for item in sample.seen.tests.items()]
        ran = {name.partition("[")[0] for name, outcome in told if outcome in ("passed", "failed")}
        return sorted(name for name in _always_passed(self._old) if name.partition("[")[0] not in ran)

    def is_bad(self, sample: Sample) -> bool:
        return bool(self.shown(sample))

    def is_testable(self, sample: Sample) -> bool:
        if self.is_bad(sample):
            return True
        if self._must_run:
            has_run_them = all(sample.seen.tests.get(name) == "passed" for name in self._must_run)
        else:  # the one that would fail may be among the skipped
            has_run_them = (sample.seen.skipped_tests or 0) <= self._most_skipped
        is_clean = sample.outcome == "ok" or (bool(own := self.of(sample)) and all(map(self._is_of_no_account, own)))
        return has_run_them and is_clean

    def _is_of_no_account(self, failure: Failure) -> bool:
        if failure.kind == "test":
            return failure.name in self.tests_aside
        return bool(self.pattern) and failure in self._of_old

    def progress(self, before: Sample | None, after: Sample | None) -> float | None:
        """The share of the way from old to new that lies between two samples, or None if they are alike. None also
        stands for one that is as old."""
        first, second = (self.shown(sample) if sample else frozenset() for sample in (before, after))
        return None if first == second else (len(second) - len(first)) / len(self.sought)


def _flaky(old: Sequence[Sample], new: Sequence[Sample]) -> set[str]:
    """Tests that have both failed and passed in new, where they do so in old too, with any of their parameters."""

    def unsteady(samples: Sequence[Sample]) -> set[str]:
        told = {item for sample in samples for item in sample.seen.tests.items()}
        return {name for name, outcome in told if outcome == "failed" and (name, "passed") in told}

    in_old = {name.partition("[")[0] for name in unsteady(old)}
    return {name for name in unsteady(new) if name.partition("[")[0] in in_old}


def _always_passed(samples: Sequence[Sample]) -> set[str]:
    passed = [{name for name, outcome in s.seen.tests.items() if outcome == "passed"} for s in samples if s.seen.tests]
    return set.intersection(*passed) if passed else set()
