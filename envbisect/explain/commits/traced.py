"""What came of going from a culprit's release to its commit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from envbisect.model.commits import Commit
from envbisect.model.lock import Key
from envbisect.search.commits import Found, State

Outcome = Literal["commit", "missing fix", "packaging", "out of reach", "unconfirmed", "no repository"]


@dataclass(frozen=True)
class End:
    version: str
    sha: str
    tag: str = ""  # none if the user's file names the commit

    @property
    def ref(self) -> str:
        return self.tag or self.sha


@dataclass(frozen=True)
class Later:
    """The newest release, or the head of the default branch."""

    name: str
    state: State
    sha: str = ""
    over: str = ""  # the release whose compiled code it ran with


@dataclass
class Traced:
    key: Key
    outcome: Outcome = "no repository"
    why: str = ""  # it names no commit
    web: str = ""  # the repository's pages
    ends: Sequence[End] = ()
    row: Sequence[Commit] = ()  # from the one's commit to the other's
    project: str = ""  # the folder of the repository in which its build is described
    found: Found | None = None
    changed: Sequence[str] = ()  # by the commit
    ran: Sequence[str] = ()  # of those, the ones whose functions the workload calls, and data that it reads
    imported: Sequence[str] = ()  # and the ones that it only imports
    is_partial: bool = False  # the commit brings only a part of the symptom
    patches: Sequence[str] = ()  # of conda's recipe
    unlike_its_tag: Sequence[str] = ()  # Python files of the bad release
    newest: Later | None = None
    head: Later | None = None
    notes: list[str] = field(default_factory=list)
    out_of_time: bool = False
    seconds: float = 0.0
