"""A view that needs no namespace: the process works in a mirror, and the guard refuses its writes anywhere else."""

import errno
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from envbisect import strays
from envbisect.probe.enter import SHARED_MEMORY, is_within
from envbisect.view import mirror
from envbisect.view.base import BYTECODE, Launch, Places, Protection, View
from envbisect.view.files import files_in, is_in_any, nearest_folder, outermost, remove
from envbisect.view.guard import GO_ON, Change, Guard
from envbisect.view.mirror import Mirror, original_of

# Programs name these outright. What a process adds to one is real while it runs, and is removed after it.
TEMPORARY = ("/tmp", "/var/tmp")
_OF_THE_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/proc", "/run", "/sbin", "/sys", "/usr")


class Copies(Protection):
    """A mirror takes longer to make than to restore, so each serves one process after another."""

    name, description = "copy", "a private copy, with other writes refused"

    def __init__(self, scratch: str, has_guard: bool = True) -> None:
        super().__init__(scratch)
        self.has_guard = has_guard
        self.written_to: set[str] = set()  # folders, beyond the usual ones
        self.idle: list[Mirror] = []
        self._taking = threading.Lock()

    def open(self, places: Places, is_timed: bool) -> View:
        with self._taking:
            own = self.idle.pop() if self.idle else None
        own = own or Mirror(tempfile.mkdtemp(prefix="", dir=self.folder) + "/r", [self.folder, *places.writable])
        for folder in (*places.work, *self.written_to, *places.near):
            if os.path.isdir(folder) and folder != "/":
                own.prepare(folder, is_worked_in=folder in (*places.work, *self.written_to))
        return _Copy(self, own, places)

    def widen(self, refused: Iterable[str], places: Places) -> bool:
        """A process that has gone through a stand-in, as by changing to that folder, has left the mirror."""
        before = len(self.written_to)
        for folder in {nearest_folder(os.path.dirname(path)) for path in refused}:
            self.written_to |= {folder} if is_in_any(folder, (*places.work, *places.near)) else set()
        return len(self.written_to) > before


class _Copy(View):
    def __init__(self, protection: Copies, own: Mirror, places: Places) -> None:
        super().__init__(places)
        self._protection, self._mirror, self.copy = protection, own, own.root
        self._changed: set[str] = set()
        self._added: set[str] = set()  # to shared memory and the temporary folders

    def seen(self, path: str) -> str:
        if not path.startswith("/") or "\0" in path:
            return path
        real, places = os.path.realpath(path), self.places
        is_outside = places.lets_through(real) or is_in_any(real, places.environment) or _is_special(real)
        is_the_users = is_in_any(real, (*places.work, *places.near)) or _may_be_the_users(real)
        return self.copy + path if is_the_users and not is_outside else path

    def seen_variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        def seen(name: str, value: str) -> str:
            is_of_paths = name not in ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD") and "://" not in value
            return ":".join(map(self.seen, value.split(":"))) if is_of_paths else value

        return {name: seen(name, value) for name, value in {"TMPDIR": TEMPORARY[0], **variables}.items()}

    def seen_in(self, command: str) -> str:
        folders = "|".join(re.escape(folder) for folder in (*self.places.work, *self.places.near[:1]) if folder != "/")
        paths = re.compile(rf"""(?:^|(?<=[\s=<>])|(?<=[\s=<>]["']))(?:{folders})(?![^/\s"';])[^\s"';]*""")
        return paths.sub(lambda found: self.seen(found[0]), command) if folders else command

    def real(self, text: str) -> str:
        return text.replace(self.copy, "")

    def launch(self, command: Sequence[str], variables: Mapping[str, str], python: str = sys.executable) -> Launch:
        plan: dict[str, object] = {"folder": self.seen(self.places.work[0])}
        if self._protection.has_guard:
            self.guard = Guard(self, is_airtight=True)
            plan["landlock"] = [self.copy, *self.places.writable, *self.places.compiled, *TEMPORARY]
        return self._entering(plan, command, variables, python)

    def lying(self, path: str) -> str:
        return path if is_within(path, self.copy) or is_in_any(path, self._added) else self.copy + path

    def _make_room(self, path: str) -> str | None:
        with suppress(NotADirectoryError):
            self._changed.update(self._mirror.reach(os.path.dirname(path)), [path])
            remove(self.copy + path)
            return self.copy + path
        return None

    def _own_files(self) -> Iterator[str]:
        tops = outermost(self._changed) if self.guard else self.places.work
        files = (file for top in tops for file in files_in(self.copy + top) if not original_of(file))
        yield from map(self.real, files)
        yield from (file for top in self._added for file in files_in(top))

    def removed(self) -> list[str]:
        return [path for path in self._changed if os.path.lexists(path) and not os.path.lexists(self.copy + path)]

    def is_stand_in(self, path: str, target: str) -> bool:
        return mirror.is_stand_in(target) and is_within(path, self.copy)

    def open_up(self, path: str) -> None:
        self._mirror.open_up(path)

    def admit(self, changes: Sequence[Change]) -> int:
        inside = [is_within(change.path, self.copy) for change in changes]
        for change in (change for change in changes if not is_within(change.path, self.copy)):
            if not self._may_really_change(change):
                return errno.EXDEV if change.effect == "link" else self._refuse(change.path)
        if any(inside) and not all(inside):
            return self._between(*changes)
        for change in changes:
            self._prepare(change) if all(inside) else self._note_if_added(change)
        return GO_ON

    def _between(self, source: Change, target: Change) -> int:
        """A stand-in must not leave the mirror, and no real file may get a second name in it."""
        if source.effect == "link" or any(map(original_of, files_in(source.path))):
            return errno.EXDEV
        for change in (source, target):
            self._prepare(change) if is_within(change.path, self.copy) else self._note_if_added(change)
        return GO_ON

    def _prepare(self, change: Change) -> None:
        self._changed.add(self.real(change.path) or "/")
        if change.effect in ("edit", "link") or os.path.isdir(change.path):
            self._mirror.make_own(change.path, change.empties)

    def _may_really_change(self, change: Change) -> bool:
        is_bytecode = BYTECODE in change.path and is_in_any(change.path, self.places.compiled)
        is_added = _is_an_addition(change) or is_in_any(change.path, self._added)
        return self.places.lets_through(change.path) or is_added or (is_bytecode and _is_new_or_whole(change))

    def _note_if_added(self, change: Change) -> None:
        if _is_an_addition(change) and not self.places.lets_through(change.path):
            self._added.add(change.path)
            strays.remove_if_killed(change.path)
            self.needs_solitude |= not is_within(change.path, SHARED_MEMORY)  # whose names are a process's own
        elif change.path in self._added and change.effect == "remove" and not os.path.isdir(change.path):
            self._added.remove(change.path)
            strays.forget(change.path)

    def close(self) -> None:
        super().close()
        for path in self._added:
            remove(path)
            strays.forget(path)
        with suppress(OSError):
            if self.guard and self._mirror.restore(self._changed):
                self._protection.idle.append(self._mirror)
                return
        remove(os.path.dirname(self.copy))


def _is_special(path: str) -> bool:
    """Such as a socket, whose path may not be long."""
    return os.path.exists(path) and not (os.path.isdir(path) or os.path.isfile(path))


def _may_be_the_users(path: str) -> bool:
    folder = nearest_folder(path)
    return folder != "/" and os.access(folder, os.W_OK) and not is_in_any(path, _OF_THE_SYSTEM)


def _is_an_addition(change: Change) -> bool:
    return change.found is None and os.path.dirname(change.path) in (SHARED_MEMORY, *TEMPORARY)


def _is_new_or_whole(change: Change) -> bool:
    """Python writes bytecode under another name first. An edit in place would reach the file's other names."""
    return change.effect != "edit"
