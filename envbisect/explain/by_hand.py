"""What a bug report quotes of a bundle: its few files, and one command that runs them on both sides."""

import ast
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin

from envbisect.experiment.evidence import Pair
from envbisect.explain.bundle import Job
from envbisect.explain.minimal import installer_of, python_for_uv, seeds_for_uv
from envbisect.masking import hidden, masked, without_secret_words, without_secrets
from envbisect.measure.cells import is_python
from envbisect.measure.script import Script
from envbisect.measure.workload import Command
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.probe.rewriting import HOOKS
from envbisect.store.settings import pip_settings

MOST_FILES, MOST_BYTES = 3, 8000
_OF_PYPI = "https://files.pythonhosted.org/"
_NAME = "reproduce.py"  # of code that came in no plain Python file
_TIMED = "import runpy, time; t = time.perf_counter(); runpy.run_path({}, run_name={}); print(time.perf_counter() - t)"


@dataclass(frozen=True)
class ByHand:
    files: Mapping[str, str]  # by their paths from the folder in which the command runs
    command: str  # empty if only the bundle can run them


def by_hand(bundle: Path, job: Job, pair: Pair, start: str, loaded: Collection[Key]) -> ByHand | None:
    """`start` is the working folder, within the bundle's files. None if it has too many to quote."""
    workload, top = job.conditions.workload, bundle / "benchmark"
    found = [file for file in sorted(top.rglob("*")) if file.is_file()]
    if found[MOST_FILES:] or sum(file.stat().st_size for file in found) > MOST_BYTES or (bundle / "project").exists():
        return None
    files = {str(file.relative_to(top)): file.read_text(encoding="utf-8", errors="replace") for file in found}
    words: list[str] = []
    if isinstance(workload, Script):
        if workload.cells:
            files[_NAME] = masked(_as_plain_python(workload, is_timed=not job.conditions.symptom))
        words = _for_a_script(workload, files, job)
    elif isinstance(workload, Command):
        text = without_secrets(workload.text)
        words = ["bash", "-c", text if job.conditions.symptom else f"time {{ {text}\n}}"]
    if any("\ufffd" in text or "\0" in text for text in files.values()):
        return None
    can_run = words and start == "." and not workload.ranks and "memory" not in job.conditions.metric.name
    return ByHand(files, masked(_on_both_sides(words, job, pair, loaded)) if can_run else "")


def _as_plain_python(script: Script, is_timed: bool) -> str:
    """With the standard library's timing in place of ours."""
    times = 3 if is_timed else 1
    best = rf"print(min(timeit.repeat(\1, globals=globals(), number=1, repeat={times})))"
    plain = {"timeit": best, "time": r"exec(\1)"}
    code = "\n\n".join(cell.source.strip("\n") for cell in script.cells if cell.source.strip())
    for hook, call in plain.items():
        code = re.sub(rf"(?m){HOOKS}\.{hook}\((.*)\)$", call, code)
    return ("import timeit\n" if "timeit.repeat(" in code else "") + re.sub(r"\n{4,}", "\n\n\n", code) + "\n"


def _for_a_script(script: Script, files: Mapping[str, str], job: Job) -> list[str]:
    arguments = without_secret_words(script.arguments)
    name = _NAME if script.cells else next((own for own in files if Path(script.file).resolve().match(own)), "")
    if not (name or script.module):
        return []
    plain = ["python", *(["-m", script.module] if script.module else [f"./{name}" if name[0] == "-" else name])]
    if job.conditions.symptom or "timeit.repeat(" in files.get(name, ""):
        return [*plain, *arguments]
    if script.module or job.conditions.metric.name != "step" or "/" in name or not name.isascii():
        return ["bash", "-c", "time " + shlex.join([*plain, *arguments])]
    timed = _TIMED.format(*(f'"{own.encode("unicode_escape").decode()}"' for own in (name, "__main__")))
    return [] if '"' in name else ["python", "-c", "; ".join([*_first_imports(files[name]), timed]), *arguments]


def _first_imports(source: str) -> Iterator[str]:
    """They are left out of the time. One after other code may depend on that."""
    for node in ast.parse(source).body if is_python(source) else ():
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield ast.unparse(node)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            return


def _on_both_sides(words: Sequence[str], job: Job, pair: Pair, loaded: Collection[Key]) -> str:
    """Empty where it would take two installers."""
    with_uv = installer_of(pair) == "uv"
    if not with_uv and any(lock.managed_by("pip") for lock in pair):
        return ""
    sides = [_for_uv(lock, pair) if with_uv else _for_conda(lock, pair, loaded) for lock in pair]
    lines = []
    for name, lock, own in zip(job.sides, pair, sides, strict=True):
        variables = [f"{key}={value}" for key, value in hidden({**job.conditions.variables, **lock.variables}).items()]
        run = shlex.join([*(["env", *variables] if variables else []), *words])
        if with_uv:
            lines.append(f"echo {name}; uv run -q --no-project --isolated {shlex.join(own)} {run}")
        else:
            create = f"micromamba create -qy -p ./{name}-env --override-channels {shlex.join(own)}"
            lines.append(f"echo {name}; {create} && micromamba run -p ./{name}-env {run}")
    return "; \\\n".join(lines)


def _for_uv(lock: Lock, pair: Pair) -> list[str]:
    seeds = [pin for pin in seeds_for_uv(lock) if pin.startswith("setuptools==")]
    pins = [*map(_pin, lock.managed_by("pip")), *seeds]
    return ["--python", python_for_uv(lock, pair), *(["--with", ",".join(pins)] if pins else [])]


def _pin(wheel: Package) -> str:
    """By name only if pip finds it by itself. Under the name of a private wheel, an index may have a stranger's."""
    settings = pip_settings()
    indexes = f"{settings.get('index-url', '')} {settings.get('extra-index-url', '')}".split()
    usual = [_OF_PYPI, *(urljoin(f"{index.rstrip('/')}/", "..") for index in indexes)]
    is_usual = wheel.url.startswith(tuple(usual)) and "+" not in wheel.version
    return f"{wheel.name}=={wheel.version}" if is_usual else f"{wheel.name} @ {wheel.url}"


def _for_conda(lock: Lock, pair: Pair, loaded: Collection[Key]) -> list[str]:
    """What the workload has loaded, and what differs. The solver adds the rest."""
    packages = lock.managed_by("conda")
    differs = {p.key for p in packages if any(side.packages.get(p.key) != p for side in pair)}
    wanted = [p for p in packages if p.key in (PYTHON, *loaded, *differs) or p.provides]
    channels = dict.fromkeys(str(p.details["channel"]).rstrip("/") for p in packages)
    return [*(word for own in channels for word in ("-c", own)), *(f"{p.name}={p.version}={p.build}" for p in wanted)]
