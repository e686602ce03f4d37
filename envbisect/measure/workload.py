"""What is timed: a benchmark file, a script or a command."""

import ast
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from envbisect import probe
from envbisect.errors import BadInput
from envbisect.experiment.metric import BEFORE, BETWEEN, PHASE, Metric
from envbisect.measure.device import Gpu
from envbisect.measure.script import INTERPRETER, Script
from envbisect.measure.sources import file_state, files_of_module, with_imports
from envbisect.model.lock import digest

_BUILT_IN = Path(probe.__file__).with_name("benchmarks")
COLLECTIVES = ("allreduce", "ddp")  # the built-in benchmarks that need ranks
_BENCHMARK_METRICS = ("step", "startup", "first-step", "memory", "held-memory", "device-memory")
_COMMAND_METRICS = ("step", "memory", "device-memory")


def built_in_benchmarks() -> list[str]:
    return sorted(file.stem for file in _BUILT_IN.glob("[!_]*.py"))


class About(NamedTuple):
    name: str
    summary: str
    report: str  # that it is modelled on
    params: list[str]


def describe_built_in(name: str) -> About:
    """From its source, since the host cannot import torch."""
    module = ast.parse((_BUILT_IN / f"{name}.py").read_text())
    summary, *rest = (" ".join(text.split()) for text in str(ast.get_docstring(module)).split("\n\n"))
    setup = next(node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == "setup")
    report = next((text for text in rest if text.startswith("Reported")), "")
    return About(name, summary, report, [argument.arg for argument in setup.args.args if argument.arg != "device"])


@dataclass(frozen=True)
class Benchmark:
    name: str
    file: Path
    params: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 300.0  # for starting, and for any one step
    fitted: Mapping[str, str] = field(default_factory=dict)  # for when it runs on the GPU; `params` win
    ranks: int = 0  # 0 is one process with no launcher

    @classmethod
    def named(cls, name: str, params: Mapping[str, str] | None = None) -> "Benchmark":
        """A built-in benchmark, or the path of a file."""
        if name in built_in_benchmarks():
            return cls(name, _BUILT_IN / f"{name}.py", params or {})
        file = Path(name)
        if not file.is_file():
            raise BadInput(
                f"There is no benchmark '{name}'.",
                f"Give the path of a Python file, or one of: {', '.join(built_in_benchmarks())}.",
            )
        if file.suffix == ".ipynb" or not _may_define_step(file):
            raise no_step(name)  # before it is imported, which would run all of a script
        return cls(name, file.resolve(), params or {})

    @classmethod
    def for_sanity(cls) -> "Benchmark":
        return cls("sanity", _BUILT_IN / "_sanity.py")

    @classmethod
    def for_overlap(cls) -> "Benchmark":
        return cls("overlap", _BUILT_IN / "_overlap.py")

    def suited_to(self, gpu: Gpu) -> "Benchmark":
        """By the card alone, so that every environment does the same work."""
        if self.file != _BUILT_IN / "transformer.py":  # the others fit any 16 GB card
            return self
        return replace(self, fitted=_transformer_for(gpu, self.params))

    @property
    def root(self) -> Path:
        """Where its imports start."""
        return self.file.parent

    @property
    def folders(self) -> list[Path]:
        """What a container must see, beside the current folder."""
        return [] if self.file.parent == _BUILT_IN else [self.file.parent]

    @cached_property
    def sources(self) -> list[Path]:
        return with_imports([self.file], self.file.parent)

    def fingerprint(self) -> str:
        helpers = [*sorted(self.file.parent.glob("*.py")), *(f for f in self.sources if f.parent != self.file.parent)]
        return digest(
            str(self.file),
            list(map(file_state, (self.file, *helpers))),
            dict(self.params),
            self.timeout,
            *filter(None, [self.ranks]),
        )

    def request(self, seen: Callable[[str], str] = str) -> dict[str, Any]:
        """For the probe to load it. `seen` gives the path by which its process reaches a file."""
        params = {name: seen(value) for name, value in self.params.items()}
        return {
            "file": seen(str(self.file)) if self.folders else str(self.file),
            "params": params,
            "fitted": dict(self.fitted),
        }


def _may_define_step(file: Path) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (RecursionError, SyntaxError, ValueError):
        return True
    named = (getattr(node, "asname", None) or getattr(node, "name", None) for node in nodes)
    values = (
        node
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and not isinstance(node.value, ast.Constant)
    )
    targets = (
        target for node in values for target in getattr(node, "targets", None) or [getattr(node, "target", node)]
    )
    assigned = (
        getattr(inner, "id", None) or getattr(inner, "value", None) for target in targets for inner in ast.walk(target)
    )
    is_dynamic = any(getattr(node, "id", "") in ("globals", "exec", "setattr") for node in nodes)
    return is_dynamic or any(name in ("step", "*", "__getattr__") for name in (*named, *assigned))


def no_step(name: str) -> BadInput:
    return BadInput(
        f"The benchmark {name} cannot be used: it defines no step(state).",
        f"To time it as it stands, write --script {shlex.quote(name)} in place of --bench.",
    )


def _transformer_for(gpu: Gpu, given: Mapping[str, str]) -> dict[str, str]:
    """Some releases of torch keep the whole attention matrices, at about 16 bytes an entry for each of 8 heads."""
    chosen = {} if gpu.capability >= (8,) or "precision" in given else {"precision": "float16"}
    sizes = ((4, 8192), (2, 8192), (1, 8192), (1, 4096), (1, 2048))
    batch, tokens = next((s for s in sizes if 16 * 8 * s[0] * s[1] ** 2 <= 0.6 * gpu.memory), sizes[-1])
    if (batch, tokens) != sizes[0] and given.keys().isdisjoint(("batch", "tokens")):
        chosen |= {"batch": str(batch), "tokens": str(tokens)}
    return chosen


@dataclass(frozen=True)
class Command:
    """A shell command, timed from start to end."""

    text: str
    pattern: str = ""  # a regular expression whose group is a number in the output
    timeout: float = 3600.0
    ranks: ClassVar[int] = 0  # it may call torchrun itself

    def __post_init__(self) -> None:
        for word in self._words():
            if "/" in word and INTERPRETER.fullmatch(Path(word).name) and os.path.isfile(os.path.expanduser(word)):
                raise BadInput(
                    f"The command runs {word}, which would be the same Python on both sides.",
                    "Write plain 'python', which is each environment's own.",
                )

    def _words(self) -> list[str]:
        with suppress(ValueError):
            return shlex.split(self.text)
        return self.text.split()

    @property
    def named_files(self) -> list[Path]:
        return [file for word in self._words() if os.path.isfile(file := Path(word.rpartition("=")[2]))]

    @property
    def modules(self) -> list[str]:
        return [name for flag, name in pairwise(self._words()) if flag == "-m" and re.fullmatch(r"\w[\w.]*", name)]

    @property
    def scripts(self) -> list[Path]:
        return [Path(word).absolute() for word in self._words() if word.endswith((".py", ".sh"))]

    @property
    def folders(self) -> list[Path]:
        return [Path(os.path.normpath(script.parent)) for script in self.scripts if os.path.isfile(script)]

    @cached_property
    def sources(self) -> list[Path]:
        files = [file for name in self.modules for file in files_of_module(name, Path.cwd())]
        return with_imports([*self.scripts, *files], Path.cwd())

    def fingerprint(self) -> str:
        files = [*self.scripts, *sorted(set(self.sources) - {script.resolve() for script in self.scripts})]
        files += sorted(Path("src").rglob("*.py"))  # no probe tells what a command imports
        return digest(self.text, self.pattern, list(map(file_state, files)), self.timeout)


Stepped = Benchmark | Script
Workload = Stepped | Command


def is_built_in(workload: Workload) -> bool:
    return isinstance(workload, Benchmark) and workload.file.parent == _BUILT_IN


def may_compile(workload: Workload) -> bool:
    """Whether it may need a C++ compiler, as torch.compile does."""
    return not is_built_in(workload) or any("torch.compile(" in file.read_text() for file in workload.sources)


def chosen_workload(
    metric: str,
    bench: str | None = None,
    params: Mapping[str, str] | None = None,
    command: str | None = None,
    script: str | None = None,
    loop: str | None = None,
    stmt: Sequence[str] = (),
    setup: Sequence[str] = (),
    folder: Path = Path(),
    is_timed: bool = True,
) -> tuple[Workload, Metric]:
    """From the options of those names. The paths of a benchmark and a script start at `folder`."""
    if sum(bool(text and text.strip()) for text in (bench, command, script, "".join(stmt))) != 1:
        raise BadInput("Give exactly one of --script, --stmt, --bench and --command.", "For example: --script train.py")
    if params and not bench:
        raise BadInput("--param only applies to --bench.", "Put the arguments into the script's or the command's text.")
    for option, value, needed, other in (("--loop", loop, "--script", script), ("--setup", setup, "--stmt", stmt)):
        if value and not other:
            raise BadInput(f"{option} only applies to {needed}.", "Leave it out.")
    chosen, pattern = parse_metric(metric, bool(command))
    if bench:
        return Benchmark.named(bench if bench in built_in_benchmarks() else str(folder / bench), params), chosen
    if command:
        return Command(command, pattern), chosen
    found = Script.given(script, loop or "", folder) if script else Script.of_statement(stmt, setup, is_timed)
    return replace(found, times_between=metric == BETWEEN), Metric(metric) if metric in (BEFORE, BETWEEN) else chosen


def with_ranks(workload: Workload, ranks: int | None, gpus: int) -> Workload:
    """`gpus` are on offer. A collective gets one rank for each, or two on the CPU."""
    if isinstance(workload, Command):
        if ranks:
            raise BadInput("--ranks does not apply to --command.", "Use --script, or put torchrun into the command.")
        return workload
    is_collective = isinstance(workload, Benchmark) and workload.name in COLLECTIVES
    ranks = ranks or workload.ranks or max(2, gpus) * is_collective
    if is_collective and ranks < 2:
        raise BadInput(f"{workload.name} needs at least two ranks.", "Raise --ranks, or leave it out.")
    if is_collective and ranks > gpus > 0:
        raise BadInput(
            f"{workload.name} needs a GPU for each of its {ranks} ranks, and has {gpus}.",
            "Make more of them visible, lower --ranks, or use --device cpu.",
        )
    return replace(workload, ranks=ranks)


def code_of(workload: Workload) -> list[str]:
    """Hashes of the files that it runs, wherever they lie. A neighbour that it does not import is none of them."""
    return sorted(map(file_state, workload.sources))


def parse_metric(text: str, for_command: bool) -> tuple[Metric, str]:
    """The metric, and the pattern that a command's output is searched for."""
    direction, colon, pattern = text.partition(":")
    if colon and direction in ("lower", "higher"):
        if not for_command:
            raise BadInput(f"--metric {direction}: reads the output of a command.", "Use it with --command.")
        example = f"For example: --metric '{direction}:rate ([0-9.]+)'"
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise BadInput(f"--metric {text} is not a regular expression: {error}.", example) from None
        if groups != 1:
            raise BadInput(f"--metric {text} needs one pair of parentheses, round the number.", example)
        return Metric("printed", higher_is_better=direction == "higher"), pattern
    if for_command and text not in _COMMAND_METRICS:
        raise BadInput(
            f"A command has no metric '{text}'.", "Use step, memory, device-memory, lower:REGEX or higher:REGEX."
        )
    return Metric(text if text in _BENCHMARK_METRICS else PHASE + text.removeprefix(PHASE)), ""
