"""What a fix asks for, and what comes of making it in the user's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbisect.model.lock import Key, Lock, Package

Step = tuple[str, str]  # what to do, and what to type


@dataclass(frozen=True)
class Wanted:
    """One package of a fix."""

    key: Key
    package: Package | None  # exactly as the search tested it; None if it has to go
    allowed: str = ""  # keeps the bad releases out, as "<2.1.0" does; empty if only this release or build will do
    is_unlisted: bool = False  # only its URL gives it
    may_be_rebuilt: bool = False  # its release may have a later build


@dataclass(frozen=True)
class Edited:
    path: Path  # with no link in it
    before: bytes | None  # None for a new file
    after: bytes


@dataclass(frozen=True)
class Draft:
    steps: Sequence[Step]  # who follows them by hand gets the same files
    files: Sequence[Edited] = ()  # empty if it was not tried
    lock: Lock | None = None  # read back from those files; None if it was not tried
    why_untried: str = ""  # a sentence, and perhaps indented lines of the tool's own words
    patch: str = ""  # for `git apply`; encode it as UTF-8 with errors="surrogateescape"
    notes: Sequence[str] = ()


class NotTried(Exception):
    """Carries a sentence on why the fix cannot be made in the user's files."""
