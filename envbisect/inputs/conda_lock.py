"""Reads conda-lock.yml, version 1."""

import os
import re

import yaml

from envbisect.errors import BadInput
from envbisect.inputs.spec import EnvironmentSpec, LockedFile
from envbisect.inputs.yaml_nodes import YamlFile

VARIABLE_PREFIX = "envbisect.variables."

_INSTALLED_CATEGORIES = ("main", "dev")  # as by `conda-lock install`
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_VERSION = re.compile(r"[^\W_]+([._+!][^\W_]+)*_?", re.ASCII)
_CONDA_FILE = re.compile(r"\w+://.+/[^/]+/[^/]+-[^/-]+-[\w.+%]+\.(conda|tar\.bz2)")


def read_conda_lock(file: YamlFile, platform: str) -> EnvironmentSpec:
    version = file.text(file.sections["version"], "version") if "version" in file.sections else "missing"
    if version != "1":
        raise BadInput(
            f"{file.path}: its version is {version}, and only 1 is known.", "Write it with conda-lock 1 to 4."
        )
    metadata = file.mapping(file.sections["metadata"], "metadata")
    entries = file.sequence(file.sections["package"], "package")
    platforms = [file.field(entry, "platform", "a package") for entry in entries]
    if platform not in platforms:
        raise BadInput(
            f"{file.path} locks nothing for {platform} (its platforms: {', '.join(sorted(set(platforms))) or 'none'}).",
            f"Run: conda-lock lock -p {platform}",
        )
    own = [
        (file.field(e, "category", "a package", "main"), e)
        for e, p in zip(entries, platforms, strict=True)
        if p == platform
    ]
    locked = dict.fromkeys(_locked(file, entry) for category, entry in own if category in _INSTALLED_CATEGORIES)
    extras = sorted({category for category, _ in own}.difference(_INSTALLED_CATEGORIES))
    if not any(entry.manager == "conda" for entry in locked):
        raise BadInput(f"{file.path} has no conda package in the categories main and dev.", "Check that it is whole.")
    custom = file.mapping(metadata.get("custom_metadata"), "custom_metadata")
    names = {
        key.removeprefix(VARIABLE_PREFIX): value for key, value in custom.items() if key.startswith(VARIABLE_PREFIX)
    }
    return EnvironmentSpec(
        label=str(file.path),
        folder=file.path.absolute().parent,
        locked=tuple(locked),
        variables={name: file.variable(name, value) for name, value in names.items()},
        notes=(f"{file.path}: left out the optional categories {', '.join(extras)}.",) if extras else (),
    )


def _locked(file: YamlFile, entry: yaml.Node) -> LockedFile:
    name = file.field(entry, "name", "a package")
    fields, manager = file.mapping(entry, name), file.field(entry, "manager", name)
    # conda-lock writes a channel's credentials as the variables that hold them.
    url = os.path.expandvars(file.field(entry, "url", name)).partition("#")[0]
    if manager not in ("conda", "pip") or (manager == "conda" and not _CONDA_FILE.fullmatch(url)):
        raise file.error(entry, f"{name} is neither a conda package nor one for pip", "Write the lock again.")
    hashes = {kind: file.text(value, kind) for kind, value in file.mapping(fields.get("hash"), "hash").items()}
    for kind, length in (("md5", 32), ("sha256", 64)):
        # For a git URL, conda-lock puts the commit here.
        if not re.fullmatch(f"[0-9a-f]{{{length}}}", hashes.setdefault(kind, "")):
            if manager == "conda" and hashes[kind] not in ("", "null"):
                raise file.error(entry, f"the {kind} of {name} is damaged", "Write the lock again.")
            hashes[kind] = ""
    version = file.field(entry, "version", name)
    if manager == "conda" and not (_VERSION.fullmatch(version) and _NAME.fullmatch(name)):
        raise file.error(entry, f"'{name} {version}' is not a version of a package", "Write the lock again.")
    needs = file.mapping(fields.get("dependencies"), "dependencies")
    depends = tuple(f"{needed} {file.text(limit, needed)}".strip() for needed, limit in needs.items())
    return LockedFile(manager, name, version, url, hashes["sha256"], hashes["md5"], depends)
