"""Gives each lock a HOME of its own, so that a cache or a tuning that one writes there never reaches another.

It is a mirror of the user's: the hidden folders are made anew and filled with links, and all else is a link. So data
and models stay readable, and new files stay apart. The working folder is mirrored only round a file that has passed
from one lock to another. So is the HOME of a command or a script: `cp -r` copies a link, and what is then done to the
copy is done to the original.
"""

import os
import shutil
import uuid
from collections import deque
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from envbisect.experiment.protocol import Private
from envbisect.model.lock import Lock, digest
from envbisect.runtimes.activation import FOLDER, jit_folder
from envbisect.store.cache import Cache

MOST_LINKS = 600  # below the top of HOME; a hidden folder that would take more is linked whole
_LIKELIEST = (".cache", ".config", ".local")


def entries(folder: str, most: int | None = None) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as found:
        return sorted(islice(found, most), key=lambda entry: (entry.name not in _LIKELIEST, entry.name))
    return []


class Homes:
    def __init__(self, real: str, cache: Cache, only_if_needed: bool) -> None:
        """`real` is the user's HOME, or empty where processes do not see it."""
        self.real, self.cache = os.path.abspath(real) if real else "", cache
        self.is_shared = bool(real) and only_if_needed  # until a file passes through it
        self._run, self._made = uuid.uuid4().hex, set[Path]()

    @cached_property
    def mirrored(self) -> set[str]:
        """The folders of the user's HOME that are made anew."""
        found, left = set(), 0 if self.is_shared else MOST_LINKS
        todo = deque(entry.path for entry in entries(self.real) if entry.name.startswith(".") and entry.is_dir())
        while todo and left > 0:
            inside = entries(folder := todo.popleft(), left + 1)
            if (len(inside) <= left or Path(folder).name in _LIKELIEST) and Path(folder) != self.cache.root:
                found.add(folder)
                left -= len(inside)
                todo += (entry.path for entry in inside if entry.is_dir(follow_symlinks=False))
        return found

    def variables(self, lock: Lock, private: Sequence[Private]) -> dict[str, str]:
        # Every runtime shows a process its lock's folder of compiled kernels.
        base, here = jit_folder(lock, self.cache) / f"home-{digest(self._run, private)}", Path.cwd()
        in_the_way = {str(parent) for entry in private for parent in Path(entry.path).parents}
        variables = {} if self.is_shared and self.real not in in_the_way else {"HOME": str(base / "home")}
        if str(here) in in_the_way:
            variables[FOLDER] = str(base / "work" / here.name)
        if variables and base not in self._made:
            self._made.add(base)
            base.mkdir(mode=0o700)
            _mirror(self.real, base / "home", self.mirrored | in_the_way, dict(private))
            if FOLDER in variables:  # with its neighbours, for paths such as ../data
                _mirror(str(here.parent), base / "work", in_the_way, dict(private))
        return variables

    def bytes_written(self, lock: Lock) -> int:
        own = (base for base in self._made if base.parent.name == lock.id)
        files = (Path(folder, name) for base in own for folder, _, names in os.walk(base) for name in names)
        return sum(file.lstat().st_size for file in files)

    def close(self) -> None:
        for base in self._made:
            shutil.rmtree(base, ignore_errors=True)


def _mirror(real: str, target: Path, anew: Set[str], private: Mapping[str, bool]) -> None:
    target.mkdir()
    for entry in entries(real):
        if entry.path in private:
            if private[entry.path]:
                shutil.copy2(entry.path, target / entry.name)
        elif entry.path in anew:
            _mirror(entry.path, target / entry.name, anew, private)
        else:
            os.symlink(entry.path, target / entry.name)
