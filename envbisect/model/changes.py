"""The changes between two locks, and the groups in which they can be made."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import permutations

import networkx as nx

from envbisect.model.cuda_stack import Part, axis_of, linked_cudnn, spelled_out, stack_of, version_rank
from envbisect.model.installed import sonames, ties
from envbisect.model.lock import Key, Lock, Package
from envbisect.model.needs import (
    Implication,
    implications,
    moves_between_managers,
    parse_requirement,
    requirement_allows,
)
from envbisect.model.records import spec_allows, spec_name

Keys = frozenset[Key]

# In a build string: the recipe's hash, the Python tag and the build number.
_BUILD_NOISE = re.compile(r"h[0-9a-f]{7}|(?:py|cp|np)\d[\d.]*|pypy|py(?=h|_|$)|(?<![a-z\d.])\d+(?![a-z\d.])")


# cuda118 and cuda126 are one variant, built for two toolkits, as py310 and py311 are for two Pythons.
_STACK_VERSION = re.compile(r"(cuda|cudnn)\d[\d.]*")


def variant(package: Package) -> frozenset[str]:
    """The words of a build string that name a choice, such as {cpu, mkl} or {openmp}."""
    return frozenset(variant_words(package))


def variant_words(package: Package) -> tuple[str, ...]:
    return _choices(spelled_out(package))


@lru_cache(maxsize=2**14)
def _choices(build: str) -> tuple[str, ...]:
    words = _STACK_VERSION.sub(r"\1_", _BUILD_NOISE.sub("_", build.lower()))
    return tuple(re.findall(r"[a-z][a-z\d.]*", words))


@dataclass(frozen=True)
class Change:
    key: Key
    old: Package | None
    new: Package | None

    @property
    def sides(self) -> list[Package]:
        return [package for package in (self.old, self.new) if package is not None]

    @property
    def same_version(self) -> bool:
        """A wheel's +cu118 names a build."""
        versions = {side.version.partition("+")[0] if side.manager == "pip" else side.version for side in self.sides}
        return len(self.sides) == 2 and len(versions) == 1

    @property
    def changes_variant(self) -> bool:
        return len(set(map(variant, self.sides))) > 1

    @cached_property
    def is_rebuild(self) -> bool:
        return self.same_version and not self.changes_variant and len(set(map(linked_cudnn, self.sides))) == 1

    @cached_property
    def stem(self) -> str:
        return re.sub(r"^(lib|py)", "", self.key.name)

    @cached_property
    def mentions(self) -> frozenset[str]:
        """The conda packages that either side depends on or constrains."""
        if self.key.manager != "conda":
            return frozenset()
        return frozenset(spec_name(spec) for side in self.sides for spec in side.depends + side.constrains)


def changes_between(old: Lock, new: Lock) -> dict[Key, Change]:
    changes = {}
    for key in sorted(old.packages.keys() | new.packages.keys()):
        before, after = old.packages.get(key), new.packages.get(key)
        if before is not after and (before is None or after is None or before.id != after.id):
            changes[key] = Change(key, before, after)
    return changes


class ChangeGraph:
    """Changes that imply each other form a group. Groups form an acyclic graph, in which every set that is closed
    under "needs" is an installable hybrid. `learned` adds implications that the metadata lacks."""

    def __init__(self, old: Lock, new: Lock, learned: Iterable[Implication] = ()) -> None:
        self.old, self.new = old, new
        self.changes = changes_between(old, new)
        self.keys: Keys = frozenset(self.changes)
        edges = implications(old, new, self.keys) | moves_between_managers(old, new) | set(learned)
        edges |= _splits(self.changes) | _renamed_libraries(old, new, self.changes)
        edges.update(ties(old, new, self.keys))
        self._needs = nx.DiGraph()
        self._needs.add_nodes_from(self.changes)
        self._needs.add_edges_from(sorted(edge for edge in edges if self.keys.issuperset(edge)))
        self.groups: list[Keys] = sorted(map(frozenset, nx.strongly_connected_components(self._needs)), key=min)

    def hybrid(self, keys: Iterable[Key]) -> Lock:
        return self.old.taking(keys, self.new)

    def with_needs(self, keys: Iterable[Key]) -> Keys:
        """`keys`, and every change that must be made before them."""
        return self._reach(self._needs, keys)

    def with_dependants(self, keys: Iterable[Key]) -> Keys:
        """`keys`, and every change that cannot be made without them."""
        return self._reach(self._needs.reverse(copy=False), keys)

    def _reach(self, graph: nx.DiGraph, keys: Iterable[Key]) -> Keys:
        return frozenset(key for layer in nx.bfs_layers(graph, list(self.keys.intersection(keys))) for key in layer)

    def chain(self, weights: Mapping[Key, float]) -> list[Keys]:
        """All groups, in an order in which every prefix is installable: the heaviest as early as its needs allow."""
        groups = sorted(self.groups, key=lambda group: -math.fsum(weights[key] for key in group))
        condensed = nx.condensation(self._needs, groups)
        start = -1
        condensed.add_edges_from((start, index) for index in range(len(groups)))
        return [groups[index] for index in nx.dfs_postorder_nodes(condensed, start) if index != start] if groups else []


def _splits(changes: Mapping[Key, Change]) -> set[Implication]:
    """When cudnn's files moved into a new libcudnn, that could be installed beside the old cudnn as far as the
    metadata goes, and would overwrite it. A package and the part that was split off it move as one."""
    found = set()
    for whole in (change for change in changes.values() if len(change.sides) == 2):
        for part in (changes.get(Key("conda", name)) for name in whole.mentions):
            if part and len(part.sides) == 1 and _in_lockstep(whole, part):
                found |= {(whole.key, part.key), (part.key, whole.key)}
    return found


def _renamed_libraries(old: Lock, new: Lock, changes: Mapping[Key, Change]) -> set[Implication]:
    """The nvidia-*-cu12 wheels install beside the cu11 ones, and do nothing until torch changes too. Added first,
    they would be cleared untested, and torch blamed for them."""
    before, after = stack_of(old), stack_of(new)
    if after.torch is None or after.torch.key not in changes:
        return set()
    renamed = {
        axis
        for axis, part in after.parts.items()
        if axis != "pytorch" and axis in before.parts and _package_key(part) != _package_key(before.parts[axis])
    }
    torch = after.torch.key
    tied = [
        key
        for key, c in changes.items()
        if len(c.sides) == 1 and key.manager == torch.manager and axis_of(key) in renamed
    ]
    return {edge for key in tied for edge in ((torch, key), (key, torch))}


def _package_key(part: Part) -> Key | None:
    return part.package.key if part.package else None


def families(changes: Sequence[Change]) -> list[list[Change]]:
    """Gathers packages that are one thing to a user, such as pytorch and libtorch: one names the other, and they share
    their version. So are the parts of the CUDA toolkit, and of cuDNN, and system libraries
    that load under one name. Families keep the order of `changes`; within one,
    the package that carries the version leads, else the plainest name."""
    if len(changes) == 1:
        return [list(changes)]
    links = nx.Graph()
    links.add_nodes_from(change.key for change in changes)
    by_key = {change.key: change for change in changes}
    links.add_edges_from(
        (one.key, other.key)
        for one in changes
        for other in map(by_key.get, _named_by(one))
        if other and _in_lockstep(one, other)
    )
    links.add_edges_from(
        (versioned.key, other.key)
        for versioned in changes
        if axis_of(versioned.key) and version_rank(versioned.key) is not None
        for other in changes
        if (other.key.manager, axis_of(other.key)) == (versioned.key.manager, axis_of(versioned.key))
    )
    system = [change for change in changes if change.key.manager == "system"]
    links.add_edges_from((a.key, b.key) for a, b in permutations(system, 2) if sonames(a.old) & sonames(b.new))
    return [sorted(map(by_key.__getitem__, family), key=_precedence) for family in nx.connected_components(links)]


def _named_by(change: Change) -> list[Key]:
    if change.key.manager != "pip":
        return [Key("conda", name) for name in sorted(change.mentions)]
    return sorted({Key("pip", parse_requirement(line).name) for side in change.sides for line in side.depends})


def _precedence(change: Change) -> tuple[object, ...]:
    rank = version_rank(change.key)
    as_versioned = (0, change.new is None, change.old is None, rank) if rank is not None else (1,)
    # Of system libraries that take each other's place, the one that went is the news.
    as_replaced = (change.is_rebuild, change.new is not None) if change.key.manager == "system" else ()
    return as_versioned, as_replaced, len(change.key.name), change.key


def _in_lockstep(one: Change, other: Change) -> bool:
    """Equal versions alone could be chance, so `one` must also name the other's version in a pin. The names must be
    alike too: a compiler and its runtime library are pinned to each other, and are not one thing."""
    shorter, longer = sorted((one.stem, other.stem), key=len)
    if shorter not in longer:
        return False
    pairs = [(a, b) for a, b in ((one.old, other.old), (one.new, other.new)) if a and b]
    agree = all(_starts_with(a.version, b.version) or _starts_with(b.version, a.version) for a, b in pairs)
    return agree and any(
        min(a.version, b.version, key=len) in spec and _pins(spec, b)
        for a, b in pairs
        for spec in (a.depends if a.manager == "pip" else a.depends + a.constrains)
    )


def _pins(spec: str, package: Package) -> bool:
    if package.manager == "pip":
        wanted = parse_requirement(spec)
        others = (requirement_allows(wanted, version) for version in ("0", "99999"))
        return wanted.name == package.name and not any(others)
    return spec_name(spec) == package.name and not spec_allows(spec, "99999", None)


def _starts_with(version: str, start: str) -> bool:
    return f"{version}.".startswith(f"{start}.")
