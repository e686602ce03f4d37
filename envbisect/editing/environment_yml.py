"""An environment.yml. Each edit replaces the characters of one value, so all else stays to the byte."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import yaml

from envbisect.editing import compiled, pyproject
from envbisect.editing.copy import shown
from envbisect.editing.draft import NotTried
from envbisect.editing.holds import Hold
from envbisect.editing.job import Job
from envbisect.editing.lines import conda_hold, conda_line
from envbisect.editing.requirements import Requirements
from envbisect.inputs.environment_yml import is_for_here
from envbisect.masking import MASK


def edit(job: Job) -> None:
    file = EnvironmentFile(job, job.path)
    file.rewrite()
    file.add_lacking()
    pyproject.unblock_projects(job)
    for hold in job.of("variable"):
        file.set_variable(hold)


class EnvironmentFile:
    def __init__(self, job: Job, path: Path) -> None:
        self.job, self.copy, self.path = job, job.copy, path
        self.pip = Requirements(job, compiled.steered)
        self.named = self.pip.named

    def rewrite(self) -> None:
        for node in self._each("conda"):
            if hold := conda_hold(node.value, self.job.holds):
                self.named.add(hold)
                is_gone = hold.package is None and self.job.spec.is_record
                self._replace(node, None if is_gone else conda_line(node.value, hold))
        for node in self._each("pip"):
            self.pip.follow(node.value, self.path)
            self._replace(node, self.pip.changed(node.value))

    def add_lacking(self) -> None:
        for hold in self.job.lacking("conda", self.named):
            self._add(self._list("conda"), hold.line, "dependencies")
        if self.pip.constraint_files:
            self.pip.add_lacking(self.path)
            return
        for line in list(self.pip.lacking()):
            if section := self._list("pip"):
                self._add(section, line, "pip")
            else:
                self._add(self._list("conda"), {"pip": [line]}, "dependencies")

    def set_variable(self, hold: Hold) -> None:
        if MASK in hold.version:
            raise NotTried(f"The value of {hold.name} is a secret.")
        key, value = self._entry(self._root(), "variables")
        name, old = self._entry(value, hold.name)
        line = f"{hold.name}: {json.dumps(hold.version)}"
        if name and old and hold.package is None:
            self._remove(name, old)
            self.copy.steps.append((f"In {shown(self.path)}, remove the variable:", hold.name))
            return
        if hold.package is None:
            return
        if name and old:
            self._splice(name.start_mark.index, old.end_mark.index, line)
        elif isinstance(value, yaml.MappingNode) and value.value:
            first = value.value[0][0].start_mark
            self._splice(first.index, first.index, line + (", " if value.flow_style else "\n" + " " * first.column))
        elif key and value:
            self._splice(key.end_mark.index, value.end_mark.index, f": {{{line}}}")
        elif (root := self._root()).flow_style:
            self._splice(root.start_mark.index + 1, root.start_mark.index + 1, f"variables: {{{line}}}, ")
        else:
            self.copy.put(self.path, f"{self.copy.text(self.path).rstrip()}\nvariables:\n  {line}\n")
        self.copy.steps.append((f"In {shown(self.path)}, under variables, set:", line))

    def _root(self) -> yaml.MappingNode:
        if not isinstance(root := _composed(self.copy.text(self.path)), yaml.MappingNode):
            raise NotTried(f"{shown(self.path)} is not valid YAML as it stands.")
        return root

    def _entry(self, parent: yaml.Node | None, name: str) -> tuple[yaml.Node | None, yaml.Node | None]:
        entries = parent.value if isinstance(parent, yaml.MappingNode) else ()
        return next(((key, value) for key, value in entries if key.value == name), (None, None))

    def _list(self, manager: str) -> yaml.SequenceNode | None:
        found = [self._entry(self._root(), "dependencies")[1]]
        if manager == "pip" and isinstance(found[0], yaml.SequenceNode):
            found = [self._entry(item, "pip")[1] for item in found[0].value]
        return next((node for node in found if isinstance(node, yaml.SequenceNode) and node.value), None)

    def _items(self, manager: str) -> list[yaml.ScalarNode]:
        text, nodes = self.copy.text(self.path), _scalars(self._list(manager))
        return [node for node in nodes if is_for_here(text[node.end_mark.index :].partition("\n")[0])]

    def _each(self, manager: str) -> Iterator[yaml.ScalarNode]:
        """An edit moves what follows it, so each is looked up anew, by its place from the end."""
        for left in range(len(self._items(manager)), 0, -1):
            yield self._items(manager)[-left]

    def _replace(self, node: yaml.ScalarNode, new: str | None) -> None:
        if new is None:
            self._remove(node, node)
        elif new != node.value:
            self._splice(node.start_mark.index, node.end_mark.index, self._scalar(new, node))
        if new != node.value:
            self.copy.say_replaced(self.path, node.value, new and f"- {new}")

    def _remove(self, first: yaml.Node, last: yaml.Node) -> None:
        """With its line, if it has one to itself."""
        text, start, end = self.copy.text(self.path), first.start_mark.index, last.end_mark.index
        before, rest = text[:start].rpartition("\n")[2], text[end:].partition("\n")[0]
        if before.strip() in ("", "-") and rest.partition("#")[0].strip() in ("", ","):
            self._splice(start - len(before), end + len(rest) + 1, "")
        else:
            self._splice(start, end + (rest.index(",") + 1 if rest.lstrip().startswith(",") else 0), "")

    def _add(self, section: yaml.SequenceNode | None, item: str | dict[str, list[str]], under: str) -> None:
        """After the last package, and so before a pip section that follows."""
        if section is None or (last := next(reversed(list(_scalars(section))), None)) is None:
            raise NotTried(f"{shown(self.path)} has no list of {under}.")
        text, end = self.copy.text(self.path), last.end_mark.index
        dash = text[: last.start_mark.index].rpartition("\n")[2]
        if section.flow_style:
            self._splice(end, end, f", {json.dumps(item)}")
        else:
            end += len(text[end:].partition("\n")[0].removesuffix("\r"))
            inner = f"pip:\n{' ' * len(dash)}- " if isinstance(item, dict) else ""
            self._splice(end, end, f"\n{dash}{inner}{self._scalar(_line_of(item), last)}")
        self.copy.say_added(self.path, f"- {_line_of(item)}", "pip" if isinstance(item, dict) else under)

    def _scalar(self, text: str, like: yaml.ScalarNode) -> str:
        if like.style == "'":
            return "'{}'".format(text.replace("'", "''"))
        section = self._list("conda")
        has_a_sign = ": " in text or " #" in text or (section and section.flow_style)
        is_within_brackets = "[" in self.copy.text(self.path)[: like.start_mark.index].rpartition("\n")[2]
        return json.dumps(text) if like.style or has_a_sign or is_within_brackets else text

    def _splice(self, start: int, end: int, new: str) -> None:
        text = self.copy.text(self.path)
        self.copy.put(self.path, text[:start] + new + text[end:])


@lru_cache(maxsize=1)
def _composed(text: str) -> yaml.Node | None:
    with suppress(yaml.YAMLError):
        root: yaml.Node | None = yaml.compose(text.encode(errors="replace").decode(), yaml.SafeLoader)
        return root
    return None


def _scalars(section: yaml.SequenceNode | None) -> Iterator[yaml.ScalarNode]:
    return (node for node in (section.value if section else ()) if isinstance(node, yaml.ScalarNode) and node.value)


def _line_of(item: str | dict[str, list[str]]) -> str:
    return item if isinstance(item, str) else item["pip"][0]
