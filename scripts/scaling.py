"""Times each command on a small input and on one ten times as large, with packages that cost nothing to run.

It gives rows of the table in docs/speed.md. Our own time is the wall time less that within the journal's processes.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
import zipfile
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate
from uv import find_uv_bin

from envbisect.store.cache import Cache

WORK = "import part0, time\ndef step(_):\n    time.sleep(0.01 * part0.VALUE)\n    return part0.VALUE\n"
TESTS = (
    "import part0, pytest\n@pytest.mark.parametrize('n', range({}))\ndef test(n):\n    assert n or part0.VALUE == 1\n"
)
PAIR, BENCH, QUICK = ["old.txt", "new.txt"], ["--bench=work.py"], ["--watch=3", "--threshold=1.2"]
BARE = ["--no-explain"]  # the processes of an explanation would count as our own time
FAILING = ["--command=python -c 'import part0; assert part0.VALUE == 1'", "--find=failure"]
FAILURE = [*PAIR, *FAILING, *BARE]
OPTIONS = [*QUICK, *BARE, "--python=3.12"]
IN_PYTHON = f"from envbisect import api; api.bisect(*{PAIR}, bench='work.py', options={OPTIONS})"


def publish(folder: Path, changes: int = 20, releases: int = 2, more: str = "") -> None:
    """Each part has two releases. The first has more, of which the last third is bad."""
    (wheels := folder / "wheels").mkdir()
    for part in range(changes):
        for release in range(2 if part else releases):
            info, value = f"part{part}-{release + 1}.0.dist-info", 1 if release < releases * 2 // 3 else 4
            files = {
                f"part{part}.py": f"VALUE = {value}  # {folder}\n",  # so that no cache has it from an earlier run
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: part{part}\nVersion: {release + 1}.0\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            }
            files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in (*files, f"{info}/RECORD"))
            with zipfile.ZipFile(wheels / f"part{part}-{release + 1}.0-py3-none-any.whl", "w") as wheel:
                for name, text in files.items():
                    wheel.writestr(name, text)
    for name, first, other in zip(PAIR, (1, releases), (1, 2), strict=True):
        pins = (f"part{part}=={other if part else first}.0" for part in range(changes))
        (folder / name).write_text("\n".join([f"--find-links {wheels}", more or "--no-index", *pins]))
    (folder / "work.py").write_text(WORK)


def with_tests(folder: Path, count: int) -> None:
    publish(folder, more="pytest==8.3.4")
    (folder / "test_all.py").write_text(TESTS.format(count))


def with_idle_script(folder: Path, count: int) -> None:
    publish(folder, count)
    (folder / "job.py").write_text("import part0, time\nfor _ in range(10**6):\n    time.sleep(0.01 * part0.VALUE)\n")


def all_alike(folder: Path, count: int) -> None:
    publish(folder, count)
    (folder / "work.py").write_text(WORK.replace("part0.VALUE", "1"))


def installed(folder: Path, count: int) -> None:
    """Two virtualenvs, of wheels that are then gone."""
    publish(folder, count)
    for name in PAIR:
        venv.create(place := folder / Path(name).stem, symlinks=True)
        command = [find_uv_bin(), "pip", "install", "--quiet", "--no-cache", f"--python={place}", "-r", name]
        subprocess.run(command, cwd=folder, check=True)
    shutil.rmtree(folder / "wheels")


def with_entries(folder: Path, count: int) -> None:
    publish(folder)
    (folder / "own").touch()
    for number in range(count):
        entry = Cache(folder / "cache").entry("wheels", f"{number:016x}", lambda _: None)
        for name in range(20):
            (entry / str(name)).touch()


Prepare = Callable[[Path, int], None]
CASES: dict[str, tuple[str, int, Prepare, list[str]]] = {
    "a slowdown": ("changes", 20, publish, [*PAIR, *BENCH, *QUICK, *BARE]),
    "the same from Python": ("changes", 20, publish, ["-c", IN_PYTHON]),
    "a slowdown of a script": ("changes", 20, with_idle_script, [*PAIR, "--script=job.py", *QUICK, *BARE]),
    "an all-clear": ("changes", 20, all_alike, [*PAIR, *BENCH, *QUICK, *BARE]),
    "a difference": ("changes", 20, publish, [*PAIR, *BENCH, "--find=difference", *BARE]),
    "a failure": ("releases", 30, lambda folder, count: publish(folder, releases=count), FAILURE),
    "a failing test": ("tests", 500, with_tests, [*PAIR, "--command=pytest -q", "--find=failure", *BARE]),
    "a failure, beside": ("cache entries", 1000, with_entries, FAILURE),
    "a failure and its fix": ("changes", 20, publish, [*PAIR, *FAILING]),
    "two virtualenvs": ("changes", 20, installed, ["old", "new", *FAILING, *BARE]),
    "check": ("changes", 20, publish, ["check", "new.txt", "--baseline=old.txt", *BENCH, *QUICK]),
    "matrix": ("changes", 20, publish, ["matrix", "old.txt", "--vary=pip:part0=1.0,2.0", *BENCH, *QUICK]),
    "profile": ("changes", 20, publish, ["profile", "new.txt", *BENCH]),
    "diff": ("changes", 20, publish, ["diff", *PAIR]),
    "export": ("changes", 20, publish, ["export", "new.txt", "--format=environment"]),
}


def run(words: list[str], folder: Path) -> tuple[float, float, float]:
    """The wall seconds, our own, and the peak megabytes."""
    command = [sys.executable, *(words if words[0] == "-c" else ["-m", "envbisect", *words, "--python=3.12"])]
    variables = os.environ | ({"ENVBISECT_CACHE": str(folder / "cache")} if (folder / "own").exists() else {})
    for exported in folder.glob("envbisect-*.yml"):
        exported.unlink()
    started, journals = time.monotonic(), set(folder.rglob("*.jsonl"))
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    if os.waitstatus_to_exitcode(status) not in (0, 3, 5):
        sys.exit((folder / "log").read_text())
    lines = (line for file in set(folder.rglob("*.jsonl")) - journals for line in file.read_text().splitlines())
    theirs = sum(sample["seconds"] for line in lines for sample in json.loads(line).get("samples", ()))
    return seconds, seconds - theirs, usage.ru_maxrss / 1000


def main() -> None:
    rows = []
    for name in sys.argv[1:] or CASES:
        unit, small, prepare, words = CASES[name]
        runs = []
        for count in (small, 10 * small):
            with tempfile.TemporaryDirectory() as folder:
                prepare(Path(folder), count)
                runs += [run(words, Path(folder)) for _ in ("cold", "warm")]
        cold, warm, large_cold, large = runs
        figures = [(cold[0], large_cold[0]), *zip(warm, large, strict=True)]
        shown = [f"{one:.{0 if one > 50 else 1}f}, {other:.{0 if one > 50 else 1}f}" for one, other in figures]
        rows.append([name, f"{small:,} and {10 * small:,} {unit}", *shown])
        print(*rows[-1], sep=" | ", flush=True)
    print(tabulate(rows, ["Command", "Sizes", "First run, s", "Again, s", "Our own, s", "Peak, MB"], "github"))


if __name__ == "__main__":
    main()
