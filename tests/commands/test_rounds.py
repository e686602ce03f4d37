"""A bisection goes on until the workload passes, and its fix holds no more than it has to."""

import subprocess
import textwrap

import pytest

from tests.support.channel import add_wheel
from tests.support.desk import write_tree
from tests.support.symptoms import blamed
from tests.support.workloads import FAKE_CLOCK

NAMES = ("ant", "bee", "cat", "dog")
HEAD = "import ant, bee, cat, dog\na, b, c, d = (int(float(own.VERSION)) for own in (ant, bee, cat, dog))\n"


@pytest.fixture
def upgrade(desk, tmp_path_factory):
    """Of four packages from 1.0 to 4.0. Each has a 5.0 too. From 4.0 on, dog needs cat 3.0."""
    desk.wheels = tmp_path_factory.mktemp("animals")
    for name in NAMES:
        for release in range(1, 6):
            add_wheel(desk.wheels, name, f"{release}.0", requires=["cat>=3"] if name == "dog" and release > 3 else [])

    def run(source, *options, kind="--script", explain=True, variables=None):
        for side, release in (("old", 1), ("new", 4)):
            desk.env(f"{side}.yml", pip=[f"{name}=={release}.0" for name in NAMES], variables=variables)
        desk.write("work.py", FAKE_CLOCK * (kind == "--bench") + HEAD + textwrap.dedent(source))
        return desk.run(
            "old.yml", "new.yml", *([kind, "work.py"] if kind else []), *options, explain=explain, verbose=False
        )

    return run


@pytest.fixture
def suite(upgrade, with_pytest):
    def run(source, command="python -m pytest -q work.py"):
        options = "--command", command, "--env", f"PYTHONPATH={with_pytest}", "--find=failure", "--apply"
        return upgrade("import os, pytest\ndef test_fine(): pass\n" + source, *options, kind="")

    return run


def pinned(desk):
    lock = desk.locks("new.yml")[0]
    return {package.name: package.version for package in lock.managed_by("pip")}


@pytest.mark.slow
def test_failures_that_hide_each_other_are_all_named_and_held(desk, upgrade):
    source = "assert b < 3, 'no sting'\nif a > 3: raise KeyError('hill')"
    run = upgrade(source, "--find=failure", "--apply")
    assert run.code == 0 and blamed(run) == [("bee", "2.0", "3.0"), ("ant", "3.0", "4.0")]
    symptoms = [(culprit["round"], culprit["failures"][0]["text"]) for culprit in run.json["culprits"]]
    assert symptoms == [(1, "AssertionError: no sting"), (2, "KeyError: 'hill'")]
    assert (
        "With bee 2.0, new.yml still fails:" in run.out and "Tested: it works. It keeps 2 of the 4 changes" in run.out
    )
    assert pinned(desk) == {"ant": "3.0", "bee": "2.0", "cat": "4.0", "dog": "4.0"}
    assert not run.json["learned"] and run.json["applied"]["problem"] is None


def test_without_apply_the_files_stay_and_the_patch_makes_the_fix(desk, upgrade):
    run = upgrade("assert b < 3", "--find=failure")
    assert pinned(desk)["bee"] == "4.0" and "git apply envbisect-out/fix.patch" in run.out
    subprocess.run(["git", "apply", "envbisect-out/fix.patch"], cwd=desk.folder, check=True)
    assert pinned(desk)["bee"] == "2.0"


@pytest.mark.slow
def test_every_culprit_is_named_without_an_explanation_too(upgrade):
    run = upgrade("assert b < 3\nif a > 3: raise KeyError('hill')", "--find=failure", explain=False)
    assert run.named == [["bee"], ["ant"]] and run.json["passes"] and "With bee 2.0, ant 3.0, it works." in run.out


@pytest.mark.slow
def test_a_pin_that_a_later_one_makes_needless_is_let_go(desk, upgrade):
    source = "assert a < 2 or b < 2, 'together'\nif max(a, b) > 1 and {} > 1: raise KeyError('alone')"
    for name in ("a", "b"):
        run = upgrade(source.format(name), "--find=failure", "--apply")
        held = {own: release for own, release in pinned(desk).items() if release != "4.0"}
        assert run.code == 0 and held == {{"a": "ant", "b": "bee"}[name]: "1.0"}


@pytest.mark.slow
def test_a_later_release_with_the_cure_is_taken_beside_a_pin(desk, upgrade):
    run = upgrade("assert b not in (3, 4)\nif a > 2: raise KeyError('hill')", "--find=failure", "--apply")
    assert pinned(desk) == {"ant": "2.0", "bee": "5.0", "cat": "4.0", "dog": "4.0"}
    assert "It keeps 3 of the 4 changes" in run.out


@pytest.mark.slow
def test_a_release_that_fails_otherwise_is_named_for_that(desk, upgrade):
    run = upgrade("assert b < 4\nif b > 1: raise KeyError('early')", "--find=failure", "--apply")
    assert blamed(run) == [("bee", "1.0", "4.0"), ("bee", "1.0", "2.0")] and pinned(desk)["bee"] == "1.0"


@pytest.mark.slow
def test_what_needs_a_held_package_goes_back_with_it_and_no_further(desk, upgrade):
    run = upgrade("assert c < 3", "--find=failure", "--apply")
    assert run.named == [["cat"]] and pinned(desk) == {"ant": "4.0", "bee": "4.0", "cat": "2.0", "dog": "3.0"}


@pytest.mark.slow
def test_a_difference_behind_another_is_found(desk, upgrade):
    run = upgrade("print(7 if b > 2 else 5 if a > 3 else 1)", "--find=difference", "--apply")
    assert sorted(blamed(run)) == [("ant", "3.0", "4.0"), ("bee", "2.0", "3.0")]
    assert "the results are those of old.yml" in run.out and pinned(desk)["ant"] == "3.0"


@pytest.mark.slow
def test_a_slowdown_that_only_the_held_release_has_is_found(desk, upgrade):
    source = "def step(_): spend(0.04 if b > 2 or (b == 2 and a > 3) else 0.01)"
    run = upgrade(source, "--apply", kind="--bench")
    assert run.code == 0 and "With bee 2.0, new.yml is still" in run.out
    held = pinned(desk)
    assert held["bee"] == "1.0" or (held["bee"], held["ant"]) == ("2.0", "3.0")


@pytest.mark.slow
def test_a_release_that_keeps_a_small_slowdown_is_no_cure_beside_a_large_one(desk, upgrade):
    run = upgrade("def step(_): spend(0.01 * (4 if b > 2 else 1) * (1.4 if a > 2 else 1))", "--apply", kind="--bench")
    assert run.code == 0 and (pinned(desk)["ant"], pinned(desk)["bee"]) == ("2.0", "2.0")


@pytest.mark.slow
def test_a_last_good_release_that_cannot_be_judged_gives_way_to_olds(desk, upgrade):
    run = upgrade("import sys\nassert b < 3\nsys.exit(125 if (a, b) == (4, 2) else 0)", "--find=failure", "--apply")
    assert run.code == 0 and blamed(run) == [("bee", "2.0", "3.0")] and pinned(desk)["bee"] == "1.0"


@pytest.mark.slow
def test_a_fix_in_which_the_workload_does_not_pass_is_not_applied(desk, suite):
    run = suite("if a < 4 or b > 2:\n    def test_hill(): pass\n" + BEE)
    assert run.code == 4 and run.named == [["bee"]] and run.json["passes"] is False
    assert "it works" not in run.out and "Not applied" in run.out and pinned(desk)["bee"] == "4.0"
    assert not (desk.folder / "envbisect-out/fix.patch").exists()


@pytest.mark.slow
def test_what_is_held_by_hand_is_part_of_the_fix(desk, upgrade):
    upgrade("assert b < 3 and a < 2", "--find=failure", "--hold=ant", "--apply")
    assert pinned(desk) == {"ant": "1.0", "bee": "2.0", "cat": "4.0", "dog": "4.0"}


def test_apply_needs_an_explanation(upgrade):
    run = upgrade("", "--find=failure", "--apply", explain=False)
    assert run.code == 2 and "--apply needs a fix" in run.err


ALWAYS, BEE = "def test_database(): raise OSError('none')\n", "def test_sting(): assert b < 3\n"


@pytest.mark.slow
def test_a_suite_that_dies_after_a_test_that_always_fails_does_not_pass(desk, suite):
    run = suite(ALWAYS + "def test_hill():\n    if a > 3 and b < 3: os._exit(1)\n" + BEE)
    assert run.code == 0 and (pinned(desk)["ant"], pinned(desk)["bee"]) == ("3.0", "2.0")
    assert "pytest died midway" in run.out and "it works, but for 1 test that old.yml fails too" in run.out


@pytest.mark.slow
def test_a_fix_that_skips_the_broken_test_does_not_pass(desk, suite):
    run = suite("@pytest.mark.skipif((a, b) == (4, 2), reason='')\n" + BEE)
    assert run.code == 0 and pinned(desk)["bee"] == "1.0"


@pytest.mark.slow
def test_a_test_that_the_upgrade_skips_is_not_held_against_the_fix(desk, suite):
    run = suite("@pytest.mark.skipif(a > 3, reason='')\ndef test_hill(): pass\n" + BEE)
    assert run.code == 0 and pinned(desk)["bee"] == "2.0" and "does not run them: work.py::test_hill" in run.out


@pytest.mark.slow
def test_a_test_that_always_fails_does_not_hide_the_rest_of_the_command(desk, suite, with_pytest):
    desk.write("smoke.py", HEAD + "assert a < 4, 'smoke'")
    desk.write("ci.sh", "python -m pytest -q work.py\npython smoke.py")
    options = "--command", "bash ci.sh", "--env", f"PYTHONPATH={with_pytest}", "--find=failure"
    run = suite(ALWAYS + BEE, "bash ci.sh")
    assert run.code == 0 and (pinned(desk)["ant"], pinned(desk)["bee"]) == ("3.0", "2.0")
    desk.env("new.yml", pip=["ant==4.0", "bee==1.0", "cat==1.0", "dog==1.0"])
    checked = desk.run("check", "new.yml", "--baseline", "old.yml", *options)
    assert checked.code == 5 and "AssertionError: smoke" in checked.out


@pytest.mark.slow
def test_tests_are_named_from_the_working_folder_whatever_pytests_root_is(desk, suite):
    write_tree(desk.folder, {"backend/pytest.ini": "", "backend/test_b.py": HEAD + BEE + "def test_more(): pass"})
    run = suite("", "python -m pytest -q backend")
    assert run.code == 0 and [f["name"] for f in run.json["culprits"][0]["failures"]] == [
        "backend/test_b.py::test_sting"
    ]


@pytest.mark.slow
def test_a_cure_that_breaks_another_test_is_not_taken_and_spoils_no_other(desk, suite):
    tests = "def test_sting(): assert b not in (3, 4)\ndef test_wings(): assert b < 5\ndef test_hill(): assert a != 4\n"
    run = suite(tests)
    assert (pinned(desk)["ant"], pinned(desk)["bee"]) == ("5.0", "2.0")
    with_it = [own["outcome"] for own in run.json["explanation"]["remedies"] if "pip:bee==5.0" in own["changes"]]
    assert with_it == ["fails"]


@pytest.mark.slow
def test_no_patch_carries_a_secret(desk, upgrade):
    run = upgrade("assert d < 3", "--find=failure", variables={"DB_PASSWORD": "hunter2hunter2"})
    files = [file for file in (desk.folder / "envbisect-out").rglob("*") if file.is_file()]
    assert not [file for file in files if b"hunter2" in file.read_bytes()] and "--apply writes it." in run.out
