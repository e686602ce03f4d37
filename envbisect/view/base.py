"""What every kind of view does, and the protection that opens one for each process."""

import errno
import marshal
import os
import shutil
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from envbisect import strays
from envbisect.probe import enter
from envbisect.view.files import is_in_any, remove
from envbisect.view.guard import Guard

BYTECODE = "/__pycache__"

# How a file comes into a view. One that is "shared" with other views must only ever be replaced, as bytecode is.
Laying = Literal["copied", "shared", "linked"]


@dataclass(frozen=True)
class Places:
    """Each is a path with no link in it."""

    work: tuple[str, ...] = ()  # the working folder first, then those of the workload's code
    near: tuple[str, ...] = ()  # HOME, TMPDIR, and other folders that a process is told of
    environment: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()  # where writes are real
    compiled: tuple[str, ...] = ()  # the part of the environment that is ours, and keeps its bytecode

    def lets_through(self, path: str) -> bool:
        """An environment shares its files with others, so a writable folder round it does not reach into it."""
        inner = [folder for folder in self.environment if enter.is_within(path, folder)]
        around = (folder for folder in self.writable if enter.is_within(path, folder))
        return any(all(enter.is_within(folder, own) for own in inner) for folder in around)


class Launch(NamedTuple):
    command: list[str]
    variables: Mapping[str, str]
    descriptors: Sequence[int] = ()  # for the process to inherit, and for its parent to close


class View:
    """Of one process. This one is the files themselves."""

    copy = ""  # the folder under which the process finds the files, if not at their real paths

    def __init__(self, places: Places) -> None:
        self.places = places
        self.guard: Guard | None = None
        self.reader: Callable[[str], bool] | None = None  # says which real paths it may read, if a guard can ask
        self.refused: list[str] = []  # paths that the process could have written without the view
        self.stale: list[str] = []  # real files that it has read after changing its own
        self._laid: dict[str, tuple[int, int]] = {}

    @property
    def needs_solitude(self) -> bool:
        """Whether it has written where a process beside it could read."""
        return False

    @property
    def links(self) -> list[str]:
        """One of the files and folders of the work that it only has as a link, if there are any."""
        return []

    def seen(self, path: str) -> str:
        """The path by which the process reaches a file or folder."""
        return path

    def seen_variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        return dict(variables)

    def seen_in(self, command: str) -> str:
        """A shell's text, with the paths by which it reaches the working folder and HOME."""
        return command

    def real(self, text: str) -> str:
        """With each path that the process has seen as the user knows it."""
        return text

    def may_read(self, path: str) -> bool:
        return not self.reader or self.reader(self.real(path))

    def takes_writes(self, path: str) -> bool:
        """At that very path."""
        return self.places.lets_through(path)

    def launch(self, command: Sequence[str], variables: Mapping[str, str], python: str = sys.executable) -> Launch:
        return Launch(list(command), variables)

    def lay(self, path: str, source: str, how: Laying) -> None:
        """Before the process starts. It then finds that file at `path`."""
        if not (place := self._make_room(path)):
            return
        if os.path.islink(source) or how == "linked":
            os.symlink(os.readlink(source) if os.path.islink(source) else self._link_to(source), place)
        elif how == "shared":
            os.link(source, place)
        else:
            shutil.copy2(source, place)
        self._laid[path] = _identity(place)

    def _make_room(self, path: str) -> str | None:
        """The free place of a file, if the view has one for it."""
        return None

    def _link_to(self, file: str) -> str:
        return file

    def lying(self, path: str) -> str:
        """Where a file lies that the process has written."""
        return path

    def written(self) -> list[str]:
        """The files and links that only this process has."""
        return [path for path in self._own_files() if self._laid.get(path) != _identity(self.lying(path))]

    def removed(self) -> list[str]:
        """The real files and folders that this process no longer has."""
        return []

    def _own_files(self) -> Iterator[str]:
        return iter(())

    def find(self, path: str) -> str | None:
        """Where the file lies that the process has written at that path, if it has. Links of its own are followed."""
        written = set(self.written())
        links = [file for file in written if os.path.islink(self.lying(file))]
        for _ in range(len(links) + 1):
            path = path if is_in_any(path, links) else os.path.realpath(path)
            for link in [link for link in links if enter.is_within(path, link)][:1]:
                target = os.path.join(os.path.dirname(link), self.real(os.readlink(self.lying(link))))
                path = os.path.normpath(target + path.removeprefix(link))
        return self.lying(path) if path in written and path not in links else None

    def stop(self) -> None:
        """Once its process has ended. Its files can still be read."""
        if self.guard:
            self.guard.close()

    def close(self) -> None:
        self.stop()

    def _entering(
        self, plan: Mapping[str, object], command: Sequence[str], variables: Mapping[str, str], python: str
    ) -> Launch:
        """The launcher does not get the command's variables, which may preload a library that starts threads."""
        whole = {**plan, "command": list(command), "variables": dict(variables)}
        whole |= {"guard": self.guard.plan} if self.guard else {}
        with tempfile.TemporaryFile() as file:
            file.write(marshal.dumps(whole, 2))  # which every Python reads
            file.seek(0)
            descriptors = [os.dup(file.fileno()), *([self.guard.descriptor] if self.guard else [])]
        own = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
        own |= {strays.MARK: variables[strays.MARK]} if strays.MARK in variables else {}
        return Launch([python, "-ISB", enter.__file__, str(descriptors[0])], own, descriptors)

    def _refuse(self, path: str) -> int:
        """The errno for a change that the view cannot take."""
        if not os.access(path if os.path.isfile(path) else os.path.dirname(path), os.W_OK):
            return errno.EACCES
        if BYTECODE not in path:  # Python does without
            self.refused.append(path)
        return errno.EROFS


def _identity(file: str) -> tuple[int, int]:
    found = os.lstat(file)
    return found.st_ino, found.st_mtime_ns


class Protection(ABC):
    name: str
    description: str  # for people

    def __init__(self, scratch: str) -> None:
        """`scratch` is the folder in which it makes its own."""
        self.folder = os.path.realpath(tempfile.mkdtemp(prefix="envbisect-", dir=scratch))
        strays.remove_if_killed(self.folder)

    @abstractmethod
    def open(self, places: Places, is_timed: bool) -> View: ...

    def widen(self, refused: Iterable[str], places: Places) -> bool:
        """Whether later views may take writes that one has refused."""
        return False

    def watch_closely(self) -> bool:
        """After a failure that a view may have caused unseen. Whether later views see more."""
        return False

    def close(self) -> None:
        remove(self.folder)
        strays.forget(self.folder)


class Unprotected(Protection):
    name, description = "none", "none"

    def open(self, places: Places, is_timed: bool) -> View:
        return _AsTheyAre(places)


class _AsTheyAre(View):
    def takes_writes(self, path: str) -> bool:
        return not is_in_any(path, self.places.environment)
