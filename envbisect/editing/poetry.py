"""A poetry.lock or a pdm.lock. Neither tool has constraints, so an indirect package becomes a direct one."""

import re
import tomllib
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from envbisect.editing import pyproject
from envbisect.editing.holds import Hold
from envbisect.editing.job import Job, then_locking
from envbisect.inputs.manifests import Keys, Table, requirement_lists, table_at, value_at

_POETRY = ("tool", "poetry")
_OF_POETRY = {"POETRY_VIRTUALENVS_CREATE": "false", "POETRY_NO_INTERACTION": "1"}
_OF_PDM = {"PDM_CHECK_UPDATE": "false", "PDM_NON_INTERACTIVE": "1"}


def _edit(job: Job) -> None:
    job.require_name(job.spec.format)
    file = pyproject.rewritten(job, job.path.with_name("pyproject.toml"))
    tables = _own_tables(file.document) if job.spec.format == "poetry.lock" else []
    for part, keys in tables:
        file.rewrite_table(keys, [hold.in_passing() if part in job.spec.untaken else hold for hold in job.of("pip")])
    lists = [own for own in requirement_lists(file.document) if own[1][:2] != ("tool", "uv")]
    places = [(part, keys) for part, keys in (*lists, *tables) if value_at(file.document, keys) is not None]
    for hold in job.lacking("pip", file.named):
        keys = _place_for(job, hold, places)
        if keys[:2] == _POETRY:
            file.add_to_table(keys, hold)
        else:
            file.add_to_list(keys, hold.line)
    pyproject.unblock_projects(job)


def _own_tables(manifest: Table) -> list[tuple[str, Keys]]:
    groups = [(name, (*_POETRY, "group", name, "dependencies")) for name in table_at(manifest, (*_POETRY, "group"))]
    return [("", (*_POETRY, "dependencies")), ("dev", (*_POETRY, "dev-dependencies")), *groups]


def _place_for(job: Job, hold: Hold, places: Sequence[tuple[str, Keys]]) -> Keys:
    """Where it is installed already. Any group holds the whole lock, so in doubt it stays out of the main ones."""
    packages = tomllib.loads(job.copy.text(job.path)).get("package", ())
    locked = (p for p in packages if canonicalize_name(p["name"]) == hold.name and not p.get("optional"))
    groups = {"" if group in ("main", "default") else group for p in locked for group in p.get("groups", ())}
    taken = [(part, keys) for part, keys in places if part not in job.spec.untaken]
    own = [keys for part, keys in sorted(taken, key=lambda place: place[0] != "") if part in groups]
    others = [keys for _, keys in sorted(taken, key=lambda place: place[0] == "")]
    return next(iter([*own, *others]), ("project", "dependencies"))


def _lock_with_poetry(job: Job) -> None:
    is_first = re.search(r"version 1\.", job.copy.programs.says("poetry", "--version"))  # which updates all unasked
    job.copy.run(["poetry", "lock", *(["--no-update"] if is_first else [])], job.path.parent, job.path, _OF_POETRY)


def _updating_with_poetry(job: Job) -> None:
    """Where the lock has an earlier release for an earlier Python, poetry would take that one for all."""
    _edit(job)
    names = [hold.name for hold in job.of("pip") if hold.package]
    job.copy.run(["poetry", "update", "--lock", *names], job.path.parent, job.path, _OF_POETRY)


def _lock_with_pdm(job: Job) -> None:
    job.copy.run(["pdm", "lock", "--update-reuse"], job.path.parent, job.path, _OF_PDM)


_plainly, _by_way_of_pins = then_locking(_edit, _lock_with_poetry)
WAYS, WAYS_OF_PDM = (_plainly, _updating_with_poetry, _by_way_of_pins), then_locking(_edit, _lock_with_pdm)
