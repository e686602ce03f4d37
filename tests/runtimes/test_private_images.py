"""Real Debian images with private builds, and with other system libraries."""

import io
import tarfile

import docker
import pytest

from tests.support import private_builds
from tests.support.docker_daemon import BASE_IMAGE
from tests.support.images import build, to_sif
from tests.support.workloads import RENDEZVOUS

pytestmark = [pytest.mark.network, pytest.mark.docker]

APT = "RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends"
# The product is real. Its time is exact, and goes by the library that has made it.
BY_BLAS = """
import numpy
matrix = numpy.ones((64, 64))
def step(_):
    total = (matrix @ matrix).sum()
    maps = open("/proc/self/maps").read()
    spend(0.01 if "libopenblas" in maps else 0.05)
    return total
"""


def with_apt(client, tag, dockerfile):
    client.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, network_mode="host", rm=True)


@pytest.fixture(scope="module")
def client(host):
    client = docker.DockerClient(host, timeout=600)
    with_apt(client, "debian:python", f"FROM {BASE_IMAGE}\n{APT} python3-numpy\n")
    return client


@pytest.fixture
def site(online, host, client, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", host)
    yield online
    assert client.containers.list(all=True) == []


@pytest.fixture(scope="module")
def private(client, tmp_path_factory):
    for tag, builds in (("old", {}), ("new", {"attention": 25, "others": "2.0"})):
        folder = tmp_path_factory.mktemp(tag)
        private_builds.install(["--target", folder / "site"], *private_builds.stack(folder / "wheels", **builds))
        recipe = "FROM debian:python\nCOPY env /usr/local/lib/python3.11/dist-packages\nUSER nobody\n"
        build(client, f"private:{tag}", recipe, folder / "site")
    return "private:old", "private:new"


@pytest.fixture(scope="module")
def blas(client):
    with_apt(client, "blas:old", f"FROM debian:python\n{APT} libopenblas0-pthread ed\n")
    with_apt(client, "blas:new", f"FROM debian:python\n{APT} less libpopt0\n")
    return "blas:old", "blas:new"


def build_the_fix(site, client):
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        archive.add(site.folder / "envbisect-out" / "fixed", ".")
    context.seek(0)
    client.images.build(fileobj=context, custom_context=True, tag="site:fixed", network_mode="none", rm=True)
    return "docker://site:fixed"


def passes(site, candidate, baseline):
    return site.run("check", candidate, "--baseline", baseline, "--bench", "bench.py", "--offline").code == 0


def test_names_a_private_extension_with_no_network_and_the_fix_passes(site, client, private):
    old, new = (f"docker://{tag}" for tag in private)
    run = site.run(old, new, "--bench", site.bench(private_builds.BENCH), "--offline", explain=True)
    assert run.named == [["attention"]] and "COPY files /" in run.out, run.out + run.err
    assert passes(site, build_the_fix(site, client), old)
    assert client.api.inspect_image("site:fixed")["Config"]["User"] == "nobody"


def test_names_the_systems_blas_and_the_fix_passes(site, client, blas):
    old, new = (f"docker://{tag}" for tag in blas)
    run = site.run(old, new, "--bench", site.bench(BY_BLAS), "--offline", explain=True)
    assert run.named == [["libopenblas0-pthread", "libblas3", "liblapack3"]], run.out + run.err
    assert "ENV LD_LIBRARY_PATH=" in run.out and passes(site, build_the_fix(site, client), old)
    assert site.run("export", "fixed", "--format", "image", "--to", "site:exported").code == 0
    assert "ed" not in [change["name"] for change in site.run("diff", new, "docker://site:exported").json["changes"]]


def test_a_system_swap_that_changes_the_result_is_no_evidence(site, blas):
    bench = site.bench(BY_BLAS.replace("return total", "return 1.0 + ('/system/lib' in maps)"))
    run = site.run(*(f"docker://{tag}" for tag in blas), "--bench", bench)
    assert run.code == 4 and "that swap proves nothing" in run.out


@pytest.mark.parametrize("pair", ["private", pytest.param("blas", marks=pytest.mark.exhaustive)])
def test_sif_files_likewise(site, apptainer, pair, request):
    old, new = (to_sif(site, tag) for tag in request.getfixturevalue(pair))
    bench = site.bench(private_builds.BENCH if pair == "private" else BY_BLAS)
    run = site.run(old, new, "--bench", bench, "--offline", explain=True)
    assert run.named[0][0] == {"private": "attention", "blas": "libopenblas0-pthread"}[pair], run.out + run.err
    # To build from a definition, root needs every capability, which a CI job may not have.
    definition = (site.folder / "envbisect-out/fixed/image.def").read_text()
    assert definition.startswith(f"Bootstrap: localimage\nFrom: ../../{new}\n%files\n    files/* /\n")


@pytest.mark.parametrize("runtime", ["docker", pytest.param("apptainer", marks=pytest.mark.exhaustive)])
def test_ranks_meet_in_a_container(site, private, apptainer, runtime):
    old, new = (f"docker://{tag}" for tag in private)
    bench = site.bench(RENDEZVOUS + private_builds.BENCH)
    run = site.run("check", new, "--baseline", old, "--bench", bench, "--ranks", 2, "--runtime", runtime)
    assert (run.code, run.json["runtime"], run.json["benchmarks"][0]["ratio"]["ratio"]) == (5, runtime, 3), (
        run.out + run.err
    )
