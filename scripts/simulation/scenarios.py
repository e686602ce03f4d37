"""Slowdowns planted in real pairs of environments."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations

from rattler import Version

from envbisect.model.changes import families, variant
from envbisect.model.lock import PYTHON, Key, Lock, Package
from simulation.pairs import RealPair, catalog, real_pair

TIMEOUT = 300.0  # in steps of the fast side
# These bound the number of different solves, which take most of a simulation's time.
UNLOADED_POOL = 10
SET_POOL = 16

version = cache(Version)


@dataclass(frozen=True)
class Fault:
    """A package is slow from one release on, or in one variant."""

    key: Key
    releases: tuple[str, ...] = ()  # each adds an equal part
    word: str = ""  # of the slow variant

    def extent(self, lock: Lock) -> float:
        package = lock.packages.get(self.key)
        if package is None:
            return 0.0
        if self.releases:
            return sum(version(package.version) >= version(release) for release in self.releases) / len(self.releases)
        return float(not self.word or self.word in variant(package))


@dataclass(frozen=True)
class Scenario:
    pair: RealPair
    culprits: list[tuple[tuple[Fault, ...], float]] = field(default_factory=list)  # faults that act together, ratio
    speed_up: tuple[Fault, float] | None = None
    hidden_needs: list[tuple[Key, Key]] = field(default_factory=list)  # new first crashes with old second
    erratic: bool = False  # the slow side is twice as noisy
    swapped: bool = False
    deviation: float | None = None  # of a process; None keeps the recording's

    @property
    def ends(self) -> tuple[Lock, Lock]:
        return (self.pair.new, self.pair.old) if self.swapped else (self.pair.old, self.pair.new)

    @property
    def faults(self) -> list[Fault]:
        return [] if self.swapped else [fault for faults, _ in self.culprits for fault in faults]

    def seconds(self, lock: Lock) -> float | None:
        """The true step time; None for a crash."""
        old, new, present = self.pair.old.packages, self.pair.new.packages, lock.packages
        if any(
            present.get(one) == new.get(one) and present.get(other) == old.get(other)
            for one, other in self.hidden_needs
        ):
            return None
        if any(key in old and key in new and key not in present for key in self.pair.loaded):
            return None
        added = sum(ratio ** math.prod(fault.extent(lock) for fault in faults) - 1 for faults, ratio in self.culprits)
        return (1 + added) * (self.speed_up[1] ** self.speed_up[0].extent(lock) if self.speed_up else 1)


@cache
def upgrades(name: str) -> dict[Key, tuple[str, ...]]:
    """For each package that could be a culprit, its releases after old's, up to new's."""
    pair, found = real_pair(name), {}
    for group in pair.graph.groups:
        for head, *_ in families([pair.graph.changes[key] for key in sorted(group)]):
            if head.old and head.new and version(head.old.version) < version(head.new.version):
                offered = dict.fromkeys(build.version for build in catalog().builds(head))
                found[head.key] = tuple(
                    v for v in offered if version(head.old.version) < version(v) <= version(head.new.version)
                )
    return found


@cache
def pools(name: str) -> tuple[list[Key], list[Key]]:
    """The loaded candidates, and some that are not loaded."""
    loaded = [key for key in upgrades(name) if key in real_pair(name).loaded]
    others = sorted(upgrades(name).keys() - set(loaded))
    return loaded, random.Random(0).sample(others, min(UNLOADED_POOL, len(others)))


@cache
def unrelated(name: str, count: int) -> list[tuple[Key, ...]]:
    """Sets of loaded packages of which none needs another."""
    needs = {key: real_pair(name).graph.with_needs([key]) for key in pools(name)[0]}
    found = [
        keys for keys in combinations(needs, count) if all(a not in needs[b] for a in keys for b in keys if a != b)
    ]
    return random.Random(0).sample(found, min(SET_POOL, len(found)))


class Planter:
    def __init__(self, seed: int, pair: str = "") -> None:
        self.rng = random.Random(seed)
        self.name = pair or self.rng.choice(["20", "100"])
        self.pair = real_pair(self.name)

    def ratio(self, low: float = 1.2, high: float = 5.0) -> float:
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def fault(self, key: Key) -> Fault:
        return Fault(key, (self.rng.choice(upgrades(self.name)[key]),))

    def plant(self, *culprits: tuple[tuple[Fault, ...], float]) -> Scenario:
        return Scenario(self.pair, list(culprits), erratic=self.rng.random() < 0.25)

    def single(self, loaded: bool = True, low: float = 1.2, high: float = 5.0) -> Scenario:
        return self.plant(((self.fault(self.rng.choice(pools(self.name)[not loaded])),), self.ratio(low, high)))

    def several(self) -> Scenario:
        """Each costs 30% or more of what the others leave."""
        keys = self.rng.choice(unrelated(self.name, self.rng.choice([2, 2, 3])))
        return self.plant(*(((self.fault(key),), self.ratio(1.3, 2.0)) for key in keys))

    def interaction(self) -> Scenario:
        return self.plant((tuple(map(self.fault, self.rng.choice(unrelated(self.name, 2)))), self.ratio()))

    def masked(self) -> Scenario:
        slow, fast = self.rng.sample(self.rng.choice(unrelated(self.name, 2)), 2)
        gain = self.ratio(1.2, 2.0)
        return replace(
            self.plant(((self.fault(slow),), self.ratio(1.2, 3.0) * gain)), speed_up=(self.fault(fast), 1 / gain)
        )

    def crashing(self) -> Scenario:
        one, other = self.rng.sample(self.rng.choice(unrelated(self.name, 2)), 2)
        return replace(self.single(), hidden_needs=[(one, other)])

    def gradual(self) -> Scenario:
        key = self.rng.choice([key for key in pools(self.name)[0] if len(upgrades(self.name)[key]) >= 4])
        return self.plant(((Fault(key, upgrades(self.name)[key]),), self.ratio(1.5, 5.0)))

    def variable(self) -> Scenario:
        setting = Package("variable", "OMP_NUM_THREADS", "1")
        new = replace(self.pair.new, packages={**self.pair.new.packages, setting.key: setting})
        return replace(self.plant(((Fault(setting.key),), self.ratio())), pair=replace(self.pair, new=new))

    def python_or_package(self) -> Scenario:
        group = self.pair.group_of[PYTHON]
        keys = [key for pool in pools(self.name) for key in pool if key in group]
        return self.plant(((self.fault(self.rng.choice(keys)),), self.ratio()))

    def variant_or_release(self) -> Scenario:
        change = next(c for c in self.pair.graph.changes.values() if c.changes_variant and c.key in pools(self.name)[0])
        word = min(variant(change.sides[1]) - variant(change.sides[0]))
        return self.plant(((self.rng.choice([Fault(change.key, word=word), self.fault(change.key)]),), self.ratio()))


KINDS: dict[str, Callable[[int], Scenario]] = {
    "one culprit": lambda seed: Planter(seed).single(),
    "never loaded": lambda seed: Planter(seed).single(loaded=False) if seed % 4 else Planter(seed).variable(),
    "several": lambda seed: Planter(seed).several(),
    "interaction": lambda seed: Planter(seed).interaction(),
    "speed-up beside": lambda seed: Planter(seed).masked(),
    "hybrids crash": lambda seed: Planter(seed).crashing(),
    "times out": lambda seed: Planter(seed).single(low=2 * TIMEOUT, high=10 * TIMEOUT),
    "gradual": lambda seed: Planter(seed, "100").gradual(),
    "new Python": lambda seed: Planter(seed, "python").python_or_package(),
    "new variant": lambda seed: Planter(seed, "variant").variant_or_release(),
    "wrong way round": lambda seed: replace(Planter(seed).single(), swapped=True),
    "equal": lambda seed: Planter(seed).plant(),
}


def for_scaling(seed: int, pair: str, prior: str) -> Scenario:
    """One culprit of 1.2x to 2x, half of them at exactly 1.2x, at 5% process noise."""
    planter = Planter(seed, pair)
    loaded = pools(pair)[0]
    keys = {"recorded": loaded, "flat": list(upgrades(pair)), "misleading": sorted(upgrades(pair).keys() - set(loaded))}
    ratio = 1.2 if seed % 2 else planter.ratio(1.2, 2.0)
    seen = _unseen(pair) if prior == "flat" else planter.pair
    return Scenario(seen, [((planter.fault(planter.rng.choice(keys[prior])),), ratio)], deviation=0.05)


@cache
def _unseen(pair: str) -> RealPair:
    return replace(real_pair(pair), loaded=())
