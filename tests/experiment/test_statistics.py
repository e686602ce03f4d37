import math
import random
from itertools import islice

import pytest

from envbisect.experiment.evidence import Difference, interval_of
from envbisect.experiment.statistics import LEAST_UNKNOWN_NOISE, Noise, estimate, look_at, looks, pairs_needed
from envbisect.measure.worker import has_settled
from envbisect.search.belief import believe


def test_the_looks_grow_apart():
    schedule = list(islice(looks(), 50))
    assert [pairs for pairs, _ in schedule[:11]] == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48]
    assert [look_at(pairs)[0] for pairs in (0, 3, 5, 47)] == [1, 3, 4, 32]


def test_an_interval_is_students():
    found = estimate([0.1, 0.2, 0.3], 0.05, Noise())
    assert (found.mean, found.high - found.mean) == pytest.approx((0.2, 4.3027 * 0.1 / math.sqrt(3)), rel=1e-4)


def test_an_interval_too_wide_to_mean_anything_is_unbounded():
    assert estimate([0.0, 0.5], 0.0001, Noise()).high == math.inf


def test_a_quiet_run_does_not_excuse_a_noisy_comparison():
    assert estimate([0.1, 0.5, 0.9], 0.05, Noise(0.0001, 100)).deviation == pytest.approx(0.4)


def test_intervals_hold_at_every_look_together():
    rng, missed = random.Random(0), 0
    for _ in range(2000):
        values = [Difference(0, rng.gauss(0, LEAST_UNKNOWN_NOISE), False, False) for _ in range(256)]
        found = [interval_of(values[:pairs], 0.05 * share, Noise()) for pairs, share in islice(looks(), 16)]
        missed += any(not one.low < 0 < one.high for one in found)
    assert 20 < missed <= 100


def test_one_pair_settles_only_a_wide_gap():
    def low(ratio, noise):
        return interval_of([Difference(0, math.log(ratio), False, False)], 0.05 * look_at(1)[1], noise).low

    assert low(4, Noise()) > 0 > max(low(2, Noise()), low(4, Noise(0.3**2, 1)))


def test_a_third_pair_does_not_unsettle_what_two_have_settled():
    differences = [Difference(0, math.log(ratio), False, False) for ratio in (4.0, 3.0, 3.2)]
    two, three = (interval_of(differences[:pairs], 0.05 * look_at(pairs)[1], Noise()) for pairs in (2, 3))
    assert 0 < two.low < three.low


def test_the_early_looks_hold_with_twice_the_assumed_noise():
    rng, feigned = random.Random(0), 0
    for _ in range(4000):
        values = [Difference(0, rng.gauss(0, 2 * LEAST_UNKNOWN_NOISE), False, False) for _ in range(4)]
        found = (interval_of(values[:pairs], 0.05 * share, Noise()) for pairs, share in islice(looks(), 4))
        feigned += any(one.low > 0 for one in found)
    assert feigned < 0.025 * 4000


def test_more_noise_needs_more_pairs():
    assert [pairs_needed(deviation, 0.05, 0.95) for deviation in (0.02, 0.1, 50)] == [6, 48, None]


def test_belief_finds_two_steps_and_ignores_a_fall():
    belief = believe([[0.0], [0.5], [0.5], [0.1], [0.9, 0.9]], [0.2] * 5, 0.02)
    assert [chance > 0.9 for chance in belief.chances] == [False, True, False, False, True]
    assert belief.rises[4] == pytest.approx(0.8, abs=0.05)


def test_later_samples_overturn_an_outlier():
    misled = believe([[0.2], [0.2] * 3], [0.5, 0.5], 0.05)
    corrected = believe([[0.2, 0.0, 0.0, 0.0], [0.2] * 3], [0.5, 0.5], 0.05)
    assert misled.chances[0] > 0.9 and corrected.chances[1] > 0.9


@pytest.mark.parametrize(
    ("times", "settled"),
    [([1.0], False), ([1.0, 1.02], True), ([2.0, 1.0], False), ([1.0, 5.0], False), ([1.0, 5.0, 0.5, 0.5], True)],
)
def test_warm_up_ends_when_steps_stop_getting_faster(times, settled):
    assert has_settled(times) is settled
