"""Finds the secrets that a workload is given, before it can print them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from envbisect.masking import hidden, remember_literals, remember_settings, without_secrets
from envbisect.measure.script import Script
from envbisect.measure.workload import Benchmark, Workload

_SMALL_FILE, _MOST_FILES = 2**18, 100
_SETTINGS = [f"{folder}*.{kind}" for folder in ("", "conf*/") for kind in ("y*ml", "toml", "ini", "cfg", "json")]


def remember_secrets_of(workload: Workload) -> None:
    """In its arguments and its code, in settings that lie beside it or that it is given, and in .env files."""
    if isinstance(workload, Benchmark):
        hidden(workload.params)
        named = list(map(Path, workload.params.values()))
    else:
        remember_literals(without_secrets(workload.name if isinstance(workload, Script) else workload.text))
        named = workload.named_files
    for cell in workload.cells if isinstance(workload, Script) else ():
        remember_literals(cell.source)
    for file, text in _texts(workload.sources):
        remember_literals(without_secrets(text) if file.suffix == ".sh" else text)
    named += islice((file for form in _SETTINGS for file in Path.cwd().glob(form)), _MOST_FILES)
    for file, text in _texts([file for file in named if file.suffix != ".py"]):
        remember_literals(text)
        remember_settings(text, are_variables=file.suffix == ".env")
    folders = {parent for folder in (Path.cwd(), *workload.folders) for parent in (folder, *folder.parents)}
    for _, text in _texts([file for folder in folders for file in folder.glob(".env*")]):
        remember_settings(text, are_variables=True)


def _texts(files: list[Path]) -> Iterator[tuple[Path, str]]:
    for file in files:
        with suppress(OSError, ValueError):
            if os.path.isfile(file) and file.stat().st_size < _SMALL_FILE:
                yield file, file.read_text(encoding="utf-8-sig", errors="replace")
