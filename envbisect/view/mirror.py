"""A private likeness of the whole file tree, under a folder of ours.

Folders that a job works in are real, and their small files are copies. All else is a stand-in: a link to the original,
which gives way to a copy before anything changes it. A stand-in is known by how its target is written, so it is one
wherever it is moved or copied to.
"""

import os
import shutil
import stat
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice

from envbisect.probe.enter import OF_THE_KERNEL
from envbisect.view.files import entries, is_folder, is_in_any, make_folder_like, outermost, remove

_STAND_IN = "/././"
LEAST_COST = 2**14  # bytes. A smaller file takes as long to copy.
FEW_ENTRIES = 300


@dataclass
class Allowance:
    """For making stand-ins real before they are written to."""

    entries: int
    bytes: int


AMPLE = Allowance(200_000, 2**29)  # for a folder that is worked in
MODEST = Allowance(20_000, 2**24)  # for one on the way to a write, for which the process waits
SCANT, NONE = Allowance(3000, 2**24), Allowance(0, 0)
PART_OF_THE_DISK = 20  # that one mirror's copies may take


def is_stand_in(target: str) -> bool:
    return target.startswith(_STAND_IN)


def stand_in_for(original: str) -> str:
    return _STAND_IN + original[1:]


def original_of(path: str) -> str | None:
    """Of a stand-in."""
    with suppress(OSError):
        return "/" + target.removeprefix(_STAND_IN) if is_stand_in(target := os.readlink(path)) else None
    return None


class Mirror:
    def __init__(self, root: str, apart: Iterable[str]) -> None:
        """What is `apart` is only ever linked to, and so is not the mirror's to protect."""
        self.root, self._apart = root, {*apart, *OF_THE_KERNEL}
        self._filled: dict[str, bool] = {}  # and whether each is worked in
        self.standing: set[str] = set()  # stand-ins for which the allowance was too small
        os.symlink(_STAND_IN, root)
        self.open_up(root, NONE)

    def prepare(self, folder: str, is_worked_in: bool) -> None:
        if folder not in self._filled and not is_in_any(folder, self._apart):
            self._filled[folder] = is_worked_in
            self.reach(folder, NONE)
            usual = NONE if _allowance_for(folder) is NONE else SCANT
            self._fill(self.root + folder, replace(AMPLE if is_worked_in else usual))

    def reach(self, folder: str, allowance: Allowance | None = None) -> list[str]:
        """Makes it a real folder. Returns those on the way that the original lacks."""
        made, here = [], ""
        for name in filter(None, folder.split("/")):
            here += f"/{name}"
            if not os.path.lexists(self.root + here):
                if os.path.isdir(here):  # in a folder that cannot be listed
                    self._place(here, self.root + here)
                else:
                    os.mkdir(self.root + here)
                    made.append(here)
            if original_of(self.root + here):
                self.open_up(self.root + here, allowance)
            elif not is_folder(self.root + here):
                raise NotADirectoryError(here)
        return made

    def open_up(self, path: str, allowance: Allowance | None = None) -> None:
        """Puts a folder in the place of its stand-in."""
        if not ((original := original_of(path)) and os.path.isdir(original)):
            return
        with _draft_beside(path) as draft:
            make_folder_like(original, draft)
            for entry in entries(original):
                self._place(entry.path, f"{draft}/{entry.name}")
            os.unlink(path)
            os.rename(draft, path)
        self._fill(path, replace(allowance or _allowance_for(original)))

    def make_own(self, path: str, empties: bool = False) -> None:
        """Puts a copy in the place of a stand-in."""
        if not (original := original_of(path)):
            return
        if os.path.isdir(original):
            self.open_up(path)
            return
        with _draft_beside(path) as draft:
            os.mknod(draft) if empties else shutil.copyfile(original, draft)
            shutil.copystat(original, draft)
            os.rename(draft, path)

    def restore(self, changed: Iterable[str]) -> bool:
        """To the originals. False if the mirror is better made anew."""
        for real in outermost(changed):
            parent = os.path.dirname(path := self.root + real)
            if any(is_in_any(folder, [real]) for folder in self._filled) or os.path.realpath(parent) != parent:
                return False
            remove(path)
            if os.path.lexists(path):
                return False
            found = self._place(real, path)
            is_worked_in = is_in_any(real, filter(self._filled.get, self._filled))
            if found and stat.S_ISDIR(found.st_mode):
                self.open_up(path, AMPLE if is_worked_in else None)
            elif found and path not in self.standing and found.st_size <= (AMPLE if is_worked_in else SCANT).bytes:
                self.make_own(path)
        return True

    def _place(self, original: str, path: str) -> os.stat_result | None:
        """A stand-in or a link. Other programs go on changing the originals, so one may be gone by now."""
        try:
            found = os.lstat(original)
            target = os.readlink(original) if stat.S_ISLNK(found.st_mode) else original
        except OSError:
            return None
        if stat.S_ISLNK(found.st_mode):
            target = self.root + target if target.startswith("/") else target
        elif original not in self._apart and stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFDIR):
            target = stand_in_for(original)
        os.symlink(target, path)
        return found

    def _fill(self, folder: str, allowance: Allowance) -> None:
        """A folder in it is made real with all that it holds, or not at all. A walk from within it then meets no link
        to a folder, which most walks would pass over."""
        if not allowance.entries:
            return
        standing = {entry.path: original for entry in entries(folder) if (original := original_of(entry.path))}
        files = [path for path, original in standing.items() if not os.path.isdir(original)]
        left = [path for path in standing.keys() - files if not _is_installed(standing[path])]
        left.sort(key=lambda path: (os.path.basename(path).startswith("."), path))
        for is_generous in (False, True):
            for path in list(left):
                is_wanted = not is_generous or os.path.basename(path) != ".git"
                most = allowance.entries if is_generous else min(FEW_ENTRIES, allowance.entries)
                if is_wanted and (tree := self._tree(standing[path], most, allowance)) is not None:
                    files += self._lay_out(standing[path], path, tree)
                    left.remove(path)
        self.standing.update(path for path in left if os.path.basename(path) != ".git")
        self._copy_the_small(files, allowance)

    def _tree(self, top: str, most: int, allowance: Allowance) -> dict[str, bool] | None:
        """All that is under it, each folder before what it holds, and whether that was entered. None if too much."""
        todo, found = deque([top]), dict[str, bool]()
        while todo and len(found) <= most:
            with suppress(OSError), os.scandir(todo.popleft()) as inside:
                for entry in islice(inside, most + 1 - len(found)):
                    is_a_folder = entry.is_dir(follow_symlinks=False)
                    found[entry.path] = is_a_folder and entry.path not in self._apart and not _is_installed(entry.path)
                    todo += [entry.path] if found[entry.path] else []
        allowance.entries = max(0, allowance.entries - len(found))
        return found if len(found) <= most else None

    def _lay_out(self, top: str, path: str, tree: Mapping[str, bool]) -> list[str]:
        """Returns the files, each still as a stand-in."""
        os.unlink(path)
        make_folder_like(top, path)
        files = []
        for original, is_entered in tree.items():
            place = path + original.removeprefix(top)
            if is_entered:
                make_folder_like(original, place)
            elif (found := self._place(original, place)) and stat.S_ISREG(found.st_mode):
                files.append(place)
        return files

    def _copy_the_small(self, files: Iterable[str], allowance: Allowance) -> None:
        """Code first, since it finds its neighbours by where it really lies. Then the smallest."""
        sizes, allowance.bytes = {}, min(allowance.bytes, shutil.disk_usage(self.root).free // PART_OF_THE_DISK)
        for path in files:
            with suppress(OSError):
                sizes[path] = max(os.stat(path).st_size, LEAST_COST)
        for path in sorted(sizes, key=lambda path: (not path.endswith(".py"), sizes[path], path.count("/"))):
            if sizes[path] > allowance.bytes:
                self.standing.add(path)
                continue
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                self.make_own(path)
                allowance.bytes -= sizes[path]


@contextmanager
def _draft_beside(path: str) -> Iterator[str]:
    draft = f"{os.path.dirname(path)}/.{uuid.uuid4().hex}"
    try:
        yield draft
    except BaseException:
        remove(draft)
        raise


def _is_installed(folder: str) -> bool:
    return any(os.path.lexists(f"{folder}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))


def _allowance_for(folder: str) -> Allowance:
    """Nothing for what is not the user's own work, such as /tmp."""
    if not os.access(folder, os.W_OK) or os.stat(folder).st_mode & stat.S_ISVTX or _is_installed(folder):
        return NONE
    return SCANT if "/." in folder else MODEST
