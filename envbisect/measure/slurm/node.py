"""What a job does on its node. It leaves a file for each result, so a job that is cut short loses none."""

import pickle
import signal
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envbisect.errors import EnvbisectError
from envbisect.masking import vault
from envbisect.measure.conditions import Conditions
from envbisect.measure.device import choose_device
from envbisect.measure.executor import Executor
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.store.cache import Cache, write_atomically


@dataclass(frozen=True)
class Task:
    conditions: Conditions
    locks: list[Lock]
    cache: Cache
    work: Callable[[Executor], Iterator[Any]]
    folder: Path
    secrets: dict[str, dict[str, str]] = field(default_factory=vault.copy, repr=False)

    def file(self, index: int) -> Path:
        return self.folder / f"result-{index}"

    def __call__(self) -> None:
        # submitit would ignore the first of these, and have the job requeued on the second.
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, signal.default_int_handler)
        vault.update(self.secrets)
        index = 0
        try:
            with closing(self._executor()) as executor:
                for result in self.work(executor):
                    write_atomically(self.file(index), pickle.dumps(result))
                    index += 1
        except EnvbisectError as error:
            write_atomically(self.file(index), pickle.dumps(error))

    def _executor(self) -> Executor:
        assert self.conditions.slurm
        option = "cpu" if self.conditions.device.request == "cpu" else self.conditions.slurm.device
        device = choose_device(option)
        if option == "auto" and not device.gpus:  # the job asked for one, so this raises with the reason
            choose_device("cuda")
        conditions = replace(self.conditions, device=device, slurm=None)
        return Executor.open(self.locks, conditions, replace(self.cache, offline=True), Progress())
