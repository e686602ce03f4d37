"""macOS and Windows are only played: by their names, and by what their Pythons lack."""

import subprocess
import sys

import pytest

from envbisect.cli import main

AS_ON = """
import os, signal, subprocess, sys, sysconfig, urllib.request, uuid, click, psutil
sysconfig.get_config_vars()
system = sys.argv.pop(1)
del os.sched_getaffinity
if system == "win32":
    sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
    del signal.SIGHUP
import envbisect.api, envbisect.cli
sys.platform = system
envbisect.cli.run()
"""
ARGUMENTS = {"inspect": ["numpy==1"], "examples": ["examples"]}


@pytest.mark.slow
@pytest.mark.parametrize(("system", "way"), [("darwin", "container"), ("win32", "WSL2")])
def test_a_command_works_or_says_in_one_line_that_it_cannot(system, way, tmp_path):
    def run(*words):
        command = [sys.executable, "-c", AS_ON, system, *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    refused = set()
    for name in main.commands:
        done = run(name, *ARGUMENTS.get(name, []))
        assert "Traceback" not in done.stderr and run(name, "--help").returncode == 0, name
        if "needs Linux" in done.stderr:
            assert done.returncode == 1 and way in done.stderr and done.stderr.count("\n") == 1
            refused.add(name)
    assert refused >= {"bisect", "check", "matrix", "profile"} and "examples" not in refused
