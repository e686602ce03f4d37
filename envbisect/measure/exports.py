"""Where a name comes from that a pasted fragment uses, and never imports. No code of the environment is run."""

import ast
import importlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from envbisect.measure.well_known import OF_THE_STANDARD_LIBRARY

_PUBLIC = re.compile(r"lib/python[^/]+/site-packages/((?:(?!tests?/)[A-Za-z]\w*/)*)(?:__init__|([A-Za-z]\w*))\.pyi?")

Offered = Mapping[str, Collection[str]]  # the modules that have each name


def public_modules(paths: Collection[str]) -> dict[str, str]:
    """By their files' paths within a prefix."""
    found = filter(None, map(_PUBLIC.fullmatch, paths))
    return {own[0]: (own[1] + (own[2] or "")).strip("/").replace("/", ".") for own in found}


def offered_by(prefix: Path, modules: Mapping[str, str], names: Collection[str]) -> Offered:
    found: dict[str, set[str]] = {name: set() for name in names}
    mention = re.compile(rf"\b({'|'.join(names)})\b".encode())
    for path, module in modules.items():
        if mention.search(source := (prefix / path).read_bytes()):
            with suppress(SyntaxError, ValueError):
                for name in found.keys() & _exports(ast.parse(source), is_package="__init__" in path):
                    found[name].add(module)
    return found


def _exports(tree: ast.Module, is_package: bool) -> Iterator[str]:
    for node in tree.body:
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.ImportFrom(names=names) if is_package:
                yield from (alias.asname or alias.name for alias in names)
            case ast.Assign([ast.Name("__all__" | "_import_structure")], value):  # the second is imported lazily
                yield from (str(own.value) for own in ast.walk(value) if isinstance(own, ast.Constant))


def import_of(name: str, sides: Sequence[Offered]) -> str:
    """From the one module nearest to the top that has it on every side. Empty if that is not certain."""
    modules = set.intersection(*(set(side[name]) for side in sides))
    if not any(side[name] for side in sides):
        modules = {own for own in OF_THE_STANDARD_LIBRARY if _is_its_own(importlib.import_module(own), name)}
    depth = min((module.count(".") for module in modules), default=0)
    nearest = [module for module in modules if module.count(".") == depth]
    return f"from {nearest[0]} import {name}" if len(nearest) == 1 else ""


def _is_its_own(module: object, name: str) -> bool:
    return name in getattr(module, "__all__", dir(module))
