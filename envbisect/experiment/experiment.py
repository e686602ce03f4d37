"""The search's only contact with the world: it asks for a block, and is sent the samples."""

from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from envbisect.experiment.criterion import Terms
from envbisect.experiment.evidence import Evidence, Pair
from envbisect.experiment.sample import Block, Sample
from envbisect.model.changes import ChangeGraph
from envbisect.model.lock import Lock
from envbisect.model.needs import Implication

Stage = Literal["ends", "search", "crash", "confirm", "rest", "narrow"]


@dataclass(frozen=True)
class Request:
    block: Block
    stage: Stage
    status: str  # what is being asked, for people
    processes_left: int  # a guess at the rest of this stage
    names: Mapping[str, str]  # of the locks that have one, by id


T = TypeVar("T")
Steps = Generator[Request, list[Sample], T]


class Experiment:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.evidence = Evidence(terms.metric)
        self.locks: dict[str, Lock] = {}
        self.names: dict[str, str] = {}
        self.learned: list[Implication] = []  # needs that the metadata lacks
        self.stage: Stage = "ends"
        self.status = ""
        self.coarse = False
        self._graphs: dict[tuple[Pair, int], ChangeGraph] = {}
        self.focus: Pair | None = None  # the closest pair that is believed to hold the step that is being sought

    def begin(self, stage: Stage, status: str) -> None:
        self.stage, self.status = stage, status

    def run(
        self,
        locks: Iterable[Lock],
        blocks_left: float = 1,
        inspect: bool = False,
        detail: str = "",
        repeats: bool = False,
    ) -> Steps[None]:
        block = Block(tuple(dict.fromkeys(locks)), inspect, repeats, self.coarse, self.stage == "ends")
        self.locks.update((lock.id, lock) for lock in block.locks)
        left = round(blocks_left * len(block.locks))
        samples = yield Request(block, self.stage, self.status + detail, left, self.names)
        order = [lock.id for lock in block.locks]
        self.evidence.add(sorted(samples, key=lambda sample: order.index(sample.lock)))

    def graph(self, pair: Pair) -> ChangeGraph:
        question = (pair, len(self.learned))
        if question not in self._graphs:
            self._graphs[question] = ChangeGraph(pair.fast, pair.slow, self.learned)
        return self._graphs[question]

    def first_broken(self, *pairs: Pair) -> Lock | None:
        return next((lock for pair in pairs for lock in pair if self.evidence.is_broken(lock)), None)
