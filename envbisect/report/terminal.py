"""A bisection's answer, for people."""

import math
from collections.abc import Iterator
from pathlib import Path

from envbisect.commands.bisect.run import Result
from envbisect.experiment.doubts import Doubt
from envbisect.experiment.metric import BEFORE, PHASE, Metric
from envbisect.experiment.protocol import Whole
from envbisect.measure.workload import Benchmark
from envbisect.report import observations, stack
from envbisect.report.answer import Line, detail
from envbisect.report.cause import Causes
from envbisect.report.inspection import relaxation_lines
from envbisect.report.outcome import held_words
from envbisect.report.words import count, duration, factor, interval, listing, ratio, unreached_text, watched_text
from envbisect.search.spread import Spread

_SHOWN_CRASHES = 3
_OUT_OF_TIME = "The budget ran out. The same command goes on from here."
_ROUGH = math.log(1.5)  # an interval this wide


def bisection_footer(result: Result) -> str:
    if result.journal is None:
        return ""
    cost, explanation = result.cost, result.explanation
    tracing = sum(traced.seconds for traced in result.traced.values())
    return (
        f"{count(cost.environments, 'environment')}, {count(cost.processes, 'process', 'processes')}, "
        f"{duration(cost.seconds)} on {observations.device_used(result)}"
        + ("" if result.runtime == "local" else f", in {str(result.runtime).title()}")
        + (f", and {duration(explanation.seconds)} to explain it" if explanation else "")
        + (f", and {duration(tracing)} for the commit" if tracing else "")
        + f". Report: {result.options.out / 'report.html'}"
    )


class Text(Causes):
    all_clear = "No slowdown"

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.is_doubted = any(doubt.is_grave for doubt in self.verdict.doubts)

    def lines(self) -> Iterator[Line]:
        verdict, ends = self.verdict, self.result.ends
        # A doubt that leaves no verdict comes before any figure. So does other trouble, if no culprit was found.
        is_open = verdict.kind == "inconclusive"
        first = [
            doubt
            for doubt in verdict.doubts
            if (doubt.is_grave and is_open) or (doubt.find and not verdict.culprits) or doubt.shown == "first"
        ]
        for index, doubt in enumerate(first):
            yield Line("", "Inconclusive: " * (doubt.is_grave and is_open and not index) + doubt.text)
            yield from (Line("", advice) for advice in self._to_find(doubt))
        if not ends.graph.keys:
            title = "As built" if verdict.untried else self.all_clear
            yield Line(
                "", f"{title}: {ends.old.label} and {ends.new.label} resolve to the same packages, so nothing was run."
            )
        else:
            yield from self._headline()
        for culprit in verdict.culprits:
            yield from self._culprit(culprit)
        if not self.result.later:  # else the next round has taken it up
            yield from self._what_is_open()
        for later in self.result.later:
            yield from self._onward(later)
        if verdict.out_of_time and self.result.later:
            yield Line("Next", _OUT_OF_TIME)
        for doubt in (doubt for doubt in verdict.doubts if doubt not in first):
            is_shown = doubt.shown == "always" or (doubt.shown == "without a culprit" and not verdict.culprits)
            yield Line("Note", doubt.text, is_detail=not (is_shown or doubt.find))
            yield from (Line("Note", advice) for advice in self._to_find(doubt))
        yield from self._relaxations()
        yield from (detail("Search", line) for line in self._crashes())

    def _onward(self, later: Result) -> Iterator[Line]:
        is_last, text = later is self.result.later[-1], self._of_round(later)
        assert later.held
        text._proof.footnotes = self._proof.footnotes
        yield from (Line("Then", line) for line in text._still(held_words(later.held)))
        for culprit in later.verdict.culprits:
            yield from text._culprit(culprit)
        if is_last and not (self.verdict.out_of_time or (self.result.outcome and self.result.outcome.passes)):
            yield from text._what_is_open()
        for doubt in (doubt for doubt in later.verdict.doubts if doubt not in self.verdict.doubts):
            yield Line("Note", doubt.text, is_detail=doubt.shown != "always")

    def _of_round(self, later: Result) -> "Text":
        return Text(later)

    def _still(self, held: str) -> Iterator[str]:
        gap = self.verdict.slowdown
        if self.verdict.slowdown_is_proven:
            yield f"With {held}, {self.new} is still {ratio(gap)} {self.worse} than {self.old}."
        else:
            yield f"With {held}, {self.new} may still be {self.worse} than {self.old}: {ratio(gap)} ({interval(gap)})."

    def _to_find(self, doubt: Doubt) -> list[str]:
        options = self.result.options
        if doubt.metric and options.command_line and not self.verdict.culprits:
            return [f"That is: {options.again_with('--metric', doubt.metric)}"]
        return [options.to_find(doubt.find)] if doubt.find and options.command_line else []

    def _headline(self) -> Iterator[Line]:
        if self.before is None or not self.verdict.slowdown.pairs:
            yield from [] if self.is_doubted else [Line("", "Inconclusive: nothing was timed.")]
            return
        verdict, gap, options = self.verdict, self.verdict.slowdown, self.result.options
        old, new = self.result.ends.old.label, self.result.ends.new.label
        after = "a timeout" if self.after is None else "over " * gap.at_least + self.metric.show(self.after)
        figures = f"{self.metric.show(self.before)} -> {after}{self._of_what()}, on {self._device()}."
        within, is_better = interval(gap, self.within), gap.high < 0 and gap.mean < -math.log(options.threshold)
        of_old = f"takes {ratio(gap)} the time of" if self.worse == "slower" else f"is {ratio(gap)}"
        measured = f"{new} {of_old} {old} ({within}): {figures}"
        is_scoped = verdict.covered.part and (self.metric.name != BEFORE)
        scope = f" in {verdict.covered.part}" if is_scoped else ""
        if verdict.slowdown_is_proven:
            size = "about " * (not gap.at_least and gap.high - gap.low > _ROUGH) + ratio(gap)
            yield Line(
                "",
                f"{new} is {size} {self.worse} than {old}{scope}{f' ({within})' * (not verdict.culprits)}: {figures}",
            )
            yield from [detail("Run", f"The whole gap is {ratio(gap)} ({within}).")] * bool(verdict.culprits)
        elif verdict.kind != "no-slowdown":
            yield Line("", f"{'As timed' if self.is_doubted else 'Inconclusive'}: {measured}")
        elif is_better:
            yield Line("", f"No slowdown{scope}: {new} is {factor(-gap.mean)}x {self.better} than {old}: {figures}")
            yield Line("Proof", f"{self.new} {of_old} {self.old} ({within}).")
            yield Line("Note", "If the files are the wrong way round, swap them.")
        elif verdict.untouched:
            ran = "that part" if verdict.covered.part else "the workload"
            changes = listing(sorted(key.name for key in self.result.ends.graph.keys), 4)
            yield Line("", f"No slowdown{scope}: {ran} opens no file of the packages that differ ({changes}).")
            yield Line("Proof", f"As a check, {new} {of_old} {old}: {figures}")
        else:
            yield Line("", f"No slowdown of {options.threshold:g}x or more{scope}: {measured}")
        if verdict.covered.unreached:
            yield Line("Note", unreached_text(verdict.covered), is_detail=bool(verdict.culprits))
        is_counted = any(sample.seen.passes for sample in observations.inspected_ends(self.result))
        if verdict.slowdown_is_proven and scope.startswith(" in the loop") and not is_counted:
            yield Line("Note", "The loop did not end. If new has fewer and larger passes, time it with --command.")
        if verdict.kind == "no-slowdown" and verdict.watched:
            yield Line("Note", watched_text(verdict.watched))
        if stepping := self.result.comparer.evidence.stepping:
            yield Line("Note", f"A step is {stepping.description}.", is_detail=bool(verdict.culprits))
        runs = [observations.typical_metrics(side).get("step") for side in observations.end_samples(self.result)]
        if self.metric.name == "printed" and all(runs):
            yield detail("Run", "The whole run takes {} -> {}.".format(*map(Metric().show, filter(None, runs))))
        if ranks := stack.ranks_text(*map(stack.between_ranks, observations.end_samples(self.result))):
            yield Line("Ranks", ranks)
        yield from self._changes()

    def _device(self) -> str:
        used = observations.device_used(self.result)
        return "the CPU" if used.startswith("cpu") else used

    def _changes(self) -> Iterator[Line]:
        graph = self.result.ends.graph
        loaded = {key for sample in observations.inspected_ends(self.result) for key in sample.loaded}
        used = sum(not loaded.isdisjoint(group) for group in graph.groups)
        seen = (
            f"; the workload was seen to load {used} of them" if loaded and not self.result.ends.old.lock.image else ""
        )
        yield detail("Search", f"{count(len(graph.keys), 'change')} in {count(len(graph.groups), 'group')}{seen}.")
        ends = observations.inspected_ends(self.result)
        if all(sample.outcome == "ok" for sample in ends) and any(
            stacks := [stack.loaded([sample]) for sample in ends]
        ):
            yield detail("Run", f"As loaded: {stack.comparison(*stacks)}.")

    def _of_what(self) -> str:
        workload = self.result.options.conditions.workload
        name = f" of {Path(workload.name).name}" if isinstance(workload, Benchmark) else ""
        name += f" in {count(workload.ranks, 'rank')}" * bool(workload.ranks)
        if self.metric.name == "step":
            return " a run" if isinstance(self.result.comparer.protocol, Whole) else f" a step{name}"
        return " as printed" if self.metric.name == "printed" else f" ({self.metric.name.removeprefix(PHASE)}{name})"

    def _the_rest(self) -> Iterator[Line]:
        if rest := self.verdict.unexplained:
            unexplained = ", which no confirmed change explains" * self._matters(rest)
            text = f"Everything else together: {ratio(rest)} ({interval(rest)}){unexplained}."
            yield Line("Open", text, is_detail=not self._is_notable(rest))

    def _need(self, change: object, needed: object) -> str:
        return f"The change to {change} needs the change to {needed}, which the metadata does not say."

    def _what_is_open(self) -> Iterator[Line]:
        verdict = self.verdict
        suspects = listing(change.key for change in verdict.suspects)
        if verdict.untried:
            if suspects:  # every other such doubt gives its own advice
                yield Line(
                    "Next", "What would settle it: a channel or an index that has them (--channel, --channel-map)."
                )
            return
        if self.is_doubted and not (verdict.slowdown_is_proven or verdict.out_of_time):
            return  # more samples would not help
        if verdict.spread:
            yield from self._spread(verdict.spread)
            return
        if verdict.kind == "culprit":
            yield from self._the_rest()
            if suspects:
                yield Line("Open", f"Suspected but not confirmed both ways: {suspects}.")
        elif verdict.kind == "inconclusive":
            if verdict.slowdown_is_proven:
                yield Line("Cause", "Inconclusive: no change could be confirmed both ways.")
            yield Line("Open", f"Remaining suspects, likeliest first: {suspects}.")
        if verdict.out_of_time:
            yield Line("Next", _OUT_OF_TIME)
        elif verdict.kind == "inconclusive":
            yield Line("Next", self._what_would_settle())

    def _spread(self, spread: Spread) -> Iterator[Line]:
        yield Line("Cause", "Inconclusive: no one change could be confirmed. The slowdown is spread over these:")
        for part in spread.parts:
            names = listing((change.key for change in self.verdict.suspects if change.key in part.keys), 12)
            yield Line("Cause", f"{ratio(part.estimate)} ({interval(part.estimate)})", names)
        if spread.threshold < self.result.options.threshold:
            yield Line(
                "Next", f"What would show them one by one: --threshold {spread.threshold:g}, on a quiet machine."
            )
        else:
            yield Line("Next", self._what_would_settle())

    def _relaxations(self) -> Iterator[Line]:
        ends = [end for end in (self.result.ends.old, self.result.ends.new) if end.relaxations]
        if ends:
            pins = " and ".join(f"{count(len(end.relaxations), 'pin')} of {end.label}" for end in ends)
            yield Line("Note", f"{pins} could not be met exactly. --verbose says what took their place.")
        yield from (detail("Input", line) for line in relaxation_lines(ends))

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
