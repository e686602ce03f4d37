"""Notices a file that one lock's process writes and another's reads, in the folders that they share.

The kernel reports what is written and read, and not by whom. But only one process runs at a time, so whatever has
happened since the last one was stopped is that of the one that has just run.
"""

import json
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath

import psutil
from inotify_simple import INotify, flags

from envbisect.experiment.sample import SharedFile
from envbisect.measure.homes import Homes, entries
from envbisect.model.lock import digest
from envbisect.store.cache import Cache, write_atomically

MOST_FOLDERS = 1000  # for each root, nearest first
MOST_FILES = 2000  # that are written, and of one folder's entries
MOST_STATE = 10e6  # bytes; more that a run leaves in one place is taken for data
_HARMLESS = re.compile(r"(__pycache__|\.pytest_cache|\.git|envbisect-unpacked-\w+)$")  # the last is Apptainer's
_WRITES = flags.MODIFY | flags.CREATE | flags.MOVED_TO
_READS = flags.ACCESS | flags.CLOSE_NOWRITE
_SOMEONE = ""  # in place of a lock


class SharedFiles:
    def __init__(self, roots: Iterable[str], homes: Homes, cache: Cache) -> None:
        """Raises OSError."""
        self._kernel, self._ignored = INotify(), str(cache.root)
        self._folders: dict[int, str] = {}
        self._files: dict[int, str] = {}
        self._made: set[str] = set()
        self._fresh: set[str] = set()  # written in this block
        self._writers: defaultdict[str, set[str]] = defaultdict(set)
        self._last_writer: dict[str, str] = {}
        self._read: defaultdict[str, set[str]] = defaultdict(set)  # by lock: what another had written
        for root in roots:
            self._watch_tree([root])
        # A new file in one of these goes to a lock's own HOME. So one that appears there is some other program's.
        anew = set() if homes.is_shared or not homes.real else {homes.real, *homes.mirrored}
        linked = [e.path for folder in sorted(anew) for e in entries(folder) if e.is_dir() and e.path not in anew]
        self._watch_tree([homes.real] if homes.is_shared else sorted(linked, key=lambda path: path.count("/")))
        self._linked_only = anew.difference(self._folders.values())
        for folder in self._linked_only:
            self._watch_folder(folder)
        self._at_first = {f: {entry.name for entry in entries(f, MOST_FILES)} for f in self._folders.values()}
        self._ledger = cache.folder("left") / digest(os.getcwd())
        self._recall()

    def _recall(self) -> None:
        """What earlier runs in this folder have left is still the state of the lock that wrote it."""
        for path, lock, top, written in json.loads(self._ledger.read_text()) if self._ledger.exists() else ():
            if (found := _stat(path)) and found.st_mtime_ns == written:
                self._made.add(top)
                self._written(path, lock)

    def begin_block(self, known: Iterable[str]) -> None:
        """`known` are the files that have passed between locks before, perhaps in another job or before a stop."""
        for path in (path for path in known if path not in self._last_writer):
            self._written(path, _SOMEONE)
        self._kernel.read(0)
        self._read.clear()
        self._fresh.clear()

    def credit(self, lock: str = _SOMEONE) -> None:
        """With all that has happened since the last call."""
        for event in self._kernel.read(0):
            if (path := self._files.get(event.wd)) and event.mask & _READS:
                self._read[lock] |= {path} if self._last_writer[path] != lock else set()
            elif (folder := self._folders.get(event.wd)) and event.mask & _WRITES and not _HARMLESS.match(event.name):
                path = os.path.join(folder, event.name)
                if folder in self._linked_only and event.mask & flags.CREATE:
                    self._writers[path].add(_SOMEONE)
                elif folder not in self._linked_only or (event.mask & flags.MODIFY and path not in self._foreign):
                    self._credit_write(path, event.mask, lock)

    @property
    def _foreign(self) -> set[str]:
        return self._writers.keys() - self._last_writer.keys()

    def _credit_write(self, path: str, mask: int, lock: str) -> None:
        is_new = os.path.basename(path) not in self._at_first.get(os.path.dirname(path), ())
        self._made |= {path} if is_new and mask & (flags.CREATE | flags.MOVED_TO) else set()
        inside = (entry for folder in self._watch_tree([path]) for entry in entries(folder, MOST_FILES))
        for file in (entry.path for entry in inside if entry.is_file()) if mask & flags.ISDIR else [path]:
            self._written(file, lock)
            self._fresh |= {file} & self._last_writer.keys()

    def _written(self, path: str, lock: str) -> None:
        if path in self._last_writer or len(self._last_writer) < MOST_FILES:
            with suppress(OSError):  # it is gone already
                self._files[self._kernel.add_watch(path, _READS)] = path
                self._last_writer[path] = lock
                self._writers[path].add(lock)

    @property
    def are_written(self) -> bool:
        return bool(self._last_writer)

    def read_by(self, lock: str) -> tuple[SharedFile, ...]:
        """In this block, once it is over. What is still open is read by another program, as a log is by tail."""
        if not (paths := self._read[lock]):
            return ()
        return tuple(SharedFile(path, self._top(path), len(self._writers[path])) for path in sorted(paths - _held()))

    def written_by(self, lock: str) -> list[str]:
        """Likewise, so our own log is none of them. A new folder stands for all that is in it."""
        paths = {path for path in self._fresh if self._last_writer[path] == lock}
        return sorted({self._top(path) or path for path in paths - _held()}) if paths else []

    def _top(self, path: str) -> str:
        above = (path, *map(str, PurePath(path).parents))
        return min(self._made.intersection(above), key=len, default="")

    def _watch_tree(self, tops: Iterable[str]) -> list[str]:
        todo, found = deque(tops), list[str]()
        while todo and len(found) < MOST_FOLDERS:
            folder = todo.popleft()
            if folder != self._ignored and not _HARMLESS.match(os.path.basename(folder)) and self._watch_folder(folder):
                found.append(folder)
                todo += (entry.path for entry in entries(folder, MOST_FILES) if entry.is_dir(follow_symlinks=False))
        return found

    def _watch_folder(self, folder: str) -> bool:
        with suppress(OSError):
            self._folders.setdefault(self._kernel.add_watch(folder, _WRITES | flags.ONLYDIR), folder)
            return True
        return False

    def close(self) -> None:
        self._kernel.close()
        left = [(path, top, found) for path in self._last_writer if (top := self._top(path)) and (found := _stat(path))]
        sizes = Counter[str]()
        for _, top, found in left:
            sizes[top] += found.st_size
        rows = [(p, self._last_writer[p], top, found.st_mtime_ns) for p, top, found in left if sizes[top] <= MOST_STATE]
        with suppress(OSError):  # a full disk has an error of its own
            write_atomically(self._ledger, json.dumps(rows).encode()) if rows else self._ledger.unlink(missing_ok=True)


def _held() -> set[str]:
    return {file.path for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ()}


def _stat(path: str) -> os.stat_result | None:
    with suppress(OSError):
        return os.stat(path)
    return None
