"""Real images as inputs, run by a private Docker daemon and by conda-forge's Apptainer."""

import sys

import docker
import pytest
from junitparser import JUnitXml

from envbisect.runtimes.recipe import DEFAULT_BASE_IMAGE
from tests.support.docker_daemon import BASE_IMAGE
from tests.support.images import build, to_sif
from tests.support.pairs import engines
from tests.support.real_packages import conda_forge
from tests.support.sites import Site, assert_each_process_had_its_own_files

pytestmark = [pytest.mark.network, pytest.mark.docker]

# Exact times, from what the image really holds.
BY_CONTENT = """
import os, six
def step(_):
    slow = tuple(map(int, six.__version__.split("."))) >= (1, 17) or os.path.exists("/etc/throttle")
    spend(0.01 * (3 if slow else 1) * (2 if os.environ.get("OMP_NUM_THREADS") == "1" else 1))
"""


@pytest.fixture(scope="module")
def images(host):
    client = docker.DockerClient(host, timeout=600)
    for tag, six in (("good", "1.16"), ("slow", "1.17")):
        dockerfile = f"FROM {BASE_IMAGE}\nCOPY env /opt/conda\nENV PATH=/opt/conda/bin:$PATH API_TOKEN=hunter2 SITE=a\n"
        build(client, f"site:{tag}", dockerfile, conda_forge("python=3.11", "pip", f"six={six}"))
    build(client, "site:threads", "FROM site:good\nENV OMP_NUM_THREADS=1\n")
    build(client, "site:odd", "FROM site:threads\nENV NOTE='$(touch x) `a`'\n")
    fake_upgrade = "sed -i '/^Package: libc6$/,/^$/s/^Version: .*/Version: 9.9/' /var/lib/dpkg/status"
    uninstall = "rm -r /opt/conda/conda-meta/wheel-*.json /opt/conda/lib/python3.11/site-packages/wheel*"
    build(client, "site:base", f"FROM site:good\nRUN touch /etc/throttle && {fake_upgrade} && {uninstall}\n")
    record = "/opt/conda/lib/python3.11/site-packages/idna-3.7.dist-info"
    for tag, row, more in (("one", "a", ""), ("other", "b", " && touch /etc/throttle\nENV CUDA_VISIBLE_DEVICES=")):
        metadata = f"printf 'Name: idna\\nVersion: 3.7\\n' >{record}/METADATA"
        install = f"mkdir {record} && {metadata} && echo own.so,sha256={row},1 >{record}/RECORD"
        build(client, f"site:{tag}", f"FROM site:good\nRUN {install}{more}\n")
    return client


@pytest.fixture
def site(online, host, images, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", host)
    online.bench(BY_CONTENT)
    yield online
    assert images.containers.list(all=True) == []


def checked(site, candidate, baseline="docker://site:good", *more):
    run = site.run("check", candidate, "--baseline", baseline, "--bench", "bench.py", "--bisect", "--no-explain", *more)
    assert run.code == 5, run.out + run.err
    (culprit,) = run.json["benchmarks"][0]["bisection"]["culprits"]
    return run, [(package["manager"], package["name"]) for package in culprit["packages"]]


def test_lists_conda_pip_and_system_packages_and_no_secret(site):
    run = site.run("inspect", "docker://site:odd")
    found = {(package["manager"], package["name"]) for package in run.json["packages"]}
    assert {("conda", "six"), ("system", "libc6")} <= found and run.json["variables"].keys() == {
        "SITE",
        "OMP_NUM_THREADS",
        "NOTE",
    }
    changes = site.run("diff", "docker://site:slow", "docker://site:base").json["changes"]
    assert {change["name"] for change in changes} == {"six", "wheel", "libc6"}
    assert "has no Python" in site.run("inspect", f"docker://{BASE_IMAGE}").err
    assert site.run("inspect", "docker://site:absent").code == 1 and site.run("inspect", "absent.sif").code == 2


def test_another_entry_point_is_no_pass(site, images):
    build(images, "site:entered", 'FROM site:good\nENTRYPOINT ["env", "OMP_NUM_THREADS=1"]\n')
    run = site.run("check", "docker://site:entered", "--baseline", "docker://site:good", "--bench", "bench.py")
    assert run.code == 4 and "The inputs differ in the entry point" in run.out, run.out + run.err


def test_tells_two_builds_of_one_wheel_apart_and_keeps_an_empty_variable(site):
    run = site.run("diff", "docker://site:one", "docker://site:other")
    assert {change["name"] for change in run.json["changes"]} == {"idna", "CUDA_VISIBLE_DEVICES"}
    assert "sets CUDA_VISIBLE_DEVICES=''" in run.out


@pytest.mark.exhaustive
def test_another_build_of_one_wheel_is_tested_from_its_own_files(site):
    run, named = checked(site, "docker://site:other", "docker://site:one")
    assert named == [("system", "image")] and "Capturing the 1 package(s)" in run.err


def test_names_the_slow_package(site):
    run, named = checked(site, "docker://site:slow")
    assert named == [("conda", "six")] and "As they are, docker://site:slow is 3.00x" in run.out
    assert JUnitXml.fromfile(str(site.folder / "envbisect-out" / "junit.xml")).failures == 1


@pytest.mark.parametrize(
    ("find", "line"),
    [("failure", "assert six.__version__ < '1.17'"), ("difference", "return float(six.__version__[2:])")],
)
def test_names_the_package_behind_a_crash_or_another_loss(site, find, line):
    site.bench(f"import six\ndef step(_):\n    spend(0.01)\n    {line}")
    run, named = checked(site, "docker://site:slow")
    assert named == [("conda", "six")] and run.json["benchmarks"][0]["bisection"]["find"] == find


def test_an_option_that_does_not_fit_the_rebuilt_images_is_an_error(site):
    run = site.run("docker://site:good", "docker://site:slow", "--bench", "bench.py", "--suspect", "sixx")
    assert run.code == 2 and "Did you mean six?" in run.err


@pytest.mark.parametrize("tag", [pytest.param("threads", marks=pytest.mark.exhaustive), "odd"])
def test_names_the_variable(site, tag):
    _, named = checked(site, f"docker://site:{tag}")
    assert named == [("variable", "OMP_NUM_THREADS")]
    assert not (site.folder / "x").exists()


def test_names_the_base_when_the_rebuilt_ends_are_equally_fast(site):
    run, named = checked(site, "docker://site:base")
    assert named == [("system", "image")]
    assert "Rebuilt from their lists, the two are 1.00x apart." in run.json["benchmarks"][0]["bisection"]["warnings"]
    assert "-> 9.9 (loaded)" in run.out


@pytest.mark.parametrize("protection", ["overlay", "copy"])
def test_any_changes_are_an_apptainer_containers_own(site, open_channel, apptainer, protection, monkeypatch):
    monkeypatch.setenv("ENVBISECT_PROTECTION", protection)
    options = ["--runtime", "apptainer", "--base-image", site.folder / to_sif(site, BASE_IMAGE)]
    (top := site.folder / "own").mkdir()
    own = Site(top, open_channel, "")
    own.home = own.folder / "home"
    run = assert_each_process_had_its_own_files(own, *options, "--mount", sys.base_prefix, "--env", f"HOME={own.home}")
    assert f" {protection}, " in run.err


def test_apptainer_gives_the_local_answer(site, desk, apptainer):
    options = ["--runtime", "apptainer", "--base-image", to_sif(desk, BASE_IMAGE), "--mount", sys.base_prefix]
    run = desk.run(*engines(desk), *options)
    assert run.code == 0 and run.json["runtime"] == "apptainer", run.err
    assert run.json["culprits"] == desk.run(*engines(desk)).json["culprits"]
    assert not list((desk.folder / "TMPDIR").iterdir())


@pytest.mark.timed
def test_the_gpu_self_test_is_rehearsed_in_every_runtime(online, host, apptainer, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", host)
    docker.from_env().api.tag(BASE_IMAGE, *DEFAULT_BASE_IMAGE.split(":"))
    run = online.run("doctor", "--gpu", "--device", "cpu")
    print(run.out)
    assert run.code == 0 and [item["name"] for item in run.json["items"] if item["state"] != "ok"] == [
        "gpu",
        "wait",
        "hidden",
    ], run.err
    assert "among 4 changes: named " in run.out


@pytest.mark.exhaustive
def test_sif_files_are_checked_offline(site, apptainer):
    good, threads = (to_sif(site, name) for name in ("site:good", "site:threads"))
    run, named = checked(site, threads, good, "--offline")
    assert named == [("variable", "OMP_NUM_THREADS")] and run.json["runtime"] == "apptainer"
    assert "cannot set the variables" in site.run("inspect", to_sif(site, "site:odd")).err
