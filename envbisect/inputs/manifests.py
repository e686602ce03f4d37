"""What a project asks for: pyproject.toml, a script's inline metadata, and the Python that goes with them."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envbisect.errors import BadInput, quoted
from envbisect.inputs.choice import Choice
from envbisect.inputs.pins import requirement
from envbisect.inputs.spec import EnvironmentSpec, Project
from envbisect.inputs.text import Text

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
SCRIPT_START = "# /// script$"

Table = Mapping[str, Any]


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
    lines = [
        *_needs(project, taken),
        *(line for name in sorted(taken & groups.keys()) for line in _group(groups, name)),
    ]
    spec = replace(_spec(text, "pyproject.toml", lines, uv), notes=notes)
    own = [Project(text.folder, is_package=uv.get("package", "build-system" in document))] * ("project" in document)
    return replace(
        spec, requires_python=python_of(text, project.get("requires-python", "")), projects=(*own, *spec.projects)
    )


def read_script(text: Text) -> EnvironmentSpec:
    """PEP 723."""
    first = text.find(SCRIPT_START)[0]
    if (last := next((number for number in text.find("# ///$") if number > first), None)) is None:
        raise text.error(first, "this block of metadata has no end", "Close it with a line '# ///'.")
    lines = ("",) * first + tuple(line.strip()[1:] for line in text.lines[first : last - 1])
    with well_formed(text, "block of metadata"):
        document = toml_of(replace(text, lines=lines))
        spec = _spec(text, "script", document.get("dependencies", ()), document.get("tool", {}).get("uv", {}))
        return replace(spec, requires_python=python_of(text, document.get("requires-python", "")))


def own_requirements(text: Text, folder: str, extras: Sequence[str]) -> list[str] | None:
    """Of a project that `text` names, at the same commit. None if only building it tells."""
    with well_formed(text, f"project in {folder}"):
        project = pyproject_beside(text, folder).get("project")
        if project is None or {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
            return None
        return _checked(text, _needs(project, extras))


def name_of(folder: Path) -> str:
    """Of a project, as far as that is known before it is built."""
    with suppress(BadInput, LookupError, TypeError):
        document = toml_of(Text.read(folder / "pyproject.toml"))
        return canonicalize_name((document.get("project") or document["tool"]["poetry"])["name"])
    return canonicalize_name(folder.name)


def default_groups(document: Table, offered: Iterable[str]) -> list[str]:
    """As `uv sync` takes them."""
    chosen = document.get("tool", {}).get("uv", {}).get("default-groups", ["dev"])
    return [name for name in offered if chosen == "all" or name in chosen]


def python_of(text: Text, required: str) -> str:
    """The Python that the project is run with, if that is known and allowed, and else any that it allows."""
    allowed, pinned = SpecifierSet(required), text.beside(".python-version")
    said = [line for _, line in pinned.numbered() if not line.startswith("#")] if pinned else []
    if os.path.isfile(settings := text.folder / ".venv" / "pyvenv.cfg"):
        said += re.findall(r"(?m)^version(?:_info)? = (\d+\.\d+)", "\n".join(Text.read(settings).lines))
    for found in filter(None, (re.search(r"(?<![\d.])3\.\d+(\.\d+)?", line) for line in said)):
        if any(allowed.contains(found[0] if found[1] else f"{found[0]}.{patch}") for patch in (0, 99)):
            return f"=={found[0]}" + ".*" * (not found[1])
    return required


def with_projects(spec: EnvironmentSpec, folders: Iterable[str]) -> EnvironmentSpec:
    """Those whose requirements the spec has already."""
    for name in folders:
        folder = Path(os.path.abspath(spec.folder / name.replace("\0", "")))
        if any(os.path.isfile(folder / file) for file in PROJECT_FILES):
            spec = replace(spec, projects=(*spec.projects, Project(folder)))
        else:
            note = f"{spec.label}: left out the project in '{name}', which is not on this machine."
            spec = replace(spec, folders=(*spec.folders, name), notes=(*spec.notes, note))
    return spec


def _spec(text: Text, form: str, lines: Iterable[str], uv: Table) -> EnvironmentSpec:
    """uv's own table may say that a name stands for a folder or a repository, and so for nothing on an index."""
    sources = {canonicalize_name(name): source for name, source in uv.get("sources", {}).items()}
    todo, pip, folders = _checked(text, lines), [], []
    while todo:
        line = todo.pop(0)
        parsed = requirement(line)
        assert parsed
        name, given = parsed.name, sources.get(canonicalize_name(parsed.name), {})
        source: Table = given[0] if isinstance(given, list) else given
        if "git" in source:
            revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
            inner = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
            pip.append(f"{name} @ git+{source['git']}{revision}{inner}")
        elif "url" in source or source.get("path", "").endswith((".whl", ".gz", ".zip")):
            pip.append(f"{name} @ {source.get('url') or (text.folder / source['path']).as_uri()}")
        elif "workspace" in source:
            raise BadInput(f"{text.label}: {name} is a member of a workspace.", "Give the workspace's uv.lock.")
        elif "path" not in source:
            pip.append(line)
        elif source["path"] not in folders:
            folders.append(source["path"])
            todo += own_requirements(text, source["path"], sorted(parsed.extras)) or ()
    used = {canonicalize_name(parsed.name) for parsed in map(requirement, pip) if parsed}
    wanted = {s.get("index") for name in used & sources.keys() for s in [sources[name]] if isinstance(s, dict)}
    options = (
        f"--{'index' if index.get('default') else 'extra-index'}-url {index['url']}"
        for index in uv.get("index", ())
        if not index.get("explicit") or index.get("name") in wanted
    )
    spec = EnvironmentSpec(
        text.label,
        text.folder,
        form,
        pip=tuple(dict.fromkeys(pip)),
        pip_options=tuple(options),
        pip_constraints=tuple(_checked(text, uv.get("constraint-dependencies", ()))),
    )
    return with_projects(spec, folders)


def _needs(project: Table, extras: Iterable[str]) -> list[str]:
    """An extra may name others, as mine[test]."""
    offered = {canonicalize_name(name): lines for name, lines in project.get("optional-dependencies", {}).items()}
    found, todo, seen = list(project.get("dependencies", ())), sorted(extras), set()
    while todo:
        if (extra := canonicalize_name(todo.pop())) not in seen:
            seen.add(extra)
            for line in offered.get(extra, ()):
                parsed = requirement(line)
                if parsed and canonicalize_name(parsed.name) == canonicalize_name(project.get("name", "")):
                    todo += sorted(parsed.extras)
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
