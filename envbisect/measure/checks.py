"""Compares what a process really ran with the lock that it was meant to run."""

import re
from pathlib import PurePath

from envbisect.measure.device import Device
from envbisect.measure.loaded_stack import loaded_stack
from envbisect.measure.trial import Trial
from envbisect.model.lock import PYTHON, Key

_GPU_DEVICE_FILE = re.compile(r"/dev/nvidia\d+|/dev/nvidia-uvm")


def check(trial: Trial, device: Device) -> None:
    """Of a trial that ran to its end. It fails if its timing is not this lock's."""
    trial.note(device=device_used(trial), stack=loaded_stack(trial) or None)
    python, seen = trial.lock.contents.packages.get(PYTHON), trial.seen.python
    if python and seen and python.version.split(".")[:2] != seen.split(".")[:2]:
        trial.fail(f"it ran on Python {seen}, but the environment has {python.version}")
    elif device.request == "cuda" and trial.seen.device == "cpu":
        trial.fail("it was asked to run on the GPU, and ran on the CPU")
    elif trial.protocol.inspect:
        found = _shadowed(trial)
        trial.note(shadowed=list(found), bypassed=sorted(set(map(str, found.values()))))


def device_used(trial: Trial) -> str | None:
    """None where that cannot be told: a benchmark may use a GPU through a library other than torch."""
    if trial.seen.device != "cuda" and not trial.seen.torch:
        return "cuda" if any(map(_GPU_DEVICE_FILE.fullmatch, trial.files)) else None
    return trial.seen.device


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
