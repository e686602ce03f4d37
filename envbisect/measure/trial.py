"""What one process has shown so far, on its way to becoming a sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envbisect.experiment.protocol import Block, Protocol, Untimed
from envbisect.experiment.sample import Outcome, Sample, Seen, Turn
from envbisect.experiment.symptom import Symptom
from envbisect.measure.gpu_memory import GpuUse
from envbisect.measure.printed import Printed
from envbisect.measure.pytest_results import Plugin
from envbisect.model.lock import Key, Lock
from envbisect.runtimes.process import Process
from envbisect.store.prefix import Prefix
from envbisect.view.base import Places, View


@dataclass
class Trial:
    lock: Lock
    prefix: Prefix
    starter: Callable[["Trial", Sequence[str]], Process]
    block: Block = field(default_factory=lambda: Block(()))  # that it is of
    by_phase: bool = False  # a part of the step is what is compared
    symptom: Symptom | None = None  # that is sought in place of a slowdown
    view: View = field(default_factory=lambda: View(Places()))  # of its latest process
    read_files: Callable[[View], None] = lambda _: None  # once that has ended, and before its files are gone
    reader: Callable[[str], bool] | None = None  # is asked before each read
    wrote: Sequence[str] = ()
    gpu_use: GpuUse | None = None  # if it has the GPUs to itself
    stdout: Path | None = None  # if that is kept apart
    salt: bytes = b""  # for the secrets in that
    output: str = ""  # the end of all else that a plain run has printed
    readers: list[Callable[[bytes], object]] = field(default_factory=list)  # get the whole of that, piece by piece
    printed: Printed | None = None  # the signs of a failure in it
    plugin: Plugin | None = None  # for pytest
    processes: int = 1
    fits: bool = True
    outcome: Outcome = "ok"
    problem: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    seen: Seen = field(default_factory=Seen)
    turns: list[Turn] = field(default_factory=list)
    files: set[str] = field(default_factory=set)  # modules imported and libraries mapped
    hot: dict[Key, float] = field(default_factory=dict)  # the fraction of a step in each package, or called from it
    native: dict[Key, float] = field(default_factory=dict)  # the fraction in each package's own machine code

    @property
    def protocol(self) -> Protocol:
        return self.block.protocol

    @property
    def is_timed(self) -> bool:
        return not isinstance(self.protocol, Untimed)

    @property
    def is_seeded(self) -> bool:
        """A failure may depend on the random numbers, so they vary as in the user's own runs."""
        return not (self.symptom and self.symptom.find == "failure")

    def start(self, command: Sequence[str]) -> Process:
        """Runs it in the lock."""
        process = self.starter(self, self.plugin.around(command) if self.plugin else command)
        if self.symptom:
            self.printed = Printed(self.symptom.pattern, self.view.real)
        process.readers = [*self.readers, *([self.printed.feed] if self.printed else [])]
        return process

    def fail(self, problem: str, outcome: Outcome = "broken") -> None:
        self.outcome, self.problem = outcome, problem

    def note(self, **seen: Any) -> None:
        self.seen = replace(self.seen, **seen)

    def sample(self, node: str, block: int, seconds: float, cold: bool) -> Sample:
        loaded = {owner for owner in map(self.prefix.owner, self.files) if owner} if self.block.inspect else set()
        return Sample(
            self.lock.id,
            node,
            block,
            self.outcome,
            self.metrics,
            seconds,
            cold and self.processes == 1,
            self.problem.replace(f"{self.prefix.path}/", ""),
            self.seen,
            tuple(sorted(loaded)),
            self.hot,
            self.protocol,
            tuple(self.turns),
            self.processes,
            self.block.inspect,
            self.fits,
        )

    def shares(self, by_file: Mapping[str, float]) -> dict[Key, float]:
        """Each package's fraction of some amount that is given by file."""
        shares: dict[Key, float] = {}
        for file, amount in by_file.items():
            if owner := self.prefix.owner(file):
                shares[owner] = shares.get(owner, 0.0) + amount / sum(by_file.values())
        return shares
