"""The order in which the sources are tried."""

from collections.abc import Iterator

from envbisect.search.midpoints.between import Between, Offer
from envbisect.search.midpoints.bridges import variant_bridges, version_bridges
from envbisect.search.midpoints.catalog import Catalog
from envbisect.search.midpoints.forced import forced
from envbisect.search.midpoints.releases import releases
from envbisect.search.midpoints.stacks import stack_bridges
from envbisect.search.midpoints.swaps import swap_offers


def offers(between: Between, catalog: Catalog | None, with_releases: bool) -> Iterator[Offer]:
    # Wheels cannot be bridged. Swaps need no download, and show whose releases are worth a search.
    swaps_first = catalog is not None and any(leader.key.manager == "pip" for leader in between.leaders)
    if catalog is not None:
        yield from variant_bridges(between, catalog)  # first, or a release is blamed for a variant
        yield from stack_bridges(between, catalog)
        yield from version_bridges(between, catalog)
        yield from swap_offers(between) if swaps_first else ()
        for leader in between.leaders if with_releases else ():
            yield from releases(between, catalog, leader)
    yield from forced(between)
    yield from () if swaps_first else swap_offers(between)
