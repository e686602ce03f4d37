"""A Pipfile.lock. `pipenv lock` would upgrade everything, so each package is moved by name."""

import json

from packaging.utils import canonicalize_name

from envbisect.editing.job import Job
from envbisect.editing.toml_files import TomlFile
from envbisect.inputs.project_locks import PIPFILE_TABLES

_OWN = {"PIPENV_NOSPIN": "1", "PIPENV_DONT_LOAD_ENV": "1", "VIRTUALENV_NO_PERIODIC_UPDATE": "1"}


def edit(job: Job) -> None:
    job.require_name("Pipfile.lock")
    file, holds = TomlFile(job, job.path.with_name("Pipfile")), job.of("pip")
    sections = {name: own for name, own in json.loads(job.copy.text(job.path)).items() if name != "_meta"}
    locked = {
        PIPFILE_TABLES.get(name, name): set(map(canonicalize_name, sections[name]))
        for name in sorted(sections, key=lambda name: name != "default")
    }
    for table in locked:
        file.rewrite_table((table,), [hold.in_passing() if table in job.spec.untaken else hold for hold in holds])
    tables = {hold: [table for table in locked if hold.name in locked[table]] or ["packages"] for hold in holds}
    for hold in job.lacking("pip", file.named):
        file.add_to_table((tables[hold][0],), hold)
    for table in locked:
        moving = [hold for hold in holds if hold.package and (hold.is_wanted or hold.instead_of)]
        if pins := [hold.exactly().line for hold in moving if tables[hold][0] == table]:
            where = {"packages": [], "dev-packages": ["--dev"]}.get(table, ["--categories", table])
            job.copy.run(["pipenv", "upgrade", "--lock-only", *where, *pins], job.path.parent, job.path, _OWN)
