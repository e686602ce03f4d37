"""Everything that a command needs in order to measure: checks, a runtime, an executor, and a journal to resume from."""

import os
import platform
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from envbisect import __version__
from envbisect.errors import EnvbisectError, RunError, Unavailable
from envbisect.experiment.sample import Block, Sample
from envbisect.measure import preflight
from envbisect.measure.device import hardware
from envbisect.measure.executor import Conditions, Executor
from envbisect.measure.journal import Journal
from envbisect.measure.run_folder import save_names
from envbisect.measure.slurm.executor import SlurmExecutor
from envbisect.measure.workload import code_of
from envbisect.model.lock import Lock, digest
from envbisect.progress import Progress
from envbisect.runtimes.base import Runtime
from envbisect.store.cache import Cache


class Session:
    def __init__(self, executor: Executor, journal: Journal, progress: Progress) -> None:
        self.executor, self.journal, self.progress = executor, journal, progress
        self.names: dict[str, str] = {}  # by lock id
        self.aliases: dict[str, str] = {}  # further names, to lock ids
        self.replayed_seconds = 0.0
        self._workload = code_of(executor.conditions.workload)
        self._resumed_at = len(journal.blocks)
        self._recorded: defaultdict[tuple[str, ...], deque[list[Sample]]] = defaultdict(deque)
        for samples in journal.blocks:
            self._recorded[tuple(sorted(sample.lock for sample in samples))].append(samples)

    def name(self, lock: Lock, name: str) -> None:
        """A lock keeps its first name, and no two share one."""
        if lock.id not in self.names:
            namesakes = sum(taken.partition(" #")[0] == name for taken in self.names.values())
            self.names[lock.id] = f"{name} #{namesakes + 1}" if namesakes else name

    def take(self, block: Block, stage: str, processes_left: int | None, deadline: float) -> list[Sample] | None:
        """The samples that an interrupted run took for this block, or else new ones. None after the deadline."""
        waiting = self._recorded[block.signature]
        if (samples := next((s for s in waiting if _can_serve(s, block)), None)) is not None:
            waiting.remove(samples)
            self.replayed_seconds += sum(sample.seconds for sample in samples if sample.block < self._resumed_at)
            return samples
        if time.monotonic() >= deadline:
            return None
        seconds = [sample.seconds for samples in self.journal.blocks[-8:] for sample in samples]
        self.progress.outlook(stage, processes_left * statistics.fmean(seconds) if seconds and processes_left else None)
        taken, self.executor.deadline = [], deadline
        for samples in self.executor.batch(block, len(self.journal.blocks), self.names):
            if code_of(self.executor.conditions.workload) != self._workload:
                raise Unavailable(
                    "The benchmark was edited during the run.", "Undo that to resume, or run it again as it is."
                )
            self.journal.record(block.locks, samples)
            by_lock = {sample.lock: sample for sample in samples}
            self.progress.say("  " + " | ".join(self._shown(by_lock[lock.id]) for lock in block.locks))
            taken.append(samples)
        waiting += taken[1:]
        return taken[0] if taken else None

    def _shown(self, sample: Sample) -> str:
        metric = self.executor.conditions.metric
        value = metric.value(sample)
        shown = "fails" if value is None else ("over " if sample.outcome == "timed-out" else "") + metric.show(value)
        return f"{self.names[sample.lock]}: {shown}"


def _can_serve(samples: list[Sample], block: Block) -> bool:
    """A job's spare repeats were not inspected, and may have been timed briefly."""
    facts = [sample.facts for sample in samples if sample.outcome == "ok"]
    is_inspected, is_brief = all("shadowed" in own for own in facts), any("brief" in own for own in facts)
    return (is_inspected or not block.inspect) and (block.coarse or not is_brief)


def open_executor(locks: list[Lock], conditions: Conditions, cache: Cache, progress: Progress) -> Executor:
    return (SlurmExecutor if conditions.slurm else Executor).open(locks, conditions, cache, progress)


@contextmanager
def open_session(
    locks: list[Lock], conditions: Conditions, out: Path, fresh: bool, cache: Cache, progress: Progress
) -> Iterator[Session]:
    """`locks` are the environments that the user asked for. With the conditions, they identify the run."""
    here = None if conditions.slurm else hardware(conditions.device)
    with (
        closing(open_executor(locks, conditions, cache, progress)) as executor,
        closing(Journal(out, _fingerprint(locks, conditions, executor.runtime), fresh, here)) as journal,
    ):
        if journal.blocks:
            progress.say(f"Resuming with {sum(map(len, journal.blocks))} samples; --fresh starts again.")
        session = Session(executor, journal, progress)
        try:
            yield session
        except Unavailable:
            raise
        except EnvbisectError as error:
            journal.finish()  # whatever the user mends, the failed samples must not come back
            if isinstance(error, RunError) and executor.runtime.advice:
                raise RunError(error.cause, f"{error.next_step} {executor.runtime.advice}") from None
            raise
        finally:
            save_names(out, {name: lock for lock, name in session.names.items()} | session.aliases)


def check_device(locks: Mapping[str, Lock], conditions: Conditions) -> list[str]:
    """Raises for what makes timing these environments, by label, pointless. Returns the lesser doubts."""
    found = preflight.obstacles(locks, conditions.device)
    if conditions.gpu_checks and (fatal := [obstacle for obstacle in found if obstacle.is_fatal]):
        raise RunError("\n".join(obstacle.problem for obstacle in fatal), f"{fatal[0].next_step} {preflight.OVERRIDE}")
    return [obstacle.problem for obstacle in found]


def _fingerprint(locks: list[Lock], conditions: Conditions, runtime: Runtime) -> str:
    """The threshold, confidence and budget are left out: samples stay good when the terms change."""
    device = conditions.device
    machine = [platform.node(), platform.release(), len(os.sched_getaffinity(0))]
    return digest(
        [__version__, *(lock.id for lock in locks), conditions.workload.fingerprint(), conditions.metric.name],
        [device.request, device.description, [gpu.driver_cuda for gpu in device.gpus], conditions.gpu_checks],
        [dict(conditions.variables), runtime.identity],
        [*(conditions.slurm.nodes if conditions.slurm else machine), os.getcwd()],
    )
