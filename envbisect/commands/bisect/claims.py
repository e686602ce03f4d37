"""The last word before an answer is printed: whatever the locks that ran do not bear out is taken back.

The searches are built so that none of this should happen. But they decide on the samples of the moment, and the answer
is read beside all of them.
"""

from collections.abc import Iterator
from dataclasses import replace

from envbisect.experiment.comparer import Comparer
from envbisect.experiment.criterion import Answer, Comparison
from envbisect.experiment.doubts import Doubt
from envbisect.experiment.evidence import Pair
from envbisect.experiment.protocol import Turns
from envbisect.experiment.references import References
from envbisect.explain.run import Explanation
from envbisect.model.changes import Change, changes_between
from envbisect.model.lock import Lock
from envbisect.search.culprits import Culprits
from envbisect.search.midpoints.listed import lies_within
from envbisect.search.search import Search
from envbisect.search.verdict import Cause, Culprit, Verdict


class Claims:
    def __init__(self, search: Search) -> None:
        self.comparer, self.ends, self.prior = search.comparer, search.ends, search.prior
        self.is_finished = search.is_finished

    def verdict(self, verdict: Verdict) -> Verdict:
        if self.ends.fast != self.ends.slow and (verdict.kind == "no-slowdown" or verdict.slowdown_is_proven):
            claimed: Answer = "worse" if verdict.slowdown_is_proven else "same"
            if not _bears_out(self.comparer, self.ends, claimed):
                text = "Later runs of the two environments contradict the earlier ones. Try again with --fresh."
                return verdict.doubted([Doubt(text, "any verdict")])
        if verdict.culprits and self._awaits_a_plain_run(self.ends) and self._has_timed_a_warm_up():
            text = "The search ended before its suspects had run uninterrupted, and one may only warm up for longer."
            return verdict.doubted([Doubt(text, "any verdict")])
        return self._with_sound_boundaries(self._with_sound_proofs(verdict))

    def explanation(self, explanation: Explanation, verdict: Verdict) -> Explanation:
        if (fix := explanation.fix) is None:
            return explanation
        if verdict.culprits and self._cures(explanation.comparer, fix.candidate.lock, fix.outcome == "restores"):
            return explanation
        explanation.notes.add(f"Later runs do not bear out the fix that was found, {fix.candidate.name}.")
        return replace(explanation, fix=None, has_fixed_file=False, has_fixed_files=False)

    def _cures(self, comparer: Comparer, lock: Lock, is_wholly: bool) -> bool:
        old, new = self.ends
        if lock == old:
            return True
        is_as_old = _bears_out(comparer, Pair(old, lock), "same")
        return _bears_out(comparer, Pair(lock, new), "worse") and (is_as_old or not is_wholly)

    def _awaits_a_plain_run(self, pair: Pair) -> bool:
        """A search ends by holding its proofs against plain runs. Until then, only the two ends have been."""
        is_a_shortcut = self.comparer.is_timed and not self.comparer.calibration.is_plain
        return is_a_shortcut and not self.is_finished and self._references(pair).apply

    def _has_timed_a_warm_up(self) -> bool:
        protocol = self.comparer.protocol
        return isinstance(protocol, Turns) and self._references(self.ends).warm_up > protocol.warm_up

    def _references(self, pair: Pair) -> References:
        return References(self.comparer.evidence, self.comparer.criterion, pair)

    def _with_sound_proofs(self, verdict: Verdict) -> Verdict:
        """A culprit without one is a suspect."""
        proven = tuple(culprit for culprit in verdict.culprits if all(map(self._is_proven, culprit.causes)))
        if not (others := [culprit for culprit in verdict.culprits if culprit not in proven]):
            return verdict
        suspects = (*(blamed.change for culprit in others for blamed in culprit.packages), *verdict.suspects)
        kind = verdict.kind if proven else "inconclusive"
        verdict = replace(verdict, kind=kind, culprits=proven, suspects=suspects, unexplained=None)
        return verdict.doubted(Doubt(f"Later runs do not bear out the proof against {_name(c)}.") for c in others)

    def _is_proven(self, cause: Cause) -> bool:
        return all(self._is_a_proof(way, cause) for way in (cause.near_old, cause.near_new))

    def _is_a_proof(self, way: Comparison, cause: Cause) -> bool:
        """Its row says "the old" and "the new" of packages, so its locks may hold no others."""
        old, new = self.ends
        is_of_the_ends = all(lock == old.taking(changes_between(old, lock), new) for lock in way.pair)
        return is_of_the_ends and self._is_shown(way) and cause.leader.change.key in changes_between(*way.pair)

    def _is_shown(self, comparison: Comparison) -> bool:
        return comparison.answer == "worse" and _bears_out(self.comparer, comparison.pair, "worse")

    def _with_sound_boundaries(self, verdict: Verdict) -> Verdict:
        """A group that has a faulty one is named whole, as it was proven."""
        faults = {
            cause.near_old.pair: Doubt(f"{cause.leader.change.key} is not narrowed down, since {fault}.")
            for culprit in verdict.culprits
            for cause in culprit.causes
            for fault in self._faults(cause)
        }
        widening, culprits = Culprits(self.comparer, self.ends, self.prior, ()), []
        for culprit in verdict.culprits:
            is_sound = not any(cause.near_old.pair in faults for cause in culprit.causes)
            if (kept := culprit if is_sound else widening.unnarrowed(culprit)) not in culprits:
                culprits.append(kept)
        return replace(verdict, culprits=tuple(culprits)).doubted(faults.values())

    def _faults(self, cause: Cause) -> Iterator[str]:
        leader = cause.leader
        if (leader.change.old and not leader.last_fast) or (leader.change.new and not leader.first_slow):
            yield "one of the closest pair lacks it, unlike the two environments"
        if (at := leader.first_slow) and at != leader.change.new and self._awaits_a_plain_run(cause.closest.pair):
            yield f"the search ended before {at.version}, which seems to be the one, ran uninterrupted"
        steps = [(blamed, cause.closest) for family in cause.families for blamed in family] + [*cause.further_steps]
        for blamed, comparison in steps:
            whole, (fast, slow) = blamed.change, (blamed.last_fast, blamed.first_slow)
            if not self._is_shown(comparison):
                yield "later runs do not bear out the closest pair"
            if changes_between(*comparison.pair).get(whole.key) != Change(whole.key, fast, slow):
                yield f"the closest pair has other releases of {whole.key} than were noted"
            if not (lies_within(fast, whole) and lies_within(slow, replace(whole, old=fast))):
                yield f"the closest pair has a release of {whole.key} that is not between the two environments'"


def _bears_out(comparer: Comparer, pair: Pair, claimed: Answer) -> bool:
    """Whether both ran, and all their samples together do not say the opposite."""
    if not all(map(comparer.evidence.is_measured, pair)):
        return False
    return comparer.criterion.judge(comparer.lenient(pair)) in (claimed, "undecided")


def _name(culprit: Culprit) -> str:
    return " with ".join(str(cause.leader.change.key) for cause in culprit.causes)
