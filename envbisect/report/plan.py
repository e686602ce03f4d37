"""The answer of a bisection's --dry-run."""

from collections.abc import Iterator
from typing import Any

from tabulate import tabulate

from envbisect.commands.bisect.plan import Plan
from envbisect.experiment.evidence import Pair
from envbisect.model.cuda_stack import AXES, Axis, series, stack_of
from envbisect.model.lock import PYTHON
from envbisect.report.inspection import relaxation_lines, relaxations_json
from envbisect.report.stack import as_declared
from envbisect.report.words import SCHEMA, count, size
from envbisect.search.midpoints.stacks import moved_axes


def plan_json(plan: Plan) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "dry_run": True,
        "changes": len(plan.ends.graph.keys),
        "groups": len(plan.ends.graph.groups),
        "environments": [
            {
                "name": planned.name,
                "kind": planned.kind,
                "lock": planned.lock.id,
                "stack": {axis: stack_of(planned.lock).version(axis) for axis in AXES},
                "download_bytes": planned.download,
            }
            for planned in plan.environments
        ],
        "alone": plan.alone,
        "relaxations": relaxations_json([plan.ends.old, plan.ends.new]),
        "download_bytes": sum(planned.download for planned in plan.environments),
        "problems": [obstacle.problem for obstacle in plan.obstacles if obstacle.is_fatal],
        "warnings": [*plan.ends.notes, *(obstacle.problem for obstacle in plan.obstacles if not obstacle.is_fatal)],
    }


def plan_text(plan: Plan) -> str:
    return "\n".join([*_lines(plan), *relaxation_lines([plan.ends.old, plan.ends.new])])


def _beside(plan: Plan, axis: Axis, names: tuple[str, str]) -> str:
    """What the channels force to move as well."""
    pair = Pair(*(next(planned.lock for planned in plan.environments if planned.name == name) for name in names))
    moved = [f"a patch of {AXES[other]}" for other in moved_axes(pair) if other != axis]
    moved += (
        ["Python"]
        if len({series(lock.packages[PYTHON].version) for lock in pair if PYTHON in lock.packages}) > 1
        else []
    )
    return f" (with {' and '.join(moved)})" if moved else ""


def _lines(plan: Plan) -> Iterator[str]:
    graph = plan.ends.graph
    if not graph.keys:
        yield f"{plan.ends.old.label} and {plan.ends.new.label} resolve to the same packages: nothing would be timed."
        return
    yield f"{count(len(graph.keys), 'change')} in {count(len(graph.groups), 'group')}. Nothing was built or timed."
    axes = [axis for axis in AXES if any(axis in stack_of(planned.lock).parts for planned in plan.environments)]
    rows = [
        [planned.name, planned.kind, *(as_declared(planned.lock, axis) for axis in axes), size(planned.download)]
        for planned in plan.environments
    ]
    header = ["environment", "kind", *(AXES[axis] for axis in axes), "download"]
    yield from ("", tabulate(rows, header, disable_numparse=True), "")
    for axis, names in plan.alone.items():
        how = "'{}' against '{}'".format(*names) if names else "neither a conda build nor a swap allows it"
        yield f"{AXES[axis]} alone: {how}{_beside(plan, axis, names) if names else ''}."
    yield (
        f"To download: {size(sum(planned.download for planned in plan.environments))}. The search builds about "
        f"{plan.likely_environments} environments. Subsets of the changes need no download; each release that it "
        "tries between two versions does."
    )
    yield f"Device: {plan.device.description}." + ("" if plan.device.gpus else " No driver or GPU was checked.")
    for obstacle in plan.obstacles:
        yield f"{'Would stop' if obstacle.is_fatal else 'Note'}: {obstacle.problem} {obstacle.next_step}"
    yield from (f"Note: {note}" for note in plan.ends.notes)
