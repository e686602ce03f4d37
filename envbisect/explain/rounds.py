"""One break hides the next. So the culprits are held back, and the search begins again, until the workload passes.

Each later round is a search from old to new with the culprits so far held. The one that finds nothing is the test of
the fix.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from envbisect.errors import RunError, Unavailable
from envbisect.experiment.comparer import Comparer
from envbisect.experiment.driver import Say, Steps, solve
from envbisect.experiment.evidence import Pair
from envbisect.experiment.failures import Failures
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.timing import Timing
from envbisect.explain.candidates import MOST_UNSOLVED, Candidate, Candidates, Choice
from envbisect.explain.cases import Subject
from envbisect.explain.remedies import may_be_left
from envbisect.model.lock import Lock
from envbisect.model.needs import Implication
from envbisect.search.search import Search
from envbisect.search.verdict import Verdict

MOST_ROUNDS = 20


@dataclass
class Round:
    search: Search
    begins: Candidate  # what is held in its new end
    comparer: Comparer  # for what follows its verdict
    verdict: Verdict


@dataclass(frozen=True)
class Outcome:
    """Of the latest candidate that was run for all symptoms."""

    candidate: Candidate
    passes: bool
    search: Search | None = None  # that has run it. None for a slowdown that is gone, and for old itself.
    problem: str = ""  # why it could not be compared with old


class Rounds:
    def __init__(
        self,
        first: Search,
        verdict: Verdict,
        given: Candidate,
        candidates: Candidates,
        judge: Callable[[Search], Verdict],
        as_written: Callable[[Candidate], Candidate],
    ) -> None:
        """`given` is the first search's new end. `as_written` has the lock that the user's files would give."""
        self.candidates, self.judge, self.as_written = candidates, judge, as_written
        self.old, self.is_timed = first.ends.fast, first.comparer.is_timed
        self.all = [_round(first, given, verdict)]
        self.outcome: Outcome | None = None  # one that passes gives way only to another that does
        self.searches: list[Search] = []  # after the first
        self._tried: dict[Lock, Outcome] = {}
        self._loosened: set[Lock] = set()
        self._running: tuple[Search, Candidate] | None = None

    @property
    def subjects(self) -> list[Subject]:
        return [Subject(found, own.search, own.comparer) for own in self.all for found in own.verdict.culprits]

    def run(self) -> Steps[None]:
        if self.all[0].verdict.culprits:
            yield from self._go_on((yield from self._holding(self.all[0])))
        # What says nothing either way cannot be searched. Old's releases are known to go with their companions.
        if self.outcome and not self.outcome.passes and self.all[-1].verdict.culprits:
            needs = [need for own in self.all for need in own.verdict.learned]
            yield from self._go_on((yield from solve(partial(self.candidates.undoing, self.outcome.candidate, needs))))

    def _go_on(self, candidate: Candidate) -> Steps[None]:
        while len(self.all) < MOST_ROUNDS:
            known = len(self.all)
            yield from self.test(candidate, searches=True)
            if not any(added.verdict.culprits for added in self.all[known:]):
                return
            candidate = yield from self._holding(self.all[-1])

    def _holding(self, last: Round) -> Steps[Candidate]:
        verdict = last.verdict
        # Between two groups, what looks like a need may be the next failure.
        groups = [{b.change.key for b in culprit.packages} for culprit in verdict.culprits]
        ties: Sequence[Implication] = [need for need in verdict.learned if any(set(need) <= own for own in groups)]
        return (yield from solve(lambda: self.candidates.holding(last.begins.choices, verdict.culprits, ties)))

    def test(self, candidate: Candidate, searches: bool = False) -> Steps[bool]:
        """Whether the whole workload passes in it. If not, and it `searches`, that is a new round."""
        if not self.is_timed:  # a slowdown's fix is yet to be chosen
            candidate = yield from solve(lambda: self.as_written(candidate))
        if candidate.lock not in self._tried:
            self._tried[candidate.lock] = yield from self._test(candidate, searches)
        outcome = replace(self._tried[candidate.lock], candidate=candidate)
        if outcome.passes or not (self.outcome and self.outcome.passes):
            self.outcome = outcome
        return outcome.passes

    def _test(self, candidate: Candidate, searches: bool) -> Steps[Outcome]:
        first, lock = self.all[0], candidate.lock
        if lock == self.old:
            return Outcome(candidate, passes=True)
        if lock in (known.search.ends.slow for known in self.all):
            return Outcome(candidate, passes=False)
        first.comparer.names.setdefault(lock.id, candidate.name)
        first.comparer.begin("other", f"Trying {candidate.name}")
        if self.is_timed:
            left = may_be_left(first.comparer.criterion, first.verdict.slowdown)
            if not (yield from first.comparer.screen(Pair(self.old, lock), left)):
                return Outcome(candidate, passes=not first.comparer.evidence.is_broken(lock))
        else:
            yield from first.comparer.run([lock], inspect=True)  # so that it also serves as the next round's first
            for known in self.all:
                yield from known.comparer.decide([Pair(lock, known.search.ends.slow)], 0.0)
        # One clean run says little if a symptom that was found before comes only at times, and is still there.
        search = first.search.onward(lock, is_brief=not self._has_a_symptom(lock), ends_only=not searches)
        search.comparer.names[lock.id] = candidate.name
        self.searches.append(search)
        self._running = (search, candidate) if searches else None
        yield Say(f"Going on with {', '.join(candidate.changes)}.")
        try:
            yield from search.run()
        except Unavailable:
            raise
        except RunError as error:
            self._running = None
            return Outcome(candidate, passes=False, problem=error.cause)
        self.take_stock()
        return Outcome(candidate, _passes(search, first.search), search)

    def take_stock(self) -> None:
        """The latest search becomes a round if it has shown a symptom, also if it was cut short."""
        for own in self.all:
            if isinstance(own.comparer, Sorting):
                own.comparer.catch_up()
        if self._running:
            (search, candidate), self._running = self._running, None
            comparer = search.comparer
            if comparer.lenient(search.ends).mean > 0 and comparer.strict(search.ends).answer != "same":
                self.all.append(_round(search, candidate, self.judge(search)))

    def loosen(self) -> Steps[None]:
        """Until no package that is held can take its next release. A boundary was found next to old, among other
        packages, and a pin of a later round may have made an earlier one needless."""
        while self.outcome and self.outcome.passes:
            looser = base = self.outcome.candidate
            unexplained: list[Candidate] = []
            for held in base.choices:
                if held.kind == "pin" and held not in self.all[0].begins.choices:
                    looser = yield from self._furthest(looser, held, unexplained)
            fresh = (own for own in (looser, *unexplained) if own is not base and own.lock not in self._loosened)
            if (candidate := next(fresh, None)) is None:
                return
            self._loosened.add(candidate.lock)
            yield from self._go_on(candidate)

    def _furthest(self, base: Candidate, held: Choice, unexplained: list[Candidate]) -> Steps[Candidate]:
        """Its next release comes first, since that mostly has the fault. If it fails in a way that no round has met,
        it joins the `unexplained`: the fault may be of a package that it lets go."""
        steps, best, unsolved = [*(yield from solve(partial(self.candidates.onward, base, held))), ()], base, 0
        while steps and unsolved < MOST_UNSOLVED:
            at = 0 if best is base else len(steps) // 2
            if (found := (yield from solve(partial(self.candidates.moving, base, held, steps[at])))) is None:
                steps, unsolved = steps[:at] + steps[at + 1 :], unsolved + 1
            elif (yield from self.is_free(found)):
                steps, best = steps[at + 1 :], found
            else:
                steps = steps[:at]
                if best is base and self.all[0].comparer.may_hide_another and not self._has_a_symptom(found.lock):
                    unexplained.append(found)
        return best

    def is_free(self, candidate: Candidate) -> Steps[bool]:
        """Of the symptom of each round."""
        for own in self.all:
            yield from self._run(own.comparer, candidate)
            if self._has_a_symptom(candidate.lock):
                return False
        return all(own.comparer.levels(own.search.ends, candidate.lock) == [0.0] for own in self.all)

    def _has_a_symptom(self, lock: Lock) -> bool:
        return any(level > 0 for own in self.all for level in own.comparer.levels(own.search.ends, lock))

    def _run(self, comparer: Comparer, candidate: Candidate) -> Steps[None]:
        comparer.names.setdefault(candidate.lock.id, candidate.name)
        comparer.begin("other", f"Trying {candidate.name}")
        yield from comparer.screen(Pair(self.old, candidate.lock))


def _round(search: Search, begins: Candidate, verdict: Verdict) -> Round:
    """What has been sorted stays so. Times that have chosen a culprit would bias those of its fix."""
    comparer = search.comparer
    return Round(search, begins, comparer.afresh() if isinstance(comparer, Timing) else comparer, verdict)


def _passes(search: Search, first: Search) -> bool:
    """As an all-clear would. But a test that the upgrade itself skips is not held against its fix."""
    comparer = search.comparer
    if not (search.is_finished and comparer.strict(search.ends).answer == "same"):
        return False
    if isinstance(comparer, Sorting) and isinstance(reading := comparer.evidence.reading, Failures):
        told = (
            item for sample in first.comparer.evidence.samples[first.ends.slow.id] for item in sample.seen.tests.items()
        )
        skipped = {name for name, outcome in told if outcome in ("skipped", "xfailed")}
        return not any(reading.reservations(excused=skipped))
    return search.verdict().kind == "no-slowdown"
