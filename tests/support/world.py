"""Made-up locks and timings, for testing the search without running anything."""

import math
import random
from contextlib import suppress
from types import SimpleNamespace

from envbisect.errors import OutOfTime
from envbisect.experiment.criterion import Criterion
from envbisect.experiment.driver import drive
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Sample
from envbisect.model.lock import Key, Lock, Package
from envbisect.progress import Progress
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


def play(
    old,
    new,
    seconds,
    seed=0,
    noise=0.03,
    loaded=(),
    options=None,
    catalog=None,
    timeout=math.inf,
    blocks=1000,
    threshold=1.05,
):
    """Runs a search in which `seconds(lock)` is the true step time, or None for a crash."""
    rng, search = random.Random(seed), Search(Pair(old, new), Criterion(threshold=threshold), options, catalog)
    search.requests, seen = [], tuple(Key("conda", name) for name in loaded)

    def sample(candidate, block, drift):
        protocol = block.protocol
        where, true = (candidate.id, "node", len(search.requests)), seconds(candidate)
        if true is None:
            return Sample(*where, "broken", problem="it crashed", protocol=protocol)
        step, limit = true * drift * math.exp(rng.gauss(0, noise)), block.step_limit or timeout
        outcome = "timed-out" if step > limit else "ok"
        return Sample(
            *where, outcome, {"step": min(step, limit)}, loaded=seen, protocol=protocol, inspected=block.inspect
        )

    def take(request):
        if len(search.requests) >= blocks:
            raise OutOfTime
        search.requests.append(request)
        drift = rng.choice([1.0, 1.6])
        return [sample(candidate, request.block, drift) for candidate in request.block.locks]

    with suppress(OutOfTime):
        drive(search.run(), SimpleNamespace(take=take, progress=Progress(), is_out_of_time=False))
    return search


def named(search):
    return [[blamed.change.key.name for blamed in culprit.packages] for culprit in search.verdict().culprits]
