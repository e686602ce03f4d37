"""A fix in the projects that uv keeps, and what holds for the run of any tool."""

import os
from pathlib import Path

import pytest

from envbisect.editing.writing import write
from tests.support.channel import MINOR, add_wheel
from tests.support.desk import write_tree
from tests.support.fixes import after, draft_for, snapshot, versions
from tests.support.lockers import FILES, sh, shelf_for
from tests.support.projects import BACKEND, BUILT

pytestmark = pytest.mark.slow

# It tells its version only when it is built, and shows what it was given then.
DYNAMIC = """
def prepare_metadata_for_build_editable(folder, *_, **__):
    open("built-here", "w").close()
    assert "DEPLOY_TOKEN" not in os.environ, "got the secret"
    os.mkdir(info := os.path.join(folder, "mine-0.3.dist-info"))
    needs = "".join(f"Requires-Dist: {line}\\n" for line in open("needs.txt").read().split())
    open(os.path.join(info, "METADATA"), "w").write("Metadata-Version: 2.1\\nName: mine\\nVersion: 0.3\\n" + needs)
    return "mine-0.3.dist-info"
"""


@pytest.fixture
def shelf(desk, monkeypatch, tmp_path_factory):
    with shelf_for("uv", desk, monkeypatch, tmp_path_factory.mktemp("shelf")) as own:
        yield own


def project(shelf, need, more=""):
    return FILES["uv"]["pyproject.toml"].format(need=need, url=shelf.url) + more


def like(shelf, *pins):
    return shelf.listing("like", "motor==1.3", "bystander==1.0", *pins)


def test_a_member_gives_way_and_the_root_holds_the_workspace(desk, shelf):
    member = '[project]\nname = "part"\nversion = "1"\ndependencies = ["motor>=2"]\n[tool.uv]\npackage = false\n'
    more = '\n[tool.uv.workspace]\nmembers = ["parts/*"]\n\n[tool.uv.sources]\npart = {workspace = true}\n'
    write_tree(desk.folder, {"pyproject.toml": project(shelf, "part", more), "parts/a/pyproject.toml": member})
    sh("uv lock")
    draft, tested = draft_for(desk, "uv.lock", like(shelf), motor="<1.4")
    assert draft.lock == tested, draft.why_untried
    assert draft.steps == [
        ("In parts/a/pyproject.toml, under project.dependencies, replace 'motor>=2' with:", '"motor>=1.3",'),
        ("In pyproject.toml, under tool.uv.constraint-dependencies, add:", '"motor<1.4",'),
        ("Run:", "uv lock --upgrade-package motor"),
    ]
    write(draft)
    sh("uv lock --check && uv lock --upgrade")
    assert "motor==1.3" in sh("uv export")


@pytest.mark.parametrize("protection", ["overlay", "copy"])
def test_a_build_finds_the_whole_project_changes_none_of_it_and_gets_no_secret(desk, shelf, monkeypatch, protection):
    manifest = f'[project]\nname = "mine"\ndynamic = ["version", "dependencies"]\nrequires-python = ">={MINOR}"\n'
    manifest += f'{BUILT}[tool.uv]\nindex-url = "{shelf.url}"\n'
    files = {"pyproject.toml": manifest, "backend.py": BACKEND + DYNAMIC, "needs.txt": "cart bystander"}
    write_tree(desk.folder / "real", files)
    sh("uv lock && rm built-here && mv uv.lock ../linked.lock && ln -s ../linked.lock uv.lock", "real")
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2hunter2")
    monkeypatch.setenv("ENVBISECT_PROTECTION", protection)
    listing, before = like(shelf, "cart"), snapshot(desk.folder)
    draft, tested = draft_for(desk, "real/uv.lock", listing, motor="<1.4")
    assert draft.lock == tested, draft.why_untried
    assert snapshot(desk.folder) == before
    assert draft.steps[-1][0] == "In real, run:" and "envbisect-" not in draft.patch
    assert write(draft) == [desk.folder / "linked.lock", desk.folder / "real/pyproject.toml"]
    assert Path("real/uv.lock").is_symlink()
    sh("env -u DEPLOY_TOKEN uv lock --check", "real")


def test_a_later_release_that_drops_the_oldest_python_is_taken_where_it_runs(desk, shelf):
    desk.write("pyproject.toml", project(shelf, "motor").replace(MINOR, "3.9"))
    sh("uv lock")
    add_wheel(shelf.folder, "motor", "3.0", python=f">={MINOR}")
    shelf.pythons["3.0"] = f">={MINOR}"
    draft, tested = draft_for(desk, "uv.lock", shelf.listing("like", "motor==3.0", "bystander"), motor=">=3.0")
    assert draft.lock == tested, draft.why_untried
    assert f"motor>=3.0 ; python_version >= '{MINOR}'" in after(draft)["pyproject.toml"]
    assert 'version = "2.0"' in after(draft)["uv.lock"]


def test_a_scripts_lock(desk, shelf):
    block = f'# /// script\n# dependencies = ["cart", "bystander"]\n# [tool.uv]\n# index-url = "{shelf.url}"\n# ///\n'
    sh(f"uv lock --script {desk.write('run.py', block)}")
    draft, tested = draft_for(desk, "run.py.lock", like(shelf, "cart"), motor="<1.4")
    assert draft.lock == tested, draft.why_untried
    assert after(draft)["run.py"] == block.replace("# ///\n", '# constraint-dependencies = ["motor<1.4"]\n# ///\n')


def test_our_own_uv_stands_in_and_says_so(desk, shelf, monkeypatch):
    new = shelf.lock("uv", "motor")
    monkeypatch.setenv("PATH", os.defpath)
    draft, _ = draft_for(desk, new, like(shelf), motor="<1.4")
    assert versions(draft.lock) == {"motor": "1.3", "bystander": "1.0"}
    assert "envbisect's own was used" in draft.notes[0]


def test_a_tool_that_fails_is_quoted(desk, shelf):
    new = shelf.lock("uv", "motor")
    desk.write("uv.toml", 'required-version = "==0.0.1"\n')
    draft, _ = draft_for(desk, new, like(shelf), motor="<1.4")
    assert (draft.files, draft.steps[-1]) == ((), ("Run:", "uv lock --upgrade-package motor"))
    assert draft.why_untried.startswith("uv failed:\n") and "0.0.1" in draft.why_untried


def test_a_lock_is_not_moved_to_another_index(desk, shelf, monkeypatch):
    desk.write("pyproject.toml", project(shelf, "motor").partition("[[")[0])
    sh(f"uv lock --default-index {shelf.url}")
    monkeypatch.setenv("UV_DEFAULT_INDEX", shelf.url.replace("127.0.0.1", "localhost"))
    draft, _ = draft_for(desk, "uv.lock", like(shelf), motor="<1.4")
    assert f"would no longer lock from {shelf.url}" in draft.why_untried


def test_an_export_is_fixed_in_its_project(desk, shelf):
    shelf.lock("uv", "motor")
    sh("uv export --no-hashes -o requirements.txt")
    draft, tested = draft_for(desk, "requirements.txt", like(shelf), motor="<1.4")
    assert draft.lock == tested, draft.why_untried
    assert after(draft).keys() == {"pyproject.toml", "uv.lock", "requirements.txt"}


def test_the_login_of_an_index_reaches_the_tool(desk, shelf, guarded, monkeypatch):
    url = f"{guarded.replace('me:hunter2@', '')}/simple"
    manifest = project(shelf, "spark").replace(f'url = "{shelf.url}"', f'name = "ours"\nurl = "{url}"')
    desk.write("pyproject.toml", manifest.replace('"bystander",', ""))
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "hunter2")
    monkeypatch.setenv("PIP_INDEX_URL", f"{guarded}/simple")
    sh("uv lock")
    draft, tested = draft_for(desk, "uv.lock", desk.write("like", "spark==1.0"), spark="<2")
    assert draft.lock == tested, draft.why_untried
    assert "hunter2" not in draft.patch
