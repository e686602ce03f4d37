"""The releases that a package's source lists, and where a package stands among them. It need not be one of them: a
channel withdraws releases, and a commit of a repository never was one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import packaging.version
import rattler

from envbisect.model.changes import Change
from envbisect.model.lock import Package
from envbisect.search.midpoints.catalog import Catalog


@dataclass(frozen=True)
class Listed:
    builds: Sequence[Package]  # oldest first

    @classmethod
    def of(cls, catalog: Catalog, change: Change) -> "Listed":
        """An index that has neither side may have a stranger's package of that name."""
        listed = cls(catalog.builds(change))
        return listed if change.key.manager == "conda" or any(map(listed.has, change.sides)) else cls(())

    def has(self, package: Package) -> bool:
        return not is_a_commit(package) and any(build.version == package.version for build in self.builds)

    def between(self, one: Package, other: Package) -> tuple[str, ...]:
        """From the first towards the second, without either."""
        low, high = sorted(map(order, (one, other)))
        versions = tuple(dict.fromkeys(build.version for build in self.builds if low < order(build) < high))
        return versions if order(one) == low else versions[::-1]

    def of_release(self, version: str) -> list[Package]:
        """The builds that may be installed."""
        return [build for build in self.builds if build.version == version and not build.details.get("is_yanked")]


def is_a_commit(package: Package) -> bool:
    return re.match(r"\w+\+\w+://", package.url) is not None


def lies_within(package: Package | None, change: Change) -> bool:
    """Whether its version is that of a side, or between the two."""
    if package is None or len(change.sides) < 2 or package.version in (side.version for side in change.sides):
        return True
    low, high = sorted(map(order, change.sides))
    return bool(low <= order(package) <= high)


def order(package: Package) -> Any:
    return _parsed(package.manager, package.version)


@lru_cache(maxsize=2**14)
def _parsed(manager: str, version: str) -> Any:
    """A wheel's +cu118 names a build."""
    return packaging.version.Version(version.partition("+")[0]) if manager == "pip" else rattler.Version(version)
