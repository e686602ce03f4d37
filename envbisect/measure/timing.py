"""Which processes a block takes, and in what order, for either kind of workload."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from envbisect.experiment.protocol import Protocol
from envbisect.measure import procfs
from envbisect.measure.command import run_command
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.shared_files import SharedFiles
from envbisect.measure.trial import Trial
from envbisect.measure.turns import MEMORY_HEADROOM, NoRoom, take_turns
from envbisect.measure.workload import Benchmark, Command
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.store.prefix import Prefix

# A command that takes longer than this hardly notices cold caches, so its first run counts.
COLD_START_MATTERS_BELOW = 30.0

NewTrial = Callable[[Protocol], Trial]


def time_block(
    built: Sequence[tuple[Lock, Prefix]],
    protocol: Protocol,
    past: Past,
    conditions: Conditions,
    new_trial: Callable[[Lock, Prefix, Protocol], Trial],
    shared: SharedFiles | None,
    progress: Progress,
) -> list[Trial]:
    """One trial for each lock, in their order."""
    workload = conditions.workload
    at_once = 1 if isinstance(workload, Command) else _starting_at_once(len(built), protocol, past, conditions)
    shared = shared if at_once == 1 else None  # or it could not be told whose a file is

    def start(lock: Lock, prefix: Prefix, protocol: Protocol) -> Trial:
        trial = new_trial(lock, prefix, protocol)
        return replace(trial, has_run=partial(shared.credit, lock.id)) if shared else trial

    if shared:
        shared.begin_block(past.shared)
    makers = [(partial(start, lock, prefix), lock.id not in past.warm) for lock, prefix in built]
    if isinstance(workload, Command):
        trials = [_time_command(workload, *maker, protocol, conditions.metric.name == "memory") for maker in makers]
    else:
        trials = _time_benchmark(workload, makers, protocol, conditions, at_once, progress)
    for trial in trials:
        if shared and (files := shared.read_by(trial.lock.id)):
            trial.note(shared=files)
    return trials


def _starting_at_once(count: int, protocol: Protocol, past: Past, conditions: Conditions) -> int:
    """Imports are most of a process's life. Only processes whose size is known, and that surely fit, share them."""
    if protocol.startup or conditions.metric.is_of_the_start or not protocol.together:
        return 1
    fits = 0 < past.largest * count * MEMORY_HEADROOM < procfs.available_memory()
    return len(os.sched_getaffinity(0)) if fits else 1


def _time_benchmark(
    benchmark: Benchmark,
    makers: Sequence[tuple[NewTrial, bool]],
    protocol: Protocol,
    conditions: Conditions,
    at_once: int,
    progress: Progress,
) -> list[Trial]:
    step = partial(take_turns, benchmark=benchmark, device=conditions.device.request)
    primed = [is_cold and conditions.metric.is_of_the_start for _, is_cold in makers]
    for (new_trial, _), is_primed in zip(makers, primed, strict=True):
        if is_primed:
            step([new_trial(replace(protocol, inspect=False))])
    trials = [new_trial(protocol) for new_trial, _ in makers]
    try:
        for some in [trials] if protocol.together else ([trial] for trial in trials):
            step(some, at_once=at_once)
    except NoRoom:
        progress.say("The processes do not fit in memory together, so they now run one after the other.")
        trials = [new_trial(replace(protocol, together=False)) for new_trial, _ in makers]
        for trial in trials:
            step([trial])
    for trial, is_primed in zip(trials, primed, strict=True):
        trial.processes += is_primed
    return trials


def _time_command(command: Command, new_trial: NewTrial, is_cold: bool, protocol: Protocol, of_memory: bool) -> Trial:
    first, is_watched = new_trial(protocol), is_cold or protocol.inspect
    run_command(first, command, watch=of_memory or is_watched)
    if not is_watched or first.outcome != "ok" or first.metrics["step"] > COLD_START_MATTERS_BELOW:
        return first
    second = replace(new_trial(protocol), files=first.files, seen=first.seen, processes=2)
    run_command(second, command, watch=of_memory)
    second.metrics["cold-step"] = first.metrics["step"]
    return second
