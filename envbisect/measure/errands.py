"""Runs one side of a bundle in a built lock: among the user's files to learn what it needs, or without them."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from envbisect.errors import RunError, excerpt
from envbisect.masking import hidden, masked
from envbisect.measure.executor import Executor
from envbisect.measure.trial import Trial
from envbisect.model.lock import Key, Lock
from envbisect.probe import side
from envbisect.probe.enter import is_within
from envbisect.probe.listener import sitecustomize
from envbisect.probe.listener.sitecustomize import CALLED, HEARD, OPENED
from envbisect.runtimes.activation import jit_folder
from envbisect.runtimes.base import is_the_systems, work_folders
from envbisect.view.kept import is_a_download

T = TypeVar("T")

_ON_ANY_MACHINE = ("/bin", "/etc", "/gnu", "/lib", "/lib64", "/nix", "/opt", "/run", "/sbin", "/snap", "/usr", "/var")
_BYTECODE = re.compile(r"/__pycache__/([^/.]+)\.[^/]+\.pyc$")  # pytest's own too


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    owner: Key | None


class Heard(NamedTuple):
    """A warning."""

    category: str
    message: str
    stack: Sequence[Frame]  # innermost first


@dataclass(frozen=True)
class Traced:
    read: frozenset[str]
    is_complete: bool  # else those are only what Python has opened
    seconds: float
    wrote: Sequence[str]
    loaded: frozenset[Key]
    heard: Sequence[Heard]
    called: frozenset[str] = frozenset()  # the files whose functions ran after the imports, if that was asked


@dataclass(frozen=True)
class _Request:
    """As probe/side.py takes it."""

    side: str | None  # None among the user's files
    patience: float
    unset: Sequence[str]
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Errands:
    executor: Executor
    limit: float  # seconds, of one

    def trace(self, lock: Lock, name: str, bundle: Path, patience: float = 0.0, with_calls: bool = False) -> Traced:
        """The bundle's job, on the user's own files."""
        return self._run(lock, name, bundle, partial(_trace, patience, with_calls))

    def alone(self, lock: Lock, name: str, bundle: Path, projects: Iterable[str], patience: float) -> Any:
        """The side of that name, with an empty home folder and none of the user's secrets."""
        executor, conditions = self.executor, self.executor.conditions
        given = {**executor.runtime.inherited, **conditions.variables}
        secrets = [own for own, shown in hidden(given).items() if shown != given[own]]
        secrets += [own for own, value in lock.variables.items() if "***" in value]
        caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folders = work_folders([*conditions.workload.folders, *map(Path, projects)])
        within_reach = dict.fromkeys(_ON_ANY_MACHINE, True) | {f: False for f in folders if not is_the_systems(f)}
        ours = caches, executor.cache.root, sys.base_prefix, side.PROBE
        within_reach |= {os.path.realpath(folder): True for folder in ours}
        unset = [*secrets, "COLUMNS", "XDG_CONFIG_HOME", "XDG_DATA_HOME"]
        request = _Request(name, patience, unset, {"XDG_CACHE_HOME": caches})
        return self._run(lock, f"the bundle's {name} side", bundle, partial(_alone, request, within_reach))

    def _run(self, lock: Lock, name: str, bundle: Path, work: Callable[[Path, float, Trial], T]) -> T:
        """In a folder that a container sees too."""
        with tempfile.TemporaryDirectory(dir=jit_folder(lock, self.executor.cache)) as folder:
            shutil.copytree(bundle, Path(folder, "bundle"))
            return self.executor.attend(lock, name, partial(work, Path(folder), self.limit))


def _trace(patience: float, with_calls: bool, folder: Path, limit: float, trial: Trial) -> Traced:
    opened: set[str] = set()

    def note(path: str) -> bool:
        opened.add(_plain_path(path))
        return True

    trial.reader = note
    lists = _new_list(folder, HEARD) | (_new_list(folder, CALLED) if with_calls else {})
    seen = _carry_out(_Request(None, patience, (), lists), folder, limit, trial)
    read = frozenset(_BYTECODE.sub(r"/\1.py", path) for path in opened)
    # pytest reads the metadata of every package.
    loaded = frozenset(filter(None, (trial.prefix.owner(path) for path in read if "-info/" not in path)))
    heard = [_heard(told, trial) for told in _listed(folder, HEARD)]
    called = frozenset(_listed(folder, CALLED) if with_calls else ())
    return Traced(read, bool(trial.view.guard), seen["seconds"], trial.wrote, loaded, heard, called)


def _heard(told: Mapping[str, Any], trial: Trial) -> Heard:
    files = ((trial.view.real(file), line, function) for file, line, function in told["stack"])
    stack = [Frame(file, line, function, trial.prefix.owner(file)) for file, line, function in files]
    message = trial.view.real(told["message"]).replace(f"{trial.prefix.path}/", "")
    return Heard(told["category"], masked(message, is_output=True), stack)


def _alone(request: _Request, within_reach: Mapping[str, bool], folder: Path, limit: float, trial: Trial) -> Any:
    def may_read(path: str) -> bool:
        """What does not really exist is the process's own. A link of ours may lead to the GPU's driver."""
        real = os.path.realpath(plain := _plain_path(path))
        if path.startswith(("/proc/self", "/sys", "/dev")) or not os.path.isfile(real) or is_a_download(real):
            return True
        is_rewritten = not trial.view.copy and real != (own := trial.view.lying(real)) and os.path.exists(own)
        return (
            is_rewritten or real.startswith("/proc/") or any(_innermost(form, within_reach) for form in (plain, real))
        )

    trial.reader = may_read
    (folder / "home").mkdir(exist_ok=True)
    return _carry_out(
        replace(request, variables={**request.variables, "HOME": str(folder / "home")}), folder, limit, trial
    )


def _plain_path(path: str) -> str:
    """One that starts at a descriptor has to be resolved while the process waits."""
    return os.path.realpath(path) if path.startswith("/proc/") else os.path.normpath(path)


def _innermost(path: str, by_folder: Mapping[str, bool]) -> bool:
    return by_folder.get(max((folder for folder in by_folder if is_within(path, folder)), key=len, default=""), False)


def _carry_out(request: _Request, folder: Path, limit: float, trial: Trial) -> Any:
    """With no guard to ask the trial's reader beforehand, it is asked afterwards."""
    assert trial.reader
    with closing(trial.start([str(trial.prefix.python), str(folder / "bundle" / "probe" / "side.py")])) as process:
        variables = {**request.variables, **({} if trial.view.guard else _new_list(folder, OPENED))}
        path = [os.path.dirname(sitecustomize.__file__)] if variables.keys() & {HEARD, OPENED} else []
        try:
            process.receive(limit)
            process.send(json.dumps({**vars(request), "variables": variables, "path": path}).encode())
            seen = json.loads(process.receive(limit))
        except TimeoutError:
            raise RunError(f"A run of it did not finish within {limit:.0f} s.", "Raise --timeout.") from None
        except EOFError:
            raise RunError(f"A run of it failed: {excerpt(process.output(), 1)}", "") from None
    opened = dict.fromkeys(_listed(folder, OPENED) if OPENED in variables else ())
    if refused := [file for file in opened if not trial.reader(trial.view.real(file))]:
        seen |= {"status": 1, "ending": f"reads {refused[0]}", "last": "", "found": [[]]}
    return seen | {"last": masked(seen["last"], is_output=True)}


def _new_list(folder: Path, variable: str) -> dict[str, str]:
    (folder / variable).write_text("")
    return {variable: str(folder / variable)}


def _listed(folder: Path, variable: str) -> list[Any]:
    with (folder / variable).open() as file:
        return [json.loads(line) for line in file if line.endswith("\n")]  # a kill may cut the last
