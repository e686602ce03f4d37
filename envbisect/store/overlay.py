"""A prefix on top of an existing interpreter, and folders of files wrapped as packages. Both are trees of symbolic
links, so the originals are never written to."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envbisect.errors import BadInput
from envbisect.inputs.installed import ask_interpreter
from envbisect.inputs.spec import WrappedFiles
from envbisect.model.lock import Base, Package, digest
from envbisect.store import wheels

_PYTHON_SCRIPT = re.compile(rb"#!/\S*/python[\d.]*\s")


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


def link_interpreter(base: Base, prefix: Path) -> None:
    """Real folders all the way down: libraries find their neighbours by paths like ../../nvidia, which must stay
    inside the prefix for a replaced library to be the one that loads."""
    about = ask_interpreter(Path(base.reference), "The base")
    executable, library = Path(about["executable"]), f"python{about['version'].rpartition('.')[0]}"
    (prefix / "bin").mkdir(exist_ok=True)
    for name in ("python", "python3"):
        (prefix / "bin" / name).symlink_to(executable)
    _copy_scripts(Path(about["prefix"], "bin"), prefix)
    (prefix / "pyvenv.cfg").write_text(f"home = {executable.parent}\ninclude-system-site-packages = false\n")
    site = prefix / "lib" / library / "site-packages"
    site.mkdir(parents=True)
    for source in about["sites"]:
        for file, link in _pairs(Path(source), site):
            if not os.path.lexists(link):
                os.symlink(file, link)
    if Path(about["prefix"], "conda-meta").is_dir():  # whose packages keep their libraries there
        for shared in Path(about["prefix"], "lib").iterdir():
            if shared.name != library:
                (prefix / "lib" / shared.name).symlink_to(shared)


def link_wrapped(package: Package, prefix: Path) -> list[str]:
    """Replaces the files that match its pattern. Returns the links, relative to the prefix, and their targets, which
    is how a process's memory map names them."""
    folder, pattern = Path(package.details["folder"]), package.details["pattern"]
    site = next(prefix.glob("lib/python*/site-packages"), prefix / "lib")
    target = site / package.details["into"]
    if not target.resolve().is_relative_to(prefix.resolve()):
        raise BadInput(f"into: of {package.name} is a link that leaves the environment.", "Name a real folder.")
    target.mkdir(parents=True, exist_ok=True)
    for replaced in list(target.glob(pattern)):
        if replaced.is_dir() and not replaced.is_symlink():
            shutil.rmtree(replaced)
        else:
            wheels.remove(replaced)
    owned = []
    for source in sorted(folder.glob(pattern)):
        for file, link in _pairs(source, target / source.name):
            os.symlink(file, link)
            owned += [os.path.relpath(link, prefix), os.path.realpath(file)]
    return owned


def _pairs(source: Path, target: Path, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Each file at or under `source`, and its place under `target`, whose folders are made on the way. A link to a
    folder becomes a folder too, or a change under it would reach the original."""
    if not source.is_dir():
        yield str(source), str(target)
    elif (real := os.path.realpath(source)) not in above:
        target.mkdir(exist_ok=True)
        for entry in list(os.scandir(source)):
            if entry.is_dir():
                yield from _pairs(source / entry.name, target / entry.name, (*above, real))
            else:
                yield entry.path, f"{target}/{entry.name}"


def _copy_scripts(folder: Path, prefix: Path) -> None:
    """Such as torchrun, which would otherwise start the original interpreter."""
    for script in folder.iterdir():
        with suppress(OSError), script.open("rb") as file:
            if _PYTHON_SCRIPT.match(file.readline(4096)) and not os.path.lexists(copy := prefix / "bin" / script.name):
                copy.write_bytes(b"#!/usr/bin/env python\n" + file.read())
                copy.chmod(0o755)
