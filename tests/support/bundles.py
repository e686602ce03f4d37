"""Runs a bisection's reproduction bundle."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.channel import add_wheel

needs_micromamba = pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")


def run_bundle(bundle, *arguments, **variables):
    """From an empty cache, and from another place than the one it was written to."""
    top = Path(tempfile.mkdtemp(dir=bundle.parents[1]))
    moved = shutil.copytree(bundle, top / "else where")
    caches = {"MAMBA_ROOT_PREFIX": top / "empty", "CONDA_PKGS_DIRS": top / "empty/pkgs", "UV_CACHE_DIR": top / "uv"}
    own = {**os.environ, **caches, "UV_PYTHON_DOWNLOADS": "never", "UV_OFFLINE": "1", **variables}
    command = [shutil.which("bash"), moved / "run.sh", *arguments]
    return subprocess.run(command, env=own, capture_output=True, text=True, timeout=120)


def only_uv(folder):
    """The variables of a machine that has uv, and a Python that uv knows of."""
    (programs := folder / "only-uv").mkdir()
    (programs / "uv").symlink_to(find_uv_bin())
    return {"PATH": str(programs), "UV_PYTHON_SEARCH_PATH": os.path.dirname(os.path.realpath(sys.executable))}


def reproduce(folder, *arguments):
    done = run_bundle(folder / "envbisect-out" / "reproduce", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return float(done.stdout.splitlines()[-1].split()[2].removesuffix("x"))


def add_pytest(wheels):
    """The real one, with what it imports, as one wheel."""
    contents = {}
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"):
        file = Path(importlib.util.find_spec(name).origin)
        site, files = (
            (file.parents[1], file.parent.rglob("*.py")) if file.name == "__init__.py" else (file.parent, [file])
        )
        contents |= {
            str(own.relative_to(site)): own.read_bytes()
            for own in files
            if "/lexers/" not in str(own) or re.search("/(__init__|_mapping|python|diff).py", str(own))
        }
    add_wheel(wheels, "pytest", "1.0", contents=contents, script=True)
