"""The answer of `envbisect diff`."""

from typing import Any

from tabulate import tabulate

from envbisect.commands.bisect.ends import Ends
from envbisect.model.changes import Change
from envbisect.report.inspection import relaxation_lines, relaxations_json
from envbisect.report.words import SCHEMA, count, doubts_json, sides
from envbisect.search.prior import Prior


def change_json(change: Change) -> dict[str, Any]:
    old, new = change.old, change.new
    return {
        "name": change.key.name,
        "manager": change.key.manager,
        "old": old.version if old else None,
        "new": new.version if new else None,
        "old_build": old.build or None if old else None,
        "new_build": new.build or None if new else None,
    }


def _groups(ends: Ends) -> list[list[Change]]:
    """Largest first, each with its leading package first."""
    groups = sorted(ends.graph.groups, key=lambda group: -len(group))
    ranked = (Prior().ranked([ends.graph.changes[key] for key in sorted(group)]) for group in groups)
    return [[change for family in families for change in family] for families in ranked]


def _notes(ends: Ends) -> list[str]:
    return list(dict.fromkeys([*(doubt.text for doubt in ends.gaps.all_doubts()), *ends.notes]))


def diff_json(ends: Ends) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "changes": [change_json(change) for change in ends.graph.changes.values()],
        "groups": [[str(change.key) for change in group] for group in _groups(ends)],
        "notes": _notes(ends),
        "relaxations": relaxations_json([ends.old, ends.new]),
        "erased": list(map(str, ends.gaps.lost)),
        "doubts": doubts_json(ends.gaps.all_doubts()),
    }


def diff_text(ends: Ends) -> str:
    notes = [*(f"Note: {note}" for note in _notes(ends)), *relaxation_lines([ends.old, ends.new])]
    groups = _groups(ends)
    if not groups:
        return "\n".join([f"{ends.old.label} and {ends.new.label} resolve to the same packages.", *notes])
    rows = [
        ("" if index else str(number), str(change.key), *sides(change))
        for number, group in enumerate(groups, 1)
        for index, change in enumerate(group)
    ]
    table = tabulate(rows, ["group", "package", ends.old.label, ends.new.label], disable_numparse=True)
    total = f"{count(len(rows), 'change')} in {count(len(groups), 'group')}. The members of a group only move together."
    return "\n".join([table, "", total, *notes])
