"""A prefix that stands on an installed environment. It links to each file that stays, and holds the captured packages
that take the place of the others. Nothing here writes to the originals."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Any

from envbisect.errors import BadInput
from envbisect.inputs.installed import ask_interpreter
from envbisect.inputs.spec import WrappedFiles
from envbisect.model.cuda_stack import series
from envbisect.model.lock import PYTHON, Base, Key, Lock, Package, digest
from envbisect.probe.inventory import DEVELOPED, SITE, Entry, is_script, read, walk
from envbisect.store import wheels
from envbisect.store.cache import Cache
from envbisect.store.captured import Inventory, capture, files_of, on_this_machine

LIBRARIES = "system"  # the folder in which the loader finds the system libraries that were swapped in

Files = dict[Key, list[str]]


def interpreter_base(python: Path, label: str) -> Base:
    """What is installed there is part of its identity, so a changed interpreter gets new prefixes and samples."""
    installed = [
        (entry.name, entry.lstat().st_mtime_ns)
        for site in ask_interpreter(python, label)["sites"]
        for entry in sorted(Path(site).iterdir())
        if entry.name != "__pycache__"
    ]
    return Base("interpreter", str(python), digest(installed))


def wrap(files: WrappedFiles, label: str) -> Package:
    found = sorted(files.folder.glob(files.pattern))
    if not found:
        raise BadInput(f"{label}: no file matches {files.folder / files.pattern}.", f"Check files: of {files.name}.")
    state = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in found if file.exists()]
    details = {"folder": str(files.folder), "pattern": files.pattern, "into": files.into}
    return Package("system", files.name, files.version, sha256=digest(state, details), details=details)


class Overlay:
    """Real folders all the way down: libraries find their neighbours by paths like ../../nvidia, which must stay
    inside the prefix for a replaced library to be the one that loads."""

    def __init__(self, path: Path, python: str, cache: Cache) -> None:
        self.path, self.cache, self.library = path, cache, f"lib/python{series(python)}"
        self._folders: set[str] = set()

    def link_base(
        self, base: Inventory, without: Set[Key] = frozenset(), executable: Mapping[str, Any] | None = None
    ) -> Files:
        """conda's Python finds its libraries from where its `executable` really lies, so that has to be a copy."""
        staying = {key: places for key, places in base.places.items() if key not in without}
        gone, scripts = base.only_of(without), base.told["scripts"]
        # The cache writes its own marks at the top, and must not do so through a link.
        for place, file, link in (entry for place, entry in base.tree.items() if place not in gone and place[0] != "."):
            if place in scripts and not link:
                self._write_script(place, scripts[place])
            elif link or base.told["is_image"] or not _hard_link(file, self._clear(place)):
                os.symlink(link or file, self._clear(place))
        further = sorted({place.partition("/")[0] for place in base.tree if place.startswith(f"{SITE}-")})
        added = (f"import site; site.addsitedir({str(self.path / self.relative(f'{site}/'))!r})\n" for site in further)
        Path(self._clear(f"{SITE}/zz-envbisect.pth")).write_text("".join(added))
        if executable and PYTHON not in without:
            self.link(executable)
        elif not executable:
            self._make_a_virtualenv(Path(base.told["executable"]))
        return {key: [*map(self.relative, places), *base.names_of(places)] for key, places in staying.items()}

    def _make_a_virtualenv(self, executable: Path) -> None:
        for name in ("python", "python3", Path(self.library).name):
            os.symlink(executable, self._clear(f"bin/{name}"))
        Path(self._clear("pyvenv.cfg")).write_text(
            f"home = {executable.parent}\ninclude-system-site-packages = false\n"
        )
        if not os.path.lexists(self.path / "lib64"):  # Red Hat's Python looks there
            (self.path / "lib64").symlink_to("lib")

    def link(self, details: Mapping[str, Any]) -> list[str]:
        """Of a captured package. Returns the paths that it placed."""
        placed = []
        for place, file, link in files_of(details, self.cache):
            if link:
                os.symlink(link, self._clear(place))
            elif place.startswith("bin/") and is_script(file):
                self._write_script(place, read(file))
            else:
                wheels.link_or_copy(file, self._clear(place))
            placed.append(self.relative(place))
        return placed

    def link_developed(self, base: Inventory, without: Set[Key], incoming: Iterable[Package]) -> None:
        """The projects of `setup.py develop` share one file, so they come and go by their lines in it."""
        gone = {base.records.get(key, {}).get("developed") for key in without}
        added = [folder for package in incoming if (folder := package.details.get("developed"))]
        for number, site in enumerate(base.told["sites"]) if added or any(gone) else ():
            lines = base.told["developed"][number].splitlines()
            kept = [line for line in lines if os.path.normpath(os.path.join(site, line)) not in gone]
            place = f"{SITE}-{number}" if number else SITE
            Path(self._clear(f"{place}/{DEVELOPED}")).write_bytes(os.fsencode("\n".join([*added, *kept, ""])))

    def link_wrapped(self, package: Package) -> list[str]:
        """It takes the place of the files that match its pattern."""
        folder, pattern, into = Path(package.details["folder"]), package.details["pattern"], package.details["into"]
        target = self.path / self.relative(f"{SITE}/{into}")
        if not target.resolve().is_relative_to(self.path.resolve()):
            raise BadInput(f"into: of {package.name} is a link that leaves the environment.", "Name a real folder.")
        for replaced in list(target.glob(pattern)):
            shutil.rmtree(replaced) if replaced.is_dir() and not replaced.is_symlink() else wheels.remove(replaced)
        self._folders.clear()
        entries = _entries(sorted(folder.glob(pattern)), os.path.normpath(f"{SITE}/{into}"))
        return self.link(capture([list(entries)], on_this_machine, self.cache)[0])

    def relative(self, place: str) -> str:
        top, _, rest = place.partition("/")
        if top == SITE or top.startswith(f"{SITE}-"):
            return f"{self.library}{top.removeprefix(SITE)}/{SITE}/{rest}"
        return place

    def _clear(self, place: str) -> str:
        """Its path, with nothing there: writing to a link would reach the original."""
        path = f"{self.path}/{self.relative(place)}"
        if (folder := os.path.dirname(path)) not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        if os.path.lexists(path):
            os.unlink(path)
        return path

    def _write_script(self, place: str, text: str) -> None:
        script = Path(self._clear(place))
        script.write_bytes(os.fsencode("#!/usr/bin/env python\n" + text.partition("\n")[2]))
        script.chmod(0o755)


def _hard_link(file: str, target: str) -> bool:
    """Through a symbolic one, a package that resolves its own path would find the original's neighbours."""
    with suppress(OSError):
        if not os.path.islink(file):
            os.link(file, target)
            return True
    return False


def _entries(sources: Sequence[Path], into: str) -> Iterator[Entry]:
    """A library's other names stay links to it."""
    names = {source.resolve(): source.name for source in sources if not source.is_symlink()}
    for source in sources:
        if source.is_dir():
            for file, link in walk(str(source), str(source.resolve()), set()):
                yield f"{into}/{os.path.relpath(file, source.parent)}", file, link
        else:
            yield f"{into}/{source.name}", str(source), names.get(source.resolve(), "") * source.is_symlink()


def on_an_interpreter(base: Base, path: Path, cache: Cache) -> Overlay:
    about = ask_interpreter(Path(base.reference), "The base")
    overlay = Overlay(path, about["version"], cache)
    overlay.link_base(Inventory.take({**about, "python": base.reference}, cache))
    return overlay


def is_mirrored(lock: Lock) -> bool:
    """Else the installed environment itself is run."""
    return any(key.manager != "system" for key in lock.swapped)


def _overwriters(lock: Lock) -> list[Package]:
    """The captured packages that lie over another's files where they were installed. As there, the later one wins."""
    found = [p for p in map(lock.packages.get, lock.apart) if p and p.details.get("overwrites")]
    return sorted(found, key=lambda package: package.key in lock.swapped)


def on_an_installation(lock: Lock, path: Path, cache: Cache) -> tuple[Files, dict[str, Any]]:
    """Returns each package's files. And the files of the originals that this lock must not load, and where each folder
    of its base has gone."""
    assert lock.image
    details, changed = lock.image.details, lock.swapped
    base, python = Inventory.stored(details["inventory"], cache), changed.get(PYTHON)
    overlay, files, moved = Overlay(path, python.version if python else base.told["version"], cache), Files(), {}
    if is_mirrored(lock):
        files = overlay.link_base(base, changed.keys(), details["executable"])
        for number, site in enumerate(base.told["sites"]):
            moved[site] = str(path / overlay.relative(f"{SITE}-{number}" if number else SITE))
        moved |= {base.told["prefix"]: str(path)} if "bin/python" in base.tree else {}
    incoming = {key: package for key, package in sorted(changed.items()) if package}
    for key, package in incoming.items():  # pip's come after conda's, and go over them
        files[key] = overlay.link(package.details)
    for package in _overwriters(lock) if is_mirrored(lock) else ():
        overlay.link(package.details)
    overlay.link_developed(base, changed.keys(), incoming.values())
    displaced = base.names_of(base.only_of(changed))
    displaced.update(file for key in changed for file in details["libraries"].get(str(key), ()))
    # On this machine, a package that was built in place may lead back into the environment that it came from.
    for name in {package.details["inventory"] for package in changed.values() if package and not lock.container}:
        origin = Inventory.stored(name, cache)
        displaced |= origin.names_of(origin.only_of(lock.apart.keys() - changed.keys()))
    kept = {file for key, own in files.items() if key not in changed for file in own}
    return files, {"displaced": sorted(displaced - kept), "moved": moved}
