"""--solver conda-lock: the conda part of an environment, as the real conda-lock solves it."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from envbisect import strays
from envbisect.errors import excerpt
from envbisect.inputs.read import read_input
from envbisect.inputs.spec import LockedFile
from envbisect.resolve.conda_solver import Unsolvable, host_platform
from envbisect.resolve.tools import tool
from envbisect.store.cache import Cache


def solve_with_conda_lock(
    channels: Sequence[str], specs: Sequence[str], virtual: Mapping[str, str], cache: Cache
) -> Sequence[LockedFile]:
    """`virtual` describes this machine. Left alone, conda-lock would solve for an old glibc and some CUDA."""
    platform = host_platform()
    with tempfile.TemporaryDirectory() as scratch:
        documents = {
            "environment.yml": {
                "channels": [*(url.rstrip("/") for url in channels), "nodefaults"],
                "dependencies": list(specs),
            },
            "virtual.yml": {"subdirs": {platform: {"packages": dict(virtual)}}},
            "names.yml": {},  # PyPI's names for conda's. They are not needed, and would be fetched from the web.
        }
        for name, document in documents.items():
            Path(scratch, name).write_text(yaml.safe_dump(document))
        command: list[str | Path] = [shutil.which("conda-lock") or tool("conda-lock", cache), "lock"]
        command += ["--conda", tool("micromamba", cache), "--file", "environment.yml", "--platform", platform]
        command += [
            "--virtual-package-spec",
            "virtual.yml",
            "--pypi_to_conda_lookup_file",
            f"file://{scratch}/names.yml",
        ]
        environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        environment["MAMBA_ROOT_PREFIX"] = str(cache.folder("mamba"))
        done = strays.run(command, environment, folder=scratch)
        if done.returncode:
            raise Unsolvable(excerpt(done.stderr.partition("Traceback")[0].strip() or done.stderr))
        return read_input(Path(scratch, "conda-lock.yml"), platform).locked
