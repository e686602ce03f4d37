"""The sessions of a check: one for each case and set of locks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from envbisect.commands.check import judge
from envbisect.commands.check.baseline import Baseline, hardware_differences
from envbisect.commands.check.result import Check
from envbisect.commands.check.suite import Case
from envbisect.commands.options import RunOptions
from envbisect.errors import BadInput
from envbisect.experiment.driver import Budget, Steps, T, drive, drive_together
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Sample
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.timing import Timing
from envbisect.measure.session import Session
from envbisect.model.lock import Lock
from envbisect.resolve.resolver import Resolver


class Runs:
    def __init__(
        self, found: Check, saved: Baseline | None, resolver: Resolver, budget: Budget, exits: ExitStack
    ) -> None:
        self.found, self.options, self.saved = found, found.options, saved
        self.resolver, self.budget, self.exits = resolver, budget, exits
        self.sessions: dict[tuple[object, ...], Session] = {}
        self.samples: defaultdict[str, list[Sample]] = defaultdict(list)  # of each case with a symptom, by its title

    def options_for(self, case: Case) -> RunOptions:
        conditions = replace(self.options.conditions, workload=case.workload, metric=case.metric, symptom=case.symptom)
        return replace(self.options, conditions=conditions, threshold=case.threshold)

    def _session(self, case: Case, locks: Sequence[Lock]) -> tuple[Session, RunOptions]:
        """Each benchmark gets an equal part of the error rate."""
        confidence = 1 - (1 - self.options.confidence) / len({own.name for own in self.found.agenda.cases})
        options = replace(self.options_for(case), confidence=confidence, out=self.options.out / "check")
        identity = (case.workload.fingerprint(), case.metric.name, case.symptom, *locks)
        if identity not in self.sessions:
            opening = options.session(locks, self.budget, self.resolver.cache, self.resolver.progress)
            self.sessions[identity] = self.exits.enter_context(opening)
        self.found.runtime = self.sessions[identity].executor.runtime.name
        return self.sessions[identity], options

    def time(self, case: Case, locks: Sequence[Lock], procedure: Callable[[Timing], Steps[T]]) -> tuple[T, Timing]:
        session, options = self._session(case, locks)
        comparer = Timing(options.criterion, partial(self._name, locks))
        result = drive(procedure(comparer), session)
        if len(locks) == 1:
            self._require_one_kind_of_node(comparer.evidence.samples[locks[0].id])
        return result, comparer

    def time_together(self, cases: Sequence[Case], pair: Pair) -> None:
        """Takes the samples that judging each will then ask for."""
        procedures = []
        for case in cases:
            session, options = self._session(case, pair)
            comparer = Timing(options.criterion, partial(self._name, pair))
            procedures.append((judge.side_by_side(comparer, case, pair), session))
        drive_together(procedures)
        for _, session in procedures:
            session.rewind()

    def sort(self, case: Case, pair: Pair, procedure: Callable[[Sorting, Case], Steps[T]]) -> T:
        """No process is run again that the case has had."""
        assert case.symptom
        session, options = self._session(case, list(dict.fromkeys(pair)))
        known = self.samples[case.title]
        comparer = Sorting(options.criterion, case.symptom, pair, partial(self._name, pair), known, is_brief=True)
        result = drive(procedure(comparer, case), session)
        self.found.hardware = self.found.hardware or known[0].seen.hardware or {}
        return result

    def _name(self, locks: Sequence[Lock], lock: Lock) -> str:
        return "baseline" if lock != locks[-1] else "fix" if self.found.bisections else "candidate"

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

    def finish_journals(self) -> None:
        """Only a timing gains by going on with more samples."""
        for session in self.sessions.values():
            if not (self.found.out_of_time if session.executor.conditions.symptom else self.found.needs_samples):
                session.journal.finish()

    def forget(self, case: Case) -> None:
        """No journal knows whether the tests have been edited, so a pass must not be resumed."""
        for (_, _, symptom, *_), session in self.sessions.items():
            if symptom and symptom == case.symptom:
                session.journal.finish()
