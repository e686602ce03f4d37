"""Runs a workload under the probe's instruments, in processes that are never timed against another."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from envbisect.errors import RunError
from envbisect.experiment.sample import Seen
from envbisect.measure import checks
from envbisect.measure.command import run_command
from envbisect.measure.conditions import Conditions
from envbisect.measure.gpu_memory import GpuUse
from envbisect.measure.telemetry import Telemetry
from envbisect.measure.trial import Trial
from envbisect.measure.worker import Worker, WorkerFailed
from envbisect.measure.workload import Benchmark, Command
from envbisect.model.lock import Key

_WITH_TORCH = {"shapes": "Convolution shapes", "graph": "The autograd graph", "operators": "Operators"}
_WITHOUT_TORCH = {"functions": "Python functions"}


@dataclass(frozen=True)
class Recording:
    readings: Mapping[str, Any]  # by instrument, as probe/profiler.py gives them
    seen: Seen = field(default_factory=Seen)
    native: Mapping[Key, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def record(new_trial: Callable[[], Trial], conditions: Conditions, telemetry: Telemetry, name: str) -> Recording:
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
    return _record_benchmark(new_trial(), workload, conditions, name)


def _record_benchmark(trial: Trial, benchmark: Benchmark, conditions: Conditions, name: str) -> Recording:
    worker, readings, notes = Worker(trial, benchmark, conditions.device.request), {}, []
    with closing(worker.process):
        with suppress(WorkerFailed):
            worker.begin_loading()
            worker.finish_loading()
            readings["steps"] = worker.look("steps")
            worker.take_turn()
            worker.finish()
        _require_success(trial, conditions, name)
        if trial.seen.device == "cuda" and trial.seen.names_kernels is False:
            notes.append(f"The torch of {name} was built without Kineto, so its profile has operators and no kernels.")
        for instrument, title in (_WITH_TORCH if trial.seen.settings is not None else _WITHOUT_TORCH).items():
            try:
                readings[instrument] = worker.look(instrument)
            except WorkerFailed:
                notes.append(f"{title} could not be profiled in {name}: {trial.problem.splitlines()[0]}")
                if trial.outcome == "timed-out" or worker.process.exit_status(0) is not None:
                    break
    return Recording(readings, trial.seen, trial.native, tuple(notes))


def _require_success(trial: Trial, conditions: Conditions, name: str) -> None:
    checks.note_device(trial)
    if trial.outcome == "ok":
        checks.check(trial, conditions)
    if trial.seen.lacks == "device":
        raise RunError(f"In {name}, {trial.problem}.", f"{checks.why_not_the_gpu(trial)}.")
    if trial.outcome != "ok":
        problem = trial.problem.replace(f"{trial.prefix.path}/", "")
        step = "Raise --timeout, or give it less work." if trial.outcome == "timed-out" else "It has to run there."
        raise RunError(f"The benchmark fails in {name}: {problem}", step)
