"""A uv.lock, of a project, a workspace or a script."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet

from envbisect.editing import pyproject
from envbisect.editing.holds import Hold
from envbisect.editing.job import Job
from envbisect.editing.toml_files import TomlFile
from envbisect.inputs.project_locks import PYTHONS
from envbisect.model.cuda_stack import series


def steered(job: Job) -> None:
    _add_constraints(job, _rewritten(job))
    _lock(job, upgrading(job))


def plainly(job: Job) -> None:
    """Some of the project's Pythons may be unable to take the tested release."""
    _add_constraints(job, _rewritten(job))
    _lock(job, [])


def for_some_pythons(job: Job) -> None:
    """A later release may have dropped the project's oldest Python, which then keeps what it has."""
    markers = {hold: _marker(job, hold) for hold in job.of("pip")}
    file = _rewritten(job.with_holds(lambda hold: hold.in_passing() if markers.get(hold) else hold))
    for hold in job.lacking("pip", file.named):
        file.add_to_list(pyproject.CONSTRAINTS, hold.line + markers[hold])
    moving = (hold for hold in markers if hold.package and not hold.url)
    _lock(job, [word for hold in moving for word in ("--upgrade-package", hold.exactly().line + markers[hold])])


WAYS = (steered, plainly, for_some_pythons)


def upgrading(job: Job) -> list[str]:
    """These move a package to one release, up or down, and leave the others. pip-compile takes them too."""
    moving = (hold for hold in job.of("pip") if hold.package and hold.instead_of and not hold.url)
    return [word for hold in moving for word in ("--upgrade-package", hold.exactly().line)]


def _script(job: Job) -> Path | None:
    return job.path.with_suffix("") if job.path.name.endswith(".py.lock") else None


def _rewritten(job: Job) -> TomlFile:
    """The root's line or constraint holds for the whole workspace, so a member only has to give way."""
    if script := _script(job):
        return pyproject.rewritten(job, script)
    job.require_name("uv.lock")
    for member in _members(job):
        pyproject.rewritten(job.with_holds(lambda hold: hold.in_passing() if hold.package else hold), member)
    return pyproject.rewritten(job, job.path.with_name("pyproject.toml"))


def _members(job: Job) -> Iterator[Path]:
    """And the other projects within its folder."""
    for package in tomllib.loads(job.copy.text(job.path)).get("package", ()):
        for kind in ("editable", "virtual", "directory"):
            folder = Path(package["source"].get(kind, "."))
            is_inside = folder.parts and not folder.is_absolute() and ".." not in folder.parts
            if is_inside and job.copy.has(manifest := job.path.parent / folder / "pyproject.toml"):
                yield manifest


def _add_constraints(job: Job, file: TomlFile) -> None:
    for hold in job.lacking("pip", file.named):
        file.add_to_list(pyproject.CONSTRAINTS if hold.instead_of else pyproject.main_list(file), hold.line)


def _lock(job: Job, options: list[str]) -> None:
    script = _script(job)
    job.copy.run(["uv", "lock", *(["--script", script.name] if script else []), *options], job.path.parent, job.path)


def _marker(job: Job, hold: Hold) -> str:
    """Empty if it can be had on all of the project's Pythons. One that is built for this Python tells no more."""
    project = SpecifierSet(tomllib.loads(job.copy.text(job.path)).get("requires-python", ""))
    own = [spec.removeprefix("python ") for spec in hold.package.constrains] if hold.package else []
    needed = SpecifierSet(",".join(spec if spec[0] in "<>=!~" else f">={series(job.python)}" for spec in own))
    pythons = [minor for minor in PYTHONS if project.contains(f"{minor}.99")]
    oldest = next((minor for minor in pythons if needed.contains(f"{minor}.99")), None)
    return f" ; python_version >= '{oldest}'" if oldest and oldest != pythons[0] else ""
