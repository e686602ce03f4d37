"""Marks an answer against the planted truth.

right         every culprit is named, between the right releases, and no innocent that could be separated is listed;
              a gradual slowdown is called so, unless the boundary holds half of it; a small culprit that is tied
              to a large one is at least kept a suspect; a thin spread is called so, over all its packages; and
              where new only crashes at times, that is said in place of an all-clear
wrong         a culprit holds no guilty package or has the wrong releases; "no slowdown" was said of a slowdown, or
              of an environment that crashes; a guilty package is called cleared; or a need was learned that is none
inconclusive  anything else, which includes an answer that is true but incomplete or too wide
"""

from functools import cache
from typing import Literal

from envbisect.model.changes import Keys
from envbisect.model.lock import Key, Package
from envbisect.model.records import exact_spec
from envbisect.resolve.conda_solver import Unsolvable
from envbisect.search.verdict import Blamed, Cause, Verdict
from simulation.pairs import CHANNELS, catalog
from simulation.scenarios import Fault, Scenario, version
from simulation.truth import Truth

Mark = Literal["right", "wrong", "inconclusive"]


def _all_guilty(scenario: Scenario) -> set[Key]:
    return {fault.key for fault in (*scenario.faults, *(scenario.small or ())[:1])}


def mark_groups(scenario: Scenario, blamed: list[Keys] | None) -> Mark:
    guilty = {fault.key for fault in scenario.faults}
    if blamed is None:
        return "inconclusive"
    if any(group.isdisjoint(_all_guilty(scenario)) for group in blamed) or ((guilty or scenario.flaky) and not blamed):
        return "wrong"
    return "right" if guilty <= frozenset().union(*blamed) else "inconclusive"


def groups_of(verdict: Verdict) -> list[Keys] | None:
    if verdict.kind == "inconclusive":
        return None
    causes = [cause for culprit in verdict.culprits for cause in culprit.causes]
    return [frozenset(blamed.change.key for family in cause.families for blamed in family) for cause in causes]


def mark(scenario: Scenario, verdict: Verdict) -> Mark:
    marks = {_mark_verdict(scenario, verdict), *(_mark_need(scenario, need) for need in verdict.learned)}
    faults = {fault.key: fault for fault in scenario.faults}
    for cause in (cause for culprit in verdict.culprits for cause in culprit.causes):
        if not _all_guilty(scenario).isdisjoint(cause.cleared):
            return "wrong"
        for family in cause.families:
            for blamed in family:
                if fault := faults.get(blamed.change.key):
                    marks |= {
                        _mark_releases(scenario, fault, blamed, cause),
                        _mark_companions(scenario, blamed, family, cause),
                    }
    return "wrong" if "wrong" in marks else "inconclusive" if "inconclusive" in marks else "right"


def _mark_verdict(scenario: Scenario, verdict: Verdict) -> Mark:
    if verdict.kind == "inconclusive" and scenario.flaky:
        return "right" if any(doubt.is_grave and "failed" in doubt.text for doubt in verdict.doubts) else "inconclusive"
    if verdict.spread and scenario.is_spread:
        return "right" if _all_guilty(scenario) <= {change.key for change in verdict.suspects} else "inconclusive"
    return mark_groups(scenario, groups_of(verdict))


def _mark_need(scenario: Scenario, need: tuple[Key, Key]) -> Mark:
    return "right" if Truth(scenario).needs(*need) else "wrong"


def _mark_releases(scenario: Scenario, fault: Fault, blamed: Blamed, cause: Cause) -> Mark:
    fast, slow = blamed.last_fast, blamed.first_slow
    if fault.word:
        return "right" if blamed.boundary == "build" else "wrong"
    if not fault.releases or fast is None or slow is None:
        return "right"
    within = sum(version(fast.version) < version(release) <= version(slow.version) for release in fault.releases)
    if not within:
        return "wrong"
    if len(fault.releases) > 1 and (cause.gradual or within < len(fault.releases) / 2):
        return "right" if cause.gradual else "inconclusive"
    offered = {build.version for build in scenario.catalog.builds(blamed.change)}
    between = {v for v in offered if version(fast.version) < version(v) < version(slow.version)}
    return "right" if between <= set(blamed.untested) else "inconclusive"


def _mark_companions(scenario: Scenario, guilty: Blamed, own: tuple[Blamed, ...], cause: Cause) -> Mark:
    """An innocent could be separated if the solver can pair either side of the culprit with its other side."""
    tied = {key for need in scenario.hidden_needs for key in need} | _all_guilty(scenario)
    for innocent, *_ in (family for family in cause.families if family is not own):
        if innocent.change.key not in tied and (
            _go_together(guilty.first_slow, innocent.last_fast) or _go_together(guilty.last_fast, innocent.first_slow)
        ):
            return "inconclusive"
    return "right"


@cache
def _go_together(one: Package | None, other: Package | None) -> bool:
    try:
        catalog().solver.solve(CHANNELS, [exact_spec(package) for package in (one, other) if package])
    except Unsolvable:
        return False
    return True
