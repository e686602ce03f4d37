"""What a job does on its node. It leaves a file for each result, so a job that is cut short loses none."""

import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from envbisect.errors import EnvbisectError
from envbisect.measure.device import choose_device
from envbisect.measure.executor import Conditions, Executor
from envbisect.measure.workload import Workload
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.store.cache import Cache, write_atomically


class Learned(NamedTuple):
    """What an executor knows from one block to the next."""

    workload: Workload
    side_by_side: bool
    warm: set[str]
    unrecorded: int

    @classmethod
    def of(cls, executor: Executor) -> "Learned":
        return cls(executor.conditions.workload, executor.side_by_side, executor.warm, executor.unrecorded)

    def teach(self, executor: Executor) -> None:
        executor.conditions = replace(executor.conditions, workload=self.workload)
        executor.side_by_side, executor.warm, executor.unrecorded = self.side_by_side, self.warm, self.unrecorded


@dataclass(frozen=True)
class Task:
    conditions: Conditions
    locks: list[Lock]
    cache: Cache
    learned: Learned
    work: Callable[[Executor], Iterator[Any]]
    folder: Path

    def file(self, index: int) -> Path:
        return self.folder / f"result-{index}"

    def __call__(self) -> None:
        # submitit would ignore the first of these, and have the job requeued on the second.
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, signal.default_int_handler)
        index = 0
        try:
            with closing(self._executor()) as executor:
                for result in self.work(executor):
                    write_atomically(self.file(index), pickle.dumps((result, Learned.of(executor))))
                    index += 1
        except EnvbisectError as error:
            write_atomically(self.file(index), pickle.dumps((error, self.learned)))

    def _executor(self) -> Executor:
        assert self.conditions.slurm
        option = "cpu" if self.conditions.device.request == "cpu" else self.conditions.slurm.device
        conditions = replace(self.conditions, device=choose_device(option), slurm=None)
        executor = Executor.open(self.locks, conditions, replace(self.cache, offline=True), Progress())
        self.learned.teach(executor)
        return executor
