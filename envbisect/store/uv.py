"""Runs uv, which resolves and unpacks the pip layer."""

import math
import os
from pathlib import Path

from envbisect import strays
from envbisect.errors import Unavailable, excerpt
from envbisect.store.cache import Cache, mark_used
from envbisect.store.network import patience
from envbisect.store.settings import pip_settings
from envbisect.view.base import Places, View

_OUTAGE_SIGNS = (
    "error sending request",
    "Request failed after",
    "dns error",
    "network timeout",
    "error decoding response body",
    "No space left on device",
)

INDEXES_AS_FOR_PIP = ("--index-strategy", "unsafe-best-match")  # the best version on any of them


class UvFailed(Exception):
    """Carries what uv printed."""


def run_uv(
    cache: Cache, *arguments: str | Path, stdin: str = "", folder: Path | None = None, view: View | None = None
) -> str:
    from uv import find_uv_bin  # only here: a machine without an index need not have it

    outer = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME")
    environment = {name: value for name, value in os.environ.items() if name not in outer}
    own = mark_used(cache.folder("uv", "envbisect-uv"))  # with the cache at ~/.cache, uv itself is the user's
    environment |= {"UV_PYTHON_DOWNLOADS": "never", "UV_CACHE_DIR": str(own), "NO_COLOR": "1"}
    environment |= {"GIT_TERMINAL_PROMPT": "0", "UV_INSECURE_HOST": pip_settings().get("trusted-host", "")}
    environment = {"UV_HTTP_TIMEOUT": str(math.ceil(patience())), **environment}  # uv tries again by itself
    # uv would open 50 connections at once. A name server drops some of such a burst, and each loss costs 5 s.
    environment = {"UV_CONCURRENT_DOWNLOADS": "16", **environment}
    environment = {name: value for name, value in environment.items() if value}
    # Project settings are off: a pyproject.toml beside the user's file says nothing about their conda environment.
    command, view = [find_uv_bin(), "--no-config", *map(str, arguments)], view or View(Places())
    launch = view.launch(command, view.seen_variables(strays.marked(environment)))
    done = strays.run(launch.command, launch.variables, stdin, folder, launch.descriptors)
    cause = f"pip packages could not be fetched:\n{excerpt(done.stderr, 5)}"
    if done.returncode and str(own) in done.stderr and (advice := cache.advice(done.stderr)):
        raise Unavailable(cause, advice)
    if done.returncode and any(sign in done.stderr for sign in _OUTAGE_SIGNS):
        raise Unavailable(
            cause, "Check the network, the index URL and the free disk space, then run the same command again."
        )
    if done.returncode:
        raise UvFailed(done.stderr)
    return done.stdout
