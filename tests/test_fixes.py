"""The fix keeps the user's upgrade and limits, and comes in their own format."""

import json
import re
import runpy
import sys
from unittest.mock import Mock

import pytest

from envbisect.report.fix import _CODE
from tests.test_cli import ENGINE, engines

MOTOR = "import motor\ndef step(_): spend(motor.COST)"
PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["{}"]\n[tool.uv]\npackage = false\n'


def steps(run):
    return [(step["action"], step["line"]) for step in run.json["explanation"]["fix"]["steps"]]


def test_a_release_with_the_cure_is_passed_over_if_the_input_rules_it_out(desk):
    files = desk.env("old.yml", "healed=1.0"), desk.env("new.yml", "healed<4")
    run = desk.run(*files, "--bench", desk.bench(ENGINE.replace("engine", "healed")), explain=True)
    assert steps(run) == [("In new.yml, replace 'healed<4' with:", "- healed==1.0")]
    assert not re.search("healed.[45]", run.err)


@pytest.mark.slow
def test_a_fix_that_has_to_break_a_limit_says_so(desk):
    files = desk.env("old.yml", "engine=1.0"), desk.env("new.yml", "engine>=2")
    run = desk.run(*files, "--bench", desk.bench(ENGINE), explain=True)
    assert "It goes against your engine>=2. No fix was found that does not." in run.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "step"),
    [
        ("new.txt", "{}\n", ("In new.txt, replace 'motor==2.0' with:", "motor==1.3")),
        ("pyproject.toml", PROJECT, ("In pyproject.toml, replace 'motor==2.0' with:", '"motor==1.3",')),
    ],
)
def test_the_fix_is_a_line_of_the_users_own_file_and_works_there(desk, monkeypatch, name, text, step):
    monkeypatch.setenv("PIP_FIND_LINKS", str(desk.wheels))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    files = desk.write("old.txt", "motor==1.0\n"), desk.write(name, text.format("motor==2.0"))
    options = ["--bench", desk.bench(MOTOR), "--channel", desk.channel.url]
    assert steps(desk.run(*files, *options, explain=True)) == [step]
    desk.write(name, text.format(step[1].strip('",')))
    changes = desk.run("diff", name, "envbisect-out/fixed.yml", *options[2:]).json["changes"]
    assert not {"motor", "spark"} & {change["name"] for change in changes}
    assert desk.run(*files, *options).code == 3


def test_no_path_of_this_machine_is_in_the_fix_or_the_bundle(desk):
    desk.run(*engines(desk), "--env", f"DATA_DIR={desk.folder}/data", explain=True)
    out = desk.folder / "envbisect-out"
    for file in (out / "fixed.yml", *filter(lambda path: path.is_file(), (out / "reproduce").iterdir())):
        assert not re.search(rf"(?<!\.){re.escape(str(desk.folder.parent))}", file.read_text()), file
    assert json.loads((out / "reproduce/job.json").read_text())["variables"]["fast"]["DATA_DIR"] == "./data"


def test_each_setting_that_is_tried_has_its_line_of_code(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", Mock())
    assert _CODE.keys() == runpy.run_module("envbisect.probe.settings")["APPLY"].keys()
