"""Times candidates beside the two ends, those that keep most of the upgrade first, until one is good enough. Like the
search, it is a procedure."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.criterion import WIDE, Criterion
from envbisect.experiment.driver import Steps, solve
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Sample, losses_agree
from envbisect.experiment.statistics import FEW_PAIRS, Estimate
from envbisect.explain.candidates import MOST_UNSOLVED, Candidate, Candidates, Choice, held_for
from envbisect.model.lock import Key
from envbisect.search.verdict import Culprit

BESIDE_THE_ENDS = 3  # candidates in one block
ENOUGH_PAIRS, MOST_PAIRS = 6, 12
MOST_RELEASES = 5  # that are timed, to find the nearest with the cure
NOTABLE_GAIN = 0.25  # of the gap, as logarithms
# A fix is good enough if it leaves at most this part of the added time, and at most this ratio to old.
LEFT_PART, LEFT_RATIO = 0.2, 1.6

Relief = Literal[
    "restores", "about restores", "helps", "not settled", "little or no gain", "changes the result", "fails"
]
_BEST_FIRST = get_args(Relief)


@dataclass(frozen=True)
class Remedy:
    candidate: Candidate
    outcome: Relief
    to_old: Estimate | None = None  # its time over the old environment's
    gain: Estimate | None = None  # the new environment's time over its own
    problem: str = ""

    @property
    def is_a_gain(self) -> bool:
        return self.outcome in ("restores", "about restores", "helps")

    @property
    def left(self) -> float:
        return self.to_old.mean if self.to_old else math.inf


def may_be_left(criterion: Criterion, slowdown: Estimate) -> float:
    """Of the gap, by a fix that is good enough."""
    left = math.log(min(LEFT_RATIO, 1 + LEFT_PART * math.expm1(slowdown.mean)))
    return max(criterion.log_threshold, 0.0 if criterion.symptom else left)


class Remedies:
    def __init__(
        self,
        comparer: Comparer,
        ends: Pair,
        slowdown: Estimate,
        losses: Sequence[float | None],
        has_time: Callable[[], bool],
        parts: Sequence[Estimate] = (),
    ) -> None:
        """`losses` are those of the two ends. `parts` are those of several culprits in the slowdown: beside the whole
        of it, a release that still has the smallest one's fault would look like a cure."""
        self.comparer, self.criterion = comparer, comparer.criterion
        self.ends, self.slowdown, self.gap = ends, slowdown, slowdown.mean
        self.smallest = min((slowdown, *parts), key=lambda own: own.mean)
        self.losses, self.has_time = losses, has_time
        self.is_sorted = not comparer.is_timed
        self.allowed = may_be_left(self.criterion, self.smallest)
        self.untried: list[str] = []  # for lack of time
        self._found: dict[Candidate, Remedy] = {}
        self._chosen: Remedy | None = None

    @property
    def best_first(self) -> list[Remedy]:
        fix = self.fix
        return sorted(self._found.values(), key=lambda r: (r != fix, _BEST_FIRST.index(r.outcome), r.left))

    @property
    def fix(self) -> Remedy | None:
        """The first that is good enough. Else the closest, if it comes close."""
        return self._chosen or next((remedy for remedy in self._close_ones() if remedy.is_a_gain), None)

    def _close_ones(self) -> list[Remedy]:
        close = (remedy for remedy in self._found.values() if remedy.left < self.gap * NOTABLE_GAIN)
        return sorted(close, key=lambda remedy: remedy.left)

    def cure(
        self,
        candidates: Candidates,
        held: Candidate,
        culprits: Sequence[Culprit],
        bad: Sample,
        shares: Mapping[str, float],
    ) -> Steps[Candidate]:
        """With another build or a later release in place of each pin, where that is good enough."""
        self.comparer.begin("other", "Looking for a fix")
        best = None
        for culprit in culprits:
            base, self._chosen = best.candidate if best else held, None
            if any((choice.kind, choice.key) == ("pin", held_for(culprit)) for choice in base.choices):
                yield from self._cure(candidates, base, culprit, bad, shares)
            best = self._chosen or best
        self._chosen = best
        return best.candidate if best else held

    def _cure(
        self, candidates: Candidates, base: Candidate, culprit: Culprit, bad: Sample, shares: Mapping[str, float]
    ) -> Steps[None]:
        others = base.without(held_for(culprit))
        if not self._found or self._may_try("other builds"):
            yield from self._try(lambda: candidates.builds(base, culprit, shares))
        if self._may_try("later releases"):
            yield from self._try_releases(candidates, others, culprit.causes[0].leader.change.key)
        if self.is_sorted and self._may_try("later releases of what fails"):
            yield from self._try(lambda: candidates.of_the_broken(others, bad))

    def fall_back(self, settings: Iterable[Candidate], going_back: Sequence[Callable[[], Candidate]]) -> Steps[None]:
        """For a slowdown that has no cure."""
        if self._may_try("settings"):
            yield from self._try(lambda: settings)
        for make in going_back:
            if not self._chosen:
                yield from self._settle((yield from self._look([(yield from solve(make))])))
        if not self.fix:
            yield from self._settle([remedy.candidate for remedy in self._close_ones()[:1]])

    def confirm(self, written: Candidate) -> Steps[Remedy | None]:
        """The fix as the user's files would give it, if that is one too."""
        yield from self._try(lambda: [written])
        good = (remedy for remedy in (self.fix, *self._close_ones()) if remedy and remedy.is_a_gain)
        return next((replace(own, candidate=written) for own in good if own.candidate.lock == written.lock), None)

    def _may_try(self, what: str) -> bool:
        if self._chosen or self.has_time():
            return not self._chosen
        self.untried += [] if what in self.untried else [what]
        return False

    def _try(self, make: Callable[[], Iterable[Candidate]]) -> Steps[None]:
        yield from self._settle((yield from self._look((yield from solve(lambda: list(make()))))))

    def _try_releases(self, candidates: Candidates, others: Sequence[Choice], key: Key) -> Steps[None]:
        """The newest release, and if that has the cure, a bisection for the nearest that has."""
        later, timed, unsolved = (yield from solve(partial(candidates.later, key))), 0, 0
        cured: list[Candidate] = []
        while later and timed < MOST_RELEASES and unsolved < MOST_UNSOLVED and (not timed or self.has_time()):
            at = (len(later) - 1) // 2 if cured else len(later) - 1
            if candidate := (yield from solve(partial(candidates.release, others, later[at]))):
                timed += 1
                if (yield from self._look([candidate])):
                    cured, later = [candidate, *cured], later[:at]
                    continue
            unsolved += candidate is None
            is_still_slow = candidate in self._found and self._found[candidate].to_old
            later = later[at + 1 :] if is_still_slow else later[:at] + later[at + 1 :]
        yield from self._settle(cured)

    def _look(self, candidates: Sequence[Candidate]) -> Steps[list[Candidate]]:
        """Those that may be good enough, after one look or two."""
        known, fresh = {self.ends.slow, *(candidate.lock for candidate in self._found)}, []
        for candidate in candidates:
            fresh += [candidate] * (candidate.lock not in known)
            known.add(candidate.lock)
        self.comparer.names |= {c.lock.id: c.name for c in fresh if c.lock != self.ends.fast}
        self._found |= {candidate: self._judge(candidate) for candidate in fresh if candidate.lock == self.ends.fast}
        unclear = [candidate for candidate in fresh if candidate.lock != self.ends.fast]
        for _ in range(1 if self.smallest.mean >= WIDE else 2):
            for start in range(0, len(unclear), BESIDE_THE_ENDS):
                yield from self._time(unclear[start : start + BESIDE_THE_ENDS])
            unclear = [c for c in unclear if self._found[c].to_old and not self._is_hopeful(self._found[c])]
        return [candidate for candidate in fresh if self._is_hopeful(self._found[candidate])]

    def _is_hopeful(self, remedy: Remedy) -> bool:
        return remedy.left < (self.allowed + self.smallest.mean) / 2 or remedy.left < self.allowed

    def _settle(self, candidates: Sequence[Candidate]) -> Steps[None]:
        """More samples for one at a time: once it is good enough, the others cannot change the advice."""
        for candidate in candidates:
            for _ in range(MOST_PAIRS):
                if self._is_open(self._found[candidate]):
                    yield from self._time([candidate])
            if (remedy := self._found[candidate]).is_a_gain and remedy.left < self.allowed:
                self._chosen = remedy
                return

    def _is_open(self, remedy: Remedy) -> bool:
        to_old = remedy.to_old
        if to_old is None or remedy.outcome == "restores" or to_old.pairs >= MOST_PAIRS:
            return False
        if not self._is_hopeful(remedy):
            return False
        if not remedy.is_a_gain or self.is_sorted:
            return True
        may_be_good_enough = to_old.low < self.allowed <= to_old.mean and to_old.pairs < ENOUGH_PAIRS
        return may_be_good_enough or to_old.mean < self.allowed < self.smallest.mean <= to_old.high

    def _time(self, candidates: Sequence[Candidate]) -> Steps[None]:
        yield from self.comparer.run([*self.ends, *(candidate.lock for candidate in candidates)], repeats=True)
        self._found |= {candidate: self._judge(candidate) for candidate in candidates}

    def _judge(self, candidate: Candidate) -> Remedy:
        comparer, lock, criterion = self.comparer, candidate.lock, self.criterion
        if lock == self.ends.fast:  # nothing else differs
            return Remedy(candidate, "restores", Estimate(0.0, 0.0, 0.0, 0), self.slowdown)
        if comparer.evidence.is_broken(lock):
            problem = comparer.evidence.failures(lock)[0].problem or "no result"
            return Remedy(candidate, "fails", problem=problem.splitlines()[0])
        own = comparer.evidence.first(lock).seen
        if self.losses and own.python and not any(losses_agree(own.loss, loss) for loss in self.losses):
            return Remedy(candidate, "changes the result")
        pairs = Pair(self.ends.fast, lock), Pair(lock, self.ends.slow)
        to_old, gain = map(comparer.lenient, pairs)
        is_enough = self.is_sorted or to_old.pairs >= FEW_PAIRS
        answer = comparer.strict(pairs[0]).answer if self.is_sorted else is_enough and criterion.judge(to_old)
        outcome: Relief = "not settled"
        if answer == "same":
            outcome = "restores"
        elif gain.mean < max(criterion.margin, self.gap * NOTABLE_GAIN):
            outcome = "little or no gain"
        elif is_enough and criterion.judge(gain) == "worse":
            outcome = "about restores" if to_old.mean < criterion.log_threshold else "helps"
        return Remedy(candidate, outcome, to_old, gain)
