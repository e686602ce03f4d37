"""The options of every command that compares timings."""

import math
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbisect.experiment.criterion import Criterion
from envbisect.experiment.driver import Budget
from envbisect.masking import without_secret_words
from envbisect.measure.conditions import Conditions
from envbisect.measure.session import Session, open_session
from envbisect.measure.workload import Workload
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.resolve.options import Resolving
from envbisect.store.cache import Cache


@dataclass(frozen=True)
class RunOptions:
    conditions: Conditions
    out: Path = Path("envbisect-out")
    threshold: float = Criterion.threshold
    confidence: float = Criterion.confidence
    budget: float | None = None  # seconds of wall time
    watch: float = Criterion.watch
    fresh: bool = False
    resolving: Resolving = field(default_factory=Resolving)
    explain: bool = True  # profiles, remedies and a bundle, after a bisection's verdict
    is_open: bool = False  # no metric was named
    command_line: Sequence[str] = ()  # of this bisection, less what only applies to one symptom
    of_the_symptom: Sequence[str] = ()  # the rest of it

    @property
    def criterion(self) -> Criterion:
        most = math.inf if self.budget else Criterion.max_pairs
        return Criterion(
            self.conditions.metric,
            self.threshold,
            self.confidence,
            self.watch,
            most,
            self.is_open and self.conditions.metric.name == "step",
            self.conditions.symptom,
        )

    def with_workload(self, workload: Workload) -> "RunOptions":
        return replace(self, conditions=replace(self.conditions, workload=workload))

    def to_find(self, symptom: str) -> str:
        return "To bisect that: " + self._command_with(["--find", symptom])

    def again_with(self, *options: str) -> str:
        return self._command_with([*self.of_the_symptom, *options])

    def typed_as(self, words: Sequence[str], find: str = "") -> str:
        """With other words for those that apply to any symptom."""
        other = replace(self, command_line=words)
        return other._command_with(["--find", find]) if find else other.again_with()

    def _command_with(self, options: Sequence[str]) -> str:
        words = without_secret_words([word for word in self.command_line if word != "--fresh"])
        at = words.index("--") if "--" in words else len(words)
        return shlex.join([*words[:at], *options, *words[at:]])

    def session(
        self, locks: Sequence[Lock], budget: Budget, cache: Cache, progress: Progress, to_commit: bool = False
    ) -> AbstractContextManager[Session]:
        return open_session(list(locks), self.conditions, self.out, self.fresh, budget, cache, progress, to_commit)
