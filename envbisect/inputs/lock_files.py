"""conda-lock.yml, version 1, and pixi.lock, versions 4 to 6."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace

import yaml

from envbisect.errors import BadInput, redact
from envbisect.inputs.pins import conda_file, requirement
from envbisect.inputs.spec import EnvironmentSpec, LockedFile
from envbisect.inputs.yaml_nodes import YamlFile, is_blank

VARIABLE_PREFIX = "envbisect.variables."

_INSTALLED_CATEGORIES = ("main", "dev")  # as by `conda-lock install`
_AGAIN = "Write the lock again."


def read_conda_lock(file: YamlFile, platform: str) -> EnvironmentSpec:
    _require_version(file, ["1"])
    metadata = file.mapping(file.sections["metadata"], "metadata")
    entries = [
        (file.field(entry, "platform", "a package"), entry)
        for entry in file.sequence(file.sections["package"], "package")
    ]
    chosen, notes = _platform(file, (name for name, _ in entries), platform)
    own = [(file.field(entry, "category", "a package", "main"), entry) for name, entry in entries if name == chosen]
    if extras := sorted({category for category, _ in own}.difference(_INSTALLED_CATEGORIES)):
        notes += (f"{file.label}: left out the optional categories {', '.join(extras)}.",)
    custom = file.mapping(metadata.get("custom_metadata"), "custom_metadata")
    names = {
        key.removeprefix(VARIABLE_PREFIX): value for key, value in custom.items() if key.startswith(VARIABLE_PREFIX)
    }
    return EnvironmentSpec(
        file.label,
        file.folder,
        "conda-lock.yml",
        channels=_channels(file, metadata.get("channels")),
        locked=tuple(
            dict.fromkeys(_of_conda_lock(file, entry) for kind, entry in own if kind in _INSTALLED_CATEGORIES)
        ),
        variables={name: file.variable(name, value) for name, value in names.items()},
        notes=notes,
        is_record=True,
    )


def read_pixi_lock(file: YamlFile, platform: str) -> EnvironmentSpec:
    _require_version(file, ["4", "5", "6"])
    environments = file.mapping(file.sections["environments"], "environments")
    name = "default" if "default" in environments else next(iter(environments), "")
    environment = file.mapping(environments.get(name), name)
    by_platform = file.mapping(environment.get("packages"), "packages")
    chosen, notes = _platform(file, by_platform, platform)
    if len(environments) > 1:
        notes += (f"{file.label} has {len(environments)} environments, of which '{name}' was read.",)
    records = {_location(file, entry)[1]: entry for entry in file.sequence(file.sections["packages"], "packages")}
    locked = []
    for entry in file.sequence(by_platform[chosen], chosen):
        kind, location = _location(file, entry)
        if location not in records:
            raise file.error(entry, f"{location} has no record", _AGAIN)
        record = file.mapping(records[location], location)
        url = location if "://" in location else (file.folder / location.replace("\0", "")).as_uri()
        depends = tuple(file.text(need, "depends") for need in file.sequence(record.get("depends"), "depends"))
        locked.append(_locked(file, records[location], "pip" if kind == "pypi" else "conda", url, record, depends))
    indexes = [file.text(url, "an index") for url in file.sequence(environment.get("indexes"), "indexes")]
    return EnvironmentSpec(
        file.label,
        file.folder,
        "pixi.lock",
        channels=_channels(file, environment.get("channels")),
        pip_options=tuple(f"--extra-index-url {url}" for url in indexes),
        locked=tuple(dict.fromkeys(locked)),
        notes=notes,
        is_record=True,
    )


def _location(file: YamlFile, entry: yaml.Node) -> tuple[str, str]:
    fields = file.mapping(entry, "a package")
    key = next((key for key in ("conda", "pypi", "url", "path") if key in fields), "url")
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
        raise file.error(entry, f"{redact(url)[:200]} is neither a conda package nor one for pip", _AGAIN)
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
    return tuple(file.field(channel, "url", "a channel") for channel in file.sequence(node, "channels"))
