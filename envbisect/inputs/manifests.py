"""What a project asks for: pyproject.toml, a script's inline metadata, and the Python that goes with them."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envbisect.errors import BadInput, quoted
from envbisect.inputs.choice import Choice
from envbisect.inputs.pins import is_url_sound, requirement
from envbisect.inputs.spec import Declared, EnvironmentSpec, OnDisk, Project
from envbisect.inputs.text import Text

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
SCRIPT_START = "# /// script$"
# uv's settings that decide versions, and that only its lock shows the effect of.
_UNAPPLIED = (
    *("override-dependencies", "exclude-dependencies", "exclude-newer", "exclude-newer-package"),
    *("resolution", "prerelease", "no-binary", "no-binary-package"),
)

Table = Mapping[str, Any]
Keys = tuple[str, ...]  # the way to a value in a TOML document


def toml_of(text: Text) -> Table:
    try:
        return tomllib.loads("\n".join(text.without_talk(r"""[\[\]{}#"']|[\w.-]+\s*=""").lines))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f"{text.label} is not valid TOML: {error}.", "Mend it there, or save it again.") from None


@contextmanager
def well_formed(text: Text, form: str) -> Iterator[None]:
    """Within, a value that is missing or of another type than the format gives it is the file's fault."""
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0][:100]
        raise BadInput(f"{text.label} is not a whole {form}: {problem}.", "Write it again with its tool.") from None


def pyproject_beside(text: Text, folder: str = ".") -> Table:
    found = text.beside(Path(folder, "pyproject.toml"))
    return toml_of(found) if found else {}


def read_pyproject(text: Text, document: Table, choice: Choice) -> EnvironmentSpec:
    project, uv = document.get("project", {}), document.get("tool", {}).get("uv", {})
    if "dependencies" in project.get("dynamic", ()) or not ({"project", "dependency-groups"} & document.keys()):
        raise BadInput(
            f"{text.label} leaves its dependencies to a tool.",
            "Give its lock file, such as poetry.lock, or a file with the one line '-e .' in that folder.",
        )
    extras, groups = project.get("optional-dependencies", {}), dict(document.get("dependency-groups", {}))
    groups |= {"dev": [*groups.get("dev", ()), *uv["dev-dependencies"]]} if "dev-dependencies" in uv else {}
    taken, notes = choice.among(text.label, {*extras, *groups}, default_groups(document, groups))
    of_groups = [line for name in sorted(taken & groups.keys()) for line in _group(groups, name)]
    spec = _spec(text, "pyproject.toml", _needs(project, taken, of_groups), uv, taken)
    own = [Project(text.folder, is_package=uv.get("package", "build-system" in document))] * ("project" in document)
    spec = replace(spec, notes=notes + spec.notes, projects=(*own, *spec.projects))
    return with_python(spec, text, project.get("requires-python", ""))


def read_script(text: Text) -> EnvironmentSpec:
    """PEP 723."""
    first = text.find(SCRIPT_START)[0]
    if (last := next((number for number in text.find("# ///$") if number > first), None)) is None:
        raise text.error(first, "this block of metadata has no end", "Close it with a line '# ///'.")
    lines = ("",) * first + tuple(line.strip()[1:] for line in text.lines[first : last - 1])
    with well_formed(text, "block of metadata"):
        document = toml_of(replace(text, lines=lines))
        spec = _spec(text, "script", document.get("dependencies", ()), document.get("tool", {}).get("uv", {}))
        return with_python(spec, text, document.get("requires-python", ""))


def own_requirements(text: Text, folder: str, extras: Sequence[str]) -> list[str] | None:
    """Of a project that `text` names, at the same commit. None if only building it tells."""
    with well_formed(text, f"project in {folder}"):
        project = pyproject_beside(text, folder).get("project")
        if project is None or {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
            return None
        return _checked(text, _needs(project, extras))


def requirement_lists(manifest: Table) -> Iterator[tuple[str, Keys]]:
    """Where a pyproject.toml has them, the main one first, each with the name of its group or extra."""
    yield "", ("project", "dependencies")
    for keys in (("project", "optional-dependencies"), ("dependency-groups",), ("tool", "pdm", "dev-dependencies")):
        yield from ((name, (*keys, name)) for name in table_at(manifest, keys))
    yield "dev", ("tool", "uv", "dev-dependencies")


def value_at(document: Table, keys: Sequence[str]) -> Any:
    """None if it is not there."""
    return reduce(lambda found, key: found.get(key) if isinstance(found, Mapping) else None, keys, cast(Any, document))


def table_at(document: Table, keys: Sequence[str]) -> Table:
    """The lock is what counts, so a part of its manifest that makes no sense is taken as empty."""
    return found if isinstance(found := value_at(document, keys), Mapping) else {}


def list_at(document: Table, keys: Sequence[str]) -> list[Any]:
    return found if isinstance(found := value_at(document, keys), list) else []


def declared_in(manifest: Table) -> tuple[Declared, ...]:
    found = (Declared(line, part) for part, keys in requirement_lists(manifest) for line in list_at(manifest, keys))
    return tuple(own for own in found if isinstance(own.line, str) and requirement(own.line))


def manifest_beside(text: Text, name: str) -> Table:
    """Of a lock that can be read without it."""
    with suppress(BadInput):
        return toml_of(found) if (found := text.beside(name)) else {}
    return {}


def versions_in(entry: object) -> str:
    """Of `name = ENTRY` in a Pipfile or a pixi.toml. Empty if any will do."""
    versions = entry.get("version") if isinstance(entry, Mapping) else entry
    return versions if isinstance(versions, str) and versions != "*" else ""


def name_of(folder: Path) -> str:
    """Of a project, as far as that is known before it is built."""
    with suppress(BadInput, LookupError, TypeError):
        document = toml_of(Text.read(folder / "pyproject.toml"))
        return canonicalize_name((document.get("project") or document["tool"]["poetry"])["name"])
    return canonicalize_name(folder.name)


def version_of(text: Text, folder: Path) -> str:
    """Of a project that `text` names, at the same commit. Empty if only building it tells."""
    with suppress(BadInput, LookupError, TypeError):
        document = pyproject_beside(text, os.path.relpath(folder, text.folder))
        return str((document.get("project") or document["tool"]["poetry"])["version"])
    return ""


def default_groups(document: Table, offered: Iterable[str]) -> list[str]:
    """As `uv sync` takes them."""
    chosen = document.get("tool", {}).get("uv", {}).get("default-groups", ["dev"])
    return [name for name in offered if chosen == "all" or name in chosen]


def with_python(spec: EnvironmentSpec, text: Text, required: str) -> EnvironmentSpec:
    """The Python that the project is run with, if that is known and allowed, and else any that it allows."""
    allowed, pinned = SpecifierSet(required), text.beside(".python-version")
    said = [line for _, line in pinned.numbered() if not line.startswith("#")] if pinned else []
    if said and re.search(r"pypy|graalpy|pyodide|freethreaded|\dt\b", said[0]):
        spec = _without(spec, {".python-version": said[0]}, "The usual CPython is used.")
    if os.path.isfile(settings := text.folder / ".venv" / "pyvenv.cfg"):
        said += re.findall(r"(?m)^version(?:_info)? = (\d+\.\d+)", "\n".join(Text.read(settings).lines))
    for found in filter(None, (re.search(r"(?<![\d.])3\.\d+(\.\d+)?", line) for line in said)):
        if any(allowed.contains(found[0] if found[1] else f"{found[0]}.{patch}") for patch in (0, 99)):
            return replace(spec, requires_python=f"=={found[0]}" + ".*" * (not found[1]))
    return replace(spec, requires_python=required)


def _without(spec: EnvironmentSpec, settings: Mapping[str, object], advice: str) -> EnvironmentSpec:
    unapplied = tuple((name, str(value)) for name, value in settings.items())
    notes = (f"{spec.label}: {name} was not followed. {advice}" for name in settings)
    return replace(spec, unapplied=spec.unapplied + unapplied, notes=(*spec.notes, *notes))


def with_projects(spec: EnvironmentSpec, versions: Mapping[str, str]) -> EnvironmentSpec:
    """Those whose requirements the spec has already: by folder, the version that it gives each, if it gives one."""
    for name, version in versions.items():
        folder = Path(os.path.abspath(spec.folder / name.replace("\0", "")))
        spec = replace(spec, on_disk=(*spec.on_disk, OnDisk(folder, version)))
        if any(os.path.isfile(folder / file) for file in PROJECT_FILES):
            spec = replace(spec, projects=(*spec.projects, Project(folder)))
        else:
            note = f"{spec.label}: left out the project in '{name}', which is not on this machine."
            spec = replace(spec, folders=(*spec.folders, name), notes=(*spec.notes, note))
    return spec


def _spec(text: Text, form: str, lines: Iterable[str], uv: Table, taken: Collection[str] = ()) -> EnvironmentSpec:
    """uv's own table may say that a name stands for a folder or a repository, and so for nothing on an index."""
    sources = {canonicalize_name(name): source for name, source in uv.get("sources", {}).items()}
    todo, pip, folders, wanted = _checked(text, lines), [], [], set()
    while todo:
        line = todo.pop(0)
        parsed = requirement(line)
        assert parsed
        url = from_the_root(parsed.url or "", text.folder)
        in_the_line = {"path": url2pathname(urlsplit(url).path)} if url.startswith("file:") else []
        given = sources.get(canonicalize_name(parsed.name), in_the_line)
        source: Table = next((s for s in (given if isinstance(given, list) else [given]) if _is_for(s, taken)), {})
        wanted.add(source.get("index"))
        if "git" in source:
            revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
            inner = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
            pip.append(_at(parsed, f"git+{source['git']}{revision}{inner}"))
        elif "url" in source or source.get("path", "").endswith((".whl", ".gz", ".zip")):
            pip.append(_at(parsed, source.get("url") or (text.folder / source["path"]).as_uri()))
        elif "workspace" in source:
            raise BadInput(f"{text.label}: {parsed.name} is a member of a workspace.", "Give the workspace's uv.lock.")
        elif "path" not in source:
            pip.append(line)
        elif source["path"] not in folders:
            folders.append(source["path"])
            todo += own_requirements(text, source["path"], sorted(parsed.extras)) or ()
    options = index_options(uv, wanted)
    if not all(is_url_sound(option.partition(" ")[2]) for option in options):
        raise BadInput(f"{text.label}: the URL of an index cannot be read.", "Percent-encode any [ or ] in it.")
    spec = EnvironmentSpec(
        text.label,
        text.folder,
        form,
        pip=tuple(dict.fromkeys(pip)),
        pip_options=tuple(options),
        pip_constraints=tuple(_checked(text, uv.get("constraint-dependencies", ()))),
    )
    settings = {f"tool.uv.{key}": uv[key] for key in _UNAPPLIED if key in uv}
    return with_projects(
        _without(spec, settings, "For that, give the lock that 'uv lock' writes."), dict.fromkeys(folders, "")
    )


def index_options(uv: Table, wanted: Collection[object] | None = None) -> list[str]:
    """uv's settings as pip's options. Of the explicit indexes, only the `wanted` ones if those are given."""
    options = []
    for index in uv.get("index", ()):
        if not index.get("explicit") or wanted is None or index.get("name", "") in wanted:
            kind = "index-url" if index.get("default") else "extra-index-url"
            options.append(f"--{'find-links' if index.get('format') == 'flat' else kind} {index['url']}")
    options += [f"--index-url {uv['index-url']}"] if "index-url" in uv else []
    options += [f"--{kind} {place}" for kind in ("extra-index-url", "find-links") for place in uv.get(kind, ())]
    return [*options, "--no-index"] if uv.get("no-index") else options


def from_the_root(url: str, folder: Path) -> str:
    """With pdm's and hatch's words for the project's folder written out."""
    return re.sub(r"^(file:/*\$\{PROJECT_ROOT\}|\{root:uri\})", lambda _: folder.as_uri(), url)


def _is_for(source: Table, taken: Collection[str]) -> bool:
    """Whether it holds on this machine, with these extras and groups."""
    part, marker = source.get("extra") or source.get("group"), source.get("marker")
    return (not part or part in taken) and (not marker or Marker(marker).evaluate({"extra": part or ""}))


def _at(parsed: Requirement, url: str) -> str:
    parsed.url, parsed.specifier = url, SpecifierSet()
    return str(parsed)


def _needs(project: Table, extras: Iterable[str], more: Iterable[str] = ()) -> list[str]:
    """An extra or a group may name the project's own extras, as mine[test]."""
    offered = {canonicalize_name(name): lines for name, lines in project.get("optional-dependencies", {}).items()}
    own = canonicalize_name(project.get("name", ""))

    def of(names: Iterable[str]) -> list[str]:
        return [line for name in sorted(names) for line in offered.pop(canonicalize_name(name), ())]

    found, todo = [], [*project.get("dependencies", ()), *of(extras), *more]
    while todo:
        parsed = requirement(line := todo.pop(0))
        if parsed and canonicalize_name(parsed.name) == own:
            todo = of(parsed.extras) + todo
        else:
            found.append(line)
    return found


def _group(groups: Table, name: str) -> list[str]:
    return [
        line
        for item in groups[name]
        for line in ([item] if isinstance(item, str) else _group(groups, item["include-group"]))
    ]


def _checked(text: Text, lines: Iterable[str]) -> list[str]:
    for line in (lines := list(lines)):
        if requirement(line) is None:
            raise BadInput(f"{text.label}: {quoted(line)} is not a requirement.", "Write it as name or name==version.")
    return lines
