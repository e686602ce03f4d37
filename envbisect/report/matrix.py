"""A matrix as text, JSON and CSV."""

import csv
import io
import math
from typing import Any

from tabulate import tabulate

from envbisect.commands.matrix.effects import Effect
from envbisect.commands.matrix.run import Matrix, Row
from envbisect.experiment.metric import PHASE
from envbisect.masking import masked
from envbisect.model.cuda_stack import AXES, stack_of
from envbisect.report import stack
from envbisect.report.inspection import relaxation_lines, relaxations_json
from envbisect.report.words import (
    SCHEMA,
    count,
    covered_json,
    directions,
    doubts_json,
    duration,
    estimate_json,
    factor,
    interval,
    listing,
    ratio,
    size,
    unreached_text,
    watched_json,
    watched_text,
)

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def matrix_text(matrix: Matrix) -> str:
    is_plan = not matrix.runtime
    axes = [axis for axis in AXES if any(_stack(row)[axis] not in ("", "none") for row in matrix.rows)]
    figures = ["download"] if is_plan else [matrix.metric.name.removeprefix(PHASE), "ratio (interval)"]
    header = [*(axis.title for axis in matrix.axes), *figures, *(AXES[axis] for axis in axes), ""]
    rows = [
        [
            *(value or "(unset)" for value in row.cell.values),
            *([size(row.download) if row.cell.lock else ""] if is_plan else _figures(matrix, row)),
            *(_stack(row)[axis] for axis in axes),
            row.cell.reason or ("forced swap" if row.cell.forced else ""),
        ]
        for row in matrix.rows
    ]
    width = len(header) if any(row[-1] for row in rows) else -1
    lines = [doubt.text for doubt in matrix.doubts if doubt.is_grave]
    lines += [tabulate([row[:width] for row in rows], header[:width], disable_numparse=True), ""]
    lines += [_effect(matrix, effect) for effect in matrix.effects]
    lines += [f"The script does not end, so only {matrix.covered.part} was compared."] if matrix.covered.part else []
    lines += [unreached_text(matrix.covered)] if matrix.covered.unreached else []
    lines += [watched_text(matrix.watched)] if matrix.watched else []
    lines += [f"Note: {doubt.text}" for doubt in matrix.doubts if not doubt.is_grave]
    lines += relaxation_lines([matrix.base])
    possible = f"{sum(row.cell.lock is not None for row in matrix.rows)} of {count(len(matrix.rows), 'combination')}"
    if is_plan:
        total = size(sum(row.download for row in matrix.rows))
        lines.append(f"{possible} can be built, with {total} to download. Nothing was built or timed.")
    else:
        where = f"{_device(matrix)}, runtime {matrix.runtime}"
        lines.append(f"{possible}, {duration(matrix.seconds)} on {where}. Report: {matrix.options.out / 'matrix.html'}")
    return "\n".join(lines)


def matrix_json(matrix: Matrix) -> dict[str, Any]:
    titles = [axis.title for axis in matrix.axes]
    return {
        "schema": SCHEMA,
        "dry_run": not matrix.runtime,
        "base": matrix.base.label,
        "relaxations": relaxations_json([matrix.base]),
        "metric": matrix.metric.name,
        "device": _device(matrix),
        "confidence": matrix.options.confidence,
        "axes": {axis.title: list(axis.values) for axis in matrix.axes},
        "reference": matrix.reference and dict(zip(titles, matrix.reference.values, strict=True)),
        "cells": [
            {
                "values": dict(zip(titles, row.cell.values, strict=True)),
                "status": _status(row),
                "reason": row.cell.reason or None,
                "forced": row.cell.forced,
                "lock": row.cell.lock and row.cell.lock.id,
                "value": row.value,
                "ratio": row.ratio and estimate_json(row.ratio),
                "stack": _stack(row) if row.cell.lock else None,
                "download_bytes": row.download,
            }
            for row in matrix.rows
        ],
        "effects": [
            {
                "axis": effect.axis.title,
                "from": effect.before,
                "to": effect.after,
                "ratio": effect.estimate and estimate_json(effect.estimate),
                "each": [round(value, 4) for value in effect.each],
                "also_moved": list(map(str, effect.companions)),
                "timeouts": effect.timeouts,
            }
            for effect in matrix.effects
        ],
        "download_bytes": sum(row.download for row in matrix.rows),
        "warnings": [doubt.text for doubt in matrix.doubts],
        "doubts": doubts_json(matrix.doubts),
        "covered": covered_json(matrix.covered),
        "watched": watched_json(matrix.watched),
        "summary": matrix_text(matrix),
    }


def matrix_csv(matrix: Matrix) -> str:
    output = io.StringIO()
    bounds = ("ratio", "low", "high")
    rows: list[list[Any]] = [
        [
            *(axis.title for axis in matrix.axes),
            "status",
            matrix.metric.name,
            *bounds,
            "reason",
            "lock",
            *(f"{title} in use" for title in AXES.values()),
        ]
    ]
    for cell in matrix_json(matrix)["cells"]:
        figures = cell["ratio"] or {"ratio": 1 if cell["value"] else None}
        rows.append([*cell["values"].values(), cell["status"], cell["value"], *map(figures.get, bounds)])
        rows[-1] += [cell["reason"], cell["lock"], *map((cell["stack"] or {}).get, AXES)]
    csv.writer(output).writerows([_inert(value) for value in row] for row in rows)
    return masked(output.getvalue())


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _status(row: Row) -> str:
    if row.cell.lock is None:
        return "impossible"
    if row.value:
        return "timed-out" if row.samples[0].outcome == "timed-out" else "ok"
    return "failed" if row.samples else "planned"


def _stack(row: Row) -> dict[str, str]:
    """As loaded, or before a run, as the metadata has it."""
    lock, seen = row.cell.lock, stack.loaded(row.samples)
    if lock is None:
        return dict.fromkeys(AXES, "")
    shown: dict[str, str] = {a: stack.as_loaded(seen, a) if row.value else stack.as_declared(lock, a) for a in AXES}
    if (torch := stack_of(lock).torch) and shown["pytorch"] != "none":
        shown["pytorch"] = f"{torch.version} {torch.build}".strip()
    return shown


def _figures(matrix: Matrix, row: Row) -> list[str]:
    if row.value is None:
        return ["", ""]
    shown = ("over " if row.samples[0].outcome == "timed-out" else "") + matrix.metric.show(row.value)
    is_reference = matrix.reference and row.cell.lock == matrix.reference.lock
    return [shown, f"{ratio(row.ratio)} ({interval(row.ratio)})" if row.ratio else "reference" if is_reference else ""]


def _effect(matrix: Matrix, effect: Effect) -> str:
    found = effect.estimate
    title = f"{effect.axis.title} {effect.before or '(unset)'} -> {effect.after or '(unset)'}"
    if effect.companions:
        title += f" (which also moves {listing(effect.companions)})"
    left_out = f"; leaves out {count(effect.timeouts, 'cell')} that timed out" if effect.timeouts else ""
    if found is None:
        return f"{title}: unknown, because no two cells that finished differ in this alone{left_out}"
    worse, better = directions(matrix.metric)
    least, most = math.log(min(effect.each)), math.log(max(effect.each))
    judged = {"worse": worse, "better": better, "same": "no difference", "undecided": "not settled"}[effect.answer]
    spread = (
        f"; {factor(least)}x to {factor(most)}x by row" if most - least > math.log(matrix.options.threshold) else ""
    )
    return f"{title}: {ratio(found)} ({interval(found)}), {judged}{spread}{left_out}"


def _device(matrix: Matrix) -> str:
    device = matrix.options.conditions.device
    used = {sample.seen.device for row in matrix.rows if row.value for sample in row.samples}
    return (
        f"cpu (the benchmark did not use {device.description})"
        if device.gpus and used == {"cpu"}
        else device.description
    )
