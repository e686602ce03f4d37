"""The check before an answer is printed takes back whatever the runs do not bear out."""

from dataclasses import replace

import pytest

from envbisect.commands.bisect.claims import Claims
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Sample
from envbisect.explain.candidates import Candidate
from envbisect.explain.remedies import Remedy
from envbisect.explain.run import Explanation
from envbisect.model.lock import Key
from tests.support.world import conda, independent, lock, play, upgraded

OLD, NEW = independent(4)
GUILTY, INNOCENT = Key("conda", "p1"), Key("conda", "p2")


@pytest.fixture
def search():
    return play(OLD, NEW, lambda env: 1 + ("p1" in upgraded(env)))


def run_later(search, seconds, times=200):
    """`seconds` is by lock."""
    protocol = search.comparer.protocol
    for block in range(times):
        samples = [
            Sample(env.id, "node", block, "ok", {"step": own}, protocol=protocol) for env, own in seconds.items()
        ]
        search.comparer.evidence.add(samples)


def with_cause(verdict, **changes):
    (culprit,) = verdict.culprits
    return replace(verdict, culprits=(replace(culprit, causes=(replace(culprit.causes[0], **changes),)),))


def with_boundary(search, fast, slow, noted=None):
    verdict = search.verdict()
    cause = verdict.culprits[0].causes[0]
    packages = [conda("p1", version) for version in (fast, slow)]
    pair = Pair(*(OLD.taking([GUILTY], lock(package)) for package in packages))
    run_later(search, {pair.fast: 1, pair.slow: 2}, times=4)
    leader = replace(cause.leader, last_fast=noted or packages[0], first_slow=packages[1])
    return with_cause(verdict, families=((leader,),), boundary=replace(cause.near_old, pair=pair))


def test_a_sound_answer_is_left_as_it_is(search):
    for verdict in (search.verdict(), with_boundary(search, "1.2", "1.3")):
        assert verdict.culprits and Claims(search).verdict(verdict) == verdict


@pytest.mark.parametrize(
    ("sides", "why"),
    [
        (("0.9", "1.3"), "not between"),
        (("1.3", "2.1"), "not between"),
        (("1.3", "1.2"), "not between"),
        (("1.2", "1.3", conda("p1", "1.1")), "other releases"),
    ],
)
def test_a_faulty_boundary_gives_way_to_the_ends(search, sides, why):
    checked = Claims(search).verdict(with_boundary(search, *sides))
    (package,) = checked.culprits[0].packages
    assert (package.last_fast.version, package.first_slow.version, package.releases_searched) == ("1", "2", False)
    assert checked.kind == "culprit" and why in checked.doubts[0].text


def test_a_culprit_whose_proof_later_runs_refute_is_a_suspect(search):
    verdict = search.verdict()
    run_later(search, dict.fromkeys(verdict.culprits[0].causes[0].near_new.pair, 2))
    checked = Claims(search).verdict(verdict)
    assert (checked.kind, checked.culprits, [change.key for change in checked.suspects]) == (
        "inconclusive",
        (),
        [GUILTY],
    )


def test_a_proof_needs_locks_that_ran_and_that_differ_in_the_culprit(search):
    verdict = search.verdict()
    way = verdict.culprits[0].causes[0].near_old
    other, stranger = OLD.taking([INNOCENT], NEW), OLD.taking([GUILTY], lock(conda("p1", "3")))
    run_later(search, {OLD: 1, other: 2, stranger: 2}, times=4)
    for slow in (other, stranger, OLD.taking([GUILTY, INNOCENT], NEW)):
        assert not Claims(search).verdict(with_cause(verdict, near_old=replace(way, pair=Pair(OLD, slow)))).culprits


def test_an_all_clear_falls_to_later_runs():
    search = play(OLD, NEW, lambda _: 1)
    verdict = search.verdict()
    assert Claims(search).verdict(verdict).kind == "no-slowdown"
    run_later(search, {OLD: 1, NEW: 2})
    assert Claims(search).verdict(verdict).kind == "inconclusive"


@pytest.mark.parametrize(("seconds", "stands"), [(1, True), (1.5, False), (2, False), (None, False)])
def test_a_fix_is_said_to_restore_only_if_it_ran_as_fast_as_old(search, seconds, stands):
    fixed = NEW.taking([GUILTY], lock(conda("p1", "1.5")))
    run_later(search, {OLD: 1, NEW: 2, fixed: seconds}, times=6 if seconds else 0)
    found = Explanation(search.comparer, fix=Remedy(Candidate((), fixed, (GUILTY,)), "restores"))
    assert (Claims(search).explanation(found, search.verdict()).fix is not None) == stands
