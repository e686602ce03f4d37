"""A private Docker daemon with no network of its own, and a base image that needs no registry."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import docker
import pytest

from envbisect.store.cache import Cache

BASE_IMAGE = "envbisect-test-base:latest"
_LEAVE_THE_NETWORK_ALONE = ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
# In place of NVIDIA's: it refuses one GPU, and ignores a request for any other.
_HOOK = "#!/bin/sh\n! grep -q GPU-none config.json\n"


def _debian(folder):
    root = folder / "root"
    subprocess.run(["debootstrap", "--variant=minbase", "bookworm", root], check=True, capture_output=True)
    subprocess.run(
        ["tar", "-cf", folder / "root.tar", "--exclude=*.deb", "--one-file-system", "-C", root, "."], check=True
    )
    subprocess.run(["rm", "-rf", "--one-file-system", root], check=True)


@contextmanager
def private_daemon():
    """Yields its address. A user who cannot start one names one that has the base image and nothing of value."""
    if given := os.environ.get("ENVBISECT_TEST_DAEMON"):
        yield given
        return
    if os.geteuid() or not (shutil.which("dockerd") and shutil.which("debootstrap")):
        pytest.skip("needs root, dockerd and debootstrap")
    folder = Path(tempfile.mkdtemp(prefix="dockerd-"))  # short, for the sake of its sockets
    host = f"unix://{folder}/docker.sock"
    (folder / "daemon.json").write_text('{"shutdown-timeout": 1}')
    places = [f"--{option}={folder}/{option}" for option in ("data-root", "exec-root", "pidfile")]
    (hook := folder / "nvidia-container-runtime-hook").write_text(_HOOK)
    hook.chmod(0o755)
    variables = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
    with (folder / "log").open("w") as log:
        command = ["dockerd", f"--host={host}", f"--config-file={folder}/daemon.json", *places]
        daemon = subprocess.Popen([*command, *_LEAVE_THE_NETWORK_ALONE], env=variables, stdout=log, stderr=log)
    try:
        client = _when_up(host, daemon, folder)
        name, tag = BASE_IMAGE.split(":")
        client.api.import_image(str(Cache.default().entry("tests", "debian", _debian) / "root.tar"), name, tag)
        yield host
    finally:
        daemon.terminate()
        daemon.wait(60)
        for namespace in folder.glob("exec-root/netns/*"):  # a build on the host's network leaves one mounted
            subprocess.run(["umount", namespace], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)


def _when_up(host, daemon, folder):
    deadline = time.monotonic() + 60
    while daemon.poll() is None and time.monotonic() < deadline:
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(host, timeout=600)
        time.sleep(0.2)
    pytest.skip(f"dockerd does not start here: {(folder / 'log').read_text()[-300:]}")
