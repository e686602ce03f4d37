"""A bisection, from two inputs to a result."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbisect.commands.bisect.drive import Searched, drive
from envbisect.commands.bisect.ends import Ends
from envbisect.commands.bisect.images import search_images
from envbisect.commands.bisect.plan import Plan, plan
from envbisect.commands.given import Inputs
from envbisect.errors import BadOption
from envbisect.experiment.criterion import Terms
from envbisect.experiment.sample import Sample
from envbisect.explain.run import Explainer, Explanation
from envbisect.explain.written import clear_earlier
from envbisect.measure.executor import Conditions
from envbisect.measure.session import Session, check_device, open_session
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.resolve.options import Resolving
from envbisect.resolve.resolver import Resolver
from envbisect.search.search import Search
from envbisect.search.verdict import Verdict
from envbisect.store.cache import Cache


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
    benchmark_seconds: float = 0.0  # of those, inside the benchmark's processes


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
    resolver = Resolver(cache, progress, options.resolving)
    ends = Ends.read(old, new, resolver, options.conditions.runtime.name)
    terms = _terms(ends, options)
    progress.doing("Planning")
    return plan(ends.holding(terms.held), terms, options.narrow, options.conditions.device, cache)


def bisect(old: Path, new: Path, options: Options, cache: Cache, progress: Progress) -> Result:
    started = time.monotonic()
    deadline, resolver = started + (options.budget or math.inf), Resolver(cache, progress, options.resolving)
    inputs = Inputs([old, new], resolver, options.conditions.runtime.name)
    given, in_use = inputs.as_they_are(), [old, new, *options.conditions.workload.sources]
    ends = Ends.as_they_are(*given) if inputs.images else Ends.of(*given, resolver=resolver)
    first = _begin(ends, _for_images(options) if inputs.images else options, ends_only=bool(inputs.images))
    if first.search.request is None:
        clear_earlier(options.out, in_use)
        return Result(first.ends, options, first.verdict, Cost(seconds=time.monotonic() - started))

    doubts = check_device({end.label: end.lock for end in (first.ends.old, first.ends.new)}, options.conditions)
    for line in (*doubts, f"Changes: {len(first.ends.graph.keys)}, in groups: {len(first.ends.graph.groups)}."):
        progress.say(line)
    with open_session(
        list(first.search.ends), options.conditions, options.out, options.fresh, cache, progress
    ) as session:
        searches: list[Search] = []

        def finish(begun: Searched) -> Searched:
            searches.append(begun.search)
            drive(begun.search, session, deadline)
            return begun

        def search(ends: Ends, threshold: float) -> Searched:
            chosen = replace(options, threshold=threshold)
            return finish(_begin(ends, chosen if ends.catalog else _for_images(chosen)))

        found = finish(first)
        if inputs.images:
            found = search_images(found, inputs, search)
        verdict, executor = found.verdict, session.executor
        timed = [samples for search in searches for samples in search.experiment.evidence.samples.values()]
        seconds = time.monotonic() - started + session.replayed_seconds
        inside = sum(sample.seconds for samples in timed for sample in samples)
        cost = Cost(
            len({samples[0].lock for samples in timed}), sum(map(len, timed)) + executor.unrecorded, seconds, inside
        )
        clear_earlier(options.out, in_use)
        explanation = _explain(found, session, options, deadline)
        is_cut_short = verdict.out_of_time or (explanation and explanation.out_of_time)
        if found.search.verdict().kind != "inconclusive" and not is_cut_short:
            session.journal.finish()
    ends, samples = found.noting(*doubts, *executor.runtime.notes).ends, found.search.experiment.evidence.samples
    journal, runtime = session.journal.path, executor.runtime.name
    return Result(ends, options, verdict, cost, samples, session.names, journal, runtime, explanation)


def _begin(ends: Ends, options: Options, ends_only: bool = False) -> Searched:
    terms = _terms(ends, options)
    ends = ends.holding(terms.held)
    catalog = ends.catalog if options.narrow else None
    return Searched(
        ends, Search(ends.old.lock, ends.new.lock, terms, catalog, (ends.old.label, ends.new.label), ends_only)
    )


def _for_images(options: Options) -> Options:
    """Packages are named for the rebuilt environments alone."""
    return replace(options, suspects=(), held=(), skipped=())


def _explain(found: Searched, session: Session, options: Options, deadline: float) -> Explanation | None:
    verdict, search = found.verdict, found.search
    if verdict.culprits:
        closest = verdict.culprits[0].causes[0].closest.pair
        session.aliases = {"last-fast": closest.fast.id, "first-slow": closest.slow.id}
    uses_torch = any(
        "settings" in sample.facts for sample in search.experiment.evidence.samples.get(search.ends.slow.id, ())
    )
    if not options.explain or verdict.out_of_time or not (verdict.slowdown_is_proven or uses_torch):
        return None
    if names := ", ".join(str(culprit.packages[0].change.key) for culprit in verdict.culprits):
        session.progress.say(f"Found {names}. Now for why, and for a fix; --no-explain leaves that out.")
    explanation = Explainer(search, verdict, session, options.out, deadline).run()
    session.aliases |= {"fixed": explanation.fix.candidate.lock.id} if explanation.fix else {}
    return explanation


def _terms(ends: Ends, options: Options) -> Terms:
    skipped = set()
    for name, version in options.skipped:
        for key in ends.keys_named([name], "--skip", changed=True):
            if version in (side.version for side in ends.graph.changes[key].sides):
                raise BadOption(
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
        wide=options.conditions.slurm is not None,
    )
