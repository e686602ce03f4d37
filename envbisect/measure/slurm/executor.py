"""Builds on the login node, into the shared cache, and measures in jobs."""

import os
import pickle
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from envbisect.errors import EnvbisectError, Unavailable, excerpt
from envbisect.experiment.protocol import Block
from envbisect.experiment.sample import Sample
from envbisect.experiment.statistics import FEW_PAIRS
from envbisect.experiment.stepping import Stepping
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.executor import Executor
from envbisect.measure.profiling import Recording
from envbisect.measure.slurm.node import Task
from envbisect.measure.slurm.queue import Job
from envbisect.measure.trial import Trial
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.runtimes.base import Runtime
from envbisect.store.cache import Cache

T = TypeVar("T")
Work = Callable[[Executor], Iterator[Any]]
Submitted = tuple[Job, Task]

MOST_LOST = 4  # jobs in a row
MOST_ORDERED = 8  # jobs at once
LATE_FILE_SECONDS = 5.0  # a shared file system may show a result after its job is over
_FILE_POLL_SECONDS = 0.2
_QUEUE_POLL_SECONDS = (2.0, 30.0)  # at first, and at last


class SlurmExecutor(Executor):
    def __init__(self, conditions: Conditions, runtime: Runtime, cache: Cache, progress: Progress) -> None:
        assert conditions.slurm
        super().__init__(replace(conditions, runtime=runtime.as_chosen(conditions.runtime)), runtime, cache, progress)
        self.slurm = conditions.slurm
        self._taken: Counter[object] = Counter()
        self._ordered: dict[object, Submitted] = {}

    def close(self) -> None:
        for job, task in self._ordered.values():
            self._withdraw(job, task)
        super().close()

    def order(self, block: Block, past: Past, names: Mapping[str, str]) -> bool:
        key = block.signature, block.protocol, block.inspect
        if key not in self._ordered and len(self._ordered) < MOST_ORDERED:
            prefixes, _ = self._build_all(block, past, names)
            with suppress(Unavailable):  # a cluster may take only so many jobs of one user
                if prefixes:
                    self._ordered[key] = self._submit(list(prefixes), self._work(block, list(prefixes), past, names))
        return key in self._ordered

    def batch(self, block: Block, past: Past, names: Mapping[str, str]) -> Iterator[list[Sample]]:
        prefixes, broken = self._build_all(block, past, names)
        if not prefixes:
            yield broken
            return
        locks, key = list(prefixes), (block.signature, block.protocol)
        ordered = self._ordered.pop((*key, block.inspect), None)
        results = self._results(locks, self._work(block, locks, past, names), ordered)
        for number, samples in enumerate(results, past.blocks):  # others may have come in since it was ordered
            self._taken[key] += 1
            yield [replace(sample, protocol=samples[0].protocol, block=number) for sample in (*samples, *broken)]

    def _work(self, block: Block, built: list[Lock], past: Past, names: Mapping[str, str]) -> Work:
        """Each job for a block doubles its samples, so that a long comparison waits in the queue only a few times."""
        is_repeated = block.repeats and len(built) == len(block.locks)
        repeats = max(FEW_PAIRS, self._taken[block.signature, block.protocol]) if is_repeated else 1
        past = replace(past, warm=frozenset())  # each job has a node of its own
        return partial(_repeat, replace(block, locks=tuple(built)), past, dict(names), repeats, self.slurm.minutes * 30)

    def profile(self, lock: Lock, name: str, stepping: Stepping | None = None, rank: int | None = None) -> Recording:
        return self._in_a_job(lock, name, partial(Executor.profile, lock=lock, name=name, stepping=stepping, rank=rank))

    def attend(self, lock: Lock, name: str, work: Callable[[Trial], T]) -> T:
        return self._in_a_job(lock, name, partial(Executor.attend, lock=lock, name=name, work=work))

    def _in_a_job(self, lock: Lock, name: str, work: Callable[[Executor], T]) -> T:
        self._ready(lock, name)
        results: list[T] = list(self._results([lock], partial(_once, work)))
        if not results:
            raise Unavailable("The budget ran out in the queue.", "Give it more.")
        return results[0]

    def _submit(self, locks: list[Lock], work: Work) -> Submitted:
        folder = Path(tempfile.mkdtemp(prefix="envbisect-", dir=self.cache.folder("jobs")))
        task = Task(self.conditions, locks, self.cache, partial(_then_done, work), folder)
        try:
            return Job(self.slurm, folder, task), task
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _withdraw(self, job: Job, task: Task) -> None:
        job.cancel()
        shutil.rmtree(task.folder, ignore_errors=True)

    def _results(self, locks: list[Lock], work: Work, ordered: Submitted | None = None) -> Iterator[Any]:
        """At least one, unless the budget runs out in the queue."""
        for _ in range(MOST_LOST):
            (job, task), ordered = ordered or self._submit(locks, work), None
            try:
                has_results = yield from self._follow(job, task)
                output = job.output()
            except BaseException:
                self._withdraw(job, task)
                raise
            if has_results:  # it ends by itself, and would else count as cancelled
                shutil.rmtree(task.folder, ignore_errors=True)
                return
            self._withdraw(job, task)
            if self.budget.left <= 0:
                return
            self.progress.say(f"  Job {job.id} ended without a result.")
        raise Unavailable(
            f"{MOST_LOST} jobs in a row ended without a result. The last one printed:\n{excerpt(output, 6)}",
            f"Check --slurm-time and the job's memory, and that the nodes see {self.cache.root} and this Python.",
        )

    def _follow(self, job: Job, task: Task) -> Generator[Any, None, int]:
        """Yields the job's results, and returns their number."""
        index, shown, pause = 0, "", _QUEUE_POLL_SECONDS[0]
        ask_at, give_up_at = time.monotonic() + pause, float("inf")
        while time.monotonic() < give_up_at:
            if task.file(index).name in os.listdir(task.folder):  # listing a folder gets past NFS's cache
                result = pickle.loads(task.file(index).read_bytes())
                if isinstance(result, EnvbisectError):
                    raise result
                if result is None:
                    break
                index += 1
                yield result
                continue
            if time.monotonic() >= ask_at:
                state, pause = job.state(), min(pause * 1.2, _QUEUE_POLL_SECONDS[1])
                if state and not state.startswith("RUNNING") and self.budget.left <= 0:
                    break
                ask_at = time.monotonic() + pause if state else float("inf")
                give_up_at = give_up_at if state else time.monotonic() + LATE_FILE_SECONDS
                if state and state != shown:
                    self.progress.doing(f"Job {job.id}: {(shown := state)}")
            time.sleep(_FILE_POLL_SECONDS)
        return index


def _then_done(work: Work, executor: Executor) -> Iterator[Any]:
    yield from work(executor)
    yield None


def _repeat(
    block: Block, past: Past, names: Mapping[str, str], repeats: int, seconds: float, executor: Executor
) -> Iterator[list[Sample]]:
    """Stops early after `seconds`, or when a lock does not run."""
    started = time.monotonic()
    for _ in range(repeats):
        yield (samples := executor.run(block, past, names))
        block, past = replace(block, inspect=False, together=block.together and samples[0].fits), past.after(samples)
        if time.monotonic() - started > seconds or any(sample.outcome != "ok" for sample in samples):
            return


def _once(work: Callable[[Executor], T], executor: Executor) -> Iterator[T]:
    yield work(executor)
