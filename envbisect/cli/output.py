"""Where a command's answer goes."""

import os
from pathlib import Path
from typing import Any

import click

from envbisect.errors import BadInput, printable
from envbisect.masking import masked

json_option = click.option(
    "--json",
    "json_file",
    metavar="FILE",
    help="Also write the answer as JSON; with '-', to stdout instead of the text.",
)
verbose_option = click.option("--verbose", "-v", is_flag=True, help="Print the details too, as the report has them.")


def check_writable(target: Path | str | None, inputs: tuple[Path, ...], option: str = "--json") -> None:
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
    path.write_text(text, encoding="utf-8", errors="replace", newline="")


def answer(text: str, document: dict[str, Any], json_file: str | None) -> None:
    if json_file is not None:
        from envbisect.report.words import as_json

        if json_file == "-":
            click.echo(as_json(document), nl=False)
            return
        write_text(Path(json_file), as_json(document))
    click.echo(printable(masked(text)))
