"""Reads conda's environment.yml."""

import ast
import os
import platform
import re
from pathlib import Path

import yaml

from envbisect.errors import BadInput, quoted
from envbisect.inputs.listings import is_record
from envbisect.inputs.pins import conda_pin
from envbisect.inputs.pip_lines import PipLines
from envbisect.inputs.spec import EnvironmentSpec, WrappedFiles
from envbisect.inputs.yaml_nodes import YamlFile, is_blank

_KNOWN_SECTIONS = {"name", "prefix", "channels", "dependencies", "variables", "platforms", "category", "envbisect"}
_SELECTOR = re.compile(r"#\s*\[([\w ()]+)\]$")
_MACHINE = platform.machine()
# The names of conda-build's selectors, and whether each holds here.
_SELECTED = {
    **dict.fromkeys(["osx", "osx64", "win", "win32", "win64", "arm64", "linux32", "armv6l", "armv7l"], False),
    **dict.fromkeys(["linux", "unix"], True),
    **dict.fromkeys(["linux64", "x86", "x86_64"], _MACHINE == "x86_64"),
    **{name: name == _MACHINE for name in ("aarch64", "ppc64le", "s390x")},
}


def read_environment_yml(file: YamlFile) -> EnvironmentSpec:
    return _Reader(file).read()


class _Reader:
    def __init__(self, file: YamlFile) -> None:
        self.file = file
        self.conda: list[str] = []
        self.pip = PipLines()
        self.notes = [
            f"{file.label}: ignored the section '{name}', as conda does."
            for name in file.sections
            if name not in _KNOWN_SECTIONS
        ]

    def read(self) -> EnvironmentSpec:
        file, sections = self.file, self.file.sections
        own = file.mapping(sections.get("envbisect"), "envbisect")
        if unknown := sorted(own.keys() - {"interpreter", "folders"}):
            raise file.error(own[unknown[0]], f"envbisect: has no '{unknown[0]}'", "Use interpreter or folders.")
        for item in file.sequence(sections.get("dependencies"), "dependencies"):
            self._add(item)
        interpreter = self._path(file.text(own["interpreter"], "interpreter")) if "interpreter" in own else None
        if interpreter and (self.conda or self.pip.requirements):
            raise BadInput(f"{file.label} has both an interpreter and dependencies.", "Remove one of the two.")
        channels = file.sequence(sections.get("channels"), "channels")
        variables = file.mapping(sections.get("variables"), "variables")
        names = [file.text(item, "a channel") for item in channels if not is_blank(item) and self._is_for_here(item)]
        return EnvironmentSpec(
            file.label,
            file.folder,
            "environment.yml",
            channels=tuple(names),
            conda=tuple(dict.fromkeys(self.conda)),
            variables={name: file.variable(name, value) for name, value in variables.items()},
            interpreter=interpreter,
            wrapped=tuple(self._wrapped(*entry) for entry in file.mapping(own.get("folders"), "folders").items()),
            notes=(*self.notes, *self.pip.notes),
            is_record=is_record(self.conda),
            **self.pip.as_fields(),
        )

    def _add(self, item: yaml.Node) -> None:
        if not isinstance(item, yaml.MappingNode):
            self._add_conda(item)
            return
        for key, value in self.file.mapping(item, "a dependency").items():
            if key == "pip":
                for line in filter(self._is_for_here, self.file.sequence(value, "pip")):
                    self.pip.add(self.file.text(line, "a pip requirement"), self.file.source, line.start_mark.line + 1)
            elif (selected := _holds(key[3:]) if key.startswith("sel(") else None) is True:
                self._add_conda(value)
            elif selected is None:
                raise self.file.error(
                    item, "only pip: may have a colon here", "Write a conda package as '- name=version'."
                )

    def _add_conda(self, node: yaml.Node) -> None:
        if is_blank(node) or not self._is_for_here(node):
            return
        text = self.file.text(node, "a dependency")
        if conda_pin(text) is None:
            problem = f"{quoted(text)} is not a conda package"
            raise self.file.error(node, problem, "Write it as name, name=version or name=version=build.")
        self.conda.append(text)

    def _is_for_here(self, node: yaml.Node) -> bool:
        if not is_for_here("".join(self.file.source.lines[node.start_mark.line : node.start_mark.line + 1])):
            self.notes.append(
                f"{self.file.label}: left out line {node.start_mark.line + 1}, which is for another OS or processor."
            )
            return False
        return True

    def _wrapped(self, name: str, node: yaml.Node) -> WrappedFiles:
        files, into = self._path(self.file.field(node, "files", name)), Path(self.file.field(node, "into", name, "."))
        if into.is_absolute() or ".." in into.parts:
            raise self.file.error(node, f"into: of {name} leaves site-packages", "Give a path within it.")
        if "**" in files.name or not files.name.strip("."):
            raise self.file.error(node, f"files: of {name} is no pattern of names", "Write it like /folder/libcudnn*.")
        return WrappedFiles(name, self.file.field(node, "version", name), files.parent, files.name, str(into))

    def _path(self, text: str) -> Path:
        """Links are not resolved: a virtualenv's python is one."""
        return self.file.folder / os.path.expanduser(text)


def is_for_here(line: str) -> bool:
    """By a selector such as '# [win]', as conda-lock reads them."""
    selector = _SELECTOR.search(line.rstrip()[-100:])
    return not selector or _holds(selector[1]) is not False


def _holds(selector: str) -> bool | None:
    """None for a comment that is no selector."""

    def value(node: ast.AST) -> bool:
        match node:
            case ast.BoolOp(op, values):
                return (all if isinstance(op, ast.And) else any)(list(map(value, values)))
            case ast.UnaryOp(ast.Not(), operand):
                return not value(operand)
        return _SELECTED[getattr(node, "id", "")]

    try:
        return value(ast.parse(selector.strip(), mode="eval").body)
    except (KeyError, SyntaxError, ValueError, MemoryError, RecursionError):
        return None
