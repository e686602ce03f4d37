"""Times the way from a broken upgrade to a lock that works, and the check of an upgrade that breaks nothing.

The project is a generated uv project. Its upgrade moves 50 packages by seven releases each, and two of them break three
tests each. Its tests sleep, so that the suite takes the same time on any machine. Downloads are warm for every way, and
envbisect has built only the old environment. It needs micromamba, git and uv.

`git bisect` gets one commit for each change for nothing, and knows that old passes and new fails. It goes back to the
old release of a culprit, while envbisect also finds the last good one.
"""

import argparse
import compileall
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
import zipfile
from collections.abc import Callable
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from by_hand import git, run
from tabulate import tabulate

import envbisect

PARTS = [f"part{number:02}" for number in range(50)]
RELEASES = [f"1.{minor}" for minor in range(8)]
BREAKS, TESTS, BROKEN_TESTS = 2, 12, 3  # the last two are for each part
SUITE = ["uv", "run", "--locked", "pytest", "-q"]
ENVBISECT = [sys.executable, "-m", "envbisect"]
OLD, NEW, WORKLOAD = "uv.lock@HEAD", "uv.lock", ["--command=pytest -q", "--find=failure"]

MANIFEST = """\
[project]
name = "service"
version = "1.0"
requires-python = ">={python}"
dependencies = {dependencies}

[[tool.uv.index]]
name = "parts"
url = "{index}"
explicit = true

[tool.uv.sources]
{sources}
"""
TEST = """

def test_{number}():
    time.sleep(0 if "HURRY" in os.environ else {pause})
    assert {part}.{function}({number}) == {number}
"""


class Index(SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        self.send_header("Cache-Control", "max-age=86400")  # or no download would stay warm
        super().end_headers()

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256  # uv asks for all parts at once

    def handle_error(self, *_: object) -> None:
        """uv hangs up on a wheel once it has the metadata."""


def publish(index: Path, first_bad: dict[str, str]) -> None:
    """From its first bad release on, a part lacks a function."""
    for part in PARTS:
        (index / part).mkdir(parents=True)
        functions = ["kept", "dropped"]
        for release in RELEASES:
            if release == first_bad.get(part):
                functions.remove("dropped")
            info = f"{part}-{release}.dist-info"
            code = "".join(f"def {name}(value):\n    return value\n" for name in functions)
            with zipfile.ZipFile(index / part / f"{part}-{release}-py3-none-any.whl", "w") as wheel:
                wheel.writestr(f"{part}.py", f"# {index}\n{code}")  # so that no cache has it from an earlier run
                wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {part}\nVersion: {release}\n")
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
                wheel.writestr(f"{info}/RECORD", "")


def create(project: Path, index: str, seconds: float) -> None:
    """HEAD has the old lock, and the working files have the new one. The branch `steps` leads from one to the other."""
    (project / "tests").mkdir(parents=True)
    python, pause = f"{sys.version_info.major}.{sys.version_info.minor}", seconds / (len(PARTS) * TESTS)
    sources = "\n".join(f'{part} = {{ index = "parts" }}' for part in PARTS)
    manifest = MANIFEST.format(python=python, dependencies=["pytest", *PARTS], index=index, sources=sources)
    (project / "pyproject.toml").write_text(manifest)
    (project / ".python-version").write_text(python)
    (project / ".gitignore").write_text("__pycache__\n")
    functions = ["dropped"] * BROKEN_TESTS + ["kept"] * (TESTS - BROKEN_TESTS)
    for part in PARTS:
        tests = (TEST.format(number=at, pause=pause, part=part, function=name) for at, name in enumerate(functions))
        (project / "tests" / f"test_{part}.py").write_text(f"import os\nimport time\n\nimport {part}\n{''.join(tests)}")
    run("uv", "lock", *(f"--upgrade-package={part}=={RELEASES[0]}" for part in PARTS), cwd=project)
    git(project, "init", "--initial-branch=old")
    git(project, "add", ".")
    git(project, "commit", "--message=old")
    git(project, "switch", "--create", "steps")
    for part in PARTS:
        run("uv", "lock", f"--upgrade-package={part}", cwd=project)
        git(project, "commit", "--all", f"--message={part}")
    git(project, "switch", "old")
    for revision in ("old", "steps"):
        git(project, "restore", f"--source={revision}", "uv.lock")
        run("uv", "sync", "--locked", cwd=project)
    shutil.rmtree(project / ".venv")
    # Not the new lock itself: to build that is a part of the job.
    run(*ENVBISECT, "cache", "add", OLD, "uv.lock@steps~1", cwd=project)


def failures(project: Path, *command: str) -> list[str]:
    try:
        run(*command, cwd=project)
    except subprocess.CalledProcessError as error:
        if failed := re.findall(r"^FAILED (\S+)", error.stdout, re.MULTILINE):
            return failed
        raise
    return []


def failures_now(project: Path) -> list[str]:
    """In a fresh environment, and without the pauses."""
    return failures(project, "env", "HURRY=1", "uv", "run", "--isolated", "--locked", "pytest", "-q")


def bisect_until_green(project: Path, failed: list[str], alone: bool = False) -> None:
    """Drops the first bad commit and runs the suite. The next bisection leaves out the commits before that one."""
    git(project, "switch", "--discard-changes", "steps")
    good = "old"
    while failed:
        git(project, "bisect", "start", "steps", good)
        git(project, "bisect", "run", *SUITE, *(failed if alone else []))
        bad = git(project, "rev-parse", "refs/bisect/bad").strip()
        good = f"{bad}~1"
        git(project, "bisect", "reset")
        git(project, "rebase", "--onto", good, bad)
        failed = failures(project, *SUITE)


def apply(project: Path, _: list[str]) -> None:
    run(*ENVBISECT, OLD, NEW, *WORKLOAD, "--apply", f"--out={project}-out", cwd=project)


def check(project: Path, _: list[str]) -> None:
    run(*ENVBISECT, "check", NEW, f"--baseline={OLD}", *WORKLOAD, f"--out={project}-out", cwd=project)


def install_and_test(project: Path, _: list[str]) -> None:
    run(*SUITE, cwd=project)


class Case(NamedTuple):
    breaks: int
    ways: dict[str, Callable[[Path, list[str]], None]]  # each gets the project, and the tests that were seen to fail


CASES = {
    "broken": Case(
        BREAKS,
        {
            "envbisect": apply,
            "git bisect": bisect_until_green,
            "git bisect, failing tests alone": partial(bisect_until_green, alone=True),
        },
    ),
    "green": Case(0, {"envbisect": check, "install and test": install_and_test}),
}


def held(project: Path) -> str:
    versions = {row["name"]: row["version"] for row in tomllib.loads((project / "uv.lock").read_text())["package"]}
    return ", ".join(f"{part} {versions[part]}" for part in PARTS if versions[part] != RELEASES[-1])


def compare(name: str, folder: Path, options: argparse.Namespace) -> list[list[object]]:
    case, chance, project = CASES[name], random.Random(options.seed), folder / "project"
    first_bad = {part: chance.choice(RELEASES[1:]) for part in sorted(chance.sample(PARTS, case.breaks))}
    print(f"{name}: first bad releases {first_bad}", flush=True)
    publish(folder / "index", first_bad)
    ways = [way for way in case.ways if options.only in (None, "envbisect" if way == "envbisect" else "rival")]
    seconds, locks = {}, {}
    with Server(("127.0.0.1", 0), partial(Index, directory=str(folder / "index"))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        create(project, f"http://127.0.0.1:{server.server_port}", options.seconds)
        failed = failures_now(project)
        if len(failed) != case.breaks * BROKEN_TESTS:
            sys.exit(f"The upgrade should break {case.breaks * BROKEN_TESTS} tests, and breaks {len(failed)}.")
        for number, way in enumerate(ways):
            copy = shutil.copytree(project, folder / str(number))
            started = time.monotonic()
            case.ways[way](copy, failed)
            seconds[way], locks[way] = time.monotonic() - started, held(copy)
            if left := failures_now(copy):
                sys.exit(f"After {way}, {len(left)} tests still fail.")
            print(f"  {way}: {seconds[way]:.1f} s", flush=True)
        server.shutdown()
    ours = seconds.get("envbisect")
    return [[name, way, seconds[way], ours / seconds[way] if ours else None, locks[way]] for way in ways]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--only", choices=["envbisect", "rival"])
    parser.add_argument("--seconds", type=float, default=60, help="how long the suite sleeps")
    parser.add_argument("--seed", type=int, default=0, help="places the breaks")
    options, rows = parser.parse_args(), []
    os.environ.pop("VIRTUAL_ENV", None)  # the project has its own
    compileall.compile_dir(Path(envbisect.__file__).parent, quiet=1)  # as an installation does
    for name in options.case or CASES:
        with tempfile.TemporaryDirectory() as folder:
            try:
                rows += compare(name, Path(folder), options)
            except subprocess.CalledProcessError as error:
                sys.exit(f"{error}\n{error.stdout}{error.stderr}")
    print(tabulate(rows, ["upgrade", "way", "seconds", "envbisect's share", "held back"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
