"""Runs each lock of a block once, for how it fails or for what it puts out. Nothing is timed, so there are no turns."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from envbisect.experiment.protocol import Untimed
from envbisect.experiment.symptom import Symptom
from envbisect.measure import checks
from envbisect.measure.command import run_command
from envbisect.measure.failures import note_failures
from envbisect.measure.outputs.capture import Capture
from envbisect.measure.passed_tests import passed_tests
from envbisect.measure.trial import Trial
from envbisect.measure.worker import Worker, WorkerFailed
from envbisect.measure.workload import Benchmark, Command, Workload
from envbisect.runtimes.process import Process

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
    with ExitStack() as stack:
        capture = stack.enter_context(Capture(trial, symptom.files)) if symptom.find == "difference" else None
        began, returned = time.perf_counter(), list[str]()
        if isinstance(workload, Command):
            run_command(trial, workload, watch=trial.block.inspect)
        else:
            protocol = trial.protocol
            assert isinstance(protocol, Untimed)
            if isinstance(workload, Benchmark) and capture and not protocol.steps:
                protocol = replace(protocol, steps=STEPS_OF_A_BENCHMARK)
            with closing(Worker(trial, workload, device)) as worker, suppress(WorkerFailed):
                returned = worker.run_plainly(protocol, capture is not None)
        trial.metrics["step"] = max(1e-9, time.perf_counter() - began)
        checks.note_device(trial)
        if capture:
            capture.note(returned)
    note_failures(trial, symptom)
    trial.note(passed_tests=passed_tests(trial.seen.tests, trial.output))
