"""A measured process and its descendants: talk to it, stop it, look into it, end it."""

import ctypes
import os
import select
import signal
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

import psutil

from envbisect import strays
from envbisect.view.base import Places, View

_OUTPUT_KEPT = 2**20
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE


def descendants(pid: int) -> list[int]:
    with suppress(psutil.Error):
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    return []


def group_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getpgid(pid)
    return None


class Process(ABC):
    """It leads a process group. In a container too, it is one of this machine's processes, and the user's own."""

    view = View(Places())
    when_ended: Callable[[str], None] | None = None  # is told the end of its output
    readers: Sequence[Callable[[bytes], object]] = ()  # get all of its output, piece by piece, before it is closed

    def __init__(self, pid: int, requests: IO[bytes], replies: IO[bytes], output: IO[bytes]) -> None:
        self.pid, self._to, self._from, self._output = pid, requests, replies, output
        self._unread = b""
        self._dropped = self._passed_on = 0
        self._groups = {pid}

    @abstractmethod
    def exit_status(self, timeout: float) -> int | None:
        """Negative for a signal, None while it runs."""

    @abstractmethod
    def _reap(self) -> None:
        """Waits for the killed process to be gone, and removes what it ran in."""

    def send(self, line: bytes) -> None:
        with suppress(BrokenPipeError):  # the next receive() finds it dead
            self._to.write(line + b"\n")

    def receive(self, timeout: float) -> bytes:
        """The next line. Raises TimeoutError, or EOFError if the process has ended."""
        deadline = time.monotonic() + timeout
        while b"\n" not in self._unread:
            self._drop_old_output()
            left = deadline - time.monotonic()
            # A forked child may keep the pipe open, so the end of the process is checked apart.
            if select.select([self._from], [], [], max(0.0, min(left, 0.1)))[0]:
                if not (data := os.read(self._from.fileno(), 2**16)):
                    raise EOFError
                self._unread += data
            elif self.exit_status(0) is not None:
                raise EOFError
            elif left <= 0:
                raise TimeoutError
        line, _, self._unread = self._unread.partition(b"\n")
        return os.fsencode(self.view.real(os.fsdecode(line)))

    def wait(self, timeout: float) -> int | None:
        """Its exit status, however much it prints meanwhile."""
        deadline = time.monotonic() + timeout
        while (status := self.exit_status(0.1)) is None and time.monotonic() < deadline:
            self._drop_old_output()
        return status

    def _drop_old_output(self) -> None:
        """A flood must not fill the disk. A pipe would make the process wait for us, and so change its time."""
        size = os.fstat(self._output.fileno()).st_size
        if size > self._dropped + 8 * _OUTPUT_KEPT:
            self._pass_on(size)
            self._dropped = size - _OUTPUT_KEPT
            ctypes.CDLL(None).fallocate(
                self._output.fileno(), _PUNCH_HOLE, ctypes.c_long(0), ctypes.c_long(self._dropped)
            )

    def _pass_on(self, size: int) -> None:
        for start in range(self._passed_on, size, _OUTPUT_KEPT) if self.readers else ():
            piece = os.pread(self._output.fileno(), min(_OUTPUT_KEPT, size - start), start)
            for read in self.readers:
                read(piece)
        self._passed_on = size

    def has_reply(self) -> bool:
        self._drop_old_output()
        return b"\n" in self._unread or bool(select.select([self._from], [], [], 0)[0])

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def output(self) -> str:
        """The end of what it printed."""
        size = os.fstat(self._output.fileno()).st_size
        printed = os.pread(self._output.fileno(), _OUTPUT_KEPT, max(0, size - _OUTPUT_KEPT))
        return self.view.real(printed.decode(errors="replace"))

    def family(self) -> list[int]:
        """The ids of the process and of its live descendants. Signals then also reach the process groups that they
        have started, as timeout and torchrun do."""
        groups = {pid: group for pid in psutil.pids() if (group := group_of(pid))}
        members: dict[int, None] = {}
        for pid in groups:
            if groups[pid] in self._groups and pid not in members:
                members |= dict.fromkeys([pid, *descendants(pid)])
        self._groups = {self.pid, *(groups[pid] for pid in members if pid in groups)} - {os.getpgrp()}
        return list(members)

    def close(self) -> None:
        if not self._output.closed:
            family = self.family()
            self.kill()
            output = self.output()
            self._reap()
            self._pass_on(os.fstat(self._output.fileno()).st_size)
            for pid in family:  # LLVM's OpenMP removes this only if its process exits by itself
                with suppress(OSError):
                    os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")
            for file in (self._to, self._from, self._output):
                file.close()
            if self.when_ended:
                self.when_ended(output)

    def _signal(self, number: int) -> None:
        for group in self._groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)


class Child(Process):
    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        descriptors: Sequence[int] = (),
        after: Callable[[], None] = lambda: None,
    ) -> None:
        """It inherits the `descriptors`, which are then closed here."""
        self._mark, self._after = variables.get(strays.MARK) or strays.new_mark(), after
        output = tempfile.TemporaryFile()  # noqa: SIM115  (closed in close())
        # A group of its own within our session: should we be killed, the kernel hangs up on a group left stopped.
        self._child = subprocess.Popen(
            command,
            env={**variables, strays.MARK: self._mark},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            bufsize=0,
            process_group=0,
            pass_fds=descriptors,
        )
        for descriptor in descriptors:
            os.close(descriptor)
        assert self._child.stdin and self._child.stdout
        super().__init__(self._child.pid, self._child.stdin, self._child.stdout, output)

    def exit_status(self, timeout: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)
        return self._child.returncode

    def _reap(self) -> None:
        self._child.wait()
        strays.end_marked(self._mark)
        self._after()


def from_shell(status: int) -> int:
    """A shell reports a signal as 128 plus its number."""
    return 128 - status if 128 < status < 160 else status


def describe_exit(status: int | None) -> str:
    if status is None:
        return "closed its channel"
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
    return f"was killed by signal {-status} ({signal.strsignal(-status)}{hint})"
