"""Two environments of this machine, bisected from their own files."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from envbisect.commands.given import Inputs
from envbisect.model.changes import ChangeGraph, families
from envbisect.model.lock import IMAGE, Base, Key, Lock, Package
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver
from envbisect.runtimes.images.apart import taken_apart
from envbisect.store.prefix import build_prefix
from envbisect.store.repacking import installable
from tests.support.channel import add_wheel
from tests.support.private_builds import BENCH, install
from tests.support.projects import venv


def site(desk, name):
    return next(desk.folder.glob(f"{name}/lib/*/site-packages"))


def state(desk, *names):
    return {path: path.lstat().st_mtime_ns for name in names for path in (desk.folder / name).rglob("*")}


def apart(desk, *names):
    inputs = Inputs([desk.folder / name for name in names], Resolver(desk.cache, Progress()), in_place=True)
    return ChangeGraph(*taken_apart(*inputs.pair, set(), Progress()))


@pytest.mark.slow
def test_names_a_private_extension_offline_and_its_fix_works(desk):
    ends = venv(desk, "a"), venv(desk, "b", attention=25, others="2.0")
    before = state(desk, *ends)
    run = desk.run(*ends, "--bench", desk.bench(BENCH), "--offline", explain=True)
    assert run.code == 0 and run.named == [["attention"]] and "The build of attention" in run.out, run.out + run.err
    assert state(desk, *ends) == before
    (step,) = run.json["explanation"]["fix"]["steps"]
    install(["--python", desk.folder / "b", "--reinstall"], *desk.folder.glob(shlex.split(step["line"])[-1]))
    assert desk.run("check", "b", "--baseline", "a", "--bench", "bench.py", "--offline").code == 0


@pytest.mark.slow
def test_learns_which_builds_go_together(desk):
    more = ["fused", "apex"]
    ends = venv(desk, "a", more=more), venv(desk, "b", abi=2, of_core=25, others="2.0", more=more)
    run = desk.run(*ends, "--bench", desk.bench(BENCH + "import fused, apex"), "--offline")
    assert [sorted(names) for names in run.named] == [["apex", "attention", "core", "fused"]], run.out
    assert run.named[0][0] == "core" and "each mix of their builds that was tried fails" in run.out


@pytest.mark.slow
def test_a_script_of_a_package_that_stays_runs_in_the_hybrid(desk):
    ends = venv(desk, "my old"), venv(desk, "my new", attention=25)
    run = desk.run(*ends, "--command", "helper", "--metric", "lower:([0-9]+) ms", "--offline")
    assert run.named == [["attention"]], run.out + run.err


@pytest.mark.slow
@pytest.mark.parametrize(("file", "named"), [("helper/__init__.py", "helper"), ("tuned.pth", "image")])
def test_a_change_that_no_list_shows_is_no_all_clear(desk, file, named):
    ends = venv(desk, "a"), venv(desk, "b", *(desk.folder / "a-wheels").glob("*.whl"))
    (site(desk, "b") / file).write_text("import helper; helper.COST = 20" if named == "image" else "COST = 20")
    assert desk.run(*ends, "--bench", desk.bench(BENCH), "--offline").named == [[named]]


def test_only_what_differs_is_captured_and_only_once(desk, tmp_path):
    shared = add_wheel(tmp_path, "large", "1.0")
    wheels = [add_wheel(tmp_path, "small", version, f"AT = {str(tmp_path)!r}") for version in ("1.0", "2.0")]
    ends = venv(desk, "a", shared, wheels[0]), venv(desk, "b", shared, wheels[1])
    assert apart(desk, *ends).keys == {IMAGE, Key("pip", "small")}
    kept = {file: file.stat().st_ino for file in desk.cache.root.glob("captured/*/files/site-packages/*/__init__.py")}
    assert [file.parent.name for file in kept].count("small") >= 2 and "large" not in {
        file.parent.name for file in kept
    }
    apart(desk, *ends)
    assert kept == {file: file.stat().st_ino for file in kept}


def test_a_hybrid_has_nothing_of_a_package_that_was_taken_out(desk, tmp_path):
    names = ("one", "other")
    parts = [
        add_wheel(tmp_path, n, "1", contents={"space/__init__.py": "", f"space/{n}/__init__.py": ""}) for n in names
    ]
    venv(desk, "a", *parts), venv(desk, "b", parts[0])
    subprocess.run([sys.executable, "-m", "compileall", "-q", site(desk, "a")], check=True)
    (site(desk, "a") / "space/other/__pycache__/kernel.nbi").touch()
    python = build_prefix(apart(desk, "a", "b").hybrid([Key("pip", "other")]), desk.cache).python
    found = "import space.one, importlib.util as u; print(bool(space.__file__), u.find_spec('space.other'))"
    assert subprocess.check_output([python, "-I", "-c", found], text=True) == "True None\n"


@pytest.mark.slow
def test_a_swap_that_is_bypassed_clears_nobody(desk):
    ends = venv(desk, "a"), venv(desk, "b", attention=25)
    (desk.folder / "linked").symlink_to(desk.folder)
    for name in ends:
        (site(desk, name) / "first.pth").write_text(
            f"import sys; sys.path.insert(0, {str(site(desk, f'linked/{name}'))!r})"
        )
    run = desk.run(*(f"linked/{name}" for name in ends), "--bench", desk.bench(BENCH), "--offline")
    assert [sorted(names) for names in run.named] == [["attention", "image"]] and "did not take effect" in run.out


@pytest.mark.slow
def test_conda_prefixes_are_bisected_without_their_channel(desk):
    locks = desk.locks(desk.env("a.yml", "engine=1.0", "left=1.0"), desk.env("b.yml", "engine=2.0", "left=2.0"))
    for name, lock in zip("ab", locks, strict=True):
        subprocess.run(["cp", "-a", build_prefix(lock, desk.cache).path, desk.folder / name], check=True)
        for record in desk.folder.glob(f"{name}/conda-meta/*.json"):
            record.write_text(record.read_text().replace(desk.channel.url, "file:///gone"))
    before = state(desk, "a", "b")
    run = desk.run("a", "b", "--bench", desk.bench("import engine\ndef step(_): spend(engine.COST)"), "--offline")
    assert run.named == [["engine"]] and state(desk, "a", "b") == before, run.out + run.err


def with_files(desk, cost, files, shared):
    """Two virtualenvs that share the package app."""
    app = add_wheel(desk.folder, "app", "1.0", shared)
    desk.bench("import app\ndef step(_): spend(app.COST / 1000)")
    wheels = (add_wheel(desk.folder, "data", f"1.{own}", contents=files(own)) for own in cost)
    return [venv(desk, name, app, wheel) for name, wheel in zip("ab", wheels, strict=True)]


@pytest.mark.slow
def test_a_neighbour_that_is_found_by_a_real_path_is_named(desk):
    source = "import pathlib\nCOST = int((pathlib.Path(__file__).resolve().parents[1] / 'data/cost').read_text())"
    ends = with_files(desk, (5, 15), lambda cost: {"data/cost": str(cost)}, source)
    assert desk.run(*ends, "--bench", "bench.py", "--offline").named == [["data"]]


@pytest.mark.slow
def test_files_beside_site_packages_stay_in_every_environment(desk):
    source = "import data, os, sys\nCOST = data.COST if os.path.exists(sys.prefix + '/lib/by-hand') else 99"
    ends = with_files(desk, (5, 15), lambda cost: {"data/__init__.py": f"COST = {cost}"}, source)
    for name in ends:
        (desk.folder / name / "lib/by-hand").touch()
    assert desk.run(*ends, "--bench", "bench.py", "--offline").named == [["data"]]


@pytest.mark.slow
def test_a_variable_that_leads_into_the_environment_follows_the_swap(desk):
    source = "import os\nCOST = int(open(os.environ['TABLES'] + '/cost').read())"
    for name in (ends := with_files(desk, (5, 15), lambda cost: {"data/cost": str(cost)}, source)):
        (desk.folder / name / "conda-meta").mkdir()
        desk.write(f"{name}/conda-meta/state", json.dumps({"env_vars": {"TABLES": f"{site(desk, name)}/data"}}))
    assert desk.run(*ends, "--bench", "bench.py", "--offline").named == [["data"]]


def test_a_wheel_that_is_made_again_has_modules_without_source(desk, tmp_path):
    (
        venv(desk, "a", add_wheel(tmp_path, "closed", "1.0", contents={"closed/core.pyc": "code"})),
        venv(desk, "b", add_wheel(tmp_path, "other", "1")),
    )
    wheel = installable(apart(desk, "a", "b").old.packages[Key("pip", "closed")], desk.cache).url
    install(["--python", desk.folder / "b"], wheel)
    assert (site(desk, "b") / "closed/core.pyc").read_text() == "code"


@pytest.mark.network
def test_a_public_culprit_beside_private_builds_gets_its_release_and_all_are_exported(online):
    ends = venv(online, "a"), venv(online, "b", others="2.0")
    for name, version in zip(ends, ("1.14.0", "1.17.0"), strict=True):
        pip = [sys.executable, "-m", "pip", "-q", "--python", online.folder / name, "install", f"six=={version}"]
        subprocess.run(pip, check=True, env={**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1"})
    bench = online.bench("import attention, six\ndef step(_): spend(0.03 if six.__version__ >= '1.16' else 0.01)")
    run = online.run(*ends, "--bench", bench, "--runtime", "local")
    (package,) = run.json["culprits"][0]["packages"]
    assert (package["name"], package["last_fast"], package["first_slow"]) == ("six", "1.15.0", "1.16.0"), run.out
    for name in ("first-slow", "old", "new (captured)"):
        assert online.run("export", name, "--to", name).code == 0
        assert list(online.folder.glob(f"{name}/install/packages/wheels/attention-1.0-cp38-abi3-*.whl"))


def library(name, version, *sonames, needs=(), glibc=0):
    return Package("system", name, version, details={"sonames": sonames, "needs": needs, "glibc": glibc})


def image(name, *packages, glibc=35, cpython="310"):
    base = Package(*IMAGE, name, details={"glibc": glibc, "cpython": cpython, "packages": []})
    return Lock.of([base, *packages], "", Base("image"))


def test_system_libraries_are_tied_by_their_names_their_needs_and_glibc():
    old = image("old", library("fastblas", "1", "libblas.so.3"), library("mpi", "1", "libmpi.so.40"))
    plain, fortran = library("blas", "3", "libblas.so.3", needs=["libf.so.5"]), library("fortran", "1", "libf.so.5")
    wheel = Package("pip", "compiled", "1", details={"cpython": "312"})
    new = image("new", plain, fortran, library("mpi", "2", "libmpi.so.40", glibc=38), wheel, glibc=39, cpython="312")
    graph = ChangeGraph(old, new)

    def needs(manager, name):
        return {key.name for key in graph.with_needs([Key(manager, name)])} - {name}

    assert needs("system", "blas") == {"fastblas", "fortran"} and needs("system", "fastblas") == {"blas", "fortran"}
    assert needs("system", "mpi") == needs("pip", "compiled") == {"image"} and not needs("system", "image")
    assert ["fastblas", "blas"] in [[c.key.name for c in family] for family in families(list(graph.changes.values()))]
