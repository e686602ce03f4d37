"""Gathers all that one process leaves: what it returns, both of its streams, and its files."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from envbisect.experiment.protocol import Untimed
from envbisect.experiment.symptom import LOGGED, PRINTED, RETURNED, STANDARD_OUTPUT
from envbisect.measure.outputs.files import Reader
from envbisect.measure.trial import Trial
from envbisect.probe.clock import sitecustomize
from envbisect.runtimes.activation import with_python_path
from envbisect.view.base import View


class Capture(AbstractContextManager["Capture"]):
    def __init__(self, trial: Trial, named: Sequence[str]) -> None:
        """Before the process starts. `named` are the files that it has to write."""
        self._trial, self._named = trial, [name for name in named if name != STANDARD_OUTPUT]
        self._files: dict[str, list[str]] = {}
        self._logged = tempfile.TemporaryFile()  # noqa: SIM115  (closed on exit)
        trial.readers.append(self._logged.write)
        trial.read_files = self._read_files
        if isinstance(trial.protocol, Untimed) and (jump := trial.protocol.jump):
            starter, folder = trial.starter, os.path.dirname(sitecustomize.__file__)
            assignment = f"{sitecustomize.JUMP}={jump}"
            trial.starter = lambda own, command: starter(own, with_python_path(folder, command, assignment))

    def __exit__(self, *_: object) -> None:
        self._logged.close()

    def _reader(self) -> Reader:
        trial = self._trial
        own = [str(trial.prefix.path), *([str(trial.stdout.parent.parent)] if trial.stdout else [])]
        return Reader(trial.view, own, trial.salt)

    def _read_files(self, view: View) -> None:
        reader = self._reader()
        real = set(filter(view.places.lets_through, self._trial.wrote)).difference(view.written())
        written = {path: path if path in real else view.lying(path) for path in self._trial.wrote}
        for name in self._named:
            path = os.path.realpath(name)
            if lying := (path if path in real else view.find(os.path.abspath(name))):
                self._files[name] = reader.file(lying)
                written = {other: place for other, place in written.items() if place != lying}
        others, caches = reader.files(written)
        self._files = self._files | {name: lines for name, lines in others.items() if name not in self._named}
        unseen = ["places outside the current folder"] if "/" in view.places.writable else []
        self._trial.note(uncompared=[*unseen, *caches])

    def note(self, returned: Sequence[str]) -> None:
        """Once the process has ended."""
        trial, reader = self._trial, self._reader()
        with (trial.stdout or Path(os.devnull)).open("rb") as printed:
            streams = {RETURNED: reader.returned(returned), PRINTED: reader.stream(printed)}
        trial.note(output={**streams, LOGGED: reader.stream(self._logged), **self._files})
        for name in (name for name in self._named if name not in self._files and trial.outcome == "ok"):
            is_folder = os.path.isdir(name) or any(
                path.startswith(f"{os.path.realpath(name)}/") for path in trial.wrote
            )
            trial.fail(f"{name} is a folder, and --compare takes files" if is_folder else f"it did not write {name}")
