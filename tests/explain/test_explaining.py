"""What follows a verdict, on the generated channel."""

import json
import os
import re

import pytest

from tests.support.bundles import needs_micromamba, reproduce
from tests.support.pairs import engines, pair
from tests.support.workloads import ENGINE


def outcomes(run):
    return {(r["kind"], *r["changes"]): r["outcome"] for r in run.json["explanation"]["remedies"]}


@pytest.mark.slow
def test_one_pin_restores_the_speed_and_the_rest_stays_new(desk):
    source = "import engine\ndef turn(): spend(engine.COST)\ndef step(_): turn()"
    arguments = engines(desk, source)
    run = desk.run(*arguments, explain=True)
    assert outcomes(run) == {("pin", "engine=1.2=h0000000_0"): "restores"}
    assert "fixed.yml is the new environment with engine=1.2=h0000000_0." in run.out
    grown = run.json["explanation"]["functions"][0]
    assert (grown["name"], grown["old"], grown["new"]) == ("spend (bench.py)", pytest.approx(0.01), pytest.approx(0.03))
    assert desk.run("diff", "new.yml", "envbisect-out/fixed.yml").json["groups"] == [["engine"]]
    assert desk.run("old.yml", "envbisect-out/fixed.yml", "--old-date", "2100-01-01", *arguments[2:]).code == 3
    assert {"fixed.yml", "reproduce"} & set(os.listdir(desk.folder / "envbisect-out")) == {"fixed.yml"}, (
        "an input stays"
    )
    desk.run("old.yml", "old.yml", *arguments[2:])
    assert not (desk.folder / "envbisect-out" / "fixed.yml").exists(), "it was another run's"


@pytest.mark.slow
def test_a_periodic_stall_has_a_remedy_too(desk):
    source = """
        import itertools, engine
        def setup():
            return itertools.cycle([0] * 7 + [3.0 * (engine.COST > 0.02)])
        def step(stalls):
            spend(0.11 + next(stalls))
        """
    assert outcomes(desk.run(*engines(desk, source), explain=True)) == {("pin", "engine=1.2=h0000000_0"): "restores"}


@pytest.mark.slow
def test_a_wheel_that_was_removed_is_put_back_although_the_loss_differs(desk):
    source = """
    import importlib.util
    def step(_):
        has_it = importlib.util.find_spec("flame") is not None
        spend(0.01 if has_it else 0.03)
        return 1 + has_it
    """
    run = desk.run(
        *pair(desk, pip=[["flame==1.0", "spark==1.0"], ["spark==1.0"]]), "--bench", desk.bench(source), explain=True
    )
    assert outcomes(run) == {("pin", "pip:flame==1.0"): "restores"}, run.out


def test_remedies_respect_skip_and_may_be_the_old_environment_itself(desk):
    files = [desk.env("old.yml", "healed=1.0"), desk.env("new.yml", "healed=2.0")]
    skipped = ["--skip", "healed=4.0", "--skip", "healed=5.0"]
    run = desk.run(*files, "--bench", desk.bench(ENGINE.replace("engine", "healed")), *skipped, explain=True)
    assert run.json["explanation"]["fixed"]["pins"] == ["healed=1.0=h0000000_0"]
    assert ("release", "healed=3.0=h0000000_0") in outcomes(run) and not re.search("healed.[45]", run.err)


def test_the_fix_is_the_nearest_release_with_the_cure_and_no_step_back_is_timed(desk):
    run = desk.run(
        *pair(desk, ["healed=1.0"], ["healed=2.0"]),
        "--bench",
        desk.bench(ENGINE.replace("engine", "healed")),
        explain=True,
    )
    assert outcomes(run) == {
        ("release", "healed=4.0=h0000000_0"): "restores",
        ("release", "healed=5.0=h0000000_0"): "not settled",
        ("release", "healed=3.0=h0000000_0"): "little or no gain",
    }


def test_a_fast_release_with_another_result_is_no_remedy(desk):
    source = "import healed\ndef step(_):\n    spend(healed.COST)\n    return 2 if healed.VERSION == '5.0' else 1"
    run = desk.run(*pair(desk, ["healed=1.0"], ["healed=2.0"]), "--bench", desk.bench(source), explain=True)
    assert outcomes(run)["release", "healed=5.0=h0000000_0"] == "changes the result"


@pytest.mark.slow
def test_two_culprits_take_two_pins(desk):
    files = pair(desk, ["engine=1.0", "tensor=1.0=fastblas*"], ["engine=2.0", "tensor=3.0=slowblas*"])
    run = desk.run(
        *files,
        "--bench",
        desk.bench("import engine, tensor\ndef step(_): spend(engine.COST + tensor.COST)"),
        explain=True,
    )
    fixed = run.json["explanation"]["fixed"]
    assert sorted(fixed["pins"]) == ["engine=1.2=h0000000_0", "tensor=3.0=fastblas_h0000000_0"]
    assert fixed["removed"] == ["slowblas"] and fixed["outcome"] == "restores"


def test_a_file_of_the_users_is_not_written_over(desk):
    (desk.folder / "envbisect-out").mkdir()
    desk.write("envbisect-out/fixed.yml", "mine")
    run = desk.run(*engines(desk), explain=True)
    assert (desk.folder / "envbisect-out" / "fixed.yml").read_text() == "mine"
    assert run.code == 0 and "fixed.yml was not written" in run.out and run.json["explanation"]["fixed"] is None


@needs_micromamba
def test_the_bundle_is_minimal_and_reproduces_the_slowdown(desk):
    desk.write("helper.py", "import engine")
    desk.write("private.py", "")
    source = (
        "import helper\ndef setup(label=''): assert label == '$(touch x); `a`'\ndef step(_): spend(helper.engine.COST)"
    )
    arguments = [
        *engines(desk, source),
        "--param",
        "label=$(touch x); `a`",
        "--env",
        "HF_TOKEN=hunter2",
        "--env",
        "TOKENIZERS_X=1",
    ]
    run = desk.run(*arguments, explain=True)
    bundle = desk.folder / "envbisect-out" / "reproduce"
    assert run.json["explanation"]["bundle"]["packages"] == [2, 2] and "engine-1.3" in (bundle / "slow.txt").read_text()
    assert sorted(os.listdir(bundle / "benchmark")) == ["bench.py", "helper.py"]
    assert json.loads((bundle / "job.json").read_text())["variables"]["fast"] == {
        "HF_TOKEN": "***",
        "TOKENIZERS_X": "1",
    }
    assert reproduce(desk.folder, "--rounds", "1") == 3


@needs_micromamba
@pytest.mark.slow
def test_a_bundle_keeps_what_a_command_needs_unseen(desk):
    (desk.folder / "tools").mkdir()
    desk.write("tools/train.py", "import engine, filler0\nprint('rate', 1 / engine.COST)")
    run = desk.run(
        *engines(desk)[:2],
        "--command",
        "API_KEY=hunter2 python -m tools.train --token hunter2 \"http://a/?sig=hunter2\" --to 'http://a/?sig=hunter2'",
        "--metric",
        r"higher:rate (\S+)",
        explain=True,
    )
    assert run.named == [["engine"]] and reproduce(desk.folder) == 3
    written = (file for file in (desk.folder / "envbisect-out").rglob("*") if file.is_file())
    assert not [file for file in written if b"hunter2" in file.read_bytes()]


def test_profiles_python_functions_and_the_first_step_without_torch(desk):
    source = "def setup(): return [5.0]\ndef step(once):\n    spend(once.pop() if once else 0.01)\n    yield 'work'"
    run = desk.run("profile", desk.env("env.yml"), "--bench", desk.bench(source))
    assert run.code == 0 and run.json["phases"] == {"work": pytest.approx(0.01)}
    assert [found["pattern"] for found in run.json["findings"]] == ["warm-up"]
    assert run.json["functions"][0]["name"] == "spend (bench.py)"


def test_profile_says_why_a_benchmark_fails(desk):
    run = desk.run("profile", desk.env("env.yml"), "--bench", desk.bench("def step(_): 1 / 0"))
    assert run.code == 1 and "ZeroDivisionError" in run.err
    assert desk.run("profile", "env.yml", "--command", "exit 7").code == 1
    assert "A run takes" in desk.run("profile", "env.yml", "--command", "python -c pass").out


def test_lists_the_benchmarks(desk):
    listed = {about["name"]: about for about in desk.run("benches").json["benchmarks"]}
    assert (
        len(listed) == 12
        and "batched" in listed["covariance"]["params"]
        and "200 times" in listed["covariance"]["report"]
    )
