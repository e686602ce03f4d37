"""Drives one search: replays the journal, then measures what is missing."""

from dataclasses import dataclass, replace

from envbisect.commands.bisect.ends import Ends
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Request
from envbisect.measure.session import Session
from envbisect.model.changes import changes_between
from envbisect.model.lock import Lock
from envbisect.search.search import Search
from envbisect.search.verdict import Verdict

# Processes that usually follow a stage, for the estimate of the time left.
_PROCESSES_AFTER = {"ends": 40, "search": 32, "crash": 36, "confirm": 18, "rest": 16, "narrow": 16}


@dataclass(frozen=True)
class Searched:
    ends: Ends
    search: Search

    @property
    def verdict(self) -> Verdict:
        """The search speaks of the locks. If those lack a difference that the inputs have, the cause may lie there."""
        verdict, ends = self.search.verdict(), self.ends
        if verdict.kind != "no-slowdown" or not ends.lost:
            return verdict
        return replace(verdict, kind="inconclusive", suspects=tuple(map(ends.as_asked, ends.lost)), untried=True)

    def noting(self, *notes: str) -> "Searched":
        return replace(self, ends=replace(self.ends, notes=(*self.ends.notes, *notes)))


def drive(search: Search, session: Session, deadline: float) -> None:
    while request := search.request:
        for lock in request.block.locks:
            if lock.id not in session.names:
                session.name(lock, _name(lock, request, search.ends))
        processes = request.processes_left + _PROCESSES_AFTER[request.stage]
        if (samples := session.take(request.block, request.status, processes, deadline)) is None:
            return
        session.progress.doing("Choosing the next environment")
        known = len(search.confirmed)
        search.record(samples)
        for name in search.confirmed[known:]:
            session.progress.say(f"Confirmed both ways: {name}.")


def _name(lock: Lock, request: Request, ends: Pair) -> str:
    if lock in ends:
        is_rebuilt = lock.container and not lock.image
        return ("old" if lock == ends.fast else "new") + " (built)" * bool(is_rebuilt)
    if name := request.names.get(lock.id):
        return name
    made, undone = (changes_between(end, lock) for end in ends)
    side, sign, changes = ("old", "+", made) if len(made) <= len(undone) else ("new", "-", undone)
    return f"{side} {sign} " + (", ".join(map(str, changes)) if len(changes) < 3 else f"{len(changes)} changes")
