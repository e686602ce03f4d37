"""Whole runs on the kinds of machine that users have. The cards are fake_driver.c's."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from envbisect.measure.device import Gpu
from envbisect.measure.gpu_memory import groups_that_fit
from envbisect.measure.workload import Benchmark
from envbisect.runtimes.docker.runtime import visible_within
from envbisect.runtimes.host import inherited_variables
from envbisect.runtimes.nccl_plugins import without_plugins
from tests.support.cuda_pairs import FALLS_BACK, TORCH, bench, files
from tests.support.measuring import measure

slow = pytest.mark.slow

THREE_TIMES = "def step(_): convolve(0.03 if IS_NEW else 0.01)"


def matrix(desk, source, *options, **variables):
    old, _ = files(desk, **variables)
    return desk.run("matrix", old, "--vary", "plots=1.0,2.0", *bench(desk, source), "--rounds", 2, *options)


def ratio(run):
    assert run.code == 0, run.err
    return run.json["cells"][1]["ratio"]["ratio"]


def samples(desk):
    lines = (line for file in desk.folder.glob("envbisect-out/journals/*") for line in file.read_text().splitlines())
    return [sample for line in lines for sample in json.loads(line).get("samples", [])]


MACHINES = {
    "workstation": {"busy_percent": 35, "display": 1, "drawing_pid": 7, "pid": 7, "lingers": 1},
    "mig": {"mig": 1, "megabytes": 10_000},
    "container": {"hides_processes": 1, "lingers": 1},
}


@slow
@pytest.mark.parametrize("machine", MACHINES)
def test_names_the_culprit_on(cuda_desk, gpu, monkeypatch, machine):
    gpu(**MACHINES[machine])
    if machine == "mig":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-b0b0b0b0-b0b0-b0b0-b0b0-b0b0b0b0b0b0")
    run = cuda_desk.run(*files(cuda_desk), *bench(cuda_desk, THREE_TIMES))
    assert run.code == 0 and run.named == [["plots"]] and "isturbed" not in run.err + run.out, run.err + run.out
    assert run.json["slowdown"]["ratio"] == pytest.approx(3) and run.json["device"] == "cuda:0 (Card 0)"


@pytest.mark.parametrize(
    ("machine", "job"),
    [
        ("workstation", {"pid": 99}),
        ("workstation", {"pid": 99, "job_percent": 20}),
        ("workstation", {"pid": 99, "job_percent": 0, "busy_percent": 80}),
        ("mig", {"pid": 99}),
        ("container", {"busy_percent": 35}),
    ],
)
def test_another_job_is_refused_on(cuda_desk, gpu, machine, job):
    gpu(**MACHINES[machine] | job)
    run = cuda_desk.run(*files(cuda_desk), *bench(cuda_desk, THREE_TIMES))
    assert run.code == 1 and "is busy with another job" in run.err and "--skip-gpu-check busy" in run.err


@pytest.mark.parametrize("percent", [0, 2])
def test_an_idle_notebook_on_a_desktop_is_no_job(cuda_desk, gpu, percent):
    gpu(**MACHINES["workstation"] | {"pid": 99, "job_percent": percent})
    run = cuda_desk.run("profile", files(cuda_desk)[0], *bench(cuda_desk, THREE_TIMES))
    assert run.code == 0 and "isturbed" not in run.err, run.err


@slow
@pytest.mark.parametrize("hides_ours_too", [0, 1])
def test_a_job_that_arrives_is_noticed_although_it_is_not_listed(cuda_desk, gpu, hides_ours_too):
    gpu(hides_processes=hides_ours_too)
    arrives = "open(os.environ['FAKE_GPU_DIR'] + '/busy_percent', 'w').write('90')\n"
    process = cuda_desk.start(*files(cuda_desk), *bench(cuda_desk, arrives + THREE_TIMES))
    assert any("Disturbed by another process on the GPU" in line for line in process.stderr)


@slow
@pytest.mark.parametrize("benchmark", [False, True])
def test_no_process_is_robbed_of_its_workspace(cuda_desk, gpu, benchmark):
    """Each takes 14 of the 24 GB. Beside the other, one would be three times slower, and would not fail."""
    run = matrix(cuda_desk, f"allocate(5000)\ndef step(_): convolve(0.01, 9000, benchmark={benchmark})")
    assert ratio(run) == pytest.approx(1) and "do not fit in memory together" in run.err
    assert all(sample["metrics"]["step"] == pytest.approx(0.01) for sample in samples(cuda_desk))


@slow
def test_a_block_holds_only_as_many_as_fit(cuda_desk, gpu):
    """Two fit, and the four or more of a confirmation do not."""
    source = "def step(_): convolve(0.03 if IS_NEW else 0.01, 9000, benchmark=True)"
    run = cuda_desk.run(*files(cuda_desk), *bench(cuda_desk, source))
    assert run.named == [["plots"]] and "one after the other" not in run.err
    taken = samples(cuda_desk)
    assert {round(sample["metrics"]["step"], 4) for sample in taken} == {0.01, 0.03}
    assert max(sum(other["block"] == sample["block"] for other in taken) for sample in taken) > 2


@slow
def test_samples_that_show_pressure_are_refused(cuda_desk, gpu):
    """The large shape comes only after the steps by which a process is sized."""
    source = """
        def setup(): return iter(range(10**9))
        def step(number): convolve(0.01, 15_000 * (next(number) > 60))
        """
    run = matrix(cuda_desk, source)
    assert "do not fit in memory together" in run.err and ratio(run) == pytest.approx(1)
    assert not any(sample["facts"].get("short_of_memory") for sample in samples(cuda_desk))


@slow
def test_running_short_even_alone_rules_out_an_all_clear(cuda_desk, gpu):
    """Old lacks its workspace, and so is as slow as new."""
    source = "def step(_): convolve(0.03) if IS_NEW else convolve(0.01, 30_000)"
    run = cuda_desk.run(*files(cuda_desk), *bench(cuda_desk, source))
    assert run.code == 4 and "old.yml ran short of GPU memory even alone" in run.out


@slow
def test_a_step_that_times_out_only_beside_another_is_not_slow(cuda_desk, gpu):
    source = """
        import fcntl
        held = open(__file__)
        def step(_):
            convolve(0.01)
            fcntl.flock(held, fcntl.LOCK_EX)
        """
    assert ratio(matrix(cuda_desk, source, "--timeout", 3)) == pytest.approx(1)


def test_groups():
    assert groups_that_fit([4, 4, 4, 4, 1], 10) == [[0, 1], [2, 3, 4]]
    assert groups_that_fit([6, 1, 4], 10) is None and groups_that_fit([20], 10) == [[0]]


ONE_AT_A_TIME = """
import os, socket, engine
held = socket.socket(socket.AF_UNIX)
held.bind("\\0" + os.getcwd()[-90:])
def step(_): spend(engine.COST)
"""


def test_what_fails_only_beside_others_is_no_crash_whatever_it_says(desk):
    run = desk.run(
        desk.env("old.yml", "engine=1.0"), desk.env("new.yml", "engine=1.2"), "--bench", desk.bench(ONE_AT_A_TIME)
    )
    assert run.code == 3 and "failed only beside others, so each then ran alone: OSError" in run.out, run.out


def test_one_that_fails_alone_too_does_not_end_the_turns(desk):
    source = "import engine\nassert engine.VERSION != '1.1', 'CUDA out of memory'\ndef step(_): spend(engine.COST)"
    run = desk.run(
        "matrix", desk.env("base.yml", "engine"), "--vary", "engine=1.0,1.1,1.3", "--bench", desk.bench(source)
    )
    assert run.code == 0 and "one after the other" not in run.err
    assert all(sample["fits"] for sample in samples(desk))


@slow
@pytest.mark.parametrize("command", ["bisect", "matrix", "profile"])
def test_a_cuda_build_that_ends_up_on_the_cpu_is_an_error_with_its_reason(cuda_desk, gpu, command):
    old, new = files(cuda_desk, CUDA_VISIBLE_DEVICES="")
    inputs = {"bisect": [old, new], "matrix": [old, "--vary", "plots=1.0,2.0"]}
    run = cuda_desk.run(command, *inputs.get(command, [old]), *bench(cuda_desk, FALLS_BACK))
    assert run.code == 1 and ("CUDA_ERROR_NO_DEVICE, with CUDA_VISIBLE_DEVICES=''" in run.err), run.err
    assert "--device cpu" in run.err


def test_a_check_of_another_library_that_falls_back_does_not_pass(cuda_desk, gpu):
    source = """
        import ctypes, glob, mmap, sys
        with open(*glob.glob(sys.prefix + "/lib/libcudart*")) as file:
            runtime = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        def step(_): spend(1)
        """
    old, new = (cuda_desk.env(f"{version}.yml", f"cuda-cudart={version}") for version in ("12.0", "12.6"))
    run = cuda_desk.run("check", new, "--baseline", old, "--bench", cuda_desk.bench(source))
    assert run.code == 1 and "it ran on the CPU, although a GPU is on offer" in run.err, run.err


def test_a_workload_that_leaves_the_gpu_unused_is_told_so(cuda_desk, gpu):
    arguments = ["profile", files(cuda_desk, UNUSED="1")[0], *bench(cuda_desk, FALLS_BACK)]
    assert "the GPU works there, but the workload left it unused" in cuda_desk.run(*arguments).err
    assert cuda_desk.run(*arguments, "--skip-gpu-check", "device").code == 0


@pytest.mark.slow
def test_a_command_on_the_cpu_is_an_error_too(cuda_desk, gpu):
    cuda_desk.write("train.py", "import torch, time; time.sleep(0.5)")
    run = cuda_desk.run(*files(cuda_desk), "--command", "python train.py")
    assert run.code == 1 and "it ran on the CPU, although a GPU is on offer" in run.err


@slow
def test_a_fall_back_that_times_out_is_not_slow(cuda_desk, gpu):
    source = "def step(_): time.sleep(60) if IS_NEW else convolve(0.01)"
    run = cuda_desk.run(*files(cuda_desk), *bench(cuda_desk, source), "--timeout", 3)
    assert run.code == 1 and "within 3 s, and it was on the CPU" in run.err


def test_a_driver_that_does_not_start_is_named(cuda_desk, gpu):
    gpu(init_error=803)
    for options in ([], ["--device", "cuda"]):
        run = cuda_desk.run(*files(cuda_desk), *bench(cuda_desk, FALLS_BACK), *options)
        assert run.code == 1 and "cuInit gives CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in run.err
    assert "does not start (cuInit gives CUDA_ERROR_SYSTEM" in cuda_desk.run("doctor", "--gpu").err


def test_a_library_path_of_the_users_does_not_hide_the_driver(cuda_desk, gpu):
    old, _ = files(cuda_desk, LD_LIBRARY_PATH="/none")
    assert cuda_desk.run("profile", old, *bench(cuda_desk, FALLS_BACK)).json["step"] == pytest.approx(0.01)


ON_THE_SECOND = "def step(_): convolve(0.03 if IS_NEW else 0.01, device=1)"


@slow
def test_the_gpu_that_is_used_is_the_one_waited_for_and_watched(cuda_desk, gpu):
    gpu(0, busy_percent=90, pid=99, reasons=0x40)
    gpu(1, celsius=77)
    run = matrix(cuda_desk, ON_THE_SECOND)
    assert ratio(run) == pytest.approx(3) and "isturbed" not in run.err
    assert {tuple(sample["facts"]["gpu_state"]["celsius"]) for sample in samples(cuda_desk)} == {(77, 77)}
    assert len(list(cuda_desk.cache.root.glob("mutexes/device-*GPU-*"))) == 2


@slow
def test_a_busy_second_gpu_is_refused_once_it_is_used(cuda_desk, gpu):
    gpu(1, busy_percent=90, pid=99)
    assert "cuda:1 (Card 1) is busy with another job (90% load, process 99)" in matrix(cuda_desk, ON_THE_SECOND).err


def test_another_library_beside_an_idle_torch_is_on_the_gpu(cuda_desk, gpu):
    source = "from fake_cuda import convolve\nimport torch\ndef step(_): convolve(0.02)"
    run = cuda_desk.run("profile", files(cuda_desk)[0], "--bench", cuda_desk.bench(source), "--device", "cuda")
    assert run.code == 0 and run.json["step"] == pytest.approx(0.02), run.err


@slow
def test_the_device_memory_of_a_command(cuda_desk, gpu):
    cuda_desk.write("train.py", TORCH + "allocate(4600 if IS_NEW else 600); time.sleep(0.4)")
    options = ["--command", "python train.py", "--metric", "device-memory", "--rounds", 2]
    neighbour = (
        "from fake_cuda import *\nwhile True: allocate(3000, 1); time.sleep(0.1); allocate(-3000, 1); time.sleep(0.1)"
    )
    with subprocess.Popen([sys.executable, "-c", neighbour], cwd=cuda_desk.folder) as process:
        try:
            run = cuda_desk.run("matrix", files(cuda_desk)[0], "--vary", "plots=1.0,2.0", *options)
            assert process.poll() is None
        finally:
            process.kill()
    assert ratio(run) == pytest.approx(5)


@slow
def test_kernels_that_the_driver_compiles_are_shared_and_are_no_slowdown(cuda_desk, gpu):
    source = """
        kernels = os.environ["CUDA_CACHE_PATH"] + "/" + os.path.basename(os.getcwd())
        def step(_):
            if IS_NEW and not os.path.exists(kernels):
                open(kernels, "w").write("compiled")
                time.sleep(60)
            convolve(0.01)
        """
    run = cuda_desk.run(*files(cuda_desk), *bench(cuda_desk, source), "--timeout", 4)
    assert run.code == 3 and run.err.count("Disturbed by the driver's compiling of kernels") == 1, run.err


def test_the_first_step_compiles_in_every_process(desk):
    source = """
        import os, engine
        cached = os.environ["TORCHINDUCTOR_CACHE_DIR"] + "/graph"
        def step(_):
            spend(0.1 if os.path.exists(cached) else 1000 * engine.COST)
            open(cached, "w")
        """
    pair = desk.env("old.yml", "engine=1.2"), desk.env("new.yml", "engine=1.3")
    run = desk.run(*pair, "--bench", desk.bench(source), "--metric", "first-step")
    assert run.named == [["engine"]] and not list(desk.cache.root.glob("jit/*/tmp*"))


@slow
def test_the_environment_of_an_earlier_baseline_is_timed_again(desk):
    arguments = ["check", desk.env("env.yml", "left=2.0"), "--bench", desk.bench("def step(_): spend(1)")]
    assert desk.run("check", desk.env("old.yml", "left=1.0"), *arguments[2:], "--save-baseline", "saved.json").code == 0
    saved = json.loads((desk.folder / "saved.json").read_text()) | {"envbisect_baseline": 1}
    saved["times"]["bench"] |= {"values": [0.1] * 12, "protocol": None}
    run = desk.run(*arguments, "--baseline", desk.write("saved.json", json.dumps(saved)))
    assert run.code == 0 and run.json["benchmarks"][0]["baseline"] == pytest.approx(1), run.out
    gone = json.dumps(saved).replace("left-1.0", "left-0.9").replace('"old.yml"', '"gone.yml"')
    run = desk.run(*arguments, "--baseline", desk.write("saved.json", re.sub('"sha256": "...', '"sha256": "000', gone)))
    assert run.code == 4 and "its environment cannot be had any more" in " ".join(run.out.split()), run.out + run.err


@pytest.mark.parametrize(
    ("count", "listed", "within"),
    [(1, "GPU-c", "0"), (2, "", "0,1"), (3, "10,2,5", "2,0,1"), (2, "GPU-0,GPU-1", "GPU-0,GPU-1")],
)
def test_a_container_sees_the_gpus_in_the_users_order(count, listed, within):
    assert visible_within([f"GPU-{number}" for number in range(count)], listed) == within


def test_the_fabrics_variables_are_inherited(cache):
    wanted = {"NCCL_IB_HCA": "mlx5", "FI_PROVIDER": "efa", "UCX_TLS": "rc", "CUDA_MPS_PIPE_DIRECTORY": "/run/mps"}
    assert inherited_variables(cache, {**wanted, "NCCL_ROOT": "/opt/nccl"}) == wanted


def library(file, *needs):
    file.parent.mkdir(parents=True, exist_ok=True)
    options = ["-shared", f"-Wl,-soname,{file.name},--no-as-needed,-rpath,$ORIGIN/../own"]
    subprocess.run(["cc", *options, "-o", file, *needs, "-lm", "-xc", os.devnull], check=True)
    return file


@pytest.mark.usefixtures("driver")  # for its compiler
@pytest.mark.parametrize(
    ("file", "named"),
    [("libnccl-net.so", ""), ("libnccl-net-ofi.so", "ofi"), ("libsite.so", "libsite.so"), ("libsite.so", "{}")],
)
def test_a_sites_network_plugin_loads_and_shadows_nothing(desk, tmp_path_factory, monkeypatch, file, named):
    site = tmp_path_factory.mktemp("site")
    stack = [library(site / "cuda" / name) for name in ("libcudart.so.12", "libcudnn.so.9", "libnccl.so.2")]
    fabric = library(site / "fabric/libfabric.so.1", library(site / "fabric/libcurl.so.99"))
    plugin = library(site / "plugin" / file, fabric, library(site / "own/libhwloc.so.99"), *stack)
    library(site / "fabric/libunrelated.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{site}/plugin:{site}/cuda:{site}/fabric")
    monkeypatch.setenv("NCCL_NET", "AWS Libfabric")
    monkeypatch.setenv("NCCL_NET_PLUGIN", named.format(plugin))
    own = [str(library(desk.folder / "lib" / other.name)) for other in stack]
    source = f"""
        import ctypes, os
        assert os.environ["NCCL_NET"] == "AWS Libfabric"
        loaded = [ctypes.CDLL(file) for file in {own} + [{str(plugin) if named == "{}" else file!r}]]
        linked = {{name for name in os.listdir(os.environ["LD_LIBRARY_PATH"]) if name.startswith("lib")}}
        assert linked - {{{file!r}}} == {{"libfabric.so.1", "libcurl.so.99", "libhwloc.so.99"}}, linked
        def step(_): spend(1)
        """
    assert measure(desk, source).problem == ""


def test_another_environments_plugin_is_not_the_sites(cache, tmp_path):
    for name in ("pyvenv.cfg", "libnccl-net.so"):
        (tmp_path / name).touch()
    assert inherited_variables(cache, {"LD_LIBRARY_PATH": str(tmp_path)}) == {}


def test_a_container_is_told_of_no_plugin():
    harmless = {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none", "NCCL_NET_GDR_LEVEL": "PHB"}
    assert without_plugins(harmless) == harmless
    assert without_plugins({"NCCL_NET": "OFI", "NCCL_NET_PLUGIN": "ofi", "NCCL_TUNER_PLUGIN": "/opt/tuner.so"}) == {}


@pytest.mark.parametrize(
    ("capability", "gigabytes", "given", "fitted"),
    [
        ((9, 0), 85, {}, {}),
        ((8, 6), 25, {}, {"batch": "1", "tokens": "8192"}),
        ((7, 5), 15.6, {}, {"precision": "float16", "batch": "1", "tokens": "8192"}),
        ((7, 0), 17, {"tokens": "512"}, {"precision": "float16"}),
    ],
)
def test_transformer_suits_the_card(capability, gigabytes, given, fitted):
    card, benchmark = Gpu("", "", capability, (12, 0), int(gigabytes * 1e9)), Benchmark.named("transformer", given)
    assert benchmark.suited_to(card).fitted == fitted


def test_what_was_chosen_for_the_gpu_does_not_apply_on_the_cpu(desk):
    file = desk.folder / desk.bench("def setup(batch=4): return batch\ndef step(batch): spend(1); return batch")
    assert measure(desk, replace(Benchmark.named(str(file)), fitted={"batch": "1"})).seen.loss == 4


def test_doctor_says_plainly_that_there_is_no_gpu(desk, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = desk.run("doctor", "--gpu")
    assert run.code == 1 and "There is no GPU to test" in run.err
    assert desk.run("doctor", "--gpu", "--python", "absent").code == 2
