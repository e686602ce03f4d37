"""No sentence of an answer says more than its runs have shown. These fail under `pytest --released`."""

import subprocess
import sys

import pytest

from envbisect.store.uv import run_uv
from tests.support.channel import MINOR, Channel, add_wheel
from tests.support.desk import write_tree
from tests.support.index import serving
from tests.support.workloads import ENGINE

COSTS = {"1.0": 0.01, "1.1": 0.01, "1.2": 0.01, "1.3": 0.03, "1.4": 0.03, "2.0": 0.03}
HIDDEN = "import engine, left\nassert engine.VERSION < '1.3'\nif left.VERSION > '2': raise KeyError('the second')"


def own_channel(desk):
    desk.channel = Channel(desk.folder / "channel")
    desk.channel.add_python()
    return desk.channel


def rows(run, label):
    assert run.json, run.err
    return [f"{row['text']} {row['value']}".strip() for row in run.json["answer"] if row["label"] == label]


def culprit(run):
    assert run.code == 0, run.out + run.err
    return run.json["culprits"][0]["packages"][0]


@pytest.mark.slow
def test_a_row_says_that_a_hidden_failure_is_left(desk):
    desk.write("work.py", HIDDEN)
    files = desk.env("old.yml", "engine=1.0", "left=1.0"), desk.env("new.yml", "engine=2.0", "left=2.0")
    run = desk.run(*files, "--command", "python work.py", "--find=failure", explain=True)
    assert rows(run, "Proof")[1].startswith("new.yml with the old engine fails in another way in ")
    assert any(row.startswith("new.yml with the old left, given engine 1.2 works in ") for row in rows(run, "Proof"))
    assert [step["line"] for step in run.json["explanation"]["fix"]["steps"]] == ["- engine==1.2", "- left==1.0"]
    assert "Tested: it works. It keeps 0 of the 2 changes." in rows(run, "Fix")


@pytest.mark.slow
def test_the_patch_for_a_uv_lock_cures_a_hidden_failure_too(desk, monkeypatch):
    work = "import motor, models\nassert motor.VERSION < '1.4'\nif models.VERSION > '2': raise KeyError('the second')"
    desk.write("work.py", work)
    with serving(desk.wheels) as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        project = (
            '[project]\nname = "mine"\nversion = "1"\ndependencies = ["motor", "models"]\n[tool.uv]\npackage = false'
        )
        write_tree(desk.folder, {"pyproject.toml": project, ".python-version": MINOR})
        run_uv(desk.cache, "lock", "--python", sys.executable, folder=desk.folder)
        old = desk.write("old.txt", "motor==1.0\nmodels==1.0\nflame==3.0\nspark==2.0\n")
        options = "--command", "python work.py", "--find=failure", "--channel", desk.channel.url
        run = desk.run(old, "uv.lock", *options, explain=True)
        assert run.json["explanation"]["fix"]["passes"]
        subprocess.run(["git", "apply", "envbisect-out/fix.patch"], cwd=desk.folder, check=True)
        assert desk.run(old, "uv.lock", *options).code == 3


@pytest.mark.slow
def test_a_row_and_a_fix_name_what_moved_along(desk):
    source = "import rider, carrier\ndef step(_): spend(0.01 * float(carrier.VERSION) ** 2)"
    files = desk.env("old.yml", "rider=1.0", "carrier=1.0"), desk.env("new.yml", "rider", "carrier=2.0")
    run = desk.run(*files, "--bench", desk.bench(source), explain=True)
    assert rows(run, "Proof")[1].startswith("new.yml with the old carrier, given the old rider 4.00x faster")
    assert rows(run, "Fix")[1].startswith("Measured with 1 more change: ")
    assert rows(run, "Fix")[2] == "That is rider 2.0 -> 1.0."


@pytest.mark.slow
def test_a_row_and_a_fix_name_what_was_held(desk):
    files = desk.env("old.yml", "engine=1.0", "left=1.0"), desk.env("new.yml", "engine=2.0", "left=2.0")
    run = desk.run(*files, "--bench", desk.bench(ENGINE), "--hold=left", explain=True)
    assert rows(run, "Proof")[1].startswith("new.yml with the old engine, given the old left 3.00x faster")
    assert [step["line"] for step in run.json["explanation"]["fix"]["steps"]] == ["- engine==1.2", "- left==1.0"]


def test_a_boundary_lies_between_the_ends_though_a_mix_of_the_others_needs_an_older_release(desk):
    channel = own_channel(desk)
    for version, cost, left, right in (("0.9", 0.01, 2, 1), ("1.0", 0.01, 1, 1), ("2.0", 0.03, 2, 2)):
        channel.add_module("engine", version, f"COST = {cost}", depends=[f"left {left}.*", f"right {right}.*"])
    for version in ("1.0", "2.0"):
        channel.add_module("left", version)
        channel.add_module("right", version, depends=["engine"])
    channel.index()
    files = desk.env("old.yml", "engine=1.0"), desk.env("new.yml", "engine=2.0")
    run = desk.run(*files, "--bench", desk.bench("import left, right\n" + ENGINE))
    found = {package["name"]: package for package in run.json["culprits"][0]["packages"]}["engine"]
    assert (found["last_fast"], found["first_slow"], found["untested"]) == ("1.0", "2.0", []), run.out
    assert "engine 0.9" not in run.out + run.err


def withdrawn(desk, *gone):
    """Two locks of files that are still there, on a channel that no longer lists some."""
    channel = own_channel(desk)
    for version, cost in COSTS.items():
        channel.add_module("engine", version, f"COST = {cost}")
    files = {version: channel.root / "noarch" / f"engine-{version}-h0000000_0.tar.bz2" for version in COSTS}
    kept = {version: files[version].read_bytes() for version in gone}
    for version in gone:
        files[version].unlink()
    channel.index()
    for version in gone:
        files[version].write_bytes(kept[version])
    (python,) = channel.root.glob("*/python-*")
    ends = (("old.txt", "1.0"), ("new.txt", "2.0"))
    return [desk.write(name, f"@EXPLICIT\n{python.as_uri()}\n{files[end].as_uri()}\n") for name, end in ends]


@pytest.mark.parametrize("end", ["2.0", pytest.param("1.0", marks=pytest.mark.slow)])
def test_the_releases_that_exist_are_searched_though_an_end_was_withdrawn(desk, end):
    found = culprit(desk.run(*withdrawn(desk, end), "--bench", desk.bench(ENGINE)))
    assert (found["last_fast"], found["first_slow"], found["releases_searched"]) == ("1.2", "1.3", True)


@pytest.mark.slow
def test_a_withdrawn_end_is_not_called_first(desk):
    run = desk.run(*withdrawn(desk, "1.3", "1.4", "2.0"), "--bench", desk.bench(ENGINE))
    assert rows(run, "Cause")[0] == "engine 1.2 -> 2.0. Its channel does not list 2.0, and may lack releases between."
    assert not culprit(run)["releases_searched"] and "first slow" not in run.out


@pytest.mark.slow
def test_the_fix_for_a_withdrawn_release_is_its_file(desk):
    old, _ = withdrawn(desk, "1.0", "1.1", "1.2")
    bench = "--bench", desk.bench(ENGINE)
    run = desk.run(old, desk.env("new.yml", "engine=2.0"), *bench, explain=True)
    (step,) = run.json["explanation"]["fix"]["steps"]
    assert step["line"] == f"- {desk.channel.url}/noarch/engine-1.0-h0000000_0.tar.bz2"


@pytest.mark.slow
@pytest.mark.parametrize("last", ["2.0", "1.0"])
def test_two_commits_are_no_releases_and_the_fix_is_the_old_commit(desk, last):
    def git(*arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
        return subprocess.run(command, cwd=repository, check=True, capture_output=True, text=True).stdout.strip()

    (repository := desk.folder / "repository").mkdir()
    git("init")
    backend = "import os, shutil\ndef build_wheel(folder, *_, **__):\n"
    backend += "    (wheel,) = (name for name in os.listdir() if name.endswith('.whl'))\n"
    backend += "    shutil.copy(wheel, folder)\n    return wheel\n"
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write_tree(repository, {"backend.py": backend, "pyproject.toml": system})
    lines = []
    for version, cost in (("1.0", 0.01), (last, 0.03)):
        wheel = add_wheel(repository, "ours", version, f"COST = {cost}")
        git("add", "--all")
        git("commit", "-m", version)
        wheel.unlink()
        lines.append(f"ours @ git+{repository.as_uri()}@{git('rev-parse', 'HEAD')}")
    files = desk.env("old.yml", pip=lines[:1]), desk.env("new.yml", pip=lines[1:])
    run = desk.run(*files, "--bench", desk.bench(ENGINE.replace("engine", "ours")), explain=True)
    old, new = ("1.0", "2.0") if last == "2.0" else (line[-40:][:12] for line in lines)
    assert rows(run, "Cause")[0].removesuffix(" The releases between were not searched.") == f"ours {old} -> {new}."
    assert [step["line"] for step in run.json["explanation"]["fix"]["steps"]] == [f"- {lines[0]}"]


@pytest.mark.slow
def test_a_release_beside_an_untested_one_is_not_called_first(desk):
    files = desk.env("old.yml", "engine=1.0"), desk.env("new.yml", "engine=2.0")
    run = desk.run(*files, "--bench", desk.bench(ENGINE), "--skip", "engine=1.3")
    assert rows(run, "Cause")[:2] == [
        "engine 1.2 -> 2.0.",
        "It may have begun in a release between those, which is untested: 1.3.",
    ]
    assert "first slow" not in run.out


@pytest.mark.slow
def test_a_release_is_not_called_last_while_later_ones_have_not_run(desk):
    channel = own_channel(desk)
    for minor in range(30):
        channel.add_module("engine", f"1.{minor}", f"COST = {0.01 if minor in (0, 1) else 0.03}")
    channel.index()
    files = desk.env("old.yml", "engine=1.0"), desk.env("new.yml", "engine=1.29")
    run = desk.run(*files, "--bench", desk.bench(ENGINE))
    assert rows(run, "Cause")[0] == "engine 1.2, its first slow release after 1.1; new.yml has 1.29."
    assert "last fast" not in run.out.lower() and "These later releases were not run" in run.out


@pytest.mark.slow
def test_a_fix_names_its_build_where_a_later_one_is_slow(desk):
    channel = own_channel(desk)
    for version, number, cost in (("1.0", 0, 0.01), ("1.1", 0, 0.01), ("1.1", 1, 0.03), ("2.0", 0, 0.03)):
        channel.add_module("engine", version, f"COST = {cost}", build=f"h0000000_{number}")
    channel.index()
    old, bench = desk.env("old.yml", "engine=1.0"), desk.bench(ENGINE)
    run = desk.run(old, desk.env("new.yml", "engine=2.0"), "--bench", bench, explain=True)
    (step,) = run.json["explanation"]["fix"]["steps"]
    assert desk.run(old, desk.env("new.yml", step["line"].removeprefix("- ")), "--bench", bench).code == 3
