"""A repository's commits, and how a lock holds one: as a package of the manager "source", on top of a release."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from envbisect.model.lock import Key, Package

How = Literal["overlay", "build"]

# Rough seconds on one core, for those that a compiler is given.
SECONDS_TO_COMPILE = {
    **dict.fromkeys((".c", ".rs"), 1.5),
    **dict.fromkeys((".f", ".f90"), 0.3),
    **dict.fromkeys((".cc", ".cpp", ".cxx"), 8.0),
    ".pyx": 20.0,
    ".cu": 30.0,
}
_INCLUDED = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".pxd", ".pxi", ".pyf", ".in", ".src", ".tp", ".s")
_OF_A_BUILD = ("setup.py", "setup.cfg", "pyproject.toml", "meson.build", "CMakeLists.txt", "Cargo.toml", "Cargo.lock")


@dataclass(frozen=True)
class Commit:
    sha: str
    parents: tuple[str, ...]
    subject: str
    author: str
    date: str  # on which it was committed, as in ISO 8601
    body: str = ""
    # What it changes against the commit before it in a row: each path with its two blobs, empty where it has none.
    files: Mapping[str, tuple[str, str]] = field(default_factory=dict, compare=False)


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def is_compiled(path: str) -> bool:
    return suffix_of(path) in SECONDS_TO_COMPILE or suffix_of(path) in _INCLUDED


def steers_a_build(path: str) -> bool:
    """Then other files than itself may come out differently."""
    return suffix_of(path) in _INCLUDED or PurePosixPath(path).name in _OF_A_BUILD


def release_under(source: Package) -> Key:
    return Key(*source.details["release"])
