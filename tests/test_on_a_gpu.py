"""`pytest -m gpu`: needs a GPU and an interpreter with a CUDA wheel of torch, and neither network nor Docker.

ENVBISECT_TEST_PYTHON names that interpreter, if it is not this one or the python3 on PATH. ENVBISECT_TEST_CUDNN names
the folder of another cuDNN. Each test also runs on a CPU, with conda-forge's torch, as far as it can without timing a
GPU.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from envbisect.commands.self_test import OVERLAPS
from envbisect.measure.device import visible_gpus
from envbisect.measure.workload import Benchmark
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix
from tests.support.desk import Desk, write_tree
from tests.support.measuring import run_benchmark
from tests.support.paths import ROOT

ABOUT = """
import json, os, torch
print(json.dumps([os.path.dirname(torch.__path__[0]), torch.version.cuda, torch.backends.cudnn.version()]))
"""
IN_WHEEL = "nvidia/cudnn/lib"


@dataclass
class Rig:
    desk: Desk
    device: str
    python: Path
    cudnns: list[tuple[Path, str]]  # the wheel's folder and version, then the other one's if there is one

    def file(self, name, **folders):
        document = {"envbisect": {"interpreter": str(self.python), "folders": folders}}
        return self.desk.write(name, json.dumps({**document, "variables": {"RUN_NAME": name, "LOG_LEVEL": name[0]}}))


def on_the_gpu(desk):
    if not visible_gpus()[0]:
        pytest.skip("needs a GPU")
    for python in filter(None, (os.environ.get("ENVBISECT_TEST_PYTHON"), sys.executable, shutil.which("python3"))):
        done = subprocess.run([python, "-c", ABOUT], capture_output=True, text=True)
        site, cuda, number = json.loads(done.stdout or "[null, null, null]")
        if cuda:
            system = Path(os.environ.get("ENVBISECT_TEST_CUDNN", "/usr/lib/x86_64-linux-gnu"))
            others = [(system, re.sub(r".*\.so\.", "", file.name)) for file in system.glob("libcudnn.so.9.*.*")]
            own = (Path(site, IN_WHEEL), f"{number // 10000}.{number // 100 % 100}.{number % 100}")
            return Rig(desk, "cuda", Path(python), [own, *others[:1]])
    pytest.skip("needs a Python with a CUDA build of torch: set ENVBISECT_TEST_PYTHON")


def on_the_cpu(desk):
    python = build_prefix(desk.locks(ROOT / "envs" / "base.yml")[0], Cache.default()).python
    cudnns = [(write_tree(desk.folder / v, {f"libcudnn.so.{v}": v}), v) for v in ("9.19.0", "9.14.0")]
    return Rig(desk, "cpu", python, cudnns)


GPU = pytest.param(on_the_gpu, marks=pytest.mark.gpu)
ONLY_EXHAUSTIVE_ON_A_CPU = pytest.mark.parametrize(
    "rig", [GPU, pytest.param(on_the_cpu, marks=[pytest.mark.network, pytest.mark.exhaustive])], indirect=True
)


@pytest.fixture(params=[GPU, pytest.param(on_the_cpu, marks=pytest.mark.network)])
def rig(request, tmp_path, monkeypatch):
    rig = request.param(Desk(tmp_path, None, None, Cache.default()))
    rig.desk.cache = Cache(tmp_path / "cache")
    monkeypatch.setenv("ENVBISECT_CACHE", str(rig.desk.cache.root))
    return rig


@ONLY_EXHAUSTIVE_ON_A_CPU
def test_the_self_test(rig):
    run = rig.desk.run("doctor", "--gpu", "--python", rig.python, "--device", rig.device)
    print(run.out)
    states = {item["name"]: item["state"] for item in run.json["items"]}
    assert run.code == 0 and [states[name] for name in ("equal", "planted", "turns")] == ["ok"] * 3, run.out + run.err
    assert states["wait"] == states["hidden"] == ("ok" if rig.device == "cuda" else "absent"), run.out


@pytest.mark.parametrize("rig", [GPU], indirect=True)
@pytest.mark.parametrize(("case", "least", "most"), [("wait", 1.3, 2), ("hidden", 0.95, 1.05)])
def test_a_script_gets_the_verdict_of_a_plain_loop(rig, case, least, most):
    files = [
        rig.desk.write(name, json.dumps({"envbisect": {"interpreter": str(rig.python)}, "variables": variables}))
        for name, variables in zip(("old.yml", "new.yml"), OVERLAPS[case], strict=True)
    ]
    script = shutil.copy(Benchmark.for_overlap().file, rig.desk.folder / "train.py")
    run = rig.desk.run(*files, "--script", script, "--watch", 4, "--threshold", 1.15)
    print(run.out)
    assert run.code == (0 if case == "wait" else 3) and least < run.json["slowdown"]["ratio"] < most, run.err


@ONLY_EXHAUSTIVE_ON_A_CPU
def test_a_profile_has_kernels_or_operators_with_their_lines(rig):
    run = rig.desk.run("profile", rig.file("env.yml"), "--bench", "resnet50", "--device", rig.device)
    assert run.code == 0 and not run.json["warnings"], run.err
    assert any(
        row["line"].startswith("resnet50.py") for row in run.json["kernels" if rig.device == "cuda" else "operators"]
    )


@pytest.mark.parametrize("name", ["unet3d", "transformer"])
def test_a_benchmark_runs_and_fits_8_gb(rig, name):
    sample = run_benchmark(rig.desk, rig.file("env.yml"), name, rig.device)
    assert sample.seen.device == rig.device and sample.seen.stack["pytorch"] and sample.seen.loss > 0
    if rig.device == "cuda":
        assert sample.metrics["device-memory"] < 7e9 and sample.seen.gpu_state["sm_mhz"]
        assert [copy["version"] for copy in sample.seen.stack["cudnn"]] == [rig.cudnns[0][1]]


@ONLY_EXHAUSTIVE_ON_A_CPU
def test_attention_is_slower_with_the_older_cudnn(rig):
    """Measured by hand on an H100 under torch 2.11: 1.53x, with 9.14 for 9.19."""
    if [version[:4] for _, version in rig.cudnns] != ["9.19", "9.14"]:
        pytest.skip("needs a torch with cuDNN 9.19, and 9.14 in ENVBISECT_TEST_CUDNN")
    files = []
    for name, (folder, version) in zip(("old", "new"), rig.cudnns, strict=True):
        tools = write_tree(rig.desk.folder / name, {"plots/__init__.py": f"SIDE = {name!r}", "logs.py": ""})
        files.append(
            rig.file(
                f"{name}.yml",
                cudnn={"version": version, "files": f"{folder}/libcudnn*", "into": IN_WHEEL},
                plots={"version": name, "files": f"{tools}/plots"},
                logs={"version": name, "files": f"{tools}/logs.py"},
            )
        )
    # On a CPU nothing loads cuDNN, so the run ends once both sides have been timed.
    terms = ["--threshold", "1.2" if rig.device == "cuda" else "20", "--budget", "8m"]
    run = rig.desk.run(*files, "--bench", "transformer", "--param", "mlp=0", "--device", rig.device, *terms)
    print(run.out)
    assert "5 changes in 5 groups" in run.out, run.err
    for side, (folder, _) in zip(("old", "new"), rig.cudnns, strict=True):
        installed = build_prefix(rig.desk.locks(f"{side}.yml")[0], rig.desk.cache).path.glob(
            f"lib/*/*/{IN_WHEEL}/libcudnn*"
        )
        sizes = ({file.name: file.stat().st_size for file in files} for files in (installed, folder.glob("libcudnn*")))
        assert next(sizes) == next(sizes)
    if rig.device == "cpu":
        assert run.code == 3
    else:
        assert run.named == [["cudnn"]] and "cuDNN 9.19.0 -> 9.14.0" in run.out and "makers do not support" in run.out
        assert "move together" not in run.out
