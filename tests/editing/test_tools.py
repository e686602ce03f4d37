"""A fix in a lock, made by the real tool that keeps it."""

import re
from pathlib import Path

import pytest

from envbisect.editing.writing import write
from envbisect.inputs.pins import pins_of
from envbisect.inputs.read import read_input
from envbisect.resolve.conda_solver import host_platform
from tests.support.channel import MINOR, add_wheel
from tests.support.desk import said
from tests.support.fixes import draft_for, snapshot
from tests.support.lockers import CHECKS, FILES, LOCKS, sh, shelf_for

pytestmark = pytest.mark.slow


@pytest.fixture
def shelf(tool, desk, monkeypatch, tmp_path_factory):
    with shelf_for(tool, desk, monkeypatch, tmp_path_factory.mktemp("shelf")) as own:
        yield own


@pytest.mark.parametrize("tool", LOCKS)
def test_an_indirect_package_lands_on_the_tested_release_although_its_range_allows_a_later(desk, shelf, tool):
    new = shelf.lock(tool, "cart")
    like = shelf.listing("like", "cart", "motor==1.2", "bystander==1.0")
    before = snapshot(desk.folder)
    draft, tested = draft_for(desk, new, like, motor="<1.4")
    assert draft.lock == tested, draft.why_untried
    assert snapshot(desk.folder) == before
    (manifest,) = FILES[tool]
    assert {path.name for path in write(draft)} == {new, manifest}
    text = Path(manifest).read_text()  # conda-lock always takes the last release of a range
    assert re.findall(r"[<=]+1\.\d", text) == ["==1.2" if tool == "conda-lock" else "<1.4"]
    assert set(before[manifest].decode().splitlines()) <= set(text.splitlines())
    assert "envbisect-" not in Path(new).read_text()
    sh(CHECKS.get(tool, "true"))


@pytest.mark.parametrize("tool", LOCKS)
def test_apply_lowers_a_raised_bound_and_moves_nothing_else(desk, shelf, tool):
    new = shelf.lock(tool, "motor", ">=2.0,<3")
    (manifest,) = FILES[tool]
    fixed = Path(manifest).read_text().replace(">=2.0,<3", ">=1.3,<1.4")
    old = shelf.listing("old", "motor==1.0", "bystander==1.0")
    run = desk.run(old, new, *finding_a_failure(desk), "--apply", explain=True)
    assert (run.code, run.named) == (0, [["motor"]]), said(run)
    assert Path(manifest).read_text() == fixed
    assert installed(desk, new) == {"motor": "1.3", "bystander": "1.0"}
    sh(CHECKS.get(tool, "true"))


@pytest.mark.parametrize("tool", ["pip-compile"])
def test_a_compiled_file_gets_the_constraint_and_the_command(desk, shelf, tool):
    new, old = shelf.lock(tool, "cart"), shelf.listing("old", "cart", "motor==1.0", "bystander==1.0")
    run = desk.run(old, new, *finding_a_failure(desk), explain=True)
    added, compiled = ((step["action"], step["line"]) for step in run.json["explanation"]["fix"]["steps"])
    assert added == ("In requirements.in, add:", "motor<1.4")
    assert compiled[1].startswith("pip-compile --generate-hashes") and compiled[1].endswith("package motor==1.3")
    sh(f"echo '{added[1]}' >> requirements.in && {compiled[1]}")
    assert installed(desk, new) == {"motor": "1.3", "bystander": "1.0"}
    sh("git apply --reverse envbisect-out/fix.patch")
    assert installed(desk, new)["motor"] == "2.0"


def finding_a_failure(desk):
    command = "python -c 'import motor; assert motor.COST < 0.02'"
    return "--command", command, "--find", "failure", "--channel", desk.channel.url


def installed(desk, file):
    pins = pins_of(read_input(desk.folder / file, host_platform()))
    return {pin.name: pin.version for pin in pins if pin.name in ("motor", "bystander")}


@pytest.mark.parametrize("tool", ["poetry"])
def test_a_lock_with_an_earlier_release_for_an_earlier_python_gets_the_tested_one(desk, shelf, tool):
    for version in ("1.2", "1.3", "1.4", "2.0"):
        add_wheel(shelf.folder, "motor", version, python=">=3.10")
        shelf.pythons[version] = ">=3.10"
    shelf.publish("cart", "1.1", needs=["motor"])
    carts = "cart==1.0; python_version < '3.10'\", \"cart==1.1; python_version >= '3.10'"
    desk.write("pyproject.toml", FILES[tool]["pyproject.toml"].format(need=carts, url=shelf.url).replace(MINOR, "3.9"))
    sh("poetry lock")
    assert Path("poetry.lock").read_text().count('name = "motor"') == 2
    like = shelf.listing("like", "cart==1.1", "motor==1.3", "bystander")
    draft, tested = draft_for(desk, "poetry.lock", like, motor="<1.4")
    assert draft.lock == tested, draft.why_untried
