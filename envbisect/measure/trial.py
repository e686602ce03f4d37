"""What one process has shown so far, on its way to becoming a sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from envbisect.experiment.sample import Outcome
from envbisect.model.lock import Key, Lock
from envbisect.runtimes.process import Process
from envbisect.store.prefix import Prefix


@dataclass
class Trial:
    lock: Lock
    prefix: Prefix
    start: Callable[[Sequence[str]], Process]  # runs a command in the lock
    outcome: Outcome = "ok"
    problem: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)  # modules imported and libraries mapped
    programs: set[str] = field(default_factory=set)  # that a command ran
    hot: dict[Key, float] = field(default_factory=dict)  # the fraction of a step in each package, or called from it
    native: dict[Key, float] = field(default_factory=dict)  # the fraction in each package's own machine code

    def fail(self, problem: str, outcome: Outcome = "broken") -> None:
        self.outcome, self.problem = outcome, problem

    def shares(self, by_file: Mapping[str, float]) -> dict[Key, float]:
        """Each package's fraction of some amount that is given by file."""
        shares: dict[Key, float] = {}
        for file, amount in by_file.items():
            if owner := self.prefix.owner(file):
                shares[owner] = shares.get(owner, 0.0) + amount / sum(by_file.values())
        return shares
