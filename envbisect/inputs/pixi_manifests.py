"""What the manifest beside a pixi.lock asks for: a pixi.toml, or the [tool.pixi] of a pyproject.toml."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from envbisect.inputs.manifests import (
    Keys,
    Table,
    declared_in,
    list_at,
    manifest_beside,
    table_at,
    value_at,
    versions_in,
)
from envbisect.inputs.spec import Declared
from envbisect.inputs.text import Text

TABLES = {"dependencies": "conda", "constraints": "conda", "pypi-dependencies": "pip"}
_EDITABLE = re.compile(r"""\bpip install\b[^&;|]* (?:-e|--editable)[ =]["']?(\.[\w./-]*)""")


@dataclass(frozen=True)
class PixiManifest:
    name: str
    document: Table

    @classmethod
    def beside(cls, lock: Text) -> "PixiManifest":
        name = "pixi.toml" if lock.beside("pixi.toml") else "pyproject.toml"
        return cls(name, manifest_beside(lock, name))

    @property
    def root(self) -> Keys:
        return () if self.name == "pixi.toml" else ("tool", "pixi")

    def features(self, environment: str) -> list[str]:
        """Its own first. The default one has no name."""
        keys = (*self.root, "environments", environment)
        named = list_at(self.document, keys) or list_at(self.document, (*keys, "features"))
        return [*map(str, named), *([] if value_at(self.document, (*keys, "no-default-feature")) else [""])]

    def place_of(self, feature: str) -> Keys:
        return (*self.root, "feature", feature) if feature else self.root

    def tables(self, environment: str, platform: str) -> Iterator[tuple[str, Keys]]:
        """Those that hold there, each with its manager."""
        for place in map(self.place_of, self.features(environment)):
            for target in ((), ("target", "unix"), ("target", platform.partition("-")[0]), ("target", platform)):
                yield from ((manager, (*place, *target, name)) for name, manager in TABLES.items())


def installed_by_tasks(lock: Text, environment: str) -> Iterator[str]:
    """The folders that a task such as `pip install -e .` installs, and which the lock therefore lacks."""
    manifest = PixiManifest.beside(lock)
    for place in map(manifest.place_of, manifest.features(environment)):
        for task in table_at(manifest.document, (*place, "tasks")).values():
            command = task.get("cmd") if isinstance(task, dict) and "cwd" not in task else task
            words = command if isinstance(command, list) else [command] if isinstance(command, str) else []
            yield from _EDITABLE.findall(" ".join(map(str, words)))


def declared_for_pixi(lock: Text, environment: str, platform: str) -> Iterator[Declared]:
    manifest = PixiManifest.beside(lock)
    for manager, keys in manifest.tables(environment, platform):
        for name, entry in table_at(manifest.document, keys).items():
            yield Declared(f"{name} {versions_in(entry)}".strip(), manager=manager)
    yield from (own for own in declared_in(manifest.document) if own.part in manifest.features(environment))
