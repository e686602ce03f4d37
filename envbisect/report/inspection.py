"""What was read from an input, and what had to be relaxed in it."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from tabulate import tabulate

from envbisect.inputs.pins import pins_of, pip_pin
from envbisect.inputs.spec import EnvironmentSpec, WrappedFiles
from envbisect.masking import hidden
from envbisect.model.lock import Package
from envbisect.report.words import SCHEMA, count
from envbisect.resolve.relaxations import Relaxation
from envbisect.resolve.resolver import Resolved

_TITLES = {
    "left out": "left out",
    "from pip": "from pip",
    "version": "another version",
    "renamed": "renamed",
    "build": "another build",
}


def inspection_json(spec: EnvironmentSpec, system: Sequence[Package] = ()) -> dict[str, Any]:
    pins = pins_of(spec)
    python = [{"name": "python", "manager": "conda", "version": spec.python, "build": None}] * bool(spec.python)
    installed: list[Package | WrappedFiles] = [*spec.wrapped, *system]
    return {
        "schema": SCHEMA,
        "format": spec.format,
        "channels": list(spec.channels),
        "packages": [{"name": p.name, "manager": p.manager, "version": p.version, "build": p.build} for p in pins]
        + ([] if any(pin.name == "python" for pin in pins) else python)
        + [{"name": files.name, "manager": "system", "version": files.version, "build": None} for files in installed],
        "unnamed": [line for line in spec.pip if pip_pin(line) is None],
        "pip_options": list(spec.pip_options),
        "variables": hidden(spec.variables),
        "python": spec.python or re.sub(r"^==([\d.]+?)(\.\*)?$", r"\1", spec.requires_python) or None,
        "projects": [str(project.folder) for project in spec.projects],
        "date": spec.date and spec.date.isoformat(),
        "notes": list(spec.notes),
    }


def inspection_text(spec: EnvironmentSpec, system: Sequence[Package] = ()) -> str:
    found = inspection_json(spec, system)
    rows = [
        [package[field] or "" for field in ("name", "manager", "version", "build")] for package in found["packages"]
    ]
    lines = [tabulate(rows, ["package", "manager", "version", "build"], disable_numparse=True), ""]
    lines.append(f"{spec.label}: {spec.format}, {count(len(rows), 'package')}.")
    found["variables"] = [f"{name}={value!r}" for name, value in found["variables"].items()]
    for title, field in (
        ("Channels", "channels"),
        ("Your own code", "projects"),
        ("For pip", "unnamed"),
        ("pip options", "pip_options"),
        ("Variables", "variables"),
    ):
        lines += [f"{title}: {', '.join(found[field])}"] if found[field] else []
    lines += [f"Python: {found['python']}"] if spec.requires_python else []
    lines += [f"Solved as of {spec.date:%Y-%m-%d %H:%M %z}."] if spec.date else []
    return "\n".join([*lines, *(f"Note: {note}" for note in found["notes"])])


def relaxations_json(ends: Sequence[Resolved]) -> list[dict[str, Any]]:
    return [
        {
            "input": end.label,
            "name": found.pin.name,
            "manager": found.pin.manager,
            "kind": found.kind,
            "asked": found.pin.text,
            "got": found.got
            and {"name": found.got.name, "version": found.got.version, "build": found.got.build or None},
        }
        for end in ends
        for found in end.relaxations
    ]


def relaxation_lines(ends: Sequence[Resolved]) -> Iterator[str]:
    for end in (end for end in ends if end.relaxations):
        yield f"Relaxed in {end.label} (--strict refuses instead):"
        for kind, title in _TITLES.items():
            if items := [_item(found).replace(" ", "\xa0") for found in end.relaxations if found.kind == kind]:
                lines = textwrap.wrap(
                    ", ".join(items),
                    118,
                    initial_indent=f"  {title:<17}",
                    subsequent_indent=" " * 19,
                    break_on_hyphens=False,
                    break_long_words=False,
                )
                yield from (line.replace("\xa0", " ") for line in lines)


def _item(found: Relaxation) -> str:
    asked = f"{found.key} {found.pin.version or ''}".strip()
    if found.got is None:
        return asked
    if found.kind == "build":
        return f"{asked} -> {found.got.build if found.got.manager == 'conda' else found.got.version}"
    return f"{asked} -> {found.got.name + ' ' if found.kind == 'renamed' else ''}{found.got.version}"
