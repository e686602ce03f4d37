"""Walks YAML's node tree, in which 3.10 is still text and every value knows its line."""

import re

import yaml

from envbisect.errors import BadInput
from envbisect.inputs.text import Text, is_prompt, is_talk

MAX_DEPTH = 50
MAX_NODES = 2_000_000  # with aliases written out

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_YAML_LINE = re.compile(r"""\s|#|- |-$|[][{}"']|[a-z_][\w-]*:(\s|$)""")


class YamlFile:
    def __init__(self, text: Text) -> None:
        self.source, self.label, self.folder = text, text.label, text.folder
        lines, self.notes = _without_talk(text)
        root = self._parse("\n".join(lines))
        self.sections = self.mapping(root, "the file") if isinstance(root, yaml.MappingNode) else {}

    def _parse(self, content: str) -> yaml.Node | None:
        try:
            self._check_size(content)
            root: yaml.Node | None = yaml.compose(content, Loader=_LOADER)
        except (yaml.YAMLError, UnicodeError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or getattr(error, "reason", "")
            where = f", line {mark.line + 1}" if mark else ""
            raise BadInput(
                f"{self.label}{where}: not valid YAML ({problem}).",
                "Check the indentation, brackets and quotes there and on the line before.",
            ) from None
        return root

    def _check_size(self, content: str) -> None:
        """On the stream of events, before a tree is built."""
        total, sizes = 0, {}
        open_nodes: list[tuple[str | None, int]] = []
        for event in yaml.parse(content, Loader=_LOADER):
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event.anchor, total))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = open_nodes.pop()
                sizes[anchor] = total - before
            total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
            if len(open_nodes) > MAX_DEPTH or total > MAX_NODES:
                problem = f"more than {MAX_NODES:,} values" if total > MAX_NODES else f"nested deeper than {MAX_DEPTH}"
                raise self.source.error(
                    getattr(event.start_mark, "line", 0) + 1, problem, "Check that it is an environment file."
                )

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
        return self.source.error(node.start_mark.line + 1, problem, next_step)


def _without_talk(text: Text) -> tuple[list[str], tuple[str, ...]]:
    """Blanks prompts and prose before and after the document, and turns tabs that indent into spaces."""
    lines = [re.sub(r"^[ \t]+", lambda indent: indent[0].expandtabs(2), line) for line in text.lines]
    own = [index for index, line in enumerate(lines) if _YAML_LINE.match(line) and not is_prompt(line)]
    first, last = min(own, default=0), max(own, default=len(lines))
    talk = {index for index, line in enumerate(lines) if not first <= index <= last and line and is_talk(line)}
    notes = text.ignoring(
        [index + 1 for index in sorted(talk) if not (is_prompt(lines[index]) or lines[index] == "---")]
    )
    return ["" if index in talk else line for index, line in enumerate(lines)], notes


def is_blank(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"
