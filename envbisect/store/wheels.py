"""Unpacks each wheel once into the cache, and links it into prefixes from there."""

import csv
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import PackageMetadata, PathDistribution
from pathlib import Path

from envbisect.errors import RunError, excerpt
from envbisect.model.lock import PYTHON, Lock, Package, digest
from envbisect.store import projects
from envbisect.store.cache import Cache
from envbisect.store.settings import with_login
from envbisect.store.uv import INDEXES_AS_FOR_PIP, UvFailed, run_uv
from envbisect.view.files import files_in


def unpack(package: Package, python: Path, python_version: str, cache: Cache, options: Sequence[str] = ()) -> Path:
    """The package's files, laid out as in a prefix. A source archive is built into a wheel first, with the tools
    that the indexes of `options` have."""

    def fill(folder: Path) -> None:
        (folder / "python").write_text(str(python))
        if "project" in package.details:
            projects.install(package, python, python_version, folder, cache, options)
            return
        pinned = f"{package.name} @ {with_login(package.url)}" + (
            f" --hash=sha256:{package.sha256}" if package.sha256 else ""
        )
        arguments = ["--no-deps", "--python", str(python), "--prefix", str(folder / "files"), "-r", "-"]
        try:
            run_uv(cache, "pip", "install", *arguments, *INDEXES_AS_FOR_PIP, stdin="\n".join([*options, pinned]))
        except UvFailed as error:
            raise RunError(
                f"pip package {package.name} {package.version} cannot be installed:\n{excerpt(str(error))}",
                "Pin a version that has a wheel for this Python, or take the package from conda.",
            ) from None

    return cache.entry("wheels", _entry_name(package, python_version), fill)


def is_unpacked(package: Package, python_version: str, cache: Cache) -> bool:
    return cache.has("wheels", _entry_name(package, python_version))


def _entry_name(package: Package, python_version: str) -> str:
    return digest(package.sha256 if "project" in package.details else package.id, python_version.split(".")[:2])


def built_in_place(lock: Lock, cache: Cache) -> Iterator[tuple[str, str]]:
    """Each path that the build of one of its projects has written to, with the file."""
    for key, folder in lock.projects.items():
        name = _entry_name(lock.packages[key], lock.contents.packages[PYTHON].version)
        top = str(cache.root / "wheels" / name / projects.IN_PLACE)
        yield from ((os.path.realpath(folder) + file.removeprefix(top), file) for file in files_in(top))


def metadata(package: Package, python_version: str, cache: Cache) -> PackageMetadata:
    if not is_unpacked(package, python_version, cache):
        raise FileNotFoundError(package.name)
    return distribution(cache.folder("wheels") / _entry_name(package, python_version)).metadata


def distribution(unpacked: Path) -> PathDistribution:
    return PathDistribution(next((unpacked / "files").glob("lib/*/site-packages/*.dist-info")))


def files(unpacked: Path) -> dict[str, str]:
    """By their paths in a prefix. As text: pathlib would take longer than the linking."""
    installed, top = distribution(unpacked), f"{unpacked}/files/"
    site, rows = str(installed.locate_file("")), csv.reader((installed.read_text("RECORD") or "").splitlines())
    paths = (os.path.normpath(os.path.join(site, row[0])) for row in rows if row)
    return {path.removeprefix(top): path for path in paths if path.startswith(top) and os.path.isfile(path)}


def link(unpacked: Path, prefix: Path, sources: Mapping[str, str]) -> None:
    """`sources` are some of its `files`."""
    unpacked_with = (unpacked / "python").read_bytes()
    for folder in {os.path.dirname(relative) for relative in sources}:
        os.makedirs(f"{prefix}/{folder}", exist_ok=True)
    for relative, source in sources.items():
        if os.path.lexists(target := f"{prefix}/{relative}"):
            remove(Path(target))
        if relative.startswith("bin/") and unpacked_with in (script := Path(source).read_bytes()):
            Path(target).write_bytes(script.replace(unpacked_with, os.fsencode(prefix / "bin" / "python")))
            shutil.copymode(source, target)
        else:
            link_or_copy(source, target)


def remove(path: Path) -> None:
    """Unlinks a file and its bytecode. Writing over it instead would reach the cache through the hard link."""
    if os.path.lexists(path):
        path.unlink()
        if path.suffix == ".py":
            for compiled in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
                compiled.unlink()


def link_or_copy(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        os.unlink(target)
        link_or_copy(source, target)
    except OSError:
        shutil.copy2(source, target)
