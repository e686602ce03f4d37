"""The terms that the user sets for a search."""

import math
from dataclasses import dataclass, field

from envbisect.experiment.sample import Metric
from envbisect.model.changes import changes_between
from envbisect.model.lock import Key, Lock


@dataclass(frozen=True)
class Terms:
    threshold: float = 1.05  # the smallest ratio that counts as a slowdown
    confidence: float = 0.95
    metric: Metric = field(default_factory=Metric)
    max_pairs: float = 48  # for one comparison; infinite when a time budget sets the limit instead
    suspects: frozenset[Key] = frozenset()
    held: frozenset[Key] = frozenset()
    skipped: frozenset[tuple[str, str]] = frozenset()  # releases, as name and version
    wide: bool = False  # several midpoints a block, where each block waits in a queue

    def allow(self, near: Lock, lock: Lock) -> bool:
        """Whether a lock that was solved from `near` respects --skip and --hold."""
        is_skipped = any((package.name, package.version) in self.skipped for package in lock.packages.values())
        return not is_skipped and self.held.isdisjoint(changes_between(near, lock))

    @property
    def log_threshold(self) -> float:
        return math.log(self.threshold)

    @property
    def bar(self) -> float:
        """What an interval must exclude for a slowdown to count. Zero would not do: a prefix has a constant luck of
        its own, and enough samples would find it."""
        return self.log_threshold / 2
