"""Finds the best protection that works here, by trying each."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from envbisect import strays
from envbisect.errors import BadInput
from envbisect.probe import enter
from envbisect.view.base import Launch, Places, Protection, View
from envbisect.view.calls import MACHINE
from envbisect.view.copy import Copies
from envbisect.view.overlay import Overlays

VARIABLE = "ENVBISECT_PROTECTION"

_REMOTE = ("nfs", "lustre", "gpfs", "cifs", "smb", "ceph", "beegfs", "panfs", "wekafs", "fuse", "afs", "9p", "virtiofs")
_IN_MEMORY = ("tmpfs", "ramfs")

# Runs a process that does nothing in a view. Returns why that failed, or nothing.
Attempt = Callable[[View], str]


class NoProtection(Exception):
    """Carries the reasons."""


def scratch_folders(spare: str) -> list[str]:
    """Local disks first, then memory. Never the network, whose speed is not the job's."""
    table = enter.mounts()

    def kind(folder: str) -> str:
        return table[max((place for place in table if enter.is_within(folder, place)), key=len, default="/")][0]

    usual = (tempfile.gettempdir(), "/tmp", "/var/tmp", spare, enter.SHARED_MEMORY)
    folders = [folder for folder in dict.fromkeys(map(os.path.realpath, usual)) if os.access(folder, os.W_OK)]
    known = {folder: kind(folder) if "/" in table else "" for folder in folders}
    local = [folder for folder in folders if not known[folder].startswith(_REMOTE)]
    return sorted(local or folders, key=lambda folder: known[folder] in _IN_MEMORY)


def on_this_machine(view: View) -> str:
    return status_of(view.launch(["true"], strays.marked({"PATH": os.environ.get("PATH", os.defpath)})))


def status_of(launch: Launch) -> str:
    done = strays.run(launch.command, launch.variables, descriptors=launch.descriptors)
    return why_it_failed(done.stderr) if done.returncode else ""


def why_it_failed(output: str) -> str:
    return "".join(output.strip().splitlines()[-1:]).removeprefix(f"{enter.FAILED}: ") or "it ended at once"


def choose(places: Places, spare: str, attempt: Attempt = on_this_machine, may_guard: bool = True) -> Protection:
    """Raises NoProtection. `spare` is a folder of ours, should the temporary ones not do."""
    wanted, reasons = os.environ.get(VARIABLE, ""), {}
    if wanted not in ("", Overlays.name, Copies.name):
        raise BadInput(f"{VARIABLE} is '{wanted}'.", f"Set it to {Overlays.name} or {Copies.name}, or unset it.")
    scratches = scratch_folders(spare)
    for name, candidates in ((Overlays.name, _overlays(scratches, may_guard)), (Copies.name, _copies(scratches))):
        for candidate in candidates if wanted in ("", name) else ():
            protection = candidate()
            if not (problem := works(protection, places, attempt)):
                return protection
            protection.close()
            reasons[name] = problem
            if problem.startswith("a namespace") and getattr(protection, "as_a_user", False):
                break
        if name == Copies.name and not MACHINE:
            reasons[name] = "the guard does not know this processor"
    raise NoProtection("; ".join(f"no {name} ({reason})" for name, reason in reasons.items()))


def works(protection: Protection, places: Places, attempt: Attempt) -> str:
    try:
        with closing(protection.open(places, is_timed=False)) as view:
            return attempt(view)
    except OSError as error:
        return str(error)


def _overlays(scratches: Sequence[str], may_guard: bool) -> Iterator[Callable[[], Protection]]:
    for as_a_user in (False, True) if os.geteuid() == 0 else (True,):
        for scratch in scratches:  # a layer cannot lie on another overlay, which is what a container is
            for has_guard in (True, False) if may_guard and MACHINE else (False,):
                yield partial(Overlays, scratch, as_a_user, has_guard)


def _copies(scratches: Sequence[str]) -> Iterator[Callable[[], Protection]]:
    return iter([partial(Copies, scratches[0])] if MACHINE else [])
