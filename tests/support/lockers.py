"""Projects as each tool's users keep them, locked by the real tool from an index or a channel of this machine."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from rattler import Subdir

from tests.support.channel import MINOR, Channel, add_wheel
from tests.support.desk import write_tree
from tests.support.index import serving

MOTORS = {"1.0": 0.01, "1.2": 0.01, "1.3": 0.01, "1.4": 0.03, "2.0": 0.03}
PROJECT = f"""\
[project]  # ours
name = "mine"
version = "1"
requires-python = ">={MINOR}"
dependencies = [
    "bystander",  # stays
    "{{need}}",  # why
]
"""
FILES = {
    "uv": {"pyproject.toml": PROJECT + '\n[[tool.uv.index]]\nurl = "{url}"\ndefault = true\n'},
    "poetry": {
        "pyproject.toml": PROJECT
        + '\n[tool.poetry]\npackage-mode = false\n\n[[tool.poetry.source]]\nname = "ours"\nurl = "{url}"\n'
    },
    "pdm": {
        "pyproject.toml": PROJECT
        + '\n[tool.pdm]\ndistribution = false\n\n[[tool.pdm.source]]\nname = "pypi"\nurl = "{url}"\n'
    },
    "pipenv": {
        "Pipfile": '[[source]]\nname = "ours"\nurl = "{url}"\nverify_ssl = false\n\n'
        '[packages]\nbystander = "*"  # stays\n{name} = "{versions}"  # why\n'
    },
    "pip-compile": {"requirements.in": "--index-url {url}\nbystander  # stays\n{need}  # why\n"},
    "uv pip compile": {"requirements.in": "--index-url {url}\nbystander  # stays\n{need}  # why\n"},
    "pixi": {
        "pixi.toml": '[workspace]\nchannels = ["{url}"]\nplatforms = ["{platform}"]\n\n'
        '[dependencies]\npython = "*"\npip = "*"\nbystander = "*"  # stays\n{name} = "{versions}"  # why\n'
    },
    "conda-lock": {
        "environment.yml": "channels:\n  - {url}\n  - nodefaults\nplatforms: [{platform}]\n"
        "dependencies:\n  - python\n  - bystander  # stays\n  - {need}  # why\n"
    },
}
LOCKS = {  # the lock, and the command that writes it
    "uv": ("uv.lock", "uv lock"),
    "poetry": ("poetry.lock", "poetry lock"),
    "pdm": ("pdm.lock", "pdm lock"),
    "pipenv": ("Pipfile.lock", "pipenv lock"),
    "pip-compile": ("requirements.txt", "pip-compile --generate-hashes"),
    "uv pip compile": ("requirements.txt", "uv pip compile requirements.in --emit-index-url -o requirements.txt"),
    "pixi": ("pixi.lock", "pixi lock"),
    "conda-lock": ("conda-lock.yml", "conda-lock lock --conda micromamba -f environment.yml"),
}
CHECKS = {  # that the lock is up to date with its manifest
    "uv": "uv lock --check",
    "poetry": "poetry check --lock",
    "pdm": "pdm lock --check",
    "pipenv": "pipenv verify",
    "pixi": "pixi lock --check",
}
OF_CONDA = ("pixi", "conda-lock")


def sh(command, folder="."):
    """As the user, in whose shell no virtualenv of ours is active."""
    variables = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    done = subprocess.run(command, shell=True, cwd=folder, env=variables, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Shelf:
    """Has motor, which is slow from 1.4 on, and cart, which needs it."""

    def __init__(self, folder, url, channel=None, pythons=None):
        self.folder, self.url, self.channel, self.pythons = folder, url, channel, pythons
        for version, cost in MOTORS.items():
            self.publish("motor", version, f"COST = {cost}")
        self.publish("cart", "1.0", needs=["motor"])
        self.publish("bystander", "1.0")

    def publish(self, name, version, source="", needs=()):
        if self.channel:
            self.channel.add_module(name, version, source, depends=needs)
            self.channel.index()
        else:
            add_wheel(self.folder, name, version, source, needs)

    def lock(self, tool, name, versions=""):
        """Returns the lock's name. A bystander then has a later release, which no fix may take."""
        values = {"url": self.url, "platform": Subdir.current(), "name": name, "versions": versions or "*"}
        files = {file: text.format(need=name + versions, **values) for file, text in FILES[tool].items()}
        write_tree(Path.cwd(), files)
        sh(LOCKS[tool][1])
        self.publish("bystander", "2.0")
        return LOCKS[tool][0]

    def listing(self, file, *pins):
        """An input with these packages."""
        if self.channel:
            lines = "".join(f"  - {pin}\n" for pin in ("python", *pins))
            Path(file).write_text(f"channels: ['{self.url}']\ndependencies:\n{lines}")
        else:
            Path(file).write_text("\n".join([f"--index-url {self.url}", *pins]))
        return file


@contextmanager
def shelf_for(tool, desk, monkeypatch, folder):
    programs = [tool.split()[0], *(["micromamba"] if tool == "conda-lock" else [])]
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {missing[0]}")
    monkeypatch.chdir(desk.folder)
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.delenv(f"XDG_{name}_HOME", raising=False)
    quiet = {"PDM_CHECK_UPDATE": "false", "POETRY_VIRTUALENVS_CREATE": "false", "VIRTUALENV_NO_PERIODIC_UPDATE": "1"}
    for name, value in {**quiet, "UV_PYTHON_DOWNLOADS": "never", "UV_NO_CACHE": "1", "PIP_NO_CACHE_DIR": "1"}.items():
        monkeypatch.setenv(name, value)
    if tool in OF_CONDA:
        desk.channel = Channel(folder)
        desk.channel.add_python()
        desk.channel.add("pip", "1.0", {"lib/pip.txt": ""})
        yield Shelf(folder, desk.channel.url, desk.channel)
        return
    with serving(folder) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        yield Shelf(folder, index.url, pythons=index.pythons)
