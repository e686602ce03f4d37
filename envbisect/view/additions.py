"""What a process without an overlay adds to the machine's own temporary folders, which programs name outright.

These files are real while it runs. Only they are removed after it: another program may have put its own beside them.
"""

import os
from contextlib import suppress

from envbisect import strays
from envbisect.probe.enter import SHARED_MEMORY, is_within
from envbisect.view.guard import Change

TEMPORARY = ("/tmp", "/var/tmp")


class Additions:
    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.have_fixed_names = False  # those in shared memory are a process's own

    def allow(self, change: Change) -> bool:
        folder = os.path.dirname(change.path)
        is_new = change.found is None and (folder in (SHARED_MEMORY, *TEMPORARY) or folder in self.paths)
        return is_new or change.path in self.paths

    def note(self, first: Change, last: Change) -> None:
        """Of a call that is about to be made. A rename or a link has two changes, and any other call the same one."""
        inside = [path for path in self.paths if is_within(path, first.path)] if first.effect == "move" else []
        if self.allow(last) and last.effect != "remove":
            for path in (last.path, *(last.path + path.removeprefix(first.path) for path in inside)):
                self.paths.add(path)
                strays.remove_if_killed(path, with_contents=False)
            self.have_fixed_names |= not is_within(last.path, SHARED_MEMORY)
        is_removed = first.effect == "remove" and not os.path.isdir(first.path)
        for path in self.paths & {first.path} if is_removed else set(inside) - {last.path}:
            self.paths.remove(path)
            strays.forget(path)

    def remove(self) -> None:
        for path in sorted(self.paths, reverse=True):
            with suppress(OSError):
                if os.path.realpath(folder := os.path.dirname(path)) == folder:
                    os.rmdir(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)
            strays.forget(path)
