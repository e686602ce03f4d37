"""What was planted, as answers to the questions that a reader of an answer could ask."""

import copy
import math
from dataclasses import replace
from itertools import permutations

from envbisect.model.changes import Change
from envbisect.model.lock import Key, Lock, Package
from simulation.pairs import catalog
from simulation.scenarios import ERROR, LATER_ERRORS, OTHER_ERRORS, Fault, Scenario, version


class Truth:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, (self.old, self.new) = scenario, scenario.ends
        self.find = scenario.symptom.find if scenario.symptom else "slowdown"
        self.faults = {fault.key: fault for fault in (*scenario.faults, *(scenario.small or ())[:1])}
        self.together = [{fault.key for fault in faults} for faults, _ in scenario.culprits if faults[1:]]
        self.sought, self.error = [faults for faults, _ in scenario.culprits], ERROR[:40]

    def about(self, error: str) -> "Truth":
        """For a later round, which is about that failure alone."""
        scenario, truth = self.scenario, copy.copy(self)
        if error in LATER_ERRORS:
            truth.sought = [scenario.behind[LATER_ERRORS.index(error)]]
        elif error in OTHER_ERRORS:
            needy = [Fault(key, (self.new.packages[key].version,)) for key, _ in scenario.hidden_needs]
            truth.sought = [(fault,) for fault in (*needy, *scenario.other_crashes)]
        else:
            return self
        truth.error, truth.faults = error, {fault.key: fault for faults in truth.sought for fault in faults}
        truth.together = [{fault.key for fault in faults} for faults in truth.sought if faults[1:]]
        return truth

    def ratio(self, before: Lock, after: Lock) -> float:
        """Of their times. It is not a number if one crashes."""
        if self.scenario.course.is_harmless:
            return 1.0
        return (self.scenario.ratio(after) or math.nan) / (self.scenario.ratio(before) or math.nan)

    def is_worse(self, before: Lock, after: Lock) -> bool:
        if self.find == "slowdown":
            return self.ratio(before, after) > 1 + 1e-9
        return self.culprits_in(before) < self.culprits_in(after)

    def culprits_in(self, lock: Lock) -> set[int]:
        return {number for number, faults in enumerate(self.sought) if all(fault.extent(lock) for fault in faults)}

    def works(self, lock: Lock) -> bool:
        """But for the crashes that any process may have."""
        is_faulty = any(all(fault.extent(lock) for fault in faults) for faults, _ in self.scenario.culprits)
        return not (self.scenario.always_crashes(lock) or is_faulty)

    def extent(self, key: Key, release: str | None, build: str = "") -> float:
        """How much of its fault a release has."""
        if key not in self.faults or release is None:
            return 0.0
        if self.error in OTHER_ERRORS and key in dict(self.scenario.hidden_needs):  # that is of new's very build
            return float(release == self.new.packages[key].version and build in self.new.packages[key].build)
        return self.faults[key].extent(replace(self.old, packages={key: Package(*key, release, build)}))

    def releases(self, key: Key) -> list[str]:
        """From old's to new's, with those that were withdrawn or never published."""
        change = Change(key, self.old.packages.get(key), self.new.packages.get(key))
        known = {side.version for side in change.sides} | set(self.faults.get(key, Fault(key)).releases)
        known |= {build.version for build in catalog().builds(change)} if key.manager == "conda" else set()
        low, *_, high = sorted(version(side.version) for side in change.sides * 2)
        return sorted((release for release in known if low <= version(release) <= high), key=version)

    def needs(self, one: Key, other: Key) -> bool:
        """One member stands for its group."""
        group_of = self.scenario.pair.group_of
        behind = [fault.key for faults in self.scenario.behind for fault in faults]
        hidden = permutations([*self.faults, *behind] if behind else [], 2)
        return any(
            {group_of[one], group_of[other]} == {group_of[first], group_of[second]}
            for first, second in (*self.scenario.hidden_needs, *hidden)
        )
