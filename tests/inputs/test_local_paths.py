"""Locks that name folders and archives of this machine."""

import json
import shutil
import sys

import pytest

from envbisect.inputs.read import read_input
from envbisect.store.uv import run_uv
from tests.support.channel import MINOR, add_wheel
from tests.support.desk import said, write_tree
from tests.support.index import serving
from tests.support.projects import commit

FAILS_IN_2 = ["--command", "python -c 'import dep; assert dep.VERSION < \"2\"'", "--find", "failure"]
PIXI = (
    "version: 6\nenvironments: {{default: {{packages: {{linux-64: [pypi: ./libs/dep]}}}}}}\n"
    "packages: [{{pypi: ./libs/dep, name: dep, version: '{}'}}]"
)
POETRY = (
    "[[package]]\nname = 'dep'\nversion = '{}'\nsource = {{type = 'directory', url = 'libs/dep'}}\n"
    "[metadata]\nlock-version = '2.0'"
)


def locked(desk, need, settings):
    project = f"[project]\nname = 'mine'\nversion = '1'\nrequires-python = '>={MINOR}'\ndependencies = ['{need}']\n"
    write_tree(desk.folder, {"pyproject.toml": f"{project}[tool.uv]\n{settings}", ".python-version": MINOR})
    run_uv(desk.cache, "lock", "--python", sys.executable, "--no-index", "--find-links=wheels", folder=desk.folder)
    commit(desk.folder)


def path_dependency(desk, version, code=""):
    files = {
        "pyproject.toml": f"[project]\nname = 'dep'\nversion = '{version}'",
        "dep.py": f"VERSION = '{version}'{code}",
    }
    write_tree(desk.folder / "libs/dep", files)
    (desk.folder / "wheels").mkdir(exist_ok=True)
    locked(desk, "dep", "sources.dep = {path = 'libs/dep', editable = true}")


@pytest.fixture
def strangers(desk, tmp_path_factory, monkeypatch):
    """An index with namesakes, and no build backend."""
    add_wheel(folder := tmp_path_factory.mktemp("strangers"), "motor", "1.0", "raise SystemExit('a stranger')")
    with serving(folder) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield ["--channel", desk.channel.url]


def test_a_uv_lock_that_was_made_from_a_folder_of_wheels_is_read(desk, strangers):
    shutil.copytree(desk.wheels, desk.folder / "wheels")
    for version in ("1.0", "1.2"):
        locked(desk, f"motor=={version}", "find-links = ['wheels']")
    run = desk.run("diff", "uv.lock@HEAD~1", "uv.lock", *strangers)
    assert run.json and [change["name"] for change in run.json["changes"]] == ["motor"], run.err
    command = ["--command", "python -c 'import motor; assert motor.VERSION == \"1.0\"'", "--find", "failure"]
    run = desk.run("uv.lock@HEAD~1", "uv.lock", *command, *strangers)
    assert run.named == [["motor"]] and run.json["culprits"][0]["packages"][0]["first_bad"] == "1.1", said(run)


@pytest.mark.slow
def test_a_wheel_that_has_left_its_folder_is_not_replaced_by_a_namesake(desk, strangers):
    shutil.copytree(desk.wheels, desk.folder / "wheels")
    for version in ("1.0", "1.2"):
        locked(desk, f"motor=={version}", "find-links = ['wheels']")
    next(desk.folder.glob("wheels/motor-1.0-*")).unlink()
    run = desk.run("uv.lock@HEAD~1", "uv.lock", "--command", "true", "--find", "failure", *strangers)
    assert run.code == 4 and "may hold the difference: pip:motor" in said(run)


@pytest.mark.slow
def test_another_version_of_a_path_dependency_is_no_all_clear(desk, strangers):
    for version in ("1.0", "2.0"):
        path_dependency(desk, version)
    run = desk.run("uv.lock@HEAD~1", "uv.lock", *FAILS_IN_2, *strangers)
    assert run.code == 4 and "libs/dep (1.0 against 2.0), but both sides got it as it is now" in said(run), said(run)


@pytest.mark.slow
def test_other_code_in_a_path_dependency_is_named_in_an_all_clear(desk, strangers):
    for code in ("", "  # edited"):
        path_dependency(desk, "1.0", code)
    run = desk.run("uv.lock@HEAD~1", "uv.lock", *FAILS_IN_2, *strangers)
    assert run.code == 3 and "libs/dep, but both sides got it as it is now" in said(run), said(run)


@pytest.mark.slow
def test_a_wheel_that_was_built_again_under_its_name_is_no_all_clear(desk):
    file = desk.env("env.yml", pip=["./dep-1.0-py3-none-any.whl"])
    for source in ("", "VERSION = '2'"):
        add_wheel(desk.folder, "dep", "1.0", source)
        commit(desk.folder)
    run = desk.run(f"{file}@HEAD~1", file, *FAILS_IN_2)
    assert run.code == 4 and "any.whl, but both sides got it as it is now" in said(run), said(run)


def test_a_project_has_not_changed_if_only_its_lock_has(tmp_path):
    commit(write_tree(tmp_path, {"pins.txt": "-e .\nsix==1", "pyproject.toml": "[project]\nname = 'a'", "a.py": ""}))
    for file, is_changed in (("pins.txt", False), ("a.py", True)):
        (tmp_path / file).write_text("# edited")
        (project,) = read_input(tmp_path / "pins.txt@HEAD", "linux-64").on_disk
        assert bool(project.committed) == is_changed


@pytest.mark.parametrize(
    ("task", "is_installed"),
    [
        ('"pip install --no-build-isolation --no-deps -e ."', True),
        ("{cmd = ['python', '-m', 'pip', 'install', '--editable', '.[tests]']}", True),
        ("{cmd = 'pip install -e .', cwd = 'docs'}", False),
        ('"pip install build && pytest -e ."', False),
        ("{depends-on = ['other']}", False),
    ],
)
def test_a_project_that_a_task_of_pixi_installs_is_part_of_its_lock(tmp_path, task, is_installed):
    lock = "version: 6\nenvironments: {default: {packages: {linux-64: [conda: LINK]}}}\npackages: [{conda: LINK}]"
    files = {"pixi.toml": f"[tasks]\npostinstall = {task}", "pyproject.toml": "[project]\nname = 'mine'"}
    write_tree(tmp_path, {**files, "pixi.lock": lock.replace("LINK", "'file:///channel/noarch/a-1-0.conda'")})
    spec = read_input(tmp_path / "pixi.lock", "linux-64")
    assert [project.folder for project in spec.projects] == [tmp_path] * is_installed


@pytest.mark.parametrize(("name", "form"), [("pixi.lock", PIXI), ("poetry.lock", POETRY), ("pins.txt", "./libs/dep")])
def test_each_input_tells_the_version_that_its_path_dependency_had(tmp_path, name, form):
    for version in ("1.0", "2.0"):
        project = f"[project]\nname = 'dep'\nversion = '{version if name == 'pins.txt' else 0}'"
        commit(write_tree(tmp_path, {name: form.format(version), "libs/dep/pyproject.toml": project}))
    specs = (read_input(tmp_path / f"{name}{revision}", "linux-64") for revision in ("@HEAD~1", ""))
    assert [own.release for spec in specs for own in spec.on_disk] == ["1.0", "2.0"]


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (
            {
                "a": "lock-version = '1.0'\n[[packages]]\nname = 'b'\nversion = '1'\n"
                "wheels = [{path = 'w/b-1-cp312-cp312-any.whl'}, {path = 'w/b-1-py3-none-any.whl'}]"
            },
            ["--find-links {}/w"],
        ),
        (
            {
                "a": "version = 1\nrequires-python = '>=3.9'\n[[package]]\nname = 'mine'\nversion = '1'\n"
                "source = {virtual = '.'}\n"
                "dependencies = [{name = 'b'}]\n[[package]]\nname = 'b'\nversion = '1'\n"
                "source = {registry = 'https://host.example/links.html'}\nwheels = [{url = 'https://host.example/b-1-py3-none-any.whl'}]",
                "pyproject.toml": "[tool.uv]\nfind-links = ['https://host.example/links.html']",
            },
            ["--find-links https://host.example/links.html"],
        ),
        (
            {
                "a": "[metadata]\nlock_version = '4.3'\n[[package]]\nname = 'b'\nversion = '1'",
                "pyproject.toml": "[[tool.pdm.source]]\ntype = 'find_links'\nurl = 'file:///${PROJECT_ROOT}/w'",
            },
            ["--find-links file://{}/w"],
        ),
        (
            {"a": "[project]\nname = 'a'\ndependencies = ['b']\n[[tool.uv.index]]\nurl = 'w'\nformat = 'flat'"},
            ["--find-links w"],
        ),
        ({"a": "-r sub/b.txt", "sub/b.txt": "-f w\nb==1", "sub/w/b.whl": ""}, ["-f {}/sub/w"]),
    ],
    ids=["pylock", "a page of links", "pdm", "a flat index", "an included file"],
)
def test_a_folder_or_a_page_of_wheels_is_not_taken_for_an_index(tmp_path, files, options):
    spec = read_input(write_tree(tmp_path, files) / "a", "linux-64")
    assert list(spec.pip_options) == [option.format(tmp_path) for option in options]


@pytest.mark.parametrize(
    "files",
    [
        {"a": f"[project]\ndependencies = {json.dumps(['dep @ file:///${PROJECT_ROOT}/libs/dep'])}"},
        {"a": "[project]\ndependencies = ['dep @ {root:uri}/libs/dep']"},
        {"requirements/a": "-e ./libs/dep"},
    ],
    ids=["pdm", "hatch", "from the working folder"],
)
def test_a_path_starts_where_its_tool_starts_it(tmp_path, monkeypatch, files):
    monkeypatch.chdir(write_tree(tmp_path, {**files, "libs/dep/pyproject.toml": "[project]\nname = 'dep'"}))
    spec = read_input(tmp_path / next(iter(files)), "linux-64")
    assert tmp_path / "libs/dep" in [project.folder for project in spec.projects] and not spec.pip
