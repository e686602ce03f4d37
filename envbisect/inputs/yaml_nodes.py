"""Walks YAML's node tree, in which 3.10 is still text and every value knows its line."""

import re
from pathlib import Path

import yaml

from envbisect.errors import BadInput
from envbisect.inputs.text import read_text

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class YamlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        root = self._parse()
        self.sections = self.mapping(root, "the file") if isinstance(root, yaml.MappingNode) else {}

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

    def variable(self, name: str, value: yaml.Node) -> str:
        if not _VARIABLE_NAME.fullmatch(name):
            raise self.error(value, f"'{name}' is not a variable name", "Use letters, digits and underscores.")
        return self.text(value, f"the value of {name}")

    def field(self, parent: yaml.Node, name: str, what: str, default: str | None = None) -> str:
        node = self.mapping(parent, what).get(name)
        if node is not None and not is_blank(node):
            return self.text(node, name)
        if default is None:
            raise self.error(parent, f"{what} has no {name}:", "Add it, or write the file again with its tool.")
        return default

    def mapping(self, node: yaml.Node | None, what: str) -> dict[str, yaml.Node]:
        if node is None or is_blank(node):
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self.error(node, f"{what} is not a mapping", "Write one 'NAME: value' a line, with no dash.")
        entries: dict[str, yaml.Node] = {}
        for key, value in node.value:
            name = self.text(key, "a key")
            if name in entries:
                raise self.error(key, f"'{name}' is given twice", "Merge the two, or remove one.")
            entries[name] = value
        return entries

    def sequence(self, node: yaml.Node | None, what: str) -> list[yaml.Node]:
        if node is None or is_blank(node):
            return []
        if not isinstance(node, yaml.SequenceNode):
            raise self.error(node, f"{what} is not a list", "Start each entry with '- ' on a line of its own.")
        return list(node.value)

    def text(self, node: yaml.Node, what: str) -> str:
        if not isinstance(node, yaml.ScalarNode) or "\0" in node.value:
            raise self.error(node, f"{what} is not plain text", "Check the indentation, or put it in quotes.")
        return str(node.value)

    def error(self, node: yaml.Node, problem: str, next_step: str) -> BadInput:
        return BadInput(f"{self.path}, line {node.start_mark.line + 1}: {problem}.", next_step)


def _tidy(line: str) -> str:
    """Removes what editors and forums add and YAML forbids: tabs round a value, and the fence of a code block."""
    if line.startswith("```"):
        return ""
    content = line.lstrip(" \t")
    return (line[: len(line) - len(content)].expandtabs(2) + content).rstrip(" \t")


def is_blank(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"
