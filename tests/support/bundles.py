"""Runs a bisection's reproduction bundle."""

import os
import shutil
import subprocess

import pytest

needs_micromamba = pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")


def reproduce(folder, *arguments):
    """From an empty cache, and from another place than the one it was written to."""
    moved = shutil.copytree(folder / "envbisect-out" / "reproduce", folder / "else where")
    cache = {"MAMBA_ROOT_PREFIX": str(folder / "empty"), "CONDA_PKGS_DIRS": str(folder / "empty" / "pkgs")}
    done = subprocess.run(
        ["bash", moved / "run.sh", *arguments], env=os.environ | cache, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return float(done.stdout.splitlines()[-1].split()[2].removesuffix("x"))
