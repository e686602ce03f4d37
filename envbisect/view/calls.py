"""The system calls that change files, and the seccomp filter that holds them up for the guard."""

import errno
import os
import platform
import struct
from typing import Literal, NamedTuple

# "make" needs the name to be free, and "put" takes it either way.
Effect = Literal["make", "put", "edit", "remove", "move", "link"]


class Operand(NamedTuple):
    """Each number is the place of an argument."""

    effect: Effect
    folder: int | None  # a descriptor from which the path starts, or that is itself the file
    path: int | None
    follows: bool = False  # a link at the end of the path


class Call(NamedTuple):
    numbers: tuple[int | None, int | None]  # on x86-64, and on Arm
    operands: tuple[Operand, ...]
    flags: int | None = None


def _by_path(effect: Effect, path: int = 0, follows: bool = False) -> tuple[Operand]:
    return (Operand(effect, None, path, follows),)


def _at(effect: Effect, folder: int = 0, follows: bool = False) -> tuple[Operand]:
    return (Operand(effect, folder, folder + 1, follows),)


_EDIT, _EDIT_LINK, _EDIT_AT = _by_path("edit", follows=True), _by_path("edit"), _at("edit", follows=True)
_EDIT_OPEN = (Operand("edit", 0, None, True),)

CALLS = {
    "open": Call((2, None), _EDIT, flags=1),
    "openat": Call((257, 56), _EDIT_AT, flags=2),
    "creat": Call((85, None), _EDIT),
    "truncate": Call((76, 45), _EDIT),
    "mkdir": Call((83, None), _by_path("make")),
    "mkdirat": Call((258, 34), _at("make")),
    "mknod": Call((133, None), _by_path("make")),
    "mknodat": Call((259, 33), _at("make")),
    "symlink": Call((88, None), _by_path("make", 1)),
    "symlinkat": Call((266, 36), _at("make", 1)),
    "link": Call((86, None), _by_path("link") + _by_path("make", 1)),
    "linkat": Call((265, 37), _at("link") + _at("make", 2), flags=4),
    "rmdir": Call((84, None), _by_path("remove")),
    "unlink": Call((87, None), _by_path("remove")),
    "unlinkat": Call((263, 35), _at("remove")),
    "rename": Call((82, None), _by_path("move") + _by_path("put", 1)),
    "renameat": Call((264, 38), _at("move") + _at("put", 2)),
    "renameat2": Call((316, 276), _at("move") + _at("put", 2), flags=4),
    "chmod": Call((90, None), _EDIT),
    "fchmod": Call((91, 52), _EDIT_OPEN),
    "fchmodat": Call((268, 53), _EDIT_AT),
    "fchmodat2": Call((452, 452), _EDIT_AT, flags=3),
    "chown": Call((92, None), _EDIT),
    "fchown": Call((93, 55), _EDIT_OPEN),
    "lchown": Call((94, None), _EDIT_LINK),
    "fchownat": Call((260, 54), _EDIT_AT, flags=4),
    "utime": Call((132, None), _EDIT),
    "utimes": Call((235, None), _EDIT),
    "futimesat": Call((261, None), _EDIT_AT),
    "utimensat": Call((280, 88), _EDIT_AT, flags=3),
    "setxattr": Call((188, 5), _EDIT),
    "lsetxattr": Call((189, 6), _EDIT_LINK),
    "fsetxattr": Call((190, 7), _EDIT_OPEN),
    "removexattr": Call((197, 14), _EDIT),
    "lremovexattr": Call((198, 15), _EDIT_LINK),
    "fremovexattr": Call((199, 16), _EDIT_OPEN),
    "bind": Call((49, 200), _by_path("make", 1)),
}
OPENS = ("open", "openat", "creat")
# io_uring_setup, openat2, setxattrat, removexattrat and file_setattr. Their users do without on older kernels too.
_UNSEEN = (425, 437, 463, 466, 469)
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _HOLD, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_OF_X32 = 0x40000000


class Machine(NamedTuple):
    column: int  # of Call.numbers
    architecture: int
    seccomp: int

    @property
    def names(self) -> dict[int, str]:
        numbered = ((call.numbers[self.column], name) for name, call in CALLS.items())
        return {number: name for number, name in numbered if number is not None}

    def filter(self, is_airtight: bool, holds_reads: bool) -> bytes:
        """An airtight filter denies what the guard cannot follow."""
        unseen = _NO_SUCH_CALL if is_airtight else _ALLOW
        program = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_IF_EQUAL, 1, 0, self.architecture), (_RETURN, 0, 0, unseen)]
        program += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, _OF_X32), (_RETURN, 0, 0, unseen)]
        for number, name in self.names.items():
            then = [(_RETURN, 0, 0, _HOLD)]
            if name in OPENS and (place := CALLS[name].flags) and not holds_reads:
                flags = _ARGUMENTS_AT + 8 * place
                then = [(_LOAD, 0, 0, flags), (_IF_ANY_BIT, 0, 1, WRITING), *then, (_RETURN, 0, 0, _ALLOW)]
            program += [(_IF_EQUAL, 0, len(then), number), *then]
        for number in _UNSEEN:
            program += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, unseen)]
        return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, (_RETURN, 0, 0, _ALLOW)])


MACHINE = {"x86_64": Machine(0, 0xC000003E, 317), "aarch64": Machine(1, 0xC00000B7, 277)}.get(platform.machine())
