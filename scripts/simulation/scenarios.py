"""Slowdowns planted in real pairs of environments."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations, pairwise, permutations
from typing import Any

from rattler import Version

from envbisect.experiment.symptom import Symptom
from envbisect.measure.workload import Benchmark
from envbisect.model.changes import families, variant
from envbisect.model.cuda_stack import series
from envbisect.model.lock import PYTHON, Key, Lock, Package, digest
from envbisect.resolve.catalog import ChannelCatalog
from simulation.pairs import RealPair, catalog, real_pair, without_releases
from simulation.programs import STEP_SECONDS, Course, Program

TIMEOUT = Benchmark.timeout / STEP_SECONDS  # in steps of the fast side
# These bound the number of different solves, which take most of a simulation's time.
UNLOADED_POOL = 10
SET_POOL = 16
ERROR = "ValueError: cannot reshape array of size {} into shape (3,)"
OTHER_ERRORS = (
    "ImportError: cannot import name 'triu' from 'linalg'",
    "ValueError: numpy.dtype size changed, may indicate binary incompatibility",
    "TypeError: cannot reshape array of size 5 into shape (3,)",
)

LATER_ERRORS = (
    "AttributeError: module 'lib' has no attribute 'Inf'",
    "KeyError: 'url'",
    "RuntimeError: the loop is closed",
    "AttributeError: module 'lib' has no attribute 'notset'",
)

version = cache(Version)


@dataclass(frozen=True)
class Fault:
    """A package is slow from one release on, or in one variant."""

    key: Key
    releases: tuple[str, ...] = ()  # each adds an equal part
    word: str = ""  # of the slow variant
    earlier: tuple[str, str] | None = None  # it was slow from the first of these releases, and fixed in the second

    def extent(self, lock: Lock) -> float:
        package = lock.packages.get(self.key)
        if package is None:
            return 0.0
        if self.earlier and version(self.earlier[0]) <= version(package.version) < version(self.earlier[1]):
            return 1.0
        if self.releases:
            return sum(version(package.version) >= version(release) for release in self.releases) / len(self.releases)
        return float(not self.word or self.word in variant(package))


@dataclass(frozen=True)
class Scenario:
    pair: RealPair
    culprits: list[tuple[tuple[Fault, ...], float]] = field(default_factory=list)  # faults that act together, ratio
    speed_up: tuple[Fault, float] | None = None
    course: Course = field(default_factory=Course)
    warm_up: tuple[Fault, float, float] | None = None  # what brings one, its ratio, and the seconds that it lasts
    small: tuple[Fault, float] | None = None  # tied to the culprit; it need only be kept a suspect
    is_spread: bool = False
    crash_rate: float = 0.0  # of every process
    flaky: tuple[Fault, float] | None = None  # what makes processes crash, and how often
    hidden_needs: list[tuple[Key, Key]] = field(default_factory=list)  # new first crashes with old second
    erratic: bool = False  # the slow side is twice as noisy
    swapped: bool = False
    deviation: float | None = None  # of a process; None keeps the recording's
    # With a symptom, a culprit's ratio is how often it fails, or by how much it moves the result.
    symptom: Symptom | None = None
    other_crashes: list[Fault] = field(default_factory=list)
    behind: list[tuple[Fault, ...]] = field(default_factory=list)  # more failures, each hidden by those before it
    scatter: tuple[float, int] = (0.0, 1)  # of a result: its relative deviation, and how many words may stand beside it
    withdrawn: frozenset[tuple[Key, str]] = frozenset()  # releases that the channel no longer lists

    @property
    def catalog(self) -> ChannelCatalog:
        return without_releases(self.withdrawn)

    @property
    def ends(self) -> tuple[Lock, Lock]:
        return (self.pair.new, self.pair.old) if self.swapped else (self.pair.old, self.pair.new)

    @property
    def faults(self) -> list[Fault]:
        is_harmless = self.swapped or self.course.is_harmless
        return [] if is_harmless else [fault for faults, _ in self.culprits for fault in faults]

    def program(self, lock: Lock, rng: random.Random) -> Program | None:
        """None for a crash."""
        rate = self.crash_rate + (self.flaky[1] * self.flaky[0].extent(lock) if self.flaky else 0)
        if (ratio := self.ratio(lock)) is None or (rate and rng.random() < rate):
            return None
        is_warming = self.warm_up and self.warm_up[0].extent(lock)
        return Program(self.course, ratio, self.warm_up[1:] if self.warm_up and is_warming else (1.0, 0.0), rng)

    def error(self, lock: Lock, rng: random.Random) -> str:
        """Of a process that is run for a symptom. Empty if it has none."""
        if self._lacks_something(lock):
            return OTHER_ERRORS[int(lock.id, 16) % len(OTHER_ERRORS)]
        if rng.random() < self.crash_rate:
            return OTHER_ERRORS[0]
        rates = (rate for faults, rate in self.culprits if all(fault.extent(lock) for fault in faults))
        is_failure = self.symptom and self.symptom.find == "failure"
        if is_failure and rng.random() < max(rates, default=0):
            return ERROR.format(rng.randrange(999))
        return "".join(LATER_ERRORS[number] for number in self.hidden_in(lock)[:1])

    def always_crashes(self, lock: Lock) -> bool:
        """In another way than is sought."""
        is_uncovered = self.hidden_in(lock) and not all(fault.extent(lock) for fault in self.faults)
        return bool(is_uncovered) or self._lacks_something(lock)

    def _lacks_something(self, lock: Lock) -> bool:
        return self.ratio(lock) is None or any(fault.extent(lock) for fault in self.other_crashes)

    def hidden_in(self, lock: Lock) -> list[int]:
        return [number for number, faults in enumerate(self.behind) if all(fault.extent(lock) for fault in faults)]

    def result(self, lock: Lock, rng: random.Random) -> list[object]:
        moved = sum(amount for faults, amount in self.culprits if all(fault.extent(lock) for fault in faults))
        deviation, words = self.scatter
        return [
            7,
            (1 + moved) * (1 + rng.gauss(0, deviation)),
            "abc"[rng.randrange(words)],
            rng.random() * bool(deviation),
        ]

    def ratio(self, lock: Lock) -> float | None:
        old, new, present = self.pair.old.packages, self.pair.new.packages, lock.packages
        if any(
            present.get(one) == new.get(one) and present.get(other) == old.get(other)
            for one, other in self.hidden_needs
        ):
            return None
        if any(key in old and key in new and key not in present for key in self.pair.loaded):
            return None
        added = sum(ratio ** math.prod(fault.extent(lock) for fault in faults) - 1 for faults, ratio in self.culprits)
        factors = filter(None, (self.speed_up, self.small))
        return (1 + added) * math.prod(float(ratio ** fault.extent(lock)) for fault, ratio in factors)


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
def later_releases(name: str) -> frozenset[tuple[Key, str]]:
    """That had not come out on the day of the upgrade."""
    changes = (real_pair(name).graph.changes[key] for key in upgrades(name))
    builds = ((build, change.sides[1]) for change in changes for build in catalog().builds(change))
    return frozenset(
        (build.key, build.version) for build, new in builds if version(build.version) > version(new.version)
    )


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

    def warming(self) -> Scenario:
        """A warm-up of 2x to 4x that holds its level for 1 to 8 s: in new alone, beside a culprit, or in the culprit's
        last fast release."""
        scenario, where = self.single(low=1.5), self.rng.randrange(3)
        (culprit,) = scenario.faults
        releases = upgrades(self.name)[culprit.key]
        if where == 2 and (index := releases.index(culprit.releases[0])):
            fault = Fault(culprit.key, ("9" * 12,), earlier=(releases[index - 1], releases[index]))
        else:
            fault = self.fault(self.rng.choice([key for key in pools(self.name)[0] if key != culprit.key]))
        warm_up = fault, self.ratio(2, 4), self.rng.uniform(1, 8)
        return replace(scenario if where else self.plant(), warm_up=warm_up)

    def coursing(self, course: Course, low: float = 1.5, high: float = 5.0) -> Scenario:
        return replace(self.single(low=low, high=high), course=course)

    def late(self) -> Scenario:
        return self.coursing(Course("late", self.rng.uniform(3, 12)))

    def stalling(self) -> Scenario:
        return self.coursing(Course("stall", self.rng.randint(50, 200)))

    def uneven(self) -> Scenario:
        """As where two thread pools compete. A third have a long warm-up too, which the scatter must not hide."""
        scenario = self.warming() if self.rng.random() < 1 / 3 else self.single(low=1.5)
        return replace(scenario, course=Course("uneven", self.rng.uniform(0.3, 0.5)))

    def waiting(self) -> Scenario:
        courses = [Course("prefetch"), Course("rate limit"), Course("short reads", self.ratio(1.5, 2.0))]
        return self.coursing(self.rng.choice(courses), high=3.0)

    def ending(self, *shapes: Any) -> Scenario:
        """A script of 1 to 40 s."""
        return self.coursing(Course(self.rng.choice(shapes), self.ratio(1, 40)))

    def flaky(self) -> Scenario:
        """A culprit where 3% to 10% of all processes crash; or no slowdown, and 30% to 50% of new's crash."""
        if self.rng.random() < 0.75:
            return replace(self.single(), crash_rate=self.rng.uniform(0.03, 0.1))
        return replace(
            self.plant(), flaky=(self.fault(self.rng.choice(pools(self.name)[0])), self.rng.uniform(0.3, 0.5))
        )

    def tied(self) -> Scenario:
        large, small = self.rng.choice(tied_pairs(self.name))
        scenario = self.plant(((self.fault(large),), self.ratio(2, 3)))
        return replace(scenario, small=(self.fault(small), self.ratio(1.1, 1.2)))

    def again(self) -> Scenario:
        """Fast again for a sixth of its releases or more, of which one can be installed: else nobody could tell."""
        key = self.rng.choice([key for key in pools(self.name)[0] if len(upgrades(self.name)[key]) >= 4])
        releases = upgrades(self.name)[key]
        triples = [cuts for cuts in combinations(range(len(releases)), 3) if cuts[2] - cuts[1] >= len(releases) / 6]
        self.rng.shuffle(triples)
        seen = (t for t in triples if any(can_be_installed(self.name, key, v) for v in releases[t[1] : t[2]]))
        first, fixed, last = (releases[index] for index in next(seen))
        return self.plant(((Fault(key, (last,), earlier=(first, fixed)),), self.ratio(1.5)))

    def spread(self) -> Scenario:
        """Eight packages of 3% to 4% each."""
        heads = {self.pair.group_of[key]: key for pool in pools(self.name)[::-1] for key in pool}
        loaded_first = sorted(
            self.rng.sample(list(heads.values()), len(heads)), key=lambda k: k not in self.pair.loaded
        )
        culprits = (((self.fault(key),), self.ratio(1.03, 1.04)) for key in loaded_first[:8])
        return replace(self.plant(*culprits), is_spread=True)

    def failing(self, rate: float = 1.0) -> Scenario:
        return self._with(Symptom("failure"), self.single(loaded=self.rng.random() < 0.8), rate)

    def failing_among_crashes(self) -> Scenario:
        """Hybrids lack a hidden need, a release of the culprit crashes otherwise, and so do 3% of all processes."""
        scenario = self._with(Symptom("failure"), self.crashing(), 1.0)
        (culprit,) = scenario.faults
        spans = list(pairwise(upgrades(self.name)[culprit.key]))
        broken = [Fault(culprit.key, ("9" * 12,), earlier=self.rng.choice(spans))] if spans else []
        return replace(scenario, other_crashes=broken, crash_rate=0.03)

    def failing_together(self) -> Scenario:
        return self._with(Symptom("failure"), self.interaction(), 1.0)

    def failing_twice(self) -> Scenario:
        first, second = self.rng.sample(self.rng.choice(unrelated(self.name, 2)), 2)
        planted = self.plant(((self.fault(first),), 1.0))
        return replace(planted, symptom=Symptom("failure"), behind=[(self.fault(second),)])

    def broken_upgrade(self) -> Scenario:
        """Two to five breaks in any packages, also in some that need each other. One in four takes two changes."""
        keys = [key for pool in pools(self.name) for key in pool]
        keys, breaks = self.rng.sample(keys, len(keys)), []
        for _ in range(self.rng.randint(2, 5)):
            breaks.append(
                tuple(self.fault(keys.pop()) for _ in range(2 if self.rng.random() < 0.25 and keys[5:] else 1))
            )
        planted = self.plant((breaks[0], 1.0))
        return replace(planted, symptom=Symptom("failure"), behind=breaks[1:], withdrawn=later_releases(self.name))

    def any_symptom(self, scenario: Scenario) -> Scenario:
        symptom = self.rng.choice([None, Symptom("failure"), Symptom("difference")])
        return self._with(symptom, scenario, 1.0) if symptom else scenario

    def withdrawn(self) -> Scenario:
        """The channel has lost one end, and some releases next to it."""
        scenario = self.single()
        (culprit,) = scenario.faults
        releases = [self.pair.old.packages[culprit.key].version, *upgrades(self.name)[culprit.key]]
        cut = self.rng.randrange(1, len(releases))
        gone = self.rng.choice([releases[:cut], releases[cut:]])
        return self.any_symptom(replace(scenario, withdrawn=frozenset((culprit.key, release) for release in gone)))

    def from_git(self) -> Scenario:
        """The culprit is two commits of a repository, and no index has it."""
        old, new = (
            replace(lock, packages={**lock.packages, commit.key: commit})
            for lock, release in ((self.pair.old, "1.0"), (self.pair.new, "2.0"))
            for commit in [Package("pip", "ours", release, url=f"git+file:///ours@{digest(release)}")]
        )
        fault = Fault(Key("pip", "ours"), (self.rng.choice(["1.1", "1.7", "2.0"]),))
        scenario = replace(self.plant(((fault,), self.ratio())), pair=replace(self.pair, old=old, new=new))
        return self.any_symptom(scenario)

    def differing(self, culprits: int) -> Scenario:
        """By 0.1% to 30%, either way. In half of them the last digits vary, and so does a value beside the result."""
        keys = self.rng.choice(unrelated(self.name, culprits)) if culprits else ()
        planted = (((self.fault(key),), self.rng.choice([1, -1]) * self.ratio(1e-3, 0.3)) for key in keys)
        scatter = self.rng.choice([0.0, 1e-7]) if culprits else self.ratio(1e-8, 0.1)
        words = 1 if culprits else self.rng.choice([1, 2, 3])
        return replace(self.plant(*planted), symptom=Symptom("difference"), scatter=(scatter, words))

    def _with(self, symptom: Symptom, scenario: Scenario, amount: float) -> Scenario:
        return replace(scenario, symptom=symptom, culprits=[(faults, amount) for faults, _ in scenario.culprits])


def can_be_installed(name: str, key: Key, release: str) -> bool:
    pair = real_pair(name)
    needed = [k for k in pair.loaded if k in pair.old.packages and k in pair.new.packages and k not in (key, PYTHON)]
    specs = [f"{key.name} =={release}", f"python {series(pair.new.packages[PYTHON].version)}.*"]
    return catalog().nearest([*specs, *(other.name for other in needed)], pair.new, ()) is not None


@cache
def tied_pairs(name: str) -> list[tuple[Key, Key]]:
    group_of = real_pair(name).group_of
    found = [(one, other) for one, other in permutations(pools(name)[0], 2) if other in group_of[one]]
    return random.Random(0).sample(found, min(SET_POOL, len(found)))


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
    "long warm-up": lambda seed: Planter(seed).warming(),
    "late slowdown": lambda seed: Planter(seed).late(),
    "rare stall": lambda seed: Planter(seed).stalling(),
    "leak": lambda seed: Planter(seed).coursing(Course("leak")),
    "uneven steps": lambda seed: Planter(seed).uneven(),
    "hidden waits": lambda seed: Planter(seed).waiting(),
    "a wait for the card": lambda seed: Planter(seed).coursing(Course("item", 0.5 + seed % 5 / 10)),
    "hidden host work": lambda seed: Planter(seed).coursing(Course("hidden")),
    "more passes": lambda seed: Planter(seed).ending("passes"),
    "larger chunks": lambda seed: Planter(seed).ending("chunks"),
    "cached": lambda seed: Planter(seed).coursing(Course("cached", 0.5)),
    "outside the loop": lambda seed: Planter(seed).ending("loading", "export"),
    "slower passes": lambda seed: Planter(seed).ending("steps"),
    "flaky crashes": lambda seed: Planter(seed).flaky(),
    "small beside large": lambda seed: Planter(seed, "python").tied(),
    "slow, fast, slow": lambda seed: Planter(seed, "100").again(),
    "spread thinly": lambda seed: Planter(seed, "100").spread(),
    "wrong way round": lambda seed: replace(Planter(seed).single(), swapped=True),
    "equal": lambda seed: Planter(seed).plant(),
    "a failure": lambda seed: Planter(seed).failing(),
    "among other crashes": lambda seed: Planter(seed).failing_among_crashes(),
    "a failure at times": lambda seed: Planter(seed).failing(0.3),
    "two changes fail together": lambda seed: Planter(seed).failing_together(),
    "a hidden failure": lambda seed: Planter(seed).failing_twice(),
    "breaks that hide each other": lambda seed: Planter(seed).broken_upgrade(),
    "a difference": lambda seed: Planter(seed).differing(1),
    "two differences": lambda seed: Planter(seed).differing(2),
    "outputs only vary": lambda seed: Planter(seed).differing(0),
    "an end withdrawn": lambda seed: Planter(seed).withdrawn(),
    "ends from git": lambda seed: Planter(seed).from_git(),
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
