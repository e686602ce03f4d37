"""A workload that is run as it stands: a file, a module, a notebook or a statement."""

import ast
import linecache
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from envbisect.errors import BadInput, listing, quoted
from envbisect.experiment.stepping import Stepping
from envbisect.inputs.text import Text
from envbisect.masking import without_secrets
from envbisect.measure import cells
from envbisect.measure.cells import Cell
from envbisect.measure.fragments import lacking_imports, needed_modules, trees_of, unbound_names, uncalled_tests
from envbisect.measure.sources import file_state, files_of_module, with_imports
from envbisect.model.lock import digest
from envbisect.probe.rewriting import loop_round, pacing_line

INTERPRETER = re.compile(r"python[\d.]*")

_FORM = 'Write it like --script "train.py --epochs 3", --script post.ipynb or --script "-m package.train".'
_MARKDOWN = (".md", ".markdown")
_PRELUDE, _CALLS = "(added imports)", "(added calls)"
_SMALL_FILE = 2**20  # an argument that names one may be a configuration
_SEEDS = re.compile(r"seed\w*\(|seed *=|random_state *=|default_rng\(\w|RandomState\(\w|PRNGKey\(|random\.key\(")
_PACES_ITSELF = re.compile(r"autorange\(|\bdo_bench\(|\bperfplot\.")


@dataclass(frozen=True)
class Script:
    name: str  # as it was given
    file: str = ""  # likewise
    module: str = ""
    arguments: tuple[str, ...] = ()
    cells: tuple[Cell, ...] = ()  # in place of the file's text, if that is no plain Python
    loop: str = ""
    timeout: float = 300.0  # for starting, and for any one step
    stepping: Stepping | None = None  # once it is known
    times_between: bool = False  # in place of its steps
    skipped: tuple[str, ...] = ()  # lines of a notebook
    ranks: int = 0
    prelude: tuple[str, ...] = ()  # imports that a fragment lacks. They are its first cell.

    def __post_init__(self) -> None:
        for cell in self.cells:  # for the lines that a profile quotes
            linecache.cache[cell.name] = (0, None, cell.shown.splitlines(True), cell.name)

    @classmethod
    def given(cls, text: str, loop: str = "", folder: Path = Path()) -> "Script":
        """The path of its file starts at `folder`."""
        try:
            words = [text] if os.path.isfile(folder / text) else shlex.split(text)
        except ValueError as error:
            raise BadInput(
                f"--script {quoted(without_secrets(text))} cannot be read: {str(error).lower()}.", _FORM
            ) from None
        if words and INTERPRETER.fullmatch(os.path.basename(words[0])):
            words = words[2:] if words[1:2] == ["-u"] else words[1:]
        if shell := [word for word in words if re.fullmatch(r"[|&;<>]+|\d>.*", word)]:
            raise BadInput(
                f"--script is not run by a shell, so it cannot take {shell[0]}.", "Leave that out, or use --command."
            )
        if own := cells.of_command(words):
            return cls(text, cells=tuple(own))._completed()
        if words[:1] == ["-m"] and re.fullmatch(r"\w[\w.]*", "".join(words[1:2])):
            return cls(text, module=words[1], arguments=tuple(words[2:]))._with_loop(loop)
        file = folder / os.path.expanduser("".join(words[:1]))
        if not os.path.isfile(file):
            variable = re.match(r"\w+=", text) and f"Set that variable with --env {without_secrets(words[0])}."
            launcher = (
                words[:1] in (["torchrun"], ["accelerate"], ["deepspeed"], ["bash"], ["uv"])
                and "Leave out the launcher, and give --ranks if it starts several processes. Or use --command."
            )
            raise BadInput(
                f"There is no script {quoted(without_secrets(''.join(words[:1])))}.", variable or launcher or _FORM
            )
        if file.suffix == ".sh":
            raise BadInput(f"{file} is no Python.", f'Time it with --command "bash {without_secrets(text)}".')
        content, skipped = file.read_bytes(), list[str]()
        if file.suffix.lower() == ".ipynb":
            own = cells.of_notebook(file.name, content, skipped)
        else:  # what does not parse here may be for a newer Python
            is_plain = cells.is_python(content) and file.suffix.lower() not in _MARKDOWN
            own = [] if is_plain else cells.of_pasted(Text.read(file), skipped)
            if not (own or is_plain) and file.suffix.lower() in _MARKDOWN:
                raise BadInput(f"{file} has no block of Python.", "Put the code between two lines of ```.")
        if not (
            any(cell.source.strip() for cell in own) if own or file.suffix.lower() == ".ipynb" else content.strip()
        ):
            raise BadInput(f"{file} has no code.", "Check that it was saved.")
        script = cls(text, str(file), "", tuple(words[1:]), tuple(own), skipped=tuple(skipped))
        return script._completed()._with_loop(loop)

    @classmethod
    def of_statement(cls, lines: Sequence[str], setup: Sequence[str], is_timed: bool = True) -> "Script":
        own = cells.of_statement("\n".join(lines), "\n".join(setup), is_timed)
        return cls("\n".join(lines), cells=tuple(own))._completed()

    def _completed(self) -> "Script":
        return self._with_its_tests_called().after(lacking_imports(self._trees()))

    def after(self, statements: Sequence[str]) -> "Script":
        if not statements:
            return self
        prelude = "\n".join([*self.prelude, *statements])
        own = (cell for cell in self._as_cells() if cell.name != _PRELUDE)
        return replace(self, cells=(Cell(_PRELUDE, prelude, prelude), *own), prelude=(*self.prelude, *statements))

    def _with_its_tests_called(self) -> "Script":
        """Or it would pass in every environment."""
        if not (tests := uncalled_tests(self._trees())):
            return self
        if any(isinstance(test, ast.ClassDef) or test.args.args or test.decorator_list for test in tests):
            raise BadInput(
                f"{self.name} only defines tests, which take pytest to run.",
                f"In place of --script, give --command {shlex.quote(f'pytest {self.name}')} --with pytest",
            )
        calls = "\n".join(f"{test.name}()" for test in tests)
        return replace(self, cells=(*self._as_cells(), Cell(_CALLS, calls, calls)))

    def _as_cells(self) -> tuple[Cell, ...]:
        if self.cells:
            return self.cells
        source = "\n".join(Text.read(Path(self.file)).lines)
        return (Cell(Path(self.file).name, source, source),)

    def as_in_a_session(self) -> "Script":
        """A fragment with bare expressions was typed where their values are shown."""
        nodes = [] if self.cells else [node for tree in self._trees() for node in ast.walk(tree)]
        is_a_program = any(isinstance(node, ast.Name) and node.id in ("__name__", "__file__") for node in nodes)
        top = (node for module in nodes[:1] for node in ast.iter_child_nodes(module))
        has_values = any(isinstance(node, ast.Expr) and not ast.unparse(node).startswith("print(") for node in top)
        return replace(self, cells=self._as_cells()) if has_values and not is_a_program else self

    def _trees(self) -> Iterator[ast.AST]:
        files = [Path(self.file).read_bytes()] if self.file and not self.cells else []
        return trees_of([*files, *(cell.source for cell in self.cells)])

    @property
    def needed_modules(self) -> list[str]:
        """That it imports, and that do not lie beside it."""
        names = needed_modules(self._trees())
        return [name for name in names if not any(os.path.exists(self.root / own) for own in (name, f"{name}.py"))]

    @property
    def unbound_names(self) -> list[str]:
        return unbound_names(self._trees())

    @property
    def remarks(self) -> Iterator[str]:
        if self.prelude:
            yield f"The code lacks imports, so it was run after these: {'; '.join(self.prelude)}."
        for cell in self.cells:
            if cell.name == _CALLS:
                yield f"The code only defines tests, so they were called: {listing(cell.source.split())}."

    def _with_loop(self, loop: str) -> "Script":
        if not loop:
            return self
        name, _, line = loop.rpartition(":")
        if not re.fullmatch("[0-9]{1,9}", line):
            raise BadInput(
                f"--loop {loop} names no line.", "Write it like --loop train.py:42, or post.ipynb#3:2 for a cell."
            )
        sources: dict[str, str | bytes] = {cell.name: cell.source for cell in self.cells}
        if (place := os.path.basename(name or self.file)) not in sources:
            file = next((file for file in (Path(name or self.file), self.root / name) if file.is_file()), None)
            if file is None or file.suffix.lower() == ".ipynb":
                cell = f"{listing(sources, 3)} are its cells." if sources else "Give its path from the current folder."
                raise BadInput(f"--loop {loop}: the script has no file or cell '{name}'.", cell)
            sources[place := os.path.relpath(file.resolve(), self.root)] = file.read_bytes()
        if cells.is_python(sources[place]):
            if (node := loop_round(ast.parse(sources[place]), int(line))) is None:
                raise BadInput(f"--loop {loop}: that line is in no loop.", "Give the line of a 'for' or a 'while'.")
            line = str(node.lineno)
        return replace(self, loop=f"{place}:{line}")

    @property
    def is_statement(self) -> bool:
        return not (self.file or self.module)

    @property
    def root(self) -> Path:
        """Where its imports and places start."""
        return Path(self.file).resolve().parent if self.file else Path.cwd()

    @property
    def folders(self) -> list[Path]:
        """What a container must see, beside the current folder."""
        return list(dict.fromkeys([self.root, Path(os.path.abspath(self.file)).parent])) if self.file else []

    @cached_property
    def sources(self) -> list[Path]:
        files = files_of_module(self.module, self.root) if self.module else [Path(self.file)] * bool(self.file)
        return with_imports(files, self.root, [cell.source for cell in self.cells])

    @property
    def named_files(self) -> list[Path]:
        return [file for word in self.arguments if os.path.isfile(file := Path(word.rpartition("=")[2]))]

    def fingerprint(self) -> str:
        small = (file for file in self.named_files if file.stat().st_size < _SMALL_FILE)
        states = list(map(file_state, (*self.sources, *small)))
        return digest(self.request(), states, self.loop, self.timeout, *filter(None, [self.ranks]))

    def request(self, seen: Callable[[str], str] = str) -> dict[str, Any]:
        """For the probe to load it. `seen` gives the path by which its process reaches a file."""
        own = [cell._asdict() for cell in self.cells]
        arguments = [name + sign + seen(value) for name, sign, value in (w.rpartition("=") for w in self.arguments)]
        script = {"file": seen(self.file), "module": self.module, "arguments": arguments, "cells": own}
        return {"script": script, "stepping": self.stepping and asdict(self.stepping), "between": self.times_between}

    def warnings(self) -> Iterator[str]:
        """Before it is first run."""
        yield from self.remarks
        if self.skipped:
            yield (
                f"These lines of {self.file} are not run: {listing(map(quoted, self.skipped), 4)}. Add packages with "
                "--with, and fetch any data first."
            )

    @property
    def left_out(self) -> str:
        return next(
            (
                line
                for line in self.skipped
                if re.search(r"\.(py|sh|ipynb)\b|python -[mc] (?!pip)", line) and "writefile" not in line
            ),
            "",
        )

    @property
    def paces_itself(self) -> str:
        sources = {**self._texts, **{cell.name: cell.source for cell in self.cells}}
        lines = ((name, pacing_line(ast.parse(text))) for name, text in sources.items() if cells.is_python(text))
        places = [*(place for place, _ in self._lines_like(_PACES_ITSELF)), *(f"{name}:{n}" for name, n in lines if n)]
        return "".join(places[:1])

    @property
    def sets_a_seed(self) -> str:
        """The place where it does."""
        return next((place for place, _ in self._lines_like(_SEEDS)), "")

    @property
    def _texts(self) -> dict[str, str]:
        texts = {cell.name: cell.shown for cell in self.cells}
        for file in (file for file in self.sources if not (self.cells and file.name == Path(self.file).name)):
            with suppress(OSError):
                texts[os.path.relpath(file, self.root)] = file.read_text(encoding="utf-8-sig", errors="replace")
        return texts

    def _lines_like(self, pattern: re.Pattern[str]) -> Iterator[tuple[str, re.Match[str]]]:
        for name, text in self._texts.items():
            for number, line in enumerate(text.split("\n"), 1):
                if (found := pattern.search(line[:500])) and not line.lstrip().startswith(("#", "class ", "def ")):
                    yield f"{name}:{number}", found
