"""Which processes a block takes, and in what order, for each kind of workload."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from envbisect.experiment.protocol import Block, Reference, Whole, is_matched, takes_turns
from envbisect.experiment.sample import losses_agree
from envbisect.experiment.stepping import Stepping
from envbisect.measure import checks, procfs
from envbisect.measure.command import run_command
from envbisect.measure.conditions import Conditions, Past, is_of_one_core
from envbisect.measure.failures import note_failures
from envbisect.measure.gpu_memory import GpuUse, groups_that_fit
from envbisect.measure.running import run_plainly
from envbisect.measure.script import Script
from envbisect.measure.survey import survey
from envbisect.measure.telemetry import Telemetry
from envbisect.measure.trial import Trial
from envbisect.measure.turns import MEMORY_HEADROOM, NoRoom, take_turns
from envbisect.measure.workload import Command, Stepped, Workload
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.store.prefix import Prefix

# A command that takes longer than this hardly notices cold caches, so its first run counts.
COLD_START_MATTERS_BELOW = 30.0
IMPORTS_A_CORE = 3

NewTrial = Callable[[Block], Trial]
Step = Callable[[Sequence[Trial], int], None]  # takes trials that are alive at once, and the most steps


def time_block(
    built: Sequence[tuple[Lock, Prefix]],
    block: Block,
    past: Past,
    conditions: Conditions,
    new_trial: Callable[[Lock, Prefix, Block], Trial],
    telemetry: Telemetry,
    progress: Progress,
) -> list[Trial]:
    """One trial for each lock, in their order."""
    workload, device = conditions.workload, conditions.device.request
    makers = {lock.id: partial(new_trial, lock, prefix) for lock, prefix in built}

    def measure(workload: Workload, past: Past) -> list[Trial]:
        own = _as_it_can_run(block, workload, past, conditions)
        at_once = _starting_at_once(len(built), own, past, conditions)
        if conditions.symptom:
            trials = [new_trial(own) for new_trial in makers.values()]
            run_plainly(trials, workload, conditions.symptom, device, at_once)
            return trials
        if isinstance(workload, Command):
            of_memory = conditions.metric.unit == "bytes"
            return [_time_command(workload, makers[k], k not in past.warm, own, of_memory, telemetry) for k in makers]
        step = partial(_take_turns, workload, device, at_once, telemetry)
        return _time_benchmark(step, makers, own, past, conditions, telemetry, progress)

    if isinstance(workload, Script):
        return _time_script(workload, measure, makers, block, past, conditions, progress)
    return measure(workload, past)


def _as_it_can_run(block: Block, workload: Workload, past: Past, conditions: Conditions) -> Block:
    """What has no steps is timed whole."""
    if conditions.symptom:
        return block
    stepping = workload.stepping if isinstance(workload, Script) else None
    protocol = Whole() if isinstance(workload, Command) or (stepping and stepping.is_whole) else block.protocol
    block = replace(block, protocol=protocol)
    return replace(block, together=block.together and _may_be_alive_at_once(block, workload, past, conditions))


def _may_be_alive_at_once(block: Block, workload: Workload, past: Past, conditions: Conditions) -> bool:
    if takes_turns(block.protocol):
        # torch's watchdog for NCCL takes a rank that was stopped for long for one that hangs.
        return not (workload.ranks and conditions.device.gpus)
    # References run side by side, if each has a core of its own and nothing else to share.
    shares = past.gpus or workload.ranks or conditions.runtime.real_writes
    is_full = isinstance(block.protocol, Reference) and not block.protocol.matched
    has_cores = 1 < len(block.locks) <= len(os.sched_getaffinity(0))
    return is_full and has_cores and not shares and all(past.of_one_core.get(lock.id) for lock in block.locks)


def _starting_at_once(count: int, block: Block, past: Past, conditions: Conditions) -> int:
    """Imports are most of a process's life. Only processes whose size is known, and that surely fit, share them."""
    is_timed = conditions.symptom is None
    if (block.startup and is_timed) or conditions.metric.is_of_the_start or not block.together:
        return 1
    fits = 0 < past.largest * count * MEMORY_HEADROOM < procfs.available_memory()
    # Nothing is timed during the imports, so the kernel may as well share out the cores.
    return len(os.sched_getaffinity(0)) * (IMPORTS_A_CORE if is_timed else 1) if fits else 1


def _take_turns(
    benchmark: Stepped, device: str, at_once: int, telemetry: Telemetry, trials: Sequence[Trial], most_steps: int
) -> None:
    if len(trials) == 1:
        trials[0].gpu_use = GpuUse(telemetry)
    take_turns(trials, benchmark, device, at_once, most_steps)
    for trial in trials:
        checks.note_device(trial)


def _time_benchmark(
    step: Step,
    makers: Mapping[str, NewTrial],
    block: Block,
    past: Past,
    conditions: Conditions,
    telemetry: Telemetry,
    progress: Progress,
) -> list[Trial]:
    """A lock first runs alone if its caches have to be warm, or if it is not known how much of a GPU it takes."""
    may_use_gpu = conditions.device.gpus and (any(past.gpu_needs.values()) or not past.gpu_needs)
    unsized = makers.keys() - past.gpu_needs if may_use_gpu and block.together and len(makers) > 1 else set()
    cold = makers.keys() - past.warm if conditions.metric.is_of_the_start else set()
    first = {key: makers[key](replace(block, inspect=False)) for key in makers if key in unsized | cold}
    for trial in first.values():
        step([trial], 0)
    failed = {key: first[key] for key in unsized if first[key].outcome != "ok"}
    needs = {**past.gpu_needs, **{key: first[key].seen.gpu_need or 0 for key in unsized - failed.keys()}}
    used = past.gpus.union(*(trial.seen.gpus for trial in first.values()))

    def run(block: Block) -> dict[str, Trial]:
        trials = {key: new_trial(block) for key, new_trial in makers.items() if key not in failed}
        rooms, row = telemetry.free(), list(trials.values())
        room = min((rooms[uuid] for uuid in rooms.keys() & used or rooms), default=0)
        alone = [[index] for index in range(len(row))]
        groups = groups_that_fit([needs.get(key, 0) for key in trials], room) if block.together else alone
        if groups is None:
            raise NoRoom
        for group in filter(None, groups):
            step([row[index] for index in group], (row[0].seen.steps or 0) if is_matched(block.protocol) else 0)
        # Under WSL, memory that does not fit spills to the host's, and a step that finished alone then crawls.
        if any(trial.outcome == "timed-out" and trial.seen.beside and needs.get(key) for key, trial in trials.items()):
            raise NoRoom
        return trials | {key: replace(trial, block=block) for key, trial in failed.items()}

    try:
        trials = run(block)
        is_abreast = block.together and isinstance(block.protocol, Reference)
        if is_abreast and not all(is_of_one_core(trial.seen.busy_cores) for trial in trials.values()):
            trials = {k: replace(own, processes=2) for k, own in run(replace(block, together=False)).items()}
    except NoRoom:
        progress.say("The processes do not fit in memory together, so they now run one after the other.")
        trials = {key: replace(trial, fits=False) for key, trial in run(replace(block, together=False)).items()}
    for key in first.keys() - failed.keys():
        trials[key].processes += 1
        trials[key].note(gpu_need=trials[key].seen.gpu_need or first[key].seen.gpu_need)
    return [trials[key] for key in makers]


def _time_script(
    script: Script,
    time: Callable[[Script, Past], list[Trial]],
    makers: Mapping[str, NewTrial],
    block: Block,
    past: Past,
    conditions: Conditions,
    progress: Progress,
) -> list[Trial]:
    """Its first block begins by finding the step."""
    stepping, surveyed = script.stepping or past.stepping, list[Trial]()
    if stepping is None:
        progress.doing("Finding the script's steps")
        stepping, surveyed = survey(
            (new_trial(block) for new_trial in makers.values()), script, conditions.device.request
        )
        if stepping is None:
            for trial in surveyed:
                if conditions.symptom:
                    note_failures(trial, conditions.symptom)
            return surveyed
        if conditions.symptom:  # steps only serve to end a long script
            is_long = stepping.kind == "optimizer" or (stepping.kind == "loop" and not stepping.is_short)
            stepping = replace(stepping, marked=False) if is_long else Stepping("run")
        progress.say(f"A step is {stepping.description}. --loop FILE:LINE chooses another.")
        progress.doing("Running the script")
    if isinstance(block.protocol, Whole):
        stepping = stepping.as_one_run()
    before = {trial.lock.id: trial for trial in surveyed}
    trials = time(replace(script, stepping=stepping), replace(past, warm=past.warm.union(before)))
    for trial in (trial for trial in trials if trial.lock.id in before):
        trial.processes, first = trial.processes + 1, before[trial.lock.id]
        if first.outcome == trial.outcome == "ok" and not losses_agree(first.seen.loss, trial.seen.loss):
            stepping = replace(stepping, has_loss=False)
    for trial in trials:
        trial.note(stepping=stepping, loss=trial.seen.loss if stepping.has_loss else None)
    return trials


def _time_command(
    command: Command, new_trial: NewTrial, is_cold: bool, block: Block, of_memory: bool, telemetry: Telemetry
) -> Trial:
    def run(trial: Trial, watch: bool) -> Trial:
        trial.gpu_use = GpuUse(telemetry) if watch else None
        run_command(trial, command, watch)
        checks.note_device(trial)
        return trial

    is_watched = is_cold or block.inspect
    first = run(new_trial(block), of_memory or is_watched)
    if not is_watched or first.outcome != "ok" or first.metrics["step"] > COLD_START_MATTERS_BELOW:
        return first
    second = run(replace(new_trial(block), files=first.files, seen=first.seen, processes=2), of_memory)
    second.metrics = {"memory": first.metrics.get("memory", 0), **second.metrics, "cold-step": first.metrics["step"]}
    return second
