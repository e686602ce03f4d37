"""From a group to a package and a release: the real solver on a generated channel, with made-up timings."""

import pytest

from envbisect.model.lock import Key, Lock
from envbisect.resolve.catalog import ChannelCatalog
from envbisect.resolve.conda_solver import CondaSolver, host_platform
from envbisect.search.options import SearchOptions
from tests.support.channel import Channel
from tests.support.world import named, play

RELEASES = [f"1.{minor}" for minor in range(10)]
COMPILED = [f"compiled{number}" for number in range(12)]


@pytest.fixture(scope="module")
def bisect(tmp_path_factory, cache):
    channel = Channel(tmp_path_factory.mktemp("releases"))
    for index, release in enumerate(RELEASES):
        for number in range(3):
            channel.add("solo", release, {}, f"h0000000_{number}")
        # Each release is tied to a version of mkl, and 1.4 was built for both.
        for mkl in {"2020"} if index < 4 else {"2020", "2024"} if index == 4 else {"2024"}:
            channel.add("torch", release, {}, f"mkl_h000{mkl}_0", depends=[f"mkl {mkl}.*"])
        channel.add("torch", release, {}, "generic_h0000000_0", depends=["nomkl"])
        channel.add("app", release, {}, depends=["helper"] if 0 < index < 9 else [])
    channel.add("helper", "1", {})
    for mkl in ("2020", "2024"):
        channel.add("mkl", mkl, {})
    channel.add("nomkl", "1", {}, constrains=["mkl <0"])
    for python in ("3.10", "3.12"):
        channel.add("python", f"{python}.1", {})
        for name in COMPILED:
            for version in ("1", "2"):
                channel.add(name, version, {}, f"py{python.replace('.', '')}h0000000_0", depends=[f"python {python}.*"])
    channel.index()
    solver = CondaSolver(cache)

    def bisect(old, new, seconds, **options):
        ends = (Lock.of(solver.solve([channel.url], specs), host_platform()) for specs in (old, new))

        def timed(candidate):
            return seconds({package.name: package for package in candidate.packages.values()})

        return play(*ends, timed, catalog=ChannelCatalog(solver, [channel.url], cache), **options)

    return bisect


def leader(search):
    return search.verdict().culprits[0].packages[0]


def boundary(search):
    return leader(search).last_fast.version, leader(search).first_slow.version


SOLO = (["solo 1.0"], ["solo 1.9"])
TORCH = (["torch 1.0 mkl*"], ["torch 1.9 mkl*"])
BOTH = {"loaded": ["torch", "mkl"]}


@pytest.mark.parametrize("first_slow", range(1, 10))
def test_finds_the_first_slow_release(bisect, first_slow):
    search = bisect(*SOLO, lambda env: 1 + (env["solo"].version >= RELEASES[first_slow]))
    assert boundary(search) == (RELEASES[first_slow - 1], RELEASES[first_slow])
    assert leader(search).boundary == "version" and not leader(search).untested
    assert not search.verdict().culprits[0].causes[0].gradual


def test_goes_on_to_the_build(bisect):
    search = bisect(*SOLO, lambda env: 1 + ((env["solo"].version, env["solo"].build) >= ("1.4", "h0000000_1")))
    assert boundary(search) == ("1.4", "1.4") and leader(search).boundary == "build"
    assert (leader(search).last_fast.build, leader(search).first_slow.build) == ("h0000000_0", "h0000000_1")


def test_a_downgrade_is_searched_too(bisect):
    assert boundary(bisect(*SOLO[::-1], lambda env: 1 + (env["solo"].version <= "1.3"))) == ("1.4", "1.3")


def test_lists_releases_that_crash_or_were_skipped(bisect):
    def seconds(env):
        assert env["solo"].version != "1.5"
        return None if env["solo"].version == "1.4" else 1 + (env["solo"].version >= "1.5")

    search = bisect(*SOLO, seconds, options=SearchOptions(skipped=frozenset({("solo", "1.5")})))
    assert boundary(search) == ("1.3", "1.6") and leader(search).untested == ("1.4", "1.5")


def test_says_when_the_slowdown_is_gradual(bisect):
    search = bisect(*SOLO, lambda env: 1.12 ** RELEASES.index(env["solo"].version), noise=0.02)
    assert named(search) == [["solo"]] and search.verdict().culprits[0].causes[0].gradual
    assert search.verdict().culprits[0].estimate.ratio == pytest.approx(1.12**9, rel=0.1)


def test_a_slowdown_that_was_fixed_is_not_the_one_in_new(bisect):
    times = dict(zip(RELEASES, [1, 1, 1, 9, 9, 1, 1, 1, 2, 2], strict=True))
    assert boundary(bisect(*SOLO, lambda env: times[env["solo"].version])) == ("1.7", "1.8")


def test_a_release_that_moves_a_companion_gives_it_no_cover(bisect):
    search = bisect(*TORCH, lambda env: 1 + (env["mkl"].version == "2024"), **BOTH)
    (culprit,) = search.verdict().culprits
    assert [(blamed.change.key.name, blamed.boundary) for blamed in culprit.packages] == [("mkl", "version")]
    assert {lock.packages[Key("conda", "torch")].version for lock in culprit.causes[0].boundary.pair} == {"1.4"}


def test_clears_a_companion(bisect):
    search = bisect(*TORCH, lambda env: 1 + (env["torch"].version >= "1.7"), noise=0.01, **BOTH)
    assert named(search) == [["torch"]] and boundary(search) == ("1.6", "1.7")
    assert search.verdict().culprits[0].causes[0].cleared == (Key("conda", "mkl"),)


def test_two_culprits_in_one_group(bisect):
    search = bisect(
        *TORCH, lambda env: 1 + 1.4 * (env["torch"].version >= "1.7") + (env["mkl"].version == "2024"), **BOTH
    )
    assert named(search) == [["torch"], ["mkl"]]


def test_a_smaller_cause_in_the_group_is_not_cleared(bisect):
    search = bisect(
        *TORCH, lambda env: 1 + 9 * (env["torch"].version >= "1.7") + (env["mkl"].version == "2024"), **BOTH
    )
    (culprit,) = search.verdict().culprits
    assert Key("conda", "mkl") in culprit.causes[0].remainder_among and not culprit.causes[0].cleared
    assert (culprit.estimate.ratio, culprit.causes[0].remainder.ratio) == pytest.approx((5.5, 2), rel=0.1)


@pytest.mark.parametrize("small", [1.1, 1.2])
def test_a_member_is_cleared_only_by_an_interval(bisect, small):
    def seconds(env):
        return (1 + (env["torch"].version >= "1.7")) * (small if env["mkl"].version == "2024" else 1)

    for seed in range(40):
        (cause, *_) = bisect(*TORCH, seconds, seed=seed, noise=0.05, **BOTH).verdict().culprits[0].causes
        assert not cause.cleared, seed


@pytest.mark.parametrize("fast_again", [("1.3",), ("1.4", "1.5"), ("1.6", "1.7"), ("1.8",)])
def test_a_slowdown_that_came_went_and_came_back_is_named_where_it_came_back(bisect, fast_again):
    search = bisect(*SOLO, lambda env: 1 if env["solo"].version in ("1.0", "1.1", *fast_again) else 2)
    assert boundary(search) == (fast_again[-1], RELEASES[RELEASES.index(fast_again[-1]) + 1])


def test_stopped_among_the_releases_it_keeps_the_bounds_so_far(bisect):
    def stopped(blocks):
        return bisect(*SOLO, lambda env: 1 + (env["solo"].version >= "1.7"), blocks=blocks)

    found = [leader(search) for search in map(stopped, range(len(stopped(99).requests))) if search.verdict().culprits]
    bounds = [(b.unconfirmed.old.version, b.unconfirmed.new.version) for b in found if b.unconfirmed]
    assert bounds[-1] == ("1.6", "1.7") and all(fast < "1.7" <= slow for fast, slow in bounds) and len(set(bounds)) > 1
    assert all((b.last_fast.version, b.first_slow.version) == ("1.0", "1.9") for b in found if b.unconfirmed)


@pytest.mark.parametrize(("first_slow", "helper"), [("1.1", 0.5), ("1.7", 0.2), ("1.7", 1.2)])
def test_a_slow_package_that_only_midpoints_have_is_never_blamed_on_a_release(bisect, first_slow, helper):
    search = bisect(
        ["app 1.0"], ["app 1.9"], lambda env: 1 + (env["app"].version >= first_slow) + helper * ("helper" in env)
    )
    assert named(search) == [["app"]] and not search.verdict().culprits[0].causes[0].further_steps
    # A helper that costs more than the release hides it, and the answer then keeps to the two ends.
    expected = ("1.0", "1.9") if helper > 1 else (RELEASES[RELEASES.index(first_slow) - 1], first_slow)
    assert (boundary(search), leader(search).releases_searched) == (expected, helper < 1)


def test_a_skipped_release_is_not_run_as_a_companion_either(bisect):
    def seconds(env):
        assert "helper" not in env
        return 1 + (env["app"].version >= "1.5")

    search = bisect(["app 1.0"], ["app 1.9"], seconds, options=SearchOptions(skipped=frozenset({("helper", "1")})))
    assert leader(search).untested == tuple(RELEASES[1:9])


def test_blames_the_variant_and_not_a_release(bisect):
    search = bisect(TORCH[0], ["torch 1.9 generic*"], lambda env: 1 + ("generic" in env["torch"].build), **BOTH)
    assert named(search) == [["torch"]] and leader(search).boundary == "build"


def test_holds_the_variant_while_it_searches_releases(bisect):
    search = bisect(TORCH[0], ["torch 1.9 generic*"], lambda env: 1 + (env["torch"].version >= "1.2"), **BOTH)
    assert named(search) == [["torch"]] and boundary(search) == ("1.1", "1.2")


PYTHONS = tuple(
    [f"python {python}.*", *(f"{name} {v}" for name in COMPILED)] for python, v in (("3.10", 1), ("3.12", 2))
)


@pytest.mark.parametrize("culprit", ["compiled1", "compiled9"], ids=["loaded", "never loaded"])
def test_a_change_of_python_does_not_hide_a_package(bisect, culprit):
    search = bisect(*PYTHONS, lambda env: 1 + (env[culprit].version == "2"), loaded=["python", *COMPILED[:3]])
    assert named(search) == [[culprit]]


def test_python_itself_comes_with_only_the_rebuilds_that_are_loaded(bisect):
    search = bisect(*PYTHONS, lambda env: 1 + (env["python"].version == "3.12.1"), loaded=["python", *COMPILED[:2]])
    first, *others = search.verdict().culprits[0].packages
    assert first.change.key.name == "python"
    assert [(blamed.change.key.name, blamed.boundary) for blamed in others] == [(n, "build") for n in COMPILED[:2]]
