"""A bisection, from two inputs to a result."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbisect.commands.bisect.claims import Claims
from envbisect.commands.bisect.completing import Completion
from envbisect.commands.bisect.earlier import Earlier, Seen, step_back
from envbisect.commands.bisect.ends import Ends
from envbisect.commands.bisect.glance import glance, other_symptoms
from envbisect.commands.bisect.images import search_images
from envbisect.commands.bisect.next_command import with_the_next_command
from envbisect.commands.bisect.onward import as_given, rounds_after
from envbisect.commands.bisect.plan import Plan, plan
from envbisect.commands.bisect.searched import Searched
from envbisect.commands.cpu_build import offer_cpu_build
from envbisect.commands.given import Inputs
from envbisect.commands.options import RunOptions
from envbisect.errors import BadOption, EnvbisectError, OutOfTime, RunError, Unfinished
from envbisect.experiment.comparer import Comparer
from envbisect.experiment.doubts import Doubt, notes
from envbisect.experiment.driver import Budget, drive
from envbisect.experiment.evidence import Pair
from envbisect.experiment.metric import BETWEEN
from envbisect.experiment.sample import Sample
from envbisect.explain.candidates import Candidate
from envbisect.explain.commits.run import Terms, Tracer, has_commits
from envbisect.explain.commits.traced import Traced
from envbisect.explain.notes import Notes
from envbisect.explain.remedies import may_be_left
from envbisect.explain.rounds import Outcome, Rounds
from envbisect.explain.run import Explainer, Explanation
from envbisect.explain.written import clear_earlier, write_patch
from envbisect.measure.script import Script
from envbisect.measure.session import Session, check_device
from envbisect.model.changes import changes_between
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver
from envbisect.search.midpoints.listed import is_a_commit
from envbisect.search.options import SearchOptions
from envbisect.search.search import Search
from envbisect.search.verdict import Culprit, Verdict
from envbisect.store.cache import Cache
from envbisect.store.origins import Link, links_between


@dataclass(frozen=True)
class Hints:
    """What only a bisection is told. Packages are named as the user wrote them."""

    suspects: Sequence[str] = ()
    held: Sequence[str] = ()
    skipped: Sequence[tuple[str, str]] = ()
    narrow: bool = True  # False stops at the group, and downloads nothing beyond the two environments
    to_commit: bool = False
    sources: Mapping[str, str] = field(default_factory=dict)  # repositories, by canonical name
    earlier: Sequence[Sample] = ()  # of the same workload and symptom, which need not be taken again
    after: "Result | None" = None  # for another symptom. The search begins at its fix, and its own includes that.

    @property
    def begins(self) -> Candidate | None:
        fix = self.after and self.after.explanation and self.after.explanation.fix
        return fix.candidate if fix else None


@dataclass(frozen=True)
class Cost:
    environments: int = 0
    processes: int = 0
    seconds: float = 0.0
    benchmark_seconds: float = 0.0  # of those, inside the benchmark's processes


@dataclass(frozen=True)
class Applied:
    files: Sequence[Path] = ()
    problem: str = ""  # why none was written


@dataclass(frozen=True)
class Result:
    ends: Ends
    options: RunOptions
    hints: Hints
    verdict: Verdict
    cost: Cost
    comparer: Comparer
    names: Mapping[str, str] = field(default_factory=dict)  # by lock id
    journal: Path | None = None
    runtime: str | None = None
    explanation: Explanation | None = None
    links: Sequence[Link] = ()  # to what changed in the culprits
    later: Sequence["Result"] = ()  # each begins where the culprits so far are held back, and has its own symptom
    held: Candidate | None = None  # at which a later round begins
    outcome: Outcome | None = None  # of the workload with all culprits held back
    applied: Applied | None = None
    traced: Mapping[Pair, Traced] = field(default_factory=dict)  # by a cause's closest pair

    @property
    def culprits(self) -> list[Culprit]:
        return [culprit for own in self.rounds for culprit in own.verdict.culprits]

    @property
    def fixed(self) -> Lock | None:
        """The fix as it was run, if the workload has passed in it."""
        if not (self.explanation and (fix := self.explanation.fix)):
            return None
        left = may_be_left(self.comparer.criterion, self.verdict.slowdown)
        return fix.candidate.lock if fix.outcome == "restores" or fix.left < left else None

    @property
    def rounds(self) -> list["Result"]:
        return [self, *self.later]


Tell = Callable[[Result], None]  # of what is known, before each stage that follows the verdict


def dry_run(old: Path, new: Path, options: RunOptions, hints: Hints, cache: Cache, progress: Progress) -> Plan:
    ends, _ = Completion(options, cache, progress).read(old, new, in_place=False)
    chosen = _search_options(ends, options, hints)
    offer_cpu_build([ends.old, ends.new], options.conditions, cache, progress)
    progress.doing("Planning")
    return plan(ends.holding(chosen.held), chosen, hints.narrow, options.conditions.device, cache)


def bisect(
    old: Path | None,
    new: Path,
    options: RunOptions,
    hints: Hints,
    cache: Cache,
    progress: Progress,
    tell: Tell = lambda _: None,
) -> Result:
    """Without `old`, `new` is a list, and is compared with an earlier release."""
    script = options.conditions.workload
    if isinstance(script, Script) and options.criterion.symptom_name == "difference" and Inputs.is_a_list(old or new):
        options = options.with_workload(script.as_in_a_session())
    budget, completion = Budget(options.budget), Completion(options, cache, progress)

    def look(earlier: Path) -> Seen:
        if budget.left <= 0:
            raise OutOfTime
        verdict = completion.attempt(earlier, new, lambda ends, _, own: glance(ends, own, budget, cache, progress))
        if verdict.out_of_time and not verdict.slowdown_is_proven:
            raise OutOfTime
        return (
            "good" if verdict.slowdown_is_proven else "fine" if options.criterion.symptom_name == "failure" else "alike"
        )

    def work(ends: Ends, inputs: Inputs, options: RunOptions) -> Result:
        ends = replace(ends, remarks=(*filter(None, [earlier.remark]), *ends.remarks))
        if ends.old.lock == ends.new.lock and any("--with replaces" in note for note in ends.notes):
            raise BadOption("--with replaces all that the two inputs differ in.", "Leave that package out of --with.")
        for line in ends.stand_ins():
            progress.say(line)
        offer_cpu_build([ends.old, ends.new], options.conditions, cache, progress)
        in_use = [earlier.old, new, *options.conditions.workload.sources]
        result = _of_what_got_worse(ends, inputs, in_use, options, hints, budget, tell)
        if result.verdict.kind == "no-slowdown" and ends.named and not any(d.find for d in result.verdict.doubts):
            before, others = budget.processes, other_symptoms(ends, options, budget, cache, progress)
            cost = replace(result.cost, processes=result.cost.processes + budget.processes - before)
            return replace(result, verdict=result.verdict.doubted(others), cost=cost)
        return result

    try:
        with budget.enforced():
            earlier = Earlier(old, "") if old else step_back(new, look, options, cache, progress)
            return completion.attempt(earlier.old, new, work)
    except OutOfTime:
        longer = options.again_with(f"--budget={math.ceil(4 * budget.seconds / 60)}m")
        raise Unfinished("The budget ended before the two environments were ready.", f"To go on: {longer}") from None
    except EnvbisectError as error:
        raise with_the_next_command(error, old, new, options) from None


def _of_what_got_worse(
    ends: Ends, inputs: Inputs, in_use: Sequence[Path], options: RunOptions, hints: Hints, budget: Budget, tell: Tell
) -> Result:
    """That may be another figure than the one that was measured first."""
    result, progress = _bisect(ends, inputs, in_use, options, hints, budget, tell), inputs.resolver.progress
    workload, worse = options.conditions.workload, next((w for w in result.verdict.also_worse if w.takes_over), None)
    if not worse:
        return result
    verb = "timed" if worse.metric.unit == "seconds" else "measured"
    said = f"{worse.title} is what got worse, so that was {verb}, as with {worse.flag}."
    progress.say(said)
    if isinstance(workload, Script):
        stepping = result.comparer.evidence.stepping
        workload = replace(workload, stepping=stepping, times_between=worse.metric.name == BETWEEN)
    options = replace(options, conditions=replace(options.conditions, workload=workload, metric=worse.metric))
    second = _bisect(ends, inputs, in_use, options, hints, budget, tell)
    return replace(second, verdict=second.verdict.doubted([Doubt(said)]))


def _bisect(
    ends: Ends, inputs: Inputs, in_use: Sequence[Path], options: RunOptions, hints: Hints, budget: Budget, tell: Tell
) -> Result:
    cache, progress = inputs.resolver.cache, inputs.resolver.progress
    first, in_vain = _begin(ends, options, hints, ends_only=bool(inputs.images)), budget.processes
    if first.search.is_finished:
        clear_earlier(options.out, in_use)
        return Result(first.ends, options, hints, first.verdict, Cost(seconds=budget.spent), first.search.comparer)

    obstacles = check_device({end.label: end.lock for end in (first.ends.old, first.ends.new)}, options.conditions)
    graph = first.ends.graph
    inside = len(changes_between(graph.old.contents, graph.new.contents))
    for line in (*obstacles, f"Changes: {inside}" + f", in groups: {len(graph.groups)}" * (not inputs.images) + "."):
        progress.say(line)
    with options.session(first.search.ends, budget, cache, progress, hints.to_commit) as session:
        searches = []

        def finish(begun: Searched) -> Searched:
            searches.append(begun.search)
            try:
                with suppress(OutOfTime):
                    drive(begun.search.run(), session)
            except (RunError, OSError) as error:
                if not begun.verdict.culprits:
                    raise
                cause = " ".join(getattr(error, "cause", str(error)).split())[:300]
                return begun.noting(f"The search was cut short, and the same command goes on from here. {cause}")
            return begun

        def search(ends: Ends, threshold: float, suspects: Sequence[str]) -> Searched:
            begun = _begin(
                ends, replace(options, threshold=threshold), replace(hints, suspects=suspects or hints.suspects)
            )
            how = "built" if ends.catalog else "captured"
            begun.search.comparer.names |= {ends.old.lock.id: f"old ({how})", ends.new.lock.id: f"new ({how})"}
            return finish(begun)

        found = finish(first)
        if inputs.images:
            found = search_images(found, inputs, search, hints.narrow)
        found = found.noting(*obstacles)
        result = _carry_on(found, searches, session, options, hints, inputs.resolver, in_use, tell)
        verdict, explanation = result.verdict, result.explanation
        traced = result.traced.values()
        is_cut_short = verdict.out_of_time or (explanation and explanation.notes.out_of_time)
        is_cut_short = is_cut_short or any(own.out_of_time for own in traced)
        # More samples would not lift a doubt, and whatever the user does about it needs new ones.
        is_over = verdict.kind != "inconclusive" or any(doubt.is_grave for doubt in verdict.doubts)
        if is_over and not is_cut_short:
            has_run_commits = any(lock.managed_by("source") for lock in session.locks)
            session.journal.finish(at_a_release=bool(verdict.culprits) and not has_run_commits)
    verdict = replace(verdict, out_of_time=verdict.out_of_time and budget.left <= 0)
    cost = replace(result.cost, processes=in_vain + result.cost.processes)
    return replace(result, verdict=verdict.doubted(session.doubts), cost=cost)


def _carry_on(
    found: Searched,
    searches: Sequence[Search],
    session: Session,
    options: RunOptions,
    hints: Hints,
    resolver: Resolver,
    in_use: Sequence[Path],
    tell: Tell,
) -> Result:
    """From the first verdict to the later rounds and the fix. A slowdown hardly hides another, so its verdict is told
    before those."""
    claims, budget, troubles = Claims(found.search), session.executor.budget, Notes()
    verdict = claims.verdict(found.verdict)
    verdict = verdict.doubted(session.departures) if verdict.kind == "no-slowdown" else verdict
    earlier = hints.begins if found.ends.unheld else None
    rounds = rounds_after(found, verdict, earlier, resolver if options.explain else None)
    if not rounds.is_timed and found.search.is_finished:
        with troubles.if_cut_short("The search for further culprits"):
            drive(rounds.run(), session)
        rounds.take_stock()
    verdict = replace(verdict, out_of_time=verdict.out_of_time or troubles.out_of_time)
    verdict = verdict.doubted(notes(() if troubles.out_of_time else troubles.texts))
    cost = _cost([*searches, *rounds.searches], budget.spent + session.replayed_seconds)
    clear_earlier(options.out, in_use)
    where = session.names, session.journal.path, session.executor.runtime.name
    first = Result(found.ends, options, hints, verdict.doubted(session.doubts), cost, found.search.comparer, *where)
    result = _with_rounds(first, rounds, resolver.cache)
    if explanation := _explain(rounds, session, result, tell):
        verdict = claims.verdict(verdict)  # the remedies have run some locks again
        result = _with_rounds(replace(first, verdict=verdict), rounds, resolver.cache)
        result = replace(result, explanation=(explanation := claims.explanation(explanation, verdict)))
        if result.fixed and explanation.draft:
            with explanation.notes.if_cut_short("Writing the patch"):
                explanation.has_patch = write_patch(options.out, explanation.draft.patch, explanation.notes)
    return replace(_to_commits(result, rounds, session, tell), verdict=verdict)


def _to_commits(result: Result, rounds: Rounds, session: Session, tell: Tell) -> Result:
    """Whoever gives a commit as an end has asked for that already."""
    hints, catalog, traced = result.hints, result.ends.catalog, dict[Pair, Traced]()
    causes = {cause.closest.pair: cause for culprit in result.culprits for cause in culprit.causes}
    terms = Terms(hints.sources, catalog.wheels.index.lines if catalog and catalog.wheels else [])
    for subject in rounds.subjects if not result.verdict.out_of_time else ():
        for cause in (causes[c.closest.pair] for c in subject.culprit.causes if c.closest.pair in causes):
            is_at_a_commit = any(map(is_a_commit, filter(None, (cause.leader.last_fast, cause.leader.first_slow))))
            if has_commits(cause) and (hints.to_commit or (is_at_a_commit and hints.narrow)):
                tell(replace(result, traced=dict(traced)))
                traced[cause.closest.pair] = Tracer(subject, cause, session, terms).run()
    return replace(result, traced=traced)


def _with_rounds(first: Result, rounds: Rounds, cache: Cache) -> Result:
    """They rest on the first verdict."""
    later = [
        replace(
            first,
            ends=first.ends.beginning_at(own.search.ends.slow),
            verdict=as_given(own, first.ends),
            comparer=own.search.comparer,
            held=own.begins,
        )
        for own in rounds.all[1:]
        if first.verdict.culprits
    ]
    links = [link for own in (first, *later) for link in _links(own.verdict, cache)]
    return replace(first, later=later, links=links, outcome=rounds.outcome if first.verdict.culprits else None)


def _begin(ends: Ends, options: RunOptions, hints: Hints, ends_only: bool = False) -> Searched:
    # Packages cannot be named while they are inside an image.
    chosen = _search_options(ends, options, Hints() if ends_only else hints)
    if hints.after and hints.begins and hints.after.ends.as_given.new.lock == ends.new.lock:
        ends = ends.beginning_at(hints.begins.lock)
    ends = ends.holding(chosen.held)
    pair, labels = Pair(ends.old.lock, ends.new.lock), (ends.old.label, ends.new.label)
    catalog = ends.catalog if hints.narrow else None
    return Searched(ends, Search(pair, options.criterion, chosen, catalog, labels, ends_only, list(hints.earlier)))


def _links(verdict: Verdict, cache: Cache) -> Iterator[Link]:
    for cause in (cause for culprit in verdict.culprits for cause in culprit.causes):
        if (fast := cause.leader.last_fast) and (slow := cause.leader.first_slow):
            yield from links_between(fast, slow, cause.closest.pair.slow, cache)


def _cost(searches: Sequence[Search], seconds: float) -> Cost:
    blocks = (block for search in searches for block in search.comparer.evidence.blocks)
    samples = {id(sample): sample for block in blocks for sample in block}.values()  # rounds share some
    environments, processes = len({sample.lock for sample in samples}), sum(sample.processes for sample in samples)
    return Cost(environments, processes, seconds, sum(sample.seconds for sample in samples))


def _explain(rounds: Rounds, session: Session, result: Result, tell: Tell) -> Explanation | None:
    search, verdict, options = rounds.all[0].search, rounds.all[0].verdict, result.options
    if verdict.culprits:
        closest = verdict.culprits[0].causes[0].closest.pair
        session.aliases = {"last-fast": closest.fast.id, "first-slow": closest.slow.id}
        session.aliases |= {"last-good": closest.fast.id, "first-bad": closest.slow.id}
    uses_torch = not options.conditions.symptom and any(
        sample.seen.settings for sample in search.comparer.evidence.attempts(search.ends.slow)
    )
    is_moot = result.verdict.out_of_time or any(worse.takes_over for worse in verdict.also_worse)
    if not options.explain or is_moot or not (verdict.slowdown_is_proven or uses_torch):
        return None
    if verdict.culprits:
        tell(result)
    explanation = Explainer(rounds, session, options.out, result.cost.seconds).run()
    session.aliases |= {"fixed": explanation.fix.candidate.lock.id} if explanation.fix else {}
    return explanation


def _search_options(ends: Ends, options: RunOptions, hints: Hints) -> SearchOptions:
    for name in hints.sources:
        if not any(name in dict(package.provides) for package in ends.new.lock.packages.values()):
            ends.keys_named([name], "--source", changed=False)
    skipped = set()
    for name, version in hints.skipped:
        for key in ends.keys_named([name], "--skip", changed=True):
            if version in (side.version for side in ends.graph.changes[key].sides):
                raise BadOption(
                    f"--skip {name}={version} is in one of the two environments.", "Skip a release between them."
                )
            skipped.add((key.name, version))
    return SearchOptions(
        ends.keys_named(hints.suspects, "--suspect", changed=True) or ends.named,
        ends.keys_named(hints.held, "--hold", changed=False),
        frozenset(skipped),
        wide=options.conditions.slurm is not None,
    )
