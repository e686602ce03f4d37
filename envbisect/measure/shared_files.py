"""Notices a file that one lock's process writes and another's reads, in the folders that they share.

The kernel reports what is written and read, and not by whom. But only one process runs at a time, so whatever has
happened since the last one was stopped is that of the one that has just run.
"""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Set
from contextlib import suppress

import psutil
from inotify_simple import INotify, flags

from envbisect.experiment.sample import SharedFile
from envbisect.measure.homes import entries

MOST_FOLDERS = 1000  # for each root, nearest first
MOST_FILES = 2000  # that are written, and of one folder's entries
_HARMLESS = ("__pycache__", ".pytest_cache", ".git")
_WRITES = flags.MODIFY | flags.CREATE | flags.MOVED_TO
_READS = flags.ACCESS | flags.CLOSE_NOWRITE
_SOMEONE = ""  # in place of a lock


class SharedFiles:
    def __init__(self, roots: Iterable[str], home: str, mirrored: Set[str], ignored: str) -> None:
        """Of `home`, the hidden folders count only as far as they are `mirrored`. Raises OSError."""
        self._kernel, self._ignored = INotify(), ignored
        self._folders: dict[int, str] = {}
        self._files: dict[int, str] = {}
        self._made: set[str] = set()
        self._writers: defaultdict[str, set[str]] = defaultdict(set)
        self._last_writer: dict[str, str] = {}
        self._read: defaultdict[str, set[str]] = defaultdict(set)  # by lock: what another had written
        for root in roots:
            self._watch_tree([root])
        self._watch_tree(e.path for e in entries(home) if e.is_dir() and not e.name.startswith("."))
        # A new file in one of these goes to a lock's own HOME. So one that appears here is some other program's.
        self._linked_only = {home, *mirrored}.difference(self._folders.values()) if home else set()
        for folder in self._linked_only:
            self._watch_folder(folder)

    def begin_block(self, known: Iterable[str]) -> None:
        """`known` are the files that have passed between locks before, perhaps in another job or before a stop."""
        for path in (path for path in known if path not in self._last_writer):
            self._written(path, _SOMEONE)
        self._kernel.read(0)
        self._read.clear()

    def credit(self, lock: str) -> None:
        """With all that has happened since the last call."""
        for event in self._kernel.read(0):
            if (path := self._files.get(event.wd)) and event.mask & _READS:
                self._read[lock] |= {path} if self._last_writer[path] != lock else set()
            elif (folder := self._folders.get(event.wd)) and event.mask & _WRITES and event.name not in _HARMLESS:
                path = os.path.join(folder, event.name)
                if folder in self._linked_only and event.mask & flags.CREATE:
                    self._writers[path].add(_SOMEONE)
                elif folder not in self._linked_only or (event.mask & flags.MODIFY and path not in self._foreign):
                    self._credit_write(path, event.mask, lock)

    @property
    def _foreign(self) -> set[str]:
        return self._writers.keys() - self._last_writer.keys()

    def _credit_write(self, path: str, mask: int, lock: str) -> None:
        # What is moved into place may have replaced a file. Starting out without that one does no harm.
        self._made |= {path} if mask & (flags.CREATE | flags.MOVED_TO) else set()
        inside = (entry for folder in self._watch_tree([path]) for entry in entries(folder, MOST_FILES))
        for file in (entry.path for entry in inside if entry.is_file()) if mask & flags.ISDIR else [path]:
            self._written(file, lock)

    def _written(self, path: str, lock: str) -> None:
        if path in self._last_writer or len(self._last_writer) < MOST_FILES:
            with suppress(OSError):  # it is gone already
                self._files[self._kernel.add_watch(path, _READS)] = path
                self._last_writer[path] = lock
                self._writers[path].add(lock)

    def read_by(self, lock: str) -> tuple[SharedFile, ...]:
        """In this block, once it is over. What is still open is read by another program, as a log is by tail."""
        if not (paths := self._read[lock]):
            return ()
        held = {
            file.path for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ()
        }
        return tuple(SharedFile(path, self._top(path), len(self._writers[path])) for path in sorted(paths - held))

    def _top(self, path: str) -> str:
        return min((made for made in self._made if f"{path}/".startswith(f"{made}/")), key=len, default="")

    def _watch_tree(self, tops: Iterable[str]) -> list[str]:
        todo, found = deque(tops), list[str]()
        while todo and len(found) < MOST_FOLDERS:
            folder = todo.popleft()
            if folder != self._ignored and os.path.basename(folder) not in _HARMLESS and self._watch_folder(folder):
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
