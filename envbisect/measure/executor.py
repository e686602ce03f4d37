"""Runs blocks on this machine, one at a time."""

import math
import os
import platform
import random
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from envbisect.errors import RunError, Unavailable
from envbisect.experiment.sample import Block, Metric, Sample
from envbisect.measure import checks, preflight, procfs
from envbisect.measure.command import run_command
from envbisect.measure.device import Device, hardware
from envbisect.measure.loaded_stack import loaded_stack
from envbisect.measure.profiling import Recording, record
from envbisect.measure.slurm.options import Slurm
from envbisect.measure.telemetry import Telemetry
from envbisect.measure.trial import Trial
from envbisect.measure.turns import MEMORY_HEADROOM, NoRoom, take_turns
from envbisect.measure.workload import Benchmark, Command, Workload
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.runtimes.base import Runtime, RuntimeChoice
from envbisect.runtimes.choose import open_runtime
from envbisect.store.cache import Cache
from envbisect.store.prefix import Prefix, build_prefix, downloads, is_built

MAX_PADDING = 4096
LEAST_FREE_BYTES = 2**20
# A command that takes longer than this hardly notices cold caches, so its first run counts.
COLD_START_MATTERS_BELOW = 30.0
SHORTEST_WAIT = 10.0
RETAKES = 3  # in a row. A GPU that is still disturbed then, such as a laptop's, always is.
WAIT_FACTOR = 20  # times the first step of a process that finished


@dataclass(frozen=True)
class Conditions:
    """Everything about a measurement but the lock."""

    workload: Workload
    device: Device
    metric: Metric = field(default_factory=Metric)
    variables: Mapping[str, str] = field(default_factory=dict)
    runtime: RuntimeChoice = field(default_factory=RuntimeChoice)
    gpu_checks: bool = True
    slurm: Slurm | None = None  # else blocks run on this machine


class Executor:
    def __init__(self, conditions: Conditions, runtime: Runtime, cache: Cache, progress: Progress) -> None:
        self.conditions, self.runtime, self.cache, self.progress = conditions, runtime, cache, progress
        self.side_by_side = True
        self.deadline = math.inf  # for waiting in a queue
        self.unrecorded = 0  # processes that warmed a cache, or were disturbed
        self.warm: set[str] = set()
        self._telemetry = Telemetry.of(conditions.device.gpus[0]) if conditions.device.gpus else None
        self._retakes_left = RETAKES
        self._largest = 0.0  # bytes, of one process

    @classmethod
    def open(cls, locks: list[Lock], conditions: Conditions, cache: Cache, progress: Progress) -> Self:
        """To be closed. `locks` are the environments that the user asked for."""
        device, folders = conditions.device, conditions.workload.folders
        gpus = [gpu.uuid for gpu in device.gpus]
        runtime = open_runtime(conditions.runtime, locks, gpus, folders, conditions.variables, cache, progress)
        with ExitStack() as undo:
            undo.callback(runtime.close)
            progress.say(f"Device: {device.description}. Runtime: {runtime.description}.")
            executor = cls(conditions, runtime, cache, progress)
            if conditions.gpu_checks and any(preflight.expects_gpu(lock, device) for lock in locks):
                executor.require_idle_gpu()
            undo.pop_all()
        return executor

    def close(self) -> None:
        self.runtime.close()

    def require_idle_gpu(self) -> None:
        with self._device_to_ourselves():
            if self._telemetry and (occupation := self._telemetry.occupation()):
                raise Unavailable(
                    f"{self.conditions.device.description} is busy with another job ({occupation}).",
                    f"Wait for it, or choose another GPU with --device cuda:N. {preflight.OVERRIDE}",
                )

    def batch(self, block: Block, number: int, names: Mapping[str, str]) -> Iterator[list[Sample]]:
        """The block's samples. Where waiting is dear, also those of repeats that have not been asked for yet."""
        yield self.run(block, number, names)

    def run(self, block: Block, number: int, names: Mapping[str, str]) -> list[Sample]:
        """One sample for each lock. `names` says what to call the locks, by id."""
        sample = partial(Sample, node=platform.node(), block=number)
        prefixes, samples = self._build_all(block, number, names)
        # Rotation gives each lock each place in turn, also when the same block is repeated only a few times.
        order = list(prefixes)
        order = order[number % len(order) :] + order[: number % len(order)] if order else []
        with self._device_to_ourselves():
            self.progress.doing("Timing " + ", ".join(names[lock.id] for lock in prefixes))
            started = time.perf_counter()
            trials = self._measure_undisturbed([(lock, prefixes[lock]) for lock in order], number, block)
        seconds = (time.perf_counter() - started) / max(1, len(trials))
        for trial in (trial for trial in trials if trial.outcome != "ok"):
            self._require_a_sound_machine(trial.problem)
        if block.inspect:
            self._shorten_the_wait(trials)
        for trial in trials:
            self._check(trial, block.inspect)
            loaded = {owner for owner in map(trial.prefix.owner, trial.files) if owner} if block.inspect else set()
            samples.append(
                sample(
                    trial.lock.id,
                    outcome=trial.outcome,
                    metrics=trial.metrics,
                    seconds=seconds,
                    cold=trial.lock.id not in self.warm,
                    problem=trial.problem.replace(f"{trial.prefix.path}/", ""),
                    facts=trial.facts,
                    loaded=tuple(sorted(loaded)),
                    hot=trial.hot,
                )
            )
            self.warm.add(trial.lock.id)
        return samples

    def profile(self, lock: Lock, name: str) -> Recording:
        new_trial = partial(self._trial, lock, self._build(lock, name), 0)
        with self._device_to_ourselves():
            self.progress.doing(f"Profiling {name}")
            return record(new_trial, self.conditions.workload, self.conditions.device.request, name)

    def _require_a_sound_machine(self, problem: str) -> None:
        """A full disk or a lost daemon makes any environment fail, and must not be held against one."""
        self.runtime.require_alive()
        full = [
            place
            for place in (self.cache.root, tempfile.gettempdir())
            if shutil.disk_usage(place).free < LEAST_FREE_BYTES
        ]
        if full or any(sign in problem for sign in ("No space left on device", "Disk quota exceeded")):
            raise Unavailable(
                f"The disk is full{f' at {full[0]}' if full else ''}: {problem}",
                "Make room ('envbisect cache prune' helps), then run the same command again.",
            )

    def _device_to_ourselves(self) -> AbstractContextManager[None]:
        waiting = partial(self.progress.doing, "Waiting for another envbisect to finish a measurement")
        return self.cache.exclusive(f"device-{platform.node()}-{self.conditions.device.slot}", waiting)

    def _build_all(
        self, block: Block, number: int, names: Mapping[str, str]
    ) -> tuple[dict[Lock, Prefix], list[Sample]]:
        """The prefixes, and a sample for each lock that has none."""
        prefixes, broken = {}, []
        for lock in block.locks:
            try:
                prefixes[lock] = self._build(lock, names[lock.id])
            except Unavailable:
                raise
            except RunError as error:
                self._require_a_sound_machine(error.cause)
                facts = {"built": False, **({"lacks": "device"} if isinstance(error, preflight.Unfit) else {})}
                broken.append(Sample(lock.id, platform.node(), number, "broken", problem=error.cause, facts=facts))
        return prefixes, broken

    def _build(self, lock: Lock, name: str) -> Prefix:
        for obstacle in preflight.obstacles({"it": lock}, self.conditions.device) if self.conditions.gpu_checks else ():
            if obstacle.is_fatal:
                raise preflight.Unfit(obstacle.problem, obstacle.next_step)
        if not is_built(lock, self.cache):
            size = sum(downloads(lock, self.cache).values())
            self.progress.doing(f"Building {name}" + (f" ({size / 1e6:,.0f} MB to download)" if size >= 1e6 else ""))
        prefix = build_prefix(lock, self.cache)
        self.runtime.prepare(lock, prefix)
        return prefix

    def _trial(self, lock: Lock, prefix: Prefix, number: int) -> Trial:
        extra = {
            # The same within a block, so that both sides do the same work; different between blocks, so that no
            # lucky hash order lasts. The padding moves the stack for the same reason.
            "PYTHONHASHSEED": str(number),
            "ENVBISECT_PADDING": "x" * random.Random(f"{lock.id}{number}").randrange(MAX_PADDING),
            **self.conditions.variables,
            **self.conditions.device.variables,
        }
        return Trial(lock, prefix, partial(self.runtime.start, lock, prefix, extra=extra))

    def _measure_undisturbed(self, built: Sequence[tuple[Lock, Prefix]], number: int, block: Block) -> list[Trial]:
        """A block is retaken whole, because its samples are only compared with each other."""
        while True:
            state: dict[str, Any] = {}
            with self._telemetry.watching(state.update) if self._telemetry else nullcontext():
                trials = self._measure(built, number, block)
            on_gpu = [trial for trial in trials if state and self._may_have_used_gpu(trial)]
            for trial in on_gpu:
                trial.facts["gpu_state"] = state
            if not (on_gpu and state["disturbed"]):
                self._retakes_left = RETAKES
                return trials
            if not (self._retakes_left and self.conditions.gpu_checks):
                return trials
            self._retakes_left -= 1
            self.unrecorded += len(trials)
            self.progress.say(f"  Disturbed by {' and '.join(state['disturbed'])}; timing these again.")

    def _may_have_used_gpu(self, trial: Trial) -> bool:
        used = checks.device_used(trial)
        return used == "cuda" if used else preflight.expects_gpu(trial.lock, self.conditions.device)

    def _measure(self, built: Sequence[tuple[Lock, Prefix]], number: int, block: Block) -> list[Trial]:
        workload, inspect = self.conditions.workload, block.inspect
        if isinstance(workload, Command):
            return [self._time_command(workload, lock, prefix, number, inspect) for lock, prefix in built]
        if self.conditions.metric.name in ("startup", "first-step"):
            for lock, prefix in built:
                if lock.id not in self.warm:
                    self._step([self._trial(lock, prefix, number)], workload, inspect=False)
                    self._primed(lock)
        if self.side_by_side:
            try:
                trials = [self._trial(*pair, number) for pair in built]
                return self._step(trials, workload, inspect, block.coarse, self._starting_at_once(block))
            except NoRoom:
                self.side_by_side = False
                self.progress.say("The processes do not fit in memory together, so they now run one after the other.")
        return [self._step([self._trial(*pair, number)], workload, inspect)[0] for pair in built]

    def _starting_at_once(self, block: Block) -> int:
        """Imports are most of a process's life. Only processes whose size is known, and that surely fit, share them."""
        may_share = not block.times_startup and self.conditions.metric.name not in ("startup", "first-step")
        fits = 0 < self._largest * len(block.locks) * MEMORY_HEADROOM < procfs.available_memory()
        return len(os.sched_getaffinity(0)) if may_share and fits else 1

    def _step(
        self, trials: list[Trial], benchmark: Benchmark, inspect: bool, coarse: bool = False, at_once: int = 1
    ) -> list[Trial]:
        take_turns(trials, benchmark, self.conditions.device.request, inspect, coarse, at_once)
        self._largest = max([self._largest, *(trial.metrics.get("memory", 0) for trial in trials)])
        return trials

    def _time_command(self, command: Command, lock: Lock, prefix: Prefix, number: int, inspect: bool) -> Trial:
        is_cold = lock.id not in self.warm
        first = self._trial(lock, prefix, number)
        wants_memory = self.conditions.metric.name == "memory"
        run_command(first, command, watch=wants_memory or is_cold or inspect)
        if not (is_cold or inspect) or first.outcome != "ok" or first.metrics["step"] > COLD_START_MATTERS_BELOW:
            return first
        self._primed(lock)
        second = self._trial(lock, prefix, number)
        run_command(second, command, watch=wants_memory)
        second.files |= first.files
        second.programs |= first.programs
        second.metrics["cold-step"] = first.metrics["step"]
        return second

    def _shorten_the_wait(self, trials: Sequence[Trial]) -> None:
        """If an end times out, many hybrids will. Far less patience tells them from the ones that finish."""
        workload = self.conditions.workload
        cut_short = [trial for trial in trials if trial.outcome == "timed-out" and "step" in trial.metrics]
        finished = [
            trial.metrics.get("first-step") or trial.metrics["step"] for trial in trials if trial.outcome == "ok"
        ]
        if cut_short and finished and workload.step_limit == math.inf:
            limit = min(workload.timeout, math.ceil(max(SHORTEST_WAIT, WAIT_FACTOR * max(finished))))
            self.conditions = replace(self.conditions, workload=replace(workload, step_limit=limit))
            for trial in cut_short:
                # Equal bounds, or the search would see a step between two timeouts.
                trial.metrics |= {name: limit for name in ("step", "first-step") if trial.metrics.get(name, 0) > limit}

    def _primed(self, lock: Lock) -> None:
        self.warm.add(lock.id)
        self.unrecorded += 1

    def _check(self, trial: Trial, inspect: bool) -> None:
        if trial.outcome != "ok":
            return
        trial.facts |= {"device": checks.device_used(trial), "cores": len(os.sched_getaffinity(0))}
        trial.facts["hardware"] = hardware(self.conditions.device)
        if stack := loaded_stack(trial):
            trial.facts["stack"] = stack
        if problem := checks.mismatch(trial):
            trial.fail(problem)
        elif self.conditions.device.request == "cuda" and trial.facts["device"] == "cpu":
            trial.fail("it was asked to run on the GPU, and ran on the CPU")
        elif inspect:
            shadowed = checks.shadowed(trial)
            trial.facts |= {"shadowed": list(shadowed), "bypassed": sorted(set(map(str, shadowed.values())))}
            trial.facts["foreign_python"] = checks.foreign_interpreter(trial)
