"""A view in a mount namespace: layers over the folders that a job writes to, and all else read-only."""

import os
import shutil
import stat
import sys
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from envbisect.probe import enter
from envbisect.probe.enter import SHARED_MEMORY, is_within
from envbisect.view.base import Launch, Places, Protection, View
from envbisect.view.files import entries, is_folder, is_in_any, make_folder_like, nearest_folder, outermost, remove
from envbisect.view.guard import DONE, GO_ON, Change, Guard
from envbisect.view.layers import Layers

MOST_FOLDERS = 300  # of another group's, that are prepared at one go
SMALL_FILE = 2**20

Step = tuple[str, ...]  # as probe/enter.py takes it


class Overlays(Protection):
    """The guard slows each write, so a timed process only has one once a view has been seen to need it."""

    name = "overlay"

    def __init__(self, scratch: str, as_a_user: bool, has_guard: bool) -> None:
        super().__init__(scratch)
        self.as_a_user, self.has_guard, self.needs_guard = as_a_user, has_guard, False
        self.description = f"an overlay, in a {'user' if as_a_user else 'mount'} namespace"
        self.written_to: set[str] = set()  # folders, beyond the usual ones

    def open(self, places: Places, is_timed: bool) -> View:
        return _Overlay(self, places, self.has_guard and (self.needs_guard or not is_timed))

    def widen(self, refused: Iterable[str], places: Places) -> bool:
        before = len(self.written_to)
        for folder in {nearest_folder(os.path.dirname(path)) for path in refused} - {"/"}:
            self.written_to |= {folder, *self._foreign_under(folder)}
        return len(self.written_to) > before

    def watch_closely(self) -> bool:
        is_news, self.needs_guard = self.has_guard and not self.needs_guard, True
        return is_news

    def is_foreign(self, found: os.stat_result) -> bool:
        """A user namespace knows one owner and one group. An overlay in it cannot copy what has another."""
        return self.as_a_user and (found.st_uid, found.st_gid) != (os.geteuid(), os.getegid())

    def _foreign_under(self, top: str) -> list[str]:
        todo, found = deque([top]), list[str]()
        while todo and len(found) < MOST_FOLDERS:
            with suppress(OSError):
                if os.access(folder := todo.popleft(), os.W_OK) and self.is_foreign(os.stat(folder)):
                    found.append(folder)
                    todo += (entry.path for entry in entries(folder) if entry.is_dir(follow_symlinks=False))
        return found


class _Overlay(Layers):
    def __init__(self, protection: Overlays, places: Places, is_guarded: bool) -> None:
        self._protection, self._is_guarded, self._table = protection, is_guarded, enter.mounts()
        wanted = (*places.work, *places.near, *places.environment, *protection.written_to, SHARED_MEMORY)
        folders = list(filter(os.path.isdir, wanted))
        super().__init__(places, protection.folder, folders, self._table)
        for folder in (folder for folder in folders if self.layer_over(folder) != SHARED_MEMORY):
            self.make_folder(folder)

    def _ends_a_layer(self, folder: str) -> bool:
        return super()._ends_a_layer(folder) or (self._is_rebuilt(os.path.dirname(folder)) and _stands(folder))

    def _is_rebuilt(self, folder: str) -> bool:
        """A user may not overlay a folder that has a mount under it. So its layer lies over a likeness of it."""
        return self._protection.as_a_user and folder in self.layers and bool(self.mounts_under(folder))

    def launch(self, command: Sequence[str], variables: Mapping[str, str], python: str = sys.executable) -> Launch:
        writable = [path for path in self.places.writable if os.path.exists(path)]
        steps = [*(step for folder in self.layers for step in self._steps_for(folder)), *self._sockets()]
        steps += [*(("bind", path) for path in writable), ("hide", self._protection.folder)]
        plan = {
            "as a user": self._protection.as_a_user,
            "writable": [self.folder, *writable],
            "mounts": sorted(steps, key=lambda step: (step[1].split("/"), step[0] != "bind")),
            "folder": self.places.work[0],
        }
        # What is mounted on demand has to arrive in the namespace, and arrives writable.
        if any(kind == "autofs" and not place.startswith("/proc/") for place, (kind, _) in self._table.items()):
            plan |= {"landlock": [*self.layers, *writable]} if self._protection.has_guard else {}
        self.guard = Guard(self, is_airtight=False, sees_reads=bool(self.reader)) if self._is_guarded else None
        return self._entering(plan, command, variables, python)

    def _steps_for(self, folder: str) -> Iterator[Step]:
        layer, lower, standing = self.layers[folder], folder, outermost(self.mounts_under(folder))
        if self._is_rebuilt(folder):
            standing = _rebuild(folder, lower := f"{layer}/lower")
        options = "userxattr" if self._protection.as_a_user else "redirect_dir=on,metacopy=off"
        yield "overlay", folder, lower, layer, options
        yield from (("bind", path) for path in standing)

    def _sockets(self) -> Iterator[Step]:
        """No server answers at the overlay's likeness of its socket."""
        with suppress(OSError), open("/proc/net/unix", "rb") as table:
            named = {os.fsdecode(line[line.index(b" /") + 1 : -1]) for line in table if b" /" in line}
            paths = map(os.path.realpath, named)
            yield from (("bind", path) for path in paths if self.layer_over(path) and os.access(path, os.W_OK))

    def is_stand_in(self, path: str, target: str) -> bool:
        return False

    def open_up(self, path: str) -> None:
        pass

    def admit(self, changes: Sequence[Change]) -> int:
        for change in changes:
            if not self._can_take(change):
                return GO_ON if change.effect == "link" else self._refuse(change.path)
        first, last = changes[0], changes[-1]
        is_a_rename = first.effect == "move" and last.effect != "move"
        if is_a_rename and last.path in self.places.writable and _is_a_file(first) and _is_a_file(last):
            self._protection.needs_guard = True  # a writable file is a mount, which nothing can take the place of
            shutil.copyfile(first.root + first.path, last.path)
            os.unlink(first.root + first.path)
            return DONE
        if is_a_rename and self._cannot_rename(first, last):
            self._protection.needs_guard = True
            return _move(first.root + first.path, last.root + last.path)
        if first.effect in ("edit", "link") and self._is_a_foreign_file(first):
            self._protection.needs_guard = True
            _move(first.root + first.path, first.root + first.path)
        return GO_ON

    def _can_take(self, change: Change) -> bool:
        if not (root := self.layer_over(change.path)):
            return self.places.lets_through(change.path)
        folder = os.path.dirname(change.path)
        while root != SHARED_MEMORY and is_within(folder, root) and not os.path.isdir(self.lying(folder)):
            if os.path.isdir(folder) and self._protection.is_foreign(os.stat(folder)):
                return False
            folder = os.path.dirname(folder)
        return True

    def _is_a_foreign_file(self, change: Change) -> bool:
        is_foreign = change.found is not None and _is_a_file(change) and self._protection.is_foreign(change.found)
        return is_foreign and bool(self.layer_over(change.path)) and os.access(change.path, os.W_OK)

    def _cannot_rename(self, source: Change, target: Change) -> bool:
        """Although the real files would allow it."""
        mounts = (*self.mounts, *self.places.writable, *self.layers)
        if is_within(target.path, source.path) or any(is_in_any(place, [source.path, target.path]) for place in mounts):
            return False  # it must not take a mount apart
        if self.layer_over(source.path) != self.layer_over(target.path):
            devices = {os.stat(nearest_folder(os.path.dirname(change.path))).st_dev for change in (source, target)}
            return len(devices) == 1
        is_a_real_folder = is_folder(source.path) and bool(self.layer_over(source.path))
        return (self._protection.as_a_user and is_a_real_folder) or self._is_a_foreign_file(source)


def _is_a_file(change: Change) -> bool:
    return change.found is not None and stat.S_ISREG(change.found.st_mode)


def _move(source: str, target: str) -> int:
    """By copying, as mv does between two disks."""
    draft = f"{os.path.dirname(target)}/.{uuid.uuid4().hex}"
    try:
        if is_folder(source):
            shutil.copytree(source, draft, symlinks=True, copy_function=_link_or_copy)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        os.rename(draft, target)
        if source != target:
            remove(source)
    finally:
        remove(draft)
    return DONE


def _link_or_copy(source: str, target: str) -> None:
    """Within a layer, a link keeps the file's other names."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _rebuild(folder: str, likeness: str) -> list[str]:
    """Returns what stands in it as it is, and read-only. For each of those it has an empty place."""
    make_folder_like(folder, likeness)
    standing = []
    for entry in entries(folder):
        place = f"{likeness}/{entry.name}"
        with suppress(OSError):
            if _stands(entry.path):
                os.mkdir(place) if entry.is_dir() else os.mknod(place)
                standing.append(entry.path)
            else:
                shutil.copy2(entry.path, place, follow_symlinks=False)
    return standing


def _stands(path: str) -> bool:
    """In a likeness, links and small files are copies."""
    is_small = os.path.isfile(path) and os.path.getsize(path) <= SMALL_FILE and os.access(path, os.R_OK)
    return os.path.exists(path) and not (is_small or os.path.islink(path))
