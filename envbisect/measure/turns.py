"""Times the processes of a block side by side.

On a shared machine, speed drifts by tens of percent within seconds. Processes that step in short alternating bursts
all meet the same drift, so it cancels in their ratio.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from envbisect.experiment.criterion import WIDE
from envbisect.experiment.protocol import FEW_TURNS, Counted, Protocol, Reference, Turns
from envbisect.measure import procfs
from envbisect.measure.trial import Trial
from envbisect.measure.worker import Worker, WorkerFailed
from envbisect.measure.workload import Stepped

SECONDS_EACH = 1.5  # with long steps, the rounds end when the processes have been timed this long on average
CLEAR_GAP, CLEAR_WIDE_GAP = 25, 8  # standard errors of the least steady process
MEMORY_HEADROOM = 1.5


class NoRoom(Exception):
    """The processes do not fit in host or device memory together."""


def take_turns(trials: Sequence[Trial], benchmark: Stepped, device: str, at_once: int = 1, most_steps: int = 0) -> None:
    """`at_once` processes import and set up together, and then have no start-up time. Each warms up alone. A
    reference takes no more than `most_steps`."""
    live: list[Worker] = []
    protocol = trials[0].protocol

    def attempt(worker: Worker, action: Callable[[], None]) -> None:
        try:
            action()
        except WorkerFailed:
            live.remove(worker)
            worker.trial.note(beside=len(live) or None)
            worker.close()

    with ExitStack() as cleanup:
        for start in range(0, len(trials), at_once):
            largest = max((worker.trial.metrics["memory"] for worker in live), default=0)
            if live and largest * MEMORY_HEADROOM > procfs.available_memory():
                raise NoRoom
            group = []
            for trial in trials[start : start + at_once]:
                group.append(Worker(trial, benchmark, device))
                cleanup.callback(group[-1].close)
            live += group
            for action in (Worker.begin_loading, Worker.finish_loading, Worker.warm_up):
                for worker in [worker for worker in group if worker in live]:
                    attempt(worker, partial(action, worker))
            for worker in group if len(group) > 1 else ():
                worker.trial.metrics.pop("startup", None)
        if isinstance(protocol, Reference):
            runs = [partial(attempt, own, partial(own.run_unpaused, protocol.seconds, most_steps)) for own in live]
            pool = ThreadPoolExecutor(len(trials))
            cleanup.callback(pool.shutdown, wait=False)  # after Ctrl-C, they end with their processes
            others = list(map(pool.submit, runs[1:]))
            for run in runs[:1]:
                run()
            for other in others:
                other.result()
        for done in range(protocol.rounds if isinstance(protocol, Turns | Counted) else 0):
            for worker in _wanting_a_turn(live, protocol)[:: -1 if done % 2 else 1]:
                attempt(worker, worker.take_turn)
        for worker in list(live):
            attempt(worker, worker.finish)
            worker.close()
    if len(trials) > 1 and any(trial.seen.short_of_memory for trial in trials):
        raise NoRoom


def _wanting_a_turn(workers: Sequence[Worker], protocol: Protocol) -> list[Worker]:
    going = [worker for worker in workers if not worker.has_ended]
    if isinstance(protocol, Counted):
        return [worker for worker in going if worker.steps < protocol.steps]
    has_had_time = sum(worker.seconds for worker in workers) >= SECONDS_EACH * len(workers)
    is_done = (has_had_time and all(worker.steps > 1 for worker in going)) or _gap_is_clear(workers)
    return [] if is_done else going


def _gap_is_clear(workers: Sequence[Worker]) -> bool:
    """A wide gap between even steps shows in a few turns. Where steps scatter, more turns cost less than more
    processes would."""
    paces = [[math.log(turn.step) for turn in worker.trial.turns] for worker in workers]
    if min(map(len, paces), default=0) < FEW_TURNS:
        return False
    means = list(map(statistics.fmean, paces))
    gap, error = max(means) - min(means), max(statistics.stdev(own) / math.sqrt(len(own)) for own in paces)
    return gap > error * (CLEAR_WIDE_GAP if gap > WIDE else CLEAR_GAP)
