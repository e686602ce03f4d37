"""Solves conda requirements with rattler, set up to choose as conda does."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from rattler import (
    BuildString,
    Channel,
    ChannelConfig,
    ChannelPriority,
    Client,
    Gateway,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    Subdir,
    Version,
    VirtualPackage,
    solve,
)
from rattler.exceptions import GatewayError, InvalidChannelError, SolverError

from envbisect.errors import BadInput, Unavailable, excerpt
from envbisect.packages.cache import Cache
from envbisect.packages.lock import Package
from envbisect.packages.records import from_record, spec_name, to_record

_ALIASES = {"defaults": ("main", "r"), "nodefaults": ()}
_FALLBACK_CHANNEL = "conda-forge"
_ANY_CUDA = "99"


class Unsolvable(Exception):
    """Carries the solver's explanation."""


def host_platform() -> str:
    return str(Subdir.current())


def channel_urls(names: Iterable[str], folder: Path) -> list[str]:
    expanded = [alias for name in names for alias in _ALIASES.get(name, (name,))] or [_FALLBACK_CHANNEL]
    config = ChannelConfig(root_dir=str(folder))
    urls = []
    for name in expanded:
        try:
            urls.append(Channel(name, config).base_url)
        except InvalidChannelError as error:
            raise BadInput(f"'{name}' is not a channel: {error}.", "Give a name, a URL or a file:// URL.") from None
    return list(dict.fromkeys(urls))


class CondaSolver:
    def __init__(self, cache: Cache) -> None:
        self._gateway = Gateway(cache_dir=cache.folder("repodata"), client=Client.default_client())
        # Converting records takes longer than solving, and a search solves many times over the same ones.
        self._packages: dict[str, Package] = {}
        self._records: dict[str, RepoDataRecord] = {}
        self._virtual = [package.into_generic() for package in VirtualPackage.detect()]
        self.has_cuda = any(map(_is_driver, self._virtual))

    def virtual_packages(self, assume_cuda: bool) -> list[GenericVirtualPackage]:
        """`assume_cuda` stands for a driver that runs every toolkit."""
        if not assume_cuda:
            return self._virtual
        driver = GenericVirtualPackage(PackageName("__cuda"), Version(_ANY_CUDA), BuildString("0"))
        return [*(package for package in self._virtual if not _is_driver(package)), driver]

    def solve(
        self,
        channels: Sequence[str],
        specs: Sequence[str],
        *,
        preferred: Iterable[Package] = (),
        assume_cuda: bool = False,
    ) -> list[Package]:
        """`preferred` packages stay as they are unless the specs make them move."""
        matchers = [_matcher(spec) for spec in specs]
        sources = _with_named_channels(channels, matchers)
        try:
            records = asyncio.run(
                solve(
                    sources,
                    matchers,
                    gateway=self._gateway,
                    virtual_packages=self.virtual_packages(assume_cuda),
                    locked_packages=[self._records.get(package.url) or to_record(package) for package in preferred],
                    channel_priority=ChannelPriority.Flexible,
                )
            )
        except SolverError as error:
            raise Unsolvable(re.sub(r"^Cannot solve the request because of: ", "", str(error))) from None
        except GatewayError as error:
            raise _unreachable(error) from None
        return [self._package(record) for record in records]

    def builds(self, channels: Sequence[str], spec: str) -> list[Package]:
        """Every build that the channels have of the package that `spec` names, oldest first."""
        return self.matching(_with_named_channels(channels, [_matcher(spec)]), [spec_name(spec)])

    def matching(self, channels: Sequence[str], specs: Sequence[str]) -> list[Package]:
        subdirs: list[Any] = [Subdir.current(), "noarch"]
        try:
            found = asyncio.run(self._gateway.query(list(channels), subdirs, map(_matcher, specs), recursive=False))
        except GatewayError as error:
            raise _unreachable(error) from None
        records = [record for source in found for record in source]
        records.sort(key=lambda record: (record.version, record.build_number, record.file_name))
        return [self._package(record) for record in records]

    def _package(self, record: RepoDataRecord) -> Package:
        if (url := record.url) not in self._packages:
            self._packages[url], self._records[url] = from_record(record), record
        return self._packages[url]


def _is_driver(package: GenericVirtualPackage) -> bool:
    return package.name.normalized == "__cuda"


@lru_cache(maxsize=2**14)
def _matcher(spec: str) -> MatchSpec:
    return MatchSpec(spec, strict=False)


def _with_named_channels(channels: Sequence[str], specs: Iterable[MatchSpec]) -> list[str]:
    """conda also searches a channel that is only named in channel::package."""
    return list(dict.fromkeys([*channels, *(spec.channel.base_url for spec in specs if spec.channel)]))


def _unreachable(error: GatewayError) -> BadInput | Unavailable:
    if "could not find subdir" in str(error):
        return BadInput(f"A channel does not exist:\n{excerpt(str(error), 3)}", "Check the names under channels:.")
    return Unavailable(
        f"A channel cannot be reached:\n{excerpt(str(error), 5)}", "Check the network, and HTTPS_PROXY if you need one."
    )
