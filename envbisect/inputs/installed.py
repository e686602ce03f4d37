"""Environments on this machine: a conda prefix or an earlier revision of it, a virtualenv, an interpreter."""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import Distribution, PathDistribution, distributions
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from envbisect.errors import BadInput, excerpt
from envbisect.inputs.listings import Row, from_rows
from envbisect.inputs.pins import conda_file, pip_pin, requirement
from envbisect.inputs.spec import EnvironmentSpec, LockedFile, Project
from envbisect.inputs.text import Text
from envbisect.model.lock import Key, Package
from envbisect.model.records import exact_spec, spec_name
from envbisect.probe.inventory import egg_links

_QUESTION = """
import json, os, site, sys
print(json.dumps({
    "executable": os.path.realpath(sys.executable),
    "prefix": sys.prefix,
    "version": "%d.%d.%d" % sys.version_info[:3],
    "sites": [path for path in site.getsitepackages() if os.path.isdir(path)],
}))
"""
_HISTORY_LINE = re.compile(r"([+-]?)(?:(.*?)(?:/(?:noarch|(?:linux|osx|win)-\w+))?::)?([\w.-]+)-([^-]+)-([^-]+)")


def is_conda_prefix(path: Path) -> bool:
    return os.path.isdir(path / "conda-meta")


def is_interpreter(path: Path) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", path.name)) and os.path.isfile(path) and os.access(path, os.X_OK)


def named_environment(name: str) -> Path | None:
    """Where conda and mamba would look for it."""
    given = os.environ
    roots = [Path(given[v]) for v in ("MAMBA_ROOT_PREFIX", "CONDA_ROOT") if given.get(v)]
    roots += [Path(given["CONDA_EXE"]).parent.parent] if given.get("CONDA_EXE") else []
    folders = [Path(p) for v in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS") for p in given.get(v, "").split(":") if p]
    home = Path(os.path.expanduser("~/.conda"))
    known = (
        [Path(line) for _, line in Text.read(home / "environments.txt").numbered()]
        if os.path.isfile(home / "environments.txt")
        else []
    )
    places = [folder / name for folder in (*folders, *(root / "envs" for root in roots), home / "envs")]
    found = roots if name == "base" else [*places, *(path for path in known if path.name == name)]
    return next(filter(is_conda_prefix, found), None) if "/" not in name else None


def ask_interpreter(python: Path, label: str) -> Any:
    try:
        command = [os.path.abspath(python), "-E", "-s", "-c", _QUESTION]
        done = subprocess.run(command, cwd="/", input="", capture_output=True, text=True, errors="replace", timeout=60)
        return json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    except (IndexError, ValueError):
        problem = done.stderr
    raise BadInput(
        f"{label}: {python} does not run as a Python:\n{excerpt(problem, 3)}", "Check the interpreter's path."
    )


def read_installed(path: Path, label: str) -> EnvironmentSpec:
    if is_interpreter(path) and is_conda_prefix(path.absolute().parent.parent):
        path = path.absolute().parent.parent
    if is_conda_prefix(path):
        return _read_prefix(path, label)
    python = path if is_interpreter(path) else path / "bin" / "python"
    if not os.path.lexists(python):
        raise BadInput(
            f"{label} is a folder, and neither a conda environment nor a virtualenv.", "Name one of those, or a file."
        )
    about = ask_interpreter(python, label)
    found = [*distributions(path=about["sites"]), *_developed(about["sites"])]
    return from_distributions(label, about["version"], found, is_here=True)


class _Developed(PathDistribution):
    """An editable install of the older kind, told as one of today's."""

    def __init__(self, metadata: str, project: str) -> None:
        super().__init__(Path(metadata))
        self.origin_text = json.dumps({"url": Path(project).as_uri(), "dir_info": {"editable": True}})

    def read_text(self, filename: str | os.PathLike[str]) -> str | None:
        return self.origin_text if filename == "direct_url.json" else super().read_text(filename)


def _developed(sites: Iterable[str | Path]) -> Iterator[Distribution]:
    return (_Developed(info, project) for site in sites for _, info, project in egg_links(os.path.abspath(site)))


def from_distributions(
    label: str, python: str, found: Iterable[Distribution], is_here: bool = False
) -> EnvironmentSpec:
    note = f"{label} is rebuilt on conda-forge's Python {python}, which may be built differently from its own."
    spec = EnvironmentSpec(label, Path.cwd(), "virtualenv", python=python, notes=(note,), is_record=True)
    return with_distributions(spec, found, is_here)


def installed_file(record: Mapping[str, Any]) -> LockedFile | None:
    """Of a record in conda-meta. None if it does not say where its package came from."""
    url = record.get("url") or f"{record.get('channel')}/{record.get('fn')}"
    return conda_file(url, record.get("sha256") or "", record.get("md5") or "", tuple(record.get("depends", ())))


def read_revision(prefix: Path, number: int, label: str) -> EnvironmentSpec:
    """Revisions count from 0, as in 'conda list --revisions'. -1 is the one before the latest."""
    history = Text.read(prefix / "conda-meta" / "history")
    revisions: list[dict[str, tuple[int, Row]]] = []
    for at, line in history.numbered():
        if line.startswith("==>"):
            revisions.append(dict(revisions[-1]) if revisions else {})
        elif revisions and (match := _HISTORY_LINE.fullmatch(line)):
            row = Row(match[3], match[4], match[5], match[2] or "")
            if match[1] != "-":
                revisions[-1][row.name] = (at, row)
            elif row.name in revisions[-1] and revisions[-1][row.name][1][:3] == row[:3]:
                del revisions[-1][row.name]
    index = number if number >= 0 else len(revisions) - 1 + number
    if not 0 <= index < len(revisions):
        raise BadInput(
            f"{label}: that environment has the revisions 0 to {len(revisions) - 1}.", "See 'conda list --revisions'."
        )
    now = _read_prefix(prefix, label)
    notes = (f"{label}: conda keeps no history of pip packages, so they are as they are today.",) if now.pip else ()
    then = from_rows(
        replace(history, label=label), "conda revision", sorted(revisions[index].values()), notes + now.notes
    )
    return replace(then, pip=now.pip, projects=now.projects, variables=now.variables)


def _read_prefix(prefix: Path, label: str) -> EnvironmentSpec:
    files, owned, variables = [], set(), {}
    for path in sorted(prefix.glob("conda-meta/*.json")):
        record = _json(path)
        if (file := installed_file(record)) is None:
            raise BadInput(
                f"{path} does not say where its package came from.", "Give the output of 'conda list' instead."
            )
        files.append(file)
        owned |= {part for name in record.get("files", ()) for part in name.split("/") if part.endswith("-info")}
    if (state := prefix / "conda-meta" / "state").exists():
        variables = {
            str(name): str(value) for name, value in _json(state).get("env_vars", {}).items() if value != "***unset***"
        }
    spec = EnvironmentSpec(label, Path.cwd(), "conda prefix", locked=tuple(files), variables=variables, is_record=True)
    folders = sorted(
        {path.resolve() for path in prefix.glob("lib/python*/site-packages/*-info") if path.name not in owned}
    )
    found = [*map(Distribution.at, folders), *_developed(prefix.glob("lib/python*/site-packages"))]
    return with_distributions(spec, found, is_here=True)


def with_distributions(spec: EnvironmentSpec, found: Iterable[Distribution], is_here: bool = False) -> EnvironmentSpec:
    """`is_here` says that its paths are this machine's, and not an image's."""
    lines: dict[str, tuple[str, str | None]] = {}
    for distribution in found:
        if name := next(iter(distribution.metadata.get_all("Name") or ()), ""):
            lines.setdefault(canonicalize_name(name), _frozen(name, distribution))
    own = {line: Path(url2pathname(urlsplit(url).path)) for line, url in sorted(lines.values()) if url is not None}
    here = {line: folder for line, folder in own.items() if is_here and folder.name and os.path.isdir(folder)}
    notes = (
        f"{spec.label}: left out {line}, an editable install whose folder is not here."
        for line in own
        if line not in here
    )
    pip = tuple(line for line, url in sorted(lines.values()) if url is None)
    projects = tuple(map(Project, here.values()))
    return replace(spec, pip=pip, editable=tuple(own), projects=projects, notes=(*spec.notes, *notes))


def with_packages(spec: EnvironmentSpec, packages: Mapping[Key, Package | None]) -> EnvironmentSpec:
    """With these in place of its own, or without its own. One with no URL is pinned."""
    pip = [line for line in spec.pip if Key("pip", getattr(pip_pin(line), "name", "")) not in packages]
    conda = [text for text in spec.conda if Key("conda", spec_name(text)) not in packages]
    locked = [file for file in spec.locked if (file.manager, file.name) not in packages]
    for package in filter(None, packages.values()):
        if package.manager == "pip":
            pip.append(f"{package.name} @ {package.url}" if package.url else f"{package.name}=={package.version}")
        elif file := conda_file(package.url, "", "", package.depends):
            locked.append(file)
        else:
            conda.append(exact_spec(package))
    return replace(spec, pip=tuple(sorted(pip)), conda=tuple(conda), locked=tuple(locked))


def _frozen(name: str, distribution: Distribution) -> tuple[str, str | None]:
    """The line that pip freeze would print, and the URL of its folder if it is an editable install."""
    try:
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    except ValueError:
        origin = {}
    line = f"{name}=={distribution.version}"
    inner = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if vcs := origin.get("vcs_info"):
        line = f"{name} @ {vcs.get('vcs')}+{origin.get('url')}@{vcs.get('commit_id')}{inner}"
    elif "archive_info" in origin:
        line = f"{name} @ {origin.get('url')}{inner}"
    is_editable = origin.get("dir_info", {}).get("editable")
    return line if requirement(line) else name, str(origin.get("url", "")) if is_editable else None


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError, RecursionError):
        raise BadInput(f"{path} is damaged.", "Give the output of 'conda list' instead.") from None
