"""Mixes of two CUDA stacks, in which each of PyTorch, CUDA and cuDNN is as on one side or as on the other."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import combinations

from envbisect.experiment.evidence import Pair
from envbisect.model.changes import Change
from envbisect.model.cuda_stack import AXES, Axis, Part, built_for, linked_cudnn, numbers, series, stack_of
from envbisect.model.lock import PYTHON, Lock, Package
from envbisect.search.midpoints.between import Between, Offer, holds_variant
from envbisect.search.midpoints.catalog import Catalog


def moved_axes(pair: Pair) -> list[Axis]:
    fast, slow = map(stack_of, pair)
    return [axis for axis in AXES if fast.version(axis) != slow.version(axis)]


@dataclass(frozen=True)
class Mix:
    moved: frozenset[Axis]  # these are as on the slow side
    parts: dict[Axis, Part]

    @classmethod
    def of(cls, pair: Pair, moved: Set[Axis]) -> "Mix":
        sides = {axis: stack_of(pair.slow if axis in moved else pair.fast).parts for axis in AXES}
        return cls(frozenset(moved), {axis: parts[axis] for axis, parts in sides.items() if axis in parts})

    def may_use(self, torch: Package) -> bool:
        """A cheap test that spares the solver most builds of torch."""
        wanted, cuda, cudnn = (self.parts.get(axis) for axis in AXES)
        if not (wanted and cuda and cudnn) or torch.version != wanted.version:
            return False
        compiled, installed = numbers(built_for(torch)), numbers(cuda.version)
        fits_cuda = not compiled or (compiled[:1] == installed[:1] and compiled <= installed)
        return fits_cuda and (cudnn.package is not None or series(linked_cudnn(torch)) == series(cudnn.version))

    def pins(self) -> Iterator[list[str]]:
        """For the toolkit and cuDNN: exact, then any patch, since not each was built for each toolkit."""
        parts = [part for axis, part in self.parts.items() if axis != "pytorch"]
        packages = [part.package for part in parts if part.package and part.package.manager == "conda"]
        # An older torch asks for cudnn, which brings the libcudnn that a newer one asks for.
        for names in dict.fromkeys(tuple(c.name.removeprefix(start) for c in packages) for start in ("lib", "")):
            yield [f"{name} =={package.version}" for name, package in zip(names, packages, strict=True)]
            yield [f"{name} {series(package.version)}.*" for name, package in zip(names, packages, strict=True)]

    def is_met_by(self, lock: Lock) -> bool:
        stack = stack_of(lock)
        return all(
            stack.version(axis) == part.version
            or (axis != "pytorch" and series(stack.version(axis) or "") == series(part.version))
            for axis, part in self.parts.items()
        )


def mixes(pair: Pair) -> Iterator[Mix]:
    """All but the two sides themselves. Those that keep the fast side's torch come first: a library is the smaller
    download."""
    axes = moved_axes(pair)
    for size in range(1, len(axes)):
        for moved in combinations(reversed(axes), size):
            yield Mix.of(pair, set(moved))


def with_mix(between: Between, catalog: Catalog, mix: Mix) -> Lock | None:
    """If some build of torch allows it."""
    torches = [stack_of(lock).torch for lock in between.pair]
    if not all(torch and torch.manager == "conda" for torch in torches):
        return None
    change = Change(next(filter(None, torches)).key, *torches)
    builds = [build for build in catalog.builds(change) if mix.may_use(build) and holds_variant(change, build)]
    # A channel has few CUDA builds, so Python may move if it has to. Later steps clear it again.
    python = [PYTHON.name] * (PYTHON in between.pair.fast.packages)
    locks = (between.with_one_of(catalog, builds, between.pair, pins=[*pins, *python]) for pins in mix.pins())
    return next((lock for lock in locks if lock and mix.is_met_by(lock)), None)


def stack_bridges(between: Between, catalog: Catalog) -> Iterator[Offer]:
    for lock in filter(None, (with_mix(between, catalog, mix) for mix in mixes(between.pair))):
        stack = stack_of(lock)
        versions = ", ".join(f"{axis} {part.version}" for axis, part in stack.parts.items())
        assert stack.torch
        yield Offer("bridge", stack.torch.key, between.path_over(lock, versions))
