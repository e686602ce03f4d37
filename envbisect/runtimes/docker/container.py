"""One measured process in a container.

It talks through named pipes in a mounted folder, and is stopped and looked into from the host like any other process.
Going through the daemon instead would add tens of milliseconds to each turn.
"""

import os
import shutil
import signal
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from docker.types import DriverConfig
from docker.types import Mount as DockerMount

from envbisect import strays
from envbisect.errors import excerpt
from envbisect.runtimes.activation import PLAIN_SHELL
from envbisect.runtimes.base import Mount
from envbisect.runtimes.docker.daemon import FAILURES, Daemon, NoDocker
from envbisect.runtimes.process import Process, descendants, from_shell, group_of

_CHANNEL = "/run/envbisect"
_START_TIMEOUT = 20.0
_POLL_INTERVAL = 0.01

# The lifeline is a pipe that only the host holds open. However the host ends, the container ends with it, even if the
# measured process was stopped at the time. Opening it for writing first keeps the open from waiting for a dead host.
_SUPERVISE = f"""
exec 2>>{_CHANNEL}/output 8<>{_CHANNEL}/lifeline 9<{_CHANNEL}/lifeline 8>&-
{{ read -r <&9; kill -KILL -1; }} &
set -m
"$@" <{_CHANNEL}/requests >{_CHANNEL}/replies 9<&- &
set +m
wait $!
echo $? >{_CHANNEL}/status
"""


class Contained(Process):
    def __init__(
        self, daemon: Daemon, image: str, command: Sequence[str], mounts: Sequence[Mount], options: Mapping[str, Any]
    ) -> None:
        """`mounts` of the same target replace earlier ones. `options` are those of the SDK's containers.create."""
        with ExitStack() as undo, ExitStack() as unless_started:
            self._folder = Path(tempfile.mkdtemp(prefix="envbisect-"))
            strays.remove_if_killed(self._folder)
            undo.callback(strays.forget, self._folder)
            undo.callback(shutil.rmtree, self._folder, ignore_errors=True)
            for name in ("lifeline", "requests", "replies"):
                os.mkfifo(self._folder / name)
            output = unless_started.enter_context((self._folder / "output").open("w+b"))
            undo.callback(os.close, os.open(self._folder / "lifeline", os.O_RDWR))
            replies = undo.enter_context(
                os.fdopen(os.open(self._folder / "replies", os.O_RDONLY | os.O_NONBLOCK), "rb")
            )
            by_target = {str(mount.target): mount for mount in (*mounts, Mount(self._folder, Path(_CHANNEL), True))}
            container = daemon.client.containers.create(
                image,
                entrypoint=[*PLAIN_SHELL, _SUPERVISE, "envbisect"],
                command=list(command),
                mounts=list(map(_for_docker, by_target.values())),
                user=daemon.user,
                labels=daemon.labels,
                network_mode="none",
                healthcheck={"test": ["NONE"]},
                init=False,
                auto_remove=True,
                use_config_proxy=False,
                **options,
            )
            undo.callback(_remove, container)
            container.start()
            self._supervisor, pid = self._find_processes(container)
            os.sched_setaffinity(pid, os.sched_getaffinity(0))  # a rootless daemon discards a cpuset
            # The command waits for this, so it cannot have ended before it was found.
            requests = undo.enter_context((self._folder / "requests").open("r+b", buffering=0))
            super().__init__(pid, requests, replies, output)
            unless_started.pop_all()  # its output is still read once the container is gone
            self._undo = undo.pop_all()

    def _find_processes(self, container: Any) -> tuple[int, int]:
        with suppress(*FAILURES):
            container.reload()
        supervisor = container.attrs["State"]["Pid"]
        deadline = time.monotonic() + _START_TIMEOUT
        while self._is_ours(supervisor) and time.monotonic() < deadline:
            for pid in descendants(supervisor):  # it has none of its own yet
                if group_of(pid) == pid:
                    return supervisor, pid
            time.sleep(_POLL_INTERVAL)
        printed = excerpt((self._folder / "output").read_text(errors="replace"), 3)
        raise NoDocker(
            f"its containers end at once, or do not run as this user on this machine\n{printed}",
            "The daemon must share this machine's files and processes, and the base image must run here.",
        )

    def _is_ours(self, pid: int) -> bool:
        """A daemon in a virtual machine, or outside our own container, reports ids that mean other processes here."""
        deadline = time.monotonic() + 1
        while pid and time.monotonic() < deadline:
            with suppress(OSError):
                return Path(f"/proc/{pid}/root{_CHANNEL}").samefile(self._folder)
            time.sleep(_POLL_INTERVAL)
        return False

    def exit_status(self, timeout: float) -> int | None:
        deadline = time.monotonic() + timeout
        while True:
            is_gone = not Path(f"/proc/{self._supervisor}").exists()
            with suppress(OSError, ValueError):
                return from_shell(int((self._folder / "status").read_text()))
            if is_gone:
                return -signal.SIGKILL
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_INTERVAL)

    def _reap(self) -> None:
        self.exit_status(_START_TIMEOUT)
        self._undo.close()


def _for_docker(mount: Mount) -> DockerMount:
    if not mount.overlay:
        return DockerMount(str(mount.target), str(mount.source), "bind", read_only=not mount.writable)
    driver = DriverConfig("local", {"type": "overlay", "device": "overlay", "o": mount.overlay})
    return DockerMount(str(mount.target), None, "volume", no_copy=True, driver_config=driver)


def _remove(container: Any) -> None:
    """It removes itself when it ends. Waiting for that keeps the daemon's work out of the next timing."""
    with suppress(*FAILURES):
        container.remove(force=True, v=True)
    with suppress(*FAILURES):
        container.wait(condition="removed", timeout=_START_TIMEOUT)
