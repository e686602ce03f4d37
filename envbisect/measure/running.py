"""Runs each lock of a block once, for how it fails or for what it puts out. Nothing is timed, so there are no turns."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from envbisect.experiment.protocol import Untimed
from envbisect.experiment.symptom import PRINTED, RETURNED, Symptom
from envbisect.masking import masked_result
from envbisect.measure import checks, outputs
from envbisect.measure.command import run_command
from envbisect.measure.failures import note_failures
from envbisect.measure.trial import Trial
from envbisect.measure.worker import Worker, WorkerFailed
from envbisect.measure.workload import Benchmark, Command, Workload
from envbisect.runtimes.process import Process
from envbisect.view.base import View

STEPS_OF_A_BENCHMARK = 20  # whose values are compared


def run_plainly(trials: Sequence[Trial], workload: Workload, symptom: Symptom, device: str, at_once: int) -> None:
    started: list[Process] = []

    def run(trial: Trial) -> None:
        def start(own: Trial, command: Sequence[str]) -> Process:
            started.append(process := starter(own, command))
            return process

        starter, trial.starter = trial.starter, start
        _run(trial, workload, symptom, device)

    if at_once == 1:
        for trial in trials:
            run(trial)
        return
    with ThreadPoolExecutor(at_once) as pool:
        try:
            list(pool.map(run, trials))
        except BaseException:  # Ctrl-C reaches only this thread
            pool.shutdown(wait=False, cancel_futures=True)
            for process in started:
                process.kill()
            raise


def _run(trial: Trial, workload: Workload, symptom: Symptom, device: str) -> None:
    files: dict[str, list[str] | None] = {}
    before = {name: _written_at(Path(name)) for name in symptom.files}
    trial.read_files = lambda view: files.update(_read_files(trial, view, before))
    began, returned = time.perf_counter(), list[str]()
    if isinstance(workload, Command):
        run_command(trial, workload, watch=trial.block.inspect)
    else:
        protocol = trial.protocol
        assert isinstance(protocol, Untimed)
        if isinstance(workload, Benchmark) and symptom.find == "difference" and not protocol.steps:
            protocol = replace(protocol, steps=STEPS_OF_A_BENCHMARK)
        with closing(Worker(trial, workload, device)) as worker, suppress(WorkerFailed):
            returned = worker.run_plainly(protocol, symptom.find == "difference")
    trial.metrics["step"] = max(1e-9, time.perf_counter() - began)
    checks.note_device(trial)
    if symptom.find == "difference":
        _note_output(trial, returned, files)
    note_failures(trial, symptom)


def _written_at(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.is_file() else None


def _shown(trial: Trial, text: str) -> str:
    return masked_result(trial.view.real(text), trial.salt)


def _own_folders(trial: Trial) -> list[str]:
    return [str(trial.prefix.path), *([str(trial.stdout.parent.parent)] if trial.stdout else [])]


def _read_files(trial: Trial, view: View, before: Mapping[str, int | None]) -> Iterator[tuple[str, list[str] | None]]:
    """The lines of each, or None if it was not written. `before` tells that of one in a writable folder."""
    for name, then in before.items():
        path = os.path.abspath(name)
        is_real = view.places.lets_through(os.path.realpath(path)) and _written_at(Path(path)) not in (None, then)
        file = path if is_real else view.find(path)
        yield name, outputs.file_lines(Path(file), _own_folders(trial), partial(_shown, trial)) if file else None


def _note_output(trial: Trial, returned: list[str], files: Mapping[str, list[str] | None]) -> None:
    printed = _shown(trial, outputs.read_text(trial.stdout)) if trial.stdout else ""
    output = {
        RETURNED: [_shown(trial, line) for line in returned],
        PRINTED: outputs.text_lines(printed, _own_folders(trial)),
    }
    for name, lines in files.items():
        if lines is not None:
            output[name] = lines
        elif trial.outcome == "ok":
            is_folder = os.path.isdir(name) or any(
                path.startswith(f"{os.path.realpath(name)}/") for path in trial.wrote
            )
            trial.fail(f"{name} is a folder, and --compare takes files" if is_folder else f"it did not write {name}")
    trial.note(output=output)
