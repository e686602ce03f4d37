"""Notices whether the processes of two locks open any file of a package that differs between them.

The kernel tells of every process, so children, shells and activation scripts count too.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from inotify_simple import INotify, flags

from envbisect.model.changes import changes_between
from envbisect.model.lock import PYTHON, Lock
from envbisect.store.captured import source_of
from envbisect.store.prefix import Prefix

# torch and pytest read that of every package. It only leads to a module, whose import is then seen.
_HARMLESS = "/entry_points.txt"


@contextmanager
def untouched(built: Sequence[tuple[Lock, Prefix]]) -> Iterator[Callable[[], bool]]:
    """The result says whether no such file has been opened so far. It is False wherever that cannot be seen."""
    with ExitStack() as held:
        try:
            check = _Watcher(held.enter_context(INotify()), built).saw_nothing if _can_be_seen(built) else bool
        except OSError:  # the kernel's limit on watches
            check = bool
        yield check


def _can_be_seen(built: Sequence[tuple[Lock, Prefix]]) -> bool:
    """A variable is always in force, and what a post-link script writes belongs to no package."""
    if len(built) != 2 or not all(lock.is_portable for lock, _ in built):
        return False
    keys = changes_between(*(lock for lock, _ in built))
    scripts = (prefix.path / "bin" / f".{key.name}-post-link.sh" for key in keys for _, prefix in built)
    if PYTHON in keys:  # is surely opened
        return False
    return all(key.manager in ("conda", "pip") for key in keys) and not any(map(os.path.exists, scripts))


class _Watcher:
    def __init__(self, kernel: INotify, built: Sequence[tuple[Lock, Prefix]]) -> None:
        changed = changes_between(*(lock for lock, _ in built))
        self._files = {f"{p.path}/{path}" for _, p in built for path, owner in p.owners.items() if owner in changed}
        # A link is opened under the name of its target, which may be another package's. Only these folders have any.
        links = (file for file in self._files if "/site-packages/" not in file or ".so" in file)
        targets = (os.path.join(file.rpartition("/")[0], os.readlink(file)) for file in links if os.path.islink(file))
        self._files |= {os.path.realpath(file) for file in targets if os.path.normpath(file) not in self._files}
        self._programs = {f"{prefix.path}/bin" for _, prefix in built}
        folders = {file.rpartition("/")[0] for file in self._files} | self._programs
        folders |= {f"{folder}/__pycache__" for folder in folders}
        self._kernel = kernel
        self._folders = {kernel.add_watch(folder, flags.OPEN): folder for folder in folders if os.path.isdir(folder)}

    def saw_nothing(self) -> bool:
        """Each side must have been seen to start a program, or it ran from a copy."""
        events = self._kernel.read(0)
        if any(event.mask & flags.Q_OVERFLOW for event in events):
            return False
        opened = {f"{self._folders[e.wd]}/{e.name}" for e in events if e.name and e.mask & flags.OPEN}
        sources = (source_of(file) for file in opened if not file.endswith(_HARMLESS))
        return self._files.isdisjoint(sources) and self._programs <= {file.rpartition("/")[0] for file in opened}
