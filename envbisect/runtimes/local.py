"""The local runtime: a prefix on this machine."""

from collections.abc import Mapping, Sequence

from envbisect.model.lock import Lock
from envbisect.runtimes.activation import activated, variables_for
from envbisect.runtimes.base import Runtime
from envbisect.runtimes.host import inherited_variables, lasting, whereabouts
from envbisect.runtimes.process import Child, Process
from envbisect.store.cache import Cache
from envbisect.store.prefix import Prefix


class LocalRuntime(Runtime):
    name = "local"
    sees_home = True

    def __init__(self, cache: Cache, reason: str = "") -> None:
        self.cache = cache
        self.inherited = inherited_variables(cache)
        self.description = f"local ({reason})" if reason else "local"
        self.identity = [self.name, lasting(self.inherited)]
        self.inherited = {**whereabouts(), **self.inherited}

    def start(self, lock: Lock, prefix: Prefix, command: Sequence[str], extra: Mapping[str, str]) -> Process:
        given, driver = {**self.inherited, **extra}, self.inherited.get("LD_LIBRARY_PATH", "")
        return Child(activated(command), variables_for(lock, prefix, self.cache, given, driver))
