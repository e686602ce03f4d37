"""Programs that only some commands need, installed from conda-forge into the cache on first use."""

from pathlib import Path

from envbisect.errors import Unavailable, excerpt
from envbisect.packages.cache import Cache
from envbisect.packages.channels import channel_urls
from envbisect.packages.conda_solver import CondaSolver, Unsolvable, host_platform
from envbisect.packages.lock import Lock, digest
from envbisect.packages.prefix import build_prefix

_SPECS = {"micromamba": ["micromamba 2.*"], "conda-lock": ["conda-lock >=3,<5", "python 3.12.*"]}


def tool(name: str, cache: Cache) -> Path:
    def fill(folder: Path) -> None:
        try:
            packages = CondaSolver(cache).solve(channel_urls(["conda-forge"], folder), _SPECS[name])
        except Unsolvable as error:
            raise Unavailable(
                f"{name} cannot be installed from conda-forge:\n{excerpt(str(error), 5)}", "Check your mirror of it."
            ) from None
        (folder / "prefix").symlink_to(build_prefix(Lock.of(packages, host_platform()), cache).path)

    return (cache.entry("tools", digest(_SPECS[name]), fill) / "prefix").resolve() / "bin" / name
