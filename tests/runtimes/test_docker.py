"""Real containers, on a daemon that these tests start."""

import json
import os
import signal
import sys
from contextlib import closing

import docker
import pytest

from envbisect.measure.conditions import Conditions
from envbisect.measure.device import choose_device
from envbisect.measure.executor import Executor
from envbisect.measure.workload import Benchmark
from envbisect.progress import Progress
from envbisect.runtimes.base import Mount, RuntimeChoice
from envbisect.runtimes.choose import open_runtime
from envbisect.runtimes.docker.runtime import DockerRuntime
from envbisect.runtimes.recipe import DEFAULT_BASE_IMAGE
from tests.support.cuda_pairs import FALLS_BACK, bench, files
from tests.support.desk import wait_until
from tests.support.docker_daemon import BASE_IMAGE, private_daemon
from tests.support.pairs import engines
from tests.support.paths import ROOT
from tests.support.sites import assert_each_process_had_its_own_files, assert_kill_9_leaves_the_files
from tests.support.workloads import ENGINE, HOLD
from tests.support.world import conda, lock

pytestmark = [pytest.mark.network, pytest.mark.docker]

# The generated channel's python is a wrapper round the one that runs the tests.
HOST_PYTHON = ["--mount", sys.base_prefix]
IN_DOCKER = ["--runtime", "docker", "--base-image", BASE_IMAGE]


@pytest.fixture
def client(host, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", host)
    client = docker.from_env(timeout=600)
    images = {image["Id"] for image in client.api.images(all=True)}
    yield client
    assert client.containers.list(all=True) == []
    assert {image["Id"] for image in client.api.images(all=True)} == images


@pytest.fixture
def default_image(client):
    client.api.tag(BASE_IMAGE, *DEFAULT_BASE_IMAGE.split(":"))
    yield
    client.api.remove_image(DEFAULT_BASE_IMAGE)


def answer(run):
    assert run.code == 0, run.out + run.err
    return [culprit["packages"] for culprit in run.json["culprits"]]


def test_bisects_to_the_same_answer_as_local(desk, client):
    contained, local = (desk.run(*engines(desk), *how) for how in ([*IN_DOCKER, *HOST_PYTHON], ["--runtime", "local"]))
    assert answer(contained) == answer(local) and contained.named == [["engine"]]
    assert (contained.json["runtime"], local.json["runtime"]) == ("docker", "local")
    assert "the workload was seen to load 1 of them" in contained.out


def test_a_bundle_has_what_a_container_read(desk, client):
    desk.write("limit.txt", "0.02")
    desk.write("work.py", "import engine\nassert engine.COST < float(open('limit.txt').read())")
    ends = desk.env("old.yml", "engine=1.2"), desk.env("new.yml", "engine=1.3")
    run = desk.run(*ends, "--command", "python work.py", "--find=failure", *IN_DOCKER, *HOST_PYTHON, explain=True)
    assert (desk.folder / "envbisect-out/reproduce/benchmark/limit.txt").exists(), run.out


def test_bisects_on_baked_images(desk, client):
    source = f"{ENGINE}\nimport sys\nassert sys.prefix not in open('/proc/mounts').read()"
    run = desk.run(*engines(desk, source), *IN_DOCKER, *HOST_PYTHON, "--bake", "--no-narrow")
    assert answer(run) and run.named == [["engine"]] and "images baked from" in run.err


def test_what_a_container_gets(desk, client, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NCCL_NET", "AWS Libfabric")
    monkeypatch.setenv("NCCL_ALGO", "Ring")
    (data := tmp_path_factory.mktemp("data") / "a b,c").mkdir()
    (data / "file").write_text("content")
    script = """
import json, os, shutil, socket, sys
json.dump({
    "uid": os.getuid(), "network": [name for _, name in socket.if_nameindex()], "data": open("/data/file").read(),
    "writable": [os.access(path, os.W_OK) for path in (sys.prefix, "/data", os.environ["TRITON_CACHE_DIR"])],
    "shm": shutil.disk_usage("/dev/shm").total > 2**29, "odd": os.environ["ODD"], "secret": os.environ.get("SECRET"),
    "nccl": [name for name in os.environ if name.startswith("NCCL_")], "starts": os.environ["STARTS"],
}, open("seen.json", "w"))
"""
    base = desk.env("base.yml", variables={"ODD": "$(id) 'a'\n\"b\"", "BASH_ENV": "./bashrc"})
    desk.write("bashrc", "echo banner; export STARTS=x$STARTS")
    options = ["--command", f"python {desk.write('look.py', script)}", "--rounds", 2, "--mount", f"{data}:/data"]
    options.append("--writable=.")
    run = desk.run("matrix", base, "--vary", "variable:A=1", *options, *IN_DOCKER, *HOST_PYTHON)
    assert run.code == 0, run.err
    assert json.loads((desk.folder / "seen.json").read_text()) == {
        "uid": os.getuid(),
        "network": ["lo"],
        "data": "content",
        "writable": [True, False, True],
        "shm": True,
        "odd": "$(id) 'a'\n\"b\"",
        "secret": None,
        "nccl": ["NCCL_ALGO"],
        "starts": "x",
    }


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("open('/data/set')", "add data with --mount"),
        (
            "import os; print('last words', flush=True); os.kill(os.getpid(), 11)",
            "signal 11 (Segmentation fault)\n    last words",
        ),
        ("def step(_): time.sleep(99)", "did not finish within 3 s"),
    ],
)
def test_a_failure_in_a_container_is_explained(desk, client, source, message):
    run = desk.run(*engines(desk, f"def step(_): pass\n{source}"), *IN_DOCKER, *HOST_PYTHON, "--timeout", 3)
    assert run.code == 1 and message in run.err


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_behind(desk, client, ending, monkeypatch):
    """One process is stopped at the time, and the other is in the middle of a step."""
    monkeypatch.setenv("TMPDIR", str(scratch := desk.folder / "scratch"))
    scratch.mkdir()
    source = f"{ENGINE}\nif engine.VERSION == '2.0': open('stuck', 'w'); time.sleep(600)"
    process = desk.start(
        *engines(desk, source), "--writable=.", *IN_DOCKER, *HOST_PYTHON, *["--bake"] * (ending == signal.SIGINT)
    )
    wait_until((desk.folder / "stuck").exists)
    assert len(client.containers.list()) == 2
    process.send_signal(ending)
    process.communicate()
    if ending == signal.SIGKILL:
        wait_until(lambda: not client.api.containers(all=True))
    else:
        assert process.returncode == 130 and not list(scratch.iterdir())


def test_auto_takes_docker_unless_a_container_would_lack_something(desk, default_image):
    def auto(gpus, *packages, **variables):
        runtime = open_runtime(RuntimeChoice("auto"), [lock(*packages)], gpus, [], variables, desk.cache, Progress())
        runtime.close()
        return runtime.description

    assert auto([], conda("pytorch", "1.13.1")) == f"docker (on {DEFAULT_BASE_IMAGE})"
    assert auto([], LD_LIBRARY_PATH="/none:/usr/lib").endswith("names /usr/lib, which is not mounted)")
    assert auto(["GPU-none"]).startswith("local (not Docker: it cannot give a container the GPU")
    assert auto(["GPU-ignored"]).endswith("the daemon ignores the request, as Podman does)")
    assert "torch.compile needs a compiler" in auto([], conda("pytorch", "2.5.1"))


@pytest.mark.parametrize(("name", "runtime"), [("unet3d", "docker"), ("compiled", "local")])
def test_auto_takes_docker_for_a_built_in_benchmark_that_compiles_nothing(desk, default_image, name, runtime):
    conditions = Conditions(Benchmark.named(name), choose_device("cpu"), runtime=RuntimeChoice("auto"))
    with closing(Executor.open([lock(conda("pytorch", "2.5.1"))], conditions, desk.cache, Progress())) as executor:
        assert executor.runtime.name == runtime


@pytest.mark.parametrize("site", [""], indirect=True)
def test_any_changes_are_a_containers_own(site, client):
    site.home = site.folder / "home"  # a container does not see the user's
    options = [*IN_DOCKER, *HOST_PYTHON, "--env", f"HOME={site.home}"]
    assert "an overlay, mounted by Docker" in assert_each_process_had_its_own_files(site, *options).err
    assert not client.volumes.list()


@pytest.mark.parametrize("site", [""], indirect=True)
def test_kill_9_leaves_a_containers_files_as_they_were(site, client):
    assert_kill_9_leaves_the_files(site, *IN_DOCKER, *HOST_PYTHON)
    wait_until(lambda: not client.api.containers(all=True))


def test_a_container_gets_the_gpu_by_number_or_the_run_ends(cuda_desk, client, gpu, driver):
    source = "assert os.environ['CUDA_VISIBLE_DEVICES'] == '0,1'\ndef step(_): convolve(0.02, device=1)"
    arguments = ["profile", files(cuda_desk)[0], *bench(cuda_desk, source), *IN_DOCKER, *HOST_PYTHON]
    run = cuda_desk.run(*arguments)
    assert run.code == 1 and "the daemon ignores the request" in run.err
    arguments += [
        "--mount",
        f"{cuda_desk.write('node', '')}:/dev/nvidiactl",
        "--mount",
        f"{os.environ['FAKE_GPU_DIR']}:rw",
    ]
    run = cuda_desk.run(*arguments, "--mount", driver, "--env", "LD_LIBRARY_PATH")
    assert run.code == 0 and run.json["step"] == pytest.approx(0.02), run.err
    bench(cuda_desk, FALLS_BACK)
    assert "the NVIDIA driver's library does not load there" in cuda_desk.run(*arguments).err


@pytest.mark.parametrize("refused", ["", "ulimits", "cap_add"])
def test_a_container_with_a_gpu_gets_what_nccl_needs_if_the_daemon_can_give_it(desk, client, monkeypatch, refused):
    """A rootless daemon refuses the limit. So may the tests' own, which is therefore never asked for it."""
    create, asked = docker.models.containers.ContainerCollection.create, []

    def choosy(self, image, **options):
        asked.append(options)
        if refused in options:
            raise docker.errors.APIError("operation not permitted")
        return create(self, image, **{**options, "ulimits": None})

    monkeypatch.setattr(docker.models.containers.ContainerCollection, "create", choosy)
    node = Mount.parse(f"{desk.folder / desk.write('node', '')}:/dev/nvidiactl")
    choice = RuntimeChoice("docker", BASE_IMAGE, (node,))
    with closing(DockerRuntime(choice, ["GPU-ignored"], [], desk.cache, Progress())) as runtime:
        has_sys_nice = "(( 0x$(sed -n 's/^CapBnd:\\s*//p' /proc/self/status) >> 23 & 1 ))"
        assert runtime._succeeds(["bash", "-c", has_sys_nice], runtime._options()) == (refused != "cap_add")
        assert runtime.inherited.get("NCCL_CUMEM_HOST_ENABLE") == ("0" if refused == "cap_add" else None)
    unlimited = [{"Name": "memlock", "Soft": -1, "Hard": -1}]
    assert asked[-1].get("ulimits") == (None if refused == "ulimits" else unlimited)


@pytest.mark.exhaustive
def test_torch_compile_is_bisected_by_default_beside_a_daemon(online, default_image):
    """Timed by hand under this release, the compiled step takes three times as long as the eager one."""
    for name, version, variables in (("old.yml", "1.16", {"TORCHDYNAMO_DISABLE": "1"}), ("new.yml", "1.17", {})):
        specs = ["python=3.10", "numpy=1.26", "pytorch=2.5.1=cpu_mkl*", "setuptools", f"six={version}"]
        online.write(name, json.dumps({"channels": ["conda-forge"], "dependencies": specs, "variables": variables}))
    run = online.run("old.yml", "new.yml", "--bench", "compiled", "--threshold", 1.3, "--watch", 10)
    print(run.out)
    assert run.named == [["TORCHDYNAMO_DISABLE"]] and "local (not Docker: torch.compile needs a compiler" in run.err


@pytest.mark.exhaustive
def test_an_exported_dockerfile_builds_and_runs_unet3d(online, client):
    assert online.run("export", ROOT / "envs" / "new.yml", "--base-image", BASE_IMAGE, "--to", "context").code == 0
    image, _ = client.images.build(path=str(online.folder / "context"), network_mode="host", rm=True, forcerm=True)
    try:
        command = ["bench", "unet3d", "--seconds", "1"]
        result = json.loads(client.containers.run(image.id, command, remove=True, network_mode="none", user="1234"))
    finally:
        client.images.remove(image.id)
        client.images.prune()
    assert result["torch"].startswith("2.5.1") and result["loss"] == pytest.approx(0.6659, rel=1e-3)


def test_an_exported_image_has_local_packages_wheels_and_variables(online, client, channel, wheels):
    odd = "$(touch /x) 'a'\nRUN \"b\" \\"
    pip = {"pip": ["--no-index", f"--find-links {wheels}", "spark==1.0"]}
    specs = ["conda-forge::python=3.10", "engine=1.3", "tuning=1.0", "defaults-file", pip]
    document = {"channels": ["conda-forge", channel.url], "dependencies": specs, "variables": {"ODD": odd}}
    online.write("env.yml", json.dumps(document))
    run = online.run("export", "env.yml", "--format", "image", "--base-image", BASE_IMAGE, "--to", "exported:1")
    assert run.code == 0, run.err
    names = ("WORKERS", "FROM_PACKAGE", "ODD")
    code = f"import os, engine, spark; print([engine.COST, spark.COST, *map(os.getenv, {names})])"
    printed = client.containers.run("exported:1", ["python", "-c", code], remove=True, network_mode="none")
    client.images.remove("exported:1")
    assert printed.decode().splitlines()[-1] == repr([0.03, 0.01, "4", "yes", odd])


@pytest.mark.exhaustive
def test_a_daemon_that_goes_away_is_held_against_no_environment(desk, monkeypatch):
    arguments = [*engines(desk, HOLD + ENGINE), "--writable=.", *IN_DOCKER, *HOST_PYTHON]
    desk.write("hold", "")
    with private_daemon() as doomed:
        monkeypatch.setenv("DOCKER_HOST", doomed)
        process = desk.start(*arguments)
        wait_until((desk.folder / "held").exists)
    err = process.communicate()[1]
    assert process.returncode == 1 and "Docker could not" in err and "Traceback" not in err, err
    assert '"broken"' not in next(desk.folder.glob("envbisect-out/journals/*")).read_text()
