"""All that a search sees of its samples: how a lock stands to another. `Timing` and `Sorting` are the two kinds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence

from envbisect.experiment.calibration import Calibration
from envbisect.experiment.criterion import Comparison, Criterion
from envbisect.experiment.driver import Measure, Stage, Steps
from envbisect.experiment.evidence import Evidence, Pair
from envbisect.experiment.protocol import Block, Protocol
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import Estimate
from envbisect.model.changes import ChangeGraph
from envbisect.model.lock import Lock
from envbisect.model.needs import Implication

Attempt = Callable[[], Steps[Sequence[Pair]]]  # returns the pairs that its answer rests on


class Comparer(ABC):
    def __init__(self, criterion: Criterion, evidence: Evidence, protocol: Protocol, name: Callable[[Lock], str]):
        self.criterion, self.evidence, self.calibration = criterion, evidence, Calibration(protocol)
        self.locks: dict[str, Lock] = {}
        self.names: dict[str, str] = {}  # by lock id; `name` gives the others
        self.new_name = "new"  # in the names of the locks that are made from that end
        self.learned: list[Implication] = []  # needs that the metadata lacks
        self.standing: Callable[[], str] = str  # what is known so far, for people
        self.stage: Stage = "ends"
        self.status, self.blocks_left = "", 0.0
        self.focus: Pair | None = None  # the closest pair that is believed to hold the step that is being sought
        self._name = name
        self._graphs: dict[tuple[Pair, int], ChangeGraph] = {}

    @abstractmethod
    def meet(self, locks: Sequence[Lock]) -> Steps[None]:
        """The first block."""

    @abstractmethod
    def settle(self, ends: Sequence[Pair], attempt: Attempt, forget: Callable[[], None]) -> Steps[None]:
        """Makes attempts until one stands. `forget` is called as soon as one does not."""

    @abstractmethod
    def compare_ends(self, ends: Pair, until_likely: bool = False) -> Steps[Comparison]:
        """With `until_likely` it stops once a search is worth starting, since that adds samples of the ends."""

    def are_one_program(self, ends: Pair) -> Steps[bool]:
        """Whether they are known to do the same, so that they need no close comparison."""
        yield from ()
        return False

    # To steer by. None of this promises anything.

    @abstractmethod
    def run(self, locks: Iterable[Lock], inspect: bool = False, detail: str = "", repeats: bool = False) -> Steps[None]:
        """Learns more about each."""

    @abstractmethod
    def steer(self, ends: Pair, locks: Sequence[Lock], detail: str = "") -> Steps[None]:
        """Learns more about where each lies between the ends."""

    @abstractmethod
    def levels(self, ends: Pair, lock: Lock) -> list[float]:
        """Each reading of how much worse it is than the fast end."""

    @property
    @abstractmethod
    def deviation(self) -> float:
        """Of such a reading. It is 0 if they are exact."""

    @abstractmethod
    def lenient(self, pair: Pair) -> Estimate:
        """From every sample there is."""

    @abstractmethod
    def screen(self, pair: Pair, at_least: float = 0.0) -> Steps[bool]:
        """Whether a pair holds something that is worth a search. "No" clears nothing."""

    # For a verdict to rest on.

    @abstractmethod
    def strict(self, pair: Pair) -> Comparison:
        """Of a pair that no sample has chosen."""

    @abstractmethod
    def decide(
        self, pairs: Sequence[Pair], expected: float, beside: Sequence[Lock] = (), most: int = 0, minor: float = 0.0
    ) -> Steps[list[Comparison]]:
        """Of pairs that samples have chosen, and that are `expected` to be so far apart. The locks `beside` will be
        wanted next. It gives up after `most` blocks, or where the effect looks smaller than `minor` in every pair."""

    @abstractmethod
    def try_to_clear(self, pair: Pair) -> Steps[None]:
        """Adds samples for as long as a few more could show that the pair is within the threshold."""

    def foresee(self, pair: Pair) -> None:  # noqa: B027
        """Names a likely pair before it has run. No sample has chosen it, so all from here on may decide it."""

    def is_the_very_change(self, pair: Pair, ends: Pair) -> bool:
        """Whether its second lock has the slow end's symptom so exactly that no other change would give it."""
        return False

    @property
    def may_hide_another(self) -> bool:
        """Whether a lock that is broken may only show the next symptom, which the sought one hides in new."""
        return False

    def look_past(self, lock: Lock) -> bool:
        """Counts a broken lock as free of the symptom from here on, if it may. The proof must not rest on that."""
        return False

    # What both kinds keep.

    @property
    def protocol(self) -> Protocol:
        return self.calibration.protocol

    @property
    def is_timed(self) -> bool:
        return self.criterion.symptom is None

    @property
    def blocks(self) -> int:
        return len(self.evidence.blocks)

    def begin(self, stage: Stage, status: str) -> None:
        self.stage, self.status, self.blocks_left = stage, status, 0

    def take(self, block: Block, detail: str = "", ahead: Sequence[Block] = ()) -> Steps[list[Sample]]:
        self._name_all([lock for own in (block, *ahead) for lock in own.locks])
        terms = self.stage, self.status + detail, self.names, self.standing(), self.judge, ahead, self.blocks_left
        samples: list[Sample] = yield Measure(block, *terms)
        order = [lock.id for lock in block.locks]
        self.evidence.add(sorted(samples, key=lambda sample: order.index(sample.lock)))
        return samples

    def judge(self, sample: Sample) -> str:
        """For the progress, where a sample does not speak for itself."""
        return ""

    def _name_all(self, locks: Collection[Lock]) -> None:
        self.locks.update((lock.id, lock) for lock in locks)
        self.names.update({lock.id: self._name(lock) for lock in locks if lock.id not in self.names})

    def graph(self, pair: Pair) -> ChangeGraph:
        question = (pair, len(self.learned))
        if question not in self._graphs:
            self._graphs[question] = ChangeGraph(pair.fast, pair.slow, self.learned)
        return self._graphs[question]

    def first_broken(self, *pairs: Iterable[Lock]) -> Lock | None:
        return next((lock for pair in pairs for lock in pair if self.evidence.is_broken(lock)), None)
