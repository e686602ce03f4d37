"""Made-up locks and timings, for testing the search without running anything."""

import math
import random

from envbisect.experiment.criterion import Terms
from envbisect.experiment.sample import Sample
from envbisect.model.lock import Key, Lock, Package
from envbisect.search.search import Search


def conda(name, version, depends=(), constrains=(), build="0", provides=()):
    return Package(
        "conda", name, version, build, depends=tuple(depends), constrains=tuple(constrains), provides=provides
    )


def pip(name, version, depends=(), constrains=(), build=""):
    provides = ((name, version),)
    return Package("pip", name, version, build, depends=tuple(depends), constrains=tuple(constrains), provides=provides)


def lock(*packages):
    return Lock.of(packages, "linux-64")


def independent(count):
    """Two locks in which p0, p1, ... go from version 1 to 2."""
    return tuple(lock(*(conda(f"p{number}", version) for number in range(count))) for version in "12")


def upgraded(candidate):
    return {package.name for package in candidate.packages.values() if package.version == "2"}


def play(old, new, seconds, seed=0, noise=0.03, loaded=(), terms=None, catalog=None, timeout=math.inf, blocks=1000):
    """Runs a search in which `seconds(lock)` is the true step time, or None for a crash."""
    rng = random.Random(seed)
    search = Search(old, new, terms or Terms(), catalog)
    search.requests = []
    while search.request and len(search.requests) < blocks:
        search.requests.append(search.request)
        drift, samples = rng.choice([1.0, 1.6]), []
        for candidate in search.request.block.locks:
            where, true = (candidate.id, "node", len(search.requests)), seconds(candidate)
            if true is None:
                samples.append(Sample(*where, "broken", problem="it crashed"))
                continue
            step = true * drift * math.exp(rng.gauss(0, noise))
            outcome = "timed-out" if step > timeout else "ok"
            seen = tuple(Key("conda", name) for name in loaded)
            samples.append(Sample(*where, outcome, {"step": min(step, timeout)}, loaded=seen))
        search.record(samples)
    return search


def named(search):
    return [[blamed.change.key.name for blamed in culprit.packages] for culprit in search.verdict().culprits]
