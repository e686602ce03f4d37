"""Marks the lock that an answer hands back.

right         it is said to work, and does; no package that it holds can take its next release without a fault; and each
              culprit holds a planted fault
wrong         it is said to work and does not, or a culprit is innocent
inconclusive  anything else: there is no lock, it is not said to work, or it holds more than it has to
"""

from envbisect.model.cuda_stack import series
from envbisect.model.lock import PYTHON, Key, Lock
from simulation.answers import Answered
from simulation.judge import Mark
from simulation.scenarios import Scenario
from simulation.truth import Truth


def mark_upgrade(scenario: Scenario, answered: Answered) -> tuple[Mark, str]:
    """With the reason, unless it is right."""
    truth, document = Truth(scenario), answered.document
    planted = {fault.key.name for faults in (scenario.faults, *scenario.behind) for fault in faults}
    for culprit in document["culprits"]:
        if planted.isdisjoint(names := [package["name"] for package in culprit["packages"]]):
            return "wrong", f"{names} is innocent"
    fix = (document["explanation"] or {}).get("fix")
    if not (fix and fix["passes"]):
        return "inconclusive", "no lock is said to work"
    tested = document["explanation"]["remedies"][0]["lock"]
    lock = next(own for own in (truth.old, *answered.log) if own.id == tested)
    if not truth.works(lock):
        return "wrong", "the lock does not work"
    held = [Key("conda", change.partition("=")[0]) for change in fix["changes"]]
    for key in held:
        if (further := _with_the_next_release(truth, lock, key, held)) and truth.works(further):
            return "inconclusive", f"{key} could take {further.packages[key].version}"
    return "right", ""


def _with_the_next_release(truth: Truth, lock: Lock, key: Key, held: list[Key]) -> Lock | None:
    """By the solver alone, with the others held as they are."""
    releases, own = truth.releases(key), lock.packages.get(key)
    if own is None or own.version not in releases[:-1]:
        return None
    pins = [f"{other.name} =={lock.packages[other].version}" for other in held if other in lock.packages.keys() - {key}]
    pins += [f"{key.name} =={releases[releases.index(own.version) + 1]}"]
    pins += [f"python {series(lock.packages[PYTHON].version)}.*"]
    return truth.scenario.catalog.nearest(pins, lock, sorted(lock.packages))
