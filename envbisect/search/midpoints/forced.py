"""The metadata ties a group together, but a package that the benchmark never loads, or that only one side has, can be
moved apart regardless."""

from collections.abc import Iterator

from envbisect.search.midpoints.between import Between, Offer
from envbisect.search.subsets import chain_path


def forced(between: Between) -> Iterator[Offer]:
    """Additions and idle packages before the rest, removals after."""
    before, core, after = [], [], []
    for family in between.families:
        keys = frozenset(change.key for change in family)
        if all(change.new is None for change in family):
            after.append(keys)
        elif all(change.old is None for change in family) or not between.is_loaded(family):
            before.append(keys)
        else:
            core.append(keys)
    groups = [*before[::-1], *([frozenset().union(*core)] if core else []), *after]
    if len(groups) > 1:
        path = chain_path(between.pair, groups, between.prior.weights(between.changes))
        path.unit = "packages"
        yield Offer("forced", between.families[0][0].key, path)
