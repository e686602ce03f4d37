"""The search over groups, on made-up timings."""

import math
import random

import pytest

from envbisect.errors import RunError
from envbisect.model.lock import Key
from envbisect.search.options import SearchOptions
from tests.support.world import conda, independent, lock, named, play, upgraded

OLD, NEW = independent(30)
SEEDS = pytest.mark.parametrize("seed", range(8))


def adding(**seconds):
    return lambda candidate: 1 + sum(seconds.get(name, 0) for name in upgraded(candidate))


NEED = (Key("conda", "p10"), Key("conda", "p8"))


def p10_needs_p8(culprit):
    def seconds(candidate):
        made = upgraded(candidate)
        return None if "p10" in made and "p8" not in made else 1 + (culprit in made)

    return seconds


def environments(search, stage):
    return {lock for request in search.requests if request.stage == stage for lock in request.block.locks} - {OLD, NEW}


@SEEDS
def test_finds_one_culprit_in_noise(seed):
    search = play(OLD, NEW, adding(**{f"p{3 * seed}": 0.25}), seed, noise=0.05)
    assert named(search) == [[f"p{3 * seed}"]]
    assert search.verdict().culprits[0].estimate.ratio == pytest.approx(1.25, abs=0.12)


def test_confirms_on_pairs_that_differ_by_the_culprit_alone():
    old = lock(conda("base", "1"), conda("core", "1"), conda("user", "1"), conda("other", "1"))
    new = lock(
        conda("base", "2"), conda("core", "2", ["base >=2"]), conda("user", "2", ["core >=2"]), conda("other", "2")
    )
    (cause,) = play(old, new, adding(core=1)).verdict().culprits[0].causes
    assert [upgraded(side) for side in cause.near_old.pair] == [{"base"}, {"base", "core"}]
    assert [upgraded(side) for side in cause.near_new.pair] == [{"base", "other"}, {"base", "other", "core"}]
    assert cause.near_old.estimate.low > 0


def test_a_good_prior_saves_environments_and_a_wrong_one_only_costs_some():
    helped, misled = (play(OLD, NEW, adding(p17=1), loaded=[name]) for name in ("p17", "p3"))
    assert named(helped) == named(misled) == [["p17"]]
    assert len(environments(helped, "search")) == 2
    assert len(environments(misled, "search")) <= math.log2(30) + 5


def test_a_suspect_is_tried_first():
    search = play(
        OLD, NEW, adding(p17=1), loaded=["p3"], options=SearchOptions(suspects=frozenset({Key("conda", "p17")}))
    )
    others = upgraded(NEW) - {"p17"}
    assert sorted(map(upgraded, environments(search, "search")), key=len) == [{"p17"}, others]


@SEEDS
def test_reports_each_of_several_culprits_with_its_share(seed):
    search = play(OLD, NEW, adding(p4=1.0, p20=2.0, p11=0.4), seed)
    assert named(search) == [["p20"], ["p4"], ["p11"]]
    first, second, _ = (culprit.added for culprit in search.verdict().culprits)
    assert first / second == pytest.approx(2, rel=0.5)


@SEEDS
def test_the_machines_drift_changes_no_share(seed):
    search = play(OLD, NEW, adding(p4=1.0, p20=1.1, p11=0.4), seed, noise=0)
    assert named(search) == [["p20"], ["p4"], ["p11"]]
    first, second, third = (culprit.added for culprit in search.verdict().culprits)
    assert (first / second, third / second) == pytest.approx((1.1, 0.4))


def test_a_minor_effect_beside_a_culprit_is_stated_and_not_blamed():
    search = play(OLD, NEW, adding(p4=1.0, p20=0.07), noise=0.01)
    assert named(search) == [["p4"]]
    assert search.verdict().unexplained.ratio == pytest.approx(1.07, abs=0.03)


@SEEDS
def test_never_blames_a_speed_up(seed):
    assert named(play(OLD, NEW, adding(p4=-0.5, p20=1.0), seed)) == [["p20"]]


@SEEDS
@pytest.mark.parametrize("together", [{"p5", "p22"}, {"p5", "p13", "p22"}])
def test_finds_changes_that_are_only_slow_together(seed, together):
    search = play(OLD, NEW, lambda candidate: 2 if together <= upgraded(candidate) else 1, seed)
    assert [set(names) for names in named(search)] == [together]
    assert search.verdict().culprits[0].kind == "interaction"


@SEEDS
def test_tells_an_interaction_from_a_culprit_beside_it(seed):
    def seconds(candidate):
        return adding(p13=0.7)(candidate) + 2 * ({"p5", "p22"} <= upgraded(candidate))

    assert sorted(map(sorted, named(play(OLD, NEW, seconds, seed)))) == [["p13"], ["p22", "p5"]]


@pytest.mark.parametrize("first", ["p5", "p22"])
def test_a_change_that_only_amplifies_a_culprit_is_not_offered_as_the_way_out(first):
    def seconds(candidate):
        return adding(p5=1)(candidate) + 6 * ({"p5", "p22"} <= upgraded(candidate))

    search = play(OLD, NEW, seconds, loaded=[first])
    assert named(search) == [["p5"]]
    assert search.verdict().culprits[0].added == pytest.approx(7 * 1.3, rel=0.3)  # the machine averages 1.3x


def test_finds_both_of_two_changes_that_cause_the_same_slowdown():
    search = play(OLD, NEW, lambda candidate: 2 if {"p5", "p22"} & upgraded(candidate) else 1)
    assert sorted(named(search)) == [["p22"], ["p5"]]
    causes = [culprit.causes[0] for culprit in search.verdict().culprits]
    assert all(cause.also_undone for cause in causes) and any(cause.masked for cause in causes)


def test_stopped_between_two_culprits_it_states_what_is_left():
    verdicts = [play(OLD, NEW, adding(p1=1, p14=2), blocks=blocks).verdict() for blocks in range(30)]
    halfway = [verdict for verdict in verdicts if len(verdict.culprits) == 1]
    assert halfway and all(verdict.unexplained.ratio > 1.5 for verdict in halfway)


@pytest.mark.parametrize("culprit", ["p0", "p12", "p19", "p9", "p10"])
def test_steps_around_a_need_that_the_metadata_lacks(culprit):
    search = play(OLD, NEW, p10_needs_p8(culprit))
    assert named(search) == [[culprit]] and set(search.verdict().learned) <= {NEED}


def test_learns_a_need_that_stands_in_its_way():
    verdict = play(OLD, NEW, p10_needs_p8("p10")).verdict()
    assert verdict.learned == (NEED,) and verdict.culprits[0].needs == [NEED[1]]


@pytest.mark.parametrize("rate", [0.03, 0.15])
def test_random_crashes_teach_no_need_and_end_no_run(rate):
    def flaky(seed):
        rng = random.Random(seed)
        return lambda candidate: None if rng.random() < rate else adding(p7=1)(candidate)

    searches = [play(OLD, NEW, flaky(seed), seed) for seed in range(60)]
    assert all(named(search) == [["p7"]] and not search.verdict().learned for search in searches)
    assert sum("failed: it crashed" in str(search.verdict().doubts) for search in searches) > 30


def test_changes_that_crash_apart_are_named_together():
    def seconds(candidate):
        made = upgraded(candidate)
        return None if ("p3" in made) != ("p25" in made) else 1 + ("p3" in made)

    search = play(OLD, NEW, seconds)
    assert [set(names) for names in named(search)] == [{"p3", "p25"}]
    assert search.verdict().culprits[0].kind == "group"
    assert search.verdict().broken


def test_a_timeout_means_at_least_this_slow():
    verdict = (search := play(OLD, NEW, adding(p7=1000), timeout=20)).verdict()
    assert named(search) == [["p7"]]
    assert verdict.slowdown.at_least and verdict.slowdown.high == math.inf


@pytest.mark.parametrize(("seconds", "message"), [(50, "hangs in old"), (None, "fails in old: it crashed")])
def test_old_has_to_run(seconds, message):
    with pytest.raises(RunError, match=message):
        play(OLD, NEW, lambda _: seconds, timeout=20)


def test_equal_locks_are_not_timed():
    search = play(OLD, OLD, adding())
    assert not search.requests and search.verdict().kind == "no-slowdown"


def test_no_slowdown_needs_an_interval_that_excludes_the_threshold():
    quiet, noisy = play(OLD, NEW, adding(), noise=0.02).verdict(), play(OLD, NEW, adding(p1=0.05), noise=0.3).verdict()
    assert quiet.kind == "no-slowdown" and quiet.slowdown.high < math.log(1.05)
    assert noisy.kind == "inconclusive" and len(noisy.suspects) == 30


def test_equal_environments_get_no_culprit():
    assert not any(named(play(OLD, NEW, adding(), seed, noise=0.1)) for seed in range(60))


def test_files_the_wrong_way_round_show_a_speed_up():
    verdict = play(NEW, OLD, adding(p7=1)).verdict()
    assert verdict.kind == "no-slowdown" and verdict.slowdown.high < 0


def test_a_slowdown_spread_over_everything_has_no_culprit():
    verdict = play(OLD, NEW, lambda candidate: 1 + 0.01 * len(upgraded(candidate)), noise=0.02).verdict()
    assert verdict.kind == "inconclusive" and verdict.slowdown_is_proven and len(verdict.suspects) > 20
    assert verdict.spread.threshold < 1.02


@SEEDS
def test_says_over_which_changes_a_slowdown_is_spread_and_the_threshold_that_shows_them(seed):
    eight = {f"p{number}" for number in random.Random(seed).sample(range(30), 8)}

    def seconds(candidate):
        return 1.03 ** len(eight & upgraded(candidate))

    verdict = play(OLD, NEW, seconds, seed, noise=0.002).verdict()
    assert {change.key.name for change in verdict.suspects} == eight
    assert {
        name for (name,) in named(play(OLD, NEW, seconds, seed, 0.002, threshold=verdict.spread.threshold))
    } == eight


def test_stopped_at_any_block_it_names_the_culprit_or_keeps_it_a_suspect():
    total = len(play(OLD, NEW, adding(p7=1)).requests)
    for blocks in range(total):
        verdict = play(OLD, NEW, adding(p7=1), blocks=blocks).verdict()
        assert verdict.out_of_time and verdict.kind != "no-slowdown"
        listed = [blamed.change for culprit in verdict.culprits for blamed in culprit.packages] or verdict.suspects
        assert "p7" in [change.key.name for change in listed]


def test_the_same_samples_give_the_same_requests():
    one, other = ([request.block for request in play(OLD, NEW, adding(p7=0.2), noise=0.08).requests] for _ in range(2))
    assert one == other


def test_a_wide_search_waits_fewer_times():
    def rounds(wide):
        search = play(
            *independent(200), lambda lock: 2 if "p137" in upgraded(lock) else 1, options=SearchOptions(wide=wide)
        )
        assert named(search) == [["p137"]]
        return sum(request.stage == "search" for request in search.requests)

    assert rounds(wide=True) <= rounds(wide=False) * 2 / 3


def test_a_wide_gap_in_three_erratic_pairs_is_watched_as_a_gap():
    """Watched as an all-clear, it took twelve whole runs, none of which could settle it."""
    old, new = independent(2)
    erratic = iter([1.7, 4.8, 2.9])
    search = play(old, new, lambda lock: 1 if lock == old else next(erratic), noise=0, blocks=3, threshold=1.5)
    assert search.verdict().kind == "inconclusive" and search.comparer.seems_worse(search.ends)
