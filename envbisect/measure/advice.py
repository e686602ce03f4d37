"""What a user can do about a workload, as far as its failure or its first run shows."""

import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from envbisect.errors import listing
from envbisect.masking import without_secrets
from envbisect.measure.script import INTERPRETER
from envbisect.measure.well_known import PROJECTS

SLOW_COMMAND = 5.0  # seconds

_NO_PACKAGES = {*sys.stdlib_module_names, "google"}
_ASKS = re.compile(r"(?is)\binstall|optional dependenc|^(Import|ModuleNotFound)Error.*\b(requires?|required|needs)\b")
_RAISED = re.compile(r"\b(?=\w+(?:Error|Exception|NotAvailable):)")


def lacking_modules(problem: str) -> list[str]:
    names = dict.fromkeys(re.findall(r"No module named '(\w+)'", problem))
    return [name for name in names if name not in _NO_PACKAGES]


def asked_for(problem: str) -> list[str]:
    """The words of its last message, if that asks for something to be installed."""
    message = _RAISED.split(problem)[1:][-1:]
    return [word.lower() for text in message if _ASKS.search(text) for word in re.findall(r"[A-Za-z][\w-]+", text)]


def for_modules(modules: Sequence[str]) -> tuple[str, list[str]]:
    """What to say of those that are lacking, and the options that would mend it."""
    folders = (Path.cwd() / "src", Path.cwd())
    own = {name: f for f in folders[::-1] for name in modules if (f / name).is_dir() or (f / f"{name}.py").is_file()}
    others = [name for name in modules if name not in own]
    words = ["--env", f"PYTHONPATH={':'.join(map(str, dict.fromkeys(own.values())))}"] if own else []
    words += [word for name in others for word in ("--with", PROJECTS.get(name, name.replace("_", "-")))]
    said = [f"{listing(own)} is your own code, and the inputs do not install it."] if own else []
    said += [f"The environment lacks {listing(others, 20)}. If these are the right packages,"] if others else ["So"]
    return " ".join(said), words


def on_imports(problem: str) -> Iterator[str]:
    if modules := lacking_modules(problem):
        what, words = for_modules(modules)
        yield f"{what} add: {shlex.join(words)}"


def less_that_on_imports(problem: str) -> str:
    """Where a whole command follows."""
    hints = list(on_imports(problem))
    return "\n".join(line for line in problem.splitlines() if line not in hints)


def on_a_slow_command(text: str) -> Iterator[str]:
    first, _, rest = text.strip().partition(" ")
    if INTERPRETER.fullmatch(first) and re.fullmatch(
        r"(-u +)?(-m +(?!pytest|unittest)\w|\S+\.py\b)[^|&;<>$`]*", rest.strip()
    ):
        yield (
            f"--script {shlex.quote(without_secrets(rest.strip()))} would answer sooner than --command: it times the "
            "steps, and ends the script once it has enough."
        )
