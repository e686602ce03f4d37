"""bisect, diff and check from Python.

Each call runs the command in a process of its own. So it works inside an event loop such as Jupyter's, leaves this
process's signals and variables alone, and gives exactly the command's answer. Failures raise `BadInput` or `RunError`.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from tempfile import TemporaryFile
from typing import Any, Literal, TypeVar

from envbisect.errors import BadInput, EnvbisectError, RunError

__all__ = [
    "BadInput",
    "Benchmark",
    "Bisection",
    "Change",
    "Check",
    "Commit",
    "Culprit",
    "Diff",
    "EnvbisectError",
    "Failure",
    "Package",
    "Ratio",
    "RunError",
    "bisect",
    "check",
    "diff",
]

Input = str | os.PathLike[str]
_T = TypeVar("_T", bound="Ratio | Change | Commit | Failure")
Find = Literal["slowdown", "failure", "difference"]


@dataclass(frozen=True)
class Ratio:
    """Above 1 is worse. What is not known is None."""

    ratio: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Change:
    """Versions are None on a side that lacks the package."""

    name: str
    manager: Literal["conda", "pip", "variable", "system"]
    old: str | None
    new: str | None
    old_build: str | None
    new_build: str | None


@dataclass(frozen=True)
class Commit:
    """If any are `untested`, the fault came with one of those or with this one."""

    sha: str
    parent: str
    subject: str
    author: str
    date: str
    url: str | None
    how: Literal["overlay", "build"]
    untested: list[str]


@dataclass(frozen=True)
class Package(Change):
    last_fast: str | None
    first_slow: str | None
    boundary: Literal["version", "build"]
    untested: list[str]
    last_good: str | None = None
    first_bad: str | None = None
    commit: Commit | None = None


@dataclass(frozen=True)
class Culprit:
    kind: Literal["single", "group", "interaction"]
    ratio: Ratio
    packages: list[Package]  # likeliest first


@dataclass(frozen=True)
class Bisection:
    verdict: Literal["culprit", "no-slowdown", "not-reproduced", "inconclusive"]
    slowdown: Ratio
    culprits: list[Culprit]
    suspects: list[Change]
    json: Mapping[str, Any] = field(repr=False)  # the whole answer
    written: list[str] = field(default_factory=list)  # the files that `apply` has changed


@dataclass(frozen=True)
class Diff:
    changes: list[Change]
    groups: list[list[str]]
    json: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Failure:
    kind: Literal["exception", "test", "signal", "hang", "status", "pattern"]
    name: str
    text: str
    traceback: str


@dataclass(frozen=True)
class Benchmark:
    name: str
    outcome: Literal["pass", "fail", "inconclusive", "skipped"]
    ratio: Ratio | None
    detail: str
    bisection: Bisection | None
    find: Find = "slowdown"
    failures: list[Failure] = field(default_factory=list)
    tests_failing_in_both: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    verdict: Literal["pass", "fail", "inconclusive"]
    benchmarks: list[Benchmark]
    json: Mapping[str, Any] = field(repr=False)
    written: list[str] = field(default_factory=list)  # the files that `apply` has changed


def bisect(
    old: Input,
    new: Input | None = None,
    *,
    find: Find = "slowdown",
    match: str | None = None,
    compare: Sequence[Input] = (),
    tolerance: float | None = None,
    steps: int | None = None,
    bench: Input | None = None,
    params: Mapping[str, object] | None = None,
    command: str | None = None,
    script: Input | Sequence[Input] | None = None,
    loop: str | None = None,
    stmt: str | None = None,
    setup: str | None = None,
    with_: Sequence[str] = (),
    writable: Sequence[Input] = (),
    threshold: float = 1.05,
    apply: bool = False,
    to_commit: bool = False,
    sources: Mapping[str, Input] | None = None,
    out: Input = "envbisect-out",
    options: Sequence[str] = (),
    progress: Callable[[str], object] | None = None,
) -> Bisection:
    """`options` are any others of the command line, such as ["--no-explain"]. `progress` is given each line of it."""
    given = [*_flags(find=find, bench=bench, command=command, threshold=threshold, out=out), *_params(params), *options]
    given += _script(script, loop, stmt, setup) + _each("with", with_) + _each("writable", writable)
    given += _symptom(match, compare, tolerance, steps) + _switches(apply=apply, to_commit=to_commit)
    given += _each("source", [f"{name}={os.fspath(place)}" for name, place in (sources or {}).items()])
    return _bisection(_run("bisect", given, [old, new], progress))


def diff(
    old: Input,
    new: Input | None = None,
    *,
    with_: Sequence[str] = (),
    options: Sequence[str] = (),
    progress: Callable[[str], object] | None = None,
) -> Diff:
    found = _run("diff", [*options, *_each("with", with_)], [old, new], progress)
    return Diff([_of(Change, change) for change in found["changes"]], found["groups"], found)


def check(
    candidate: Input,
    baseline: Input,
    *,
    find: Find | Sequence[Find] = (),
    match: str | None = None,
    compare: Sequence[Input] = (),
    tolerance: float | None = None,
    steps: int | None = None,
    bench: Input | None = None,
    params: Mapping[str, object] | None = None,
    command: str | None = None,
    script: Input | Sequence[Input] | None = None,
    loop: str | None = None,
    stmt: str | None = None,
    setup: str | None = None,
    with_: Sequence[str] = (),
    writable: Sequence[Input] = (),
    suite: Input | None = None,
    threshold: float = 1.05,
    bisect: bool = False,
    apply: bool = False,
    out: Input = "envbisect-out",
    options: Sequence[str] = (),
    progress: Callable[[str], object] | None = None,
) -> Check:
    """With nothing to time and no `suite`, it runs the built-in suite."""
    given = _flags(baseline=baseline, bench=bench, command=command, suite=suite, threshold=threshold, out=out)
    given += _script(script, loop, stmt, setup) + _each("with", with_) + _each("writable", writable)
    given += _each("find", find) + _symptom(match, compare, tolerance, steps) + _switches(bisect=bisect, apply=apply)
    found = _run("check", [*given, *_params(params), *options], [candidate], progress)
    benchmarks = [
        Benchmark(
            b["name"],
            b["outcome"],
            b["ratio"] and _of(Ratio, b["ratio"]),
            b["detail"],
            b["bisection"] and _bisection(b["bisection"]),
            b["find"],
            [_of(Failure, failure) for failure in b["failures"]],
            b["tests_failing_in_both"],
        )
        for b in found["benchmarks"]
    ]
    return Check(found["verdict"], benchmarks, found, found["fix"]["written"] if found["fix"] else [])


def _flags(**values: Input | float | None) -> list[str]:
    texts = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in values.items()}
    return [f"--{name}={text}" for name, text in texts.items() if text is not None]


def _script(script: Input | Sequence[Input] | None, loop: str | None, stmt: str | None, setup: str | None) -> list[str]:
    """A list is the file and its arguments."""
    text = script if script is None or isinstance(script, str | os.PathLike) else shlex.join(map(str, script))
    return _flags(script=text, loop=loop, stmt=stmt, setup=setup)


def _each(name: str, values: Input | Sequence[Input]) -> list[str]:
    return [f"--{name}={os.fspath(own)}" for own in ([values] if isinstance(values, str | os.PathLike) else values)]


def _switches(**chosen: bool) -> list[str]:
    return [f"--{name.replace('_', '-')}" for name, is_on in chosen.items() if is_on]


def _symptom(match: str | None, compare: Sequence[Input], tolerance: float | None, steps: int | None) -> list[str]:
    return _flags(match=match, tolerance=tolerance, steps=steps) + _each("compare", compare)


def _params(params: Mapping[str, object] | None) -> list[str]:
    found = []
    for name, value in (params or {}).items():
        try:
            text = os.fspath(value) if isinstance(value, str | os.PathLike) else json.dumps(value, default=os.fspath)
        except (TypeError, ValueError):
            problem = f"The parameter {name} is a {type(value).__name__}, which cannot reach another process."
            raise BadInput(problem, "Give text, a path, or what JSON can hold.") from None
        found.append(f"--param={name}={text}")
    return found


def _of(kind: type[_T], found: Mapping[str, Any]) -> _T:
    return kind(**{known.name: found[known.name] for known in fields(kind)})


def _package(found: Mapping[str, Any]) -> Package:
    return _of(Package, {**found, "commit": found["commit"] and _of(Commit, found["commit"])})


def _bisection(found: Mapping[str, Any]) -> Bisection:
    if found.get("dry_run"):
        raise BadInput("A dry run has no verdict.", "Use diff(), or the command line.")
    culprits = [Culprit(c["kind"], _of(Ratio, c), list(map(_package, c["packages"]))) for c in found["culprits"]]
    suspects = [_of(Change, change) for change in found["suspects"]]
    written = found["applied"]["files"] if found["applied"] else []
    return Bisection(found["verdict"], _of(Ratio, found["slowdown"]), culprits, suspects, found, written)


def _run(
    name: str, options: Sequence[str], inputs: Sequence[Input | None], progress: Callable[[str], object] | None
) -> Any:
    arguments = [
        sys.executable,
        "-P",
        "-m",
        "envbisect",
        name,
        *options,
        "--json=-",
        "--",
        *(os.fspath(given) for given in inputs if given is not None),
    ]
    said: list[str] = []
    with (
        TemporaryFile() as answer,
        subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=answer,
            stderr=subprocess.PIPE,
            errors="replace",
            process_group=0,
        ) as process,
    ):
        try:
            for line in process.stderr or ():
                said.append(line.rstrip("\n"))
                if progress:
                    progress(said[-1])
        except BaseException:
            process.send_signal(signal.SIGTERM)  # it cleans up, and can be resumed
            process.communicate()
            raise
        status = process.wait()
        answer.seek(0)
        if text := answer.read():
            return json.loads(text)
    start = max((index for index, line in enumerate(said) if line.startswith("Error: ")), default=max(0, len(said) - 5))
    lines = "\n".join(said[start:]).removeprefix("Error: ").splitlines() or [f"envbisect ended with status {status}."]
    raise (BadInput if status == 2 else RunError)("\n".join(lines[:-1] or lines), lines[-1] if lines[1:] else "")
