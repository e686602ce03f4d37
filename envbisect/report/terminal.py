"""A bisection's answer, for people."""

import math
from collections.abc import Iterator

from envbisect.commands.bisect.run import Result
from envbisect.experiment.criterion import Comparison
from envbisect.experiment.metric import PHASE, Metric
from envbisect.experiment.statistics import Estimate
from envbisect.measure.workload import Command
from envbisect.model.changes import Change
from envbisect.model.cuda_stack import AXES
from envbisect.model.lock import IMAGE
from envbisect.report import observations, stack
from envbisect.report.inspection import relaxation_lines
from envbisect.report.words import (
    count,
    describe,
    directions,
    duration,
    factor,
    interval,
    listing,
    ratio,
    sides,
    watched_text,
)
from envbisect.search.spread import Spread
from envbisect.search.verdict import Blamed, Cause, Culprit

_SHOWN_CRASHES = 3
_SHOWN_COMPANIONS = 8
_MOST_OF_IT = 0.85


def bisection_footer(result: Result) -> str:
    if result.journal is None:
        return ""
    cost, explanation = result.cost, result.explanation
    return (
        f"{count(cost.environments, 'environment')}, {count(cost.processes, 'process', 'processes')}, "
        f"{duration(cost.seconds)} on {observations.device_used(result)}"
        + ("" if result.runtime == "local" else f", in {str(result.runtime).title()}")
        + (f"; {duration(explanation.seconds)} more to explain it" if explanation else "")
        + f". Report: {result.options.out / 'report.html'}"
    )


def row(label: str, text: str) -> str:
    return f"  {label:<20}{text}"


class Text:
    good, bad, trouble, all_clear = "fast", "slow", "the slowdown", "No slowdown"

    def __init__(self, result: Result) -> None:
        self.result, self.verdict = result, result.verdict
        self.old, self.new = result.ends.old.label, result.ends.new.label
        self.metric = result.options.conditions.metric
        self.is_doubted = any(doubt.is_grave for doubt in self.verdict.doubts)
        self.worse, self.better = directions(self.metric)
        self.before, self.after = (
            observations.typical_metrics(samples).get(self.metric.name) for samples in observations.end_samples(result)
        )

    def lines(self) -> Iterator[str]:
        verdict = self.verdict
        for index, doubt in enumerate(doubt for doubt in verdict.doubts if doubt.is_grave or doubt.find):
            yield "Inconclusive: " * (verdict.kind == "inconclusive" and doubt.is_grave and not index) + doubt.text
            yield from (
                [self.result.options.to_find(doubt.find)] if doubt.find and self.result.options.command_line else []
            )
        if not self.result.ends.graph.keys:
            title = "As built" if verdict.untried else self.all_clear
            yield f"{title}: {self.old} and {self.new} resolve to the same packages, so nothing was run."
        else:
            yield from self._headline()
        for culprit in verdict.culprits:
            yield ""
            yield from self._culprit(culprit)
        remarks = [*self._what_is_open(), *self._crashes()]
        remarks += (f"Note: {doubt.text}" for doubt in verdict.doubts if not (doubt.is_grave or doubt.find))
        remarks += relaxation_lines([self.result.ends.old, self.result.ends.new])
        if remarks:
            yield from ("", *remarks)

    def _headline(self) -> Iterator[str]:
        gap, options = self.verdict.slowdown, self.result.options
        within = f"{options.confidence * 100:g}% interval {interval(gap)}"
        if self.before is None or not gap.pairs:
            yield from [] if self.is_doubted else ["Inconclusive: nothing was timed."]
            return
        after = "a timeout" if self.after is None else "over " * gap.at_least + self.metric.show(self.after)
        figures = f"{self.metric.show(self.before)} -> {after}{self._of_what()}"
        measured = f"{self.new} is {ratio(gap)} {self.old} ({within}), {figures}."
        if self.verdict.slowdown_is_proven:
            yield f"{self.new} is {ratio(gap)} {self.worse} than {self.old} ({within}): {figures}{self._where()}."
        elif self.verdict.kind == "no-slowdown":
            yield f"No slowdown of {options.threshold:g}x or more: {measured}"
            if gap.high < 0 and gap.mean < -math.log(options.threshold):
                yield f"It is {factor(-gap.mean)}x {self.better}. If the files are the wrong way round, swap them."
            yield from [watched_text(self.verdict.watched)] if self.verdict.watched else []
        else:
            yield f"{'As timed' if self.is_doubted else 'Inconclusive'}: {measured}"
        if stepping := self.result.experiment.evidence.stepping:
            yield f"A step is {stepping.description}."
        runs = [observations.typical_metrics(side).get("step") for side in observations.end_samples(self.result)]
        if self.metric.name == "printed" and all(runs):
            yield "The whole run takes {} -> {}.".format(*map(Metric().show, filter(None, runs)))
        yield from self._changes()

    def _changes(self) -> Iterator[str]:
        graph = self.result.ends.graph
        loaded = {key for sample in observations.inspected_ends(self.result) for key in sample.loaded}
        used = sum(not loaded.isdisjoint(group) for group in graph.groups)
        seen = (
            f"; the workload was seen to load {used} of them" if loaded and not self.result.ends.old.lock.image else ""
        )
        yield f"{count(len(graph.keys), 'change')} in {count(len(graph.groups), 'group')}{seen}."
        ends = observations.inspected_ends(self.result)
        if all(sample.outcome == "ok" for sample in ends) and any(
            stacks := [stack.loaded([sample]) for sample in ends]
        ):
            yield f"As loaded: {stack.comparison(*stacks)}."

    def _of_what(self) -> str:
        if self.metric.name == "step":
            return " a run" if isinstance(self.result.options.conditions.workload, Command) else " a step"
        return "" if self.metric.name == "printed" else f" ({self.metric.name.removeprefix(PHASE)})"

    def _where(self) -> str:
        phases = observations.phase_growth(self.result)
        total = sum(after - before for _, before, after in phases)
        if self.metric.name != "step" or total <= 0:
            return ""
        name, before, after = phases[0]
        share = (after - before) / total
        return f", nearly all of it in {name}" if share > _MOST_OF_IT else f", {share:.0%} of the increase in {name}"

    def _culprit(self, culprit: Culprit) -> Iterator[str]:
        if culprit.kind == "interaction":
            names = " and ".join(str(cause.families[0][0].change.key) for cause in culprit.causes)
            yield f"Culprit: {names} together. Undoing {'either' if len(culprit.causes) == 2 else 'any one'} is enough."
        for cause in culprit.causes:
            leader = cause.families[0][0]
            title = "With" if culprit.kind == "interaction" else "Culprit"
            group = f"one of {len(cause.families)} packages that could not be separated, likeliest " * (
                len(cause.families) > 1
            )
            through = f"{describe(cause.python.change)}, through " if cause.python else ""
            yield f"{title}: {through}{group}{describe(leader.change)}"
            yield from self._cause(cause, together=culprit.kind == "interaction")
        yield from self._share(culprit)

    def _share(self, culprit: Culprit) -> Iterator[str]:
        if self.before and self.after and not self.verdict.slowdown.at_least:
            gap = self.before * (self.verdict.slowdown.ratio ** (-1 if self.metric.higher_is_better else 1) - 1)
            shown = (f"{'+' if value > 0 else ''}{self.metric.show(value)}" for value in (culprit.added, gap))
            yield row("share", "{} (the whole gap is {})".format(*shown))

    def _cause(self, cause: Cause, together: bool) -> Iterator[str]:
        leader = cause.families[0][0]
        yield from self._boundary(cause, leader)
        yield from self._axes(cause)
        yield from self._other_manager(leader.change)
        whole = ", with its whole group" if cause.boundary and (cause.cleared or cause.remainder_among) else ""
        given = whole + (", given the rest" if together else "")
        given += f", with {listing(cause.needs)} in place, which it needs" if cause.needs and not together else ""
        others = f", with {listing(cause.also_undone)} already undone" if cause.also_undone else ""
        yield row("made next to old", f"{self._effect(cause.near_old)}{given}")
        same = " (the same pair: every other change needs it or is needed by it)" * (
            cause.near_old.pair == cause.near_new.pair
        )
        yield row("undone next to new", self._effect(cause.near_new, is_undone=True) + whole + others + same)
        if parts := [blamed.change.key for blamed in cause.families[0][1:]]:
            yield row("includes", listing(parts))
        companions = [
            Change(a.change.key, a.last_fast, a.first_slow) for family in cause.families[1:] for a in family[:1]
        ]
        for change in companions[:_SHOWN_COMPANIONS]:
            yield row("not cleared", describe(change) + (" (only rebuilt)" if change.is_rebuild else ""))
        if len(companions) > _SHOWN_COMPANIONS:
            yield row("not cleared", f"{len(companions) - _SHOWN_COMPANIONS} more, listed in the JSON")
        if companions:
            yield row("why", f"their metadata ties them together, and {self._why_not_apart(cause)}")
        if cause.cleared:
            how = "tested apart, by force against the metadata" if cause.forced else "tested apart"
            yield row("cleared", f"{listing(cause.cleared)} (tied to it, but {how})")
        for swap in cause.swaps:
            support = "an older one than its users were built with, which its makers do not support"
            yield row("forced swap", f"of {swap.subject}, against the metadata" + f"; {support}" * swap.is_older)
        if cause.also_moved:
            yield row("also moved there", listing(map(describe, cause.also_moved), 4))
        if cause.remainder_among and (remainder := self._remainder(cause)):
            yield row("not pinned down", f"{remainder}, among other changes of {listing(cause.remainder_among)}")
        if cause.masked:
            yield row("masked", f"another culprit causes {self.trouble} too, so undoing only one of them gains nothing")

    def _boundary(self, cause: Cause, leader: Blamed) -> Iterator[str]:
        at = Change(leader.change.key, leader.last_fast, leader.first_slow)
        effect = f": {self._effect(cause.boundary)}" if cause.boundary else ""
        old, new = sides(at)
        if at.key.manager == "variable" or at.key == IMAGE or len(at.sides) < 2:
            if cause.boundary:
                yield row("on its own", effect.removeprefix(": "))
        elif cause.python:
            kinds = ("a compiled wheel" if side.build else "a wheel for any Python" for side in at.sides)
            yield row("cause", "the same release has {} for the old Python, and {} for the new".format(*kinds) + effect)
        elif at.same_version:
            what = "the build variant, not a release" if at.changes_variant else "a build, not a release"
            yield row("cause", f"{what}: {old} -> {new}{effect}")
        elif leader.releases_searched:
            yield row(
                "largest step" if cause.gradual else "boundary",
                f"last {self.good} {old}, first {self.bad} {new}{effect}",
            )
        elif leader.unconfirmed:
            yield row("boundary", f"between {old} and {new}{effect}")
            yield row(
                "so far",
                f"last {self.good} {{}}, first {self.bad} {{}} (unconfirmed)".format(*sides(leader.unconfirmed)),
            )
        else:
            reason = (
                "no single release could be confirmed" if cause.gradual else "the releases between were not searched"
            )
            yield row("boundary", f"between {old} and {new}{effect}; {reason}")
        if leader.untested:
            yield row("untested", f"{listing(leader.untested)} (skipped, or no build could be installed and run)")
        for blamed, comparison in cause.further_steps:
            step = " -> ".join(sides(Change(blamed.change.key, blamed.last_fast, blamed.first_slow)))
            yield row("another step", f"{step}: {self._effect(comparison)}")
        if cause.gradual:
            yield row("gradual", f"{self.trouble} builds up over several releases")

    def _other_manager(self, change: Change) -> Iterator[str]:
        """A wheel that came or went may stand for a move between conda and pip."""
        other = self.result.ends.old if change.old is None else self.result.ends.new
        for package in other.lock.managed_by("conda") if change.key.manager == "pip" and len(change.sides) == 1 else ():
            if change.key.name in dict(package.provides):
                yield row("moved", f"in {other.label} it is conda's {package.name} {package.version} {package.build}")

    def _axes(self, cause: Cause) -> Iterator[str]:
        stacks = observations.stacks_across(self.result, cause)
        moved = stack.moved(*stacks)
        if moved and any(loaded.get("cuda") or loaded.get("cudnn") for loaded in stacks):
            yield row("axes there", stack.comparison(*stacks))
            if len(moved) > 1:
                names = listing(AXES[axis] for axis in moved)
                yield row("", f"{names} move together: {self._why_not_apart(cause)}")

    def _why_not_apart(self, cause: Cause) -> str:
        if not self.result.hints.narrow or self.verdict.out_of_time:
            return "other builds were not tried"
        if cause.families[0][0].change.key.manager == "pip":
            return "no swap separates them (other builds of a wheel are not searched)"
        return "no build that runs separates them"

    def _effect(self, comparison: Comparison, is_undone: bool = False) -> str:
        found = comparison.estimate
        return f"{ratio(found)} {self.better if is_undone else self.worse} ({interval(found)})"

    def _remainder(self, cause: Cause) -> str:
        return f"{ratio(rest)} ({interval(rest)}) more" if (rest := cause.remainder) else "an unmeasured part more"

    def _the_rest(self) -> Iterator[str]:
        if rest := self.verdict.unexplained:
            unexplained = ", which no confirmed change explains" * self._matters(rest)
            yield f"Everything else together: {ratio(rest)} ({interval(rest)}){unexplained}."

    def _need(self, change: object, needed: object) -> str:
        return f"The change to {change} needs the change to {needed}, which the metadata does not say."

    def _matters(self, estimate: Estimate) -> bool:
        return estimate.low > 0 and estimate.ratio >= self.result.options.threshold

    def _what_is_open(self) -> Iterator[str]:
        verdict = self.verdict
        suspects = listing(change.key for change in verdict.suspects)
        if verdict.untried:
            if suspects:  # every other such doubt gives its own advice
                yield "What would settle it: a channel or an index that has them (--channel, --channel-map)."
            return
        if self.is_doubted and not (verdict.slowdown_is_proven or verdict.out_of_time):
            return  # more samples would not help
        if verdict.spread:
            yield from self._spread(verdict.spread)
            return
        if verdict.kind == "culprit":
            yield from self._the_rest()
            if suspects:
                yield f"Suspected but not confirmed both ways: {suspects}."
        elif verdict.kind == "inconclusive":
            if verdict.slowdown_is_proven:
                yield "Inconclusive: no change could be confirmed both ways."
            yield f"Remaining suspects, likeliest first: {suspects}."
        if verdict.out_of_time:
            yield "The budget ran out. The same command goes on from here."
        elif verdict.kind == "inconclusive":
            yield self._what_would_settle()

    def _spread(self, spread: Spread) -> Iterator[str]:
        yield "Inconclusive: no one change causes it. The slowdown is spread over these:"
        for part in spread.parts:
            names = listing((change.key for change in self.verdict.suspects if change.key in part.keys), 12)
            yield f"  {ratio(part.estimate)} ({interval(part.estimate)})  {names}"
        if spread.threshold < self.result.options.threshold:
            yield f"What would show them one by one: --threshold {spread.threshold:g}, on a quiet machine."
        else:
            yield self._what_would_settle()

    def _what_would_settle(self) -> str:
        verdict, gap = self.verdict, self.verdict.slowdown
        ways = ["a quieter machine, with --fresh"]
        if verdict.pairs_to_settle:
            pair_seconds = sum(side[-1].seconds for side in observations.end_samples(self.result))
            minutes = math.ceil(2 * pair_seconds * verdict.pairs_to_settle / 60)
            ways.insert(0, f"about {verdict.pairs_to_settle} pairs of processes (add --budget {minutes}m to go on)")
        elif verdict.slowdown_is_proven:
            ways.insert(0, "more samples (add --budget 1h to go on)")
        if not verdict.slowdown_is_proven and gap.high < math.inf:
            ways.append(f"--threshold {math.ceil(math.exp(gap.high) * 100) / 100:g}, which this run already excludes")
        return f"What would settle it: {'; or '.join(ways)}."

    def _crashes(self) -> Iterator[str]:
        broken = self.verdict.broken
        if broken:
            yield f"Stepped around {count(len(broken), 'hybrid')} that did not run:"
            by_problem = {problem.splitlines()[0]: lock for lock, problem in broken.items() if problem}
            for problem, lock in list(by_problem.items())[:_SHOWN_CRASHES]:
                yield f"  {self.result.names[lock]}: {problem}"
        for change, needed in self.verdict.learned:
            yield f"  {self._need(change, needed)}"
