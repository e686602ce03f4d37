"""Compares locks by sorting them into good and bad, for a failure or a different output.

The chance in a symptom that comes only at times is dealt with here, by running each lock until it is settled. What
the search then reads is exact.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from envbisect.experiment.calibration import Calibration
from envbisect.experiment.comparer import Attempt, Comparer
from envbisect.experiment.criterion import Answer, Comparison, Criterion
from envbisect.experiment.driver import Say, Steps
from envbisect.experiment.evidence import Evidence, Pair
from envbisect.experiment.failures import Failures
from envbisect.experiment.outputs import Outputs, Parting
from envbisect.experiment.protocol import Block, Untimed
from envbisect.experiment.rates import Tally, chance_if_alike, log_odds
from envbisect.experiment.reach import choose_reach
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import Estimate
from envbisect.experiment.symptom import Failure, Output, Symptom
from envbisect.model.changes import changes_between
from envbisect.model.lock import Lock
from envbisect.probe.clock.sitecustomize import ANNOUNCEMENT

TO_STEER, TO_STEER_BY_CHANCE = 3.5, 4.5  # log odds
CLAIMS = 20  # share the error rate: a boundary rests on one good lock, and a search meets many
MOST_RUNS, MOST_OF_AN_END = 100, 64
TRIES, TRIES_TO_CONFIRM = 2, 4  # of a lock that fails in another way
OF_THE_CODE = ("NameError", "SyntaxError")  # failures that no second try would mend
LEAST_RUNS, WHERE_OUTPUT_VARIES = (3, 3), (6, 4)  # of old and of new
FOR_A_RATE = 24  # runs of each end: a few unlucky ones would make a bad lock's good runs look convincing
AMONG_OTHER_FAILURES = 8  # runs of new, to tell which is its own
RAREST, TRYING_SECONDS = 0.25, 600  # a symptom is sought down to this rate, for so long
JUMPS = (61.7, 123.4)  # seconds: enough to move a figure in minutes, and no round number of any unit
TELLING = 40  # characters of changed values. Two unrelated changes may well agree on fewer, such as True.
LEAST_STEP = 0.5  # that two unlike locks are apart; the two ends are 1


def _is_no_chance(failure: Sample) -> bool:
    return failure.seen.built is False or any(own.name in OF_THE_CODE for own in failure.seen.failures)


def _results(sample: Sample) -> Output:
    output = sample.seen.output
    return {name: kept for name, lines in output.items() if (kept := [own for own in lines if ANNOUNCEMENT not in own])}


class Sorted(Evidence):
    """A failure is a sample that says nothing. Samples compare across blocks."""

    def __init__(self, criterion: Criterion, symptom: Symptom, ends: Pair, is_brief: bool = False) -> None:
        super().__init__(criterion.metric)
        self.symptom, self.ends, self.is_brief = symptom, ends, is_brief
        changes = changes_between(*(lock.contents for lock in ends)).values()
        self.skewed: list[Sample] = []  # runs of old whose clock jumps
        self.passed_over: set[str] = set()  # locks whose other failure counts as being free of the sought one
        self._versions = [(c.key.name, c.old.version, c.new.version) for c in changes if c.old and c.new]

    def add(self, block: list[Sample]) -> None:
        is_skewed = isinstance(protocol := block[0].protocol, Untimed) and protocol.jump
        for sample in block:
            self.samples[sample.lock].append(sample)
            (self.skewed if is_skewed else self._attempts[sample.lock]).append(sample)
        self.blocks.append(block)
        is_of_an_end = any(sample.lock in (lock.id for lock in self.ends) for sample in block)
        self._forget(and_the_reading=is_of_an_end or self.symptom.find == "failure")

    def count_only(self, samples: Sequence[Sample]) -> None:
        self._attempts.clear()
        for sample in samples:
            self._attempts[sample.lock].append(sample)
        self._forget(and_the_reading=True)

    def pass_over(self, lock: Lock) -> None:
        self.passed_over.add(lock.id)
        self._forget(and_the_reading=False)

    def _forget(self, and_the_reading: bool) -> None:
        for known in ("tallies", "odds", "reading") if and_the_reading else ("tallies", "odds"):
            vars(self).pop(known, None)

    def _tells(self, sample: Sample) -> bool:
        return sample.lock in self.passed_over or self.reading.is_testable(sample)

    @cached_property
    def reading(self) -> Failures | Outputs:
        old, new = map(self.attempts, self.ends)
        if self.symptom.find == "failure":
            return Failures(old, new, list(self._attempts.values()), self.symptom.pattern, self.is_brief)
        return Outputs(old, new, self.skewed, self._versions, self.symptom)

    @property
    def all_attempts(self) -> list[Sample]:
        return [sample for own in self._attempts.values() for sample in own]

    @property
    def is_new_the_later(self) -> bool:
        old, new = (self.attempts(lock)[-1].block for lock in self.ends)
        return new > old

    def failures(self, lock: Lock) -> list[Sample]:
        return [sample for sample in self.attempts(lock) if not self._tells(sample)]

    def first(self, lock: Lock) -> Sample:
        """That says something, if any does."""
        return next(filter(self.reading.is_testable, self.attempts(lock)), self.attempts(lock)[0])

    def bad_sample(self, lock: Lock) -> Sample | None:
        told = filter(self.reading.is_testable, self.attempts(lock))
        return next(filter(self.reading.is_bad, told), None)

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        told = {key: list(map(self.reading.is_bad, filter(self._tells, own))) for key, own in self._attempts.items()}
        return {key: Tally(sum(own), len(own) - sum(own)) for key, own in told.items()}

    def tally(self, lock: Lock) -> Tally:
        return self.tallies.get(lock.id, Tally())

    @property
    def is_by_chance(self) -> bool:
        return any(all(tally) for tally in self.tallies.values())

    @cached_property
    def odds(self) -> dict[str, float]:
        """That each lock is bad, as logarithms: first by the ends' rates, then by those of all that seem clear."""
        odds = ends = {self.ends.fast.id: -math.inf, self.ends.slow.id: math.inf}
        for _ in range(2):
            bad, good = (
                {key for key in odds if sign * odds[key] > TO_STEER and key in self.tallies} for sign in (1, -1)
            )
            pools = {
                key: [Tally.of(self.tallies[k] for k in pool - {key}) for pool in (bad, good)] for key in self.tallies
            }
            odds = {key: log_odds(own, *pools[key]) for key, own in self.tallies.items()} | ends
        return odds


class Sorting(Comparer):
    evidence: Sorted

    def __init__(
        self,
        criterion: Criterion,
        symptom: Symptom,
        ends: Pair,
        name: Callable[[Lock], str],
        earlier: list[Sample] | None = None,
        is_brief: bool = False,
    ) -> None:
        """The `earlier` samples of the same workload are used up before anything runs, and its own join them. If it
        `is_brief`, one clean run of new is an all-clear, and no rates of flaky tests are compared."""
        first = Untimed(symptom.steps, 0 if symptom.steps else criterion.watch)
        super().__init__(criterion, Sorted(criterion, symptom, ends, is_brief), first, name)
        self.symptom, self.ends, self.is_brief, self._at_once = symptom, ends, is_brief, False
        self.earlier, self._used = [] if earlier is None else earlier, set[int]()

    def take(self, block: Block, detail: str = "", ahead: Sequence[Block] = ()) -> Steps[list[Sample]]:
        known = {lock: sample for lock in block.locks if (sample := self._inherit(lock, block))}
        if known:
            self._name_all(known)
            self.evidence.add(list(known.values()))
        rest = tuple(lock for lock in block.locks if lock not in known)
        fresh = (yield from super().take(replace(block, locks=rest), detail, ahead)) if rest else []
        self.earlier += fresh
        self._used.update(map(id, (*known.values(), *fresh)))
        return [*known.values(), *fresh]

    def judge(self, sample: Sample) -> str:
        """Once the ends have shown what to look for."""
        is_known = self.symptom.find == "difference" and self.stage != "ends" and self.evidence.reading.sought
        if not (is_known and self.evidence.reading.is_testable(sample)):
            return ""
        return "bad" if self.evidence.reading.is_bad(sample) else "good"

    def catch_up(self) -> None:
        """With what other searches have run since, of the locks that this one has met."""
        for sample in self.earlier:
            if sample.lock in self.locks and sample.protocol == self.protocol and id(sample) not in self._used:
                self._used.add(id(sample))
                self.evidence.add([sample])

    def _inherit(self, lock: Lock, block: Block) -> Sample | None:
        own = (sample for sample in self.earlier if sample.lock == lock.id and id(sample) not in self._used)
        return next((s for s in own if s.protocol == block.protocol and (s.inspected or not block.inspect)), None)

    def meet(self, locks: Sequence[Lock]) -> Steps[None]:
        """The first block, how far each process goes after it, and whether the ends differ."""

        def run(protocol: Untimed, only_old: bool = False, limit: float | None = None) -> Steps[list[Sample]]:
            own = tuple(locks[:1] if only_old else locks)
            yield from self.take(Block(own, protocol, inspect=True, together=False, step_limit=limit))
            return [self.evidence.samples[lock.id][-1] for lock in own]

        protocol, samples = yield from choose_reach(self.symptom, self.criterion.watch, run)
        self.calibration = Calibration(protocol)
        self.evidence.count_only(samples)
        yield from self.compare_ends(self.ends)
        if protocol.tests and not self.evidence.tally(self.ends.slow).bad:
            # They had failed by chance, and say nothing of the other tests.
            self.calibration = Calibration(whole := replace(protocol, tests=()))
            self.evidence.count_only([s for block in self.evidence.blocks for s in block if s.protocol == whole])
            yield from self.compare_ends(self.ends)

    def settle(self, ends: Sequence[Pair], attempt: Attempt, forget: Callable[[], None]) -> Steps[None]:
        """A lock that contradicts itself puts all that one run has settled in doubt."""
        was_by_chance = self.evidence.is_by_chance
        yield from attempt()
        if self.evidence.is_by_chance != was_by_chance:
            forget()
            yield Say("What was found so far does not hold, so the search starts again.")
            yield from attempt()

    def compare_ends(self, ends: Pair, until_likely: bool = False) -> Steps[Comparison]:
        yield from self._sort([], to_confirm=False)
        samples = [sample for lock in ends for sample in self.evidence.attempts(lock)]
        self._at_once = not (self.evidence.is_by_chance or any(sample.seen.device == "cuda" for sample in samples))
        return self.strict(ends)

    def _about_the_ends(self) -> tuple[Answer, list[Lock]]:
        """The answer, and the ends that have to run again before it holds."""
        evidence, error_rate = self.evidence, (1 - self.criterion.confidence) / 5
        if wanted := [lock for lock in self.ends if self._needs_a_try(lock, to_confirm=True)]:
            return "undecided", wanted
        if self.first_broken(self.ends):
            return "undecided", []
        old, new = map(evidence.tally, self.ends)
        varies = isinstance(evidence.reading, Outputs) and evidence.reading.varying
        least = WHERE_OUTPUT_VARIES if varies else (LEAST_RUNS[0] - self._repeats_with_a_jump(), LEAST_RUNS[1])
        least = (least[0], AMONG_OTHER_FAILURES) if evidence.failures(self.ends.slow) else least
        least = (FOR_A_RATE, FOR_A_RATE) if evidence.is_by_chance else least
        is_long = sum(sample.seconds for sample in evidence.attempts(self.ends.slow)) > TRYING_SECONDS
        is_a_part = isinstance(self.protocol, Untimed) and bool(self.protocol.tests)
        if (is_a_part and not new.bad) or (self.is_brief and evidence.is_by_chance and is_long):
            return "undecided", []
        is_futile = isinstance(evidence.reading, Failures) and evidence.reading.runs_no_test
        if not new.bad and (self.is_brief or is_futile):
            least = WHERE_OUTPUT_VARIES if varies else (1, 1)
        elif not new.bad:
            least = least[0], least[1] if is_long else math.ceil(math.log(error_rate, 1 - RAREST))
        if wanted := [lock for lock, own, runs in zip(self.ends, (old, new), least, strict=True) if own.runs < runs]:
            return "undecided", wanted
        if not new.bad:
            # A date may only have moved on since old ran.
            is_stale = isinstance(evidence.reading, Outputs) and evidence.reading.unsure and evidence.is_new_the_later
            return ("undecided", [self.ends.fast]) if is_stale else ("same", [])
        if not evidence.is_by_chance or chance_if_alike(old, new) < error_rate:
            return "worse", []
        return "undecided", list(self.ends) if new.runs < MOST_OF_AN_END else []

    def _needs_a_try(self, lock: Lock, to_confirm: bool) -> bool:
        failures, tries = self.evidence.failures(lock), TRIES_TO_CONFIRM if to_confirm else TRIES
        is_hopeless = len(failures) >= tries or any(map(_is_no_chance, failures))
        # Without its packages, old is no use, and so neither is new.
        of_an_end = (*failures, *self.evidence.failures(self.ends.fast)) if failures and lock in self.ends else ()
        is_hopeless |= any(sample.seen.lacks == "package" for sample in of_an_end)
        return not self.evidence.tally(lock).runs and not is_hopeless

    def _is_settled(self, lock: Lock, to_confirm: bool = False) -> bool:
        evidence, runs = self.evidence, self.evidence.tally(lock).runs
        least = TO_STEER_BY_CHANCE if evidence.is_by_chance else TO_STEER
        least = max(least, math.log(CLAIMS / (1 - self.criterion.confidence))) if to_confirm else least
        return runs > to_confirm and abs(evidence.odds[lock.id]) >= least

    def _is_spent(self, lock: Lock) -> bool:
        return len(self.evidence.attempts(lock)) >= MOST_RUNS

    def _is_open(self, lock: Lock, to_confirm: bool) -> bool:
        is_broken = self.evidence.is_broken(lock) and not self._needs_a_try(lock, to_confirm)
        return not (is_broken or self._is_spent(lock) or self._is_settled(lock, to_confirm))

    def run(self, locks: Iterable[Lock], inspect: bool = False, detail: str = "", repeats: bool = False) -> Steps[None]:
        """Until each is settled well enough to steer by. Asked again, until each is confirmed."""
        asked, evidence = list(dict.fromkeys(locks)), self.evidence
        to_confirm = not any(self._is_open(lock, False) for lock in asked)
        if unseen := [lock for lock in asked if inspect and not any(s.inspected for s in evidence.attempts(lock))]:
            yield from self._take(unseen, detail, inspect)
        yield from self._sort(asked, to_confirm, detail)

    def _sort(self, locks: Sequence[Lock], to_confirm: bool, detail: str = "") -> Steps[None]:
        # A lock that contradicts itself puts the ends' rates in doubt too.
        while True:
            if jump := self._next_jump():
                assert isinstance(self.protocol, Untimed)
                yield from self.take(Block((self.ends.fast,), replace(self.protocol, jump=jump)), detail)
            elif wanted := self._about_the_ends()[1] or [lock for lock in locks if self._is_open(lock, to_confirm)]:
                yield from self._take(dict.fromkeys(wanted), detail)
            else:
                return

    def _next_jump(self) -> float:
        """Of old's clock, if something that differs may be a time. What varies anyway shows in old's repeats first."""
        reading, skewed = self.evidence.reading, self.evidence.skewed
        is_due = JUMPS[len(skewed) :] and self.evidence.tally(self.ends.fast).runs + 1 >= LEAST_RUNS[0]
        return JUMPS[len(skewed)] if is_due and isinstance(reading, Outputs) and reading.needs_a_skewed_run else 0.0

    def _repeats_with_a_jump(self) -> int:
        """One that puts out all that old does is a repeat like any other."""
        first = self.evidence.first(self.ends.fast)
        alike = [own for own in self.evidence.skewed[:1] if own.outcome == "ok" and _results(own) == _results(first)]
        return len(alike)

    def _take(self, locks: Iterable[Lock], detail: str = "", inspect: bool = False) -> Steps[None]:
        yield from self.take(Block(tuple(locks), self.protocol, inspect, self._at_once), detail)

    def steer(self, ends: Pair, locks: Sequence[Lock], detail: str = "") -> Steps[None]:
        yield from self.run([ends.fast, *locks], detail=detail)

    def screen(self, pair: Pair, at_least: float = 0.0) -> Steps[bool]:
        if pair.fast == pair.slow or self.first_broken(pair):
            return False
        yield from self._sort(pair, to_confirm=False)
        return (self._step(pair) or 0.0) >= max(at_least, LEAST_STEP)

    def decide(
        self, pairs: Sequence[Pair], expected: float, beside: Sequence[Lock] = (), most: int = 0, minor: float = 0.0
    ) -> Steps[list[Comparison]]:
        for to_confirm in (False, True):
            if not self.first_broken(*pairs):
                yield from self._sort([lock for pair in pairs for lock in pair], to_confirm)
        return list(map(self.strict, pairs))

    def symptom_behind(self) -> Symptom:
        """For a later round. Whoever came for a result would not hold a package back for the wording of its log."""
        reading = self.evidence.reading
        came_for_words = isinstance(reading, Outputs) and any(map(reading.is_a_logged_word, reading.sought))
        return replace(self.symptom, seeks_logged_words=came_for_words)

    def is_the_very_change(self, pair: Pair, ends: Pair) -> bool:
        reading = self.evidence.reading
        if not isinstance(reading, Outputs) or self.evidence.is_by_chance:
            return False
        is_telling = sum(len(str(new)) for _, new, _ in reading.sought.values()) >= TELLING
        return is_telling and not self.partings_across(Pair(pair.slow, ends.slow))

    @property
    def may_hide_another(self) -> bool:
        return self.symptom.find == "failure" and not self.symptom.pattern

    def look_past(self, lock: Lock) -> bool:
        if has_failed := self.may_hide_another and all(sample.seen.failures for sample in self.evidence.failures(lock)):
            self.evidence.pass_over(lock)
        return has_failed

    def try_to_clear(self, pair: Pair) -> Steps[None]:
        yield from self.decide([pair], 0.0)

    def is_bad(self, lock: Lock) -> bool:
        return self.evidence.odds.get(lock.id, 0) > 0

    def showing(self, lock: Lock) -> Sample | None:
        """A sample with the symptom. None for a good lock, though it may have one by chance."""
        return self.evidence.bad_sample(lock) if self.is_bad(lock) else None

    def failures_across(self, pair: Pair) -> list[Failure]:
        """That the second has, and the first has not."""
        reading = self.evidence.reading
        before, after = map(self.showing, pair)
        if not (isinstance(reading, Failures) and after):
            return []
        gained = reading.shown(after) - (reading.shown(before) if before else set())
        return [next(filter(reading.sought[n].is_like, reading.of(after))) for n in sorted(gained)]

    def traceback(self, lock: Lock, failure: Failure) -> str:
        sample = self.showing(lock)
        return sample.seen.tracebacks.get(failure.name or failure.kind, "") if sample else ""

    def partings_across(self, pair: Pair) -> list[Parting]:
        evidence = self.evidence
        if not (isinstance(evidence.reading, Outputs) and all(evidence.tally(lock).runs for lock in pair)):
            return []
        return evidence.reading.partings(*(self.showing(lock) or evidence.first(lock) for lock in pair))

    def _step(self, pair: Pair) -> float | None:
        if self.first_broken(pair) or not all(self._is_settled(lock) or self._is_spent(lock) for lock in pair):
            return None
        progress = self.evidence.reading.progress(*map(self.showing, pair))
        return 0.0 if progress is None else math.copysign(LEAST_STEP, progress) + (1 - LEAST_STEP) * progress

    def levels(self, ends: Pair, lock: Lock) -> list[float]:
        step = self._step(Pair(ends.fast, lock))
        return [] if step is None else [step]

    @property
    def deviation(self) -> float:
        return 0.0

    def lenient(self, pair: Pair) -> Estimate:
        """How much of the way from old's behaviour to new's lies between the two."""
        step = self._step(pair)
        return Estimate(0.0, -math.inf, math.inf, 0) if step is None else Estimate(step, step, step, 1)

    def strict(self, pair: Pair) -> Comparison:
        found = self.lenient(pair)
        if pair == self.ends:
            return Comparison(pair, found, self._about_the_ends()[0])
        is_sure = all(self._is_settled(lock, to_confirm=True) for lock in pair)
        return Comparison(pair, found, self.criterion.judge(found) if is_sure else "undecided")
