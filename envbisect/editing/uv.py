"""A uv.lock, of a project, a workspace or a script."""

import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet

from envbisect.editing import pyproject
from envbisect.editing.holds import Hold
from envbisect.editing.job import Job
from envbisect.editing.toml_files import TomlFile
from envbisect.inputs.project_locks import PYTHONS
from envbisect.model.cuda_stack import series


def plainly(job: Job) -> None:
    _add_constraints(job, _rewritten(job))
    _lock(job, to_the_last(job))


def steered(job: Job) -> None:
    _add_constraints(job, _rewritten(job))
    _lock(job, to_the_tested(job))


def for_some_pythons(job: Job) -> None:
    """The tested release may have dropped the project's oldest Python, which then takes what it can."""
    oldest_of = {hold: _oldest_python(job, hold) for hold in job.of("pip") if hold.package}
    marked = {hold for hold in oldest_of if oldest_of[hold] and not hold.allowed.startswith("<")}
    file = _rewritten(job.with_holds(lambda hold: hold.in_passing() if hold in marked else hold))
    for hold in job.lacking("pip", file.named):
        line = f"{hold.line} ; python_version >= '{oldest_of[hold]}'" if hold in marked else hold.line
        file.add_to_list(pyproject.CONSTRAINTS, line)
    pins = (
        hold.exactly().line + (f' ; python_version >= "{oldest}"' if oldest else "")
        for hold, oldest in oldest_of.items()
        if not hold.url
    )
    _lock(job, _upgrading(pins))


WAYS = (plainly, steered, for_some_pythons)


def to_the_last(job: Job) -> list[str]:
    """Of its range, on each Python. Unasked, uv would rather take a release that it has locked for another."""
    return _upgrading(hold.name for hold in _moving(job) if hold.is_wanted)


def to_the_tested(job: Job) -> list[str]:
    return _upgrading(hold.exactly().line for hold in _moving(job))


def _moving(job: Job) -> list[Hold]:
    return [hold for hold in job.of("pip") if hold.package and hold.instead_of and not hold.url]


def _upgrading(requirements: Iterable[str]) -> list[str]:
    """This moves a package up or down, and leaves the others. pip-compile has it too."""
    return [word for line in requirements for word in ("--upgrade-package", line)]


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


def _oldest_python(job: Job, hold: Hold) -> str:
    """Empty if it can be had on all of the project's Pythons. One that is built for this Python tells no more."""
    project = SpecifierSet(tomllib.loads(job.copy.text(job.path)).get("requires-python", ""))
    own = [spec.removeprefix("python ") for spec in hold.package.constrains] if hold.package else []
    needed = SpecifierSet(",".join(spec if spec[0] in "<>=!~" else f">={series(job.python)}" for spec in own))
    pythons = [minor for minor in PYTHONS if project.contains(f"{minor}.99")]
    oldest = next((minor for minor in pythons if needed.contains(f"{minor}.99")), None)
    return oldest if oldest and oldest != pythons[0] else ""
