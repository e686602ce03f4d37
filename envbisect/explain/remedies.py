"""Times each candidate beside the two ends. Like the search, it is a procedure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal, get_args

from envbisect.experiment.driver import Steps, solve
from envbisect.experiment.evidence import Pair, interval_of
from envbisect.experiment.experiment import Experiment
from envbisect.experiment.sample import Sample, losses_agree
from envbisect.experiment.statistics import Estimate, Noise
from envbisect.explain.candidates import MOST_BUILDS, Candidate, Candidates
from envbisect.model.lock import Lock

BESIDE_THE_ENDS = 3  # candidates in one block
SCREEN_BLOCKS = 2
LEAST_BLOCKS = 3
MOST_PAIRS = 12  # for the one that fixed.yml will hold
SETTLING_BLOCKS = 9
WORTH_CONFIRMING = 0.25  # of the gap, as logarithms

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
    def is_a_fix(self) -> bool:
        return self.outcome in ("restores", "about restores")


class Remedies:
    def __init__(self, experiment: Experiment, ends: Pair, slowdown: Estimate, losses: Sequence[float | None]) -> None:
        """`losses` are those of the two ends."""
        self.experiment, self.ends, self.slowdown, self.losses = experiment, ends, slowdown, losses
        self.gap, self.criterion, self.screening = (
            slowdown.mean,
            experiment.criterion,
            experiment.seeking(slowdown.mean),
        )
        self._found: dict[Candidate, Remedy] = {}
        self._since: dict[Candidate, int] = {}  # where the fresh samples begin, for those that passed the screen

    @property
    def best_first(self) -> list[Remedy]:
        def rank(remedy: Remedy) -> tuple[float, ...]:
            is_setting, outcome = remedy.candidate.kind == "setting", _BEST_FIRST.index(remedy.outcome)
            if remedy.is_a_fix:
                return 0, is_setting, len(remedy.candidate.changes), outcome
            return outcome, remedy.to_old.mean if remedy.to_old else 0

        return sorted(self._found.values(), key=rank)

    @property
    def fix(self) -> Remedy | None:
        """The one with the fewest pins, of those that restore the speed. Else the closest, if it comes close."""
        return next((remedy for remedy in self._contenders() if remedy.is_a_fix or remedy.outcome == "helps"), None)

    def _contenders(self) -> list[Remedy]:
        pinned = (remedy for remedy in self.best_first if remedy.candidate.kind != "setting")
        return [r for r in pinned if r.is_a_fix or (r.to_old and r.to_old.mean < self.gap * WORTH_CONFIRMING)]

    def run(self, candidates: Candidates, slow: Sample, shares: Mapping[str, float]) -> Steps[None]:
        self.experiment.begin("other", "Trying remedies")
        yield from self._try(
            chain(
                candidates.pins(),
                islice(candidates.builds(shares), MOST_BUILDS),
                islice(candidates.releases(newest_first=True), 1),
                candidates.of_the_broken(slow) if self.experiment.protocol.plain else candidates.settings(slow),
            )
        )
        if any(r.candidate.kind == "release" and r.candidate.keys[0] in candidates.blamed for r in self._contenders()):
            yield from self._try(islice(candidates.releases(newest_first=False), 1))
        yield from self._settle_the_fix()
        if not (self.fix and self.fix.is_a_fix):
            yield from self._try([candidates.undoing()])
            yield from self._settle_the_fix()

    def _try(self, candidates: Iterable[Candidate]) -> Steps[None]:
        known, untried = {self.ends.slow, *(candidate.lock for candidate in self._found)}, []
        for candidate in (yield from solve(lambda: list(candidates))):
            if candidate.lock == self.ends.fast and candidate.lock not in known:  # nothing else differs
                self._found[candidate] = Remedy(candidate, "restores", Estimate(0.0, 0.0, 0.0, 0), self.slowdown)
            elif candidate.lock not in known:
                untried.append(candidate)
            known.add(candidate.lock)
        self.experiment.names |= {candidate.lock.id: candidate.name for candidate in untried}
        for _ in range(SCREEN_BLOCKS):
            yield from self._time(self.screening, [c for c in untried if self._is_unclear(c)], [self.ends.slow])
        self._found |= {candidate: self._judge(candidate) for candidate in untried}
        promising = [c for c in untried if self._found[c].outcome == "not settled"]
        self._since |= dict.fromkeys(promising, self.experiment.blocks)
        for _ in range(LEAST_BLOCKS):
            yield from self._time(self.experiment, promising, self.ends)
            self._found |= {candidate: self._judge(candidate) for candidate in promising}

    def _settle_the_fix(self) -> Steps[None]:
        """More samples for the likeliest fix, and for the next one if that falls behind."""
        for _ in range(SETTLING_BLOCKS):
            open_ones = (r for r in self._contenders() if r.to_old and r.to_old.low < self.criterion.log_threshold)
            best = next(open_ones, None)
            if best is None or best.outcome == "restores" or (best.to_old and best.to_old.pairs >= MOST_PAIRS):
                return
            beside = [self.ends.slow] * (best.outcome == "not settled")
            yield from self.experiment.run([self.ends.fast, best.candidate.lock, *beside], repeats=True)
            self._found[best.candidate] = self._judge(best.candidate)

    def _time(self, experiment: Experiment, candidates: Sequence[Candidate], beside: Sequence[Lock]) -> Steps[None]:
        locks = [c.lock for c in candidates if not self.experiment.evidence.is_broken(c.lock)]
        for start in range(0, len(locks), BESIDE_THE_ENDS):
            yield from experiment.run([*beside, *locks[start : start + BESIDE_THE_ENDS]], repeats=True)

    def _is_unclear(self, candidate: Candidate) -> bool:
        gain = self.screening.lenient(Pair(candidate.lock, self.ends.slow))
        return not gain.pairs or (-self.gap / 2 < gain.mean < self.gap / 2 and not gain.at_most)

    def _judge(self, candidate: Candidate) -> Remedy:
        experiment, lock = self.experiment, candidate.lock
        if experiment.evidence.is_broken(lock):
            return Remedy(
                candidate,
                "fails",
                problem=(experiment.evidence.failures(lock)[0].problem or "no result").splitlines()[0],
            )
        own = experiment.evidence.first(lock).seen
        if self.losses and own.python and not any(losses_agree(own.loss, loss) for loss in self.losses):
            return Remedy(candidate, "changes the result")
        if candidate not in self._since:
            gain = self.screening.lenient(Pair(lock, self.ends.slow))
            is_promising = gain.mean >= max(self.criterion.margin, self.gap * WORTH_CONFIRMING)
            return Remedy(candidate, "not settled" if is_promising else "little or no gain", gain=gain)
        since = self._since[candidate]
        to_old = experiment.strict(Pair(self.ends.fast, lock), Noise(), since)
        gain = interval_of(
            experiment.differences(Pair(lock, self.ends.slow), since), 1 - self.criterion.confidence, Noise()
        )
        outcome: Relief = "not settled"
        if to_old.answer == "same":
            outcome = "restores"
        elif self.criterion.judge(gain) == "worse":
            outcome = "about restores" if to_old.estimate.mean < self.criterion.log_threshold else "helps"
        elif gain.high < max(self.criterion.log_threshold, self.gap * WORTH_CONFIRMING):
            outcome = "little or no gain"
        return Remedy(candidate, outcome, to_old.estimate, gain)
