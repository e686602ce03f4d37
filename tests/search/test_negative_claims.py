"""An all-clear, "cleared" and a learned need rest on evidence. These too fail under `pytest --released`."""

import platform
import time

import pytest

from tests.support.desk import said
from tests.support.pairs import FILLERS, THIN, ends

pytestmark = pytest.mark.slow

# Equal in each run, and different for each process.
SEEDED = """
import os, random
rng = random.Random(f"{SEED} {os.environ['PYTHONHASHSEED']} {VERSIONS}")
"""


def seeded(desk, seed, names, source):
    versions = f"import {', '.join(names)}\nVERSIONS = [{', '.join(f'{name}.VERSION' for name in names)}]\n"
    return ["--bench", desk.bench(f"{versions}SEED = {seed}{SEEDED}{source}")]


@pytest.mark.parametrize("seed", [2, 4, 5])
def test_a_small_culprit_that_is_tied_to_a_large_one_is_not_cleared(desk, seed):
    source = "luck = rng.lognormvariate(0, 0.05)\n"
    source += "def step(_): spend(0.05 * luck * float(large.VERSION) * (1.1 if small.VERSION == '2.0' else 1))"
    run = desk.run(*ends(desk, "large", "small"), *seeded(desk, seed, ["large", "small"], source))
    assert run.named[0] == ["large"] and run.json["culprits"][0]["evidence"][0]["cleared"] == [], run.out
    assert "small" in run.out


def test_an_innocent_that_is_tied_to_the_culprit_is_cleared(desk):
    source = "def step(_): spend(0.05 * float(large.VERSION))"
    run = desk.run(*ends(desk, "large", "small"), *seeded(desk, 0, ["large", "small"], source))
    assert run.json["culprits"][0]["evidence"][0]["cleared"] == ["small"] and run.json["watched"]


def test_crashes_of_new_are_said_first_and_rule_out_an_all_clear(desk):
    source = "assert left.VERSION == '1.0' or int(os.environ['PYTHONHASHSEED']) % 2 == 0, 'flaky'\n"
    run = desk.run(*ends(desk), *seeded(desk, 0, ["left"], source + "def step(_): spend(0.05)"))
    assert run.code == 4 and "processes of new.yml failed: AssertionError: flaky" in run.out.splitlines()[0]


@pytest.mark.parametrize("block", [0, 3])
def test_a_first_failure_is_repeated_before_it_means_anything(desk, block):
    """Whichever has not run before crashes: an end in the first block, a hybrid in a later one."""
    source = f"""
        import os, {", ".join(FILLERS)}, left
        mark = "ran-" + "".join(module.VERSION for module in ({", ".join(FILLERS)}, left))
        is_first = not os.path.exists(mark) and not os.mkdir(mark)
        is_end = len(set(mark[4::3])) == 1
        assert not (is_first and is_end == ({block} == 0)), "unlucky"
        def step(_): spend(0.05 * float(left.VERSION))
        """
    run = desk.run(*ends(desk, "left", *FILLERS), "--bench", desk.bench(source), "--writable=.")
    assert run.named == [["left"]] and run.json["learned"] == run.json["broken"] == [], said(run)
    assert "failed: AssertionError: unlucky" in run.out


def test_a_slowdown_that_is_spread_thinly_is_called_so(desk):
    source = "def step(_): spend(0.05 * 1.03 ** VERSIONS.count('2.0'))"
    run = desk.run(*ends(desk, *THIN, *FILLERS), *seeded(desk, 0, THIN, source))
    assert run.code == 4 and "The slowdown is spread over these" in run.out, run.out
    assert {suspect["name"] for suspect in run.json["suspects"]} == set(THIN)
    assert 1 < run.json["spread"]["threshold"] < 1.03 and f"--threshold {run.json['spread']['threshold']}" in run.out


def test_a_culprit_names_what_it_needs(desk):
    source = "import rider, carrier\ndef step(_): spend(0.05 * float(rider.VERSION))"
    run = desk.run(*ends(desk, "rider", "carrier"), "--bench", desk.bench(source), "--no-narrow")
    assert "with the new rider, given the new carrier " in run.out and run.json["culprits"][0]["needs"] == ["carrier"]


def test_a_budget_that_ends_among_the_releases_gives_the_bounds_so_far(desk):
    source = "import os, engine\nif engine.VERSION not in ('1.0', '2.0') and not os.path.exists('late'):\n"
    source += "    os.mkdir('late'), time.sleep(12)\ndef step(_): spend(engine.COST)"
    run = desk.run(*ends(desk, "engine"), "--bench", desk.bench(source), "--budget", 12)
    assert run.json["out_of_time"] and "(unconfirmed)" in run.out and "were not searched" not in run.out, run.out
    (package,) = run.json["culprits"][0]["packages"]
    so_far = package["unconfirmed"]
    assert (package["last_fast"], package["first_slow"]) == ("1.0", "2.0") != tuple(so_far.values())
    assert so_far["last_fast"] <= "1.2" and so_far["first_slow"] >= "1.3"


def test_a_wait_for_another_run_is_said_and_is_no_part_of_the_budget(desk):
    bench = desk.bench("import left\ndef step(_): spend(0.05 * float(left.VERSION))")
    with desk.cache.exclusive(f"device-{platform.node()}-cpu"):
        process = desk.start(*ends(desk), "--bench", bench, "--budget", 12, "--device", "cpu")
        time.sleep(15)
    out, _ = process.communicate()
    assert process.returncode == 0 and "Another envbisect held the device for" in out, out
