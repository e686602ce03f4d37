"""A conda-lock.yml, with the files that it was made from."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from envbisect.editing import pyproject
from envbisect.editing.copy import shown
from envbisect.editing.draft import NotTried
from envbisect.editing.environment_yml import EnvironmentFile
from envbisect.editing.holds import Hold
from envbisect.editing.job import Job
from envbisect.inputs.lock_files import conda_lock_metadata
from envbisect.inputs.text import Text
from envbisect.inputs.yaml_nodes import YamlFile

_SOLVERS = ("micromamba", "conda", "mamba")  # with the last, nothing else may move for an update


def edit(job: Job) -> None:
    """conda-lock updates a package to the last release that its sources allow, and only one that they name."""
    lock = YamlFile(Text.read(job.path, job.copy.fetch))
    sources = conda_lock_metadata(lock, "sources")
    named = _edit_sources(replace(job, spec=replace(job.spec, is_record=False)), sources)
    moving = [hold for hold in job.holds if hold.package and (hold.is_wanted or hold in named)]
    names = [hold.name for hold in moving]
    if not any(hold.key.manager == "conda" and hold.instead_of for hold in moving):
        # With no conda package to update, it would solve them all anew. A pip section always asks for this one.
        names += ["pip"] if job.spec.has_pip else []
    solver = next((name for name in _SOLVERS if shutil.which(name)), None)
    if solver is None and shutil.which("conda-lock"):  # it would download one
        job.copy.give_up("conda-lock needs conda, mamba or micromamba on PATH.")
    options = {"--file": sources, "--platform": conda_lock_metadata(lock, "platforms"), "--update": names}
    command = ["conda-lock", "lock", "--conda", solver or "conda", "--lockfile", job.path.name]
    command += [word for option, values in options.items() for value in values for word in (option, value)]
    job.copy.run(command, job.path.parent, job.path)


def _edit_sources(job: Job, sources: Sequence[str]) -> set[Hold]:
    """Returns the packages that they named."""
    paths = [job.path.parent / source for source in sources]
    files = [EnvironmentFile(job, path) for path in paths if path.suffix in (".yml", ".yaml")]
    if not files:
        raise NotTried(f"{shown(job.path)} names no environment.yml that it was made from.")
    for file in files:
        file.rewrite()
        files[0].named.update(file.named)
    for path in (path for path in paths if path.name == "pyproject.toml"):
        files[0].named.update(pyproject.rewritten(job, path).named)
    files[0].add_lacking()
    return files[0].named
