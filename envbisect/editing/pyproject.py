"""A pyproject.toml, or a script with its requirements in it."""

from pathlib import Path

from envbisect.editing.holds import Hold
from envbisect.editing.job import Job
from envbisect.editing.toml_files import TomlFile
from envbisect.inputs.manifests import Keys, requirement_lists, value_at

CONSTRAINTS = ("tool", "uv", "constraint-dependencies")


def edit(job: Job) -> None:
    """Where uv is not used, nothing reads its constraints."""
    file = rewritten(job, job.path)
    uses_uv = value_at(file.document, ("tool", "uv")) is not None or job.copy.has(job.path.with_name("uv.lock"))
    for hold in job.lacking("pip", file.named):
        file.add_to_list(CONSTRAINTS if uses_uv and hold.instead_of else main_list(file), hold.line)
    unblock_projects(job)


def unblock_projects(job: Job) -> None:
    """The user's own projects that the file installs may have a bound in the way. One that lies elsewhere stays."""
    here = job.path.parent.resolve()
    for folder in (project.folder.resolve() for project in job.spec.projects):
        if (folder.is_relative_to(here) or here.is_relative_to(folder)) and job.copy.has(folder / "pyproject.toml"):
            rewritten(job.with_holds(Hold.in_passing), folder / "pyproject.toml")


def main_list(file: TomlFile) -> Keys:
    if file.path.suffix != ".toml":
        return ("dependencies",)
    return ("project", "dependencies") if "project" in file.document else ("dependency-groups", "dev")


def rewritten(job: Job, path: Path) -> TomlFile:
    """The groups that were not installed are locked with the rest, so they must not stand in the way."""
    file, holds = TomlFile(job, path), job.of("pip")
    in_passing = list(map(Hold.in_passing, holds))
    may_differ = value_at(file.document, ("tool", "uv", "conflicts"))
    for part, keys in requirement_lists(file.document) if path.suffix == ".toml" else [("", main_list(file))]:
        if part not in job.spec.untaken:
            file.rewrite_list(keys, holds)
        elif not may_differ:
            file.rewrite_list(keys, in_passing)
    for hold in holds:
        if hold.package and (hold.is_wanted or hold.url):
            file.drop_location(("tool", "uv", "sources"), hold)
    if value_at(file.document, CONSTRAINTS):
        file.rewrite_list(CONSTRAINTS, [hold if hold not in file.named else hold.in_passing() for hold in holds])
    file.rewrite_list(("tool", "uv", "override-dependencies"), in_passing)
    return file
