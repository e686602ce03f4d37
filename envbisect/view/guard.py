"""Is asked by the kernel before a process changes a file, and asks that process's view.

It guards against a job's ordinary writes, not against a program that tries to get past it.
"""

import ctypes
import errno
import fcntl
import os
import select
import socket
import stat
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

from envbisect.probe.enter import SHARED_MEMORY, is_within
from envbisect.view.calls import CALLS, MACHINE, OPENS, WRITING, Effect, Operand

GO_ON, DONE = -1, 0  # an answer is one of these, or an errno

_RECEIVE, _SEND, _IS_WAITING, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x80082102, 0x40082104
_NOTICE, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_FROM_THE_FOLDER, _NO_FOLLOW, _FOLLOW = -100, 0x100, 0x400
_NO_REPLACE, _EXCHANGE = 1, 2
_LONGEST_PATH, _MOST_LINKS = 4096, 40


class Change(NamedTuple):
    effect: Effect
    path: str  # as the process sees it, with no link in it
    root: str  # under which we see what the process does
    found: os.stat_result | None  # what is there now
    empties: bool = False


class Judge(Protocol):
    def is_stand_in(self, path: str, target: str) -> bool:
        """Whether a link only stands for a file or folder, which takes its place when something changes."""

    def open_up(self, path: str) -> None:
        """Of a stand-in for a folder."""

    def may_read(self, path: str) -> bool:
        """Is asked if the guard sees reads."""

    def admit(self, changes: Sequence[Change]) -> int:
        """Of one call. A rename or a link has two."""


class Guard:
    def __init__(self, judge: Judge, is_airtight: bool, sees_reads: bool = False) -> None:
        """It has to be airtight where no mount keeps the real files from the process."""
        assert MACHINE
        self._judge, self._names = judge, MACHINE.names
        self._is_airtight = is_airtight
        self._ours, theirs = socket.socketpair()
        self.descriptor = theirs.detach()
        self.plan = MACHINE.seccomp, MACHINE.filter(is_airtight, sees_reads), self.descriptor
        self.seconds = 0.0  # that it has held up the process
        self.fault: Exception | None = None
        self._stop, self._stopping = os.pipe()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """A process that is still there can then change nothing."""
        if self._ours.fileno() >= 0:
            os.close(self._stopping)
            self._thread.join()
            os.close(self._stop)
            self._ours.close()

    def _waits_for(self, descriptor: int) -> bool:
        (poll := select.poll()).register(descriptor, select.POLLIN)
        poll.register(self._stop, select.POLLIN)
        return poll.poll() == [(descriptor, select.POLLIN)]

    def _serve(self) -> None:
        self._waits_for(self._ours.fileno())
        self._ours.setblocking(False)
        listeners: list[int] = []
        with suppress(BlockingIOError):
            listeners = socket.recv_fds(self._ours, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
        for listener in listeners:
            with suppress(OSError):  # since Linux 6.6, the process and we can take turns on one core
                fcntl.ioctl(listener, _SET_FLAGS, 1)
            while self._waits_for(listener):
                with suppress(FileNotFoundError):  # the call was interrupted
                    self._answer(listener)
            os.close(listener)

    def _answer(self, listener: int) -> None:
        fcntl.ioctl(listener, _RECEIVE, notice := bytearray(_NOTICE.size))
        started = time.perf_counter()
        identity, pid, _, number, _, _, *arguments = _NOTICE.unpack(notice)
        try:
            with _held(f"/proc/{pid}/root") as root:
                fcntl.ioctl(listener, _IS_WAITING, struct.pack("Q", identity))  # so the id was still this process's
                answer = self._decide(pid, root, self._names[number], arguments)
        except OSError as error:
            answer = (error.errno or errno.EIO) if self._is_airtight else GO_ON
            if answer in (errno.ENOSPC, errno.EDQUOT):
                self.fault = error
        except Exception as error:  # a fault of ours must neither let the call through nor pass for the job's
            answer, self.fault = errno.EIO, error
        self.seconds += time.perf_counter() - started
        fcntl.ioctl(listener, _SEND, _REPLY.pack(identity, 0, -max(answer, 0), answer == GO_ON))

    def _decide(self, pid: int, root: str, name: str, arguments: Sequence[int]) -> int:
        if name in OPENS and (place := CALLS[name].flags) and not arguments[place] & WRITING:
            with suppress(OSError):
                path = _named(pid, CALLS[name].operands[0], arguments)
                start = _link_at(f"/proc/{pid}/cwd") or ""
                if not self._judge.may_read(path.replace(f"/proc/{pid}/cwd", start, 1)):
                    return errno.ENOENT
            return GO_ON
        if name == "bind":
            address = _read(pid, arguments[1], 3)
            if address[:2] != struct.pack("H", socket.AF_UNIX) or not address[2:].strip(b"\0"):
                return GO_ON
            arguments = [0, arguments[1] + 2]
        changes = list(self._changes(pid, root, name, arguments))
        names_an_open_file = name == "linkat" and [change.effect for change in changes] == ["make"]
        if len(changes) < len(CALLS[name].operands) and not names_an_open_file:
            return GO_ON  # the kernel has its own reason to refuse it, or it is about no file
        return self._judge.admit(changes)

    def _changes(self, pid: int, root: str, name: str, arguments: Sequence[int]) -> Iterator[Change]:
        """Those that could succeed, of files that have a name."""
        call = CALLS[name]
        implied = os.O_CREAT | os.O_TRUNC if name == "creat" else 0
        flags = implied if call.flags is None else arguments[call.flags]
        for operand in call.operands:
            effect, follows = _as_flagged(name, operand, flags)
            if not (path := self._resolved(pid, root, _named(pid, operand, arguments), follows)):
                continue
            try:
                found = os.lstat(root + path)
            except FileNotFoundError:
                if effect in ("make", "put") and os.path.isdir(root + os.path.dirname(path)):
                    yield Change(effect, path, root, None)
                continue
            is_a_channel = name in OPENS and not (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode))
            if effect != "make" and not is_a_channel:
                is_emptied = name in OPENS and bool(flags & os.O_TRUNC)
                yield Change("edit" if effect == "put" and follows else effect, path, root, found, is_emptied)

    def _resolved(self, pid: int, root: str, path: str, follows: bool) -> str:
        """Empty for the kernel's own files, and for one that has no name."""
        todo, here, links = [name for name in reversed(path.split("/")) if name], "", 0
        follows |= path.endswith(("/", "/."))
        while todo:
            name = todo.pop()
            if name in (".", ".."):
                here = here if name == "." else here.rpartition("/")[0]
                continue
            step = f"/proc/{pid}" if here == "/proc" and name in ("self", "thread-self") else f"{here}/{name}"
            target = _link_at(root + step) if todo or follows else None
            if target is not None and self._judge.is_stand_in(step, target):
                if todo:
                    self._judge.open_up(step)
            elif target is not None:
                if step.startswith("/proc/") and (target[0] != "/" or target.endswith(" (deleted)")):
                    return ""
                if (links := links + 1) > _MOST_LINKS:
                    raise OSError(errno.ELOOP, "")
                todo += (name for name in reversed(target.split("/")) if name)
                step = "" if target[0] == "/" else here
            here = step
        is_the_kernels = here.startswith(("/proc/", "/sys/", "/dev/")) and not is_within(here, SHARED_MEMORY)
        return "" if is_the_kernels else here or "/"


@contextmanager
def _held(folder: str) -> Iterator[str]:
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _as_flagged(name: str, operand: Operand, flags: int) -> tuple[Effect, bool]:
    if name in OPENS:
        if flags & os.O_CREAT:
            return ("make", False) if flags & os.O_EXCL else ("put", True)
        return "edit", True
    if name == "renameat2" and operand.effect == "put":
        return "make" if flags & _NO_REPLACE else "move" if flags & _EXCHANGE else "put", False
    if operand.effect == "link":
        return "link", bool(flags & _FOLLOW)
    return operand.effect, operand.follows and not flags & _NO_FOLLOW


def _named(pid: int, operand: Operand, arguments: Sequence[int]) -> str:
    folder = _FROM_THE_FOLDER if operand.folder is None else ctypes.c_int(arguments[operand.folder]).value
    address = 0 if operand.path is None else arguments[operand.path]
    path = os.fsdecode(_read(pid, address, _LONGEST_PATH).partition(b"\0")[0]) if address else ""
    start = f"/proc/{pid}/cwd" if folder == _FROM_THE_FOLDER else f"/proc/{pid}/fd/{folder}"
    return path if path.startswith("/") else f"{start}/{path or '.'}"


def _read(pid: int, address: int, most: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, most, address)
    except OverflowError:
        raise OSError(errno.EFAULT, "") from None
    finally:
        os.close(memory)


def _link_at(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None
