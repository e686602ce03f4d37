"""Programs that only some commands need, installed from conda-forge into the cache on first use."""

from pathlib import Path

from envbisect.errors import Unavailable, excerpt
from envbisect.model.lock import Lock, digest
from envbisect.resolve.channels import channel_urls
from envbisect.resolve.conda_solver import CondaSolver, Unsolvable, host_platform
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix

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
