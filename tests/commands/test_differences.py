"""--find difference sees all that a job leaves, and nothing but results."""

import os
import random

import pytest

from tests.support.jobs import NOISE, PLACES, job
from tests.support.pairs import ends

SEED = os.environ.get("ENVBISECT_TEST_SEED", "")


def bisected(desk, source, *options, kind="--bench"):
    desk.write("work.py", source)
    workload = ["--bench", "work.py", "--steps", "1"] if kind == "--bench" else [kind, "python work.py"]
    return desk.run(*ends(desk, "engine"), *workload, "--find", "difference", *options)


def first_bad(run):
    return [package["first_bad"] for culprit in run.json["culprits"] for package in culprit["packages"]]


def quick(names, *chosen):
    return [name if name in chosen else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize("place", quick(PLACES, "logged"))
def test_one_changed_value_is_found_wherever_the_job_leaves_it(desk, place):
    run = bisected(desk, job(random.Random(SEED + place), changed=place))
    assert run.code == 0 and first_bad(run) == ["1.3"], run.out + run.err


@pytest.mark.parametrize("noise", quick(NOISE, "clock-face"))
def test_times_paths_orders_and_warnings_get_no_culprit(desk, noise):
    run = bisected(desk, job(random.Random(SEED + noise), noise=[noise]))
    assert (run.code, run.json["verdict"]) == (3, "not-reproduced"), run.out + run.err


@pytest.mark.slow
def test_a_value_past_64_megabytes_of_output(desk):
    source = "import engine\nprint(('a' * 99 + '\\n') * 700_000, engine.COST)"
    assert first_bad(bisected(desk, source, kind="--command")) == ["1.3"]


@pytest.mark.slow
def test_an_all_clear_names_what_it_compared_and_what_it_left_out(desk):
    source = (
        "import engine, os\nos.makedirs('.my_cache')\nopen('.my_cache/a', 'w').write(engine.VERSION)\n"
        "open('a.txt', 'w').write('1')"
    )
    run = bisected(desk, source, kind="--command")
    assert "standard error, the files that it wrote (a.txt). Not compared: what it wrote to .my_cache." in run.out


@pytest.mark.slow
def test_a_file_in_a_writable_folder_is_compared(desk):
    (desk.folder / "real").mkdir()
    source = "import engine\nopen('real/a.txt', 'w').write(str(engine.COST))"
    run = bisected(desk, source, "--writable", "real", kind="--command")
    assert first_bad(run) == ["1.3"] and "line 1 of real/a.txt" in run.out
