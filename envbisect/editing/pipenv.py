"""A Pipfile.lock. `pipenv lock` would upgrade everything, so each package is moved by name."""

import json
from collections.abc import Mapping

from packaging.utils import canonicalize_name

from envbisect.editing.draft import NotTried
from envbisect.editing.holds import Hold
from envbisect.editing.job import Job, exactly, then_locking
from envbisect.editing.pyproject import unblock_projects
from envbisect.editing.toml_files import TomlFile
from envbisect.inputs.choice import Choice
from envbisect.inputs.pins import pins_of
from envbisect.inputs.project_locks import PIPFILE_TABLES, read_pipfile_lock
from envbisect.inputs.text import Text

_OWN = {"PIPENV_NOSPIN": "1", "PIPENV_DONT_LOAD_ENV": "1", "VIRTUALENV_NO_PERIODIC_UPDATE": "1"}


def _locked(job: Job) -> dict[str, set[str]]:
    """The names in the lock, by the Pipfile's table. The main one is first."""
    sections = {name: own for name, own in json.loads(job.copy.text(job.path)).items() if name != "_meta"}
    ordered = sorted(sections, key=lambda name: name != "default")
    return {PIPFILE_TABLES.get(name, name): set(map(canonicalize_name, sections[name])) for name in ordered}


def _table_of(hold: Hold, locked: Mapping[str, set[str]]) -> str:
    return next((table for table in locked if hold.name in locked[table]), "packages")


def _edit(job: Job) -> None:
    job.require_name("Pipfile.lock")
    file, locked = TomlFile(job, job.path.with_name("Pipfile")), _locked(job)
    for table in locked:
        file.rewrite_table((table,), [h.in_passing() if table in job.spec.untaken else h for h in job.of("pip")])
    for hold in job.lacking("pip", file.named):
        file.add_to_table((_table_of(hold, locked),), hold)
    unblock_projects(job)


def _lock(job: Job) -> None:
    """With no package to move, the command only brings the lock's hash of the Pipfile up to date."""
    locked = _locked(job)
    now = {
        pin.text.partition(" ;")[0] for pin in pins_of(read_pipfile_lock(Text.read(job.path, job.copy.fetch), Choice()))
    }
    moving = [h for h in job.of("pip") if h.package and (h.is_wanted or h.instead_of) and h.exactly().line not in now]
    for table in dict.fromkeys(_table_of(hold, locked) for hold in moving) or ["packages"]:
        where = {"packages": [], "dev-packages": ["--dev"]}.get(table, ["--categories", table])
        pins = [hold.exactly().line for hold in moving if _table_of(hold, locked) == table]
        job.copy.run(["pipenv", "upgrade", "--lock-only", *where, *pins], job.path.parent, job.path, _OWN)
    try:
        if not job.copy.why_untried:
            job.copy.outcome(["pipenv", "verify"], job.path.parent, job.path, _OWN)
    except NotTried as reason:
        job.copy.give_up(str(reason))


_PLAINLY, _BY_WAY_OF_PINS = then_locking(_edit, _lock)
WAYS = (_PLAINLY, _BY_WAY_OF_PINS, exactly(_PLAINLY))
