"""Measures what one more hybrid costs once its packages are cached: scripts/build_cost.py OLD NEW"""

import shutil
import statistics
import sys
import time
from itertools import chain
from pathlib import Path

from envbisect.bisection.ends import Ends
from envbisect.packages.cache import Cache
from envbisect.packages.prefix import build_prefix
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver

HYBRIDS = 10


def own_bytes(prefix: Path) -> int:
    """The disk space of folders, and of files that are not links into the cache."""
    entries = ((path.lstat(), path.is_dir()) for path in prefix.rglob("*"))
    return sum(status.st_blocks * 512 for status, is_folder in entries if is_folder or status.st_nlink == 1)


def main(old: str, new: str) -> None:
    cache = Cache.default()
    graph = Ends.read(Path(old), Path(new), Resolver(cache, Progress())).graph
    for end in (graph.old, graph.new):
        build_prefix(end, cache)
    groups = graph.chain(dict.fromkeys(graph.keys, 1.0))
    seconds, megabytes = [], []
    for index in range(1, HYBRIDS + 1):
        lock = graph.hybrid(chain(*groups[: len(groups) * index // (HYBRIDS + 1)]))
        started = time.perf_counter()
        prefix = build_prefix(lock, cache)
        seconds.append(time.perf_counter() - started)
        megabytes.append(own_bytes(prefix.path) / 1e6)
        shutil.rmtree(prefix.path)
    for values, unit in ((seconds, "s"), (megabytes, "MB")):
        print(f"median {statistics.median(values):.2f} {unit}, most {max(values):.2f} {unit}")


if __name__ == "__main__":
    main(*sys.argv[1:])
