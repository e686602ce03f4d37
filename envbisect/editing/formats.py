"""The ways in which each format takes a fix, the plainest first."""

from collections.abc import Mapping, Sequence

from envbisect.editing import compiled, conda_lists, conda_lock, environment_yml, pipenv, pixi, poetry, pyproject, uv
from envbisect.editing.copy import shown
from envbisect.editing.draft import NotTried
from envbisect.editing.job import Job, Way, exactly
from envbisect.editing.requirements import Requirements, is_generated


def _edit_requirements(job: Job) -> None:
    lines = Requirements(job, compiled.steered)
    lines.rewrite(job.path)
    lines.add_lacking(job.path)
    pyproject.unblock_projects(job)


_HAND_WRITTEN: Mapping[str, Way] = {
    **dict.fromkeys(["requirements.txt", "pip freeze"], _edit_requirements),
    **dict.fromkeys(["conda specs", "conda list --export", "conda list --explicit"], conda_lists.edit),
    **dict.fromkeys(["pyproject.toml", "script"], pyproject.edit),
    "environment.yml": environment_yml.edit,
}
_LOCKS: Mapping[str, Sequence[Way]] = {
    "uv.lock": uv.WAYS,
    "poetry.lock": poetry.WAYS,
    "pdm.lock": poetry.WAYS_OF_PDM,
    "Pipfile.lock": pipenv.WAYS,
    "pixi.lock": pixi.WAYS,
    "conda-lock.yml": (conda_lock.edit, exactly(conda_lock.edit)),
}


def ways_for(job: Job) -> Sequence[Way]:
    form, text = job.spec.format, job.copy.text(job.path)
    is_pasted = any(line.lstrip().startswith(("```", "~~~")) for line in text.splitlines())
    is_one_of_several = job.spec.origin and any(name.isdigit() for name in job.spec.origin.names)
    if is_one_of_several or (is_pasted and form not in ("pyproject.toml", "script")):
        raise NotTried(f"{shown(job.path)} is a text with a listing in it.")
    if form in _LOCKS:
        return _LOCKS[form]
    if (edit := _HAND_WRITTEN.get(form)) is None:
        raise NotTried(f"envbisect does not write the format of {shown(job.path)} ({form}).")
    return compiled.ways_for(job) if edit is _edit_requirements and is_generated(text) else (edit, exactly(edit))
