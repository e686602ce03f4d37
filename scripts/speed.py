"""Times envbisect beside the two ways of scripts/by_hand.py, to the package, on real pairs.

Every package is downloaded and the two ends are built beforehand, for all three. No hybrid is.
It needs micromamba and git.
"""

import argparse
import math
import os
import tempfile
import time
from pathlib import Path

import by_hand

from envbisect import api
from envbisect.commands.bisect.ends import Ends
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix

HERE = Path(__file__).resolve().parent
PAIRS = {
    "pytorch": (HERE.parent / "envs", "unet3d"),
    "numpy": (HERE / "speed_pair", str(HERE / "speed_pair" / "bench.py")),
}


def compare(culprit: str, folder: Path, shared: Cache, rivals: bool) -> None:
    files, bench = [PAIRS[culprit][0] / name for name in ("old.yml", "new.yml")], PAIRS[culprit][1]
    cache = Cache(folder / "cache")
    for section in ("pkgs", "bytecode", "repodata"):
        (cache.folder() / section).symlink_to(shared.folder(section))
    graph = Ends.read(files[0], files[1], Resolver(cache, Progress())).graph
    for name, lock in (("old", graph.old), ("new", graph.new)):
        build_prefix(lock, cache)
        if rivals:
            by_hand.create_from(lock, folder / name)
            by_hand.log_time(folder / name, bench)

    os.environ["ENVBISECT_CACHE"] = str(cache.root)
    started, options = time.monotonic(), ["--no-narrow", "--no-explain", "--device=cpu", "--runtime=local"]
    said: dict[str, float] = {}
    found = api.bisect(
        files[0],
        files[1],
        bench=bench,
        out=folder / "out",
        options=options,
        progress=lambda line: said.setdefault(line, time.monotonic() - started),
    )
    to_group = next((seconds for line, seconds in said.items() if line.startswith("Confirmed")), math.nan)
    own, cost = time.monotonic() - started, found.json["cost"]
    named = {package.name for one in found.culprits[:1] for package in one.packages}
    print(f"{culprit}: {len(graph.keys)} changes, {found.slowdown.ratio:.1f}x slower")
    print(f"  envbisect      {own:5.0f} s         right: {culprit in named}, of {len(named)} named")
    print(f"    its group was confirmed after {to_group:.0f} s")
    outside = (own - cost["benchmark_seconds"]) / cost["environments"]
    print(f"    {cost['processes']} processes; outside them, {outside:.1f} s for each of {cost['environments']} locks")
    for way in (by_hand.git_bisect, by_hand.one_at_a_time) if rivals else ():
        started = time.monotonic()
        named = way(graph, folder, bench)
        seconds = time.monotonic() - started
        ratios = f"{seconds / own:5.1f}x ({seconds / to_group:.1f}x to the group)"
        verdict = f"right: {culprit in named}, of {len(named)} named"
        print(f"  {way.__name__:<14} {seconds:5.0f} s {ratios}  {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pair", choices=PAIRS, action="append")
    parser.add_argument("--alone", action="store_true", help="time envbisect only")
    options, shared = parser.parse_args(), Cache.default()
    for culprit in options.pair or PAIRS:
        with tempfile.TemporaryDirectory(dir=shared.folder()) as folder:
            compare(culprit, Path(folder), shared, not options.alone)


if __name__ == "__main__":
    main()
