"""Forced swaps: one side's library under the other side's packages, although their metadata forbids it."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from rattler import Version

from envbisect.experiment.evidence import Pair
from envbisect.model.changes import Change
from envbisect.model.cuda_stack import axis_of, dependency_names, generation, numbers, stack_of
from envbisect.model.lock import PYTHON
from envbisect.search.midpoints.between import Between, Offer, Swap

SWAPPED_FAMILIES = 4


def swap_offers(between: Between) -> Iterator[Offer]:
    loaded = sorted(filter(between.is_loaded, between.families), key=lambda family: axis_of(family[0].key) is None)
    possible = (
        list(swaps(between.pair, family, [change for other in loaded if other is not family for change in other]))
        for family in loaded
    )
    for swap in chain.from_iterable(islice(filter(None, possible), SWAPPED_FAMILIES)):
        yield Offer("forced", swap.subject, between.path_over(swap.lock, f"forced swap of {swap.subject}"), swap=swap)


def swaps(pair: Pair, family: Sequence[Change], others: Sequence[Change]) -> Iterator[Swap]:
    """The newer library under its older users first: that is the direction in which libraries stay compatible."""
    head = family[0]
    versions = _versions(pair, head)
    if versions is None or not _is_library(family, others):
        return
    keys = frozenset(change.key for change in family)
    is_upgrade = versions[0] <= versions[1]
    ways = [
        Swap(head.key, keys, pair.fast.taking(keys, pair.slow), not is_upgrade),
        Swap(head.key, keys, pair.slow.taking(keys, pair.fast), is_upgrade),
    ]
    yield from sorted(ways, key=lambda swap: swap.is_older)[: 2 if axis_of(head.key) else 1]


def _versions(pair: Pair, head: Change) -> list[Version] | None:
    """None if there is nothing to swap. Another generation of CUDA or major version of cuDNN has other file names,
    and each cuDNN and NCCL is built for one generation of CUDA."""
    axis = axis_of(head.key)
    if axis in ("cuda", "cudnn", "nccl"):
        parts = [stack_of(lock).parts.get(axis) for lock in pair]
        found = [Version(part.package.version) for part in parts if part and part.package]
        majors = {
            (generation(stack.version("cuda") or ""), numbers(stack.version(axis) or "")[:1])
            for stack in map(stack_of, pair)
        }
        return found if len(found) == 2 and len(majors) == 1 and not head.is_rebuild else None
    if axis or len(head.sides) < 2 or head.is_rebuild or head.key.manager not in ("conda", "pip"):
        return None
    return [Version(side.version) for side in head.sides]


def _is_library(family: Sequence[Change], others: Sequence[Change]) -> bool:
    """Something that another change depends on, and that is not built for one Python."""
    own = [side for change in family for side in change.sides]
    if any(p.key == PYTHON or (p.build if p.manager == "pip" else PYTHON.name in dependency_names(p)) for p in own):
        return False
    needed = {name for change in others for side in change.sides for name in dependency_names(side)}
    return any(package.name in needed for package in own)
