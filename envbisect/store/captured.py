"""Packages that are taken from where they are installed, and kept in the cache by their content."""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from envbisect.errors import RunError, excerpt
from envbisect.model.lock import Key, digest
from envbisect.probe import inventory
from envbisect.probe.inventory import SITE, Entry
from envbisect.store.cache import Cache, mark_used, write_atomically

# Runs Python with some arguments where an environment is installed. It may write to the folder.
Visit = Callable[[Sequence[str], Path], tuple[int, bytes, bytes]]

_INVENTORY = "inventory.json"
_BYTECODE = re.compile(r"(?<![^/])__pycache__/([^/]+?)\.[^/.]+(\.opt-\d)?\.pyc$")
_FURTHER_SITE = re.compile(rf"^{SITE}-\d+/")


def source_of(path: str) -> str:
    """Of cached bytecode. Any other file is its own."""
    return _BYTECODE.sub(r"\1.py", path)


def on_this_machine(arguments: Sequence[str], _folder: Path) -> tuple[int, bytes, bytes]:
    done = subprocess.run([sys.executable, *arguments], input=b"", capture_output=True)
    return done.returncode, done.stdout, done.stderr


@dataclass(frozen=True)
class Inventory:
    """The files of one installed environment, as probe/inventory.py tells them."""

    folder: Path

    @classmethod
    def take(
        cls, about: Mapping[str, Any], cache: Cache, visit: Visit = on_this_machine, image: str = ""
    ) -> "Inventory":
        """`about` has its prefix, python, version and sites. Only an `image` is known not to have changed."""
        job = {name: about[name] for name in ("prefix", "python", "version", "sites")} | {"is_image": bool(image)}
        known = [job, Path(inventory.__file__).read_text()]
        if image and cache.has("images", digest(image, known)):
            return cls(mark_used(cache.root / "images" / digest(image, known)))
        with _asking(job, visit, cache) as (answer, _):
            name, told = digest(image or answer["state"], known), json.dumps(job | answer).encode()
            return cls(cache.entry("images", name, lambda folder: write_atomically(folder / _INVENTORY, told)))

    @classmethod
    @lru_cache(maxsize=2)
    def stored(cls, name: str, cache: Cache) -> "Inventory":
        return cls(_kept("images", name, cache))

    @cached_property
    def told(self) -> Mapping[str, Any]:
        return dict(json.loads((self.folder / _INVENTORY).read_text()))

    @cached_property
    def tree(self) -> dict[str, Entry]:
        return {entry[0]: entry for entry in self.told["tree"]}

    @cached_property
    def records(self) -> dict[Key, Mapping[str, Any]]:
        """Of two with one name, the one that Python finds first."""
        return {Key(record["manager"], record["name"]): record for record in reversed(self.told["packages"])}

    @cached_property
    def places(self) -> dict[Key, list[str]]:
        """With what has come into their folders since, and without what pip has put over a conda package's files."""
        of_pip = {place for key, record in self.records.items() if key.manager == "pip" for place in record["places"]}
        listed, added = {place for record in self.records.values() for place in record["places"]}, defaultdict(list)
        for place in self.tree.keys() - listed:
            folders = (f"{folder}/__init__.py" for folder in PurePosixPath(place).parents)
            beside = chain([source_of(place)], folders)
            added[next(filter(listed.__contains__, beside), "")].append(place)
        found = {}
        for key, record in self.records.items():
            own = [place for place in record["places"] if key.manager == "pip" or place not in of_pip]
            found[key] = sorted({*own, *(other for place in own for other in added.get(place, ()))})
        return found

    @cached_property
    def overwriters(self) -> dict[Key, set[Key]]:
        """For each package that has lost files, the packages whose files lie there."""
        lost = {key: record.get("lost", {}) for key, record in self.records.items()}
        return {key: {Key(*winner) for winner in own.values()} for key, own in lost.items() if own}

    def only_of(self, keys: Collection[Key]) -> set[str]:
        """The places that go with these packages. Several may list one, such as the __init__.py of a namespace."""
        gone = {place for key in keys for place in self.places.get(key, ())}
        return gone.difference(*(places for key, places in self.places.items() if key not in keys))

    def names_of(self, places: Iterable[str]) -> set[str]:
        """Python names a file as it has found it, and a process's memory map by where it really lies."""
        files = {self.tree[place][1] for place in places}
        for folder, real in (pair for pair in self.told["real"].items() if pair[0] != pair[1]):
            files |= {real + file.removeprefix(folder) for file in files if file.startswith(f"{folder}/")}
        return files

    def entries_of(self, key: Key) -> list[Entry]:
        return [(_FURTHER_SITE.sub(f"{SITE}/", place), *self.tree[place][1:]) for place in self.places[key]]

    def capture(self, wanted: Sequence[Sequence[Entry]], visit: Visit, cache: Cache) -> list[dict[str, Any]]:
        """As `capture`, but what was captured from it before is not read again."""
        notes = [self.folder / f"{digest(entries)}.json" for entries in wanted]
        is_kept = [note.exists() and cache.has("captured", json.loads(note.read_text())["captured"]) for note in notes]
        missing = [index for index, kept in enumerate(is_kept) if not kept]
        for index, details in zip(missing, capture([wanted[i] for i in missing], visit, cache), strict=True):
            write_atomically(notes[index], json.dumps(details).encode())
        return [json.loads(note.read_text()) for note in notes]


def capture(wanted: Sequence[Sequence[Entry]], visit: Visit, cache: Cache) -> list[dict[str, Any]]:
    """For each list of files, the details of a package that is made of them."""
    if not wanted:
        return []
    with _asking({"copy": wanted}, visit, cache) as (answer, folder):
        for number, told in enumerate(answer):
            (files := folder / str(number)).mkdir(exist_ok=True)
            told["captured"] = told.pop("sha256")[:16]
            cache.entry("captured", told["captured"], lambda entry, files=files: files.rename(entry / "files"))  # type: ignore[misc]
        return list(answer)


def files_of(details: Mapping[str, Any], cache: Cache) -> Iterator[Entry]:
    root = str(_kept("captured", details["captured"], cache) / "files")
    for file, link in inventory.walk(root, "", set()):
        yield file[len(root) + 1 :], file, link


def _kept(section: str, name: str, cache: Cache) -> Path:
    if not cache.has(section, name):
        raise RunError(
            "Files that were taken from an installed environment are no longer in the cache.", "Repeat the run."
        )
    return mark_used(cache.root / section / name)


@contextmanager
def _asking(job: Mapping[str, Any], visit: Visit, cache: Cache) -> Iterator[tuple[Any, Path]]:
    with tempfile.TemporaryDirectory(prefix="envbisect-", dir=cache.folder("captured")) as scratch:
        (folder := Path(scratch)).joinpath("job.json").write_text(json.dumps(job))
        status, _, errors = visit(["-I", inventory.__file__, scratch], folder)
        if status:
            raise RunError(
                f"The installed files cannot be read:\n{excerpt(errors.decode(errors='replace'), 3)}",
                f"Check that you may read them, and the free space in {cache.root}.",
            )
        yield json.loads((folder / "answer.json").read_text()), folder
