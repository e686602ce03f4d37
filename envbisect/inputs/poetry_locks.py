"""poetry.lock, and pdm.lock, which descends from it.

Their early versions do not say which packages an installation takes. That is found by following the dependencies.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from functools import cache, partial
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envbisect.inputs.choice import Choice
from envbisect.inputs.manifests import Table, declared_in, from_the_root, pyproject_beside
from envbisect.inputs.pins import requirement
from envbisect.inputs.project_locks import PYTHONS, Entry, facts, locked_spec, marker_for, vcs_url
from envbisect.inputs.spec import Declared, EnvironmentSpec, Project
from envbisect.inputs.text import Text

Need = tuple[str, str, str]  # a name, its versions, and a marker


def read_poetry_lock(text: Text, document: Table, choice: Choice) -> EnvironmentSpec:
    metadata, manifest = document["metadata"], pyproject_beside(text)
    is_pdm, project, poetry = (
        "lock_version" in metadata,
        manifest.get("project", {}),
        manifest.get("tool", {}).get("poetry", {}),
    )
    packages = document.get("package", ())
    groups = {group for package in packages for group in package.get("groups", ())}
    extras = document.get("extras", {})
    optional = {name for name, group in poetry.get("group", {}).items() if group.get("optional")}
    optional |= project.get("optional-dependencies", {}).keys() - {"main", "default"} if is_pdm else set()
    taken, notes = choice.among(text.label, {*groups, *extras}, groups - optional)
    targets = [target["requires_python"] for target in metadata.get("targets", ())]
    python = as_specifier(metadata.get("python-versions") or project.get("requires-python") or "".join(targets[:1]))
    pythons = [minor for minor in PYTHONS if _allows(python, minor)] or PYTHONS
    roots = _roots(packages, manifest, [line for name in taken & extras.keys() for line in extras[name]])

    @cache
    def installed(minor: str) -> Set[int]:
        fitting = [p for p in packages if _is_chosen(p, taken, minor)]
        is_told = metadata.get("lock-version", "0") >= "2.1" or "inherit_metadata" in metadata.get("strategy", ())
        return set(map(id, fitting if is_told else _followed(fitting, roots, minor)))

    def marker(package: Table) -> str | None:
        return marker_for(lambda minor: id(package) in installed(minor), pythons)

    files = metadata.get("files", {})
    entries = [_entry(text, package, files, own) for package in packages if (own := marker(package)) is not None]
    spec = locked_spec(text, "pdm.lock" if is_pdm else "poetry.lock", entries, python, notes)
    pdm = manifest.get("tool", {}).get("pdm", {})
    sources = tuple(
        f"--{'find-links' if source.get('type') == 'find_links' else 'extra-index-url'} {url}"
        for source in pdm.get("source", ())
        if (url := from_the_root(source.get("url", ""), text.folder))
    )
    is_package = pdm.get("distribution", "build-system" in manifest) if is_pdm else poetry.get("package-mode", True)
    itself = [Project(text.folder, bool(is_package))] * (text.folder / "pyproject.toml").is_file()
    spec = replace(spec, declared=(*declared_in(manifest), *_declared(poetry)))
    return replace(spec, projects=(*itself, *spec.projects), pip_options=spec.pip_options + sources)


def _declared(poetry: Table) -> Iterator[Declared]:
    """In poetry's own tables."""
    groups = {name: group.get("dependencies", {}) for name, group in poetry.get("group", {}).items()}
    for part, table in {
        "": poetry.get("dependencies", {}),
        "dev": poetry.get("dev-dependencies", {}),
        **groups,
    }.items():
        for name, versions, marker in needs_in(table):
            limit = next((limit for own, limit in table.items() if canonicalize_name(own) == name), None)
            extras = ",".join(limit.get("extras", ())) if isinstance(limit, dict) else ""
            line = f"{name}{f'[{extras}]' * bool(extras)}{as_specifier(versions)}{f' ; {marker}' * bool(marker)}"
            yield from [Declared(line, part)] * (name != "python")


def _entry(text: Text, package: Table, files_apart: Table, marker: str) -> Entry:
    name, version, source = package["name"], package.get("version", ""), package.get("source", {})
    files = package.get("files") or files_apart.get(name) or files_apart.get(f"{name} {version}", ())
    entry = Entry(name, version, marker, hashes=[file["hash"] for file in files if file["hash"].startswith("sha256:")])
    kind, place = (
        source.get("type"),
        source.get("url") or package.get("git") or package.get("url") or package.get("path", ""),
    )
    if (place := from_the_root(place, text.folder)).startswith("file:") and not (kind or "git" in package):
        place = url2pathname(urlsplit(place).path)
    if kind == "legacy":
        return replace(entry, index=place)
    if kind == "git" or "git" in package:
        commit = source.get("resolved_reference") or source.get("reference") or package["revision"]
        return replace(entry, url=vcs_url("git", place, commit, (source or package).get("subdirectory")))
    if place and "://" not in place:
        is_archive = place.endswith((".whl", ".gz", ".zip"))
        return replace(entry, url=(text.folder / place).as_uri()) if is_archive else replace(entry, folder=place)
    return replace(entry, url=place or "")


def _is_chosen(package: Table, taken: Set[str], python: str) -> bool:
    groups = taken & set(package["groups"]) if "groups" in package else {""}
    marker = package.get("markers") or package.get("marker", "")
    markers = (marker.get(group, "") if isinstance(marker, dict) else marker for group in groups)
    return any(_holds(marker, python, taken) for marker in markers)


def _roots(packages: Iterable[Table], manifest: Table, of_extras: Iterable[str]) -> list[Need]:
    """What the project names, and what no package needs. So a lock can also be read without its project."""
    poetry = manifest.get("tool", {}).get("poetry", {})
    tables = [poetry.get("dependencies", {}), poetry.get("dev-dependencies", {})]
    tables += [group.get("dependencies", {}) for group in poetry.get("group", {}).values()]
    named = [need for table in tables for need in needs_in(table)] + list(
        needs_in(manifest.get("project", {}).get("dependencies", []))
    )
    usual = {canonicalize_name(package["name"]) for package in packages if not package.get("optional")}
    needed = {name for package in packages for name, _, _ in needs_in(package.get("dependencies", ()), package["name"])}
    unneeded = usual - needed - {name for name, _, _ in named}
    chosen = (canonicalize_name(line.split()[0]) for line in of_extras)
    return [*(need for need in named if need[0] in usual), *((name, "", "") for name in (*sorted(unneeded), *chosen))]


def _followed(packages: Iterable[Table], roots: Iterable[Need], python: str) -> Iterator[Table]:
    by_name: defaultdict[str, list[Table]] = defaultdict(list)
    for package in packages:
        if _allows(package.get("python-versions") or package.get("requires_python", ""), python):
            by_name[canonicalize_name(package["name"])].append(package)
    todo, seen = list(roots), set()
    while todo:
        name, versions, marker = todo.pop(0)
        # The lock has an extra's packages only if some package asked for that extra.
        if name in seen or not by_name[name] or not _holds(marker, python, re.findall(r"extra == .([\w.-]+)", marker)):
            continue
        seen.add(name)
        fitting = [p for p in by_name[name] if SpecifierSet(as_specifier(versions)).contains(p["version"], True)]
        version = (fitting or by_name[name])[-1]["version"]
        for package in (package for package in by_name[name] if package["version"] == version):
            yield package
            todo += needs_in(package.get("dependencies", ()), name)


def needs_in(dependencies: Table | list[str], of: str = "") -> Iterator[Need]:
    """pdm lists requirements, and poetry has a table."""
    if not isinstance(dependencies, dict):
        parsed: list[Requirement] = list(filter(None, map(requirement, dependencies)))
        others = (r for r in parsed if canonicalize_name(r.name) != canonicalize_name(of))
        yield from ((canonicalize_name(r.name), str(r.specifier), str(r.marker or "")) for r in others)
        return
    for name, limits in dependencies.items():
        for limit in limits if isinstance(limits, list) else [limits]:
            limit = {"version": limit} if isinstance(limit, str) else limit
            marker = limit.get("markers") or (f"sys_platform == '{limit['platform']}'" if "platform" in limit else "")
            pythons = marker_for(partial(_allows, limit.get("python", "")))
            if pythons is not None:
                both = " and ".join(f"({part})" for part in (marker, pythons) if part)
                yield canonicalize_name(name), limit.get("version", ""), both


def _holds(marker: str, python: str, extras: Iterable[str]) -> bool:
    return not marker or any(Marker(marker).evaluate({**facts(python), "extra": extra}) for extra in [*extras] or [""])


@cache
def _allows(constraint: str, python: str) -> bool:
    return any(SpecifierSet(as_specifier(constraint)).contains(f"{python}.{patch}") for patch in (*range(30), 99))


def as_specifier(constraint: str) -> str:
    """Of poetry's own syntax, what packaging can say. Alternatives become no limit."""
    constraint = re.sub(r"~(\d+)(?![\d.])", r"^\1", constraint)
    caret = r"\^((?:0\.)*)(\d+)([\d.]*)"  # allows all that leaves the first part after the zeros as it is
    constraint = re.sub(caret, lambda m: f">={m[1]}{m[2]}{m[3]},<{m[1]}{int(m[2]) + 1}", constraint)
    constraint = re.sub(r"~(\d+\.\d+)([\d.]*)", lambda m: f"~={m[1]}{m[2] or '.0'}", constraint)
    try:
        return str(SpecifierSet(re.sub(r"^(?=\d)", "==", constraint)))
    except InvalidSpecifier:
        return ""
