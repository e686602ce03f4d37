"""Files of an installed environment that its lists do not tell the whole truth about."""

import json
import os
import shlex
import subprocess

import pytest

from envbisect.inputs.read import read_input
from tests.support.channel import add_wheel
from tests.support.desk import said, write_tree
from tests.support.private_builds import install
from tests.support.projects import venv

JOB = "import engine\nassert engine.COST == 10"
FAILURE = ["--script", "job.py", "--find", "failure"]


def site(desk, name):
    return next(desk.folder.glob(f"{name}/lib/*/site-packages"))


def with_checkouts(desk, kind):
    """Each has two projects, of which only `engine` differs."""
    for name, cost in (("a", 10), ("b", 30)):
        venv(desk, name, add_wheel(desk.folder, "idle", "1.0"))
        for project, code in (("engine", f"COST = {cost}"), ("tools", "")):
            metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: 1.0\n"
            folder = write_tree(desk.folder / f"{name}-{project}", {f"src/{project}.py": code})
            if kind == "develop":
                write_tree(folder, {f"src/{project}.egg-info/PKG-INFO": metadata})
                write_tree(site(desk, name), {f"{project}.egg-link": f"{folder}/src\n../"})
                with (site(desk, name) / "easy-install.pth").open("a") as file:
                    file.write(f"{folder}/src\n")
            else:
                origin = json.dumps({"url": folder.as_uri(), "dir_info": {"editable": True}})
                info = {"METADATA": metadata, "direct_url.json": origin, "RECORD": kind.format(project)}
                write_tree(site(desk, name) / f"{project}-1.0.dist-info", info)
                write_tree(site(desk, name), {f"{project}.pth": f"{folder}/src\n"})
    desk.write("job.py", f"import tools\n{JOB}")


@pytest.mark.parametrize(
    "kind", ["develop", *(pytest.param(record, marks=pytest.mark.slow) for record in ("{}.pth,,\n", ""))]
)
def test_two_checkouts_of_a_project_are_named(desk, kind):
    with_checkouts(desk, kind)
    run = desk.run("a", "b", *FAILURE, "--offline", explain=True)
    assert run.named == [["engine"]] and "The code of engine" in run.out, said(run)
    assert [change["name"] for change in desk.run("diff", "a", "b").json["changes"]] == ["engine", "tools"]
    (step,) = run.json["explanation"]["fix"]["steps"]
    assert shlex.split(step["line"])[-2:] == ["-e", str(desk.folder / "a-engine")]


def test_a_project_of_setup_py_develop_is_rebuilt_too(desk):
    with_checkouts(desk, "develop")
    assert [project.folder.name for project in read_input(desk.folder / "a", "linux-64").projects] == [
        "a-engine",
        "a-tools",
    ]


def overwriting(desk, name, cost, later="1.0"):
    engines = (
        add_wheel(desk.folder, "engine", v, contents={"engine/__init__.py": "COST = 10"}) for v in ("1.0", later)
    )
    for side, wheel in zip("ab", engines, strict=True):
        venv(desk, side, wheel, add_wheel(desk.folder, "idle", "1.0" if side == "a" else "2.0"))
    guest = add_wheel(desk.folder, name, "1.0", contents={"engine/__init__.py": f"COST = {cost}"})
    install(["--python", desk.folder / "b"], guest)
    desk.write("job.py", JOB)


@pytest.mark.parametrize(
    ("name", "cost", "later"),
    [
        ("turbo", 30, "1.0"),
        pytest.param("boost", 300, "1.0", marks=pytest.mark.slow),
        pytest.param("boost", 30, "2.0", marks=pytest.mark.slow),
    ],
)
def test_a_distribution_that_overwrites_anothers_module_is_named_and_its_fix_works(desk, name, cost, later):
    overwriting(desk, name, cost, later)
    run = desk.run("a", "b", *FAILURE, "--offline", explain=True)
    assert run.named == [[name]], said(run)
    assert run.json["explanation"]["fix"]["steps"][0]["line"] == f"pip uninstall {name}"
    install(["--python", desk.folder / "b", "--reinstall"], *desk.folder.glob("envbisect-out/fixed/*.whl"))
    subprocess.run([desk.folder / "b/bin/python", "job.py"], cwd=desk.folder, check=True)


@pytest.mark.slow
def test_a_patch_that_keeps_a_files_size_belongs_to_its_package(desk):
    wheel = add_wheel(desk.folder, "engine", "1.0", contents={"engine/__init__.py": "COST = 10"})
    venv(desk, "a", wheel), venv(desk, "b", wheel)
    os.unlink(file := site(desk, "b") / "engine/__init__.py")
    file.write_text("COST = 30")
    desk.write("job.py", JOB)
    assert desk.run("a", "b", *FAILURE, "--offline").named == [["engine"]]


@pytest.mark.slow
@pytest.mark.parametrize("host", ["engine", "python_engine"])
def test_a_listed_wheel_that_overwrites_anothers_module_is_named(desk, host):
    (folder := desk.folder / "wheels").mkdir()
    for name, cost in ((host, 10), ("boost", 30)):
        add_wheel(folder, name, "1.0", contents={"engine/__init__.py": f"COST = {cost}"})
    desk.wheels = folder
    desk.write("job.py", JOB)
    run = desk.run(desk.env("a.yml", pip=[host]), desk.env("b.yml", pip=[host, "boost"]), *FAILURE)
    if host == "engine":
        assert run.named == [["boost"]], said(run)
    else:
        assert "python-engine and boost both have engine/__init__.py" in said(run)
