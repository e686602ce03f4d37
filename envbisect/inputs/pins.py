"""One requirement of conda's or pip's, taken apart."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from envbisect.inputs.spec import EnvironmentSpec, LockedFile
from envbisect.model.cuda_stack import series

MAX_REQUIREMENT = 1000  # characters; parsers recurse on parentheses

NAME = r"\w[\w.-]*"
VERSION = r"[^\W_]+(?:[._+!-][^\W_]+)*_?"
_PLAIN_CONDA = re.compile(rf"(?:.*::)?{NAME}(?:\s*==?\s*|\s+)({VERSION})(?:[=\s]+([\w.+*]+))?", re.ASCII)
_CONDA_FILE = re.compile(rf"\w+://.*/[^/]+/({NAME})-([^/-]+)-([\w.+]+)\.(?:conda|tar\.bz2)", re.ASCII)
_PIP_FILE = re.compile(r"([\w.-]+?)-(\d[^-]*?)(?:-.*\.whl|\.tar\.gz|\.zip)")


@dataclass(frozen=True)
class Pin:
    manager: str
    name: str
    version: str | None  # as it is constrained, without = or ==
    build: str | None
    text: str

    @property
    def is_exact(self) -> bool:
        return bool(self.version and re.fullmatch(VERSION, self.version))


@lru_cache(maxsize=2**14)
def conda_pin(text: str) -> Pin | None:
    """None if it is not a match spec."""
    if len(text) > MAX_REQUIREMENT or not text.isascii() or text.count("(") > 20:
        return None
    try:
        parsed = MatchSpec(text, strict=False)
    except InvalidMatchSpecError:
        return None
    if not parsed.name.normalized:
        return None
    if plain := _PLAIN_CONDA.fullmatch(text):
        return Pin("conda", parsed.name.normalized, plain[1], plain[2], text)
    version = (parsed.version or "*").removeprefix("==")
    return Pin("conda", parsed.name.normalized, None if version == "*" else version, parsed.build, text)


def requirement(text: str) -> Requirement | None:
    """None for a bare path or URL too. The name of a wheel's file would pass for that of a package."""
    try:
        parsed = Requirement(text) if len(text) <= MAX_REQUIREMENT else None
        if parsed and parsed.marker:
            parsed.marker.evaluate({"extra": ""})
    except (InvalidRequirement, KeyError, RecursionError, SyntaxError, ValueError):
        return None
    return None if parsed is None or parsed.name.endswith((".whl", ".tar.gz", ".zip")) else parsed


def markers_of(python: str) -> dict[str, str]:
    return {"python_version": series(python), "python_full_version": python, "implementation_version": python}


def applies(line: str, python: str) -> bool:
    """Whether its marker, if it has one, holds on this machine."""
    marker = parsed.marker if ";" in line and (parsed := requirement(line)) else None
    return marker is None or marker.evaluate({**markers_of(python), "extra": ""})


@lru_cache(maxsize=2**14)
def pip_pin(text: str) -> Pin | None:
    """None for a location that does not tell its package's name."""
    parsed = requirement(text)
    file = _PIP_FILE.fullmatch(file_name((parsed and parsed.url) or text))
    if parsed is None:
        return Pin("pip", canonicalize_name(file[1]), file[2], None, text) if file else None
    limits = list(parsed.specifier)
    version = limits[0].version if len(limits) == 1 and limits[0].operator in ("==", "===") else str(parsed.specifier)
    return Pin("pip", canonicalize_name(parsed.name), version or (file[2] if file and parsed.url else None), None, text)


def is_url_sound(text: str) -> bool:
    try:
        urlsplit(text)
    except ValueError:
        return False
    return True


def local_path(location: str, folder: Path) -> Path | None:
    """None for a remote one."""
    if location.startswith("file:"):
        return Path(url2pathname(urlsplit(location).path))
    return None if "://" in location else folder / os.path.expanduser(location)


def file_name(url: str) -> str:
    return unquote(url.partition("#")[0].rpartition("/")[2])[:255]


def conda_file(url: str, sha256: str = "", md5: str = "", depends: tuple[str, ...] = ()) -> LockedFile | None:
    match = _CONDA_FILE.fullmatch(unquote(url)) if len(url) <= MAX_REQUIREMENT else None
    if match is None or conda_pin(f"{match[1]}={match[2]}={match[3]}") is None:
        return None
    return LockedFile("conda", match[1].lower(), match[2], url, sha256, md5, depends)


def locked_pin(file: LockedFile) -> Pin:
    if file.manager == "pip":
        name = canonicalize_name(file.name)
        text = f"{name} @ {file.url}" if file.url.startswith("git+") else f"{name}=={file.version}"
        return Pin("pip", name, file.version, None, text)
    build = re.sub(r"\.(conda|tar\.bz2)$", "", file_name(file.url)).rpartition("-")[2]
    return Pin("conda", file.name, file.version, build, f"{file.name}={file.version}={build}")


def pins_of(spec: EnvironmentSpec) -> list[Pin]:
    found = (*map(conda_pin, spec.conda), *map(locked_pin, spec.locked), *map(pip_pin, spec.pip + spec.editable))
    return list(dict.fromkeys(filter(None, found)))
