"""Runs envbisect as a user does, and waits for it."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass

import yaml

from envbisect.cli import main
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver
from tests.support.workloads import FAKE_CLOCK


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@dataclass
class Run:
    code: int
    out: str
    err: str
    json: dict | None

    @property
    def named(self):
        assert self.json, self.err
        return [[package["name"] for package in culprit["packages"]] for culprit in self.json["culprits"]]


class Desk:
    """A folder in which a test writes files and runs envbisect, as a user would."""

    def __init__(self, folder, channel, wheels, cache):
        self.folder, self.channel, self.wheels, self.cache = folder, channel, wheels, cache
        self.started, self.release, self.before = [], None, []

    def env(self, name, *conda, pip=(), variables=None):
        section = [{"pip": ["--no-index", f"--find-links {self.wheels}", *pip]}] if pip else []
        document = {
            "channels": [self.channel.url],
            "dependencies": ["python", *conda, *section],
            "variables": variables,
        }
        return self.write(name, yaml.safe_dump(document))

    def forge(self, name, *specs, channels=()):
        return self.write(name, json.dumps({"channels": [*channels, "conda-forge"], "dependencies": specs}))

    def lock(self, *conda, **more):
        return self.locks(self.env("env.yml", *conda, **more))[0]

    def locks(self, *files):
        return [end.lock for end in Resolver(self.cache, Progress()).read(*(self.folder / file for file in files))]

    def bench(self, source):
        return self.write("bench.py", FAKE_CLOCK + textwrap.dedent(source))

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def start(self, *arguments, explain=False, verbose=True):
        """Most tests of a bisection are about its verdict, and would only wait for what follows."""
        is_bisection = arguments and arguments[0] not in (*main.commands, "--help", "--version")
        command = [*self.before, sys.executable, "-m", "envbisect", *map(str, arguments)]
        command += ["--no-explain"] if is_bisection and not explain else []
        command += ["--verbose"] if is_bisection and verbose and not self.release else []
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if self.release:
            command = [word for word in command if not word.startswith(("--watch=", "--writable="))]
            pipes["env"] = {**os.environ, "PYTHONPATH": str(self.release)}
        self.started.append(subprocess.Popen(command, cwd=self.folder, text=True, **pipes))
        return self.started[-1]

    def run(self, *arguments, explain=False, verbose=True):
        answer = self.folder / "answer.json"
        answer.unlink(missing_ok=True)
        has_json = "--json" not in arguments and arguments[0] not in ("export", "report", "examples")
        has_json &= arguments[0] != "cache" or len(arguments) == 1
        process = self.start(*arguments, *["--json", answer] * has_json, explain=explain, verbose=verbose)
        out, err = process.communicate()
        assert "Traceback" not in out + err, err
        return Run(process.returncode, out, err, json.loads(answer.read_text()) if answer.exists() else None)


def said(run):
    return " ".join((run.out + run.err).split())


def write_tree(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root
