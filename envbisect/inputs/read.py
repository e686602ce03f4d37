"""Finds what an argument names, and tells the formats apart by content."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from envbisect.errors import BadInput
from envbisect.inputs import collect_env, installed, listings
from envbisect.inputs.environment_yml import read_environment_yml
from envbisect.inputs.git import Commit
from envbisect.inputs.lock_files import read_conda_lock, read_pixi_lock
from envbisect.inputs.pins import NAME, requirement
from envbisect.inputs.pip_lines import cleaned, is_pip_line, read_requirements
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.inputs.text import Text
from envbisect.inputs.yaml_nodes import YamlFile

_FORMATS = (
    "Give an environment.yml, a lock file, a requirements file, or the output of conda list, pip list or collect_env."
)
_YAML_KEY = r"""[{"']*(name|channels|dependencies|envbisect|metadata|environments)["']?\s*:"""
_CONDA_ONLY = rf"(\S+::)?{NAME}\s*=(?!=)|\S+::\w|{NAME}==[^=\s]+=\w"


def read_input(argument: Path, platform: str) -> EnvironmentSpec:
    """Of a file for several platforms, the part for `platform`."""
    label = str(argument)
    if prefix := _installed(argument):
        return _not_empty(installed.read_installed(prefix, label))
    if os.path.exists(argument) or "@" not in label:
        return read_text(Text.read(argument), platform)
    splits = [(Path(label[:at]), label[at + 1 :]) for at, sign in enumerate(label) if sign == "@"]
    path, revision = next((split for split in splits if os.path.exists(split[0]) or _installed(split[0])), splits[0])
    if (prefix := _installed(path)) and installed.is_conda_prefix(prefix):
        if not re.fullmatch(r"-?[0-9]{1,9}", revision):
            raise BadInput(f"{label}: '{revision}' is not a revision.", "Give a number from 'conda list --revisions'.")
        return _not_empty(installed.read_revision(prefix, int(revision), label))
    commit = Commit(path, revision)
    spec = read_text(Text.read(path, commit.fetch, label), platform)
    return spec if spec.locked else replace(spec, date=commit.date)


def is_input(argument: Path) -> bool:
    return os.path.exists(argument) or "@" in str(argument) or _installed(argument) is not None


def read_text(text: Text, platform: str) -> EnvironmentSpec:
    text = text.only(1, len(text.lines))
    blocks = [(block, reader) for block in text.code_blocks() if (reader := _reader(block, platform))]
    if len(blocks) > 1 and not text.find(collect_env.START):
        line = next(blocks[1][0].numbered())[0]
        raise text.error(line, "a second listing begins here", "Keep one environment in each file.")
    if len(blocks) == 1:
        for number in text.outside(text.code_blocks()).find(rf"{NAME}==?\d\S*$")[:1]:
            raise text.error(number, "a package stands outside the code block", "Move it inside, or remove it.")
        text = blocks[0][0]
    # Bare names could be conda's or pip's. Files like that are nearly always pip's.
    return _not_empty((_reader(text, platform) or read_requirements)(text))


def _installed(argument: Path) -> Path | None:
    if os.path.isdir(argument) or installed.is_interpreter(argument):
        return argument
    return None if os.path.exists(argument) else installed.named_environment(str(argument))


def _reader(text: Text, platform: str) -> Callable[[Text], EnvironmentSpec] | None:
    """None if no line is a sure sign of a format."""
    lines = [line[:2000] for _, line in text.numbered() if not line.startswith("#")]
    if text.find(collect_env.START):
        return collect_env.read_collect_env
    if text.find("@EXPLICIT$"):
        return listings.read_explicit
    if text.find(r"\[\s*(\{|$)") and not text.find(r'"?dependencies"?\s*:'):
        return listings.read_json
    if text.find(_YAML_KEY):
        return partial(_read_yaml, platform=platform)
    rows = sum(bool(listings.conda_row(line) or listings.pip_row(line)) for line in lines)
    if text.find(r"python\s+[\d.*]+$") and not text.find(listings.TABLE_HEADER):  # pip never lists python
        return listings.read_conda_specs
    if text.find(listings.TABLE_HEADER) or rows * 2 > len(lines):
        return listings.read_table
    of_conda = text.find(_CONDA_ONLY)
    of_pip = [
        n for n, line in text.numbered() if (found := requirement(cleaned(line))) and (found.specifier or found.url)
    ]
    if of_conda and len(of_conda) >= sum("==" in text.lines[number - 1] for number in of_pip):
        return listings.read_conda_specs
    return read_requirements if of_pip or (lines and all(map(is_pip_line, lines))) else None


def _read_yaml(text: Text, platform: str) -> EnvironmentSpec:
    file = YamlFile(text)
    if {"metadata", "package"} <= file.sections.keys():
        spec = read_conda_lock(file, platform)
    elif {"environments", "packages"} <= file.sections.keys():
        spec = read_pixi_lock(file, platform)
    else:
        spec = read_environment_yml(file)
    return replace(spec, notes=file.notes + spec.notes)


def _not_empty(spec: EnvironmentSpec) -> EnvironmentSpec:
    if not (spec.conda or spec.pip or spec.locked or spec.interpreter or spec.python):
        raise BadInput(f"{spec.label} lists no dependencies.", _FORMATS)
    return spec
