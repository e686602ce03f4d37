"""A script gets the verdict that running it plainly would give. The scripts advance the probe's clock."""

import pytest

from tests.support.desk import said
from tests.support.pairs import ends
from tests.support.user_scripts import clock, script  # noqa: F401

pytestmark = pytest.mark.slow

IS_NEW = "import left\nNEW = left.VERSION == '2.0'\n"
CHUNKS = "for _ in (n for n in range({0} // 4 if NEW else {0})):\n spend(0.03 if NEW else 0.01)"
# With the ratio of their whole times.
ENDING = {
    "more passes": ("error = 1\nwhile error > 0:\n spend(0.01)\n error -= 1 / (420 if NEW else 140)", 3),
    "more passes than the watch holds": ("n = 0\nwhile n < (6000 if NEW else 2000):\n spend(0.01)\n n += 1", 3),
    "fewer and larger passes": (CHUNKS.format(320), 0.75),
    "likewise, in a longer job": (CHUNKS.format(2800), 0.75),
    "a cache that only a second run would find": ("spend(0.1 if getattr(sys, 'a', 0) else 0.4)\nsys.a = not NEW", 1),
    "only a first run is slow": ("spend(0.3 if NEW and not hasattr(sys, 'a') else 0.1)\nsys.a = 1", 3),
    "loading before the loop": ("spend(14 if NEW else 2)\nfor _ in range(300): spend(0.02)", 2.5),
    "an export after a long loop": ("for _ in range(350): spend(0.1)\nspend(40 if NEW else 1)", 75 / 36),
    "work at the exit": ("import atexit\natexit.register(spend, 2 if NEW else 0)\nfor _ in range(100): spend(0.01)", 3),
    "likewise in a list, and too long to wait for otherwise": (
        "chunks = list(range(175 if NEW else 700))\nfor _ in chunks: spend(0.3 if NEW else 0.1)",
        0.75,
    ),
    "a short loop after long loading": ("spend(65)\nfor _ in range(1000): spend(0.002 if NEW else 0.001)", 67 / 66),
    "a second loop": ("for _ in range(700): spend(0.1)\nfor _ in range(10): spend(10 if NEW else 0.1)", 170 / 71),
    "a second of two passes": ("for _ in range(700): spend(0.1)\nfor _ in 'ab': spend(50 if NEW else 0.5)", 170 / 71),
    "slower passes": ("for _ in range(500): spend(0.04 if NEW else 0.02)", 2),
    "the same passes": ("spend(0.5)\nfor _ in range(500): spend(0.02)", 1),
}


def bisected(desk, source, *options):
    return desk.run(*ends(desk, "left", "right"), "--script", script(desk, IS_NEW + source), "--no-narrow", *options)


@pytest.mark.parametrize("case", ENDING)
def test_a_job_that_ends_is_judged_by_its_whole_time(desk, case):
    source, ratio = ENDING[case]
    run = bisected(desk, source)
    assert (run.code, run.named) == ((0, [["left"]]) if ratio > 1.05 else (3, [])), run.out
    assert run.json["slowdown"]["ratio"] == pytest.approx(ratio, rel=0.02) and run.json["covered"]["whole"], run.out


def test_a_job_that_the_clock_ends_is_judged_by_its_pace(desk):
    run = bisected(desk, "end = clock() + 10\nwhile clock() < end:\n spend(0.003 if NEW else 0.001)")
    assert run.named == [["left"]] and run.json["slowdown"]["ratio"] == pytest.approx(3), run.out


def test_long_loops_of_unequal_length_get_no_verdict(desk):
    run = bisected(desk, "for _ in range(30_000 if NEW else 10_000): spend(0.1)")
    assert run.code == 4 and "10,000 passes in old.yml and 30,000 in new.yml" in said(run)


def test_saved_times_do_not_pass_a_longer_loading(desk):
    (old, new), file = ends(desk), script(desk, IS_NEW + "spend(60 if NEW else 8)\nwhile True: spend(0.1)")
    assert desk.run("check", old, "--save-baseline", "saved.json", "--script", file).code == 0
    assert desk.run("check", new, "--baseline", "saved.json", "--script", file).code == 4


def test_a_matrix_goes_on_to_the_first_cell_that_runs(desk):
    file = script(desk, "import engine\nassert engine.VERSION == '2.0'\nspend(1)")
    run = desk.run("matrix", desk.env("base.yml", "engine"), "--vary", "engine=1.0,1.1,1.2,1.3,2.0", "--script", file)
    assert run.code == 0 and run.json["covered"]["whole"], run.out


def test_check_and_matrix_judge_it_so_too(desk):
    (old, new), file = ends(desk), ["--script", script(desk, IS_NEW + ENDING["more passes"][0])]
    assert desk.run("check", old, "--save-baseline", "saved.json", *file).code == 0
    assert [desk.run("check", new, "--baseline", baseline, *file).code for baseline in (old, "saved.json")] == [5, 5]
    run = desk.run("matrix", old, "--vary", "left=1.0,2.0", "--rounds", 3, *file)
    assert run.json["effects"][0]["ratio"]["ratio"] == pytest.approx(3, rel=0.02)


def test_a_few_passes_do_where_they_have_shown_the_whole_gap(desk):
    run = bisected(desk, "for _ in range(200): spend(0.07 if NEW else 0.000625)")
    assert run.named == [["left"]] and run.json["protocol"]["kind"] == "turns" and run.json["covered"]["whole"]
    assert run.json["slowdown"]["ratio"] == pytest.approx(112)


@pytest.mark.parametrize(
    ("source", "place"),
    [
        ("for _ in range(9999): spend(0.1)\nfor _ in range(9): spend(NEW)", "post.py:5"),
        ("def bench(cost):\n for _ in range(20000): spend(cost)\nbench(0.02)\nbench(NEW)", "post.py:7"),
        ("for cost in (0.02, NEW):\n for _ in range(20000): spend(cost)", "post.py:4"),
    ],
)
def test_an_all_clear_for_a_job_that_goes_on_says_what_it_covers(desk, source, place):
    run = bisected(desk, source)
    assert run.code == 3 and " in the loop at post.py:" in run.out.splitlines()[0], run.out
    assert (run.json["covered"]["whole"], run.json["covered"]["unreached"]) == (False, [place])
    assert f"The work at {place} lies outside those steps" in said(run)


def test_work_that_each_step_gets_to_is_not_called_unreached(desk):
    run = bisected(desk, "def step():\n for _ in range(99): spend(0.001)\n spend(abs(0.01))\nwhile True: step()")
    assert run.code == 3 and run.json["covered"]["unreached"] == [], run.out


def test_only_what_ran_is_said_to_open_no_file_that_differs(desk):
    file = script(desk, "for _ in range(99999): spend(0.1)\n__import__('left').export()")
    first = desk.run(*ends(desk), "--script", file).out.splitlines()[0]
    assert first.startswith("No slowdown in the loop at post.py:2: that part opens no file")
    run = desk.run("check", "new.yml", "--baseline", "old.yml", "--script", file)
    assert "(post only in the loop at post.py:2)" in said(run) and not run.json["benchmarks"][0]["covered"]["whole"]


def test_a_job_that_goes_on_is_also_judged_by_the_time_before_its_first_step(desk):
    run = bisected(desk, "spend(20 if NEW else 8)\nwhile True: spend(0.1)")
    assert (run.named, run.json["metric"], run.json["slowdown"]["ratio"]) == ([["left"]], "before", 2.5), run.out


def test_memory_that_each_step_keeps_is_no_slowdown_on_the_faster_side(desk):
    source = "import left\nkept = []\ndef step(_):\n kept.append(b'x' * 400_000)\n spend(0.2 / float(left.VERSION))"
    run = desk.run(*ends(desk), "--bench", desk.bench(source), "--metric", "memory")
    assert run.code == 3 and run.json["cost"]["processes"] <= 20, run.out
