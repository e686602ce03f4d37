"""From the culprits held back to the fix that keeps most of the upgrade."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from envbisect.experiment.driver import Steps, solve
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.statistics import Estimate
from envbisect.explain.notes import Notes
from envbisect.explain.remedies import Remedies, Remedy
from envbisect.explain.rounds import Round, Rounds
from envbisect.model.lock import Lock


class Fixing:
    """`run` is the procedure. `fix` and `tried` can be asked at any time."""

    def __init__(self, rounds: Rounds, has_time: Callable[[], bool], notes: Notes) -> None:
        self.rounds, self.candidates, self.has_time, self.notes = rounds, rounds.candidates, has_time, notes
        self._remedies: list[Remedies] = []
        self._rejected: set[Lock] = set()  # cures for one symptom in which the whole workload does not pass
        self._timed: Remedy | None = None

    @property
    def fix(self) -> Remedy | None:
        first, outcome = self.rounds.all[0], self.rounds.outcome
        if self.rounds.is_timed or outcome is None:
            return self._timed
        if outcome.passes:
            return Remedy(outcome.candidate, "restores")
        is_no_better = any(level >= 1 for level in first.comparer.levels(first.search.ends, outcome.candidate.lock))
        return None if is_no_better else Remedy(outcome.candidate, "helps")

    @property
    def tried(self) -> list[Remedy]:
        fix, others = self.fix, [self._as_run(remedy) for own in self._remedies for remedy in own.best_first]
        return [fix, *(own for own in others if own.candidate.lock != fix.candidate.lock)] if fix else others

    def _as_run(self, remedy: Remedy) -> Remedy:
        """A remedy has only met the symptom of its own round."""
        if remedy.candidate.lock in self._rejected:
            return Remedy(remedy.candidate, "fails", problem="that symptom is gone, and the workload does not pass")
        return remedy if self.rounds.is_timed or not remedy.is_a_gain else replace(remedy, outcome="helps")

    @property
    def untried(self) -> list[str]:
        """For lack of time."""
        return list(dict.fromkeys(what for remedies in self._remedies for what in remedies.untried))

    def run(self, shares: Mapping[str, float]) -> Steps[None]:
        """`shares` are those of the packages in new's time."""
        yield from self._for_a_slowdown(shares) if self.rounds.is_timed else self._for_a_symptom()

    def _for_a_slowdown(self, shares: Mapping[str, float]) -> Steps[None]:
        rounds, candidates, first = self.rounds, self.candidates, self.rounds.all[0]
        if rounds.outcome is None:
            return
        held, ends = rounds.outcome.candidate, list(map(first.search.comparer.evidence.first, first.search.ends))
        culprits = [culprit for own in rounds.all for culprit in own.verdict.culprits]
        parts = [culprit.estimate for culprit in culprits] if len(culprits) > 1 else []
        remedies = self._for(first, [sample.seen.loss for sample in ends if sample.seen.python], parts)
        yield from remedies.cure(candidates, held, culprits, ends[1], shares)
        going_back = [lambda: held, lambda: candidates.undoing(held, first.verdict.learned)]
        yield from remedies.fall_back(candidates.settings(first.begins.choices, ends[1]), going_back)
        if fix := remedies.fix:
            self._timed = yield from remedies.confirm((yield from solve(partial(rounds.as_written, fix.candidate))))
            if not self._timed:
                self.notes.add(f"{fix.candidate.name} is a fix, and what your files would give with it is none.")

    def _for_a_symptom(self) -> Steps[None]:
        rounds = self.rounds
        yield from rounds.loosen()
        if not (rounds.outcome and rounds.outcome.passes):
            return
        best = held = rounds.outcome.candidate
        for own in list(rounds.all):
            assert isinstance(own.comparer, Sorting)
            bad = own.comparer.evidence.bad_sample(own.search.ends.slow)
            for culprit in own.verdict.culprits if bad else ():
                assert bad
                cured = yield from self._for(own, []).cure(self.candidates, best, [culprit], bad, {})
                if cured != best and (yield from rounds.is_free(cured)) and (yield from rounds.test(cured)):
                    best = rounds.outcome.candidate
                elif cured != best:
                    self._rejected.add(cured.lock)
        if best != held:
            yield from rounds.loosen()

    def _for(self, own: Round, losses: list[float | None], parts: Sequence[Estimate] = ()) -> Remedies:
        ends, slowdown = own.search.ends, own.verdict.slowdown
        self._remedies.append(Remedies(own.comparer, ends, slowdown, losses, self.has_time, parts))
        return self._remedies[-1]
