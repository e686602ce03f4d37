"""Has any pytest that a process starts tell its results, through probe/pytest_plugin.py."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from envbisect.probe import pytest_plugin
from envbisect.runtimes.activation import with_python_path

_MODULE = "_envbisect_pytest"


class Result(NamedTuple):
    outcome: str  # passed, failed, skipped or xfailed
    reason: str
    traceback: str


@dataclass
class Results:
    tests: dict[str, Result] = field(default_factory=dict)  # by id
    is_stopped: bool = False  # before all had run
    has_died: bool = False  # in the middle of its tests


class Plugin:
    def __init__(self, folder: Path, only: Sequence[str] = ()) -> None:
        """The process has to be able to write to that folder."""
        self._folder = folder
        if only:
            (folder / pytest_plugin.CHOSEN).write_text(json.dumps(only))
        shutil.copyfile(pytest_plugin.__file__, folder / f"{_MODULE}.py")
        (info := folder / f"{_MODULE[1:]}-0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {_MODULE[1:]}\nVersion: 0\n")
        (info / "entry_points.txt").write_text(f"[pytest11]\nenvbisect = {_MODULE}\n")

    def around(self, command: Sequence[str]) -> list[str]:
        return with_python_path(str(self._folder), command)

    def results(self) -> Results:
        """A test has failed if any part or run of it has."""
        found = Results()
        with suppress(FileNotFoundError), (self._folder / pytest_plugin.RESULTS).open() as file:
            for told in (json.loads(line) for line in file if line.endswith("\n")):  # a kill may cut the last
                found.has_died = "id" in told
                found.is_stopped |= told.get("is_stopped", False)
                if "id" in told and (told["id"] not in found.tests or found.tests[told["id"]].outcome != "failed"):
                    found.tests[told["id"]] = Result(told["outcome"], told["reason"], told["traceback"])
        return found
