"""Starts each process in a view of the files, and deals with the writes that a view could not take."""

import os
import re
import shlex
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import psutil

from envbisect.errors import BadInput, RunError, Unavailable, excerpt, listing
from envbisect.experiment.protocol import Block, Untimed
from envbisect.measure.conditions import Conditions
from envbisect.measure.trial import Trial
from envbisect.measure.workload import is_built_in
from envbisect.model.lock import digest
from envbisect.probe.enter import FAILED
from envbisect.progress import Progress
from envbisect.runtimes.base import Runtime
from envbisect.runtimes.process import Process
from envbisect.store.cache import Cache, mark_used
from envbisect.store.wheels import built_in_place
from envbisect.view.base import Protection, Unprotected, View
from envbisect.view.choose import NoProtection
from envbisect.view.copy import Copies
from envbisect.view.files import files_in, is_in_any, nearest_folder
from envbisect.view.kept import Kept

T = TypeVar("T")

MOST_ATTEMPTS = 12  # of one block, each with a view that takes more
NAMED_CACHES = 4
NOTABLE_DOWNLOAD = 10e6  # bytes
_READ_ONLY = "Read-only file system"
_OF_AN_OVERLAY = re.compile("Invalid cross-device link|Value too large for defined data type")
_RANDOM_NAME = re.compile(r".*/(pymp-\w+|__KMP_\w+|sem\.[\w-]+|torch_\d+_\w+)(?=[/.]|$)")


class _Ended(NamedTuple):
    trial: Trial
    view: View
    output: str


class Views:
    def __init__(self, conditions: Conditions, runtime: Runtime, cache: Cache, progress: Progress) -> None:
        self._runtime, self._cache, self._progress = runtime, cache, progress
        self._given = conditions.runtime.real_writes
        if inside := [path for path in self._given if is_in_any(path, [f"{cache.root}/envs", f"{cache.root}/pkgs"])]:
            raise BadInput(f"--writable {inside[0]} is in the cache, whose files are shared.", "Leave it out.")
        self._places = runtime.places({**runtime.inherited, **conditions.variables})
        self._places = replace(self._places, writable=(*self._places.writable, str(cache.folder("jit")), *self._given))
        self.protection = self._protect(conditions)
        downloads = mark_used(cache.folder("downloads") / digest(os.getcwd()))
        self._kept = Kept(f"{self.protection.folder}/compiled", str(downloads))
        self._compares = conditions.symptom is not None and conditions.symptom.find == "difference"
        # No layer lists real writes. Of the whole machine, only the working folder and the named files are looked at.
        named = map(os.path.realpath, conditions.symptom.files if conditions.symptom and "/" in self._given else ())
        self._watched = [*(os.getcwd() if own == "/" else own for own in self._given), *named] if self._compares else []
        self._live: dict[View, Trial] = {}
        self._ended: list[_Ended] = []
        self._one_at_a_time, self._downloading = False, 0
        self._taking = threading.Lock()
        self.processes_in_vain = 0

    def _protect(self, conditions: Conditions) -> Protection:
        spare = str(self._cache.folder("layers"))
        try:
            return Unprotected(spare) if "/" in self._given else self._runtime.protect(self._places, spare)
        except NoProtection as reasons:
            if is_built_in(conditions.workload):  # it writes nothing
                return Unprotected(spare)
            raise Unavailable(
                f"Nothing on this machine can keep the workload's writes from your files: {reasons}.",
                "It will be started dozens of times, and cut short. To run it all the same, on a copy of what it "
                "writes to, add: --writable /",
            ) from None

    def close(self) -> None:
        for view in list(self._live):
            view.close()
        self.protection.close()

    def allowed(self, block: Block) -> Block:
        """Processes that share files must not be under way together."""
        is_shared = self._one_at_a_time or (isinstance(block.protocol, Untimed) and bool(self._given))
        needs_one_path = self._compares and isinstance(self.protection, Copies)  # a result may hold its folder's
        return replace(block, together=False) if is_shared or needs_one_path else block

    def start(self, variables: Mapping[str, str], trial: Trial, command: Sequence[str]) -> Process:
        prefix = trial.prefix
        own = tuple(os.path.realpath(folder) for folder in filter(None, [prefix.folder]))
        installed = () if trial.lock.container else (os.path.realpath(prefix.path),)
        places = replace(self._places, environment=(*own, *installed), compiled=own)
        with self._taking:
            for other, its_trial in self._live.items():  # it waits for its turn, and has fetched what it needs
                if "first-step" in its_trial.metrics and trial.is_timed:
                    self._kept.take(other, is_sound=True)
            trial.view = view = self.protection.open(places, is_timed=trial.is_timed and not trial.block.inspect)
            self._live[view] = trial
        view.reader = trial.reader
        self._kept.lay(view)
        received, before = _bytes_received(), _stamps(self._watched)
        for path, file in built_in_place(trial.lock, self._cache):
            _lay_a_build(view, path, file)
        process = self._runtime.start(trial.lock, prefix, list(map(view.seen_in, command)), variables, view)
        process.view, process.when_ended = view, partial(self._end, trial, view, received, before)
        return process

    def _end(self, trial: Trial, view: View, received: int, before: Mapping[str, object], output: str) -> None:
        with self._taking:
            del self._live[view]
            self._ended.append(_Ended(trial, view, output[-(2**16) :] if trial.outcome != "ok" else ""))
        try:
            view.stop()
            others = self._kept.take(view, is_sound=trial.outcome == "ok")
            real = [path for path, stamp in _stamps(self._watched).items() if stamp != before.get(path)]
            trial.wrote = [path for path in (*others, *view.removed(), *real) if not _is_passing(path)]
            trial.note(cached=_caches(others), held=view.guard.seconds if view.guard else None, links=view.links)
            trial.read_files(view)
            self._mention_a_download(view, others, _bytes_received() - received)
        finally:
            view.close()

    def _mention_a_download(self, view: View, files: Sequence[str], received: int) -> None:
        """The first such process may have fetched what is kept."""
        largest = max(files, key=lambda path: os.lstat(view.lying(path)).st_size) if files else ""
        if largest and min(received, os.lstat(view.lying(largest)).st_size) > NOTABLE_DOWNLOAD:
            self._downloading += 1
            if self._downloading == 2:
                self._progress.say(
                    f"  Each process seems to download {received / 1e6:,.0f} MB, and writes {largest}. To spare that, "
                    "press Ctrl-C, and run the workload once by itself."
                )

    def until_settled(self, run: Callable[[], T]) -> T:
        """Runs it again for as long as that gives its processes a view that takes more of their writes."""
        for attempt in range(1, MOST_ATTEMPTS + 1):
            self._ended.clear()
            try:
                result = run()
            except RunError:
                if not self._adapts(attempt < MOST_ATTEMPTS):
                    raise
            else:
                if not self._adapts(attempt < MOST_ATTEMPTS):
                    break
            self.processes_in_vain += len(self._ended)
        return result

    def _adapts(self, may: bool) -> bool:
        """Raises where it cannot. What a view has done to a process is never held against an environment."""
        for _, view, output in self._ended:
            if view.guard and view.guard.fault:
                raise Unavailable(f"A write could not be kept apart: {view.guard.fault!r}", _room(self.protection))
            if FAILED in output:
                raise Unavailable(output[output.index(FAILED) :].splitlines()[0] + ".", _room(self.protection))
        if may and not self._one_at_a_time and any(ended.view.needs_solitude for ended in self._ended):
            self._progress.say("The workload writes to a fixed name in /tmp, so its processes run one after the other.")
            self._one_at_a_time = True
            return True
        for path in (path for ended in self._ended for path in ended.view.stale):
            raise Unavailable(
                f"The workload changes {path}, and then reads it by its whole path. In a private copy, that gives it "
                "the file as it was.",
                f"Have it use a relative path there too. Or let those writes be real: {_flag_for(path)}",
            )
        refused = list(dict.fromkeys(path for ended in self._ended for path in _refused(ended)))
        if refused and may and self.protection.widen(refused, self._places):
            self._progress.measured(f"The workload also writes to {listing(refused, 1)}; running these again.")
            return True
        if refused:
            raise self._refusal(refused)
        for trial, _, output in (ended for ended in self._ended if not ended.view.guard):
            text = f"{output}\n{trial.problem}" if trial.outcome != "ok" else ""
            sign = _READ_ONLY if _READ_ONLY in text else "".join(_OF_AN_OVERLAY.findall(text)[:1])
            if sign and may and self.protection.watch_closely():
                return True
            if sign and not isinstance(self.protection, Unprotected):
                line = next(line for line in reversed(text.splitlines()) if sign in line)
                raise Unavailable(
                    f"The workload failed on a write that cannot be kept apart here:\n{excerpt(line)}",
                    "Have it write within the current folder. Or let its writes there be real, with --writable FOLDER.",
                )
        return False

    def _refusal(self, refused: Sequence[str]) -> Unavailable:
        cause = f"The workload writes to {listing(refused, 3)}, which cannot be kept apart here, so that was refused."
        if any(is_in_any(refused[0], ended.view.places.environment) for ended in self._ended):
            return Unavailable(
                cause, "That is in its own environment. It takes an overlay: use a container, or allow user namespaces."
            )
        return Unavailable(
            cause,
            "Have it reach that place by a relative path, or through $HOME or $TMPDIR. Or let its writes there be "
            f"real, in dozens of runs that are cut short: {_flag_for(refused[0])}",
        )


def _refused(ended: _Ended) -> list[str]:
    """Packages try to write into themselves, and are used to doing without."""
    trial, view, output = ended
    has_suffered = trial.outcome != "ok" and _READ_ONLY in f"{output}{trial.problem}"
    return [path for path in view.refused if has_suffered or not is_in_any(path, view.places.environment)]


def _stamps(places: Iterable[str]) -> dict[str, object]:
    stamps: dict[str, object] = {}
    for file in (file for place in places for file in files_in(place) if not file.endswith(".pyc")):
        with suppress(OSError):
            found = os.lstat(file)
            stamps[file] = found.st_ino, found.st_ctime_ns
    return stamps


def _bytes_received() -> int:
    return sum(counted.bytes_recv for name, counted in psutil.net_io_counters(pernic=True).items() if name != "lo")


def _flag_for(path: str) -> str:
    return f"--writable {shlex.quote(nearest_folder(os.path.dirname(path)))}"


def _room(protection: Protection) -> str:
    return f"Check the free space in {os.path.dirname(protection.folder)}, or set TMPDIR to another local folder."


def _is_passing(path: str) -> bool:
    """A runtime's own, which only a process that is killed leaves behind."""
    return (found := _RANDOM_NAME.match(path)) is not None and not os.path.lexists(found[0])


def _caches(written: Iterable[str]) -> list[str]:
    """The hidden folders of HOME that were written to, as far as they name a program."""
    pattern = re.compile(re.escape(os.path.realpath(os.path.expanduser("~"))) + r"/(\.cache/[^/]+|\.[^/]+)")
    return sorted({f"~/{found[1]}" for found in map(pattern.match, written) if found})[:NAMED_CACHES]


def _lay_a_build(view: View, path: str, file: str) -> None:
    """What the build of a project has put into its folder."""
    if not view.places.lets_through(path):
        view.lay(path, file, "copied")
    elif not os.path.lexists(path):
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            shutil.copy2(file, path, follow_symlinks=False)
