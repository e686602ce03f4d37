"""Has rattler download conda packages and link them into a folder.

A download runs in a process of its own. rattler can only limit its whole time, and cannot be stopped once it stalls.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import psutil
from rattler import install
from rattler.exceptions import InstallerError

from envbisect import strays
from envbisect.errors import RunError, Unavailable, excerpt
from envbisect.model.lock import Package
from envbisect.model.records import to_record
from envbisect.store.cache import Cache
from envbisect.store.network import LOGIN_ADVICE, is_login_problem, patience, retried, status_in
from envbisect.store.settings import conda_client, with_login


def unpacked(package: Package, cache: Cache) -> Path:
    return cache.root / "pkgs" / f"{package.name}-{package.version}-{package.build}"


def link(packages: Sequence[Package], target: Path, cache: Cache) -> None:
    """Raises Unavailable, or RunError if a package is gone: that is a fact about this environment."""
    store = cache.folder("pkgs")
    try:
        if all(package.url.startswith("file:") or unpacked(package, cache).exists() for package in packages):
            _install(packages, target, store)
        else:
            with cache.exclusive("downloads"):  # or the wait for another run's would look like a stall
                retried(partial(_install_apart, packages, target, store))
    except (InstallerError, ChildProcessError) as error:
        cause = f"Packages could not be installed:\n{excerpt(str(error), 5)}"
        if status_in(error) in (404, 410) or any(_is_gone(package, cache) for package in packages):
            raise RunError(cause, "Its channel lists a file that it no longer has. Pin another build.") from None
        usual = f"Check the network and the free space in {cache.root}, then run the same command again."
        raise Unavailable(cause, cache.advice(error) or (LOGIN_ADVICE if is_login_problem(error) else usual)) from None


def _is_gone(package: Package, cache: Cache) -> bool:
    from urllib.request import url2pathname

    is_local = package.url.startswith("file:") and not unpacked(package, cache).exists()
    return is_local and not os.path.exists(url2pathname(package.url.removeprefix("file://")))


def _install(packages: Sequence[Package], target: Path, store: Path) -> None:
    records = [to_record(replace(package, url=with_login(package.url))) for package in packages]
    options = {"execute_link_scripts": False, "show_progress": False}
    asyncio.run(install(records, target, cache_dir=store, client=conda_client(), **options))  # type: ignore[arg-type]


def _install_apart(packages: Sequence[Package], target: Path, store: Path) -> None:
    job = json.dumps([asdict(replace(package, url=with_login(package.url))) for package in packages])
    command: list[str | Path] = [sys.executable, "-P", "-m", __name__, target, store]
    pipe, variables = subprocess.PIPE, strays.marked(os.environ)
    with (
        strays.helping(),
        subprocess.Popen(command, env=variables, stdin=pipe, stderr=pipe, text=True, errors="replace") as child,
    ):
        try:
            problem = _wait_while_it_works(child, job)
        finally:
            child.kill()
    if child.returncode:
        raise ChildProcessError(problem or f"The installer ended with status {child.returncode}.")


def _wait_while_it_works(child: "subprocess.Popen[str]", job: str) -> str:
    process, work, since = psutil.Process(child.pid), None, time.monotonic()
    unsent: str | None = job
    while time.monotonic() - since < patience():
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(unsent, timeout=min(1.0, patience() / 4))[1]
        unsent = None
        with suppress(psutil.Error, AttributeError, ValueError):
            # Packages are unpacked as they arrive. Waking for a timer takes a few bytes and next to no time.
            counters = process.io_counters()
            now = (counters.read_chars + counters.write_chars) >> 12, round(sum(process.cpu_times()[:2]), 1)
            work, since = now, since if now == work else time.monotonic()
    return f"The download stalled: nothing came for {patience():g} s."


if __name__ == "__main__":
    status = 0
    try:
        _install(list(map(Package.from_json, json.load(sys.stdin))), Path(sys.argv[1]), Path(sys.argv[2]))
    except (InstallerError, KeyboardInterrupt) as failure:
        status = sys.stderr.write(f"{failure}\n") and 1
    os._exit(status)  # one of rattler's threads can turn Python's own shutdown into an abort
