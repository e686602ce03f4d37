"""A view that needs no namespace: the process works in a mirror, and the guard refuses its writes anywhere else."""

import errno
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, islice

from envbisect.probe.enter import is_within
from envbisect.view import mirror
from envbisect.view.additions import TEMPORARY, Additions
from envbisect.view.base import BYTECODE, Launch, Places, Protection, View
from envbisect.view.files import files_in, is_in_any, nearest_folder, outermost, remove
from envbisect.view.guard import GO_ON, Change, Guard
from envbisect.view.mirror import Mirror, original_of

_OF_THE_SYSTEM = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/opt", "/proc", "/run", "/sbin", "/sys", "/usr")


class Copies(Protection):
    """A mirror takes longer to make than to restore, so each serves one process after another."""

    name, description = "copy", "a private copy, with other writes refused"

    def __init__(self, scratch: str, has_guard: bool = True) -> None:
        super().__init__(scratch)
        self.has_guard = has_guard
        self.written_to: set[str] = set()  # folders, beyond the usual ones
        self.idle: dict[str, Mirror] = {}
        self.in_use: set[str] = set()
        self._taking = threading.Lock()

    def open(self, places: Places, is_timed: bool) -> View:
        with self._taking:  # processes that run one after the other get the same path
            root = next(root for n in count() if (root := f"{self.folder}/{n:02}") not in self.in_use)
            self.in_use.add(root)
        own = self.idle.pop(root, None) or Mirror(root, [self.folder, *places.writable])
        for folder in (*places.work, *self.written_to, *places.near):
            if os.path.isdir(folder) and folder != "/":
                own.prepare(folder, is_worked_in=folder in (*places.work, *self.written_to))
        return _Copy(self, own, places, is_timed)

    def widen(self, refused: Iterable[str], places: Places) -> bool:
        """A process that has gone through a stand-in, as by changing to that folder, has left the mirror."""
        folders = {nearest_folder(os.path.dirname(path)) for path in refused} - self.written_to
        behind = {f for f in folders for root in self.idle if os.path.realpath(root + f) != root + f}
        self.written_to |= (wanted := {folder for folder in behind if is_in_any(folder, (*places.work, *places.near))})
        return bool(wanted)


class _Copy(View):
    def __init__(self, protection: Copies, own: Mirror, places: Places, is_timed: bool) -> None:
        super().__init__(places)
        self._protection, self._mirror, self._is_timed, self.copy = protection, own, is_timed, own.root
        self._changed: set[str] = set()
        self._additions = Additions()
        self._tmpdir = f"{self.copy}-tmp"  # a short way to TMPDIR, since the path of a socket may not be long
        self._real_tmpdir = TEMPORARY[0]

    @property
    def needs_solitude(self) -> bool:
        return self._additions.have_fixed_names

    @property
    def links(self) -> list[str]:
        work = tuple(f"{self.copy}{folder}/" for folder in self.places.work)
        standing = (path for path in self._mirror.standing if path.startswith(work))
        return [self.real(path) for path in islice(standing, 1)]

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

        found = {name: seen(name, value) for name, value in variables.items()}
        self._real_tmpdir = os.path.abspath(variables.get("TMPDIR") or self._real_tmpdir)
        remove(self._tmpdir)
        os.symlink(self.seen(self._real_tmpdir), self._tmpdir)
        return found | {"TMPDIR": self._tmpdir}

    def seen_in(self, command: str) -> str:
        folders = "|".join(re.escape(folder) for folder in (*self.places.work, *self.places.near[:1]) if folder != "/")
        paths = re.compile(rf"""(?:^|(?<=[\s=<>])|(?<=[\s=<>]["']))(?:{folders})(?![^/\s"';])[^\s"';]*""")
        return paths.sub(lambda found: self.seen(found[0]), command) if folders else command

    def real(self, text: str) -> str:
        return text.replace(self._tmpdir, self._real_tmpdir).replace(self.copy, "")

    def launch(self, command: Sequence[str], variables: Mapping[str, str], python: str = sys.executable) -> Launch:
        plan: dict[str, object] = {"folder": self.seen(self.places.work[0])}
        if self._protection.has_guard:
            self.guard = Guard(self, is_airtight=True, sees_reads=not self._is_timed)
            plan["landlock"] = [self.copy, *self.places.writable, *self.places.compiled, *TEMPORARY]
        return self._entering(plan, command, variables, python)

    def lying(self, path: str) -> str:
        return path if path in self._additions.paths else self.copy + path

    def _make_room(self, path: str) -> str | None:
        with suppress(NotADirectoryError):
            self._changed.update(self._mirror.reach(os.path.dirname(path)), [path])
            remove(self.copy + path)
            return self.copy + path
        return None

    def _link_to(self, file: str) -> str:
        return mirror.stand_in_for(file)

    def _own_files(self) -> Iterator[str]:
        tops = outermost(self._changed) if self.guard else self.places.work
        files = (file for top in tops for file in files_in(self.copy + top) if not original_of(file))
        yield from map(self.real, files)
        yield from filter(os.path.isfile, self._additions.paths)

    def removed(self) -> list[str]:
        return [path for path in self._changed if os.path.lexists(path) and not os.path.lexists(self.copy + path)]

    def is_stand_in(self, path: str, target: str) -> bool:
        return mirror.is_stand_in(target) and is_within(path, self.copy)

    def open_up(self, path: str) -> None:
        self._mirror.open_up(path)

    def may_read(self, path: str) -> bool:
        """By its real path, a file is as it was before the process changed its copy."""
        if self._changed and not path.startswith(self._protection.folder):
            real = os.path.realpath(path)
            if real in self._changed and real not in self._laid and not os.path.isdir(real):
                self.stale.append(real)
        return super().may_read(path)

    def admit(self, changes: Sequence[Change]) -> int:
        inside = [change for change in changes if is_within(change.path, self.copy)]
        outside = [change for change in changes if change not in inside]
        for change in outside:
            if not (self.places.lets_through(change.path) or self._additions.allow(change) or self._compiles(change)):
                return errno.EXDEV if change.effect == "link" else self._refuse(change.path)
        first, last = changes[0], changes[-1]
        # No real file may get a second name in the mirror. What leaves it is copied, and so seen piece by piece.
        is_whole = first.effect == "move" and os.path.isfile(first.path) and not os.path.islink(first.path)
        if inside and outside and not is_whole:
            return errno.EXDEV
        for change in inside:
            self._changed.add(self.real(change.path) or "/")
            if change.effect in ("edit", "link") or os.path.isdir(change.path):
                self._mirror.make_own(change.path, change.empties)
        if not all(self.places.lets_through(change.path) for change in outside):
            self._additions.note(first, last)
        return GO_ON

    def _compiles(self, change: Change) -> bool:
        """Python writes bytecode under another name first. An edit in place would reach the file's other names."""
        return BYTECODE in change.path and is_in_any(change.path, self.places.compiled) and change.effect != "edit"

    def close(self) -> None:
        super().close()
        self._additions.remove()
        with suppress(OSError):
            if self.guard and self._mirror.restore(self._changed):
                self._protection.idle[self.copy] = self._mirror
        if self.copy not in self._protection.idle:
            remove(self.copy)
        if self.copy in self._protection.idle or not os.path.lexists(self.copy):
            self._protection.in_use.discard(self.copy)


def _is_special(path: str) -> bool:
    """Such as a socket, whose path may not be long."""
    return os.path.exists(path) and not (os.path.isdir(path) or os.path.isfile(path))


def _may_be_the_users(path: str) -> bool:
    folder = nearest_folder(path)
    return folder != "/" and os.access(folder, os.W_OK) and not is_in_any(path, _OF_THE_SYSTEM)
