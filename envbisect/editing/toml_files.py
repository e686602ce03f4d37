"""Edits the requirements in a TOML file: lists of lines, and tables of names."""

import json
import re
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, String

from envbisect.editing.copy import shown
from envbisect.editing.draft import NotTried
from envbisect.editing.holds import Hold
from envbisect.editing.job import Job
from envbisect.editing.lines import conda_limits, pip_hold, pip_line
from envbisect.editing.toml_text import with_change
from envbisect.inputs.manifests import Keys, list_at, table_at, value_at, versions_in
from envbisect.inputs.pins import applies
from envbisect.inputs.poetry_locks import needs_in

_SCRIPT_BLOCK = re.compile(r"(?ms)^# /// script[ \t]*\n(.*?)^# ///[ \t]*$")
_LOCATION = ("git", "rev", "ref", "tag", "branch", "subdirectory", "url", "file", "path")


class TomlFile:
    """Or the block of metadata in a script."""

    def __init__(self, job: Job, path: Path) -> None:
        self.job, self.path = job, path
        self.named: set[Hold] = set()
        self._whole = job.copy.text(path)
        self._block = None if path.suffix == ".toml" else _SCRIPT_BLOCK.search(self._whole)
        self._read(re.sub(r"(?m)^# ?", "", self._block[1]) if self._block else self._whole)

    def rewrite_list(self, keys: Keys, holds: Sequence[Hold]) -> None:
        lines = list_at(self.document, keys)
        for line in [line for line in lines if isinstance(line, str)]:
            if hold := pip_hold(line, holds, self.job.python):
                self.named.add(hold)
                new = pip_line(str(line), hold)
                if new == line:
                    continue
                if new is None:
                    lines.remove(line)
                else:
                    lines[lines.index(line)] = _quoted_like(line, new)
                self.job.copy.say_replaced(self.path, str(line), new and self._item(new), ".".join(keys))
        self._save()

    def rewrite_table(self, keys: Keys, holds: Sequence[Hold]) -> None:
        """An entry is a range, a table with a version, or poetry's list of those."""
        table: Any = table_at(self.document, keys)
        by_name = {canonicalize_name(hold.name): hold for hold in holds}
        for name in [name for name in table if canonicalize_name(name) in by_name]:
            hold, before = by_name[canonicalize_name(name)], _written(name, table[name])
            entry = table[name]
            places = [(entry, index) for index in range(len(entry))] if isinstance(entry, list) else [(table, name)]
            if not (places := [(parent, at) for parent, at in places if self._applies(name, parent[at])]):
                continue
            self.named.add(hold)
            if hold.package:
                for parent, at in places:
                    self._rewrite_entry(parent, at, hold)
            elif hold.is_wanted:
                del table[name]
            after = _written(name, table[name]) if name in table else None
            self.job.copy.say_replaced(self.path, before, after, ".".join(keys))
        self._save()

    def add_to_list(self, keys: Keys, line: str) -> None:
        table = self._table(keys[:-1])
        if keys[-1] not in table:
            table[keys[-1]] = tomlkit.array()
        if not isinstance(table[keys[-1]], list):
            raise NotTried(f"In {shown(self.path)}, {'.'.join(keys)} is not a list.")
        lines = table[keys[-1]]
        # After several items and a comment on one line, tomlkit would append to the comment.
        is_crowded = re.search(r"""["'], *["'][^\n]*#""", lines.as_string())
        (lines.add_line if is_crowded else lines.append)(line)
        self.job.copy.say_added(self.path, self._item(line), ".".join(keys))
        self._save()

    def add_to_table(self, keys: Keys, hold: Hold) -> None:
        table = self._table(keys)
        table[hold.name] = self._entry(hold.limit, hold.build, hold)
        self.job.copy.say_added(self.path, _written(hold.name, table[hold.name]), ".".join(keys))
        self._save()

    def drop_location(self, keys: Keys, hold: Hold) -> None:
        """From uv's table of sources, where it would overrule the line."""
        table: Any = table_at(self.document, keys)
        for name in [name for name in table if canonicalize_name(name) == hold.name]:
            if _is_a_location(table[name]) or hold.url:
                self.job.copy.say_replaced(self.path, _written(name, table[name]), None, ".".join(keys))
                del table[name]
        self._save()

    def _item(self, line: str) -> str:
        return f"#   {json.dumps(line)}," if self._block else f"{json.dumps(line)},"

    def _applies(self, name: str, entry: Any) -> bool:
        limits = {key: entry[key] for key in ("markers", "python", "platform") if _has(entry, key)}
        return any(not own or applies(f"x ; {own}", self.job.python) for *_, own in needs_in({name: limits}))

    def _rewrite_entry(self, parent: Any, at: str | int, hold: Hold) -> None:
        entry = parent[at]
        is_a_table = isinstance(entry, Mapping)
        if is_a_table and not ("version" in entry or _is_a_location(entry) or hold.url) and self._only_adds(entry):
            return
        own, own_build = versions_in(entry), str(entry.get("build", "")) if is_a_table else ""
        if hold.key.manager == "conda":
            own, own_build = (own, own_build) if is_a_table else _with_build(own)
            versions, build = conda_limits(own, own_build, hold)
        else:
            versions, build = hold.narrowed(own), ""
        if (versions, build) == (own, own_build) and not (hold.url or _is_a_location(entry)):
            return
        new = self._entry(versions or (hold.limit if _is_a_location(entry) else "*"), build, hold)
        if not is_a_table:
            parent[at] = _quoted_like(entry, new) if isinstance(new, str) else new
            return
        fields = {"version": new} if isinstance(new, str) else new
        for key in [key for key in ("version", *_LOCATION) if key in entry and key not in fields]:
            del entry[key]
        for key, value in fields.items():
            entry[key] = _quoted_like(entry.get(key), str(value))

    def _only_adds(self, entry: Mapping[str, Any]) -> bool:
        """Beside [project], poetry's own table may give no more than a package's source."""
        return "source" in entry and value_at(self.document, ("project", "dependencies")) is not None

    def _entry(self, versions: str, build: str, hold: Hold) -> str | InlineTable:
        if not (hold.url or build):
            return versions
        fields = {"version": versions, "build": build}
        is_pipfile = self.path.name == "Pipfile"
        if git := re.fullmatch(r"git\+(.*)@([^@#]+)(?:#subdirectory=(.*))?", hold.url):
            fields = {"git": git[1], "ref" if is_pipfile else "rev": git[2], "subdirectory": git[3]}
        elif hold.url:
            fields = {"file" if is_pipfile else "url": hold.url}
        table = tomlkit.inline_table()
        table.update({key: value for key, value in fields.items() if value})
        return table

    def _table(self, keys: Keys) -> Any:
        table: Any = self.document
        for depth, key in enumerate(keys, 1):
            if key not in table:
                is_inline = isinstance(table, InlineTable)
                table[key] = tomlkit.inline_table() if is_inline else tomlkit.table(depth < len(keys))
            if not isinstance(table := table[key], MutableMapping):
                raise NotTried(f"In {shown(self.path)}, {'.'.join(keys[:depth])} is not a table.")
        return table

    def _read(self, text: str) -> None:
        try:
            self.document = tomlkit.parse(text)
        except TOMLKitError as error:
            raise NotTried(f"{shown(self.path)} is not valid TOML: {error}.") from None
        self._text, self._dumped = text, tomlkit.dumps(self.document)

    def _save(self) -> None:
        if (dumped := tomlkit.dumps(self.document)) == self._dumped:
            return
        meant, text = self.document.unwrap(), with_change(self._text, self._dumped, dumped)
        self._read(text)
        if self.document.unwrap() != meant:
            raise NotTried(f"{shown(self.path)} cannot be edited without a change to its layout.")
        if self._block:
            block = "".join(f"# {line}\n" if line else "#\n" for line in text.splitlines())
            text = self._whole[: self._block.start(1)] + block + self._whole[self._block.end(1) :]
        self.job.copy.put(self.path, text)


def _has(entry: object, key: str) -> bool:
    return isinstance(entry, Mapping) and key in entry


def _is_a_location(entry: object) -> bool:
    return any(_has(entry, key) for key in _LOCATION)


def _with_build(own: str) -> tuple[str, str]:
    """Of pixi's short form, "1.2 cpu*"."""
    found = re.fullmatch(r"(.*[\w*])\s+([\w.+*]+)", own)
    return (found[1], found[2]) if found else (own, "")


def _quoted_like(old: object, new: str) -> String:
    is_literal = isinstance(old, String) and old.as_string().startswith("'")
    return tomlkit.string(new, literal=is_literal and "'" not in new)


def _written(name: str, entry: Any) -> str:
    """On one line."""

    def value(item: Any) -> str:
        if isinstance(item, dict):
            return f"{{{', '.join(f'{key} = {value(inner)}' for key, inner in item.items())}}}"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else json.dumps(item, default=str)

    return f"{tomlkit.key(name).as_string()} = {value(entry.unwrap() if hasattr(entry, 'unwrap') else entry)}"
