"""Reads conda's environment.yml."""

import os
from pathlib import Path

import yaml
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from envbisect.errors import BadInput
from envbisect.inputs.pip_lines import PipLines
from envbisect.inputs.spec import EnvironmentSpec, WrappedFiles
from envbisect.inputs.yaml_nodes import YamlFile, is_blank

_KNOWN_SECTIONS = {"name", "prefix", "channels", "dependencies", "variables", "platforms", "category", "envbisect"}
_EXPORT_HINT = "Give a file with a dependencies: list, such as the output of 'conda env export'."


def read_environment_yml(file: YamlFile) -> EnvironmentSpec:
    return _Reader(file).read()


class _Reader:
    def __init__(self, file: YamlFile) -> None:
        self.file, self.path = file, file.path

    def read(self) -> EnvironmentSpec:
        sections = self.file.sections
        own = self.file.mapping(sections.get("envbisect"), "envbisect")
        if unknown := sorted(own.keys() - {"interpreter", "folders"}):
            raise self.file.error(own[unknown[0]], f"envbisect: has no '{unknown[0]}'", "Use interpreter or folders.")
        conda: list[str] = []
        pip = PipLines()
        for item in self.file.sequence(sections.get("dependencies"), "dependencies"):
            if isinstance(item, yaml.MappingNode):
                pip.add(self._pip_section(item), self.path)
            elif not is_blank(item):
                conda.append(self._match_spec(item))
        interpreter = self._path(self.file.text(own["interpreter"], "interpreter")) if "interpreter" in own else None
        if interpreter and (conda or pip.requirements):
            raise BadInput(f"{self.path} has both an interpreter and dependencies.", "Remove one of the two.")
        if not (conda or pip.requirements or interpreter):
            raise BadInput(f"{self.path} lists no dependencies.", _EXPORT_HINT)
        channels = self.file.sequence(sections.get("channels"), "channels")
        return EnvironmentSpec(
            label=str(self.path),
            folder=self.path.absolute().parent,
            channels=tuple(self.file.text(item, "a channel") for item in channels if not is_blank(item)),
            conda=tuple(conda),
            pip=tuple(pip.requirements),
            pip_constraints=tuple(pip.constraints),
            pip_options=tuple(pip.options),
            variables={
                name: self.file.variable(name, value)
                for name, value in self.file.mapping(sections.get("variables"), "variables").items()
            },
            interpreter=interpreter,
            wrapped=tuple(self._wrapped(*entry) for entry in self.file.mapping(own.get("folders"), "folders").items()),
            notes=tuple(
                f"{self.path}: ignored the section '{name}', as conda does."
                for name in sections
                if name not in _KNOWN_SECTIONS
            ),
        )

    def _pip_section(self, item: yaml.MappingNode) -> list[str]:
        section = self.file.mapping(item, "a dependency")
        if list(section) != ["pip"]:
            raise self.file.error(item, "only pip: may have a colon here", "Write a conda package as '- name=version'.")
        return [self.file.text(line, "a pip requirement") for line in self.file.sequence(section["pip"], "pip")]

    def _match_spec(self, node: yaml.Node) -> str:
        text = self.file.text(node, "a dependency")
        try:
            MatchSpec(text, strict=False)
        except InvalidMatchSpecError as error:
            raise self.file.error(
                node,
                f"'{text}' is not a conda package ({error})",
                "Write it as name, name=version or name=version=build.",
            ) from None
        return text

    def _wrapped(self, name: str, node: yaml.Node) -> WrappedFiles:
        files, into = self._path(self.file.field(node, "files", name)), Path(self.file.field(node, "into", name, "."))
        if into.is_absolute() or ".." in into.parts:
            raise self.file.error(node, f"into: of {name} leaves site-packages", "Give a path within it.")
        if "**" in files.name or not files.name.strip("."):
            raise self.file.error(node, f"files: of {name} is no pattern of names", "Write it like /folder/libcudnn*.")
        return WrappedFiles(name, self.file.field(node, "version", name), files.parent, files.name, str(into))

    def _path(self, text: str) -> Path:
        """Links are not resolved: a virtualenv's python is one."""
        return self.path.absolute().parent / os.path.expanduser(text)
