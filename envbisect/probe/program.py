"""Runs a user's file, module or cells as `__main__`, the way that Python would."""

import ast
import builtins
import linecache
import os
import sys
from contextlib import ExitStack
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from itertools import repeat
from types import ModuleType
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

from . import rewriting
from .rewriting import HOOKS
from .worker import Message, Refusal

_NOT_OWN = tuple(os.path.realpath(path) + os.sep for path in (sys.prefix, os.path.dirname(__file__)))
_GET_CODE = SourceFileLoader.get_code
_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)


class Program:
    """A place is FILE:LINE, with the file's path from the script's folder, or the name of a cell."""

    def __init__(self, script: Message, hooks: Any) -> None:
        self.script, self.spec = script, None
        self.file = os.path.abspath(script["file"]) if script["file"] else ""
        self.root = os.path.dirname(os.path.realpath(self.file)) if self.file else os.getcwd()
        self.folder, self.path = os.getcwd(), [self.root, *sys.path]
        self.cells: Dict[str, Message] = {cell["name"]: cell for cell in script["cells"]}
        self.trees: Dict[str, Any] = {}
        self.codes: List[Tuple[Any, str]] = []
        self.main, self.hooks = ModuleType("__main__"), hooks
        self.loop: Any = None  # that tells of its passes
        self._names: Dict[str, Optional[str]] = {}
        self._changes: Dict[str, List[Any]] = {}  # by file
        for name, cell in self.cells.items():  # for tracebacks, and for torch.jit
            linecache.cache[name] = (0, None, cell["shown"].splitlines(True), name)
        setattr(builtins, HOOKS, hooks)

    def own_name(self, file: str) -> Optional[str]:
        """None for a file that is not the user's."""
        if file not in self._names:
            real = os.path.realpath(file)
            is_near = real.startswith((self.root + os.sep, os.path.realpath(self.folder) + os.sep))
            is_own = is_near and os.path.isfile(real) and not real.startswith(_NOT_OWN) and "site-packages" not in real
            self._names[file] = file if file in self.cells else os.path.relpath(real, self.root) if is_own else None
        return self._names[file]

    def place(self, file: str, line: int) -> str:
        return f"{self.own_name(file) or os.path.basename(file)}:{line}"

    def tree(self, file: str) -> Any:
        """A new one each time."""
        if file in self.cells:
            return ast.parse(self.cells[file]["source"], file)
        with open(file, "rb") as opened:
            return ast.parse(opened.read(), file)

    def prepare(self, loop: str = "", parts: str = "", left: Sequence[str] = ()) -> None:
        """`loop` is the place of one that tells of its passes. `parts` of the script tell when they begin and end: its
        "statements", or what it has "marked" by timing it itself. The loops and calls at `left` get a way out."""
        self.parts = parts
        sys.path[:], sys.argv = self.path, [self.script["file"] or "-m", *self.script["arguments"]]
        if self.script["module"]:
            self._find_module(self.script["module"])
        self.trees = {file: self.tree(file) for file in self.cells or [self.file]}
        for where in left:
            self._rewrite(where, rewriting.with_a_way_out)
        statements = [node for tree in self.trees.values() for node in tree.body]
        work = statements[rewriting.head_length(statements) :]
        if loop:
            self._rewrite(loop, self._follow_loop)
        for file, tree in self.trees.items():
            place, is_timed = partial(self.place, file), parts == "marked" and self.cells.get(file, {}).get("timed")
            if self.hooks.keeps_values and file in self.cells:
                rewriting.show_values(tree, file)
            # Nothing may come before an import from __future__.
            counts = [node in work and getattr(node, "module", "") != "__future__" for node in tree.body]
            start = counts.index(True) if any(counts) else len(counts)
            head, rest = tree.body[:start], tree.body[start:]
            begins = [rewriting.statement(HOOKS + ".imported()", rest[0])] if rest and work[0] in tree.body else []
            if parts == "statements":
                rest = [rewriting.timed([node], place) for node in rest]
            tree.body = head + begins + ([rewriting.timed(rest, place)] if rest and is_timed else rest)
            if parts == "statements" and self.own_name(file):
                rewriting.mark_readings(tree, place)
            if parts == "marked" and self.own_name(file) and file != "--setup":
                rewriting.mark_own_timers(tree, place)
            self.codes.append((compile(tree, file, "exec", _AWAIT * (file in self.cells), dont_inherit=True), file))

    def _find_module(self, name: str) -> None:
        spec: Any = find_spec(name)
        if spec and spec.submodule_search_locations is not None:
            spec = find_spec(name + ".__main__")
        if spec is None:
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)
        self.spec, self.file = spec, spec.origin

    def _follow_loop(self, tree: Any, place: str, line: int) -> None:
        self.loop = rewriting.loop_round(tree, line)
        if self.loop is None:
            raise Refusal("input", f"there is no for or while loop at {place}")
        rewriting.with_passes(tree, self.loop)

    def _rewrite(self, place: str, change: Callable[[Any, str, int], None]) -> None:
        """That may lie in a module which is still to be imported."""

        def get_code(loader: Any, module: str) -> Any:
            changes = self._changes.get(os.path.realpath(loader.path))
            if not changes:
                return _GET_CODE(loader, module)
            tree = self.tree(loader.path)
            for change, place, line in changes:
                change(tree, place, line)
            return compile(tree, loader.path, "exec", dont_inherit=True)

        name, line = place.rsplit(":", 1)
        wanted = os.path.realpath(os.path.join(self.root, name))
        self._changes.setdefault(wanted, []).append((change, place, int(line)))
        for file, tree in self.trees.items():
            if file == name or os.path.realpath(file) == wanted:
                change(tree, place, int(line))
        SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]

    def run(self) -> None:
        sys.argv = [self.script["file"] or self.file or "-c", *self.script["arguments"]]
        names = vars(self.main)
        names.update(__name__="__main__", __doc__=None, __spec__=self.spec, __loader__=None, __builtins__=builtins)
        names.update(__package__=getattr(self.spec, "parent", None), **{HOOKS: self.hooks})
        # A spawned child imports __file__, and cells are no Python file.
        names.update({"display": print} if self.cells else {"__file__": self.file})
        sys.modules["__main__"] = self.main
        try:
            for code, _ in self.codes:
                self.hooks.awaited(eval(code, names))
        except SystemExit as ending:
            if ending.code:
                raise
        if self.hooks.ending == "kill":
            self._join_threads()

    def _join_threads(self) -> None:
        for thread in sys.modules["threading"].enumerate() if "threading" in sys.modules else ():
            work = getattr(getattr(thread, "_target", None) or thread.run, "__code__", None)
            if work and not thread.daemon and self.own_name(work.co_filename):  # Python would wait for it
                place = self.place(work.co_filename, work.co_firstlineno)
                with self.hooks.part(place) if self.parts == "statements" else ExitStack():
                    thread.join()

    def snippet(self, source: str, frame: Any, is_repeated: bool) -> Callable[[int], None]:
        """The statement of a %time or a %timeit that `frame` has reached. One that is repeated sets no variable."""
        file, tree = frame.f_code.co_filename, ast.parse(source + "\npass" * (not ast.parse(source).body))
        ast.increment_lineno(tree, frame.f_lineno - 1)
        if not is_repeated:
            code = compile(tree, file, "exec", dont_inherit=True)
            return lambda _: exec(code, frame.f_globals, frame.f_locals)
        loop = rewriting.statement(f"for {HOOKS}_ in {HOOKS}s: pass", tree.body[0])
        loop.body, tree.body = tree.body, [loop]
        code, names = compile(tree, file, "exec", dont_inherit=True), {**frame.f_globals, **frame.f_locals}

        def run(times: int) -> None:
            names[HOOKS + "s"] = repeat(None, times)
            exec(code, names)

        return run

    def lacking(self, error: BaseException) -> List[str]:
        """What else the script imports at its top and the environment lacks, so that one run names them all."""
        if not isinstance(error, ModuleNotFoundError) or "." in (error.name or "."):
            return []
        names: List[str] = []
        for node in (node for file in self.trees for node in self.tree(file).body):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
        tops = dict.fromkeys(name.partition(".")[0] for name in names)
        return [name for name in tops if name not in (error.name, *sys.modules) and find_spec(name) is None]
