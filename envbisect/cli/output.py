"""Where a command's answer goes."""

import json
import os
from pathlib import Path
from typing import Any

import click

from envbisect.errors import BadInput, printable

json_option = click.option(
    "--json",
    "json_file",
    metavar="FILE",
    help="Also write the answer as JSON; with '-', to stdout instead of the text.",
)


def check_writable(target: str | None, inputs: tuple[Path, ...], option: str = "--json") -> None:
    """Refuses now, not after an hour of measuring."""
    if target in (None, "-"):
        return
    path = Path(str(target))
    if path.resolve() in (file.resolve() for file in inputs):
        raise BadInput(f"{option} {path} would overwrite an input.", "Choose another file.")
    existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if existing.is_dir() == (existing == path) or not os.access(existing, os.W_OK):
        raise BadInput(
            f"{option} {path} cannot be written.", "Give the path of a file in a folder that you may write to."
        )


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, newline="")


def write_json(path: Path, document: dict[str, Any]) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")


def answer(text: str, document: dict[str, Any], json_file: str | None) -> None:
    if json_file not in (None, "-"):
        write_json(Path(str(json_file)), document)
    click.echo(json.dumps(document, indent=2) if json_file == "-" else printable(text))
