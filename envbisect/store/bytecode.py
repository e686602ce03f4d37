"""Compiles each package once for each Python, into the cache, and links the result into prefixes.

rattler compiles nothing, and without bytecode every process would spend seconds on importing torch.
"""

import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from envbisect import probe, strays
from envbisect.errors import RunError, excerpt
from envbisect.model.lock import Package, digest
from envbisect.store.cache import Cache
from envbisect.store.wheels import link_or_copy

_COMPILER = Path(probe.__file__).with_name("compiler.py")
# Test suites are half of the sources of sympy or pandas. Python compiles one on first use, should a benchmark want it.
_SKIPPED_FOLDERS = ("/tests/", "/test/")


def install_bytecode(prefix: Path, python: Package, sources: Mapping[Package, Sequence[str]], cache: Cache) -> None:
    """`sources` must leave out files whose content depends on the prefix: their bytecode cannot be shared."""
    if python.version.startswith("2."):
        return

    def compiled(package: Package) -> Path:
        def fill(folder: Path) -> None:
            job = json.dumps({"prefix": str(prefix), "output": str(folder), "sources": wanted[package]})
            command = [str(prefix / "bin" / "python"), "-I", "-S", str(_COMPILER)]
            done = strays.run(command, stdin=job)
            if done.returncode:
                raise RunError(
                    f"The environment's Python does not run:\n{excerpt(done.stderr)}",
                    "Check that the environment works when conda installs it.",
                )

        # The list is part of the name, because a wheel or another package may have replaced some of the files.
        return cache.entry("bytecode", digest(package.id, python.version.split(".")[:2], wanted[package]), fill)

    wanted = {package: picked for package, paths in sources.items() if (picked := sorted(filter(_is_source, paths)))}
    largest_first = sorted(wanted, key=lambda package: -len(wanted[package]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for folder in pool.map(compiled, largest_first):
            _link_tree(folder, prefix)


def _is_source(path: str) -> bool:
    return path.endswith(".py") and path.startswith("lib/python") and not any(s in path for s in _SKIPPED_FOLDERS)


def _link_tree(source: Path, prefix: Path) -> None:
    for folder, _, names in os.walk(source / "lib"):
        if names:
            target = f"{prefix}{folder.removeprefix(str(source))}"
            os.makedirs(target, exist_ok=True)
            for name in names:
                link_or_copy(f"{folder}/{name}", f"{target}/{name}")
