"""The whole search, from the two ends to a verdict."""

from dataclasses import replace

from envbisect.errors import BadInput, RunError
from envbisect.experiment.comparisons import compare_ends, pairs_to_settle, strict
from envbisect.experiment.criterion import Terms
from envbisect.experiment.evidence import Pair
from envbisect.experiment.experiment import Experiment, Request, Steps
from envbisect.experiment.sample import PHASE, Sample
from envbisect.experiment.statistics import Estimate, Noise
from envbisect.model.changes import Change, changes_between
from envbisect.model.lock import Lock
from envbisect.search.culprits import Culprits, combined
from envbisect.search.glance import STARK, shows_at_a_glance
from envbisect.search.groups import GroupSearch
from envbisect.search.midpoints.sources import Catalog
from envbisect.search.prior import Prior
from envbisect.search.releases import ReleaseSearch
from envbisect.search.verdict import Verdict


class Search:
    """While `request` is set, run its block and pass the samples to `record`. `verdict` can be asked at any time."""

    def __init__(
        self,
        old: Lock,
        new: Lock,
        terms: Terms,
        catalog: Catalog | None = None,
        labels: tuple[str, str] = ("old", "new"),
        ends_only: bool = False,
    ) -> None:
        self.ends_only = ends_only
        self.ends, self.catalog = Pair(old, new), catalog
        self.experiment = Experiment(terms)
        self.experiment.names |= {old.id: labels[0], new.id: labels[1]}
        self.prior = Prior(suspects=terms.suspects)
        self._groups = GroupSearch(self.experiment, self.ends, self.prior)
        self.is_stark = False
        self._narrowings: list[list[ReleaseSearch]] = []
        self._steps = self._run()
        self.request: Request | None = next(self._steps, None)

    def record(self, samples: list[Sample]) -> None:
        try:
            self.request = self._steps.send(samples)
        except StopIteration:
            self.request = None

    def _run(self) -> Steps[None]:
        experiment, ends = self.experiment, self.ends
        if ends.fast == ends.slow:
            return
        experiment.begin("ends", "Measuring the slowdown")
        yield from experiment.run(ends, 3, inspect=True, repeats=True)
        self._require_working_ends()
        old, new = (experiment.evidence.samples[lock.id][0] for lock in ends)
        self.prior = self._groups.prior = Prior.from_samples(old, new, experiment.terms.suspects)
        experiment.coarse = self.is_stark = self._is_stark_so_far()
        likely = yield from compare_ends(experiment, ends, until_likely=not self.ends_only)
        if not self.is_stark:  # then all blocks so far were timed in full, and the first may have been the odd one
            experiment.coarse = self.is_stark = self._is_stark_so_far()
        if likely.answer == "slower" and not self.ends_only:
            yield from self._groups.run()
            experiment.begin("ends", "Measuring the slowdown")
            if (yield from compare_ends(experiment, ends, until_likely=False)).answer == "slower":
                for narrowing in (narrowing for finding in self._findings() for narrowing in finding):
                    experiment.coarse = self.is_stark and narrowing.guilty.near_old.estimate.ratio >= STARK
                    yield from narrowing.run()
        self._require_working_ends()

    def _is_stark_so_far(self) -> bool:
        """In most blocks of the two ends."""
        shown = list(map(shows_at_a_glance, *(self.experiment.evidence.samples[lock.id] for lock in self.ends)))
        return self.experiment.terms.metric.name == "step" and not self.ends_only and 2 * sum(shown) > len(shown)

    @property
    def confirmed(self) -> list[str]:
        """The names of the groups that are guilty so far."""
        return [
            " with ".join(self._groups.name(guilty.keys) for guilty in finding) for finding in self._groups.findings
        ]

    def _findings(self) -> list[list[ReleaseSearch]]:
        for finding in self._groups.findings[len(self._narrowings) :]:
            self._narrowings.append(
                [ReleaseSearch(self.experiment, guilty, self.prior, self.catalog) for guilty in finding]
            )
        return self._narrowings

    def _require_working_ends(self) -> None:
        """The slow end may time out, which says that it is at least that slow. The fast end has to finish."""
        evidence, metric = self.experiment.evidence, self.experiment.terms.metric
        for lock in self.ends:
            first = evidence.samples[lock.id][0]
            hangs = lock == self.ends.fast and first.outcome == "timed-out"
            if not (hangs or evidence.is_broken(lock)):
                continue
            failure, name = first if hangs else evidence.failures(lock)[-1], self.experiment.names[lock.id]
            if failure.outcome == "ok":
                offered = ", ".join(found.removeprefix(PHASE) for found in failure.metrics)
                raise BadInput(
                    f"The benchmark gives no '{metric.name.removeprefix(PHASE)}' in {name}.",
                    f"Choose one of these with --metric: {offered}.",
                )
            if failure.outcome == "timed-out":
                raise RunError(
                    f"The benchmark hangs in {name}: {failure.problem}.",
                    "If it is only slow, raise --timeout or give it less work.",
                )
            if failure.facts.get("built") is False:
                raise RunError(f"{name} cannot be built. {failure.problem}", "Both environments have to install.")
            raise RunError(
                f"The benchmark fails in {name}: {failure.problem}",
                "It has to run in both environments. Fix it, or add what it needs to that file.",
            )

    def verdict(self) -> Verdict:
        experiment, ends = self.experiment, self.ends
        if ends.fast == ends.slow:
            return Verdict("no-slowdown", Estimate(0.0, 0.0, 0.0, 0))
        gap = strict(experiment, ends, Noise())
        broken = [lock for lock in experiment.locks.values() if experiment.evidence.is_broken(lock)]
        verdict = Verdict(
            "inconclusive",
            gap.estimate,
            slowdown_is_proven=gap.answer == "slower",
            out_of_time=self.request is not None,
            broken={lock.id: experiment.evidence.failures(lock)[0].problem for lock in broken},
            learned=tuple(experiment.learned),
        )
        if gap.answer == "absent":
            return replace(verdict, kind="no-slowdown")
        if gap.answer == "slower" and self._groups.findings:
            return replace(
                verdict,
                kind="culprit",
                culprits=Culprits(experiment, ends, self.prior, self._findings()).largest_first(),
                suspects=self._suspects(only_tried=True),
                unexplained=combined(experiment, self._groups.unsearched),
            )
        needed = (
            pairs_to_settle(gap.estimate, experiment.terms)
            if gap.answer == "undecided" and gap.estimate.pairs > 2
            else None
        )
        return replace(verdict, suspects=self._suspects(only_tried=False), pairs_to_settle=needed)

    def _suspects(self, only_tried: bool) -> tuple[Change, ...]:
        """Those that were tried and not cleared; without any, all that the search has not ruled out."""
        changes = changes_between(*self.ends)
        guilty = [group.keys for finding in self._groups.findings for group in finding]
        keys = frozenset().union(*self._groups.unproven, *([] if only_tried else guilty))
        if not keys and not only_tried:
            interrupted = self.request is not None and self.experiment.focus
            keys = frozenset(changes_between(*(interrupted or self.ends)))
        families = self.prior.ranked([change for key, change in changes.items() if key in keys])
        return tuple(change for family in families for change in family)
