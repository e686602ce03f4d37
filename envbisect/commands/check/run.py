"""A check, from its two inputs to its outcome."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from envbisect.commands.check import judge, symptoms
from envbisect.commands.check.baseline import Baseline, Times, workload_hash
from envbisect.commands.check.fixing import Fixer
from envbisect.commands.check.judge import Judged
from envbisect.commands.check.result import SANITY, Agenda, Check
from envbisect.commands.check.runs import Runs
from envbisect.commands.check.sanity import sanity
from envbisect.commands.check.sides import GONE, Sides
from envbisect.commands.check.suite import Case
from envbisect.commands.options import RunOptions
from envbisect.errors import EnvbisectError, OutOfTime, RunError, Unavailable, in_one_line, listing
from envbisect.experiment.doubts import Doubt
from envbisect.experiment.driver import Budget, Steps
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Sample, Seen
from envbisect.experiment.timing import Timing
from envbisect.measure.script import Script
from envbisect.model.changes import changes_between
from envbisect.model.cuda_stack import stack_of
from envbisect.model.lock import PYTHON, Lock
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver
from envbisect.store.cache import Cache


def check(
    candidate: Path,
    baseline: Path | None,
    options: RunOptions,
    agenda: Agenda,
    cache: Cache,
    progress: Progress,
    judged: Callable[[Check], object] = lambda _: None,
) -> Check:
    """Without a baseline, it only runs the candidate to save it. `judged` is told the outcome before any bisection."""
    started, resolver = time.monotonic(), Resolver(cache, progress, options.resolving)
    with ExitStack() as sessions:
        checker = _Checker(candidate, baseline, options, agenda, resolver, sessions)
        checker.run()
        checker.found.seconds = time.monotonic() - started
        judged(checker.found)
        if agenda.bisect:
            Fixer(checker.found, checker.sides, checker.runs).run()
        checker.runs.finish_journals()  # only now, so that an interruption loses no part of the suite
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
        self.options, self.budget = options, Budget(options.budget)
        waits = all(case.symptom and case.symptom.find == "failure" for case in agenda.cases)
        self.sides = Sides(candidate, baseline, options, resolver, bool(agenda.save), waits)
        self.saved = self.sides.saved
        self.found = Check(options, agenda, self.sides.inputs, self.sides.label)
        self.runs = Runs(self.found, self.saved, resolver, self.budget, exits)
        self.sanity_sample: Sample | None = None  # the candidate's process of the sanity pass
        self.agenda = replace(agenda, cases=[case if case.symptom else self._as_saved(case) for case in agenda.cases])

    @property
    def candidate(self) -> Lock:
        return self.sides.candidate

    def _as_saved(self, case: Case) -> Case:
        """A script keeps the step that its saved times are of."""
        times = self.saved.times_of(case, self.options.conditions.variables) if self.saved else None
        if times and times.protocol and isinstance(case.workload, Script):
            return replace(case, workload=replace(case.workload, stepping=times.stepping))
        return case

    def run(self) -> None:
        found, cases = self.found, self.agenda.cases
        if self.agenda.timed:
            with self._within_the_budget():
                self._sanity_pass()
        if self.options.conditions.slurm and not self.saved:
            # One whose workload has to pass first waits for that.
            tested = {case.name for case in cases if case.symptom}
            free = [case for case in self.agenda.timed if case.name not in tested and not self._hidden(case)]
            if free[1:] and (pair := self.sides.pair()):
                self.runs.time_together(free, pair)
        for index, case in enumerate(cases):
            judged = Judged(case, "inconclusive", remark="Out of time.")
            # An equal part of what is left, so that one close call does not keep the others from running.
            with self.budget.for_at_most(self.budget.left / (len(cases) - index)), self._within_the_budget():
                judged = self._hidden(case) or self._judge(case)
            if judged.outcome in ("pass", "inconclusive"):
                judged = replace(judged, doubts=()).doubted([*self.sides.doubts, *judged.doubts])
            elif judged.is_compared and (pair := self.sides.pair()):
                doubts = self.sides.gaps.all_doubts([set(changes_between(*pair))])
                judged = judged.doubted(doubt for doubt in doubts if doubt.is_grave)
            found.judged.append(judged)
            if not judged.has_a_culprit and not found.out_of_time:
                self.runs.forget(case)
        if self.agenda.save:
            with self._within_the_budget():
                self._save(self.agenda.save)
        doubts = [doubt for session in self.runs.sessions.values() for doubt in (*session.doubts, *session.departures)]
        found.inputs = self.sides.inputs
        found.notes = list(dict.fromkeys([*self.sides.notes, *found.notes, *(doubt.text for doubt in doubts)]))
        if found.out_of_time:
            found.notes.append("The budget ran out. The same command goes on from here.")

    def _hidden(self, case: Case) -> Judged | None:
        """What does not run has no results and no time."""
        if any(check.stops_the_suite for check in self.found.sanity):
            return Judged(case, "skipped")
        for judged in (judged for judged in self.found.judged if judged.case.name == case.name):
            if judged.outcome == "fail" and not (judged.symptom and judged.symptom.find == "difference"):
                return Judged(case, "skipped", remark="It has to run first.")
        return None

    @contextmanager
    def _within_the_budget(self) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            self.found.out_of_time = True

    def _sanity_pass(self) -> None:
        locks = list((pair := self.sides.pair()) or [self.candidate])
        reference = self.saved.lock if self.saved else locks[0]
        # Without torch there is nothing to check, but the hardware still has to be known before anything is compared.
        has_torch = stack_of(reference).torch is not None
        case = SANITY if has_torch else self.agenda.timed[0]
        if not has_torch and pair:
            self.found.notes.append("The baseline has no torch, so there was no sanity pass.")
            return

        def one_block(comparer: Timing) -> Steps[None]:
            comparer.begin("ends", "Sanity pass")
            yield from comparer.run(locks, inspect=True)

        comparer = self.runs.time(case, locks, one_block)[1]
        self.sanity_sample = own = comparer.evidence.first(self.candidate)
        self.found.hardware = own.seen.hardware or {}
        loss, device = (self.saved.sanity_loss, self.saved.device) if self.saved else (None, None)
        if pair:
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
        if case.symptom and case.symptom.find == "failure":
            return self._judge_failure(case)
        if not self.sides.label:
            return Judged(case, "skipped")
        if case.symptom:
            if pair := self.sides.pair() or self.sides.revived:
                return self.runs.sort(case, pair, symptoms.side_by_side)
            return judge.not_judged(case, GONE)
        try:
            return self._judge_time(case)
        except RunError as error:
            if isinstance(error, Unavailable) or len(self.agenda.timed) == len(self.agenda.cases):
                raise
            return judge.not_judged(case, in_one_line(error))

    def _judge_failure(self, case: Case) -> Judged:
        """The baseline is not even resolved until the candidate has failed."""
        first = self.candidate
        if judged := self.runs.sort(case, Pair(first, first), symptoms.alone):
            return judged
        samples = list(self.runs.samples[case.title])
        try:
            pair = self.sides.pair() or self.sides.revived
        except EnvbisectError as error:
            if isinstance(error, Unavailable):
                raise
            return symptoms.without_a_baseline(case, samples, f"The baseline cannot be had. {in_one_line(error)}")
        if pair is None:
            return symptoms.without_a_baseline(case, samples, GONE if self.saved else "There is no baseline.")
        judged = self.runs.sort(case, pair, symptoms.side_by_side)
        if pair.slow != first and judged.outcome == "pass" and not symptoms.are_left_aside(samples, judged):
            changes = changes_between(first, pair.slow)
            other = "its Python. Choose one with --python" if PYTHON in changes else listing(changes)
            why = f"The candidate passes only as it resolves beside the baseline, which changes {other}."
            return judged.doubted([Doubt(why, "an all-clear")])
        return judged

    def _judge_time(self, case: Case) -> Judged:
        times = self.saved.times_of(case, self.options.conditions.variables) if self.saved else None
        if times and times.protocol is None and self.sides.revived is None:
            why = (
                "The baseline's times were taken in an earlier release's way, and its environment cannot be had any "
                "more. Save a new baseline with --save-baseline."
            )
            return judge.not_judged(case, why)
        # Saved times cannot tell a slower candidate from a node that has changed, so they serve only if they must.
        if (
            times
            and times.protocol
            and (self.sides.revived is None or self.sides.revived.fast == self.sides.revived.slow)
        ):
            alone = partial(judge.against_saved, case=case, candidate=self.candidate, saved=times)
            judged, _ = self.runs.time(case, [self.candidate], alone)
            if judged.is_doubted or not judged.against_saved:
                return judged
            if self.sides.revived is None:
                risk = (
                    "a node that has become faster would hide a slowdown"
                    if judged.outcome == "pass"
                    else "the node may be at fault"
                )
                return judged.doubted([Doubt(f"The saved environment cannot be run again, so {risk}.")])
            if judged.outcome == "pass":
                return judged
        pair = self.sides.pair() or self.sides.revived
        assert pair
        judged, comparer = self.runs.time(case, pair, partial(judge.side_by_side, case=case, pair=pair))
        self.found.hardware = self.found.hardware or comparer.evidence.first(pair.fast).seen.hardware or {}
        return judged.doubted([Doubt("Timed again beside the saved environment.")] * bool(self.saved))

    def _save(self, path: Path) -> None:
        found, times = self.found, {}
        if found.outcome != "pass":
            found.notes.append(f"{path} was not written, because the check did not pass.")
            return
        for index, case in enumerate(self.agenda.cases):
            if case.symptom:
                continue
            saving = partial(judge.for_saving, case=case, lock=self.candidate)
            (judged, is_steady), comparer = self.runs.time(case, [self.candidate], saving)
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
            judged = judged.doubted(self.sides.doubts)
            found.judged[index] = judged if found.judged[index].outcome == "skipped" else found.judged[index]
        if found.outcome != "pass":
            found.notes.append(f"{path} was not written, because its times are in doubt.")
            return
        seen = self.sanity_sample.seen if self.sanity_sample and found.sanity else Seen()
        today = f"{datetime.now(UTC):%Y-%m-%d}"
        end = self.sides.inputs[-1]
        relaxed = [relaxation.pin.text for relaxation in end.relaxations]
        saved = Baseline(end.label, today, found.hardware, seen.device, seen.loss, times, self.candidate, relaxed)
        saved.save(path)
        found.notes.append(f"Saved the candidate as a baseline: {path}")
