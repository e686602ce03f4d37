"""Compares locks by a ratio, from paired processes that are all timed in one way."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from envbisect.experiment.calibration import Calibration
from envbisect.experiment.comparer import Attempt, Comparer
from envbisect.experiment.criterion import MINOR, WIDE, Comparison, Criterion
from envbisect.experiment.doubts import is_pointless
from envbisect.experiment.driver import Say, Steps
from envbisect.experiment.evidence import Difference, Evidence, Pair, interval_of
from envbisect.experiment.protocol import Block, Turns
from envbisect.experiment.references import RESOLUTION, Finding, References, Watched
from envbisect.experiment.statistics import FEW_PAIRS, Estimate, Noise, pairs_needed
from envbisect.model.changes import changes_between
from envbisect.model.lock import Lock

SCREEN_ERROR_RATE = 0.01  # beside a culprit, where a false lead costs a whole search
SCREEN_PAIRS = 18
SOME_PAIRS = 12  # after which it is clear whether more could decide
# "No slowdown" is the dearest verdict, so the ends get more pairs than other comparisons if their processes are quick.
ENDS_PAIRS, ENDS_SECONDS = 256, 1800
ASSUMED_DEVIATION = 0.05  # counts as one sample, so that the first few cannot make the noise look tiny
PAIRS_A_BLOCK = 5  # of references


class Timing(Comparer):
    def __init__(self, criterion: Criterion, name: Callable[[Lock], str] = lambda _: "boundary") -> None:
        super().__init__(criterion, Evidence(criterion.metric), Turns(), name)
        self._foreseen: dict[Pair, int] = {}
        self._needs_pairs = False  # to steer by
        self._known = Noise()  # from before its own samples

    def afresh(self) -> "Timing":
        """With the same calibration and none of the samples, for a question that those would bias."""
        other = Timing(self.criterion)
        other.calibration, other.names, other._known = self.calibration, dict(self.names), self.noise()
        other.evidence.fit_together = self.evidence.fit_together
        return other

    def meet(self, locks: Sequence[Lock]) -> Steps[None]:
        yield from self.run(locks, inspect=True, repeats=True)
        self.calibration = Calibration.cheapest(self.references(locks))

    def settle(self, ends: Sequence[Pair], attempt: Attempt, forget: Callable[[], None] = lambda: None) -> Steps[None]:
        """The ends are checked early, since a new calibration voids all samples. With all of them, they are again."""
        while not ((yield from self._holds(ends)) and (yield from self._holds((yield from attempt())))):
            forget()
            self._foreseen.clear()
            self.stage = "ends"
            yield Say(f"  {self.calibration.why} Now timing each process {self.calibration.description}.")

    def _holds(self, pairs: Sequence[Pair]) -> Steps[bool]:
        """Whether the references agree with how these were timed. If not, the calibration is replaced."""
        self.begin(self.stage, "Checking the timing")
        # Two locks that are both slower than a third may be called equal, and that takes the whole watch.
        are_rivals = len(pairs) > 1 and len({pair.fast for pair in pairs}) == 1
        while wanted := {pair: found for pair in pairs if (found := self._finding(pair, are_rivals)) != "agrees"}:
            pair, found = min(wanted.items(), key=lambda item: item[1] != "differs")
            if found == "differs":
                self.calibration = self.calibration.following(self.references(pair), self.lenient(pair).mean)
                return False
            if found == "more pairs":
                yield from self.run(pair, repeats=True)
            elif found == "a full reference" or self.references(pair).full:
                row = [pair, *(other for other in wanted if other != pair and are_rivals)]
                parts = (row[start : start + PAIRS_A_BLOCK] for start in range(0, len(row), PAIRS_A_BLOCK))
                yield from self.watch(*(list(dict.fromkeys(chain(*part))) for part in parts))
            else:
                yield from self.watch(pair, is_full=False)
        return True

    def _finding(self, pair: Pair, needs_full: bool) -> Finding:
        references, timed, is_worse = self.references(pair), self.lenient(pair), self.seems_worse(pair)
        is_moot = self.first_broken(pair) or timed.at_least or timed.at_most or is_pointless(self, pair)
        if is_moot or self.calibration.is_plain or not references.apply or references.have_failed:
            return "agrees"
        if not timed.pairs:
            return "more pairs"
        return references.judge(self.protocol, timed, is_worse, needs_full or not is_worse)

    def references(self, locks: Sequence[Lock]) -> References:
        return References(self.evidence, self.criterion, locks)

    def watch(self, *groups: Sequence[Lock], is_full: bool = True) -> Steps[None]:
        """A block of references for each."""
        plans, together = [self.references(locks).plan(is_full) for locks in groups], self.evidence.fit_together
        blocks = [
            Block(tuple(own[::-1] if plan.matched else own), plan, False, together, True, self.calibration.step_limit)
            for own, plan in zip(groups, plans, strict=True)
        ]
        for index, plan in enumerate(plans):
            detail = f": each runs unpaused for up to {plan.seconds:g} s"
            yield from self.take(blocks[index], detail, blocks[index + 1 :])

    def watched(self, locks: Sequence[Lock]) -> Watched | None:
        return self.references(locks).watched(self.protocol)

    def seems_worse(self, pair: Pair) -> bool:
        """Before it is proven, a gap of several times the noise is likely enough to be one. So is a wide one that
        exceeds the noise at all: more references could not make up for too few pairs."""
        found, criterion = self.lenient(pair), self.criterion
        margin = min(2 * found.deviation, max(found.deviation, RESOLUTION))
        return found.mean > criterion.log_threshold + margin or criterion.judge(found) == "worse"

    def are_one_program(self, ends: Pair) -> Steps[bool]:
        """If neither end opens a file that differs, the timing only has to show no sign against that."""
        if not all(change.old and change.new for change in changes_between(*ends).values()):
            return False  # a package can be looked for without opening a file of it

        def is_untouched() -> bool:
            samples = (sample for lock in ends for sample in self.evidence.samples[lock.id])
            return all(s.seen.untouched and s.outcome == "ok" for s in samples)

        threshold = self.criterion.log_threshold
        while is_untouched() and not (self.seems_worse(ends) or is_pointless(self, ends)):
            found = self.lenient(ends)
            if found.pairs >= 2 * FEW_PAIRS:
                break
            allowed = threshold + 2 * found.deviation / math.sqrt(found.pairs or 1)
            is_enough, references = found.pairs >= FEW_PAIRS and found.mean < allowed, self.references(ends)
            if (is_enough or found.mean < threshold) and references.apply and not references.full:
                yield from self.watch(ends)
                references = self.references(ends)
            ratios = list(map(references.ratio_of, references.all))
            if is_enough or (ratios and max(found.mean, *ratios) < threshold):
                return is_untouched() and all(ratio < RESOLUTION for ratio in ratios)
            yield from self.run(ends, repeats=True)
        return False

    def compare_ends(self, ends: Pair, until_likely: bool = False) -> Steps[Comparison]:
        """One pair may start a search. A verdict takes two, since a process can be lucky for all its life."""
        while not is_pointless(self, ends):
            if until_likely and self.criterion.judge(likely := self.lenient(ends)) == "worse":
                return Comparison(ends, likely, "worse")
            comparison = self.strict(ends)
            if self.first_broken(ends) or (comparison.estimate.pairs > 1 and not self._is_worth_sampling(comparison)):
                return comparison
            yield from self.run(ends, repeats=True)
        return Comparison(ends, self.strict(ends).estimate, "undecided")

    def run(
        self,
        locks: Iterable[Lock],
        inspect: bool = False,
        detail: str = "",
        repeats: bool = False,
        ahead: Sequence[Sequence[Lock]] = (),
    ) -> Steps[None]:
        """One block. A lock that fails is tried again alone; one that has never worked, until that cannot be chance."""
        evidence, is_of_the_ends = self.evidence, self.stage == "ends"

        def block(locks: Iterable[Lock], repeats: bool = False) -> Block:
            terms = inspect, evidence.fit_together, is_of_the_ends, self.calibration.step_limit, repeats
            return Block(tuple(dict.fromkeys(locks)), self.protocol, *terms)

        samples = yield from self.take(first := block(locks, repeats), detail, [block(own, repeats) for own in ahead])
        doubtful = {sample.lock for sample in samples if evidence.fails_only_in_company(sample)}
        for lock in first.locks:
            if lock.id in doubtful:
                yield from self.take(block([lock]), detail)
            while evidence.may_be_unlucky(lock, FEW_PAIRS if is_of_the_ends else 0):  # giving an end up ends the run
                yield from self.take(block([lock]), detail)
        if doubtful and evidence.excuse_crowding():
            yield Say("The processes fail beside each other and work alone, so they now run one after the other.")

    def steer(self, ends: Pair, locks: Sequence[Lock], detail: str = "") -> Steps[None]:
        """A wide gap shows through the drift, so a lock may run alone. That ends with the first that is then neither
        as old nor as new."""
        if not self._shows_alone(ends) or any(map(self.evidence.is_measured, locks)):
            yield from self.run([ends.fast, *locks], detail=detail)
            return
        yield from self.run(locks, detail=detail)
        gap = self.lenient(ends).mean
        if any(min(abs(level), abs(level - gap)) > gap / 3 for lock in locks for level in self.levels(ends, lock)):
            self._needs_pairs = True

    def _shows_alone(self, ends: Pair) -> bool:
        return not self._needs_pairs and self.lenient(ends).mean >= WIDE

    def levels(self, ends: Pair, lock: Lock) -> list[float]:
        paired = [found.value for found in self.differences(Pair(ends.fast, lock))]
        if paired or not self._shows_alone(ends):
            return paired
        before, after = (self.evidence.costs(own, self.protocol) for own in (ends.fast, lock))
        return [cost - statistics.fmean(before) for cost in after] if before else []

    @property
    def deviation(self) -> float:
        noise = self.noise()
        return math.sqrt((noise.degrees * noise.variance + ASSUMED_DEVIATION**2) / (noise.degrees + 1))

    def differences(self, pair: Pair, since: int = 0) -> list[Difference]:
        return self.evidence.differences(pair, self.protocol, since)

    def noise(self, apart_from: Pair | None = None) -> Noise:
        pooled, own = self.evidence.noise(self.protocol), len(self.differences(apart_from)) if apart_from else 1
        return max(
            self._known, Noise(pooled.variance, max(0, pooled.degrees - max(0, own - 1))), key=lambda n: n.degrees
        )

    def typical(self, lock: Lock) -> float | None:
        return self.evidence.typical(lock, self.protocol)

    def lenient(self, pair: Pair, error_rate: float | None = None) -> Estimate:
        return interval_of(self.differences(pair), error_rate or 1 - self.criterion.confidence, self.noise(pair))

    def screen(self, pair: Pair, at_least: float = 0.0) -> Steps[bool]:
        criterion, least = self.criterion, max(self.criterion.log_threshold, at_least)
        while pair.fast != pair.slow and not self.first_broken(pair):
            estimate = self.lenient(pair)
            cautious = self.lenient(pair, SCREEN_ERROR_RATE) if at_least else estimate
            if criterion.judge(cautious) == "worse" and estimate.mean >= at_least:
                return True
            if estimate.high < least or estimate.at_most:
                return False
            if estimate.pairs and not estimate.at_least and self._has_had_its_chance(estimate, at_least):
                return False
            yield from self.run(pair, repeats=True)
        return False

    def _has_had_its_chance(self, estimate: Estimate, at_least: float) -> bool:
        """The nearer an estimate is to one that would pass with all the pairs allowed, the more of them it gets."""
        least = max(self.criterion.log_threshold, at_least)
        if estimate.pairs < FEW_PAIRS:
            return estimate.mean + max(self.deviation, ASSUMED_DEVIATION) / estimate.pairs < least
        passing = max(least, self.criterion.margin + 2 * estimate.deviation / math.sqrt(SCREEN_PAIRS))
        most = SCREEN_PAIRS * (MINOR / max(MINOR, at_least)) ** 2  # beside a large culprit, only a large one matters
        return bool(estimate.pairs >= most * min(1, max(0, estimate.mean / passing)) ** 1.5)

    def strict(self, pair: Pair, since: int = 0, expected: float = 0.0) -> Comparison:
        return self.criterion.compare(pair, self.differences(pair, since), self.noise(pair), expected)

    def foresee(self, pair: Pair) -> None:
        if not self.differences(pair):
            self._foreseen[pair] = self.blocks

    def decide(
        self, pairs: Sequence[Pair], expected: float, beside: Sequence[Lock] = (), most: int = 0, minor: float = 0.0
    ) -> Steps[list[Comparison]]:
        """On fresh samples: those that chose a suspect are biased in its favour, and each serves only once."""
        since = {pair: self._foreseen.pop(pair, self.blocks) for pair in dict.fromkeys(pairs)}
        decided: dict[Pair, Comparison] = {}
        while True:
            current = {pair: decided.get(pair) or self.strict(pair, since[pair], expected) for pair in pairs}
            decided |= {pair: c for pair, c in current.items() if not self._is_worth_sampling(c, expected)}
            done = max(len(self.differences(pair, since[pair])) for pair in pairs)
            is_minor = minor and done > FEW_PAIRS and all(c.estimate.mean < minor for c in current.values())
            if len(decided) == len(current) or self.first_broken(*pairs) or is_minor or 0 < most <= done:
                self._needs_pairs |= any(found.answer != "worse" for found in current.values())
                return [current[pair] for pair in pairs]
            locks = [lock for pair in pairs if pair not in decided for lock in pair]
            yield from self.run([*locks, *(beside if done < FEW_PAIRS else ())], repeats=True)

    def try_to_clear(self, pair: Pair) -> Steps[None]:
        criterion = self.criterion
        while self._is_worth_sampling(found := self.strict(pair)):
            estimate = found.estimate
            deviation = estimate.deviation if estimate.pairs >= FEW_PAIRS else self.deviation
            mean = estimate.mean if estimate.pairs >= FEW_PAIRS else 0.0
            needed = pairs_needed(deviation, criterion.log_threshold - mean, criterion.confidence)
            if estimate.pairs >= SOME_PAIRS or (needed or math.inf) > SOME_PAIRS:
                return
            yield from self.run(pair, repeats=True)

    def _most_pairs(self, pair: Pair) -> float:
        most, timed = self.criterion.max_pairs, [self.evidence.timed(end, self.protocol) for end in pair]
        if self.stage != "ends" or not all(timed):
            return most
        seconds = sum(statistics.median(sample.seconds for sample in samples) for samples in timed)
        return max(most, min(ENDS_PAIRS, ENDS_SECONDS / seconds)) if seconds else most

    def _is_worth_sampling(self, comparison: Comparison, expected: float = 0.0) -> bool:
        estimate, most = comparison.estimate, self._most_pairs(comparison.pair)
        if comparison.answer != "undecided" or self.first_broken(comparison.pair) or estimate.pairs >= most:
            return False
        if estimate.at_most:
            return False  # the fast side timed out, which no more samples will undo
        if estimate.pairs < SOME_PAIRS or most == math.inf:
            return True
        standard_errors = 2 if self.stage == "ends" else 1  # giving up on the ends leaves no answer at all
        hope = standard_errors * estimate.deviation / math.sqrt(estimate.pairs)
        needed = self.criterion.pairs_to_settle(estimate, expected, hope)
        return needed is not None and needed <= most
