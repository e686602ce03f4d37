"""conda-lock.yml in and out, and export."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from envbisect.model.lock import Key, Lock, Package
from envbisect.resolve.conda_solver import host_platform
from envbisect.resolve.tools import tool
from envbisect.store.writers import conda_lock_yml, environment_yml, explicit_list, pip_requirements
from tests.support.cuda_pairs import planted, wheel_pair
from tests.support.pairs import engines

ODD = {"ODD": "1.10: $(x) 'y'\n"}


@pytest.mark.parametrize("form", ["environment", "conda-lock"])
def test_an_export_reads_back_as_the_same_lock(desk, form):
    original = desk.lock("tensor=2.0=slowblas*", "pyflame=2.0", pip=["models==1.0", "spark==1.0"], variables=ODD)
    assert desk.run("export", "env.yml", "--format", form, "--to", "out.yml").code == 0
    (copy,) = desk.locks("out.yml")
    assert copy == original
    assert copy.packages[Key("conda", "slowblas")].constrains == ("fastblas <0",)
    assert copy.packages[Key("pip", "models")].depends == ("flame>=1.0",)


@pytest.mark.slow
def test_exports_any_environment_of_a_run(desk):
    assert "There is no run" in desk.run("export", "old").err
    desk.run(*engines(desk))
    listed = dict(line.split("  ", 1)[::-1] for line in desk.run("export", "--list").out.splitlines())
    for number, (name, version) in enumerate([("last-fast", "1.2"), ("new", "2.0"), (listed["first-slow"][:6], "1.3")]):
        assert desk.run("export", name, "--format", "environment", "--to", f"{number}.yml").code == 0
        assert f"- engine={version}=" in (desk.folder / f"{number}.yml").read_text()
    again = desk.run("export", "old", "--format", "environment", "--to", "0.yml")
    assert again.code == 2 and "0.yml exists" in again.err
    assert "names none of the environments" in desk.run("export", "older").err
    assert "not the name of an image" in desk.run("export", "old", "--base-image", "debian\nRUN id").err


@pytest.mark.slow
def test_says_that_a_forced_mix_will_not_solve(cuda_desk):
    cuda_desk.run(*wheel_pair(cuda_desk), *planted("cudnn", "9.5"))
    notes = [cuda_desk.run("export", name, "--format", "environment").out for name in ("old", "first-slow")]
    assert "forced" not in notes[0] and "forced mix (pip:torch needs nvidia-cu" in notes[1]


def test_no_export_holds_credentials():
    channel = "https://me:hunter2@example.org/t/tk-0123456789abcdef/private/"
    packages = [
        Package("conda", "a", "1", "0", f"{channel}noarch/a-1-0.conda", details={"channel": channel}),
        Package("pip", "b", "1", url="https://me:hunter2@example.org/b.whl"),
    ]
    lock = Lock.of(packages, "linux-64")
    text = conda_lock_yml(lock) + environment_yml(lock, "x") + explicit_list(lock) + pip_requirements(lock)
    assert "example.org" in text and "hunter2" not in text and "0123456789" not in text


def edited_lock(desk, edit):
    document = yaml.safe_load(conda_lock_yml(desk.lock("engine=1.0")))
    edit(document)
    return desk.write("conda-lock.yml", yaml.safe_dump(document))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lock: lock.update(version=2), "its version is 2"),
        (lambda lock: lock["package"][0].pop("url"), "engine has no url:"),
        (lambda lock: lock["package"][0].update(url="engine.zip"), "engine.zip' is neither"),
        (lambda lock: lock["package"][0]["hash"].update(sha256="f" * 64), "has another hash"),
        (lambda lock: lock["package"][0]["hash"].update(md5="oops"), "the md5 of engine is damaged"),
        (lambda lock: lock["package"].append("engine"), "a package is not a mapping"),
    ],
)
def test_a_bad_lock_file_is_explained(desk, edit, message):
    run = desk.run("diff", edited_lock(desk, edit), "env.yml")
    assert run.code == 2 and message in run.err


def test_a_build_that_left_the_index_is_still_used(desk):
    def rename(lock):
        entry = lock["package"][0]
        listed, entry["url"] = entry["url"], entry["url"].replace("h0000000", "h1111111")
        shutil.copy(listed.removeprefix("file://"), entry["url"].removeprefix("file://"))

    run = desk.run("diff", edited_lock(desk, rename), "env.yml")
    assert run.json["changes"][0]["old_build"] == "h1111111_0" and "no longer lists engine-1.0-h1111111" in run.out


def conda_lock(desk, *arguments):
    """The real one."""
    names = desk.folder / desk.write("names.yml", "{}")
    command = [tool("conda-lock", desk.cache), *arguments, "--conda", tool("micromamba", desk.cache)]
    command += ["--pypi_to_conda_lookup_file", names.as_uri()] if "lock" in arguments else []
    variables = {**os.environ, "MAMBA_ROOT_PREFIX": str(desk.cache.folder("mamba")), "HOME": str(desk.folder)}
    done = subprocess.run(command, cwd=desk.folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.network
@pytest.mark.exhaustive
def test_conda_lock_installs_what_we_wrote(online):
    (lock,) = online.locks(online.forge("env.yml", "python=3.10", "pyyaml=6.0.1", {"pip": ["six==1.16.0"]}))
    assert online.run("export", "env.yml", "--format", "conda-lock", "--to", "conda-lock.yml").code == 0
    conda_lock(online, "install", "--prefix", prefix := online.folder / "prefix", "conda-lock.yml")
    records = [json.loads(file.read_text()) for file in prefix.glob("conda-meta/*.json")]
    assert {(r["name"], r["version"], r["build"]) for r in records} == {
        (p.name, p.version, p.build) for p in lock.managed_by("conda")
    }
    code = "import six, yaml; print(six.__version__, yaml.__version__)"
    assert subprocess.check_output([prefix / "bin" / "python", "-c", code], text=True) == "1.16.0 6.0.1\n"


@pytest.mark.network
@pytest.mark.exhaustive
def test_bisects_two_locks_that_conda_lock_wrote(online):
    for name, numpy, tqdm in (("old", "2.2.6", "4.66.5"), ("new", "2.3.2", "4.67.1")):
        file = online.forge(f"{name}.yml", "python=3.11", f"numpy={numpy}", f"tqdm={tqdm}")
        conda_lock(online, "lock", "--file", file, "--platform", host_platform(), "--lockfile", f"{name}-lock.yml")
    source = "import numpy\nids = numpy.random.default_rng(0).integers(0, 10**6, 10**5)\ndef step(_): numpy.unique(ids)"
    run = online.run("old-lock.yml", "new-lock.yml", "--bench", online.write("bench.py", source), "--threshold", "1.3")
    assert run.named == [["numpy"]] and run.json["culprits"][0]["packages"][0]["first_slow"] == "2.3.0"


@pytest.mark.network
def test_conda_lock_as_the_solver(online):
    files = [online.forge(f"{tqdm}.yml", "python=3.11", f"tqdm={tqdm}") for tqdm in ("4.66.5", "4.67.1")]
    run = online.run("diff", *files, "--solver", "conda-lock")
    assert [(c["name"], c["new"]) for c in run.json["changes"]] == [("tqdm", "4.67.1")], run.err
