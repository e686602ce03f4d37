"""Builds on the login node, into the shared cache, and measures in jobs."""

import os
import pickle
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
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

MOST_LOST = 4  # jobs in a row
LATE_FILE_SECONDS = 5.0  # a shared file system may show a result after its job is over
_FILE_POLL_SECONDS = 0.2
_QUEUE_POLL_SECONDS = (2.0, 30.0)  # at first, and at last


class SlurmExecutor(Executor):
    def __init__(self, conditions: Conditions, runtime: Runtime, cache: Cache, progress: Progress) -> None:
        assert conditions.slurm
        super().__init__(replace(conditions, runtime=runtime.as_chosen(conditions.runtime)), runtime, cache, progress)
        self.slurm = conditions.slurm
        self._taken: Counter[object] = Counter()

    def batch(self, block: Block, past: Past, names: Mapping[str, str]) -> Iterator[list[Sample]]:
        """Each job for a block doubles its samples, so that a long comparison waits in the queue only a few times."""
        prefixes, broken = self._build_all(block, past, names)
        if not prefixes:
            yield broken
            return
        repeats = max(FEW_PAIRS, self._taken[block.signature, block.protocol]) if block.repeats and not broken else 1
        past = replace(past, warm=frozenset())  # each job has a node of its own
        work = partial(
            _repeat, replace(block, locks=tuple(prefixes)), past, dict(names), repeats, self.slurm.minutes * 30
        )
        for samples in self._submit(list(prefixes), work):
            self._taken[block.signature, block.protocol] += 1
            yield [*samples, *(replace(sample, protocol=samples[0].protocol) for sample in broken)]

    def profile(self, lock: Lock, name: str, stepping: Stepping | None = None, rank: int | None = None) -> Recording:
        return self._in_a_job(lock, name, partial(Executor.profile, lock=lock, name=name, stepping=stepping, rank=rank))

    def attend(self, lock: Lock, name: str, work: Callable[[Trial], T]) -> T:
        return self._in_a_job(lock, name, partial(Executor.attend, lock=lock, name=name, work=work))

    def _in_a_job(self, lock: Lock, name: str, work: Callable[[Executor], T]) -> T:
        self._build(lock, name)
        results: list[T] = list(self._submit([lock], partial(_once, work)))
        if not results:
            raise Unavailable("The budget ran out in the queue.", "Give it more.")
        return results[0]

    def _submit(self, locks: list[Lock], work: Callable[[Executor], Iterator[Any]]) -> Iterator[Any]:
        """At least one result, unless the budget runs out in the queue."""
        for _ in range(MOST_LOST):
            folder = Path(tempfile.mkdtemp(prefix="envbisect-", dir=self.cache.folder("jobs")))
            task = Task(self.conditions, locks, self.cache, partial(_then_done, work), folder)
            job = None
            try:
                job = Job(self.slurm, folder, task)
                if (yield from self._follow(job, task)):
                    return
                job.cancel()
                if self.budget.left <= 0:
                    return
                output = job.output()
            except BaseException:
                if job:
                    job.cancel()
                raise
            finally:
                shutil.rmtree(folder, ignore_errors=True)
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


def _then_done(work: Callable[[Executor], Iterator[Any]], executor: Executor) -> Iterator[Any]:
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
