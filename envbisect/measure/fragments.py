"""What a script imports, and what a pasted fragment takes for imported."""

import ast
import builtins
import importlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

from envbisect.measure.cells import bound_names, is_python
from envbisect.measure.well_known import ALIASES, OF_THE_STANDARD_LIBRARY, PROJECTS
from envbisect.probe.rewriting import HOOKS

_OF_LIGHTNING = re.compile(r"Trainer|Lightning\w+|seed_everything|callbacks")  # polars is called pl too
_NO_TIMER = "lambda *_, **__: __import__('contextlib').suppress()"
_DEFINITIONS = ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign


def trees_of(sources: Iterable[str | bytes]) -> Iterator[ast.AST]:
    """With the code that a magic has become a string of."""
    for tree in (ast.parse(source) for source in sources if is_python(source)):
        yield tree
        for node in ast.walk(tree):
            match node:
                case ast.Call(ast.Attribute(ast.Name(name)), [ast.Constant(str(code))]) if name == HOOKS:
                    yield from trees_of([code])


def lacking_imports(trees: Iterable[ast.AST]) -> list[str]:
    """A statement for each usual name that is used as a module, and bound nowhere. A timer of the poster's own is
    stood in for."""
    nodes, taken = _nodes(trees), defaultdict[str, set[str]](set)
    bound, timers = set(bound_names(nodes)), set()
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(name), attribute):
                taken[name].add(attribute)
            case ast.withitem(ast.Call(ast.Name(name)), None) if "time" in name.lower():
                timers.add(name)
    if "*" in bound:  # it may bring any of them
        taken = defaultdict(set, {name: own for name, own in taken.items() if name in ("np", "pd", "plt")})
        timers = set()
    modules = {name: _module_of(name, taken[name]) for name in sorted(taken.keys() - bound)}
    imports = [f"import {module}" + f" as {name}" * (name != module) for name, module in modules.items() if module]
    return imports + [f"{name} = {_NO_TIMER}" for name in sorted(timers - bound)]


def unbound_names(trees: Iterable[ast.AST]) -> list[str]:
    """That it calls, or that look like a class's. Any other is more likely the poster's data."""
    nodes, used = _nodes(trees), set()
    for node in nodes:
        match node:
            case ast.Call(ast.Name(name)):
                used.add(name)
            case ast.Name(name) if name[0].isupper() and not name.isupper():
                used.add(name)
    return sorted(used.difference(bound_names(nodes), dir(builtins)))


def uncalled_tests(trees: Iterable[ast.AST]) -> list[ast.FunctionDef | ast.ClassDef]:
    """Of a file that does nothing but define things."""
    statements = [node for tree in trees for node in getattr(tree, "body", ())]
    is_a_text = (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) for node in statements)
    if not all(own or isinstance(node, _DEFINITIONS) for node, own in zip(statements, is_a_text, strict=True)):
        return []
    used = {node.id for node in _nodes(statements) if isinstance(node, ast.Name)}
    defined = (node for node in statements if isinstance(node, ast.FunctionDef | ast.ClassDef))
    return [node for node in defined if re.match(r"test_|Test[A-Z]", node.name) and node.name not in used]


def _nodes(trees: Iterable[ast.AST]) -> list[ast.AST]:
    return [node for tree in trees for node in ast.walk(tree)]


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
