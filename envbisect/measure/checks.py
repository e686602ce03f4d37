"""Compares what a process really ran with the lock that it was meant to run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from envbisect.errors import listing
from envbisect.experiment.sample import Sample
from envbisect.measure.trial import Trial
from envbisect.measure.workload import INTERPRETER
from envbisect.model.lock import PYTHON, Key

_GPU_DEVICE_FILE = re.compile(r"/dev/nvidia\d+|/dev/nvidia-uvm")


def device_used(trial: Trial) -> str | None:
    """None where that cannot be told: a benchmark may use a GPU through a library other than torch."""
    if trial.facts.get("device") != "cuda" and "torch" not in trial.facts:
        return "cuda" if any(map(_GPU_DEVICE_FILE.fullmatch, trial.files)) else None
    return str(trial.facts["device"])


def mismatch(trial: Trial) -> str | None:
    """A reason why the timing is not this lock's."""
    python = trial.lock.contents.packages.get(PYTHON)
    seen = trial.facts.get("python")
    if python and seen and python.version.split(".")[:2] != seen.split(".")[:2]:
        return f"it ran on Python {seen}, but the environment has {python.version}"
    return None


def foreign_interpreter(trial: Trial) -> str | None:
    """A Python that a command ran while it loaded nothing from the environment."""
    # A virtualenv's Python is a binary elsewhere, which finds its packages by the path that it was started by.
    if any(map(trial.prefix.holds, _pythons(trial.programs))):
        return None
    is_own = not trial.prefix.owners or any(map(trial.prefix.owner, trial.files))
    return None if is_own else min(_pythons(trial.files), default=None)


def _pythons(files: set[str]) -> set[str]:
    return {file for file in files if INTERPRETER.fullmatch(PurePath(file).name)}


def shadowed(trial: Trial) -> dict[str, Key]:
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


def doubts(label: str, facts: Mapping[str, Any]) -> Iterator[str]:
    """Why an inspected process's time may not be its environment's."""
    if outside := facts.get("shadowed"):
        yield f"{label} has its own copy of these, but they were loaded from elsewhere: {listing(outside, 3)}."
    if python := facts.get("foreign_python"):
        yield f"The command ran {python} and was not seen to load anything of {label}: it may not have used it."


def disturbances(samples: Sequence[Sample]) -> Iterator[str]:
    states = [sample.facts.get("gpu_state", {}) for sample in samples]
    if disturbed := [state["disturbed"] for state in states if state.get("disturbed")]:
        causes = listing(sorted({cause for causes in disturbed for cause in causes}))
        yield f"{len(disturbed)} of {len(states)} samples were kept although the GPU was disturbed ({causes})."


def _soname(path: str) -> str | None:
    match = re.search(r"/(lib[^/]+\.so\.\d+)[\d.]*$", path) if ".so." in path else None
    return match[1] if match else None
