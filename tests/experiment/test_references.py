"""How many plain runs it takes to believe the turns."""

import math

import pytest

from envbisect.experiment.criterion import Criterion
from envbisect.experiment.evidence import Evidence
from envbisect.experiment.protocol import Reference, Turns
from envbisect.experiment.references import References
from envbisect.experiment.sample import Sample, Turn
from envbisect.experiment.statistics import Estimate
from envbisect.model.lock import Lock, Package

LOCKS = [Lock.of([Package("pip", "kit", version)], "linux-64") for version in ("1", "2")]


def finding(in_turns, plain):
    evidence = Evidence((criterion := Criterion()).metric)
    evidence.add([Sample(own.id, "", 0, "ok", {"step": s}) for own, s in zip(LOCKS, (1, in_turns), strict=True)])
    for ratio in plain:
        courses = ((Turn(1, step),) * 40 for step in (0.1, 0.1 * ratio))
        evidence.add(
            [
                Sample(lock.id, "", 0, "ok", {"step": turns[0].step}, protocol=Reference(15, True), turns=turns)
                for lock, turns in zip(LOCKS, courses, strict=True)
            ]
        )
    timed = Estimate(math.log(in_turns), 0, math.inf, pairs=9, deviation=0.05)
    return References(evidence, criterion, LOCKS).judge(Turns(), timed, is_worse=True, needs_full=False)


def test_two_suffice_where_both_show_a_wide_gap():
    assert finding(5.4, [3.3, 3.9]) == "agrees"


@pytest.mark.parametrize(("in_turns", "plain"), [(3.6, [5.0, 5.9]), (2.4, [1.5, 1.8]), (12, [3.3, 3.9])])
def test_not_where_the_turns_miss_a_part_or_the_gap_is_narrow_or_far_off(in_turns, plain):
    assert finding(in_turns, plain) in ("more references", "a full reference")
