"""What a fix makes of each tool's manifest, which its steps show also where the tool is absent."""

from pathlib import Path

import pytest

from envbisect.editing.draft import Wanted
from envbisect.editing.drafting import drafted
from envbisect.explain.limits import Limits
from envbisect.inputs.read import read_input
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolved, Resolver
from tests.support.desk import write_tree
from tests.support.world import conda, lock, pip

PYTHON = conda("python", "3.11.0")
POETRY = '[[package]]\nname = "motor"\nversion = "2.0"\ngroups = ["test"]\n[metadata]\nlock-version = "2.1"\n'
PDM = POETRY.replace("lock-version", "lock_version")
PIPENV = '{"_meta": {"pipfile-spec": 6}, "default": {}, "develop": {"motor": {"version": "==2.0"}}}'
FILE = "https://example.org/linux-64/motor-2.0-0.conda"
PIXI = f"""version: 6
environments: {{default: &own {{packages: {{linux-64: [conda: '{FILE}']}}}}, test: *own}}
packages: [conda: '{FILE}']
"""
CONDA_LOCK = f"""version: 1
metadata: {{platforms: [linux-64, osx-64], sources: [env.yml]}}
package: [{{name: motor, manager: conda, platform: linux-64, url: '{FILE}'}}]
"""
TEST_GROUP = "[tool.poetry.group.test.dependencies]\n"
LOCKS = {
    "poetry.lock": POETRY,
    "pdm.lock": PDM,
    "Pipfile.lock": PIPENV,
    "pixi.lock": PIXI,
    "conda-lock.yml": CONDA_LOCK,
}


@pytest.fixture(autouse=True)
def without_tools(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))


def resolved(name, manifest, text):
    file = name.partition("#")[0]
    write_tree(Path.cwd(), {file: LOCKS[file], manifest: text})
    make = conda if file.startswith(("pixi", "conda")) else pip
    new = Resolved(name, lock(PYTHON, make("motor", "2.0")), (), (), (), (), None, read_input(Path(name), "linux-64"))
    return new, make("motor", "1.3")


@pytest.mark.parametrize(
    ("name", "manifest", "text", "where", "line"),
    [
        (
            "poetry.lock",
            "pyproject.toml",
            TEST_GROUP + 'Motor = {version = "^2.0", extras = ["hot"], source = "ours"}',
            "tool.poetry.group.test.dependencies",
            'Motor = {version = "^1.3,<1.4", extras = ["hot"], source = "ours"}',
        ),
        (
            "poetry.lock",
            "pyproject.toml",
            TEST_GROUP + 'motor = [{version = "^2", python = ">=3.10"}, {version = "0.1", python = "<3.10"}]',
            "tool.poetry.group.test.dependencies",
            'motor = [{version = "^1,<1.4", python = ">=3.10"}, {version = "0.1", python = "<3.10"}]',
        ),
        (
            "poetry.lock",
            "pyproject.toml",
            f'[tool.poetry.dependencies]\npython = "*"\n{TEST_GROUP}cart = "*"',
            "tool.poetry.group.test.dependencies",
            'motor = "<1.4"',
        ),
        (
            "pdm.lock",
            "pyproject.toml",
            '[project]\ndependencies = []\n[dependency-groups]\nlint = []\ntest = ["cart"]',
            "dependency-groups.test",
            '"motor<1.4",',
        ),
        ("Pipfile.lock", "Pipfile", '[packages]\n[dev-packages]\ncart = "*"', "dev-packages", 'motor = "<1.4"'),
        (
            "pixi.lock#test",
            "pyproject.toml",
            '[tool.pixi.environments]\ntest = ["a"]\n[tool.pixi.feature.a.target.linux.dependencies]\nmotor = "2.*"',
            "tool.pixi.feature.a.target.linux.dependencies",
            'motor = "1.*,<1.4"',
        ),
        ("conda-lock.yml", "env.yml", "dependencies: [cart]", "dependencies", "- motor<1.4"),
    ],
)
def test_the_range_goes_where_the_package_is_installed(cache, name, manifest, text, where, line):
    new, package = resolved(name, manifest, text)
    wanted = [Wanted(package.key, package, "<1.4")]
    draft = drafted(new, wanted, lock(PYTHON, package), Resolver(cache, Progress()))
    edit, command = draft.steps
    assert (edit[0].startswith(f"In {manifest}, under {where},"), edit[1]) == (True, line)
    assert (draft.lock, draft.why_untried) == (None, f"{command[1].split()[0]} is not on PATH.")


@pytest.mark.parametrize("text", ["", "dependency-groups = 3", "project = 3", "[project]\ndependencies = 3", "["])
def test_a_manifest_that_makes_no_sense_still_gets_steps(cache, text):
    new, package = resolved("poetry.lock", "pyproject.toml", "")
    Path("pyproject.toml").write_text(text)
    draft = drafted(new, [Wanted(package.key, package, "<1.4")], lock(PYTHON, package), Resolver(cache, Progress()))
    assert "motor" in draft.steps[0][1] and draft.lock is None


@pytest.mark.parametrize(
    ("name", "manifest", "text", "broken"),
    [
        ("Pipfile.lock", "Pipfile", '[dev-packages]\nmotor = {version = ">=2"}', ["motor>=2"]),
        ("Pipfile.lock", "Pipfile", '[dev-packages]\nmotor = "*"', []),
        ("pixi.lock", "pixi.toml", '[target.unix.dependencies]\nmotor = ">=2"', ["motor >=2"]),
        ("pixi.lock", "pixi.toml", '[feature.a.dependencies]\nmotor = ">=2"', []),
        (
            "pixi.lock#test",
            "pixi.toml",
            'environments.test = ["a"]\n[feature.a.dependencies]\nmotor = "2.*"',
            ["motor 2.*"],
        ),
        ("conda-lock.yml", "env.yml", "dependencies: [motor>=2]", ["motor>=2"]),
    ],
)
def test_the_ranges_of_a_manifest_limit_a_fix(name, manifest, text, broken):
    new, package = resolved(name, manifest, text)
    assert [pin.text for pin in Limits.of(new).broken_by(lock(PYTHON, package), [package.key])] == broken
