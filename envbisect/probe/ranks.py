"""Starts one of the probe's programs several times, as torchrun would, and speaks for all of them as one process.

Its arguments are the number of ranks, the program and that one's own. The ranks stay in its process group, so they are
stopped and killed with it. It only waits while they run.
"""

import fcntl
import json
import os
import re
import select
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any, Dict, Iterator, List, NoReturn, Optional

Message = Dict[str, Any]

REQUESTS, REPLIES = 3, 4
PEERS = "ENVBISECT_PEERS"  # the variable that names a rank's descriptor for worker.of_all()
POLL_SECONDS = 0.2
# NCCL logs how it connects two GPUs once, like "0[0] -> 1[1] via P2P/CUMEM/read" or "[send] via NET/Socket/0".
TRANSPORT = re.compile(r" via (SHM|direct shared memory|(?:P2P|NET|COLLNET)/[A-Za-z]+)")
OUT_OF_STEP = "the ranks take different steps: one has finished while another waits for it"


class Rank:
    """One socket carries its requests and replies, and another what it has to tell its peers."""

    def __init__(self, number: int, command: List[str], variables: Dict[str, str], keeps_output: bool) -> None:
        self.number = number
        self.status: Optional[int] = None
        self.output = tempfile.TemporaryFile() if keeps_output else None  # noqa: SIM115
        (self.channel, channel), (self.peers, peers) = socket.socketpair(), socket.socketpair()
        self.unread = {self.channel: b"", self.peers: b""}
        own = dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(number))
        # A file with no name, since nobody is left to remove one when the ranks are killed.
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        if "NCCL_DEBUG_FILE" not in variables and variables.get("NCCL_DEBUG", "").upper() in ("", "VERSION", "WARN"):
            own.update(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=f"/proc/{os.getpid()}/fd/{self.log.fileno()}")
        self.pid = os.fork()
        if not self.pid:
            high = fcntl.fcntl(peers.fileno(), fcntl.F_DUPFD, REPLIES + 1)
            low = fcntl.fcntl(channel.fileno(), fcntl.F_DUPFD_CLOEXEC, REPLIES + 1)
            if self.output:
                os.dup2(self.output.fileno(), 1)
            for descriptor in (REQUESTS, REPLIES):
                os.dup2(low, descriptor)
            os.execve(command[0], command, {**variables, **own, PEERS: str(high)})
        channel.close()
        peers.close()

    def take(self, source: socket.socket) -> Any:
        line, _, self.unread[source] = self.unread[source].partition(b"\n")
        return json.loads(line.decode())

    def has(self, source: socket.socket) -> bool:
        return b"\n" in self.unread[source]

    def has_ended(self) -> bool:
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.status = status if pid else None
        return self.status is not None


class Ranks:
    def __init__(self, count: int, command: List[str], keeps_output: bool = False) -> None:
        # Bound and not listening, it keeps the port from everyone who asks for a free one, and lets rank 0 listen.
        self.port = socket.socket()
        self.port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.port.bind(("", 0))
        variables = {
            **({"OMP_NUM_THREADS": "1"} if count > 1 else {}),
            **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),  # a container may have no other
            **os.environ,
            **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(count)),
            **dict.fromkeys(("GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"), "0"),
            "GROUP_WORLD_SIZE": "1",
            "ROLE_NAME": "default",
            "TORCHELASTIC_RUN_ID": "envbisect",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(self.port.getsockname()[1]),
        }
        self.profiled: Optional[int] = None
        self.all = [Rank(number, command, variables, keeps_output and number > 0) for number in range(count)]

    def listen(self) -> None:
        """Until something arrives. Once all have told their peers something, each is told what all have said."""
        sources = {source: rank for rank in self.all for source in rank.unread if source.fileno() >= 0}
        for source in select.select(list(sources), [], [], POLL_SECONDS)[0]:
            data = b""
            with suppress(OSError):
                data = source.recv(2**16)
            sources[source].unread[source] += data
            if not data:
                source.close()
        if all(rank.has(rank.peers) for rank in self.all):
            self.tell("peers", json.dumps([rank.take(rank.peers) for rank in self.all]).encode() + b"\n")

    def tell(self, which: str, line: bytes) -> None:
        for rank in self.all:
            with suppress(OSError):  # its end is noticed apart
                getattr(rank, which).sendall(line)

    def replies(self, line: bytes) -> Iterator[Message]:
        request = json.loads(line.decode())
        action, self.profiled = request["do"], request.get("rank")
        self.tell("channel", line)
        if action == "exit":
            self.await_all()
        while True:
            reply = self.gather(action)
            yield reply
            if not reply.get("more"):
                return

    def gather(self, action: str) -> Message:
        told: Dict[int, Message] = {}
        while len(told) < len(self.all):
            if not any(rank.has(rank.channel) for rank in self.all if rank.number not in told):
                self.listen()
            told.update((r.number, r.take(r.channel)) for r in self.all if r.number not in told and r.has(r.channel))
            failed = [number for number in sorted(told) if "error" in told[number]]
            if failed:
                time.sleep(POLL_SECONDS)  # it may only have lost a peer, whose death is the cause
            self.end_with_the_dead()
            if failed:
                print(
                    f"Rank {failed[0]} failed.", *re.findall(r"NCCL WARN.*", self.log())[:3], sep="\n", file=sys.stderr
                )
                return told[failed[0]]
            if told and action == "survey":  # the others may be waiting for this one
                return told[min(told)]
            if (
                told
                and any(rank.has(rank.peers) for rank in self.all if rank.number not in told)
                and not any(reply.get("more") for reply in told.values())
            ):
                return {"error": OUT_OF_STEP, "kind": "crash"}
        return self.merged(action, [told[number] for number in sorted(told)])

    def merged(self, action: str, replies: List[Message]) -> Message:
        """Times are the same in all, since the ranks have compared them."""
        first = replies[0]
        for name in ("metrics", "peaks", "files"):
            if name in first:
                first[name] = {
                    key: sum(reply[name].get(key, 0) for reply in replies) for one in replies for key in one[name]
                }
        if "returned" in first:
            first["returned"] += [
                f"rank {n} {line}" for n, reply in enumerate(replies) for line in reply["returned"] if n
            ]
            self.pass_on_output()
        if action == "observe":
            facts, every = first["facts"], [reply["facts"] for reply in replies]
            first["modules"] = sorted({file for reply in replies for file in reply["modules"]})
            first["rooms"] = {uuid: room for reply in replies for uuid, room in reply["rooms"].items()}
            facts["diverged_at"] = min(filter(None, (own["diverged_at"] for own in every)), default=None)
            facts["gpus"] = list(first["rooms"])
            for name in ("device", "short_of_memory"):  # "cpu" comes before "cuda"
                facts[name] = min(filter(None, (own.get(name) for own in every)), default=None)
            ways = sorted({way.replace("direct shared memory", "SHM") for way in TRANSPORT.findall(self.log())})
            facts["transport"] = ", ".join(ways) or facts.get("transport")
        if action == "look":
            busy = [reply.pop("busy") for reply in replies]  # the others wait for the one that works most
            number = busy.index(max(busy)) if self.profiled is None else self.profiled
            return {**replies[number], "rank": number}
        return first

    def pass_on_output(self) -> None:
        for output in (rank.output for rank in self.all if rank.output):
            output.seek(0)
            sys.stdout.buffer.writelines(output)
            output.seek(0)
            output.truncate()
        sys.stdout.flush()

    def await_all(self) -> NoReturn:
        while not all(rank.has_ended() for rank in self.all):
            self.listen()
            self.end_with_the_dead(may_finish=True)
        self.end(max(rank.status or 0 for rank in self.all))

    def log(self) -> str:
        return "".join(os.pread(rank.log.fileno(), 2**22, 0).decode(errors="replace") for rank in self.all)

    def end_with_the_dead(self, may_finish: bool = False) -> None:
        for rank in (rank for rank in self.all if rank.has_ended() and (rank.status or not may_finish)):
            print(f"Rank {rank.number} has ended, and so do the others.", file=sys.stderr)
            self.end(rank.status or 0)

    def end(self, status: int) -> NoReturn:
        """In the way that a rank has."""
        for rank in (rank for rank in self.all if rank.status is None):
            os.kill(rank.pid, signal.SIGKILL)
            os.waitpid(rank.pid, 0)
        self.pass_on_output()
        sys.stderr.flush()
        if os.WIFSIGNALED(status):
            with suppress(OSError):
                signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
            os.kill(os.getpid(), os.WTERMSIG(status))
        os._exit(os.WEXITSTATUS(status))


def serve(count: int, command: List[str]) -> None:
    ranks = None
    with open(REQUESTS, "rb") as requests, open(REPLIES, "wb") as replies:
        for line in requests:
            # Where what they print is compared, it has to come in one order.
            ranks = ranks or Ranks(count, command, bool(json.loads(line.decode()).get("values")))
            for reply in ranks.replies(line):
                replies.write(json.dumps(reply).encode() + b"\n")
                replies.flush()
    if ranks:
        ranks.end(0)


def run_to_the_end(count: int, command: List[str]) -> NoReturn:
    Ranks(count, command).await_all()


if __name__ == "__main__":
    serve(int(sys.argv[1]), [sys.executable, *sys.argv[2:]])
