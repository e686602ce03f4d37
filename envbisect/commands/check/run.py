"""A check, from its two inputs to its outcome."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path

from envbisect.commands.bisect import run as bisection
from envbisect.commands.check import judge
from envbisect.commands.check.baseline import Baseline, Times, hardware_differences, read_baseline, workload_hash
from envbisect.commands.check.judge import Judged
from envbisect.commands.check.sanity import SAME_LOSS, Grade, Sanity, sanity
from envbisect.commands.check.suite import Case
from envbisect.commands.gaps import Gaps
from envbisect.commands.given import Inputs
from envbisect.commands.options import RunOptions
from envbisect.errors import BadInput, EnvbisectError, RunError
from envbisect.experiment.doubts import Doubt
from envbisect.experiment.driver import Budget, OutOfTime, Steps, T, drive
from envbisect.experiment.evidence import Pair
from envbisect.experiment.metric import Metric
from envbisect.experiment.sample import Sample, Seen
from envbisect.experiment.symptom import Symptom
from envbisect.experiment.timing import Timing
from envbisect.measure.script import Script
from envbisect.measure.session import Session
from envbisect.measure.workload import Benchmark
from envbisect.model.changes import changes_between
from envbisect.model.cuda_stack import stack_of
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolved, Resolver
from envbisect.store.cache import Cache
from envbisect.store.prefix import require_downloaded
from envbisect.store.writers import conda_lock_yml

SANITY = Case("the sanity pass", Benchmark.for_sanity(), Metric(), 2)


@dataclass(frozen=True)
class Agenda:
    """What only a check is told. Each case brings its own workload, metric and threshold."""

    cases: Sequence[Case]
    bisect: bool = False
    save: Path | None = None


@dataclass
class Check:
    options: RunOptions  # its confidence is that of the whole suite
    agenda: Agenda
    inputs: Sequence[Resolved]  # the candidate last
    baseline: str | None
    sanity: Sequence[Sanity] = ()
    judged: list[Judged] = field(default_factory=list)
    bisections: dict[str, bisection.Result] = field(default_factory=dict)  # by the name of the benchmark
    hardware: Mapping[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    runtime: str = ""
    seconds: float = 0.0
    out_of_time: bool = False

    @property
    def needs_samples(self) -> bool:
        is_close = any(found.outcome == "inconclusive" and not found.is_doubted for found in self.judged)
        return self.out_of_time or (is_close and self.outcome == "inconclusive")

    @property
    def to_bisect(self) -> list[tuple[int, Judged]]:
        """Each with its number. The sanity pass has 0."""
        failed = [check for check in self.sanity if check.outcome == "fail"]
        crash = Symptom("failure") if any(check.stops_the_suite for check in failed) else None
        symptom = crash or (judge.OTHER_LOSS if any(check.name == SAME_LOSS for check in failed) else None)
        every = [Judged(SANITY, "fail" if symptom else "pass", symptom=symptom), *self.judged]
        return [(number, judged) for number, judged in enumerate(every) if judged.is_slower or judged.symptom]

    @property
    def outcome(self) -> Grade:
        outcomes = {found.outcome for found in self.sanity} | {found.outcome for found in self.judged}
        return (
            "fail"
            if "fail" in outcomes
            else "inconclusive"
            if "inconclusive" in outcomes or self.out_of_time
            else "pass"
        )


def check(
    candidate: Path,
    baseline: Path | None,
    options: RunOptions,
    agenda: Agenda,
    cache: Cache,
    progress: Progress,
    judged: Callable[[Check], object] = lambda _: None,
) -> Check:
    """Without a baseline, it only times the candidate to save it. `judged` is told the outcome before any bisection."""
    started, resolver = time.monotonic(), Resolver(cache, progress, options.resolving)
    with ExitStack() as sessions:
        checker = _Checker(candidate, baseline, options, agenda, resolver, sessions)
        checker.run()
        checker.found.seconds = time.monotonic() - started
        judged(checker.found)
        checker.bisect_failures()
        if not checker.found.needs_samples:
            for session in checker.sessions.values():  # only now, so that an interruption loses no part of the suite
                session.journal.finish()
    checker.found.seconds = time.monotonic() - started
    return checker.found


class _Checker:
    def __init__(
        self,
        candidate: Path,
        baseline: Path | None,
        options: RunOptions,
        agenda: Agenda,
        resolver: Resolver,
        exits: ExitStack,
    ) -> None:
        self.options, self.agenda, self.resolver, self.exits = options, agenda, resolver, exits
        self.budget = Budget(options.budget)
        self.saved = read_baseline(baseline) if baseline else None
        self.arguments = [candidate] if baseline is None or self.saved else [baseline, candidate]
        inputs = self._read(self.arguments, pull=True)
        for end in inputs:  # that an end cannot be had says nothing about it
            require_downloaded(end.lock, resolver.cache)
        self.candidate = inputs[-1].lock
        self.pair = Pair(inputs[0].lock, self.candidate) if len(inputs) > 1 else None
        label = (
            f"{self.saved.input} as saved on {self.saved.taken}"
            if self.saved
            else inputs[0].label
            if baseline
            else None
        )
        self.found = Check(options, agenda, inputs, label, notes=[note for end in inputs for note in end.notes])
        are_built = len(inputs) > 1 and not any(end.lock.image for end in inputs)
        gaps = Gaps.between(*inputs) if are_built else Gaps.beside_images(*inputs)
        if len(inputs) == 1:
            own = [found.pin.text for found in inputs[0].relaxations]
            gaps = Gaps.of_one(inputs[0], self.saved.relaxed if self.saved else own)
        self.gaps = gaps
        self.doubts = [doubt for doubt in gaps.all_doubts() if doubt.is_grave]
        self.found.notes = list(dict.fromkeys([*(doubt.text for doubt in gaps.all_doubts()), *self.found.notes]))
        self.sessions: dict[object, Session] = {}
        self.sanity_sample: Sample | None = None  # the candidate's process of the sanity pass
        self.agenda = replace(agenda, cases=list(map(self._as_saved, agenda.cases)))

    def _as_saved(self, case: Case) -> Case:
        """A script keeps the step that its saved times are of."""
        times = self.saved.times_of(case, self.options.conditions.variables) if self.saved else None
        if times and times.protocol and isinstance(case.workload, Script):
            return replace(case, workload=replace(case.workload, stepping=times.stepping))
        return case

    def _read(self, arguments: Sequence[Path], pull: bool = False) -> list[Resolved]:
        # Saved times are met by one input alone, which is rebuilt.
        runtime = self.options.conditions.runtime
        in_place = not (runtime.needs_containers or self.agenda.save or self.saved)
        return Inputs(arguments, self.resolver, runtime.name, pull, in_place).as_they_are()

    def run(self) -> None:
        found, cases = self.found, self.agenda.cases
        with self._within_the_budget():
            self._sanity_pass()
        is_stopped = any(check.stops_the_suite for check in found.sanity)
        for index, case in enumerate(cases):
            judged = Judged(case, "skipped") if is_stopped else Judged(case, "inconclusive", remark="Out of time.")
            # An equal part of what is left, so that one close call does not keep the others from running.
            with self.budget.a_part(len(cases) - index), self._within_the_budget():
                judged = judged if is_stopped else self._judge(case)
            if judged.outcome in ("pass", "inconclusive"):
                judged = replace(judged, doubts=()).doubted([*self.doubts, *judged.doubts])
            elif judged.is_slower and self.pair:
                doubts = self.gaps.all_doubts([set(changes_between(*self.pair))])
                judged = judged.doubted(doubt for doubt in doubts if doubt.is_grave)
            found.judged.append(judged)
        if self.agenda.save:
            with self._within_the_budget():
                self._save(self.agenda.save)
        doubts = [doubt for session in self.sessions.values() for doubt in (*session.doubts, *session.departures)]
        found.notes += dict.fromkeys(doubt.text for doubt in doubts)
        if found.out_of_time:
            found.notes.append("The budget ran out. The same command goes on from here.")

    @contextmanager
    def _within_the_budget(self) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            self.found.out_of_time = True

    def _options(self, case: Case) -> RunOptions:
        conditions = replace(self.options.conditions, workload=case.workload, metric=case.metric)
        return replace(self.options, conditions=conditions, threshold=case.threshold)

    def _drive(self, case: Case, locks: Sequence[Lock], procedure: Callable[[Timing], Steps[T]]) -> tuple[T, Timing]:
        """Each benchmark gets an equal part of the error rate."""
        confidence = 1 - (1 - self.options.confidence) / len(self.agenda.cases)
        options = replace(self._options(case), confidence=confidence, out=self.options.out / "check")
        identity = (case.workload.fingerprint(), case.metric.name, *locks)
        if identity not in self.sessions:
            opening = options.session(locks, self.budget, self.resolver.cache, self.resolver.progress)
            self.sessions[identity] = self.exits.enter_context(opening)
        session = self.sessions[identity]
        self.found.runtime = session.executor.runtime.name
        comparer = Timing(options.criterion, lambda lock: "candidate" if lock == locks[-1] else "baseline")
        result = drive(procedure(comparer), session)
        if len(locks) == 1:
            self._require_one_kind_of_node(comparer.evidence.samples[locks[0].id])
        return result, comparer

    def _require_one_kind_of_node(self, samples: Sequence[Sample]) -> None:
        """For times that have no reference beside them. Each of Slurm's jobs may land on another node."""
        for here in filter(None, (sample.seen.hardware for sample in samples)):
            if self.saved:
                self.saved.require_same_hardware(here)
            self.found.hardware = self.found.hardware or here
            if differences := hardware_differences(self.found.hardware, here):
                raise BadInput(
                    f"The jobs ran on different hardware ({differences}).",
                    "Keep to one kind of node, as with --slurm-option constraint=NAME.",
                )

    def _sanity_pass(self) -> None:
        locks = list(self.pair or [self.candidate])
        reference = self.saved.lock if self.saved else locks[0]
        # Without torch there is nothing to check, but the hardware still has to be known before anything is compared.
        has_torch = stack_of(reference).torch is not None
        case = SANITY if has_torch else self.agenda.cases[0]
        if not has_torch and self.pair:
            self.found.notes.append("The baseline has no torch, so there was no sanity pass.")
            return

        def one_block(comparer: Timing) -> Steps[None]:
            comparer.begin("ends", "Sanity pass")
            yield from comparer.run(locks, inspect=True)

        comparer = self._drive(case, locks, one_block)[1]
        self.sanity_sample = own = comparer.evidence.first(self.candidate)
        self.found.hardware = own.seen.hardware or {}
        loss, device = (self.saved.sanity_loss, self.saved.device) if self.saved else (None, None)
        if self.pair:
            seen = judge.require_working(comparer, reference, case, "the baseline").seen
            loss, device = seen.loss, seen.device
        judge.require_gpu_in_both(device, own)
        if has_torch:
            request = self.options.conditions.device.request
            # A CUDA build that falls back to the CPU on both sides must not pass.
            wants_gpu = "cuda" in (device, request) or (
                request == "auto" and stack_of(self.candidate).gpu_build is not False
            )
            self.found.sanity = sanity(self.candidate, own, wants_gpu, loss)

    def _judge(self, case: Case) -> Judged:
        if self.saved is None and self.pair is None:
            return Judged(case, "skipped")
        times = self.saved.times_of(case, self.options.conditions.variables) if self.saved else None
        if times and times.protocol is None and self._revived is None:
            why = (
                "The baseline's times were taken in an earlier release's way, and its environment cannot be had any "
                "more. Save a new baseline with --save-baseline."
            )
            return Judged(case, "inconclusive").doubted([Doubt(why, "any verdict")])
        # Saved times cannot tell a slower candidate from a node that has changed, so they serve only if they must.
        if times and times.protocol and (self._revived is None or self._revived.fast == self._revived.slow):
            alone = partial(judge.against_saved, case=case, candidate=self.candidate, saved=times)
            judged, _ = self._drive(case, [self.candidate], alone)
            if judged.is_doubted or not judged.against_saved:
                return judged
            if self._revived is None:
                risk = (
                    "a node that has become faster would hide a slowdown"
                    if judged.outcome == "pass"
                    else "the node may be at fault"
                )
                return judged.doubted([Doubt(f"The saved environment cannot be run again, so {risk}.")])
            if judged.outcome == "pass":
                return judged
        pair = self.pair or self._revived
        assert pair
        judged, comparer = self._drive(case, pair, partial(judge.side_by_side, case=case, pair=pair))
        self.found.hardware = self.found.hardware or comparer.evidence.first(pair.fast).seen.hardware or {}
        return judged.doubted([Doubt("Timed again beside the saved environment.")] * bool(self.saved))

    @cached_property
    def _revived(self) -> Pair | None:
        """The saved environment and the candidate, if the former can still be had exactly as it was."""
        assert self.saved
        lock, argument = self.saved.lock, Path(self.saved.input)
        if lock.is_portable:
            argument = self.options.out / "baseline.conda-lock.yml"
            argument.write_text(conda_lock_yml(lock))
        with suppress(EnvbisectError):
            then, now = self._read(arguments := [argument, *self.arguments])
            require_downloaded(then.lock, self.resolver.cache)
            if {p.id for p in then.lock.packages.values()} == {p.id for p in lock.packages.values()}:
                self.arguments = arguments
                return Pair(then.lock, now.lock)
        with suppress(EnvbisectError):  # offline, no file can be read anew. Timing takes only the packages.
            if lock.is_portable and self.resolver.cache.offline:
                require_downloaded(lock, self.resolver.cache)
                return Pair(lock, self.candidate)
        return None

    def _save(self, path: Path) -> None:
        found, times = self.found, {}
        if found.outcome != "pass":
            found.notes.append(f"{path} was not written, because the check did not pass.")
            return
        for index, case in enumerate(self.agenda.cases):
            saving = partial(judge.for_saving, case=case, lock=self.candidate)
            (judged, is_steady), comparer = self._drive(case, [self.candidate], saving)
            workload = workload_hash(case, self.options.conditions.variables)
            loss = comparer.evidence.first(self.candidate).seen.loss
            times[case.name] = Times(
                workload,
                judge.values_of(comparer, self.candidate),
                loss,
                is_steady,
                comparer.evidence.stepping,
                comparer.protocol,
                judge.time_before(comparer, self.candidate),
            )
            judged = judged.doubted(self.doubts)
            found.judged[index] = judged if found.judged[index].outcome == "skipped" else found.judged[index]
        if found.outcome != "pass":
            found.notes.append(f"{path} was not written, because its times are in doubt.")
            return
        seen = self.sanity_sample.seen if self.sanity_sample and found.sanity else Seen()
        today = f"{datetime.now(UTC):%Y-%m-%d}"
        end = found.inputs[-1]
        relaxed = [relaxation.pin.text for relaxation in end.relaxations]
        saved = Baseline(end.label, today, found.hardware, seen.device, seen.loss, times, self.candidate, relaxed)
        saved.save(path)
        found.notes.append(f"Saved the candidate as a baseline: {path}")

    def bisect_failures(self) -> None:
        options, resolver = self.options, self.resolver
        for number, judged in self.found.to_bisect if self.agenda.bisect else ():
            case, left = judged.case, max(1e-3, self.budget.left) if options.budget else None
            out = options.out / f"{number}-{re.sub(r'[^A-Za-z0-9_-]', '_', case.name)[:60]}"
            chosen = replace(self._options(case), out=out, budget=left)
            chosen = replace(chosen, conditions=replace(chosen.conditions, symptom=judged.symptom))
            try:
                if self.saved and (self._revived is None or len(self.arguments) < 2):
                    raise RunError("The saved environment cannot be had any more.", "")
                old, new = self.arguments
                self.found.bisections[case.name] = bisection.bisect(
                    old, new, chosen, bisection.Hints(), resolver.cache, resolver.progress
                )
            except EnvbisectError as error:
                self.found.notes.append(f"{case.name} could not be bisected. {' '.join(error.cause.split())}")
