"""Enters a view of the files, and becomes the command that is to run in it. envbisect/view makes the plan.

Its one argument is a descriptor from which it reads that plan. It runs before each process, so it imports little.
"""

import ctypes
import fcntl
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Tuple

FAILED = "envbisect could not enter its view of the files"

NEW_MOUNTS, NEW_USER = 0x20000, 0x10000000
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE, SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x40000, 0x80000
KEPT_FLAGS = {"nosuid": 0x2, "nodev": 0x4, "noexec": 0x8}
OF_THE_KERNEL = ("/proc", "/sys", "/dev")
SHARED_MEMORY = "/dev/shm"
FIRST_SPARE_DESCRIPTOR = 100

SET_SUBREAPER, NO_NEW_PRIVILEGES = 36, 38
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
# Landlock's rights to write, remove, make and move. Truncation is left to the guard: it would cost every open a check.
WRITE_FILE, CHANGE_ANYTHING = 0x2, 0x3FF2
# A listener, with no change to the processor's speculation. Since Linux 5.19, signals can also be made to wait for it.
LISTEN, WAIT_KILLABLE = 0x8 | 0x4, 0x20

libc = ctypes.CDLL(None, use_errno=True)


def call(what: str, function: "Any", *arguments: "Any") -> int:
    """Numbers are widened, since some of these functions take any number of arguments."""
    words = (ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) if isinstance(a, str) else a for a in arguments)
    result = int(function(*words))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
    return result


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def mounts() -> "Dict[str, Tuple[str, List[str]]]":
    """The type and the options of the topmost at each place."""
    with open("/proc/self/mountinfo", "rb") as table:
        rows = [line.split() for line in table]
    return {
        os.fsdecode(row[4].decode("unicode_escape").encode("latin-1")): (
            row[row.index(b"-") + 1].decode(),
            row[5].decode().split(","),
        )
        for row in rows
    }


def unshare(as_a_user: bool, follows_the_host: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    call("a namespace", libc.unshare, NEW_MOUNTS | (NEW_USER if as_a_user else 0))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if as_a_user else ():
        if os.path.exists("/proc/self/" + name):
            with open("/proc/self/" + name, "w") as file:
                file.write(text)
    call("a namespace", libc.mount, "none", "/", None, RECURSIVE | (SLAVE if follows_the_host else PRIVATE), None)
    # Apptainer moves on to a namespace of its own, and loses the way to its own files if this one then ends.
    fcntl.fcntl(os.open("/proc/self/ns/mnt", os.O_RDONLY), fcntl.F_DUPFD, FIRST_SPARE_DESCRIPTOR)


def freeze_all_but(writable: "List[str]") -> None:
    before = mounts()
    for path in writable:
        call(path, libc.mount, path, path, None, BIND | RECURSIVE, None)
    for place, (kind, options) in before.items():
        is_spared = any(is_within(place, path) for path in (*writable, *OF_THE_KERNEL)) or kind == "autofs"
        if "ro" not in options and not is_spared:
            flags = REMOUNT | BIND | READ_ONLY | sum(KEPT_FLAGS.get(option, 0) for option in options)
            try:
                call(place, libc.mount, "none", place, None, flags, None)
            except OSError:
                if os.access(place, os.X_OK) and os.path.ismount(place):  # else no process can get there
                    raise


def opened(path: str) -> str:
    """A name that still leads there once the path is covered, and that has no comma in it."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def arrange(steps: "List[Tuple[str, ...]]") -> None:
    """Each step is a mount. All their sources are opened before the first one covers anything. Another program may
    have removed a folder since the plan was made, and then there is nothing to protect."""
    ready = []
    for kind, target, *rest in steps:
        try:
            ready.append((target, *mount_of(kind, target, *rest)))
        except OSError:
            if os.path.exists(target):
                raise
    for target, source, *how in ready:
        try:
            call(target, libc.mount, source, target, *how)
        except FileNotFoundError:
            continue


def mount_of(kind: str, target: str, lower: str = "", layer: str = "", options: str = "") -> "Tuple[Any, ...]":
    if kind == "bind":
        return opened(target), None, BIND | RECURSIVE, None
    if kind == "hide":
        return "none", "tmpfs", READ_ONLY, "mode=700"
    if target == SHARED_MEMORY:  # it has to stay memory
        call(layer, libc.mount, "none", layer, "tmpfs", 0, None)
        for name in ("upper", "work"):
            os.mkdir(f"{layer}/{name}")
    layers = f"lowerdir={opened(lower)},upperdir={opened(layer + '/upper')},workdir={opened(layer + '/work')}"
    return "overlay", "overlay", 0, ",".join(filter(None, [layers, options]))


def restrict_to(writable: "List[str]") -> None:
    """With Landlock, where the kernel has one that lets files move between folders."""
    if libc.syscall(CREATE_RULESET, None, ctypes.c_long(0), ctypes.c_long(1)) < 2:
        return
    rules = call("Landlock", libc.syscall, CREATE_RULESET, CHANGE_ANYTHING.to_bytes(8, sys.byteorder), 8, 0)
    for path in filter(os.path.exists, writable):
        rights = CHANGE_ANYTHING if os.path.isdir(path) else WRITE_FILE
        rule = rights.to_bytes(8, sys.byteorder) + os.open(path, os.O_PATH).to_bytes(4, sys.byteorder)
        libc.syscall(ADD_RULE, ctypes.c_long(rules), ctypes.c_long(1), rule, ctypes.c_long(0))  # a pipe needs none
    call("Landlock", libc.prctl, NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    call("Landlock", libc.syscall, RESTRICT_SELF, rules, 0)


def submit_to_the_guard(seccomp: int, program: bytes, channel: int) -> None:
    import _socket

    call("seccomp", libc.prctl, NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    # An orphan stays a descendant of envbisect's, which may otherwise not read the paths in its memory.
    libc.prctl(SET_SUBREAPER, ctypes.c_long(1))
    instructions = ctypes.create_string_buffer(program)
    described = (ctypes.c_ulong * 2)(len(program) // 8, ctypes.addressof(instructions))
    try:
        listener = call("seccomp", libc.syscall, seccomp, 1, LISTEN | WAIT_KILLABLE, described)
    except OSError:
        listener = call("seccomp", libc.syscall, seccomp, 1, LISTEN, described)
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, channel)
    connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])
    connection.close()


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        plan = marshal.loads(file.read())
    try:
        if "mounts" in plan:
            unshare(plan["as a user"], "landlock" in plan)
            freeze_all_but(plan["writable"])
            arrange(plan["mounts"])
        os.chdir(plan["folder"])
        if "landlock" in plan:
            restrict_to([*plan["landlock"], *OF_THE_KERNEL, "/proc/self/fd/2"])
        if "guard" in plan:
            submit_to_the_guard(*plan["guard"])
        for number in (13, 25):  # Python ignores SIGPIPE and SIGXFSZ, and the command would inherit that
            libc.signal(number, None)
        os.execvpe(plan["command"][0], plan["command"], plan["variables"])
    except OSError as error:
        sys.exit(f"{FAILED}: {error.filename}: {error.strerror}")


if __name__ == "__main__":
    main()
