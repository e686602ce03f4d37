"""The files of the user's that a script is made of."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def with_imports(files: Iterable[Path], root: Path) -> list[Path]:
    """And the modules that they import from beside them or from `root`."""
    todo, found = list(files), set()
    while todo:
        if (file := todo.pop().resolve()).is_file() and file not in found:
            found.add(file)
            for name in _imported_names(file):
                for folder in (file.parent, root):
                    is_package = (folder / name / "__init__.py").exists()
                    todo += (folder / name).rglob("*.py") if is_package else [folder / f"{name}.py"]
    return sorted(found)


def _imported_names(file: Path) -> set[str]:
    names = set()
    with suppress(OSError, RecursionError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}
