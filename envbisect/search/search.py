"""The whole search, from the two ends to a verdict."""

import re
from dataclasses import replace

from envbisect.errors import BadInput, BothFail, NewFails, OldFails, OnlyOldFails, RunError, listing
from envbisect.experiment.comparer import Comparer
from envbisect.experiment.criterion import Comparison, Criterion
from envbisect.experiment.doubts import doubts_about
from envbisect.experiment.driver import Say, Steps
from envbisect.experiment.evidence import Pair
from envbisect.experiment.metric import PHASE
from envbisect.experiment.other_metrics import also_worse
from envbisect.experiment.references import References
from envbisect.experiment.sample import Sample
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.statistics import FEW_PAIRS, Estimate
from envbisect.experiment.timing import Timing
from envbisect.model.changes import Change, Keys, changes_between
from envbisect.model.lock import Lock
from envbisect.search.culprits import Culprits, combined
from envbisect.search.groups import GroupSearch
from envbisect.search.midpoints.catalog import Catalog
from envbisect.search.names import name_of
from envbisect.search.options import SearchOptions
from envbisect.search.prior import Prior
from envbisect.search.releases import ReleaseSearch
from envbisect.search.spread import Spread, SpreadSearch
from envbisect.search.verdict import Verdict


def _gist(sample: Sample) -> list[str]:
    """Its last line, less the place, which moves with each release."""
    return [re.sub(r", line \d+\)$", "", line) for line in sample.problem.strip().splitlines()[-1:]]


class Search:
    """`run` is the procedure. `verdict` can be asked at any time."""

    def __init__(
        self,
        ends: Pair,
        criterion: Criterion,
        options: SearchOptions | None = None,
        catalog: Catalog | None = None,
        labels: tuple[str, str] = ("old", "new"),
        ends_only: bool = False,
        earlier: list[Sample] | None = None,
        is_brief: bool = False,
    ) -> None:
        """The last two are for a `Sorting`."""
        self.ends, self.options, self.catalog, self.ends_only = ends, options or SearchOptions(), catalog, ends_only
        self.labels = dict(zip(ends, labels, strict=True))
        symptom = criterion.symptom
        self.comparer: Comparer = (
            Sorting(criterion, symptom, ends, self._name, earlier, is_brief)
            if symptom
            else Timing(criterion, self._name)
        )
        self.prior = Prior(suspects=self.options.suspects)
        self.comparer.standing = self._standing
        self.is_finished, self._is_untouched = ends.fast == ends.slow, False
        self._described: set[Lock] = set()
        self._forget()

    def onward(self, lock: Lock, is_brief: bool, ends_only: bool) -> "Search":
        """From old to another lock in the place of new, with what this one has run."""
        comparer, labels = self.comparer, (self.labels[self.ends.fast], self.labels[self.ends.slow])
        criterion, earlier = comparer.criterion, None
        if isinstance(comparer, Sorting):
            criterion, earlier = replace(criterion, symptom=comparer.symptom_behind()), comparer.earlier
        terms = criterion, self.options, self.catalog, labels, ends_only, earlier, is_brief
        search = Search(Pair(self.ends.fast, lock), *terms)
        search.comparer.names |= comparer.names
        search.comparer.new_name = "held new"
        return search

    def _forget(self) -> None:
        self._gap: Comparison | None = None
        self._groups = GroupSearch(self.comparer, self.ends, self.prior, self.options)
        self._releases: list[list[ReleaseSearch]] = []
        self._spread: Spread | None = None
        self.comparer.focus = None

    def run(self) -> Steps[None]:
        if self.is_finished:
            return
        comparer, ends = self.comparer, self.ends
        self._begin_with_the_ends()
        yield from comparer.meet(ends)
        self._require_working_ends()
        old, new = map(comparer.evidence.first, ends)
        self.prior = Prior.from_samples(old, new, self.options.suspects)
        if not self.ends_only and (yield from comparer.are_one_program(ends)):
            self._gap, self._is_untouched = replace(comparer.strict(ends), answer="same"), True
        else:
            yield from comparer.settle([ends], self._attempt, self._forget)
        self._require_working_ends()
        self.is_finished = True

    def _attempt(self) -> Steps[list[Pair]]:
        self._forget()
        comparer, ends = self.comparer, self.ends
        self._gap = yield from self._compare_ends(until_likely=not self.ends_only)
        if self._gap.answer != "worse" or self.ends_only:
            return [ends]
        self._gap = replace(self._gap, answer="undecided")
        yield from self._groups.run()
        self._gap = yield from self._compare_ends()
        if self._gap.answer != "worse":
            return [ends]
        if comparer.is_timed and not self._groups.confirmed:
            self._spread = yield from SpreadSearch(comparer, ends, self.prior).run()
        searches = [search for together in self._release_searches() for search in together]
        if searches and comparer.is_timed:
            yield Say(f"The cause is in {listing(self._groups.name(search.group.keys) for search in searches)}.")
        for search in searches:
            yield from search.run()
        proofs = [(search.group.keys, proof.pair) for search in searches for proof in search.proofs]
        return [ends, *(pair for keys, pair in proofs if len(proofs) > 1 or not self._is_as_new(keys, pair))]

    def _begin_with_the_ends(self) -> None:
        self.comparer.begin("ends", "Measuring the slowdown" if self.comparer.is_timed else "Running the two ends")

    def _compare_ends(self, until_likely: bool = False) -> Steps[Comparison]:
        self._begin_with_the_ends()
        return (yield from self.comparer.compare_ends(self.ends, until_likely))

    def _is_as_new(self, keys: Keys, pair: Pair) -> bool:
        """Then a lone culprit's slowdown is new's own, which the references of the ends have shown."""
        return keys.intersection(changes_between(*pair)).isdisjoint(changes_between(pair.slow, self.ends.slow))

    def _name(self, lock: Lock) -> str:
        self._described.add(lock)
        names = self.comparer.names
        named = {own: names[own.id] for own in self.comparer.locks.values() if own.id in names}
        return name_of(
            lock,
            self.ends,
            {own: named[own] for own in named if own not in self._described},
            self.prior,
            self.comparer.new_name,
        )

    def _standing(self) -> str:
        gap = self.comparer.lenient(self.ends)
        if self._releases:
            suspects = frozenset().union(*(search.suspects for together in self._releases for search in together))
        else:
            suspects = frozenset(changes_between(*self.comparer.focus or self.ends))
        left = f"{len(suspects)} suspect{'s' * (len(suspects) != 1)} left"
        return f"new is at {gap.ratio:.3g}x of old, {left}" if gap.pairs and self.comparer.is_timed else left

    def _release_searches(self) -> list[list[ReleaseSearch]]:
        for together in self._groups.confirmed[len(self._releases) :]:
            shared = self.prior, self.options, self.catalog
            self._releases.append([ReleaseSearch(self.comparer, group, *shared) for group in together])
        return self._releases

    def _require_working_ends(self) -> None:
        """The slow end may time out, which says that it is at least that slow. The fast end has to finish."""
        evidence, metric = self.comparer.evidence, self.comparer.criterion.metric
        for lock, name in self.labels.items():
            first = evidence.first(lock)
            hangs = lock == self.ends.fast and first.outcome == "timed-out" and self.comparer.is_timed
            if not (hangs or evidence.is_broken(lock)):
                continue
            failure = first if hangs else evidence.failures(lock)[-1]
            if failure.outcome == "ok":
                offered = ", ".join(found.removeprefix(PHASE) for found in failure.metrics)
                raise BadInput(
                    f"The benchmark gives no '{metric.name.removeprefix(PHASE)}' in {name}.",
                    f"Choose one of these with --metric: {offered}.",
                )
            error = self._error_for(lock, failure)
            if failure.outcome == "timed-out":
                raise error(
                    f"The benchmark hangs in {name}: {failure.problem}.",
                    "If it is only slow, raise --timeout or give it less work.",
                )
            if failure.seen.built is False:
                raise RunError(f"{name} cannot be built. {failure.problem}", "Both environments have to install.")
            subject = "benchmark" if self.comparer.is_timed else "workload"
            failed, taken = len(evidence.failures(lock)), len(evidence.attempts(lock))
            if self.comparer.criterion.symptom_name == "failure":
                way = (
                    "--match does not match that. It is a regular expression, so write \\( for a bracket."
                    if lock == self.ends.slow
                    else "It has to work in old. If only one of its failures matters, give that with --match."
                )
                raise error(f"The workload fails in {name}, in a way that says nothing: {failure.problem}", way)
            raise error(
                f"The {subject} fails in {name}{f', {failed} times of {taken}' * (failed < taken)}: {failure.problem}",
                "It has to run in both environments. Fix it, or add what it needs to that file.",
            )

    def _error_for(self, lock: Lock, failure: Sample) -> type[RunError]:
        if lock == self.ends.slow:
            return RunError if self.comparer.criterion.symptom_name == "failure" else NewFails
        if not (of_new := [own for own in self.comparer.evidence.attempts(self.ends.slow) if own.outcome != "ok"]):
            return OnlyOldFails
        own, theirs = failure.seen.failures[:1], of_new[-1].seen.failures
        is_alike = any(map(own[0].is_like, theirs)) if own else _gist(failure) == _gist(of_new[-1])
        return BothFail if is_alike else OldFails

    def verdict(self) -> Verdict:
        comparer, ends, evidence = self.comparer, self.ends, self.comparer.evidence
        if ends.fast == ends.slow:
            return Verdict("no-slowdown", Estimate(0.0, 0.0, 0.0, 0))
        gap = comparer.strict(ends)
        # An all-clear is only as good as the references that follow it.
        if self._gap is None or (self._gap.answer == "same" and not self.is_finished):
            gap = replace(gap, answer="undecided")
        elif self._gap.answer != gap.answer and (self._gap.answer != "undecided" or gap.answer == "same"):
            gap = self._gap  # a decision stands, though later samples were taken for other ends
        broken = [lock for lock in comparer.locks.values() if evidence.is_broken(lock)]
        references = References(evidence, comparer.criterion, ends)
        verdict = Verdict(
            "inconclusive",
            gap.estimate,
            slowdown_is_proven=gap.answer == "worse",
            out_of_time=not self.is_finished,
            broken={lock.id: evidence.failures(lock)[0].problem for lock in broken},
            learned=tuple(comparer.learned),
            watched=references.watched(comparer.protocol),
            covered=references.covered,
            also_worse=tuple(also_worse(comparer, ends)) if comparer.is_timed else (),
        )
        if gap.answer == "same":
            verdict = replace(verdict, kind="no-slowdown", untouched=self._is_untouched)
        elif gap.answer == "worse" and self._groups.confirmed:
            verdict = replace(
                verdict,
                kind="culprit",
                culprits=Culprits(self.comparer, ends, self.prior, self._release_searches()).largest_first(),
                suspects=self._ranked(frozenset().union(*self._groups.unproven)),
                unexplained=combined(comparer, self._groups.unsearched),
            )
        else:
            is_close = gap.answer == "undecided" and gap.estimate.pairs >= FEW_PAIRS
            needed = comparer.criterion.pairs_to_settle(gap.estimate) if is_close else None
            verdict = replace(verdict, suspects=self._suspects(), pairs_to_settle=needed, spread=self._spread)
        return verdict.doubted(doubts_about(comparer, self.labels))

    def _suspects(self) -> tuple[Change, ...]:
        """Those that were tried and not cleared; without any, all that the search has not ruled out."""
        if self._spread:
            return tuple(change for part in self._spread.parts for change in self._ranked(part.keys))
        confirmed = (group.keys for together in self._groups.confirmed for group in together)
        reached = self.ends if self.is_finished else self.comparer.focus or self.ends
        return self._ranked(
            frozenset().union(*self._groups.unproven, *confirmed) or frozenset(changes_between(*reached))
        )

    def _ranked(self, keys: Keys) -> tuple[Change, ...]:
        changes = [change for key, change in changes_between(*self.ends).items() if key in keys]
        return tuple(change for family in self.prior.ranked(changes) for change in family)
