"""Times the processes of a block side by side.

On a shared machine, speed drifts by tens of percent within seconds. Processes that step in short alternating bursts
all meet the same drift, so it cancels in their ratio.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import median

from envbisect.experiment.criterion import CLEAR_OF, GLARING
from envbisect.measure import procfs
from envbisect.measure.trial import Trial
from envbisect.measure.worker import PROFILE_SECONDS, Worker, WorkerFailed
from envbisect.measure.workload import Stepped

MIN_ROUNDS = 2
ROUNDS_TO_SEE = 4  # a glaring gap in the first block, which only steers, unless the steps are even
SECONDS_EACH = 1.5  # with long steps, the rounds end when the processes have been timed this long on average
MEMORY_HEADROOM = 1.5


class NoRoom(Exception):
    """The processes do not fit in host or device memory together."""


def take_turns(trials: Sequence[Trial], benchmark: Stepped, device: str, at_once: int = 1) -> None:
    """`at_once` processes import and set up together, and then have no start-up time. Each warms up alone, unless the
    protocol is brief."""
    live: list[Worker] = []
    protocol = trials[0].protocol
    warm_alone = Worker.take_first_step if protocol.brief else Worker.warm_up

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
            for action in (Worker.begin_loading, Worker.finish_loading, warm_alone):
                for worker in [worker for worker in group if worker in live]:
                    attempt(worker, partial(action, worker))
            for worker in group if len(group) > 1 else ():
                worker.trial.metrics.pop("startup", None)
        if protocol.brief:
            while cold := [worker for worker in live if not worker.is_warm]:
                for worker in cold:
                    attempt(worker, worker.warm_further)
            for worker in live:
                worker.count_the_last_windows()
        for done in range(protocol.turns):
            is_enough = done >= MIN_ROUNDS and sum(worker.seconds for worker in live) >= SECONDS_EACH * len(live)
            is_seen = done >= ROUNDS_TO_SEE or (done >= MIN_ROUNDS and all(worker.is_even for worker in live))
            is_enough |= protocol.inspect and is_seen and _is_glaring(live)
            if is_enough and not (protocol.steps or protocol.uneven):
                break
            for worker in live[:: -1 if done % 2 else 1]:
                if len(worker.trial.turns) == done and not (worker.has_ended or _has_its_steps(worker)):
                    attempt(worker, worker.take_turn)
        profile_seconds = PROFILE_SECONDS / (1 + _is_glaring(live))  # most of the slow side's time is then the gap
        for worker in list(live):
            attempt(worker, partial(worker.finish, profile_seconds))
            worker.close()
    if len(trials) > 1 and any(trial.seen.short_of_memory for trial in trials):
        raise NoRoom


def _has_its_steps(worker: Worker) -> bool:
    """The further turns of an uneven protocol are for a process that takes only one step in each."""
    protocol, turns = worker.protocol, worker.trial.turns
    return protocol.uneven and len(turns) >= MIN_ROUNDS and sum(turn.steps for turn in turns) >= protocol.turns


def _is_glaring(workers: Sequence[Worker]) -> bool:
    steps = sorted([turn.step for turn in worker.trial.turns] for worker in workers)
    if len(steps) != 2 or not all(steps):
        return False
    return median(steps[1]) > GLARING * median(steps[0]) and min(steps[1]) > CLEAR_OF * max(steps[0])
