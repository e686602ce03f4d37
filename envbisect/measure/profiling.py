"""Runs a workload under the probe's instruments, in processes that are never timed against another."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from envbisect.errors import RunError
from envbisect.experiment.protocol import Untimed
from envbisect.experiment.sample import Seen, Turn
from envbisect.experiment.stepping import Stepping
from envbisect.masking import masked
from envbisect.measure import advice, checks
from envbisect.measure.command import run_command
from envbisect.measure.conditions import Conditions
from envbisect.measure.gpu_memory import GpuUse
from envbisect.measure.script import Script
from envbisect.measure.survey import survey
from envbisect.measure.telemetry import Telemetry
from envbisect.measure.trial import Trial
from envbisect.measure.worker import Worker, WorkerFailed
from envbisect.measure.workload import Benchmark, Command, Stepped
from envbisect.model.lock import Key

_WITH_TORCH = {"shapes": "Convolution shapes", "graph": "The autograd graph", "operators": "Operators"}
_WITHOUT_TORCH = {"functions": "Python functions"}
_STEPS_BY_LAYER = 10  # the later ones show what the optimizer did
_OF_A_SCRIPT = {"lines": "The script's lines"}


@dataclass(frozen=True)
class Recording:
    readings: Mapping[str, Any]  # by instrument, as probe/profiler.py gives them
    seen: Seen = field(default_factory=Seen)
    native: Mapping[Key, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def record(
    new_trial: Callable[[], Trial], conditions: Conditions, telemetry: Telemetry, name: str, stepping: Stepping | None
) -> Recording:
    workload = conditions.workload
    if isinstance(workload, Command):
        plain, sampled = new_trial(), new_trial()
        run_command(sampled, workload, watch=False, profile=True)
        _require_success(sampled, conditions, name)
        if conditions.device.gpus:
            watched = replace(new_trial(), gpu_use=GpuUse(telemetry))
            run_command(watched, workload, watch=True)
            _require_success(watched, conditions, name)
        run_command(plain, workload, watch=False)
        _require_success(plain, conditions, name)
        return Recording({"steps": {"first": [], "later": [{"seconds": plain.metrics["step"]}]}}, native=sampled.native)
    if conditions.symptom:
        return _record_layers(
            new_trial(),
            replace(workload, stepping=stepping) if isinstance(workload, Script) else workload,
            conditions,
            name,
        )
    if isinstance(workload, Benchmark):
        return _record_steps(new_trial, workload, conditions, name)
    if not (stepping := workload.stepping or stepping):
        stepping, (surveyed,) = survey([new_trial()], workload, conditions.device.request)
        if stepping is None:
            _require_success(surveyed, conditions, name)
    assert stepping
    once = conditions.metric.name == "first-step" or stepping.is_whole
    found = _record_steps(new_trial, replace(workload, stepping=stepping), conditions, name, once)
    return replace(found, seen=replace(found.seen, stepping=stepping))


def _record_layers(trial: Trial, workload: Stepped, conditions: Conditions, name: str) -> Recording:
    layers = []
    with closing(Worker(trial, workload, conditions.device.request)) as worker, suppress(WorkerFailed):
        worker.run_plainly(Untimed(_STEPS_BY_LAYER, ending="kill"), keeps_values=False, layers=True)
        layers = worker.layers()
    _require_success(trial, conditions, name)
    return Recording({"layers": layers})


def _record_steps(
    new_trial: Callable[[], Trial], workload: Stepped, conditions: Conditions, name: str, once: bool = False
) -> Recording:
    """With `once`, only a process's first step counts, so each instrument has a process of its own."""

    def loaded() -> Worker:
        worker = workers.enter_context(closing(Worker(new_trial(), workload, conditions.device.request)))
        with suppress(WorkerFailed):
            worker.begin_loading()
            worker.finish_loading()
        return worker

    with ExitStack() as workers:
        worker, readings, notes = loaded(), {}, []
        trial = worker.trial
        with suppress(WorkerFailed):
            if trial.outcome == "ok":
                readings["steps"] = worker.look("steps", once)
                worker.first = [Turn(1, readings["steps"]["later"][0]["seconds"])]
                worker.take_turn()
                worker.finish()
        _require_success(trial, conditions, name)
        if worker.has_ended and not trial.native:
            worker.close()
            if (worker := loaded()).trial.outcome == "ok":
                worker.find_hot_packages()
            trial.native, worker.has_ended = worker.trial.native, True
        if trial.seen.device == "cuda" and trial.seen.names_kernels is False:
            notes.append(f"The torch of {name} was built without Kineto, so its profile has operators and no kernels.")
        instruments = _WITH_TORCH if trial.seen.settings is not None else _WITHOUT_TORCH
        for instrument, title in (
            {**instruments, **_OF_A_SCRIPT} if isinstance(workload, Script) else instruments
        ).items():
            if once and instrument == "shapes":
                continue
            if once or worker.has_ended:
                worker.close()
                (worker := loaded()).has_ended = True
            try:
                if worker.has_ended and not once:
                    worker.take_first_step()
                readings[instrument] = worker.look(instrument, once)
            except WorkerFailed:
                problem = masked(worker.trial.problem, is_output=True).splitlines()[0]
                notes.append(f"{title} could not be profiled in {name}: {problem}")
                if worker.trial.outcome == "timed-out" or worker.process.exit_status(0) is not None:
                    break
    return Recording(readings, trial.seen, trial.native, tuple(notes))


def _require_success(trial: Trial, conditions: Conditions, name: str) -> None:
    checks.note_device(trial)
    if trial.outcome == "ok":
        checks.check(trial, conditions)
    if trial.seen.lacks == "device":
        raise RunError(f"In {name}, {trial.problem}.", f"{checks.why_not_the_gpu(trial)}.")
    if trial.outcome != "ok":
        problem = masked(trial.problem.replace(f"{trial.prefix.path}/", ""), is_output=True)
        step = "Raise --timeout, or give it less work." if trial.outcome == "timed-out" else "It has to run there."
        raise RunError(f"The benchmark fails in {name}: {problem}", next(advice.on_imports(problem), step))
