"""Drives the search: replays the journal, then measures what is missing."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbisect.bisection.ends import Ends
from envbisect.bisection.plan import Plan, plan
from envbisect.errors import BadInput
from envbisect.explain.run import Explainer, Explanation, clear_earlier
from envbisect.measure.executor import Conditions
from envbisect.measure.samples import Sample
from envbisect.measure.session import Session, check_device, open_session
from envbisect.packages.cache import Cache
from envbisect.packages.changes import changes_between
from envbisect.packages.lock import Lock
from envbisect.progress import Progress
from envbisect.resolve.options import Resolving
from envbisect.resolve.resolver import Resolver
from envbisect.search.evidence import Pair
from envbisect.search.lab import Request
from envbisect.search.search import Search
from envbisect.search.terms import Terms
from envbisect.search.verdict import Verdict

# Processes that usually follow a stage, for the estimate of the time left.
_PROCESSES_AFTER = {"ends": 40, "search": 32, "mend": 36, "confirm": 18, "rest": 16, "narrow": 16}


@dataclass(frozen=True)
class Options:
    conditions: Conditions
    out: Path = Path("envbisect-out")
    threshold: float = 1.05
    confidence: float = 0.95
    budget: float | None = None  # seconds of wall time
    suspects: Sequence[str] = ()
    held: Sequence[str] = ()
    skipped: Sequence[tuple[str, str]] = ()
    narrow: bool = True  # False stops at the group, and downloads nothing beyond the two environments
    fresh: bool = False
    resolving: Resolving = field(default_factory=Resolving)
    explain: bool = True  # profiles, remedies and a bundle, after the verdict


@dataclass(frozen=True)
class Cost:
    environments: int = 0
    processes: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Result:
    ends: Ends
    options: Options
    verdict: Verdict
    cost: Cost
    samples: Mapping[str, Sequence[Sample]] = field(default_factory=dict)  # by lock id
    names: Mapping[str, str] = field(default_factory=dict)  # by lock id
    journal: Path | None = None
    runtime: str | None = None
    explanation: Explanation | None = None

    def samples_of(self, lock: Lock) -> list[Sample]:
        return [sample for sample in self.samples.get(lock.id, ()) if sample.outcome != "broken"]


def dry_run(old: Path, new: Path, options: Options, cache: Cache, progress: Progress) -> Plan:
    ends, terms = _read(old, new, options, cache, progress)
    progress.doing("Planning")
    return plan(ends, terms, options.narrow, options.conditions.device, cache)


def bisect(old: Path, new: Path, options: Options, cache: Cache, progress: Progress) -> Result:
    started = time.monotonic()
    ends, terms = _read(old, new, options, cache, progress)
    catalog = ends.catalog if options.narrow else None
    search = Search(ends.old.lock, ends.new.lock, terms, catalog, (ends.old.label, ends.new.label))
    if search.request is None:
        return Result(ends, options, _for_the_inputs(search.verdict(), ends), Cost(seconds=time.monotonic() - started))

    doubts = check_device({end.label: end.lock for end in (ends.old, ends.new)}, options.conditions)
    ends = replace(ends, notes=(*ends.notes, *doubts))
    for line in (*doubts, f"Changes: {len(ends.graph.keys)}, in groups: {len(ends.graph.groups)}."):
        progress.say(line)
    deadline = started + (options.budget or math.inf)
    with open_session(list(search.ends), options.conditions, options.out, options.fresh, cache, progress) as session:
        _drive(search, session, deadline)
        verdict, samples, executor = search.verdict(), search.lab.evidence.samples, session.executor
        seconds = time.monotonic() - started + session.replayed_seconds
        cost = Cost(len(samples), sum(map(len, samples.values())) + executor.unrecorded, seconds)
        clear_earlier(options.out)
        if verdict.culprits:
            closest = verdict.culprits[0].causes[0].closest.pair
            session.aliases = {"last-fast": closest.fast.id, "first-slow": closest.slow.id}
        explanation = None
        if options.explain and not verdict.out_of_time and (verdict.slowdown_is_proven or _uses_torch(search)):
            if names := ", ".join(str(culprit.packages[0].change.key) for culprit in verdict.culprits):
                progress.say(f"Found {names}. Now for why, and for a fix; --no-explain leaves that out.")
            explanation = Explainer(search, verdict, session, options.out, deadline).run()
            session.aliases |= {"fixed": explanation.fix.candidate.lock.id} if explanation.fix else {}
        if verdict.kind != "inconclusive" and not verdict.out_of_time:
            session.journal.finish()
    ends = replace(ends, notes=(*ends.notes, *executor.runtime.notes))
    verdict, journal = _for_the_inputs(verdict, ends), session.journal.path
    return Result(ends, options, verdict, cost, samples, session.names, journal, executor.runtime.name, explanation)


def _uses_torch(search: Search) -> bool:
    return any("settings" in sample.facts for sample in search.lab.evidence.samples.get(search.ends.slow.id, ()))


def _for_the_inputs(verdict: Verdict, ends: Ends) -> Verdict:
    """The search speaks of the locks. If those lack a difference that the inputs have, the slowdown may lie there."""
    if verdict.kind != "no-slowdown" or not ends.erased:
        return verdict
    return replace(verdict, kind="inconclusive", suspects=tuple(map(ends.as_asked, ends.erased)), untried=True)


def _read(old: Path, new: Path, options: Options, cache: Cache, progress: Progress) -> tuple[Ends, Terms]:
    ends = Ends.read(old, new, Resolver(cache, progress, options.resolving))
    terms = _terms(ends, options)
    return ends.holding(terms.held), terms


def _terms(ends: Ends, options: Options) -> Terms:
    skipped = set()
    for name, version in options.skipped:
        for key in ends.keys_named([name], "--skip", changed=True):
            if version in (side.version for side in ends.graph.changes[key].sides):
                raise BadInput(
                    f"--skip {name}={version} is in one of the two environments.", "Skip a release between them."
                )
            skipped.add((key.name, version))
    return Terms(
        options.threshold,
        options.confidence,
        options.conditions.metric,
        max_pairs=math.inf if options.budget else Terms.max_pairs,
        suspects=ends.keys_named(options.suspects, "--suspect", changed=True),
        held=ends.keys_named(options.held, "--hold", changed=False),
        skipped=frozenset(skipped),
    )


def _drive(search: Search, session: Session, deadline: float) -> None:
    while request := search.request:
        for lock in request.block.locks:
            if lock.id not in session.names:
                session.name(lock, _name(lock, request, search.ends))
        processes = request.processes_left + _PROCESSES_AFTER[request.stage]
        if (samples := session.take(request.block, request.status, processes, deadline)) is None:
            return
        session.progress.doing("Choosing the next environment")
        search.record(samples)


def _name(lock: Lock, request: Request, ends: Pair) -> str:
    if lock in ends:
        return "old" if lock == ends.fast else "new"
    if name := request.names.get(lock.id):
        return name
    made, undone = (changes_between(end, lock) for end in ends)
    side, sign, changes = ("old", "+", made) if len(made) <= len(undone) else ("new", "-", undone)
    return f"{side} {sign} " + (", ".join(map(str, changes)) if len(changes) < 3 else f"{len(changes)} changes")
