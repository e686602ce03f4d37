"""Runs a command as on a machine that gives less: confined.py WHAT[,WHAT]... COMMAND...

`namespaces`, `landlock` and `guard` are denied, with a seccomp filter as Docker's does it. `user` makes root an
ordinary user, who can still reach this Python and this checkout.
"""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

from envbisect.probe import enter
from envbisect.view.calls import MACHINE

USER, OTHER_GROUP = 54321, 54322
DENIED = {"namespaces": [(272, 97)[MACHINE.column]], "landlock": [enter.CREATE_RULESET], "guard": [MACHINE.seccomp]}


def become_a_user():
    enter.unshare(as_a_user=False, follows_the_host=False)
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
    sources = {path: enter.opened(str(path)) for path in sorted(needed)}
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & 1}
    for folder in sorted(closed):
        folder.mkdir(parents=True, exist_ok=True)
        enter.call("tmpfs", enter.libc.mount, "none", str(folder), "tmpfs", 0, "mode=755")
    for path, source in sources.items():
        if not path.exists():
            path.mkdir(parents=True)
            enter.call("bind", enter.libc.mount, source, str(path), None, enter.BIND, None)
    os.setgroups([OTHER_GROUP])
    os.setgid(USER)
    os.setuid(USER)


def deny(numbers):
    program = [(0x20, 0, 0, 0)]
    for number in numbers:
        program += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    program.append((0x06, 0, 0, 0x7FFF0000))
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    enter.call("prctl", enter.libc.prctl, enter.NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    described = (ctypes.c_ulong * 2)(len(program), ctypes.addressof(instructions))
    enter.call("seccomp", enter.libc.syscall, MACHINE.seccomp, 1, 0, described)


if __name__ == "__main__":
    wanted = sys.argv[1].split(",")
    if "user" in wanted:
        become_a_user()
    if numbers := [number for what in wanted for number in DENIED.get(what, ())]:
        deny(numbers)
    os.execvp(sys.argv[2], sys.argv[2:])
