"""Notebooks and pasted sessions, as plain Python with the same line numbers. Of IPython, only timing is followed."""

import ast
import builtins
import getopt
import json
import os
import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import NamedTuple

from envbisect.errors import BadInput, quoted
from envbisect.inputs.text import Text
from envbisect.masking import without_secrets
from envbisect.measure.well_known import ALIASES, PROJECTS
from envbisect.probe.rewriting import HOOKS

_MAGIC = re.compile(r"(\s*)([\w, ]+=\s*)?(?:%(\w+)\s*(.*)|!.*|\?.*|[\w.]+\?+)")
_CELL_MAGIC = re.compile(r"\s*%%(\w+)[ \t]*(.*)")
_OPTIONS = re.compile(r"^(?:(?:-[nrp]\s*\d+|-[tcqo]+|--no-raise-error)(?:\s+|$))*")
_PROMPT = re.compile(r"(>>>|In ?\[\d*\]:| *\.\.\.:?)(?: |$)")
_TIMING = re.compile(r"[\d.]+ \w+ (±|\+-) |\d+ loops?, best of|CPU times: |Wall time: ")
_COMMAND = re.compile(r"(?:.*?[$%>!] *)?python[\d.]* +((?:-m *timeit|-c) .*)")
_OF_A_REPR = re.compile(r"array|tensor|dtype|[A-Z]\w*")
_OF_NO_ACCOUNT = {"matplotlib", "load_ext", "reload_ext", "autoreload", "config", "capture", "precision"}


class Cell(NamedTuple):
    name: str
    source: str
    shown: str  # as the user wrote it
    timed: bool = False


def is_python(source: str | bytes) -> bool:
    try:
        ast.parse(source)
    except (RecursionError, SyntaxError, ValueError):
        return False
    return True


def bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
                yield name
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0]
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                yield name


def of_statement(statement: str, setup: str, is_timed: bool) -> list[Cell]:
    for flag, code in (("--setup", setup), ("--stmt", statement)):
        if not is_python(code) or not (flag == "--setup" or ast.parse(code).body):
            raise BadInput(f"{flag} {quoted(code)} is not Python.", "Repeat the option for each line, as for timeit.")
    return [
        Cell("--setup", setup, setup),
        Cell("--stmt", f"{HOOKS}.timeit({statement!r})" if is_timed else statement, statement),
    ]


def of_command(words: Sequence[str]) -> list[Cell]:
    """Of the words that follow `python`, if they hold the code itself."""
    match words:
        case ["-c", code, *_]:
            return of_statement(code, "", is_timed=False)
        case ["-m", "timeit", *rest] | ["-mtimeit", *rest]:
            with suppress(getopt.GetoptError):
                options, lines = getopt.getopt(rest, "n:r:s:u:pv", ["number=", "repeat=", "setup=", "unit="])
                setup = [code for option, code in options if option in ("-s", "--setup")]
                return of_statement("\n".join(lines), "\n".join(setup), is_timed=True)
    return []


def _of_first_command(lines: Sequence[str]) -> list[Cell]:
    """A post often has the same one twice, with what it printed for each version."""
    for start, found in enumerate(map(_COMMAND.match, lines)):
        for end in range(start + 1, len(lines) + 1) if found else ():
            assert found
            with suppress(ValueError):  # a quote is still open, or the line goes on
                return of_command(shlex.split("\n".join([found[1], *lines[start + 1 : end]]).replace("\\\n", "")))
    return []


def of_notebook(name: str, content: bytes, skipped: list[str]) -> list[Cell]:
    """Its code cells are numbered from 1."""
    try:
        sources = ["".join(cell["source"]) for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
    except (KeyError, RecursionError, TypeError, ValueError):
        raise BadInput(f"{name} is not a notebook of format 4.", "Open it in Jupyter, and save it again.") from None
    return [_cell(f"{name}#{number}", source, skipped) for number, source in enumerate(sources, 1)]


def of_pasted(text: Text, skipped: list[str]) -> list[Cell]:
    """Code with fences, prompts, magics or an indent, or within a command. Empty if that does not make it Python."""
    blocks, name = text.between_fences(), text.path.name
    lines = [""] * len(text.lines)
    parts = [(block, _without_prompts(block)) for block in blocks[1::2] or blocks]
    # Beside the code, a post has blocks with its output, or with the commands that install things.
    codes = [own for block, own in parts if not blocks[3:] or _is_code(_split(name, own, block, []))]
    for own in _without_quotations(codes, skipped):
        lines[: len(own)] = map(str.__add__, lines, own)
    cells = _split(name, lines, text, skipped)
    is_code = all(is_python(cell.source) for cell in cells) and any(cell.source.strip() for cell in cells)
    return cells if is_code else _of_first_command(text.lines)


def _without_quotations(codes: Sequence[list[str]], skipped: list[str]) -> Iterator[list[str]]:
    """A post may quote a library's line before its own code. That has names which nothing else in the post has."""
    sources = ["\n".join(own) for own in codes]
    first = next((n for n, source in enumerate(sources) if re.search(r"(?m)^\s*(import|from) ", source)), 0)
    known = {*re.findall(r"\w+", "\n".join(sources[first:])), *dir(builtins), *ALIASES, *PROJECTS}
    for number, source in enumerate(sources):
        nodes = list(ast.walk(ast.parse(source))) if number < first and is_python(source) else []
        known.update(bound_names(nodes))
        if any(isinstance(node, ast.Name) and node.id not in known for node in nodes):
            skipped.append(source.strip())
        else:
            yield codes[number]


def _is_code(cells: Sequence[Cell]) -> bool:
    """An output or a listing may be Python too, such as `array([1, 2])` or `numpy : 2.1`."""
    if not all(is_python(cell.source) for cell in cells):
        return False
    statements = [node for cell in cells for node in ast.parse(cell.source).body]
    calls = [node.value.func for node in statements if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
    is_a_repr = (isinstance(call, ast.Name) and _OF_A_REPR.fullmatch(call.id) for call in calls)
    is_a_fact = (
        isinstance(node, ast.Expr) or (isinstance(node, ast.AnnAssign) and not node.value) for node in statements
    )
    return not all(is_a_repr) or not all(is_a_fact)


def _without_prompts(block: Text) -> list[str]:
    if not block.find(r">>> |In ?\[\d*\]:") or is_python("\n".join(block.lines)):
        return ["" if _TIMING.match(line) else line for line in block.lines]
    typed = [line[prompt.end() :] if (prompt := _PROMPT.match(line)) else "" for line in block.lines]
    before = list(takewhile(lambda line: not _PROMPT.match(line), block.lines))  # a script, or else a banner
    script = Cell("", "\n".join(before), "")
    return [*before, *typed[len(before) :]] if _is_code([script]) else typed


def _split(name: str, lines: Sequence[str], text: Text, skipped: list[str]) -> list[Cell]:
    magics = [index for index, line in enumerate(lines) if _CELL_MAGIC.match(line)]
    prompts = [number - 1 for number in text.find(r"In ?\[\d*\]:")] if magics else []
    starts = sorted({0, *prompts, *magics})
    parts = ["\n".join(lines[start:end]) for start, end in pairwise([*starts, len(lines)])]
    return [_cell(f"{name}#{n}" if starts[1:] else name, part, skipped) for n, part in enumerate(parts, 1)]


def _cell(name: str, shown: str, skipped: list[str]) -> Cell:
    lines, timed = textwrap.dedent(shown).split("\n") if shown[:1] == " " else shown.split("\n"), False
    shown = _without_secrets(shown)
    for index, line in enumerate(lines):
        if magic := _CELL_MAGIC.match(line):
            if magic[1] == "timeit":  # what follows it on its line is the setup
                body = "\n" + _plain(lines[index + 1 :], skipped)
                call = "; ".join(filter(None, [_OPTIONS.sub("", magic[2]), f"{HOOKS}.timeit({body!r})"]))
                return Cell(name, "\n" * index + call, shown)
            if magic[1] == "writefile" and not os.path.exists(file := magic[2].split()[-1] if magic[2] else "."):
                raise BadInput(
                    f"{name} writes {file}, and envbisect writes no file of yours.", "Save that cell as that file."
                )
            if magic[1] not in ("time", "capture", "prun"):
                skipped.append(_without_secrets(line).strip())
                return Cell(name, "", shown)
            lines[index], timed = "", timed or magic[1] == "time"
        elif line.strip() and not line.startswith("#"):
            break
    return Cell(name, _plain(lines, skipped), shown, timed)


def _without_secrets(cell: str) -> str:
    """In what IPython hands to a shell, or sets as a variable."""
    cell = re.sub(r"(?m)^(\s*%(?:set_)?env +\w+)(?: *= *| +)", r"\1=", cell)
    if _CELL_MAGIC.match(cell) and not re.match(r"\s*%%(time|capture|prun)", cell):
        return without_secrets(cell)
    return re.sub(r"(?m)^\s*(!|%(?!time|prun|memit)).*", lambda line: without_secrets(line[0]), cell)


def _plain(given: Sequence[str], skipped: list[str]) -> str:
    """The parser finds the magics, so a % within a string or a formula stays."""
    lines = list(given)
    while True:
        try:
            ast.parse(source := "\n".join(lines))
            return source
        except (RecursionError, SyntaxError, ValueError) as error:
            index = (getattr(error, "lineno", None) or 0) - 1
        if not (0 <= index < len(lines) and _MAGIC.fullmatch(lines[index].rstrip())):
            return source
        while lines[index].endswith("\\") and (end := next((n for n in range(index + 1, len(lines)) if lines[n]), 0)):
            lines[index], lines[end] = lines[index][:-1] + lines[end], ""
        if re.match(r"\s*%time", lines[index]) and not is_python(
            code := _OPTIONS.sub("", lines[index].split(None, 1)[-1])
        ):
            ends = (end for end in range(index + 2, min(index + 40, len(lines) + 1)))  # a bracket may be open
            if end := next((end for end in ends if is_python(" ".join([code, *lines[index + 1 : end]]))), 0):
                lines[index:end] = [" ".join(lines[index:end]), *[""] * (end - index - 1)]
        lines[index] = _for_magic(lines[index].rstrip(), skipped)


def _for_magic(line: str, skipped: list[str]) -> str:
    found = _MAGIC.fullmatch(line)
    indent, target, name, rest = found.groups("") if found else ("", "", "", "")
    if name == "timeit" and (code := _OPTIONS.sub("", rest)):
        return f"{indent}{target}{HOOKS}.timeit({code!r})"
    if name in ("time", "prun", "memit") and rest:
        return f"{indent}{HOOKS}.time({target + _OPTIONS.sub('', rest)!r})"
    if name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", rest)):
        return f"{indent}__import__('os').environ[{setting[1]!r}] = {setting[2]!r}"
    if name == "cd":
        return f"{indent}__import__('os').chdir({os.path.expanduser(rest.strip(chr(34) + chr(39)))!r})"
    if name not in _OF_NO_ACCOUNT and not line.endswith("?"):
        skipped.append(_without_secrets(line).strip())
    return f"{indent}{target}None"
