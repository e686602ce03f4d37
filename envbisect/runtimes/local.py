"""The local runtime: a prefix on this machine."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from envbisect import strays
from envbisect.model.lock import Lock
from envbisect.runtimes.activation import activated, variables_for
from envbisect.runtimes.base import Runtime, work_folders
from envbisect.runtimes.host import inherited_variables, lasting, shared_with_a_daemon, whereabouts
from envbisect.runtimes.process import Child, Process
from envbisect.store.cache import Cache
from envbisect.store.prefix import Prefix
from envbisect.view.additions import TEMPORARY
from envbisect.view.base import Places, View


class LocalRuntime(Runtime):
    name = "local"

    def __init__(self, cache: Cache, folders: Sequence[Path] = (), reason: str = "") -> None:
        self.cache, self.folders = cache, folders
        self.inherited = inherited_variables(cache)
        self.description = f"local ({reason})" if reason else "local"
        self.identity = [self.name, lasting(self.inherited)]
        self.inherited = {**whereabouts(), **self.inherited}

    def places(self, variables: Mapping[str, str]) -> Places:
        near = (variables.get("HOME") or os.path.expanduser("~"), variables.get("TMPDIR") or TEMPORARY[0], *TEMPORARY)
        real = tuple(dict.fromkeys(map(os.path.realpath, near)))
        return Places(work_folders(self.folders), real, writable=shared_with_a_daemon(variables))

    def start(
        self, lock: Lock, prefix: Prefix, command: Sequence[str], extra: Mapping[str, str], view: View
    ) -> Process:
        given, driver = {**self.inherited, **extra}, self.inherited.get("LD_LIBRARY_PATH", "")
        variables = variables_for(lock, prefix, self.cache, given, view, driver) | {strays.MARK: strays.new_mark()}
        return Child(*view.launch(activated(command), variables))
