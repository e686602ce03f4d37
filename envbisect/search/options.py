"""What the user tells a search beside the criterion."""

from dataclasses import dataclass

from envbisect.model.changes import changes_between
from envbisect.model.lock import Key, Lock


@dataclass(frozen=True)
class SearchOptions:
    suspects: frozenset[Key] = frozenset()
    held: frozenset[Key] = frozenset()
    skipped: frozenset[tuple[str, str]] = frozenset()  # releases, as name and version
    wide: bool = False  # several midpoints a block, where each block waits in a queue

    def allow(self, near: Lock, lock: Lock) -> bool:
        """Whether a lock that was solved from `near` respects --skip and --hold."""
        is_skipped = any((package.name, package.version) in self.skipped for package in lock.packages.values())
        return not is_skipped and self.held.isdisjoint(changes_between(near, lock))
