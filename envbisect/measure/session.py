"""Everything that a command needs in order to measure: checks, a runtime, an executor, and a journal to resume from."""

import os
import platform
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import reduce
from pathlib import Path

from envbisect import __version__
from envbisect.errors import EnvbisectError, OutOfTime, RunError, Unavailable, listing
from envbisect.experiment.doubts import Doubt, notes
from envbisect.experiment.driver import Budget, Measure
from envbisect.experiment.protocol import Block, Reference, Turns, Untimed, Whole
from envbisect.experiment.sample import Sample
from envbisect.measure import advice, preflight
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import hardware
from envbisect.measure.executor import Executor
from envbisect.measure.gpu_checks import GPU_CHECKS, how_to_skip
from envbisect.measure.journal import Journal
from envbisect.measure.run_folder import save_names
from envbisect.measure.slurm.executor import SlurmExecutor
from envbisect.measure.workload import Command, code_of
from envbisect.model.lock import Lock, digest
from envbisect.progress import Progress
from envbisect.runtimes.base import Runtime
from envbisect.runtimes.shell import pythons_switches, withheld
from envbisect.store.cache import Cache
from envbisect.store.prefix import contested
from envbisect.store.pruning import mark_hybrids

NOTABLE_WAIT = 1.0
RECENT_BLOCKS = 3


class Session:
    """Answers a request from the journal if it can, and else by measuring."""

    def __init__(self, executor: Executor, journal: Journal, progress: Progress, ends: Sequence[Lock] = ()) -> None:
        self.executor, self.journal, self.progress, self.ends = executor, journal, progress, ends
        self.names: dict[str, str] = {}  # by lock id
        self.locks: set[Lock] = set()
        self.aliases: dict[str, str] = {}  # further names, to lock ids
        self.replayed_seconds = 0.0
        self._advice: list[str] = []
        self._workload = code_of(executor.conditions.workload)
        self._resumed_at = len(journal.blocks)
        # The machine's caches have not lasted.
        self._past = replace(reduce(Past.after, journal.blocks, Past()), warm=frozenset())
        self._seconds: list[float] = []  # of each block that was waited for, over its processes
        self.rewind()

    def rewind(self) -> None:
        """All samples so far will answer requests once more."""
        self._recorded: defaultdict[tuple[str, ...], list[list[Sample]]] = defaultdict(list)
        for samples in self.journal.blocks:
            self._recorded[tuple(sorted(sample.lock for sample in samples))].append(samples)

    @property
    def is_out_of_time(self) -> bool:
        """Never while the journal is replayed, so that no budget costs what has been measured before."""
        is_replaying = self._past.blocks == self._resumed_at and any(self._recorded.values())
        return self.executor.budget.left <= 0 and not is_replaying

    @property
    def doubts(self) -> list[Doubt]:
        waited = self.executor.budget.waited
        said = f"Another envbisect held the device for {waited:.0f} s. That wait was not counted towards the budget."
        on_the_run = notes([*self.executor.runtime.notes, *self._advice], "without a culprit")
        if real := self.executor.conditions.runtime.real_writes:
            shared = f"Writes to {listing(real, 3)} were real. If the workload reads them, one run steered the next."
            on_the_run.append(Doubt(shared))
        return on_the_run + notes([said] * (waited >= NOTABLE_WAIT), "in the details")

    @property
    def departures(self) -> list[Doubt]:
        """How these runs may differ from the user's own. An all-clear has to name that."""
        conditions, found = self.executor.conditions, []
        given = {*conditions.variables, *conditions.device.variables}
        if names := ", ".join(withheld(self.executor.runtime.inherited, given, self.ends)):
            found.append(f"Your shell sets these, and they were not passed on: {names}. --env NAME passes one.")
        modules = {pair: module for lock in self.ends for pair, module in contested(lock, self.executor.cache).items()}
        for (winner, loser), module in modules.items():
            found.append(
                f"{winner} and {loser} both have {module}, and the one of {winner} was used. Your installer may have "
                "left the other. To compare what it did, give the two installed environments."
            )
        return notes(found, "without a culprit")

    def order(self, request: Measure) -> bool:
        blocks = (request.block, *request.ahead)
        self.locks.update(locks := [lock for block in blocks for lock in block.locks])
        for lock in (lock for lock in locks if lock.id not in self.names):
            name = request.names[lock.id]  # a lock keeps its first name, and no two share one
            namesakes = sum(taken.partition(" #")[0] == name for taken in self.names.values())
            self.names[lock.id] = f"{name} #{namesakes + 1}" if namesakes else name
        wanted = (own for own in blocks if not any(_can_serve(taken, own) for taken in self._recorded[own.signature]))
        return self.executor.budget.left > 0 and all(self.executor.order(own, self._past, self.names) for own in wanted)

    def take(self, request: Measure) -> list[Sample]:
        block = request.block
        self.order(request)
        waiting = self._recorded[block.signature]
        if (samples := next((s for s in waiting if _can_serve(s, block)), None)) is not None:
            waiting.remove(samples)
            self.replayed_seconds += sum(sample.seconds for sample in samples if sample.block < self._resumed_at)
            return samples
        began = time.monotonic()
        if not (taken := list(self._measure(request)) if self.executor.budget.left > 0 else []):
            raise OutOfTime
        if not isinstance(block.protocol, Reference):
            self._seconds.append((time.monotonic() - began) / len(block.locks) / len(taken))
        waiting += taken[1:]
        return taken[0]

    def _measure(self, request: Measure) -> Iterator[list[Sample]]:
        block = request.block
        self.progress.outlook(request.status, request.standing, self._time_left(request))
        for samples in self.executor.batch(block, self._past, self.names):
            written = self.executor.conditions.runtime.real_writes  # where the workload may generate modules
            is_edited = any(not any(map(Path(file).is_relative_to, written)) for file in self.journal.edited())
            if is_edited or code_of(self.executor.conditions.workload) != self._workload:
                raise Unavailable(
                    "The benchmark was edited during the run.", "Undo that to resume, or run it again as it is."
                )
            self.journal.record(block.locks, samples)
            self._past = self._past.after(samples)
            self.executor.budget.processes += sum(sample.processes for sample in samples)
            by_lock = {sample.lock: sample for sample in samples}
            self.progress.measured(" | ".join(self._shown(by_lock[lock.id], request) for lock in block.locks))
            self._advise(samples)
            yield samples

    def _time_left(self, request: Measure) -> float:
        """Of the stage, by the latest blocks with their builds. The first has the downloads. A queue has no pace."""
        if not self._seconds[1:] or self.executor.conditions.slurm:
            return 0.0
        return request.blocks_left * len(request.block.locks) * statistics.fmean(self._seconds[1:][-RECENT_BLOCKS:])

    def _advise(self, samples: list[Sample]) -> None:
        workload = self.executor.conditions.workload
        is_slow = any(s.metrics.get(name, 0) >= advice.SLOW_COMMAND for s in samples for name in ("step", "cold-step"))
        if isinstance(workload, Command) and is_slow and not (self._advice or self.executor.conditions.symptom):
            self._advice += advice.on_a_slow_command(workload.text)
            for line in self._advice:
                self.progress.say(line)

    def _shown(self, sample: Sample, request: Measure) -> str:
        metric = self.executor.conditions.metric
        if judged := request.judge(sample):
            return f"{self.names[sample.lock]}: {judged}"
        if isinstance(sample.protocol, Untimed):
            how = "".join(f" ({failure.text[:60]})" for failure in sample.seen.failures[:1])
            return f"{self.names[sample.lock]}: {'runs' if sample.outcome == 'ok' and not how else 'fails'}{how}"
        if (value := metric.value(sample)) is None:
            return f"{self.names[sample.lock]}: {'times out' if sample.outcome == 'timed-out' else 'fails'}"
        return f"{self.names[sample.lock]}: {'over ' * (sample.outcome == 'timed-out')}{metric.show(value)}"


def _can_serve(taken: list[Sample], asked: Block) -> bool:
    """What has no steps was timed whole, also in its first block. A job's spare repeats were not inspected."""
    has_no_steps = taken[0].protocol == Whole() and asked.protocol == Turns()
    is_inspected = all(sample.inspected or sample.seen.built is False for sample in taken)
    return (taken[0].protocol == asked.protocol or has_no_steps) and (is_inspected or not asked.inspect)


def open_executor(
    locks: list[Lock], conditions: Conditions, cache: Cache, progress: Progress, budget: Budget | None = None
) -> Executor:
    return (SlurmExecutor if conditions.slurm else Executor).open(locks, conditions, cache, progress, budget)


@contextmanager
def open_session(
    locks: list[Lock],
    conditions: Conditions,
    out: Path,
    fresh: bool,
    budget: Budget,
    cache: Cache,
    progress: Progress,
    to_commit: bool = False,
) -> Iterator[Session]:
    """`locks` are the environments that the user asked for. With the conditions, they identify the run."""
    if conditions.symptom:
        conditions = replace(conditions, variables={**pythons_switches(locks), **conditions.variables})
    here = None if conditions.slurm else hardware(conditions.device)
    with (
        closing(open_executor(locks, conditions, cache, progress, budget)) as executor,
        closing(Journal(out, _fingerprint(locks, conditions, executor.runtime), fresh, here, to_commit)) as journal,
    ):
        if journal.blocks:
            progress.say(f"Resuming with {sum(map(len, journal.blocks))} samples; --fresh starts again.")
        session = Session(executor, journal, progress, locks)
        try:
            yield session
        except Unavailable:
            raise
        except EnvbisectError as error:
            journal.finish()  # whatever the user mends, the failed samples must not come back
            if isinstance(error, RunError) and executor.runtime.advice:
                raise type(error)(error.cause, f"{error.next_step} {executor.runtime.advice}") from None
            raise
        finally:
            mark_hybrids(cache, session.locks, locks)
            save_names(out, {name: lock for lock, name in session.names.items()} | session.aliases)


def check_device(locks: Mapping[str, Lock], conditions: Conditions) -> list[str]:
    """Raises for what makes timing these environments, by label, pointless. Returns the lesser doubts."""
    found = preflight.obstacles(locks, conditions.device, conditions.gpu_checks)
    if fatal := [obstacle for obstacle in found if obstacle.is_fatal]:
        next_step = f"{fatal[0].next_step} {how_to_skip(fatal[0].check)}"
        raise RunError("\n".join(obstacle.problem for obstacle in fatal), next_step)
    return [obstacle.problem for obstacle in found]


def _fingerprint(locks: list[Lock], conditions: Conditions, runtime: Runtime) -> str:
    """The threshold, confidence and budget are left out: samples stay good when the terms change."""
    device = conditions.device
    checks = len(conditions.gpu_checks) == len(GPU_CHECKS) or sorted(conditions.gpu_checks) or False
    machine = [platform.node(), platform.release(), len(os.sched_getaffinity(0))]
    return digest(
        [__version__, *(lock.id for lock in locks), conditions.workload.fingerprint(), conditions.metric.name],
        [device.request, device.description, [gpu.driver_cuda for gpu in device.gpus], checks],
        conditions.runtime.real_writes,
        [dict(conditions.variables), runtime.identity],
        [*(conditions.slurm.nodes if conditions.slurm else machine), os.getcwd()],
        *[(symptom.find, symptom.pattern, symptom.files) for symptom in filter(None, [conditions.symptom])],
    )
