"""A conda-lock.yml, with the files that it was made from."""

import shutil
from dataclasses import replace
from pathlib import Path

from envbisect.editing import pyproject
from envbisect.editing.copy import shown
from envbisect.editing.draft import NotTried
from envbisect.editing.environment_yml import EnvironmentFile
from envbisect.editing.job import Job, then_locking
from envbisect.inputs.lock_files import conda_lock_sources
from envbisect.inputs.text import Text
from envbisect.inputs.yaml_nodes import YamlFile

_SOLVERS = ("mamba", "conda", "micromamba")


def _sources(job: Job) -> list[str]:
    return conda_lock_sources(YamlFile(Text.read(job.path, job.copy.fetch)))


def _edit(job: Job) -> None:
    job = replace(job, spec=replace(job.spec, is_record=False))
    paths: list[Path] = [job.path.parent / source for source in _sources(job)]
    files = [EnvironmentFile(job, path) for path in paths if path.suffix in (".yml", ".yaml")]
    if not files:
        raise NotTried(f"{shown(job.path)} names no environment.yml that it was made from.")
    for file in files:
        file.rewrite()
        files[0].named.update(file.named)
    for path in (path for path in paths if path.name == "pyproject.toml"):
        files[0].named.update(pyproject.rewritten(job, path).named)
    files[0].add_lacking()


def _lock(job: Job) -> None:
    """Without a solver, conda-lock would download one."""
    solver = next((name for name in _SOLVERS if shutil.which(name)), None)
    if solver is None and shutil.which("conda-lock"):
        job.copy.give_up("conda-lock needs conda, mamba or micromamba on PATH.")
    command = ["conda-lock", "lock", "--conda", solver or "conda", "--lockfile", job.path.name]
    command += [word for source in _sources(job) for word in ("--file", source)]
    moving = (hold for hold in job.holds if hold.package and hold.instead_of)
    command += [word for hold in moving for word in ("--update", hold.name)]
    job.copy.run(command, job.path.parent, job.path)


WAYS = then_locking(_edit, _lock)
