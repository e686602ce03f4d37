"""Takes the packages in which two installed environments differ apart from the rest, so that each can be moved."""

import json
import os
import re
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cached_property

from envbisect.model.lock import IMAGE, PYTHON, Key, Lock, Package, digest
from envbisect.probe.inventory import Entry
from envbisect.progress import Progress
from envbisect.runtimes.images.image import Image
from envbisect.store.distributions import distribution_at
from envbisect.store.overlay import LIBRARIES
from envbisect.store.prefix import OWNERS_FILE

# The loader and glibc only work as one, and the interpreter only with its own library.
_OF_THE_BASE = re.compile(r"libc\.so\.6|ld-linux.*|libpython\d.*")
_FOR_ONE_PYTHON = re.compile(r"\.cpython-(\d+)[^/]*\.so$")


class _Side:
    def __init__(self, image: Image) -> None:
        self.image, self.inventory, self.listed = image, image.inventory, image.as_it_is.contents.packages

    @cached_property
    def libraries(self) -> dict[Key, dict[str, tuple[str, int]]]:
        """For each system package, the names under which the loader takes its files, with their paths and sizes."""
        listed = json.loads((self.image.cache.root / "images" / self.image.id / OWNERS_FILE).read_text())
        prefix, found = self.image.listing["prefix"], dict[Key, dict[str, tuple[str, int]]]()
        owners = {
            os.path.join(prefix, file): name for kind, name, files in listed if kind == "system" for file in files
        }
        for name, (file, size) in self.inventory.told["libraries"].items():
            if file in owners:
                found.setdefault(Key("system", owners[file]), {})[name] = (file, size)
        return found

    def state(self, key: Key) -> object:
        """Equal for two installations of one build."""
        sizes = {name: size for name, (_, size) in self.libraries.get(key, {}).items()}
        record = self.inventory.records.get(key, {})
        return key in self.listed and (self.listed[key].id, record.get("edits"), record.get("lost"), sizes)

    def can_move(self, key: Key) -> bool:
        if key.manager != "system":
            return key not in self.listed or key in self.inventory.records
        return not any(map(_OF_THE_BASE.fullmatch, self.libraries.get(key, ())))

    def entries(self, key: Key) -> list[Entry]:
        if key.manager != "system":
            return self.inventory.entries_of(key)
        names = {name: file for name, (file, _) in self.libraries.get(key, {}).items()}
        links = {name: (file, os.path.basename(file)) for name, file in names.items()}
        links |= {os.path.basename(file): (file, "") for file in names.values()}
        return [(f"{LIBRARIES}/{name}", *links[name]) for name in sorted(links)]

    def lock(self, keys: Sequence[Key]) -> Lock:
        own, whole = [key for key in keys if key in self.listed], self.image.as_it_is
        captured = self.image.capture(list(map(self.entries, own)))
        packages = {key: self._package(key, details) for key, details in zip(own, captured, strict=True)}
        assert whole.image
        has_mirrors = any(key.manager != "system" for key in keys)
        details = {
            **whole.image.details,
            "listing": self.image.id,
            "inventory": self.inventory.folder.name,
            "executable": self.image.executable if has_mirrors else None,
            "apart": [[*key, packages[key].id if key in packages else ""] for key in keys],
            "libraries": {str(key): [file for file, _ in self.libraries.get(key, {}).values()] for key in own},
            "glibc": self.inventory.told["glibc"],
            "cpython": "" if PYTHON in keys else self.image.python.replace(".", ""),
            "version": self.image.listing["version"],
            "variables": whole.variables,
            "user": self.image.found.user(),
        }
        rest = replace(whole.image, sha256=digest(self.image.id, details["apart"]), details=details)
        return replace(whole, packages={**whole.packages, **packages, IMAGE: rest})

    def _package(self, key: Key, captured: dict[str, object]) -> Package:
        listed, record = self.listed[key], self.inventory.records.get(key, {})
        places = record.get("places", ())
        details = {
            **captured,
            "inventory": self.inventory.folder.name,
            "is_private": key in self.image.private or key in self.image.editable,
            "editable": self.image.editable.get(key, ""),
            "developed": record.get("developed", ""),
            "overwrites": any(key in winners for winners in self.inventory.overwriters.values()),
            "overwritten_by": sorted(self.inventory.overwriters.get(key, ())),
            "tags": [] if key in self.image.editable else record.get("tags", []),  # no wheel can be made of a folder
            "cpython": next((match[1] for match in map(_FOR_ONE_PYTHON.search, places) if match), ""),
            "sonames": sorted(self.libraries.get(key, ())),
            "needs": self.inventory.told["needs"].get(key.name, []) if key.manager == "system" else [],
        }
        held = {found for place in places if (found := distribution_at(place)) and found[1]}
        provides = (
            tuple((name, str(version)) for name, version in sorted(held)) if key.manager == "conda" else listed.provides
        )
        own = {
            "sha256": captured["captured"],
            "url": record.get("url", ""),
            "constrains": tuple(record.get("constrains", ())),
        }
        return replace(listed, **own, provides=provides, details=details)


def differing(old: Image, new: Image) -> list[Key]:
    """Of conda's and pip's packages. This also sees files that were edited after their installation."""
    return _differing(_Side(old), _Side(new))


def _differing(old: _Side, new: _Side, system: Sequence[Key] = ()) -> list[Key]:
    keys = sorted(key for key in {*old.listed, *new.listed} if key.manager in ("conda", "pip"))
    return [key for key in (*keys, *system) if old.state(key) != new.state(key)]


def taken_apart(old: Image, new: Image, loaded: Set[Key], progress: Progress) -> tuple[Lock, Lock]:
    """Of the system's packages, only the libraries that were `loaded` are."""
    sides = _Side(old), _Side(new)
    system = [key for key in sorted(loaded) if key.manager == "system" and any(key in s.libraries for s in sides)]
    keys = [key for key in _differing(*sides, system) if all(side.can_move(key) for side in sides)]
    if not all(PYTHON in side.listed for side in sides):  # conda's packages only run in a prefix of conda's
        keys = [key for key in keys if key.manager != "conda"]
    progress.doing(f"Capturing the {len(keys)} package(s) that differ")
    return sides[0].lock(keys), sides[1].lock(keys)
