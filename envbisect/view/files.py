"""Walking and removing trees, without ever following a link."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from envbisect.probe.enter import is_within


def is_in_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as found:
        return list(found)
    return []


def is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def nearest_folder(path: str) -> str:
    """That exists: itself, or one round it."""
    return path if os.path.isdir(path) else nearest_folder(os.path.dirname(path))


def walk(folder: str) -> Iterator[os.DirEntry[str]]:
    """All that is under it, but for folders."""
    for entry in entries(folder):
        yield from walk(entry.path) if entry.is_dir(follow_symlinks=False) else [entry]


def files_in(path: str) -> list[str]:
    """Regular files and links, at it or under it."""
    if is_folder(path):
        return [entry.path for entry in walk(path) if entry.is_symlink() or entry.is_file()]
    return [path] if os.path.islink(path) or os.path.isfile(path) else []


def outermost(paths: Iterable[str]) -> list[str]:
    found: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not (found and is_within(path, found[-1])):
            found.append(path)
    return found


def remove(path: str) -> None:
    """As far as that can be done. A process may have closed a folder even to its owner, and an overlay does."""
    with suppress(OSError):
        mode = os.lstat(path).st_mode
        if not stat.S_ISDIR(mode):
            os.unlink(path)
            return
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            with suppress(OSError):
                os.chmod(path, stat.S_IRWXU)
        for entry in entries(path):
            remove(entry.path)
        os.rmdir(path)


def make_folder_like(real: str, path: str) -> None:
    os.mkdir(path)
    with suppress(OSError):
        os.chmod(path, stat.S_IMODE(os.stat(real).st_mode) | stat.S_IRWXU)
