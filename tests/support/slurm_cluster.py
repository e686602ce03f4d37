"""A private Slurm cluster of three nodes on this machine, with no accounting and no control groups."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/linear
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=3
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2
NodeName=node2 NodeHostname={others[0]} NodeAddr=127.0.0.2 Port={ports[2]} CPUs=2
NodeName=node3 NodeHostname={others[1]} NodeAddr=127.0.0.3 Port={ports[3]} CPUs=2
PartitionName=wide Nodes=node[1-3] State=UP
PartitionName=main Nodes=node1 Default=YES State=UP
PartitionName=short Nodes=node1 MaxTime=1 State=UP
"""
_HOSTS = (0x7F000002, 0x7F000003)  # names that resolve to the loopback without an entry anywhere


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def private_cluster():
    """Yields the path of its slurm.conf."""
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "sbatch"))):
        pytest.skip("needs root, slurmctld, slurmd and munged")
    with ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True)))
        folder.chmod(0o755)
        for name in ("state", "spool", "cgroup"):
            (folder / name).mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        host, ports = socket.gethostname().split(".")[0], [_free_port() for _ in range(4)]
        (folder / "slurm.conf").write_text(_CONFIGURATION.format(host=host, ports=ports, folder=folder, others=_HOSTS))
        (folder / "cgroup.conf").write_text(
            f"CgroupPlugin=cgroup/v1\nCgroupAutomount=no\nCgroupMountpoint={folder}/cgroup\n"
        )
        variables, log = (
            os.environ | {"SLURM_CONF": str(folder / "slurm.conf")},
            undo.enter_context((folder / "log").open("w")),
        )
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munged = ["munged", "--foreground", "--force", *(f"--{o}={folder}/munge.{name}" for o, name in files.items())]
        # Each has a name of its own: envbisect never times two blocks on one host.
        others = (
            ["unshare", "--uts", "sh", "-c", f"hostname {own}; exec slurmd -D -N node{n}"]
            for n, own in enumerate(_HOSTS, 2)
        )
        for command in (munged, ["slurmctld", "-D"], ["slurmd", "-D", "-N", "node1"], *others):
            daemon = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
            undo.callback(daemon.wait, 30)
            undo.callback(daemon.terminate)
            time.sleep(0.5)
        deadline = time.monotonic() + 40
        states = ["sinfo", "-h", "-p", "wide", "-o", "%T"]
        while subprocess.run(states, env=variables, capture_output=True, text=True).stdout.split() != ["idle"]:
            if time.monotonic() > deadline:
                pytest.skip(f"Slurm does not start here: {(folder / 'log').read_text()[-1500:]}")
            time.sleep(0.3)
        yield variables["SLURM_CONF"]
