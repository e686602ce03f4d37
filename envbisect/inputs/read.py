"""Finds what an argument names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envbisect.errors import BadInput
from envbisect.inputs import installed
from envbisect.inputs.choice import Choice
from envbisect.inputs.git import Commit
from envbisect.inputs.on_disk import on_disk
from envbisect.inputs.pasted import find_environment, is_empty
from envbisect.inputs.requirement_list import is_list, read_list
from envbisect.inputs.spec import EnvironmentSpec, Origin
from envbisect.inputs.text import Text, read_bytes
from envbisect.model.lock import digest

_FORMATS = (
    "Give an environment.yml, a lock file, a requirements file, a pyproject.toml, or the output of conda list, "
    "pip list or collect_env."
)
_CHOICE = re.compile(r"#([\w.,-]+)(?=@|$)")


def read_input(argument: Path, platform: str) -> EnvironmentSpec:
    """Of a file for several platforms, the part for `platform`."""
    label = str(argument)
    if not os.path.exists(argument) and is_list(label):
        return read_list(label)
    if prefix := _installed(argument):
        return _not_empty(installed.read_installed(prefix, label))
    chosen = None if os.path.exists(argument) else _CHOICE.search(label)
    name, names = (_CHOICE.sub("", label, 1), chosen[1].split(",")) if chosen else (label, [])
    if os.path.exists(name) or "@" not in name:
        spec = read_text(Text.read(Path(name), read_bytes, label), platform, names)
        return replace(spec, origin=Origin(Path(name).absolute(), tuple(names)))
    splits = [(Path(name[:at]), name[at + 1 :]) for at, sign in enumerate(name) if sign == "@"]
    path, revision = next((split for split in splits if os.path.exists(split[0]) or _installed(split[0])), splits[0])
    if (prefix := _installed(path)) and installed.is_conda_prefix(prefix):
        if not re.fullmatch(r"-?[0-9]{1,9}", revision):
            raise BadInput(f"{label}: '{revision}' is not a revision.", "Give a number from 'conda list --revisions'.")
        return _not_empty(installed.read_revision(prefix, int(revision), label))
    commit = Commit(path, revision)
    spec = read_text(Text.read(path, commit.fetch, label), platform, names)
    named = (replace(own, committed=commit.id_if_changed(own.path)) for own in spec.on_disk)
    spec = replace(spec, on_disk=tuple(named), origin=Origin(path.absolute(), tuple(names), commit.id))
    return spec if spec.locked or spec.releases else replace(spec, date=commit.date)


def is_input(argument: Path) -> bool:
    return os.path.exists(argument) or bool(re.search("[@#=<>]", str(argument))) or _installed(argument) is not None


def read_text(text: Text, platform: str, names: Sequence[str] = ()) -> EnvironmentSpec:
    spec = find_environment(text, platform, choice := Choice(names))
    if not choice.was_offered:
        choice.among(text.label, (), ())
    if choice.others:
        spec = replace(spec, untaken=tuple(choice.others), content=digest([line for _, line in text.numbered()]))
    return _not_empty(replace(spec, on_disk=on_disk(spec, text)))


def installed_prefix(argument: Path) -> Path | None:
    """The folder of the environment that an argument names, if its bin/python is the one that is meant."""
    if (path := _installed(argument)) is None:
        return None
    prefix = Path(os.path.realpath(path.parent.parent if installed.is_interpreter(path) else path))
    python = prefix / "bin" / "python"
    return prefix if python.exists() and (path.is_dir() or python.samefile(path)) else None


def _installed(argument: Path) -> Path | None:
    if os.path.isdir(argument) or installed.is_interpreter(argument):
        return argument
    return None if os.path.exists(argument) else installed.named_environment(str(argument))


def _not_empty(spec: EnvironmentSpec) -> EnvironmentSpec:
    if is_empty(spec):
        raise BadInput(f"{spec.label} lists no dependencies.", _FORMATS)
    return spec
