"""The files of the user's that a script is made of."""

import ast
import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from envbisect import probe
from envbisect.store.prefix import Prefix

_HASHED_BYTES = 2**24
_PROBE = os.path.dirname(probe.__file__)


def file_state(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            return hashlib.sha256(opened.read(_HASHED_BYTES)).hexdigest()
    except OSError:
        return ""


def own_modules(files: Iterable[str], prefix: Prefix, root: Path) -> list[str]:
    """Of the files that a process has loaded, the user's modules."""
    near = (file for file in files if file.endswith(".py") and file.startswith((f"{root}/", f"{Path.cwd()}/")))
    return sorted(file for file in near if not prefix.holds(file) and os.path.dirname(file) != _PROBE)


def with_imports(files: Iterable[Path], root: Path, cells: Iterable[str] = ()) -> list[Path]:
    """And the modules that they, or the code of `cells`, import from beside them or from `root`."""
    todo, found = list(files), set()
    todo += (module for cell in cells for name in _imported_names(cell) for module in files_of_module(name, root))
    while todo:
        if (file := todo.pop().resolve()).is_file() and file not in found:
            found.add(file)
            for name in _imported_names(file):
                todo += (module for folder in (file.parent, root) for module in files_of_module(name, folder))
    return sorted(found)


def files_of_module(name: str, folder: Path) -> list[Path]:
    """Those that may hold it. A package counts whole, and a folder without __init__.py only with what is named."""
    top = folder / name.partition(".")[0]
    if (top / "__init__.py").exists():
        return list(top.rglob("*.py"))
    place = folder / name.replace(".", "/")
    return [Path(f"{top}.py"), Path(f"{place}.py"), place / "__init__.py", place / "__main__.py"]


def _imported_names(code: Path | str) -> set[str]:
    names = set()
    with suppress(OSError, RecursionError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(code if isinstance(code, str) else code.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module:
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names
