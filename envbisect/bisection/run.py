"""Drives the search: replays the journal, then measures what is missing."""

import math
import os
import platform
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from envbisect import __version__
from envbisect.bisection.ends import Ends
from envbisect.errors import BadInput, EnvbisectError, Unavailable
from envbisect.measure.executor import Conditions, Executor
from envbisect.measure.journal import Journal
from envbisect.measure.samples import Sample
from envbisect.packages.cache import Cache
from envbisect.packages.changes import changes_between
from envbisect.packages.lock import Lock, digest
from envbisect.packages.resolve import Resolver
from envbisect.progress import Progress
from envbisect.runtimes.local import LocalRuntime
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

    def samples_of(self, lock: Lock) -> list[Sample]:
        return [sample for sample in self.samples.get(lock.id, ()) if sample.outcome != "broken"]


def bisect(old: Path, new: Path, options: Options, cache: Cache, progress: Progress) -> Result:
    started = time.monotonic()
    ends = Ends.read(old, new, Resolver(cache, progress))
    terms = _terms(ends, options)
    ends = ends.holding(terms.held)
    catalog = ends.catalog if options.narrow else None
    search = Search(ends.old.lock, ends.new.lock, terms, catalog, (ends.old.label, ends.new.label))
    if search.request is None:
        return Result(ends, options, search.verdict(), Cost(seconds=time.monotonic() - started))

    runtime = LocalRuntime(cache)
    progress.say(f"Changes: {len(ends.graph.keys)}, in groups: {len(ends.graph.groups)}.")
    progress.say(f"Device: {options.conditions.device.description}. Runtime: {runtime.name}.")
    executor = Executor(options.conditions, runtime, cache, progress)
    with closing(Journal(options.out, _fingerprint(ends, options, runtime), options.fresh)) as journal:
        driver = _Driver(search, ends, executor, journal, progress)
        try:
            driver.run(deadline=started + (options.budget or math.inf))
        except EnvbisectError as error:
            if not isinstance(error, Unavailable):
                journal.finish()  # whatever the user mends, the failed samples must not come back
            raise
        verdict = search.verdict()
        if verdict.kind != "inconclusive" and not verdict.out_of_time:
            journal.finish()
    samples = search.lab.evidence.samples
    seconds = time.monotonic() - started + driver.replayed_seconds
    cost = Cost(len(samples), sum(map(len, samples.values())) + executor.priming_runs, seconds)
    return Result(ends, options, verdict, cost, samples, driver.names, journal.path)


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


def _fingerprint(ends: Ends, options: Options, runtime: LocalRuntime) -> str:
    """The threshold, confidence and budget are left out: samples stay good when the terms change."""
    conditions = options.conditions
    inherited = {name: value for name, value in runtime.inherited.items() if not name.startswith("SLURM_")}
    return digest(
        [__version__, ends.old.lock.id, ends.new.lock.id, conditions.workload.fingerprint(), conditions.metric.name],
        [conditions.device.request, conditions.device.description, dict(conditions.variables), inherited, runtime.name],
        [platform.node(), platform.release(), len(os.sched_getaffinity(0)), os.getcwd()],
    )


class _Driver:
    def __init__(self, search: Search, ends: Ends, executor: Executor, journal: Journal, progress: Progress) -> None:
        self.search, self.ends, self.executor, self.journal, self.progress = search, ends, executor, journal, progress
        self.names: dict[str, str] = {}
        self.replayed_seconds = 0.0
        self._recorded: defaultdict[tuple[str, ...], deque[list[Sample]]] = defaultdict(deque)
        for samples in journal.blocks:
            self._recorded[tuple(sorted(sample.lock for sample in samples))].append(samples)

    def run(self, deadline: float) -> None:
        if self.journal.blocks:
            self.progress.say(f"Resuming with {sum(map(len, self.journal.blocks))} samples; --fresh starts again.")
        while request := self.search.request:
            for lock in request.block.locks:
                if lock.id not in self.names:
                    name = self._name(lock, request)
                    namesakes = sum(taken.partition(" #")[0] == name for taken in self.names.values())
                    self.names[lock.id] = f"{name} #{namesakes + 1}" if namesakes else name
            if recorded := self._recorded[request.block.signature]:
                samples = recorded.popleft()
                self.replayed_seconds += sum(sample.seconds for sample in samples)
            elif time.monotonic() >= deadline:
                return
            else:
                self.progress.outlook(request.status, self._seconds_left(request))
                samples = self.executor.run(request.block, len(self.journal.blocks), self.names)
                self.journal.record(request.block.locks, samples)
                self.progress.say(self._summary(request, samples))
            self.progress.doing("Choosing the next environment")
            self.search.record(samples)

    def _name(self, lock: Lock, request: Request) -> str:
        if lock in self.search.ends:
            return "old" if lock == self.ends.old.lock else "new"
        if name := request.names.get(lock.id):
            return name
        made, undone = (changes_between(end.lock, lock) for end in (self.ends.old, self.ends.new))
        side, sign, changes = ("old", "+", made) if len(made) <= len(undone) else ("new", "-", undone)
        return f"{side} {sign} " + (", ".join(map(str, changes)) if len(changes) < 3 else f"{len(changes)} changes")

    def _seconds_left(self, request: Request) -> float | None:
        seconds = [sample.seconds for samples in self.journal.blocks[-8:] for sample in samples]
        if not seconds:
            return None
        return (request.processes_left + _PROCESSES_AFTER[request.stage]) * sum(seconds) / len(seconds)

    def _summary(self, request: Request, samples: list[Sample]) -> str:
        metric, by_lock = self.executor.conditions.metric, {sample.lock: sample for sample in samples}
        parts = []
        for lock in request.block.locks:
            sample = by_lock[lock.id]
            value = metric.value(sample)
            shown = (
                "fails" if value is None else ("over " if sample.outcome == "timed-out" else "") + metric.show(value)
            )
            parts.append(f"{self.names[lock.id]}: {shown}")
        return "  " + " | ".join(parts)
