"""The files of the user's that a script is made of."""

import ast
import hashlib
import os
from collections.abc import Iterable, Iterator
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
    whole = (os.path.abspath(file) for file in files if file.endswith(".py"))
    near = (file for file in whole if file.startswith((f"{root}/", f"{Path.cwd()}/")))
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


def imported_by(files: Iterable[Path], modules: Iterable[str], root: Path) -> list[Path]:
    """As `with_imports`, but of a package only the modules that are named, and the __init__.py above them."""
    todo, found = [*files, *(file for name in modules for file in _files_on_the_way(f"{name}.__main__", root))], set()
    while todo:
        if (file := todo.pop().resolve()).is_file() and file not in found:
            found.add(file)
            for name in _imported_names(file, relative=True):
                level = len(name) - len(name.lstrip("."))
                folders = file.parents[level - 1 : level] if level else (file.parent, root)
                todo += (module for folder in folders for module in _files_on_the_way(name.lstrip("."), folder))
    return sorted(found)


def _files_on_the_way(name: str, folder: Path) -> Iterator[Path]:
    for part in name.split("."):
        folder /= part
        yield from (Path(f"{folder}.py"), folder / "__init__.py")


def files_of_module(name: str, folder: Path) -> list[Path]:
    """Those that may hold it. A package counts whole, and a folder without __init__.py only with what is named."""
    top = folder / name.partition(".")[0]
    if (top / "__init__.py").exists():
        return list(top.rglob("*.py"))
    place = folder / name.replace(".", "/")
    return [Path(f"{top}.py"), Path(f"{place}.py"), place / "__init__.py", place / "__main__.py"]


def _imported_names(code: Path | str, relative: bool = False) -> set[str]:
    names = set()
    with suppress(OSError, RecursionError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(code if isinstance(code, str) else code.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and (node.module or relative):
                dots, module = "." * node.level if relative else "", f"{node.module}." if node.module else ""
                names |= {dots + module + alias.name for alias in node.names} | {dots + module[:-1]}
    return names
