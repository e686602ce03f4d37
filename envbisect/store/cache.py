"""The cache that all runs share: downloads, bytecode and built prefixes."""

import fcntl
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from envbisect.errors import BadInput, Unavailable

_FINISHED = ".finished"


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def mark_used(path: Path) -> Path:
    """Pruning goes by the last use."""
    with suppress(OSError):  # in a cache that is shared with other users, it may not be ours
        os.utime(path)
    return path


@dataclass(frozen=True)
class Cache:
    root: Path
    offline: bool = False  # nothing may be fetched into it

    @classmethod
    def default(cls, offline: bool = False) -> "Cache":
        chosen = os.environ.get("ENVBISECT_CACHE")
        root = Path(chosen) if chosen else Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "envbisect")
        if (expanded := os.path.expanduser(root)).startswith("~"):
            raise BadInput(f"The cache {root} is in the home of no user.", "Set ENVBISECT_CACHE to a whole path.")
        return cls(Path(expanded).resolve(), offline)

    def advice(self, problem: object) -> str:
        """Empty unless the problem is one of permissions."""
        if "Permission denied" not in str(problem):
            return ""
        return (
            f"Some of {self.root} is another user's, and not writable by you. To share a cache, its owner runs "
            "'chmod -R g+rwX' on it and all work under 'umask 002'. Or set ENVBISECT_CACHE to a folder of yours."
        )

    def folder(self, *parts: str) -> Path:
        path = self.root.joinpath(*parts)
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Unavailable(
                f"Cannot create {path}: {error.strerror}.",
                (os.path.isdir(self.root) and self.advice(error))
                or "Set ENVBISECT_CACHE to a short path in a writable folder with free space.",
            ) from None
        return path

    @contextmanager
    def in_use(self, alone: bool = False) -> Iterator[bool]:
        """Runs share it. Pruning needs it `alone`, does not wait for that, and is told whether it has it."""
        with (self.folder("mutexes") / "in-use").open("a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            except BlockingIOError:
                yield False
            else:
                yield True

    @contextmanager
    def exclusive(self, name: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Keeps other runs that share this cache away from `name`."""
        with (self.folder("mutexes") / name).open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(file, fcntl.LOCK_EX)
            yield

    @property
    def salt(self) -> bytes:
        """For hashes of secrets. It stays here, so that none can be guessed from a run folder."""
        return (
            self.entry("salt", "0", lambda folder: (folder / "salt").write_bytes(os.urandom(16))) / "salt"
        ).read_bytes()

    def has(self, section: str, name: str) -> bool:
        return (self.root / section / name / _FINISHED).exists()

    def entry(self, section: str, name: str, fill: Callable[[Path], object]) -> Path:
        """A folder that `fill` writes once. One that was left unfinished is never returned."""
        path = self.folder(section) / name
        if not self.has(section, name):
            with self.exclusive(f"{section}-{name}"):
                if not self.has(section, name):
                    shutil.rmtree(path, ignore_errors=True)
                    path.mkdir()
                    fill(path)
                    (path / _FINISHED).touch()
        return mark_used(path)
