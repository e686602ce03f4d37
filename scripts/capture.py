"""Times the capture of two large virtualenvs, as more and more of their packages differ. Prints a table of
docs/speed.md. It needs 25 GB of disk for a while."""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from tabulate import tabulate

from envbisect.commands.given import Inputs
from envbisect.model.changes import ChangeGraph
from envbisect.model.lock import IMAGE
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver
from envbisect.runtimes.images.apart import taken_apart
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix

PACKAGES, MODULES, MODULE_BYTES = 50, 1000, 10_000  # each package also has one library, with the rest of its size


def install(venv: Path, number: int, version: str, size: int) -> None:
    site, name = next(venv.glob("lib/*/site-packages")), f"package{number}"
    for folder in (*site.glob(f"{name}-*"), *site.glob(name)):
        shutil.rmtree(folder)
    sizes = {f"{name}/part{n // 50}/module{n}.py": MODULE_BYTES for n in range(MODULES)}
    sizes[f"{name}/lib{name}.so"] = size - sum(sizes.values())
    for path, length in sizes.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        with (site / path).open("wb") as file:
            file.writelines(os.urandom(min(2**20, length - done)) for done in range(0, length, 2**20))
    (metadata := site / f"{name}-{version}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (metadata / "RECORD").write_text("".join(f"{path},sha256={version},{length}\n" for path, length in sizes.items()))


def measure(folder: Path) -> None:
    """In a process of its own, whose peak is its own."""
    with tempfile.TemporaryDirectory(dir=folder) as root:
        cache, marks = Cache(Path(root)), [time.monotonic()]
        pair = Inputs([folder / "old", folder / "new"], Resolver(cache, Progress()), in_place=True).pair
        assert pair
        marks.append(time.monotonic())
        graph = ChangeGraph(*taken_apart(*pair, set(), Progress()))
        marks.append(time.monotonic())
        build_prefix(graph.hybrid(graph.keys - {IMAGE}), cache)
        marks.append(time.monotonic())
    peak = sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(*(f"{after - before:.1f}" for before, after in pairwise(marks)), peak // 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options, rows = parser.parse_args(), []
    if options.measure:
        return measure(options.measure)
    size = int(options.gigabytes * 1e9 / PACKAGES)
    with tempfile.TemporaryDirectory(dir=Cache.default().folder()) as scratch:
        for venv in (Path(scratch, "old"), Path(scratch, "new")):
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
            for number in range(PACKAGES):
                install(venv, number, "1.0", size)
        done = 0
        for count in (0, 1, 5, 25, PACKAGES):
            for number in range(done, count):
                install(Path(scratch, "new"), number, "2.0", size)
            done = count
            os.sync()
            figures = subprocess.check_output([sys.executable, __file__, "--measure", scratch], text=True).split()
            rows.append([count, f"{2 * count * size / 1e9:.1f}", *figures])
    header = ["packages that differ", "GB captured", "listing, s", "capturing, s", "one hybrid, s", "peak memory, MB"]
    return print(tabulate(rows, header, "github"))


if __name__ == "__main__":
    main()
