"""Compares what a process really ran with the lock that it was meant to run."""

import re
from pathlib import PurePath

from envbisect.measure.trial import Trial
from envbisect.measure.workload import INTERPRETER
from envbisect.packages.lock import PYTHON

_GPU_DEVICE_FILE = re.compile(r"/dev/nvidia\d+|/dev/nvidia-uvm")


def device_used(trial: Trial) -> str | None:
    """None where that cannot be told: a benchmark may use a GPU through a library other than torch."""
    if trial.facts.get("device") != "cuda" and "torch" not in trial.facts:
        return "cuda" if any(map(_GPU_DEVICE_FILE.fullmatch, trial.files)) else None
    return str(trial.facts["device"])


def mismatch(trial: Trial) -> str | None:
    """A reason why the timing is not this lock's."""
    python = trial.lock.packages.get(PYTHON)
    seen = trial.facts.get("python")
    if python and seen and python.version.split(".")[:2] != seen.split(".")[:2]:
        return f"it ran on Python {seen}, but the environment has {python.version}"
    return None


def foreign_interpreter(trial: Trial) -> str | None:
    """A Python that a command ran while it loaded nothing from the environment."""
    interpreters = sorted(file for file in trial.files if INTERPRETER.fullmatch(PurePath(file).name))
    return interpreters[0] if interpreters and not any(map(trial.prefix.owner, trial.files)) else None


def shadowed(trial: Trial) -> list[str]:
    """Libraries and modules that were loaded from outside, although the environment has its own."""
    inside = f"{trial.prefix.path}/"
    packaged = {path.rpartition("site-packages/")[2] for path in trial.prefix.owners if path.endswith("/__init__.py")}
    libraries = {_soname(path) for path in trial.prefix.owners if path.count("/") == 1 or "site-packages/" in path}
    found = []
    for file in sorted(trial.files):
        path = PurePath(file)
        if not file.startswith(inside) and (
            f"{path.parent.name}/{path.name}" in packaged or _soname(file) in libraries - {None}
        ):
            found.append(file)
    return found


def _soname(path: str) -> str | None:
    match = re.search(r"/(lib[^/]+\.so\.\d+)[\d.]*$", path) if ".so." in path else None
    return match[1] if match else None
