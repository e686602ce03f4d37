"""Solves conda requirements with rattler, set up to choose as conda does."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from rattler import (
    BuildString,
    ChannelPriority,
    Gateway,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    RepoDataRecord,
    Subdir,
    Version,
    VirtualPackage,
    VirtualPackageOverrides,
    solve,
)
from rattler.exceptions import GatewayError, SolverError

from envbisect.errors import BadInput, EnvbisectError, Unavailable, excerpt
from envbisect.model.lock import Package
from envbisect.model.records import from_record, spec_name, to_record
from envbisect.store.cache import Cache
from envbisect.store.network import LOGIN_ADVICE, is_login_problem, patience, reason
from envbisect.store.settings import apply_network_settings, conda_client, condarc, with_login

_ANY_CUDA = "99"
_PRIORITIES = {
    "strict": ChannelPriority.Strict,
    "disabled": ChannelPriority.VersionFirst,
    "false": ChannelPriority.VersionFirst,
}


class Unsolvable(Exception):
    """Carries the solver's explanation."""


class Unwritable(Unavailable):
    """The cache is at fault, and not the channel."""


def host_platform() -> str:
    return str(Subdir.current())


class CondaSolver:
    def __init__(self, cache: Cache, for_gpu: bool = False) -> None:
        """`for_gpu` stands in a driver for one that is elsewhere."""
        self._cache = cache
        apply_network_settings(cache)
        self._gateway = Gateway(cache_dir=cache.folder("repodata"), client=conda_client(5 * patience()))
        self._priority = _PRIORITIES.get(str(condarc().get("channel_priority")).lower(), ChannelPriority.Flexible)
        self._failures: dict[str, EnvbisectError | None] = {}
        # Converting records takes longer than solving, and a search solves many times over the same ones.
        self._packages: dict[str, Package] = {}
        self._records: dict[str, RepoDataRecord] = {}
        self._virtual = [
            package.into_generic() for package in VirtualPackage.detect(VirtualPackageOverrides.from_env())
        ]
        self.assumes_driver = for_gpu and not any(map(_is_driver, self._virtual))
        self._virtual = self.virtual_packages(self.assumes_driver)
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
        date: datetime | None = None,
        among: Sequence[Package] | None = None,
    ) -> list[Package]:
        """`preferred` packages stay as they are unless the specs make them move. `among` saves time, where the caller
        knows that no other build can be part of a solution."""
        matchers = [_matcher(spec) for spec in specs]
        sources = _with_named_channels(channels, matchers)
        if len(sources) > len(set(channels)) or (len(sources) > 1 and self._priority == ChannelPriority.Strict):
            among = None  # The caller has not seen every channel, or a build that it ruled out still hides others.
        try:
            records = asyncio.run(
                solve(
                    [_AsOf(self._gateway, url, date) if date else url for url in sources if among is None],
                    matchers,
                    additional_packages=[self._records[package.url] for package in among or ()],
                    gateway=self._gateway,
                    virtual_packages=self.virtual_packages(assume_cuda),
                    locked_packages=[self._records.get(package.url) or to_record(package) for package in preferred],
                    channel_priority=self._priority,
                )
            )
        except SolverError as error:
            raise Unsolvable(re.sub(r"^Cannot solve the request because of: ", "", str(error))) from None
        except GatewayError as error:
            raise self._unreachable(error) from None
        return [self._package(record) for record in records]

    def failure_of(self, channel: str) -> EnvbisectError | None:
        """Why a channel cannot be read."""
        if channel not in self._failures:
            try:
                self.matching([channel], ["python"])
                self._failures[channel] = None
            except Unwritable:
                raise
            except EnvbisectError as error:
                self._failures[channel] = error
        return self._failures[channel]

    def builds(self, channels: Sequence[str], spec: str, date: datetime | None = None) -> list[Package]:
        """Every build that the channels have of the package that `spec` names, oldest first."""
        found = self.matching(_with_named_channels(channels, [_matcher(spec)]), [spec_name(spec)])
        return [package for package in found if not date or _existed(self._records[package.url], date)]

    def built_on(self, build: Package) -> datetime | None:
        built = self._records[build.url].timestamp
        return built and datetime.fromtimestamp(built.timestamp(), UTC)

    def matching(self, channels: Sequence[str], specs: Sequence[str]) -> list[Package]:
        subdirs: list[Any] = [Subdir.current(), "noarch"]
        try:
            found = asyncio.run(
                self._gateway.query(_with_named_channels(channels, ()), subdirs, map(_matcher, specs), recursive=False)
            )
        except GatewayError as error:
            raise self._unreachable(error) from None
        records = [record for source in found for record in source]
        records.sort(key=lambda record: (record.version, record.build_number, record.file_name))
        return [self._package(record) for record in records]

    def _unreachable(self, error: GatewayError) -> BadInput | Unavailable:
        if advice := self._cache.advice(error):
            return Unwritable(f"A channel's index cannot be stored:\n{excerpt(str(error), 3)}", advice)
        if "could not find subdir" in str(error) and not is_login_problem(error):
            return BadInput(f"A channel does not exist:\n{excerpt(str(error), 3)}", "Check the names under channels:.")
        advice = LOGIN_ADVICE if is_login_problem(error) else "Check the network, and HTTPS_PROXY if you need one."
        return Unavailable(f"A channel {reason(error)}:\n{excerpt(str(error), 5)}", advice)

    def _package(self, record: RepoDataRecord) -> Package:
        if (url := record.url) not in self._packages:
            self._records[url] = record  # first, since another thread may already see the package
            self._packages[url] = from_record(record)
        return self._packages[url]


class _AsOf:
    """A channel less what was built after a date. rattler's own cutoff goes by when a record was indexed, which on a
    mirror says nothing."""

    def __init__(self, gateway: Gateway, channel: str, date: datetime) -> None:
        self.gateway, self.channel, self.date = gateway, channel, date

    async def fetch_package_records(self, platform: Subdir, name: PackageName) -> list[RepoDataRecord]:
        found = await self.gateway.query([self.channel], [platform], [str(name.normalized)], recursive=False)
        return [record for source in found for record in source if _existed(record, self.date)]

    def package_names(self, platform: Subdir) -> list[str]:
        return []  # only asked for by patterns of names


def _existed(record: RepoDataRecord, date: datetime) -> bool:
    """A record without a date is from before there were any."""
    return record.timestamp is None or record.timestamp.timestamp() <= date.timestamp()


def _is_driver(package: GenericVirtualPackage) -> bool:
    return package.name.normalized == "__cuda"


@lru_cache(maxsize=2**14)
def _matcher(spec: str) -> MatchSpec:
    return MatchSpec(spec, strict=False)


def _with_named_channels(channels: Sequence[str], specs: Iterable[MatchSpec]) -> list[str]:
    """conda also searches a channel that is only named in channel::package."""
    return list(dict.fromkeys(map(with_login, [*channels, *(spec.channel.base_url for spec in specs if spec.channel)])))
