"""Ways in which two inputs that differ once passed for equal."""

import json

import pytest

from tests.support.desk import said
from tests.support.pairs import engines


@pytest.mark.slow
def test_a_node_that_has_become_faster_hides_no_slowdown(desk):
    old, new, *bench = engines(desk)
    assert desk.run("check", old, "--save-baseline", "saved.json", *bench).code == 0
    saved = json.loads((desk.folder / "saved.json").read_text())
    saved["times"]["bench"]["values"] = [4 * value for value in saved["times"]["bench"]["values"]]
    desk.write("saved.json", json.dumps(saved))
    assert desk.run("check", new, "--baseline", "saved.json", *bench).code == 5

    desk.write("saved.json", json.dumps(saved).replace("engine-1.0", "engine-0.9").replace('"1.0"', '"0.9"'))
    run = desk.run("check", new, "--baseline", "saved.json", *bench)
    assert run.json["benchmarks"][0]["against_saved"] and "has become faster would hide a slowdown" in said(run)


def test_two_builds_that_pip_freeze_gives_no_version_are_a_suspect(desk):
    files = (desk.env(f"{n}.yml", pip=[f"spark @ file:///build_artifacts/spark_{n}/work"]) for n in (1620, 1733))
    run = desk.run(*files, "--command", "python -c 'import spark'", "--find", "failure")
    assert run.code == 4 and "may hold the difference: pip:spark" in said(run)
