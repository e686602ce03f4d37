"""A bundle runs, for each culprit, or is not written."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.bundles import needs_micromamba, only_uv, run_bundle
from tests.support.desk import said, write_tree
from tests.support.projects import BACKEND, BUILT
from tests.support.removals import upgraded
from tests.support.symptoms import ENGINE, NEIGHBOURS, blamed, sought

slow = pytest.mark.slow

NEEDED = {
    "pytest.ini": "[pytest]\npythonpath = src\n",
    "src/shapes.py": "import disc\ndef area(n): return disc.disc_area(n)",
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef size(): return int(open('tests/data/size.txt').read())",
    "tests/data/size.txt": "2",
    "tests/test_disc.py": "import os, shapes\nos.system('cat .env')\ndef test_area(size): shapes.area(size)",
}
OTHERS = {
    ".env": "DB_PASSWORD=hunter2",
    "notes.txt": "private",
    "tests/test_ring.py": "import ring\ndef test_area(): assert ring.ring_area(1) == 3",
    "tests/test_other.py": "def test_other(): open('notes.txt')",
}


def files_of(bundle):
    return {str(file.relative_to(bundle / "benchmark")) for file in (bundle / "benchmark").rglob("*") if file.is_file()}


@slow
def test_each_culprit_of_a_suite_has_a_bundle_that_needs_only_uv(desk):
    write_tree(desk.folder, NEEDED | OTHERS)
    run = desk.run(*upgraded(desk, "disc", "ring"), "--command", "pytest -q", "--find", "failure", explain=True)
    out, found = desk.folder / "envbisect-out", run.json["explanation"]
    by_name = {run.named[bundle["culprit"]][0]: out / bundle["folder"] for bundle in found["bundles"]}
    assert by_name.keys() == {"disc", "ring"} and found["bundle"]["folder"] == "reproduce"
    assert files_of(by_name["disc"]) == NEEDED.keys() and "tests/test_ring.py" in files_of(by_name["ring"])
    wheels = (by_name["disc"] / "bad-pip.txt").read_text()
    assert "pytest-1.0" in wheels and "disc-2.0" in wheels and "unused" not in wheels
    assert not [file for file in out.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]

    # The user's own pytest does not find the copies.
    listed = subprocess.run([sys.executable, "-m", "pytest", "--co"], cwd=desk.folder, capture_output=True, text=True)
    assert "test_other" in listed.stdout and "envbisect-out" not in listed.stdout

    machine = only_uv(desk.folder) | {"BASH_ENV": str(desk.folder / "rc"), "BASH_FUNC_cd%%": "() { exit 9; }"}
    desk.write("rc", f"echo once >>{desk.folder}/sourced")
    for name, bundle in by_name.items():
        shown = run_bundle(bundle, **machine)
        assert shown.returncode == 0 and f"Reproduced: tests/test_{name}.py::test_area" in shown.stdout, shown.stderr
        assert "1 passed" in shown.stdout and "1 failed" in shown.stdout
    assert (desk.folder / "sourced").read_text().split() == ["once"] * 2  # by the reader's own bash, before run.sh

    test = by_name["ring"] / "benchmark/tests/test_ring.py"
    for source, why in (("pass", "does not fail"), ("assert ring.VERSION < '2'", "fails in another way")):
        test.write_text(f"import ring\ndef test_area(): {source}")
        shown = run_bundle(by_name["ring"], **machine)
        assert shown.returncode == 1 and why in shown.stderr


@slow
def test_a_bundle_has_the_users_project_with_its_metadata_and_programs(desk):
    code = "import disc, importlib.metadata as m\ndef main(): assert disc.disc_area(1) and m.version('mine') == '0.3'"
    backend = BACKEND.replace("Requires-Dist: spark==1.0", "")
    write_tree(desk.folder, {"pyproject.toml": BUILT, "backend.py": backend, "code/mine.py": code})
    upgraded(desk)
    ends = (desk.env(f"{version}.yml", pip=[f"disc=={version}", "-e ."]) for version in ("1.1", "2.0"))
    run = desk.run(*ends, "--command", "mine", "--find", "failure", explain=True)
    assert run.json["explanation"]["bundle"], run.out
    (desk.folder / "code/mine.py").unlink()
    shown = run_bundle(desk.folder / "envbisect-out/reproduce", **only_uv(desk.folder))
    assert shown.returncode == 0 and "has no attribute 'disc_area'" in shown.stdout, shown.stderr


@pytest.mark.parametrize(
    ("protection", "reading", "why"),
    [
        ("", "open('{home}/data.txt')", "No such file"),
        pytest.param("", "open('link.txt')", "link.txt may hold secrets", marks=slow),
        pytest.param(
            "copy", "assert not os.system('cat {here}/big.bin >/dev/null')", "big.bin is too large", marks=slow
        ),
    ],
)
def test_what_needs_the_users_files_gets_no_bundle(desk, home, monkeypatch, protection, reading, why):
    monkeypatch.setenv("ENVBISECT_PROTECTION", protection)
    write_tree(desk.folder, {"big.bin": "x" * 2**21, ".env": "A=b"})
    (desk.folder / "link.txt").symlink_to(".env")
    (home / "data.txt").write_text("mine")
    desk.write(
        "work.py", f"import engine, os\n{reading.format(home=home, here=desk.folder)}\nassert engine.COST < 0.02"
    )
    ends = (desk.env(f"{version}.yml", f"engine={version}") for version in NEIGHBOURS)
    run = desk.run(*ends, "--command", "python work.py", "--find", "failure", explain=True)
    assert blamed(run) == ENGINE and run.json["explanation"]["bundle"] is None
    assert "There is no bundle for engine, because it does not reproduce" in said(run) and why in said(run)
    assert not list((desk.folder / "envbisect-out").glob("reproduce*"))


KINDS = {
    "crash": ("failure", "--command", "if BAD: os.kill(os.getpid(), 11)"),
    "status": ("failure", "--script", "if BAD: sys.exit('no 3 gears')"),
    "hang": ("failure", "--command", "time.sleep(1000 * BAD)", "--timeout", "2"),
    "pattern": ("failure", "--command", "print('loss', 'nan' if BAD else 1)", "--match", "nan$"),
    "benchmark": ("failure", "--bench", "assert not BAD, 'gone'", "--steps", "2"),
    "unittest": (
        "failure",
        "--command",
        "import unittest\nclass T(unittest.TestCase):\n def test_a(s): 1 / 0\n def test_b(s): s.assertFalse(BAD)\n"
        "unittest.main()",
    ),
    "number": ("difference", "--script", "print('at', time.perf_counter(), 'cost', engine.COST)"),
    "word": ("difference", "--command", "print('gear', 'high' if BAD else 'low')"),
    "pickle": ("difference", "--command", "import pickle\npickle.dump({'a': engine.COST}, open('out/a.pkl', 'wb'))"),
}


@slow
@needs_micromamba
@pytest.mark.parametrize("kind", KINDS)
def test_a_bundle_exits_with_0_only_if_it_shows_the_symptom(desk, monkeypatch, kind):
    find, form, source, *options = KINDS[kind]
    (desk.folder / "out").mkdir()
    monkeypatch.setattr(desk, "run", lambda *given, run=desk.run: run(*given, explain=True))
    run = sought(desk, find, source, *options, kind=form, releases=NEIGHBOURS)
    assert run.json["explanation"]["bundle"], run.out
    bundle = desk.folder / "envbisect-out/reproduce"
    shown = run_bundle(bundle)
    assert shown.returncode == 0 and "Reproduced: " in shown.stdout, shown.stdout + shown.stderr
    (bundle / "bad.txt").write_text((bundle / "good.txt").read_text())
    assert (shown := run_bundle(bundle)).returncode == 1 and "Not reproduced: " in shown.stderr


@slow
def test_a_test_that_fails_only_after_another_comes_with_that(desk):
    files = {
        "state.py": "names = []",
        "test_a.py": "import state\ndef test_a(): state.names.append('disc_area')",
        "test_b.py": "import disc, state\ndef test_b(): [getattr(disc, name) for name in state.names]",
    }
    write_tree(desk.folder, files)
    desk.run(*upgraded(desk, "disc", first="1.1"), "--command", "pytest -q", "--find", "failure", explain=True)
    assert files_of(desk.folder / "envbisect-out/reproduce") == files.keys()


@slow
@needs_micromamba
def test_a_slowdown_that_is_gone_is_not_reproduced(desk):
    ends = (desk.env(f"{version}.yml", f"engine={version}") for version in NEIGHBOURS)
    desk.run(*ends, "--bench", desk.bench("import engine\ndef step(_): spend(engine.COST)"), explain=True)
    bundle = desk.folder / "envbisect-out/reproduce"
    assert json.loads((bundle / "job.json").read_text())["expected"]["ratio"] == 3 and os.access(
        bundle / "run.sh", os.X_OK
    )
    (bundle / "slow.txt").write_text((bundle / "fast.txt").read_text())
    assert (shown := run_bundle(bundle, "--rounds", "1")).returncode == 1 and "1.00x as costly" in shown.stderr
