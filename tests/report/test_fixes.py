"""The fix keeps the user's upgrade and limits, and comes in their own format."""

import json
import re
import runpy
import sys
from unittest.mock import Mock

import pytest
from packaging.requirements import Requirement

from envbisect.inputs.read import read_input
from envbisect.report.fix import _CODE
from envbisect.store.uv import run_uv
from tests.support.channel import MINOR
from tests.support.index import serving
from tests.support.pairs import engines
from tests.support.workloads import ENGINE

MOTOR = "import motor\ndef step(_): spend(motor.COST)"
PROJECT = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["{}"]\n[tool.uv]\npackage = false\n'


def steps(run):
    return [(step["action"], step["line"]) for step in run.json["explanation"]["fix"]["steps"]]


def test_a_release_with_the_cure_is_passed_over_if_the_input_rules_it_out(desk):
    files = desk.env("old.yml", "healed=1.0"), desk.env("new.yml", "healed<4")
    run = desk.run(*files, "--bench", desk.bench(ENGINE.replace("engine", "healed")), explain=True)
    assert steps(run) == [("In new.yml, replace 'healed<4' with:", "- healed<2.0")]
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
        (
            "pyproject.toml",
            PROJECT,
            ("In pyproject.toml, under project.dependencies, replace 'motor==2.0' with:", '"motor==1.3",'),
        ),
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


@pytest.mark.slow
def test_the_fix_of_a_uv_lock_knows_the_projects_range_and_its_group(desk, monkeypatch):
    with serving(desk.wheels) as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        desk.write("pyproject.toml", PROJECT.format("spark") + '[dependency-groups]\ndev = ["motor>=2,<2.1"]\n')
        desk.write(".python-version", MINOR)
        run_uv(desk.cache, "lock", "--python", sys.executable, folder=desk.folder)
        arguments = desk.write("old.txt", "motor==1.0\n"), "uv.lock", "--bench", desk.bench(MOTOR)
        run = desk.run(*arguments, "--channel", desk.channel.url, explain=True)
        assert steps(run) == [
            ("In pyproject.toml, under dependency-groups.dev, replace 'motor>=2,<2.1' with:", '"motor>=1.3,<1.4",'),
            ("Run:", "uv lock --upgrade-package motor"),
        ]
        assert "It goes against your motor>=2,<2.1." in run.out


POETRY_LOCK = '[[package]]\nname = "motor"\nversion = "2.0"\n[metadata]\nlock-version = "2.0"\n'


@pytest.mark.parametrize(
    ("written", "meant"),
    [("^1.2", ">=1.2,<2"), ("^0.24", ">=0.24,<0.25"), ("^0.0.3", ">=0.0.3,<0.0.4"), ("~1", ">=1,<2")],
)
def test_poetrys_ranges_limit_as_they_do_for_poetry(tmp_path, written, meant):
    (tmp_path / "poetry.lock").write_text(POETRY_LOCK)
    (tmp_path / "pyproject.toml").write_text(f'[tool.poetry.dependencies]\nmotor = "{written}"')
    (declared,) = read_input(tmp_path / "poetry.lock", "linux-64").declared
    assert Requirement(declared.line) == Requirement(f"motor{meant}")


def test_no_path_of_this_machine_is_in_the_fix_or_the_bundle(desk):
    desk.run(*engines(desk), "--env", f"DATA_DIR={desk.folder}/data", explain=True)
    out = desk.folder / "envbisect-out"
    for file in (out / "fixed.yml", *filter(lambda path: path.is_file(), (out / "reproduce").iterdir())):
        assert not re.search(rf"(?<!\.){re.escape(str(desk.folder.parent))}", file.read_text()), file
    assert json.loads((out / "reproduce/job.json").read_text())["variables"]["fast"]["DATA_DIR"] == "./data"


def test_each_setting_that_is_tried_has_its_line_of_code(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", Mock())
    assert _CODE.keys() == runpy.run_module("envbisect.probe.settings")["APPLY"].keys()
