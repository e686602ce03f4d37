"""Runs blocks on this machine, one at a time. It keeps nothing from one to the next but built and open things."""

import os
import platform
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self, TypeVar

from envbisect.errors import RunError, Unavailable
from envbisect.experiment.driver import Budget
from envbisect.experiment.metric import BETWEEN, PHASE
from envbisect.experiment.protocol import Block, Untimed, is_matched
from envbisect.experiment.sample import Sample, Seen
from envbisect.experiment.stepping import Stepping
from envbisect.masking import masked
from envbisect.measure import advice, checks, disturbances, preflight
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import hardware
from envbisect.measure.failures import note_failures
from envbisect.measure.opened_files import untouched
from envbisect.measure.profiling import Recording, record
from envbisect.measure.pytest_results import Plugin
from envbisect.measure.script import Script
from envbisect.measure.secrets import remember_secrets_of
from envbisect.measure.sources import own_modules
from envbisect.measure.telemetry import Telemetry
from envbisect.measure.timing import time_block
from envbisect.measure.trial import Trial
from envbisect.measure.views import Views
from envbisect.measure.workload import Benchmark, Command, may_compile
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.runtimes.activation import STDOUT, jit_folder
from envbisect.runtimes.base import Runtime
from envbisect.runtimes.choose import open_runtime
from envbisect.runtimes.host import JIT_CACHES, what_was_withheld
from envbisect.store.cache import Cache
from envbisect.store.prefix import Prefix, build_prefix, downloads, is_built
from envbisect.store.pruning import trash_of

T = TypeVar("T")

MAX_PADDING = 4096
LEAST_FREE_BYTES = 2**20
RETAKES = 3  # in a row. A GPU that is still disturbed then, such as a laptop's, always is.


class Executor:
    def __init__(self, conditions: Conditions, runtime: Runtime, cache: Cache, progress: Progress) -> None:
        if conditions.device.gpus and isinstance(conditions.workload, Benchmark):
            conditions = replace(conditions, workload=conditions.workload.suited_to(conditions.device.gpus[0]))
        self.conditions, self.runtime, self.cache, self.progress = conditions, runtime, cache, progress
        self.budget = Budget()
        self._telemetry = Telemetry(conditions.device.gpus)
        self._has_timed = False
        self._scratch = ExitStack()  # of one block
        self._exits = ExitStack()
        self._exits.callback(runtime.close)

    @classmethod
    def open(
        cls, locks: list[Lock], conditions: Conditions, cache: Cache, progress: Progress, budget: Budget | None = None
    ) -> Self:
        """To be closed. `locks` are the environments that the user asked for."""
        remember_secrets_of(conditions.workload)
        device = conditions.device
        folders = [*conditions.workload.folders, *{Path(own) for lock in locks for own in lock.projects.values()}]
        gpus = [gpu.uuid for gpu in device.gpus]
        given = conditions.runtime, locks, gpus, folders, conditions.variables
        runtime = open_runtime(*given, cache, progress, may_compile(conditions.workload))
        with ExitStack() as undo:
            undo.callback(runtime.close)
            progress.say(f"Device: {device.description}. Runtime: {runtime.description}.")
            for warning in conditions.workload.warnings() if isinstance(conditions.workload, Script) else ():
                progress.say(warning)
            executor = cls(conditions, runtime, cache, progress)
            undo.callback(executor.close)
            executor.budget = budget or executor.budget
            if not conditions.slurm:  # a job's node has a protection of its own
                progress.say(f"Protection of your files: {executor._views.protection.description}.")
            if "busy" in conditions.gpu_checks and any(preflight.expects_gpu(lock, device) for lock in locks):
                executor.require_an_idle_gpu()
            undo.pop_all()
        return executor

    def close(self) -> None:
        self._exits.close()

    def require_an_idle_gpu(self) -> None:
        """Which of several the workload uses shows in its first block."""
        offered = [gpu.uuid for gpu in self.conditions.device.gpus]
        with self._device_to_ourselves():
            if len(busy := self._telemetry.occupations(offered)) == len(offered):
                disturbances.refuse_busy(self.conditions.device, busy)

    def order(self, block: Block, past: Past, names: Mapping[str, str]) -> bool:
        """Begins with a block that `batch` will be asked for, if it can do that beside others."""
        return False

    def batch(self, block: Block, past: Past, names: Mapping[str, str]) -> Iterator[list[Sample]]:
        """The block's samples. Where waiting is dear, also those of repeats that have not been asked for yet."""
        yield self.run(block, past, names)

    def run(self, block: Block, past: Past, names: Mapping[str, str]) -> list[Sample]:
        """One sample for each lock. `names` says what to call the locks, by id."""
        prefixes, samples = self._build_all(block, past, names)
        if not prefixes:
            return samples
        # Rotation gives each lock each place in turn, also when the same block is repeated only a few times.
        order, first = list(prefixes.items()), 0 if is_matched(block.protocol) else past.blocks % len(prefixes)
        is_timed = self.conditions.symptom is None
        order = order[first:] + order[:first]
        with self._device_to_ourselves(), self._scratch:
            if is_timed and not (self._has_timed or trash_of(self.cache)):  # emptying that is our own work
                disturbances.warn_of_busy_cores(self.progress)
                self._has_timed = True
            self.progress.doing(
                ("Timing " if is_timed else "Running ") + ", ".join(names[lock.id] for lock in prefixes)
            )
            started = time.perf_counter()
            with untouched(order if past.untouched and is_timed else ()) as saw_nothing:
                trials = self._measure_undisturbed(order, block, past)
                for trial in trials if saw_nothing() else ():
                    trial.note(untouched=True)
        seconds, machine = (time.perf_counter() - started) / len(trials), hardware(self.conditions.device)
        for trial in trials:
            if trial.outcome == "ok":
                trial.note(cores=len(os.sched_getaffinity(0)), hardware=machine)
                checks.check(trial, self.conditions)
                if trial.outcome != "ok" and self.conditions.symptom:  # such as by falling back to the CPU
                    note_failures(trial, self.conditions.symptom)
            else:
                if trial.outcome == "timed-out" and is_timed:
                    checks.check_timeout(trial, self.conditions)
                self._require_a_sound_machine(trial.problem)
                passed = {**self.runtime.inherited, **self.conditions.variables, **trial.lock.variables}
                if not trial.seen.lacks and (advice.lacking_modules(trial.problem) or advice.asked_for(trial.problem)):
                    trial.note(lacks="package")
                hints = list(what_was_withheld(trial.problem, passed)) or advice.on_imports(trial.problem)
                trial.problem = masked("\n".join([trial.problem, *hints]), is_output=True)
            if trial.seen.lacks == "device":
                trial.problem += f". {checks.why_not_the_gpu(trial)}"
            if not isinstance(self.conditions.workload, Command):
                trial.note(imported=own_modules(trial.files, trial.prefix, self.conditions.workload.root))
        ran = [trial.sample(platform.node(), past.blocks, seconds, trial.lock.id not in past.warm) for trial in trials]
        return [*ran, *(replace(sample, protocol=ran[0].protocol) for sample in samples)]

    def profile(self, lock: Lock, name: str, stepping: Stepping | None = None, rank: int | None = None) -> Recording:
        """Of several ranks, by default the busiest."""
        prefix = self._ready(lock, name)

        def new_trial() -> Trial:
            return replace(self._trial(lock, prefix, Block((lock,), inspect=True), 0), seen=Seen(rank=rank))

        with self._device_to_ourselves(), self._scratch:
            self.progress.doing(f"Profiling {name}")
            return self._views.until_settled(
                partial(record, new_trial, self.conditions, self._telemetry, name, stepping)
            )

    def attend(self, lock: Lock, name: str, work: Callable[[Trial], T]) -> T:
        """Gives `work` a trial whose process yields no sample."""
        prefix, block = self._ready(lock, name), Block((lock,), Untimed())
        with self._device_to_ourselves(), self._scratch:
            starter = partial(self._views.start, self._variables(lock, 0))
            self.progress.doing(f"Running {name}")
            return self._views.until_settled(lambda: work(Trial(lock, prefix, starter, block)))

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

    @contextmanager
    def _device_to_ourselves(self) -> Iterator[None]:
        since: list[float] = []

        def on_wait() -> None:
            since.append(time.monotonic())
            self.progress.doing("Waiting for another envbisect to finish a measurement")

        with ExitStack() as held:
            for slot in self.conditions.device.slots:
                held.enter_context(self.cache.exclusive(f"device-{platform.node()}-{slot}", on_wait))
            self.budget.waited += time.monotonic() - since[0] if since else 0
            yield

    def _build_all(self, block: Block, past: Past, names: Mapping[str, str]) -> tuple[dict[Lock, Prefix], list[Sample]]:
        """The prefixes, and a sample for each lock that has none."""
        prefixes, broken = {}, []
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            builds = {lock: pool.submit(self._build, lock, names[lock.id]) for lock in block.locks}
        for lock, build in builds.items():
            try:
                self.runtime.prepare(lock, build.result())
                prefixes[lock] = build.result()
            except Unavailable:
                raise
            except RunError as error:
                self._require_a_sound_machine(error.cause)
                seen = Seen(built=False, lacks="device" if isinstance(error, preflight.Unfit) else None)
                where = lock.id, platform.node(), past.blocks
                broken.append(Sample(*where, "broken", problem=error.cause, seen=seen, protocol=block.protocol))
        return prefixes, broken

    def _ready(self, lock: Lock, name: str) -> Prefix:
        self.runtime.prepare(lock, prefix := self._build(lock, name))
        return prefix

    def _build(self, lock: Lock, name: str) -> Prefix:
        for obstacle in preflight.obstacles({"it": lock}, self.conditions.device, self.conditions.gpu_checks):
            if obstacle.is_fatal:
                raise preflight.Unfit(obstacle.problem, obstacle.next_step)
        if not is_built(lock, self.cache):
            size = sum(downloads(lock, self.cache).values())
            self.progress.doing(f"Building {name}" + (f" ({size / 1e6:,.0f} MB to download)" if size >= 1e6 else ""))
        return build_prefix(lock, self.cache)

    @cached_property
    def _views(self) -> Views:
        views = Views(self.conditions, self.runtime, self.cache, self.progress)
        self._exits.callback(views.close)
        return views

    def _variables(self, lock: Lock, number: int) -> dict[str, str]:
        compiles_anew = self.conditions.metric.name == "first-step"
        return {
            # The same within a block, so that both sides do the same work; different between blocks, so that no
            # lucky hash order lasts. The padding moves the stack for the same reason.
            "PYTHONHASHSEED": str(0 if self._compares_output else number),
            "ENVBISECT_PADDING": "x" * random.Random(f"{lock.id}{number}").randrange(MAX_PADDING),
            **(self._empty_jit_caches(lock) if compiles_anew else {}),
            **self.conditions.variables,
            **self.conditions.device.variables,
        }

    def _empty_jit_caches(self, lock: Lock) -> dict[str, str]:
        """Or only a lock's very first process would compile anything."""
        folder = self._scratch.enter_context(tempfile.TemporaryDirectory(dir=jit_folder(lock, self.cache)))
        return {name: tempfile.mkdtemp(dir=folder) for name in JIT_CACHES}

    def _trial(self, lock: Lock, prefix: Prefix, block: Block, number: int) -> Trial:
        variables, stdout = self._variables(lock, number), self._file_for_stdout(lock)
        starter = partial(self._views.start, variables | ({STDOUT: str(stdout)} if stdout else {}))
        by_phase = self.conditions.metric.name.startswith((PHASE, BETWEEN))
        trial = Trial(lock, prefix, starter, block, by_phase, stdout=stdout, salt=self.cache.salt if stdout else b"")
        return replace(trial, symptom=self.conditions.symptom, plugin=self._plugin_for_pytest(lock, block))

    def _plugin_for_pytest(self, lock: Lock, block: Block) -> Plugin | None:
        if not self.conditions.symptom or self._compares_output:
            return None
        folder = Path(self._scratch.enter_context(tempfile.TemporaryDirectory(dir=jit_folder(lock, self.cache))))
        return Plugin(folder, block.protocol.tests if isinstance(block.protocol, Untimed) else ())

    @property
    def _compares_output(self) -> bool:
        return self.conditions.symptom is not None and self.conditions.symptom.find == "difference"

    def _file_for_stdout(self, lock: Lock) -> Path | None:
        if not self._compares_output:
            return None
        return Path(self._scratch.enter_context(tempfile.NamedTemporaryFile(dir=jit_folder(lock, self.cache))).name)

    def _measure_undisturbed(self, built: Sequence[tuple[Lock, Prefix]], block: Block, past: Past) -> list[Trial]:
        """A block is retaken whole, because its samples are only compared with each other."""
        spent, compiled = [0] * len(built), partial(disturbances.compiled_bytes, self.conditions.device, self.cache)
        for retakes in range(RETAKES + 1):
            compiled_before = compiled()
            with disturbances.stops() as causes, self._telemetry.watching(past.gpus) as watched:
                trials = self._measure(built, block, past)
            causes += disturbances.of_the_gpus(trials, self._telemetry, watched, self.conditions, past)
            compiling = [t for t in trials if t.outcome == "timed-out" and compiled() > compiled_before]
            for trial in compiling:  # it goes on from its cache the next time
                trial.fail(f"{trial.problem}, while the driver compiled kernels for this GPU. Raise --timeout")
                causes.append("the driver's compiling of kernels")
            spent = [before + trial.processes for before, trial in zip(spent, trials, strict=True)]
            if not causes or retakes == RETAKES:
                break
            self.progress.say(f"  Disturbed by {' and '.join(dict.fromkeys(causes))}; timing these again.")
        for trial, processes in zip(trials, spent, strict=True):
            trial.processes = processes
        return trials

    def _measure(self, built: Sequence[tuple[Lock, Prefix]], block: Block, past: Past) -> list[Trial]:
        def new_trial(lock: Lock, prefix: Prefix, block: Block) -> Trial:
            return self._trial(lock, prefix, block, past.blocks)

        def measure() -> list[Trial]:
            terms = views.allowed(block), past, self.conditions
            return time_block(built, *terms, new_trial, self._telemetry, self.progress)

        views, in_vain = self._views, self._views.processes_in_vain
        trials = views.until_settled(measure)
        trials[0].processes += views.processes_in_vain - in_vain
        return trials
