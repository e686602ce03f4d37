"""Compares what a process really ran with the lock and the device that it was meant to run."""

import os
import re
from contextlib import closing, suppress
from pathlib import Path, PurePath

from envbisect import probe
from envbisect.measure import preflight
from envbisect.measure.conditions import Conditions
from envbisect.measure.loaded_stack import loaded_stack
from envbisect.measure.procfs import OF_THE_GPU
from envbisect.measure.trial import Trial
from envbisect.measure.workload import Command
from envbisect.model.lock import PYTHON, Key

_CONTEXT_FILE = "/dev/nvidia-uvm"
_TORCH_FOR_CUDA = re.compile(r".*/lib(torch|c10)_cuda\.so")
_TORCH = re.compile(r".*/torch/_C\.[^/]*so")
_CUDA_LIBRARY = re.compile(r".*/lib(cudart|cudnn|cublas)[-.].*")
_DIAGNOSIS_SECONDS = 120


def check(trial: Trial, conditions: Conditions) -> None:
    """Of a trial that ran to its end. It fails if its timing is not this lock's, on this device."""
    trial.note(stack=loaded_stack(trial) or None)
    python, seen = trial.lock.contents.packages.get(PYTHON), trial.seen
    offered, is_strict = {gpu.uuid for gpu in conditions.device.gpus}, "device" in conditions.gpu_checks
    if python and seen.python and python.version.split(".")[:2] != seen.python.split(".")[:2]:
        trial.fail(f"it ran on Python {seen.python}, but the environment has {python.version}")
    elif stale := _displaced(trial):
        trial.fail(f"the swap did not take effect: it still loads {stale[0]}")
    elif _fell_back(trial, conditions):
        _fail_for_the_cpu(trial, "it ran on the CPU")
    elif is_strict and offered and not offered.issuperset(seen.gpus):
        trial.fail(f"it ran on another GPU than {conditions.device.description}. Choose that one with --device cuda:N")
    elif trial.block.inspect:
        found = _shadowed(trial)
        trial.note(shadowed=list(found), bypassed=sorted(set(map(str, found.values()))))


def _displaced(trial: Trial) -> list[str]:
    """The files that it has loaded although the lock has others in their place."""
    is_here = trial.prefix.displaced and not trial.lock.container
    return sorted(
        trial.prefix.displaced.intersection([*trial.files, *map(os.path.realpath, trial.files if is_here else ())])
    )


def check_timeout(trial: Trial, conditions: Conditions) -> None:
    """A timeout counts as slow, and nothing makes a step as slow as falling back to the CPU."""
    if trial.gpu_use and "step" in trial.metrics and _fell_back(trial, conditions):
        _fail_for_the_cpu(trial, f"{trial.problem}, and it was on the CPU")
    if not isinstance(conditions.workload, Command):
        trial.files = set()  # without its modules, these would pass for all that it loads


def _fail_for_the_cpu(trial: Trial, problem: str) -> None:
    trial.fail(f"{problem}, although a GPU is on offer")
    trial.note(device="cpu", lacks="device")


def note_device(trial: Trial) -> None:
    """The probe speaks for its own process. A command, or a child, shows by what it maps and the memory it takes."""
    if trial.outcome == "broken":
        return
    taken = trial.gpu_use.gpus if trial.gpu_use and _maps(trial, OF_THE_GPU) else []
    if not trial.seen.gpus and (taken or _CONTEXT_FILE in trial.files):
        trial.note(device="cuda", gpus=taken)
    elif trial.seen.device is None and _maps(trial, _TORCH):
        trial.note(device="cpu")
    if trial.outcome == "ok" and trial.gpu_use and trial.gpu_use.taken:
        taken_of_each = [trial.gpu_use.taken.get(uuid, 0) for uuid in trial.seen.gpus]
        trial.note(gpu_need=max(taken_of_each, default=0))
        if taken_of_each and not trial.seen.python:
            trial.metrics["device-memory"] = sum(taken_of_each)


def _maps(trial: Trial, name: re.Pattern[str]) -> bool:
    return any(map(name.fullmatch, trial.files))


def _fell_back(trial: Trial, conditions: Conditions) -> bool:
    device, seen = conditions.device, trial.seen
    if device.request == "cpu" or seen.device == "cuda":
        return False
    if "device" not in conditions.gpu_checks:
        return device.request == "cuda" and bool(seen.torch)
    if device.request == "cuda":
        return bool(seen.python or trial.files)  # else it is a command that was not looked into
    is_for_cuda = preflight.expects_gpu(trial.lock, device) and (seen.device or _maps(trial, _CUDA_LIBRARY))
    return bool(is_for_cuda or seen.cuda or _maps(trial, _TORCH_FOR_CUDA))


def why_not_the_gpu(trial: Trial) -> str:
    """Asks a fresh process of the same lock, in the same runtime."""
    command = [str(trial.prefix.python), str(Path(probe.__file__).with_name("gpu.py"))]
    reason = "the environment could not be asked"
    with closing(trial.start(command)) as process, suppress(EOFError, TimeoutError):
        process.receive(_DIAGNOSIS_SECONDS)
        reason = process.receive(_DIAGNOSIS_SECONDS).decode() or "the GPU works there, but the workload left it unused"
    return f"Why: {reason}. To time the CPU: --device cpu"


def _shadowed(trial: Trial) -> dict[str, Key]:
    """Libraries and modules that were loaded from outside, each with the package that has its own."""
    own: dict[str | None, Key] = {}
    for path, owner in trial.prefix.owners.items():
        if path.endswith("/__init__.py"):
            own[path.rpartition("site-packages/")[2]] = owner
        elif (path.count("/") == 1 or "site-packages/" in path) and (name := _soname(path)):
            own[name] = owner
    outside = (file for file in sorted(trial.files) if not trial.prefix.holds(file))
    found = {file: own.get("/".join(PurePath(file).parts[-2:])) or own.get(_soname(file)) for file in outside}
    return {file: owner for file, owner in found.items() if owner}


def _soname(path: str) -> str | None:
    match = re.search(r"/(lib[^/]+\.so\.\d+)[\d.]*$", path) if ".so." in path else None
    return match[1] if match else None
