"""The size of the cache, and making it smaller. Prefixes are hard links, so a file counts once, and its space comes
back only with its last link."""

import json
import os
import re
import shutil
import stat
import subprocess
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from envbisect import strays
from envbisect.errors import BadInput, Unavailable
from envbisect.model.lock import Lock
from envbisect.store.cache import Cache, mark_used, write_atomically
from envbisect.store.prefix import prefix_folder

# Sizes are credited in this order, so that of envs is what the prefixes add to the packages.
_SECTIONS = (
    *("pkgs", "wheels", "captured", "bytecode", "envs"),
    *("tools", "jit", "sif", "images", "answers", "distributions", "downloads", "layers", "left"),
    *("clones", "builds"),
)
_NAMED_SECTIONS = ("sif", "jobs", "uv", "captured", "downloads", "layers")  # have entries that are named after us
_GROWING_SECTIONS = ("jit", "downloads", "uv", "sif", "clones", "builds")
_HASHED = re.compile(r"[0-9a-f]{16}(\.(sif|partial|json))?")
_TRASH, _CAP, _HYBRID, _MEASURED = ".envbisect-trash", "cap", ".hybrid", ".measured"
DEFAULT_CAP, PRUNED_TO = 50 * 10**9, 0.9
_REMOVERS = 4


@dataclass(frozen=True)
class _Entry:
    section: str
    path: Path
    used: float

    @property
    def state(self) -> str:
        """It is another whenever the size may be."""
        return f"{self.section}/{self.path.name}" + (f" {self.used}" if self.section in _GROWING_SECTIONS else "")

    @property
    def size(self) -> int:
        """Of a prefix, only what it adds to the packages. The archives of uv are the files of the wheels."""
        paths = (
            [own for own in self.path.glob("*") if not own.match("archive-*")] if self.section == "uv" else [self.path]
        )
        return sum(dict(file for path in paths for file in _files(path, self.section == "envs")).values())


class Pruned(NamedTuple):
    """In bytes."""

    freed: int
    left: int


def sizes(cache: Cache) -> dict[str, int]:
    """In bytes, by section."""
    seen, found = set(), Counter[str]()
    for entry in _entries(cache):
        for inode, size in _files(entry.path):
            found[entry.section] += size * (inode not in seen)
            seen.add(inode)
    return dict(found)


def cap(cache: Cache) -> int | None:
    try:
        written = (cache.root / _CAP).read_text().strip()
        return None if written == "none" else int(written)
    except FileNotFoundError:
        return DEFAULT_CAP
    except ValueError:
        raise BadInput(f"{cache.root / _CAP} is damaged.", "Set it again with 'envbisect cache cap'.") from None


def set_cap(cache: Cache, limit: int | None) -> None:
    write_atomically(cache.folder() / _CAP, str(limit).lower().encode())


def spare_if_large(cache: Cache) -> bool:
    """A cache that outgrew the default cap before there was one may hold what --offline needs, so it gets none."""
    if (cache.root / _CAP).exists() or (cache.root / _MEASURED).exists():
        return False
    if is_large := sum(sizes(cache).values()) > DEFAULT_CAP:
        set_cap(cache, None)
    (cache.folder() / _MEASURED).touch()
    return is_large


def keep_under(cache: Cache, limit: int, on_pruning: Callable[[], None] = lambda: None) -> None:
    """Measuring all of it takes many seconds. So each entry is measured once, and a pruning leaves room for a while."""
    known: dict[str, int] = {}
    with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
        known = json.loads((cache.root / _MEASURED).read_text())["sizes"]
    with cache.in_use(alone=True) as is_ours:
        if not is_ours:  # its entries may be half made
            return
        known = {entry.state: known.get(entry.state) or entry.size for entry in _entries(cache)}
    write_atomically(cache.root / _MEASURED, json.dumps({"sizes": known}).encode())
    if sum(known.values()) > limit:
        on_pruning()
        prune(cache, PRUNED_TO * limit)


def prune(cache: Cache, keep_bytes: float = float("inf"), unused_since: float = 0.0) -> Pruned:
    """Removes what was used longest ago, until both limits are met."""
    with cache.in_use(alone=True) as is_ours:
        if not is_ours:
            raise Unavailable("Another envbisect is using the cache.", "Prune it when that has ended.")
        shutil.rmtree(cache.root / _TRASH, ignore_errors=True)
        entries = _oldest_first(cache)
        links, size_of = Counter[int](), {}
        for inode, size in (file for entry in entries for file in _files(entry.path)):
            links[inode] += 1
            size_of[inode] = size
        total = left = sum(size_of.values())
        tools = [entry.path for entry in entries if entry.section == "tools"]
        for entry in entries:
            if left <= keep_bytes and entry.used >= unused_since:
                continue
            for inode, size in _files(entry.path):
                links[inode] -= 1
                left -= size * (links[inode] == 0)
            for tool in tools:
                if (tool / "prefix").resolve() == entry.path.resolve():  # it is a link to this one
                    _remove(cache, tool)
            _remove(cache, entry.path)
        return Pruned(total - left, left)


def mark_hybrids(cache: Cache, measured: Iterable[Lock], given: Iterable[Lock]) -> None:
    """Another run may be using them, so they are left to whichever ends last."""
    kept = {prefix_folder(lock, cache) for lock in given}
    for folder in kept.union(prefix_folder(lock, cache) for lock in measured):
        with suppress(OSError):  # it was never built, or is another user's
            (folder / _HYBRID).unlink() if folder in kept else (folder / _HYBRID).touch()


def remove_hybrids(cache: Cache) -> None:
    """Into the trash. Their packages stay, so each is built again in a second, and offline too."""
    with cache.in_use(alone=True) as is_ours:
        if not is_ours:
            return
        hybrids = [marker.parent for marker in cache.root.glob(f"envs/*/{_HYBRID}")]
        for package in {record.stem for hybrid in hybrids for record in hybrid.glob("conda-meta/*.json")}:
            for name in (package, f"{package}.lock"):
                mark_used(cache.root / "pkgs" / name)
        for hybrid in hybrids:
            _discard(cache, hybrid)


def _entries(cache: Cache) -> Iterator[_Entry]:
    """The cache may have been put into a folder that has an envs or an images of the user's, so names count."""
    sections = dict.fromkeys(_SECTIONS + _NAMED_SECTIONS)
    paths = [(section, path) for section in sections for path in sorted((cache.root / section).glob("*"))]
    for section, path in (found for found in paths if _is_ours(*found)):
        with suppress(FileNotFoundError):
            yield _Entry(section, path, path.lstat().st_mtime)


def _is_ours(section: str, path: Path) -> bool:
    if section == "pkgs":  # rattler keeps a lock file beside each package
        return os.path.exists(f"{path}.lock") or (path.suffix == ".lock" and path.with_suffix("").is_dir())
    return bool(_HASHED.fullmatch(path.name)) or (section in _NAMED_SECTIONS and path.name.startswith("envbisect-"))


def _oldest_first(cache: Cache) -> list[_Entry]:
    """A package is used whenever a prefix is that has it. Of the two, the prefix goes first: it needs no download.
    uv's cache goes before all, since it holds on to the files of each wheel."""
    entries = list(_entries(cache))
    used_through: dict[str, float] = {}
    for prefix in (entry for entry in entries if entry.section == "envs"):
        for record in prefix.path.glob("conda-meta/*.json"):
            used_through[record.stem] = max(used_through.get(record.stem, 0), prefix.used)

    def last_use(entry: _Entry) -> float:
        return max(
            entry.used, used_through.get(entry.path.name.removesuffix(".lock"), 0) if entry.section == "pkgs" else 0
        )

    entries = [_Entry(entry.section, entry.path, last_use(entry)) for entry in entries]
    return sorted(entries, key=lambda entry: (entry.section != "uv", entry.used, entry.section != "envs"))


def _files(path: Path, skips_shared: bool = False) -> Iterator[tuple[int, int]]:
    """The inode and the size on disk of everything at or under `path`. Links are not followed."""
    todo = [str(path)]
    while todo:
        with suppress(OSError):
            status = os.lstat(place := todo.pop())
            if stat.S_ISDIR(status.st_mode):
                todo += (f"{place}/{name}" for name in os.listdir(place))
            elif skips_shared and status.st_nlink > 1:
                continue
            yield status.st_ino, status.st_blocks * 512


def _discard(cache: Cache, path: Path) -> None:
    """It is moved away first, so that half of it is never taken for the whole."""
    with suppress(FileNotFoundError):
        path.rename(cache.folder(_TRASH) / uuid.uuid4().hex)


def _remove(cache: Cache, path: Path) -> None:
    _discard(cache, path)
    shutil.rmtree(cache.root / _TRASH, ignore_errors=True)


def trash_of(cache: Cache) -> list[Path]:
    return list((cache.root / _TRASH).glob("*"))


@contextmanager
def emptying_the_trash(cache: Cache) -> Iterator[Callable[[float], None]]:
    """On cores that have nothing else to do. It ends on leaving, and gives a way to wait some seconds before."""
    left = trash_of(cache)
    parts = filter(None, (left[start::_REMOVERS] for start in range(_REMOVERS)))
    command, quiet = ["nice", "-n", "19", "rm", "-rf", "--one-file-system", "--"], subprocess.DEVNULL
    removers = [psutil.Popen([*command, *part], env=strays.marked(os.environ), stderr=quiet) for part in parts]

    def wait(seconds: float) -> None:
        psutil.wait_procs(removers, seconds)

    try:
        yield wait
    finally:
        for remover in removers:
            with suppress(psutil.Error):
                remover.kill()
                remover.wait()
