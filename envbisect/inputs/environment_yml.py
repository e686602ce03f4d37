"""Reads conda's environment.yml."""

import re
from pathlib import Path

import yaml
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from envbisect.errors import BadInput
from envbisect.inputs.pip_lines import PipLines
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.inputs.text import read_text

_KNOWN_SECTIONS = {"name", "prefix", "channels", "dependencies", "variables", "platforms", "category"}
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_EXPORT_HINT = "Give a file with a dependencies: list, such as the output of 'conda env export'."


def read_environment_yml(path: Path) -> EnvironmentSpec:
    return _Reader(path).read()


class _Reader:
    """Walks YAML's node tree, in which 3.10 is still text and every value knows its line."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> EnvironmentSpec:
        root = self._parse()
        sections = self._mapping(root, "the file") if isinstance(root, yaml.MappingNode) else {}
        conda: list[str] = []
        pip = PipLines()
        for item in self._sequence(sections.get("dependencies"), "dependencies"):
            if isinstance(item, yaml.MappingNode):
                pip.add(self._pip_section(item), self.path)
            elif not _is_blank(item):
                conda.append(self._match_spec(item))
        if not conda and not pip.requirements:
            raise BadInput(f"{self.path} lists no dependencies.", _EXPORT_HINT)
        channels = self._sequence(sections.get("channels"), "channels")
        return EnvironmentSpec(
            label=str(self.path),
            folder=self.path.absolute().parent,
            channels=tuple(self._text(item, "a channel") for item in channels if not _is_blank(item)),
            conda=tuple(conda),
            pip=tuple(pip.requirements),
            pip_constraints=tuple(pip.constraints),
            pip_options=tuple(pip.options),
            variables=self._variables(sections.get("variables")),
            notes=tuple(
                f"{self.path}: ignored the section '{name}', as conda does."
                for name in sections
                if name not in _KNOWN_SECTIONS
            ),
        )

    def _parse(self) -> yaml.Node | None:
        lines = [_tidy(line) for line in read_text(self.path).split("\n")]
        try:
            root: yaml.Node | None = yaml.compose("\n".join(lines), Loader=yaml.SafeLoader)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            where = f", line {mark.line + 1}" if mark else ""
            problem = getattr(error, "problem", None) or getattr(error, "reason", "nested too deeply")
            raise BadInput(
                f"{self.path}{where}: not valid YAML ({problem}).",
                "Check the indentation, brackets and quotes there and on the line before.",
            ) from None
        return root

    def _pip_section(self, item: yaml.MappingNode) -> list[str]:
        section = self._mapping(item, "a dependency")
        if list(section) != ["pip"]:
            raise self._error(item, "only pip: may have a colon here", "Write a conda package as '- name=version'.")
        return [self._text(line, "a pip requirement") for line in self._sequence(section["pip"], "pip")]

    def _match_spec(self, node: yaml.Node) -> str:
        text = self._text(node, "a dependency")
        try:
            MatchSpec(text, strict=False)
        except InvalidMatchSpecError as error:
            raise self._error(
                node,
                f"'{text}' is not a conda package ({error})",
                "Write it as name, name=version or name=version=build.",
            ) from None
        return text

    def _variables(self, node: yaml.Node | None) -> dict[str, str]:
        variables = {}
        for name, value in self._mapping(node, "variables").items():
            if not _VARIABLE_NAME.fullmatch(name):
                raise self._error(value, f"'{name}' is not a variable name", "Use letters, digits and underscores.")
            variables[name] = self._text(value, f"the value of {name}")
        return variables

    def _mapping(self, node: yaml.Node | None, what: str) -> dict[str, yaml.Node]:
        if node is None or _is_blank(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, f"{what} is not a mapping", "Write one 'NAME: value' a line, with no dash.")
        entries: dict[str, yaml.Node] = {}
        for key, value in node.value:
            name = self._text(key, "a key")
            if name in entries:
                raise self._error(key, f"'{name}' is given twice", "Merge the two, or remove one.")
            entries[name] = value
        return entries

    def _sequence(self, node: yaml.Node | None, what: str) -> list[yaml.Node]:
        if node is None or _is_blank(node):
            return []
        if not isinstance(node, yaml.SequenceNode):
            raise self._error(node, f"{what} is not a list", "Start each entry with '- ' on a line of its own.")
        return list(node.value)

    def _text(self, node: yaml.Node, what: str) -> str:
        if not isinstance(node, yaml.ScalarNode) or "\0" in node.value:
            raise self._error(node, f"{what} is not plain text", "Check the indentation, or put it in quotes.")
        return str(node.value)

    def _error(self, node: yaml.Node, problem: str, next_step: str) -> BadInput:
        return BadInput(f"{self.path}, line {node.start_mark.line + 1}: {problem}.", next_step)


def _tidy(line: str) -> str:
    """Removes what editors and forums add and YAML forbids: tabs round a value, and the fence of a code block."""
    if line.startswith("```"):
        return ""
    content = line.lstrip(" \t")
    return (line[: len(line) - len(content)].expandtabs(2) + content).rstrip(" \t")


def _is_blank(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"
