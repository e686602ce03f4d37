"""The locks of Python projects: pylock.toml, uv.lock and Pipfile.lock.

Each holds several platforms and Pythons, so it becomes exact pins with markers, and the hashes of their files.
"""

import json
import os
import subprocess
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envbisect.errors import BadInput, excerpt
from envbisect.inputs.choice import Choice
from envbisect.inputs.manifests import (
    Table,
    declared_in,
    default_groups,
    index_options,
    manifest_beside,
    pyproject_beside,
    table_at,
    versions_in,
    with_projects,
    with_python,
)
from envbisect.inputs.pins import markers_of, requirement
from envbisect.inputs.spec import Declared, EnvironmentSpec, LockedRelease, OnDisk, Project
from envbisect.inputs.text import Text

PYTHONS = [f"3.{minor}" for minor in range(6, 20)]
PIPFILE_TABLES = {"default": "packages", "develop": "dev-packages"}  # by the lock's names; others are the same
_PUBLIC_INDEXES = ("pypi.org", "pypi.python.org")
_NO_HASH = "0" * 64


@dataclass(frozen=True)
class Entry:
    name: str
    version: str = ""
    marker: str = ""
    index: str = ""
    hashes: Sequence[str] = ()
    url: str = ""  # of a repository or an archive, instead of an index
    folder: str = ""
    shelves: Sequence[str] = ()  # the folders of this machine in which its files lie, instead of an index


def read_pylock(text: Text, document: Table, choice: Choice) -> EnvironmentSpec:
    if not document["lock-version"].startswith("1."):
        raise BadInput(f"{text.label} has a lock-version after 1.", "Upgrade envbisect, or give 'pip freeze' instead.")
    extras, usual = set(document.get("extras", ())), document.get("default-groups", ())
    taken, notes = choice.among(text.label, {*extras, *document.get("dependency-groups", ()), *usual}, usual)
    chosen = {"extras": frozenset(taken & extras), "dependency_groups": frozenset(taken - extras)}

    def entry(package: Table) -> Entry | None:
        marker = package.get("marker", "")
        if "extras" in marker or "dependency_groups" in marker:
            marker = marker_for(lambda python: Marker(marker).evaluate({**facts(python), **chosen}, "lock_file"))
        if marker is None:
            return None
        files = [*package.get("wheels", ()), *filter(None, [package.get("sdist")])]
        hashes = (file.get("hashes", {}).get("sha256", _NO_HASH) for file in (*files, package.get("archive", {})))
        found = Entry(
            package["name"],
            package.get("version", ""),
            marker,
            package.get("index", ""),
            [digest for digest in hashes if digest != _NO_HASH],
        )
        if vcs := package.get("vcs"):
            return replace(found, url=vcs_url(vcs["type"], vcs["url"], vcs["commit-id"], vcs.get("subdirectory")))
        # A lone file with no index may be on none.
        lone = files[0] if len(files) == 1 and _is_apart(package, files[0]) else None
        if archive := package.get("archive", lone):
            return replace(found, url=archive.get("url") or (text.folder / archive["path"]).as_uri())
        if paths := [path for file in files if (path := _path_of(file))]:
            return replace(found, index="", shelves=[os.path.normpath((text.folder / path).parent) for path in paths])
        return replace(found, folder=package.get("directory", {}).get("path", ""))

    entries = list(filter(None, map(entry, document.get("packages", ()))))
    return locked_spec(text, "pylock.toml", entries, document.get("requires-python", ""), notes)


def read_uv_lock(text: Text, document: Table, choice: Choice) -> EnvironmentSpec:
    """uv reads it. Of the project it needs only the names, which the lock has."""
    packages = document.get("package", ())
    members = {
        package["source"].get("editable") or package["source"]["virtual"]: package
        for package in packages
        if {"editable", "virtual"} & package["source"].keys()
    }
    root, manifest = members.get(".", {}), document.get("manifest", {})
    extras, groups = (
        root.get("optional-dependencies", {}),
        root.get("dev-dependencies", {}) or manifest.get("dependency-groups", {}),
    )
    taken, notes = choice.among(text.label, {*extras, *groups}, default_groups(pyproject_beside(text), groups))
    # An extra that shares its name with a default group is not taken with it.
    named = set(map(canonicalize_name, choice.names))
    arguments = [f"--group={name}" for name in sorted(taken & groups.keys())]
    arguments += [f"--extra={name}" for name in sorted(extras) if canonicalize_name(name) in named]
    project = {"name": root.get("name"), "version": "0"}
    tables = {"project": project, "project.optional-dependencies": {name: [] for name in extras}} if root else {}
    tables |= {"dependency-groups": {name: [] for name in groups}, "tool.uv.workspace": {}}
    stub = "".join("\n".join([f"[{title}]", *_assignments(table), ""]) for title, table in tables.items())
    lock = "".join(f"{line}\n" for line in _assignments(_self_contained(document, text.folder)))
    if members:
        files, arguments = {"uv.lock": lock, "pyproject.toml": stub}, [*arguments, "--no-default-groups"]
        arguments += [] if root else ["--all-packages"]
    else:
        files, arguments = {"a.py.lock": lock, "a.py": "# /// script\n# dependencies = []\n# ///\n"}, ["--script=a.py"]
    exported, versions = _exported(text, files, arguments), {p["name"]: p.get("version", "") for p in packages}
    for package in (package for package in exported.get("packages", ()) if "directory" in package):
        package["version"] = versions[package["name"]]  # which the export leaves out
    spec = _with_flat_indexes(read_pylock(text, exported, Choice()), pyproject_beside(text))
    is_virtual = "virtual" in root.get("source", ()) and (text.folder / "pyproject.toml").is_file()
    own = [Project(text.folder, is_package=False)] * is_virtual
    spec = replace(spec, format="uv.lock", notes=notes + spec.notes, projects=(*own, *spec.projects))
    return replace(spec, declared=declared_in(pyproject_beside(text)))


def read_pipfile_lock(text: Text, choice: Choice) -> EnvironmentSpec:
    document = json.JSONDecoder().raw_decode("\n".join(text.lines[text.find(r"\{")[0] - 1 :]).lstrip())[0]
    meta = document.pop("_meta")
    indexes = {source.get("name"): source.get("url", "") for source in meta.get("sources", ())}
    taken, notes = choice.among(text.label, [name for name in document if document[name]], ["default", "develop"])
    entries = {}
    for group in sorted(taken, key="default".__eq__):  # which wins, as with pipenv
        for name, package in document[group].items():
            place = package.get("file") or package.get("path", "")
            is_archive = "://" in place or place.endswith((".whl", ".gz", ".zip"))
            url = (place if "://" in place else (text.folder / place).as_uri()) if is_archive else ""
            entries[canonicalize_name(name)] = Entry(
                name,
                package.get("version", "").lstrip("="),
                package.get("markers", ""),
                indexes.get(package.get("index")) or next(iter(indexes.values()), ""),
                package.get("hashes", ()),
                vcs_url("git", package["git"], package["ref"], package.get("subdirectory"))
                if "git" in package
                else url,
                "" if is_archive else place,
            )
    requires = meta.get("requires", {})
    python = requires.get("python_full_version") or requires.get("python_version")
    spec = locked_spec(text, "Pipfile.lock", list(entries.values()), f"=={python}.*" if python else "", notes)
    return replace(spec, declared=tuple(_declared_in_pipfile(manifest_beside(text, "Pipfile"), taken)))


def _declared_in_pipfile(pipfile: Table, categories: Iterable[str]) -> Iterator[Declared]:
    for category in sorted(categories):
        for name, entry in table_at(pipfile, [PIPFILE_TABLES.get(category, category)]).items():
            marker = entry.get("markers") if isinstance(entry, dict) else None
            line = f"{name}{versions_in(entry)}" + (f" ; {marker}" if marker else "")
            yield from [Declared(line)] if requirement(line) else []


def locked_spec(
    text: Text, form: str, entries: Sequence[Entry], python: str, notes: tuple[str, ...]
) -> EnvironmentSpec:
    lines = []
    for entry in (entry for entry in entries if not entry.folder):
        lines.append(f"{entry.name} @ {entry.url}" if entry.url else f"{entry.name}=={entry.version}")
        lines[-1] += f" ; {entry.marker}" if entry.marker else ""
        if requirement(lines[-1]) is None:
            raise ValueError(f"the entry of {entry.name} cannot be read")
    released = [entry for entry in entries if not (entry.url or entry.folder)]
    indexes = [index for index, _ in Counter(entry.index for entry in released).most_common()]
    releases = (
        LockedRelease(
            canonicalize_name(entry.name),
            entry.version,
            tuple(digest.removeprefix("sha256:") for digest in entry.hashes),
            entry.index != indexes[0] and urlsplit(entry.index).hostname not in (None, *_PUBLIC_INDEXES),
            bool(entry.shelves),
        )
        for entry in released
    )
    spec = EnvironmentSpec(
        text.label,
        text.folder,
        form,
        pip=tuple(dict.fromkeys(lines)),
        pip_options=tuple(
            f"--extra-index-url {index}" if "://" in index else f"--find-links {index}"
            for index in dict.fromkeys([*indexes, *(shelf for entry in released for shelf in entry.shelves)])
            if index and urlsplit(index).hostname not in _PUBLIC_INDEXES
        ),
        notes=notes,
        is_record=True,
        releases=tuple(releases),
        on_disk=tuple(filter(None, map(_archive, entries))),
    )
    spec = with_python(spec, text, str(SpecifierSet(python)))
    return with_projects(spec, {entry.folder: entry.version for entry in entries if entry.folder})


def _archive(entry: Entry) -> OnDisk | None:
    path = _path_of({"url": entry.url})
    return OnDisk(Path(os.path.abspath(path)), " ".join(entry.hashes).replace("sha256:", "")) if path else None


def _path_of(file: Table) -> str:
    """Empty unless it lies on this machine."""
    url = urlsplit(file.get("url", ""))
    return str(file.get("path") or (url2pathname(url.path) if url.scheme == "file" else ""))


def _is_apart(package: Table, file: Table) -> bool:
    return "index" not in package and urlsplit(file.get("url", "")).hostname != "files.pythonhosted.org"


def _with_flat_indexes(spec: EnvironmentSpec, manifest: Table) -> EnvironmentSpec:
    """uv's lock does not tell a page of links from an index, or say that there was no index. Its project does."""
    own = [line.rstrip("/") for line in index_options(manifest.get("tool", {}).get("uv", {}))]
    as_flat = {line: line.replace("--extra-index-url", "--find-links", 1) for line in spec.pip_options}
    options = [flat if flat.rstrip("/") in own else line for line, flat in as_flat.items()]
    return replace(spec, pip_options=(*options, *(line for line in own if line == "--no-index")))


def facts(minor: str) -> dict[str, Any]:
    return markers_of(f"{minor}.99")


def marker_for(holds: Callable[[str], bool], pythons: Iterable[str] = PYTHONS) -> str | None:
    """That says on which Pythons something holds on this machine. None if on none."""
    found = {python: holds(python) for python in pythons}
    marker = " or ".join(f"python_version == '{python}'" for python in found if found[python])
    return "" if all(found.values()) else marker or None


def vcs_url(kind: str, url: str, commit: str, inner: str | None) -> str:
    url = url.removeprefix(f"{kind}+")
    url = url if "://" in url else "ssh://" + url.replace(":", "/", 1)
    return f"{kind}+{url}@{commit}" + (f"#subdirectory={inner}" if inner else "")


def _self_contained(value: Any, folder: Path, key: str = "") -> Any:
    """uv reads the lock in a scratch folder, and would open or download each file that has no hash."""
    if isinstance(value, list):
        return [_self_contained(item, folder, key) for item in value]
    if isinstance(value, dict):
        is_file = any(isinstance(value.get(name), str) for name in ("url", "path"))
        own = {name: _self_contained(item, folder, name) for name, item in value.items()}
        return {"hash": f"sha256:{_NO_HASH}", **own} if key in ("wheels", "sdist") and is_file else own
    return os.path.normpath(folder / value) if key == "registry" and "://" not in value else value


def _assignments(table: Table) -> list[str]:
    """As TOML."""

    def written(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(_assignments(value))}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(written, value))}]"
        return json.dumps(value, ensure_ascii=False, default=str)

    return [f"{written(key)} = {written(value)}" for key, value in table.items()]


def _exported(text: Text, files: dict[str, str], arguments: Sequence[str]) -> Table:
    from uv import find_uv_bin

    command = [find_uv_bin(), "export", "--frozen", "--offline", "--no-config", "--no-cache", "--format=pylock.toml"]
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, name).write_text(content, encoding="utf-8")
        # None of the user's UV_ variables: they would choose for them unseen.
        done = subprocess.run([*command, *arguments], cwd=scratch, env={}, input="", capture_output=True, text=True)
    if done.returncode:
        raise BadInput(
            f"uv cannot read {text.label}:\n{excerpt(done.stderr, 6)}", "Run 'uv lock', or choose other extras."
        )
    return tomllib.loads(done.stdout)
