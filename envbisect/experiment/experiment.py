"""A procedure's samples under one criterion, and its way of asking for more."""

import copy
import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from envbisect.experiment.criterion import GLARING, STARK, Comparison, Criterion
from envbisect.experiment.driver import Measure, Say, Stage, Steps
from envbisect.experiment.evidence import Difference, Evidence, Pair, interval_of
from envbisect.experiment.protocol import Block, Protocol
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import Estimate, Noise
from envbisect.model.changes import ChangeGraph
from envbisect.model.lock import Lock
from envbisect.model.needs import Implication

LENIENT_ERROR_RATE = 0.04
ATTEMPTS_OF_AN_END = 3  # giving one up ends the run


@dataclass
class _State:
    criterion: Criterion
    stage: Stage = "ends"
    status: str = ""
    focus: Pair | None = None


class Experiment:
    """All that it estimates comes from the samples of one protocol."""

    def __init__(self, criterion: Criterion, name: Callable[[Lock], str] = lambda _: "boundary") -> None:
        self.evidence = Evidence(criterion.metric)
        self.locks: dict[str, Lock] = {}
        self.names: dict[str, str] = {}  # by lock id; `name` gives the others
        self.learned: list[Implication] = []  # needs that the metadata lacks
        self.changes_of_protocol: list[str] = []  # for people: why there were any, and the last
        self.disagreements: dict[Pair, tuple[float, float]] = {}  # that no protocol mends: alone, and as timed
        self.standing: Callable[[], str] = str  # what is known so far, for people
        self._foreseen: dict[Pair, int] = {}
        self._name, self._state, self._effect = name, _State(criterion), 0.0
        self._graphs: dict[tuple[Pair, int], ChangeGraph] = {}

    def seeking(self, effect: float) -> "Experiment":
        """The same experiment, under the protocol for an effect of that size."""
        view = copy.copy(self)
        view._effect = effect
        return view

    def if_glaring(self, effect: float) -> "Experiment":
        """For what lies beside an effect of that size. Beside a glaring one, a glance is enough."""
        return self.seeking(effect if effect >= math.log(GLARING) else 0.0)

    def as_timed(self, pair: Pair) -> "Experiment":
        """Under the protocol that has most samples of the pair."""
        full, stark = self.seeking(0.0), self.seeking(math.log(STARK))
        return stark if len(stark.differences(pair)) > len(full.differences(pair)) else full

    @property
    def is_stark(self) -> bool:
        return self._effect >= math.log(STARK) and not self.protocol.plain

    @property
    def is_glaring(self) -> bool:
        return self.is_stark and self._effect >= math.log(GLARING)

    @property
    def criterion(self) -> Criterion:
        return self._state.criterion

    @property
    def protocol(self) -> Protocol:
        return self.criterion.protocol(self._effect)

    @property
    def terms(self) -> object:
        """What was found under other terms does not hold."""
        return replace(self.protocol, together=True)

    def adopt(self, full: Protocol, brief: Protocol | None = None) -> None:
        self._state.criterion = replace(self.criterion, full=full, brief=brief)

    @property
    def stage(self) -> Stage:
        return self._state.stage

    @property
    def status(self) -> str:
        return self._state.status

    def begin(self, stage: Stage, status: str) -> None:
        self._state.stage, self._state.status = stage, status

    @property
    def focus(self) -> Pair | None:
        """The closest pair that is believed to hold the step that is being sought."""
        return self._state.focus

    def focus_on(self, pair: Pair | None) -> None:
        self._state.focus = pair

    def run(self, locks: Iterable[Lock], inspect: bool = False, detail: str = "", repeats: bool = False) -> Steps[None]:
        """One block. A lock that fails is tried again alone; one that has never worked, until that cannot be chance."""
        protocol = replace(self.protocol, inspect=inspect, startup=self.stage == "ends")
        block = Block(tuple(dict.fromkeys(locks)), protocol, repeats)
        samples = yield from self.take(block, detail)
        do_not_fit = protocol.together and not all(sample.protocol.together for sample in samples)
        doubtful = {sample.lock for sample in samples if self.evidence.fails_only_in_company(sample)}
        for lock in block.locks:
            if lock.id in doubtful:
                yield from self.take(Block((lock,), protocol), detail)
            while self.evidence.may_be_unlucky(lock, ATTEMPTS_OF_AN_END * (self.stage == "ends")):
                yield from self.take(Block((lock,), protocol), detail)
        if is_crowded := bool(doubtful) and self.evidence.excuse_crowding():
            yield Say("The processes fail beside each other and work alone, so they now run one after the other.")
        if do_not_fit or is_crowded:
            full, brief = self.criterion.full, self.criterion.brief
            self.adopt(replace(full, together=False), brief and replace(brief, together=False))

    def take(self, block: Block, detail: str = "") -> Steps[list[Sample]]:
        self.locks.update((lock.id, lock) for lock in block.locks)
        self.names.update({lock.id: self._name(lock) for lock in block.locks if lock.id not in self.names})
        samples: list[Sample] = yield Measure(block, self.stage, self.status + detail, self.names, self.standing())
        order = [lock.id for lock in block.locks]
        self.evidence.add(sorted(samples, key=lambda sample: order.index(sample.lock)))
        return samples

    @property
    def blocks(self) -> int:
        return len(self.evidence.blocks)

    def differences(self, pair: Pair, since: int = 0) -> list[Difference]:
        return self.evidence.differences(pair, self.protocol, since)

    def noise(self) -> Noise:
        return self.evidence.noise(self.protocol)

    def typical(self, lock: Lock) -> float | None:
        return self.evidence.typical(lock, self.protocol)

    def foresee(self, pair: Pair) -> None:
        """Names a likely pair before it is timed. No sample has chosen it, so all from here on may confirm it."""
        if self.is_stark and not self.differences(pair):
            self._foreseen[pair] = self.blocks

    def first_fresh_block(self, pair: Pair) -> int:
        """For a confirmation that begins now. Samples serve only one."""
        return self._foreseen.pop(pair, self.blocks)

    def strict(self, pair: Pair, pooled: Noise, since: int = 0, expected: float = 0.0) -> Comparison:
        """What a verdict may rest on. A stark effect needs few pairs, and so learns the noise from all the others."""
        found = self.differences(pair, since)
        if self.is_stark:
            pooled = self.noise()
            pooled = replace(pooled, degrees=max(0, pooled.degrees - len(self.differences(pair)) + 1))
        return self.criterion.compare(pair, found, pooled, expected, early=self.is_stark and pooled.degrees > 1)

    def lenient(self, pair: Pair, error_rate: float = LENIENT_ERROR_RATE) -> Estimate:
        """For steering. It uses every sample there is, and promises nothing."""
        pooled = self.noise() if self.stage != "ends" or self.is_stark else Noise()
        return interval_of(self.differences(pair), error_rate, pooled)

    def steering(self, pair: Pair) -> list[float]:
        """The pair's differences. A glaring effect also shows between two locks that have never met."""
        if (paired := [found.value for found in self.differences(pair)]) or not self.is_glaring:
            return paired
        before, after = (self.evidence.costs(lock, self.protocol) for lock in pair)
        return [cost - statistics.fmean(before) for cost in after] if before else []

    def reference_for(self, reference: Lock, locks: Iterable[Lock]) -> list[Lock]:
        """What has to run beside `locks` to steer by. A lock that was not clear by itself is timed again in a pair."""
        is_known = self.is_glaring and self.evidence.costs(reference, self.protocol)
        return [] if is_known and not any(map(self.evidence.is_measured, locks)) else [reference]

    def graph(self, pair: Pair) -> ChangeGraph:
        question = (pair, len(self.learned))
        if question not in self._graphs:
            self._graphs[question] = ChangeGraph(pair.fast, pair.slow, self.learned)
        return self._graphs[question]

    def first_broken(self, *pairs: Iterable[Lock]) -> Lock | None:
        return next((lock for pair in pairs for lock in pair if self.evidence.is_broken(lock)), None)
