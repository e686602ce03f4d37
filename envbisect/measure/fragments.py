"""What a script imports, and what a pasted fragment takes for imported."""

import ast
import importlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

from envbisect.measure.cells import is_python
from envbisect.measure.well_known import ALIASES, OF_THE_STANDARD_LIBRARY, PROJECTS
from envbisect.probe.rewriting import HOOKS

_OF_LIGHTNING = re.compile(r"Trainer|Lightning\w+|seed_everything|callbacks")  # polars is called pl too


def trees_of(sources: Iterable[str | bytes]) -> Iterator[ast.AST]:
    """With the code that a magic has become a string of."""
    for tree in (ast.parse(source) for source in sources if is_python(source)):
        yield tree
        for node in ast.walk(tree):
            match node:
                case ast.Call(ast.Attribute(ast.Name(name)), [ast.Constant(str(code))]) if name == HOOKS:
                    yield from trees_of([code])


def lacking_imports(trees: Iterable[ast.AST]) -> list[str]:
    """A statement for each usual name that is used as a module, and bound nowhere."""
    taken, bound = defaultdict[str, set[str]](set), set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Attribute(ast.Name(name), attribute):
                taken[name].add(attribute)
            case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
                bound.add(name)
            case ast.alias(name, alias):
                bound.add(alias or name.partition(".")[0])
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                bound.add(name)
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                bound.add(name)
    if "*" in bound:  # it may bring any of them
        taken = defaultdict(set, {name: own for name, own in taken.items() if name in ("np", "pd", "plt")})
    modules = {name: _module_of(name, taken[name]) for name in sorted(taken.keys() - bound)}
    return [f"import {module}" + f" as {name}" * (name != module) for name, module in modules.items() if module]


def _module_of(name: str, attributes: set[str]) -> str:
    if name == "pl":
        return "pytorch_lightning" if any(map(_OF_LIGHTNING.fullmatch, attributes)) else "polars"
    if name in OF_THE_STANDARD_LIBRARY:
        return name if attributes <= set(dir(importlib.import_module(name))) else ""
    return ALIASES.get(name) or (name if name in PROJECTS else "")


def needed_modules(trees: Iterable[ast.AST]) -> list[str]:
    """The top-level ones beyond the standard library. One in a `try`, an `if` or a function may never be needed."""
    found = []
    for node in (node for tree in trees for node in _surely_run(tree)):
        match node:
            case ast.Import(names):
                found += [alias.name for alias in names]
            case ast.ImportFrom(str(module), _, 0):
                found.append(module)
    tops = dict.fromkeys(name.partition(".")[0] for name in found)
    return [name for name in tops if name not in sys.stdlib_module_names]


def _surely_run(node: ast.AST) -> Iterator[ast.AST]:
    for inner in getattr(node, "body", ()):
        is_main = isinstance(inner, ast.If) and "__main__" in ast.unparse(inner.test)
        yield from _surely_run(inner) if is_main or isinstance(inner, ast.With) else [inner]
