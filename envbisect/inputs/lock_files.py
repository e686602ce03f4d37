"""conda-lock.yml, version 1, and pixi.lock, versions 4 to 7."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from urllib.request import url2pathname

import yaml

from envbisect.errors import BadInput, quoted
from envbisect.inputs.choice import Choice
from envbisect.inputs.environment_yml import read_environment_yml
from envbisect.inputs.manifests import with_projects
from envbisect.inputs.pins import conda_file, pins_of, requirement
from envbisect.inputs.pixi_manifests import declared_for_pixi, installed_by_tasks
from envbisect.inputs.spec import Declared, EnvironmentSpec, LockedFile
from envbisect.inputs.text import Text
from envbisect.inputs.yaml_nodes import YamlFile, is_blank

VARIABLE_PREFIX = "envbisect.variables."

_INSTALLED_CATEGORIES = ("main", "dev")  # as by `conda-lock install`
_AGAIN = "Write the lock again."


def read_conda_lock(file: YamlFile, platform: str, choice: Choice) -> EnvironmentSpec:
    _require_version(file, ["1"])
    metadata = file.mapping(file.sections["metadata"], "metadata")
    entries = [
        (file.field(entry, "platform", "a package"), entry)
        for entry in file.sequence(file.sections["package"], "package")
    ]
    chosen, notes = _platform(file, (name for name, _ in entries), platform)
    own = [(file.field(entry, "category", "a package", "main"), entry) for name, entry in entries if name == chosen]
    categories, others = choice.among(file.label, {category for category, _ in own}, _INSTALLED_CATEGORIES)
    custom = file.mapping(metadata.get("custom_metadata"), "custom_metadata")
    names = {
        key.removeprefix(VARIABLE_PREFIX): value for key, value in custom.items() if key.startswith(VARIABLE_PREFIX)
    }
    files = list(dict.fromkeys(_of_conda_lock(file, entry) for kind, entry in own if kind in categories))
    places = {
        found: url2pathname(found.url.removeprefix("file://")) for found in files if found.url.startswith("file:")
    }
    folders = {found: place for found, place in places.items() if found.manager == "pip" and os.path.isdir(place)}
    sources = map(file.source.beside, conda_lock_metadata(file, "sources"))
    spec = EnvironmentSpec(
        file.label,
        file.folder,
        "conda-lock.yml",
        channels=_channels(file, metadata.get("channels")),
        locked=tuple(found for found in files if found not in folders),
        variables={name: file.variable(name, value) for name, value in names.items()},
        notes=notes + others,
        is_record=True,
        declared=tuple(own for source in sources for own in _declared_in(source)),
    )
    return with_projects(spec, {place: found.version for found, place in folders.items()})


def conda_lock_metadata(file: YamlFile, name: str) -> list[str]:
    """Its platforms, or its sources by their way from itself."""
    listed = file.mapping(file.sections["metadata"], "metadata").get(name)
    nodes = listed.value if isinstance(listed, yaml.SequenceNode) else []
    return [node.value for node in nodes if isinstance(node.value, str)]


def _declared_in(source: Text | None) -> list[Declared]:
    with suppress(BadInput):
        if source and source.path.suffix in (".yml", ".yaml"):
            return [Declared(pin.text, manager=pin.manager) for pin in pins_of(read_environment_yml(YamlFile(source)))]
    return []


def read_pixi_lock(file: YamlFile, platform: str, choice: Choice) -> EnvironmentSpec:
    _require_version(file, ["4", "5", "6", "7"])
    environments = file.mapping(file.sections["environments"], "environments")
    usual = "default" if "default" in environments else next(iter(environments), "")
    name = choice.one_of(file.label, list(environments)) or usual
    environment = file.mapping(environments.get(name), name)
    by_platform = file.mapping(environment.get("packages"), "packages")
    # From version 7 on, a platform may have a name of its own.
    subdirs = {
        (own := file.field(entry, "name", "a platform")): file.field(entry, "subdir", own, own)
        for entry in file.sequence(file.sections.get("platforms"), "platforms")
    }
    by_subdir = {subdirs.get(own, own): own for own in sorted(by_platform, key=lambda own: own == platform)}
    subdir, notes = _platform(file, by_subdir, platform)
    chosen = by_subdir[subdir]
    choice.others = others = [other for other in environments if other != name]
    if others:
        notes += (f"{file.label}: read the environment '{name}'. {Choice.advice(others)}",)
    records = {_location(file, entry)[1]: entry for entry in file.sequence(file.sections["packages"], "packages")}
    locked, projects = [], {}
    for entry in file.sequence(by_platform[chosen], chosen):
        kind, location = _location(file, entry)
        if location not in records:
            raise file.error(entry, f"{location} has no record", _AGAIN)
        if (
            kind in ("pypi", "conda_source")
            and "://" not in location
            and not location.endswith((".whl", ".gz", ".zip"))
        ):
            projects[location] = file.field(records[location], "version", location, "")
            continue
        record = file.mapping(records[location], location)
        url = location if "://" in location else (file.folder / location.replace("\0", "")).as_uri()
        depends = tuple(file.text(need, "depends") for need in file.sequence(record.get("depends"), "depends"))
        locked.append(_locked(file, records[location], "pip" if kind == "pypi" else "conda", url, record, depends))
    indexes = [file.text(url, "an index") for url in file.sequence(environment.get("indexes"), "indexes")]
    spec = EnvironmentSpec(
        file.label,
        file.folder,
        "pixi.lock",
        channels=_channels(file, environment.get("channels")),
        pip_options=tuple(f"--extra-index-url {url}" for url in indexes),
        locked=tuple(dict.fromkeys(locked)),
        notes=notes,
        is_record=True,
        declared=tuple(declared_for_pixi(file.source, name, subdir)),
    )
    return with_projects(spec, projects or dict.fromkeys(installed_by_tasks(file.source, name), ""))


def _location(file: YamlFile, entry: yaml.Node) -> tuple[str, str]:
    fields = file.mapping(entry, "a package")
    key = next((key for key in ("conda", "pypi", "conda_source", "url", "path") if key in fields), "url")
    return key, file.field(entry, key, "a package")


def _of_conda_lock(file: YamlFile, entry: yaml.Node) -> LockedFile:
    name = file.field(entry, "name", "a package")
    fields = file.mapping(entry, name)
    # conda-lock writes a channel's credentials as the variables that hold them.
    url = os.path.expandvars(file.field(entry, "url", name)).partition("#")[0]
    needs = file.mapping(fields.get("dependencies"), "dependencies")
    depends = tuple(f"{needed} {file.text(limit, needed)}".strip() for needed, limit in needs.items())
    return _locked(
        file, entry, file.field(entry, "manager", name), url, file.mapping(fields.get("hash"), "hash"), depends
    )


def _locked(
    file: YamlFile, entry: yaml.Node, manager: str, url: str, hashes: dict[str, yaml.Node], depends: tuple[str, ...]
) -> LockedFile:
    found = conda_file(url, depends=depends) if manager == "conda" else None
    if manager == "pip":
        name, version = (file.field(entry, field, "a package") for field in ("name", "version"))
        found = LockedFile("pip", name, version, url) if requirement(f"{name}=={version}") else None
    if found is None:
        raise file.error(entry, f"{quoted(url)} is neither a conda package nor one for pip", _AGAIN)
    digests = {"md5": "", "sha256": ""}
    for kind, length in (("md5", 32), ("sha256", 64)):
        digest = file.text(hashes[kind], kind) if kind in hashes and not is_blank(hashes[kind]) else ""
        if re.fullmatch(f"[0-9a-f]{{{length}}}", digest):
            digests[kind] = digest
        elif digest and manager == "conda":  # for a git URL, conda-lock puts the commit here
            raise file.error(entry, f"the {kind} of {found.name} is damaged", _AGAIN)
    return replace(found, md5=digests["md5"], sha256=digests["sha256"])


def _require_version(file: YamlFile, known: list[str]) -> None:
    version = file.text(file.sections["version"], "version") if "version" in file.sections else "missing"
    if version not in known:
        raise BadInput(
            f"{file.label}: its version is {version}, and only {', '.join(known)} can be read.",
            "Give the output of 'conda list --explicit' or 'conda env export' instead.",
        )


def _platform(file: YamlFile, offered: Iterable[str], wanted: str) -> tuple[str, tuple[str, ...]]:
    choices = sorted(set(offered), key=lambda name: (name != wanted, not name.startswith("linux"), name))
    if not choices:
        raise BadInput(f"{file.label} locks no packages.", _AGAIN)
    return choices[0], () if choices[0] == wanted else (
        f"{file.label} locks nothing for {wanted}; {choices[0]} was read.",
    )


def _channels(file: YamlFile, node: yaml.Node | None) -> tuple[str, ...]:
    return tuple(
        file.text(entry, "a channel") if isinstance(entry, yaml.ScalarNode) else file.field(entry, "url", "a channel")
        for entry in file.sequence(node, "channels")
    )
