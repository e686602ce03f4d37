"""Builds a lock into a prefix, hard-linked from the shared package cache."""

import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbisect import strays
from envbisect.errors import RunError, Unavailable, excerpt
from envbisect.model.commits import release_under
from envbisect.model.lock import PYTHON, Base, Key, Lock, Package
from envbisect.model.records import spec_name
from envbisect.store import overlay, wheels
from envbisect.store.bytecode import install_bytecode
from envbisect.store.cache import Cache
from envbisect.store.commit_builds import built_wheel
from envbisect.store.distributions import distribution_at
from envbisect.store.linking import link, unpacked
from envbisect.store.repository import Repository

OWNERS_FILE = ".owners.json"
_CONTESTED_FILE = ".contested.json"
_SWAP_FILE = ".swap.json"
OWN_PREFIX = "${PREFIX}"  # in a variable of an installed environment
LONGEST_PATH = 255
CONCURRENT_WHEELS = 4
_EDITABLE_BYTES = 2**20


@dataclass(frozen=True)
class Prefix:
    path: Path

    @property
    def python(self) -> Path:
        return self.path / "bin" / "python"

    @cached_property
    def owners(self) -> dict[str, Key]:
        """The package that each file came from, by its path inside the prefix."""
        return _read_owners(self.path)

    @property
    def variables(self) -> dict[str, str]:
        """That its packages set."""
        files = sorted((self.path / "etc" / "conda" / "env_vars.d").glob("*.json"))
        return {name: str(value) for file in files for name, value in json.loads(file.read_text()).items()}

    @property
    def folder(self) -> Path | None:
        """That a container has to see."""
        return self.path

    @property
    def libraries(self) -> str:
        """The folder of the system libraries that were swapped in, if any were."""
        return ""

    @cached_property
    def displaced(self) -> set[str]:
        """Files that are still within reach, although the lock has others in their place."""
        return set()

    @property
    def is_the_users(self) -> bool:
        """Then nothing may be written into it."""
        return False

    def relocated(self, value: str) -> str:
        """A variable's paths into an installed environment, as they are here."""
        return value

    def holds(self, file: str) -> bool:
        return file.startswith(f"{self.path}/") or self.owner(file) is not None

    def owner(self, file: str) -> Key | None:
        return self.owners.get(file.removeprefix(f"{self.path}/"))


@dataclass(frozen=True)
class ImagePrefix(Prefix):
    """An installed environment, in an image or on this machine, with whatever the lock swaps in."""

    image: Package
    listing: Path  # the folder in which the cache has its list of files
    built: Path | None = None

    @property
    def python(self) -> Path:
        return super().python if self.path == self.built else Path(self.image.details["python"])

    @cached_property
    def owners(self) -> dict[str, Key]:
        own = _read_owners(self.listing)
        if self.path == self.built:
            own = {path: key for path, key in own.items() if key.manager == "system"}
        return own | (_read_owners(self.built) if self.built else {})

    @property
    def variables(self) -> dict[str, str]:
        return dict(self.image.details["environment"])

    @property
    def folder(self) -> Path | None:
        return self.built

    @property
    def libraries(self) -> str:
        return str(self.built / overlay.LIBRARIES) if self.built and (self.built / overlay.LIBRARIES).is_dir() else ""

    @cached_property
    def displaced(self) -> set[str]:
        return set(self._swap.get("displaced", ()))

    @cached_property
    def _swap(self) -> dict[str, Any]:
        return dict(json.loads((self.built / _SWAP_FILE).read_text())) if self.built else {}

    @property
    def is_the_users(self) -> bool:
        return not (self.built or self.image.details["location"])

    def relocated(self, value: str) -> str:
        def moved(part: str) -> str:
            folders = (
                (old, new) for old, new in self._swap.get("moved", {}).items() if f"{part}/".startswith(f"{old}/")
            )
            return next((new + part.removeprefix(old) for old, new in folders), part)

        return ":".join(map(moved, value.replace(OWN_PREFIX, self.image.details["prefix"]).split(":")))

    def holds(self, file: str) -> bool:
        if owner := self.owner(file):
            return owner.manager != "system"
        return file.startswith((f"{self.path}/", f"{self.image.details['prefix']}/"))

    def owner(self, file: str) -> Key | None:
        return super().owner(file) or self.owners.get(file.removeprefix(f"{self.built}/"))


def _read_owners(folder: Path) -> dict[str, Key]:
    listed = json.loads((folder / OWNERS_FILE).read_text())
    return {path: Key(manager, name) for manager, name, paths in listed for path in paths}


def _installed_part(lock: Lock) -> Lock:
    installed = lock.without(package.key for package in lock.managed_by("variable"))
    return replace(installed, base=Base()) if lock.base.kind == "image" else installed


def prefix_folder(lock: Lock, cache: Cache) -> Path:
    return cache.root / "envs" / _installed_part(lock).id


def is_built(lock: Lock, cache: Cache) -> bool:
    return bool(lock.image) or cache.has("envs", _installed_part(lock).id)


def contested(lock: Lock, cache: Cache) -> dict[tuple[str, str], str]:
    """Of a built lock: a module that two packages have with other code, by the one that got it and the other."""
    file = prefix_folder(lock, cache) / _CONTESTED_FILE
    listed = json.loads(file.read_text()) if file.exists() else ()
    return {(winner, loser): module for module, winner, loser in listed}


def downloads(lock: Lock, cache: Cache) -> dict[str, int]:
    """The bytes of each package that is not in the cache yet, by package id. Some indexes tell no size."""
    if lock.image:
        return {}
    missing = [p for p in lock.managed_by("conda") if not unpacked(p, cache).exists()]
    missing += [p for p in lock.managed_by("pip") if not wheels.is_unpacked(p, lock.packages[PYTHON].version, cache)]
    return {package.id: package.size for package in missing}


def build_prefix(lock: Lock, cache: Cache) -> Prefix:
    """Locks that differ only in variables share a prefix."""
    if image := lock.image:
        return _installed_prefix(lock, image, cache)
    require_downloaded(lock, cache)
    if len(os.fsencode(cache.root / "envs" / lock.id)) > LONGEST_PATH:
        raise Unavailable(
            f"The path of the cache is too long: conda's packages leave {LONGEST_PATH} bytes for an environment's.",
            "Set ENVBISECT_CACHE to a shorter path.",
        )
    return Prefix(cache.entry("envs", _installed_part(lock).id, lambda path: _Builder(lock, path, cache).build()))


def _installed_prefix(lock: Lock, image: Package, cache: Cache) -> ImagePrefix:
    def fill(path: Path) -> None:
        files, swap = overlay.on_an_installation(lock, path, cache)
        (path / OWNERS_FILE).write_text(json.dumps([[*key, own] for key, own in files.items()]))
        (path / _SWAP_FILE).write_text(json.dumps(swap))

    is_mirrored, listing = overlay.is_mirrored(lock), cache.root / "images" / image.details.get("listing", image.sha256)
    built = cache.entry("envs", _installed_part(lock).id, fill) if lock.swapped else None
    return ImagePrefix(built if built and is_mirrored else Path(image.details["prefix"]), image, listing, built)


def require_downloaded(lock: Lock, cache: Cache) -> None:
    wanted = downloads(lock, cache) if cache.offline and not is_built(lock, cache) else {}
    if missing := [p.name for p in lock.packages.values() if p.id in wanted and not p.url.startswith("file:")]:
        raise RunError(
            f"With --offline, these cannot be downloaded: {', '.join(missing[:8])}.", "Run it once with the network."
        )


def build_interpreter(lock: Lock, cache: Cache) -> Path:
    """The lock's Python with only the libraries that it needs to run."""
    needed: set[Key] = set()
    todo = [PYTHON]
    while todo:
        key = todo.pop()
        if key in lock.packages and key not in needed and key.name != "pip":
            needed.add(key)
            todo += (Key("conda", spec_name(spec)) for spec in lock.packages[key].depends)
    return build_prefix(lock.without(lock.packages.keys() - needed), cache).python


class _Builder:
    def __init__(self, lock: Lock, path: Path, cache: Cache) -> None:
        self.lock, self.path, self.cache = lock, path, cache
        self.owners: dict[str, Package] = {}
        self.private: set[str] = set()  # files whose content may differ between prefixes
        self.contested: list[tuple[str, ...]] = []

    def build(self) -> None:
        if self.lock.base.kind == "interpreter":
            over = overlay.on_an_interpreter(self.lock.base, self.path, self.cache)
        else:
            self._link_conda()
            over = overlay.Overlay(self.path, getattr(self.lock.packages.get(PYTHON), "version", ""), self.cache)
        for package in self.lock.managed_by("conda"):
            self._run_post_link(package)
        with ThreadPoolExecutor(CONCURRENT_WHEELS) as pool:
            entries = list(pool.map(self._unpack, pip := self.lock.managed_by("pip")))
        for package, entry in zip(pip, entries, strict=True):
            self._link_wheel(package, entry)
        for package in self.lock.managed_by("system"):
            linked = over.link_wrapped(package)
            self.owners.update(dict.fromkeys(linked, package))
            self.private.update(linked)
        if python := self.lock.packages.get(PYTHON):
            shared = {p: [path for path in own if path not in self.private] for p, own in self._by_owner().items()}
            install_bytecode(self.path, python, shared, self.cache)
            for source in self.lock.managed_by("source"):  # last, so that the release's bytecode is shared
                install_bytecode(self.path, python, {source: self._put_commit(source)}, self.cache)
        (self.path / _CONTESTED_FILE).write_text(json.dumps(self.contested))
        (self.path / OWNERS_FILE).write_text(json.dumps([[*p.key, own] for p, own in self._by_owner().items()]))

    def _by_owner(self) -> dict[Package, list[str]]:
        files: dict[str, list[str]] = {package.id: [] for package in self.lock.packages.values()}
        for path, package in self.owners.items():
            files[package.id].append(path)
        return {package: files[package.id] for package in self.lock.packages.values()}

    def _put_commit(self, source: Package) -> list[str]:
        """Returns the files that it has placed. They count as the release's own."""
        release = self.lock.packages[release_under(source)]
        if source.build == "overlay":
            blobs, repository = source.details["files"], Repository(source.details["clone"], source.url, self.cache)
            contents = repository.contents(filter(None, blobs.values()))
            self._remove(list(blobs))
            for path in (placed := [path for path in blobs if blobs[path]]):
                (self.path / path).parent.mkdir(parents=True, exist_ok=True)
                (self.path / path).write_bytes(contents[blobs[path]])
        else:
            wheel = built_wheel(source, build_interpreter(self.lock, self.cache), self.cache)
            entry = self._unpack(wheel)
            self._remove([path for path in self._files_of(release) if "/site-packages/" in path])
            wheels.link(entry, self.path, sources := wheels.files(entry))
            placed = list(sources)
        self.owners.update(dict.fromkeys(placed, release))
        return placed

    def _link_conda(self) -> None:
        packages = self.lock.managed_by("conda")
        link(packages, self.path, self.cache)
        for package in packages:
            record = json.loads((self.path / "conda-meta" / f"{unpacked(package, self.cache).name}.json").read_text())
            self._note_files(package, record["paths_data"]["paths"])

    def _note_files(self, package: Package, entries: Iterable[dict[str, Any]]) -> None:
        for entry in entries:
            self.owners[entry["_path"]] = package
            if entry.get("prefix_placeholder"):
                self.private.add(entry["_path"])

    def _files_of(self, package: Package) -> list[str]:
        return [path for path, owner in self.owners.items() if owner is package]

    def _run_post_link(self, package: Package) -> None:
        script = self.path / "bin" / f".{package.name}-post-link.sh"
        if not script.exists():
            return
        # Scripts edit their package's configuration in place, which must not reach the cache.
        for relative in self._files_of(package):
            file = self.path / relative
            if file.is_file() and not file.is_symlink() and file.stat().st_size < _EDITABLE_BYTES:
                os.replace(shutil.copy2(file, f"{file}.private"), file)
                self.private.add(relative)
        environment = {
            "PATH": f"{self.path}/bin:{os.defpath}",
            "HOME": str(Path.home()),
            "PREFIX": str(self.path),
            "CONDA_PREFIX": str(self.path),
            "PKG_NAME": package.name,
            "PKG_VERSION": package.version,
            "PKG_BUILDNUM": str(package.details["build_number"]),
        }
        done = strays.run(["bash", script], environment)
        if done.returncode:
            raise RunError(
                f"The post-link script of {package.name} {package.version} failed:\n{excerpt(done.stderr)}",
                "Check that the environment installs with conda, or pin another build of that package.",
            )

    def _unpack(self, wheel: Package) -> Path:
        return wheels.unpack(wheel, self.path / "bin" / "python", self.lock.packages[PYTHON].version, self.cache)

    def _link_wheel(self, wheel: Package, entry: Path) -> None:
        for package in self.lock.managed_by("conda"):
            if wheel.name in dict(package.provides):
                self._uninstall(package, wheel.name)
        sources = wheels.files(entry)
        for path in sorted(sources.keys() & self.owners.keys()):
            other, module = self.owners[path], path.partition("/site-packages/")[2]
            if not module.endswith((".py", ".so")) or filecmp.cmp(sources[path], self.path / path, shallow=False):
                continue
            # Installers keep no order. A package that writes into a module of another's name means to replace it.
            if other.manager == "pip" and canonicalize_name(re.split(r"[/.]", module)[0]) == wheel.name:
                del sources[path]
            self.contested.append(
                (module, *((wheel.name, other.name) if path in sources else (other.name, wheel.name)))
            )
        wheels.link(entry, self.path, sources)
        self.owners.update(dict.fromkeys(sources, wheel))

    def _uninstall(self, package: Package, distribution: str) -> None:
        """Takes a conda package's Python files away, as pip does before it installs another version."""
        paths = [path for path in self._files_of(package) if "/site-packages/" in path]
        if len(package.provides) > 1:
            paths = self._recorded_files(paths, distribution)
        self._remove(paths)

    def _remove(self, paths: list[str]) -> None:
        for path in paths:
            wheels.remove(self.path / path)
            self.owners.pop(path, None)
        # An empty folder would still import, as a namespace package.
        folders = {parent for path in paths for parent in Path(path).parents if "site-packages" in parent.parts[:-1]}
        for folder in sorted(folders, reverse=True):
            for empty in (self.path / folder / "__pycache__", self.path / folder):
                with suppress(OSError):
                    empty.rmdir()

    def _recorded_files(self, paths: list[str], distribution: str) -> list[str]:
        """Of a conda package that holds several distributions, the files of one."""
        own = {path for path in paths if (found := distribution_at(path)) and found[0] == distribution}
        for record in [path for path in own if path.endswith("/RECORD")]:
            site = Path(record).parent.parent
            own.update(str(site / line.split(",")[0]) for line in (self.path / record).read_text().splitlines())
        return [path for path in paths if path in own]
