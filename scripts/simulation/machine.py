"""A simulated machine. Only the steps and the clock are made up: the probe's loop, the warm-up, the turns, the
timeouts, the session and its replay of a journal are those that users run."""

import json
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import patch

from envbisect.experiment.protocol import Block, Turns
from envbisect.experiment.sample import Sample
from envbisect.experiment.stepping import Stepping
from envbisect.measure import disturbances, executor, procfs, running, timing, worker
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import choose_device
from envbisect.measure.journal import Journal
from envbisect.measure.script import Script
from envbisect.measure.session import Session
from envbisect.measure.workload import Benchmark, Workload
from envbisect.model.lock import Key, Lock
from envbisect.probe import worker as probe
from envbisect.progress import Progress
from envbisect.runtimes.base import Runtime
from envbisect.runtimes.process import Process
from envbisect.store.cache import Cache
from envbisect.store.prefix import Prefix
from simulation.noise import JITTER_SECONDS, Noise
from simulation.scenarios import Scenario

# With a warm cache, as measured on the example pair.
BUILD_SECONDS = 1.0
STARTUP_SECONDS = 2.0


class Machine(Runtime):
    name = description = "simulated"

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario, self.noise = scenario, Noise(seed, scenario.deviation)
        self.now, self.processes, self.built = 0.0, 0, set[str]()
        self.inherited = {}
        workload: Workload = Benchmark("simulated", Path("/simulated/bench.py"))
        if (course := scenario.course).ends:  # as a survey would find it
            workload = Script("simulated", "job.py", stepping=Stepping("loop", "job.py:1", lasts=course.at))
        conditions = Conditions(workload, choose_device("cpu"), symptom=scenario.symptom)
        self.executor = _Executor(conditions, self, Cache.default(), Progress())

    def start(self, lock: Lock, *_: object) -> Process:
        self.processes += 1
        self.now += BUILD_SECONDS * (lock.id not in self.built)
        self.built.add(lock.id)
        return _Process(self, lock)

    @contextmanager
    def running(self) -> Iterator[None]:
        clock = SimpleNamespace(perf_counter=lambda: self.now, monotonic=lambda: self.now)
        with ExitStack() as patches:
            for module in (probe, worker, executor, running):
                patches.enter_context(patch.object(module, "time", clock))
            patches.enter_context(patch.multiple(probe, peak_memory=lambda: 10**8, module_files=list))
            patches.enter_context(patch.object(procfs, "available_memory", lambda: 10**11))
            patches.enter_context(patch.object(disturbances, "warn_of_busy_cores", lambda _: None))
            if self.scenario.symptom:  # threads would share the one clock
                patches.enter_context(patch.object(timing, "_starting_at_once", lambda *_: 1))
            yield

    def session(self, earlier: Sequence[Sequence[Sample]] = ()) -> Session:
        """That resumes from the `earlier` blocks."""
        blocks = [[Sample.from_json(json.loads(json.dumps(s.to_json()))) for s in block] for block in earlier]
        journal = SimpleNamespace(blocks=blocks, record=lambda _, samples: blocks.append(samples), edited=list)
        journal.path, journal.finish = None, lambda **_: None
        return Session(self.executor, cast(Journal, journal), Progress())

    def time(self, lock: Lock) -> float | None:
        """One process by itself, as a rival would run it."""
        (sample,) = self.executor.run(Block((lock,), Turns()), Past(), {lock.id: ""})
        return sample.metrics.get("step")

    @property
    def bill(self) -> tuple[int, int, float]:
        """Environments, processes and modelled seconds."""
        return len(self.built), self.processes, self.now


class _Prefix(Prefix):
    """Each package has one file, which is called as it is."""

    owners: dict[str, Key] = {}  # noqa: RUF012

    def owner(self, file: str) -> Key:
        return Key("conda", file)


class _Executor(executor.Executor):
    """Without files."""

    @cached_property
    def _views(self) -> Any:
        return SimpleNamespace(
            start=lambda _variables, trial, _command: cast(Machine, self.runtime).start(trial.lock),
            until_settled=lambda run: run(),
            allowed=lambda block: block,
            processes_in_vain=0,
        )

    def _build(self, lock: Lock, name: str) -> Prefix:
        return _Prefix(Path("/simulated"))

    def _variables(self, lock: Lock, number: int) -> dict[str, str]:
        return {}

    def _file_for_stdout(self, lock: Lock) -> None:
        pass

    @contextmanager
    def _device_to_ourselves(self) -> Iterator[None]:
        yield


class _Runner(probe.Runner):
    def __init__(self, machine: Machine, lock: Lock, process: "_Process", request: probe.Message) -> None:
        self.machine, self.process, noise = machine, process, machine.noise
        machine.now += STARTUP_SECONDS
        self.spent, self.times = 0.0, dict[str, float]()
        if machine.scenario.symptom:
            self._run_for_a_symptom(lock)
            return
        if (program := machine.scenario.program(lock, noise.rng)) is None:
            raise probe.Refusal("crash", "it crashed")
        self.program, self.luck = program, noise.luck(lock.id, machine.now)
        self.unrest = 2 if machine.scenario.erratic and program.ratio > 1.1 else 1
        self.speed, self.speed_until = 1.0, 0.0
        is_whole = request.get("stepping") and request["stepping"]["kind"] == "run"
        wait = self._wait if program.course.has_queue else None
        self.begin(SimpleNamespace(step=self._whole if is_whole else self._step, synchronize=wait), None)
        if program.course.ends and not is_whole:
            self._spend(program.outside("loading"))
            self.times["before"] = self.spent

    def _run_for_a_symptom(self, lock: Lock) -> None:
        machine, rng = self.machine, self.machine.noise.rng
        if error := machine.scenario.error(lock, rng):
            self.process.printed = f'Traceback (most recent call last):\n  File "lib.py", line 3, in run\n{error}\n'
            for read in self.process.readers:
                read(self.process.printed.encode())
            raise probe.Refusal("crash", error)
        result = machine.scenario.result(lock, rng)

        def step(_state: None) -> object:
            machine.now += STARTUP_SECONDS
            return None if self.steps_taken else result

        self.begin(SimpleNamespace(step=step), None)

    def _speed(self) -> float:
        now, noise = self.machine.now, self.machine.noise
        if now >= self.speed_until:
            self.speed = math.exp(noise.drift(now) + self.unrest * (self.luck + noise.jitter()))
            self.speed_until = now + JITTER_SECONDS
        return self.speed

    def _pass(self, seconds: float) -> None:
        self.machine.now, self.spent = self.machine.now + seconds, self.spent + seconds

    def _spend(self, seconds: float) -> None:
        for _ in range(parts := math.ceil(seconds / JITTER_SECONDS)):
            self._pass(seconds / parts * self._speed())

    def _step(self, _state: None) -> None:
        if self.program.steps >= self.program.passes:
            if "run" not in self.times:
                self._spend(self.program.outside("export"))
                self.times["run"] = self.spent
            raise probe.Ended
        self._pass(self.program.step(self.machine.now, self.process.resumed_at, self._speed()))

    def _whole(self, _state: None) -> None:
        if self.steps_taken:
            raise probe.Ended
        self._spend(self.program.outside("loading"))
        with suppress(probe.Ended):
            while True:
                self._step(None)

    def _wait(self, _state: None) -> None:
        self._pass(self.program.wait(self.machine.now))

    def profile(self, seconds: float) -> probe.Steps:
        """The prior gets no hint of where the time grew."""
        yield from ()
        self.machine.now += seconds
        return {}

    def observe(self, closely: bool = False) -> probe.Message:
        loaded = [key.name for key in self.machine.scenario.pair.loaded] if closely else []
        seen = super().observe()
        return {**seen, "facts": {**seen["facts"], "python": None}, "modules": loaded, "times": self.times}

    def tidy(self) -> None:
        pass


class _Process(Process):
    """The probe's server, called directly."""

    def __init__(self, machine: Machine, lock: Lock) -> None:
        self.machine, self.resumed_at, self.printed = machine, machine.now, ""
        self._server = probe.Server(lambda request: _Runner(machine, lock, self, request))
        self._replies: deque[Iterator[Any]] = deque([iter([None])])  # the line that says that activation is over

    def send(self, line: bytes) -> None:
        self._replies.append(self._server.replies(json.loads(line)))

    def wait(self, timeout: float) -> int | None:
        return 0

    def receive(self, timeout: float) -> bytes:
        deadline, reply = self.machine.now + (timeout or math.inf), next(self._replies[0])
        if self.machine.now > deadline:
            self.machine.now = deadline
            raise TimeoutError
        if not (reply and reply.get("more")):
            self._replies.popleft()
        return json.dumps(reply).encode()

    def resume(self) -> None:
        self.resumed_at = self.machine.now

    def output(self) -> str:
        return self.printed

    def has_reply(self) -> bool:
        return True

    def family(self) -> list[int]:
        return []

    def exit_status(self, timeout: float) -> int | None:
        return None

    def _reap(self) -> None:
        pass

    pause = close = _reap
