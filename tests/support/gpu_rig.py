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

from envbisect.measure.device import visible_gpus
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix
from tests.support.desk import Desk, write_tree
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

    def file(self, name, variables=(), **folders):
        document = {"envbisect": {"interpreter": str(self.python), "folders": folders}}
        variables = {"RUN_NAME": name, "LOG_LEVEL": name[0], **dict(variables)}
        return self.desk.write(name, json.dumps({**document, "variables": variables}))

    def with_kit(self, old, new):
        """Two files that differ in the module `kit`, and in two idle variables."""
        for version, source in (("1.0", old), ("2.0", new)):
            folder = write_tree(self.desk.folder / version, {"kit.py": source})
            yield self.file(f"kit-{version}.yml", kit={"version": version, "files": f"{folder}/kit.py"})

    def run(self, *arguments, **more):
        run = self.desk.run(*arguments, **more)
        print(run.err, run.out)
        return run

    def needs(self, module):
        if subprocess.run([self.python, "-c", f"import {module}"], capture_output=True).returncode:
            pytest.skip(f"needs {module} beside torch")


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
ONLY_ON_A_GPU = pytest.mark.parametrize("rig", [GPU], indirect=True)
ONLY_EXHAUSTIVE_ON_A_CPU = pytest.mark.parametrize(
    "rig", [GPU, pytest.param(on_the_cpu, marks=[pytest.mark.network, pytest.mark.exhaustive])], indirect=True
)
