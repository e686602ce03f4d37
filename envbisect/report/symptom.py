"""The answer of a bisection for a failure or a different output, in words of good and bad."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from envbisect.commands.bisect.run import Result
from envbisect.experiment.evidence import Pair
from envbisect.experiment.reach import how_far, left_early
from envbisect.experiment.sorting import Sorting
from envbisect.experiment.statistics import Estimate
from envbisect.experiment.symptom import RETURNED, STREAMS, Output
from envbisect.measure.script import Script
from envbisect.report.answer import Line
from envbisect.report.terminal import Text
from envbisect.report.words import count, listing
from envbisect.search.verdict import Cause, Culprit

_SHOWN = 3
_WIDTH = 160
_AS_BY_CHANCE = 1e-3  # relative


def symptom_json(result: Result, comparer: Sorting) -> dict[str, Any]:
    runs = {
        side: comparer.evidence.tally(lock)._asdict() for side, lock in zip(("old", "new"), comparer.ends, strict=True)
    }
    layer = result.explanation and result.explanation.layer
    return {
        "runs": runs,
        **across_json(comparer, comparer.ends),
        "tests_failing_in_both": _failing_in_both(comparer),
        "layer": layer and {**asdict(layer), "text": layer.text},
    }


def across_json(comparer: Sorting, pair: Pair) -> dict[str, Any]:
    differences = [{**asdict(found), "relative": found.relative} for found in comparer.partings_across(pair)]
    failures = [
        {"kind": f.kind, "name": f.name, "text": f.text, "traceback": comparer.traceback(pair.slow, f)}
        for f in comparer.failures_across(pair)
    ]
    return {"failures": failures, "differences": differences[:20], "lines_that_differ": len(differences)}


def _failing_in_both(comparer: Sorting) -> list[str]:
    old, new = (
        {f.name for s in comparer.evidence.samples[lock.id] for f in s.seen.failures if f.kind == "test"}
        for lock in comparer.ends
    )
    return sorted(old & new - {failure.name for failure in comparer.failures_across(comparer.ends)})


def _compared(output: Output) -> str:
    files = [source for source in output if source not in STREAMS]
    returned = ["what is returned"] if output.get(RETURNED) else []
    written = [f"the files that it wrote ({listing(files, _SHOWN)})"] if files else []
    return listing([*returned, "standard output", "standard error", *written])


class SymptomText(Text):
    good, bad, all_clear = "good", "bad", "Not reproduced"

    def __init__(self, result: Result, comparer: Sorting) -> None:
        super().__init__(result)
        self.comparer, self.is_failure = comparer, comparer.symptom.find == "failure"
        self.before = self.after = None
        self.trouble = f"the {comparer.symptom.find}"

    def _headline(self) -> Iterator[Line]:
        yield from (Line("", line) for line in self._finding())
        if tests := _failing_in_both(self.comparer):
            they = "they fail" if tests[1:] else "it fails"
            yield Line("", f"Left aside, since {they} in both: {listing(tests, _SHOWN)}.")
        if self.verdict.slowdown_is_proven and (shortcut := left_early(self.comparer.protocol)):
            yield Line("Note", shortcut)
        yield from self._about_seeds()
        yield from self._changes()

    def _about_seeds(self) -> Iterator[Line]:
        """Another stream of random numbers changes results by far more than their last digits."""
        script, partings = self.result.options.conditions.workload, self.comparer.partings_across(self.comparer.ends)
        is_far = any(not found.relative or found.relative > _AS_BY_CHANCE for found in partings[:1])
        if is_far and self.verdict.culprits and isinstance(script, Script) and (place := script.sets_a_seed):
            yield Line(
                "",
                f"It sets a seed, at {place}. If new only draws other random numbers from it, both results are right. "
                "Compare a few seeds on each side before you go back.",
            )

    def _of_round(self, later: Result) -> Text:
        assert isinstance(later.comparer, Sorting)
        return SymptomText(later, later.comparer)

    def _still(self, held: str) -> Iterator[str]:
        evidence, verb = self.comparer.evidence, "fails" if self.is_failure else "gives other results"
        old, new = map(evidence.tally, self.comparer.ends)
        rates = f" in {new.bad} of {count(new.runs, 'run')}, and {self.old} in {old.bad} of {old.runs}"
        yield f"With {held}, {self.new} still {verb}{rates if evidence.is_by_chance else ''}:"
        yield from (f"  {line}" for line in self._across(self.comparer.ends))

    def _finding(self) -> Iterator[str]:
        names = self.result.ends.old.label, self.result.ends.new.label
        old, new = map(self.comparer.evidence.tally, self.comparer.ends)
        verb = "fails" if self.is_failure else "gives other results"
        if self.verdict.slowdown_is_proven and not self.comparer.evidence.is_by_chance:
            yield (
                f"{names[1]} fails, and {names[0]} does not:"
                if self.is_failure
                else f"{names[1]} {verb} than {names[0]}:"
            )
        elif new.bad:
            rates = f"{names[1]} {verb} in {new.bad} of {count(new.runs, 'run')}"
            rates += f", and {names[0]} in {old.bad} of {old.runs}:"
            yield "Inconclusive: " * (not (self.verdict.slowdown_is_proven or self.is_doubted)) + rates
        elif new.runs:
            title = {"no-slowdown": self.all_clear}.get(
                self.verdict.kind, "As run" if self.is_doubted else "Inconclusive"
            )
            yield f"{title}: {self._alike(new.runs)}"
        elif not self.is_doubted:
            yield "Inconclusive: nothing was run."
        yield from (f"  {line}" for line in self._across(self.comparer.ends))

    def _alike(self, runs: int) -> str:
        evidence = self.comparer.evidence
        last = evidence.attempts(self.comparer.ends.slow)[-1].seen
        steps = f" {how_far(self.comparer.protocol, last)}".rstrip()
        rate = 1 - (1 - self.result.options.confidence) ** (1 / runs)
        rarest = f" A {self.comparer.symptom.find} in over {rate:.0%} of runs would have shown." * (not self.is_doubted)
        if self.is_failure:
            return f"{self.new} has no failure of its own in {count(runs, 'run')}.{rarest}{steps}"
        same = f"{self.new} shows no difference from {self.old} in {count(runs, 'run')}."
        left_out = f" Not compared: what it wrote to {listing(last.uncompared, _SHOWN)}." if last.uncompared else ""
        return f"{same}{rarest} Compared: {_compared(last.output)}.{left_out}{steps}"

    def _across(self, pair: Pair) -> Iterator[str]:
        failures, partings = self.comparer.failures_across(pair), self.comparer.partings_across(pair)
        yield from (failure.text for failure in failures[:_SHOWN])
        yield from [f"and {len(failures) - _SHOWN} more, listed in the JSON"] if failures[_SHOWN:] else []
        for found in partings[:1]:
            by = (
                f", by {abs(found.numbers[1] - found.numbers[0]):.3g} (relative {found.relative:.2g})"
                if found.numbers and found.relative
                else ""
            )
            yield f"first in {found.where}{by}" + f"; {count(len(partings) - 1, 'more line')} after it" * bool(
                partings[1:]
            )
            lines = [found.old, found.new]
            alike = next(
                (n for n, (a, b) in enumerate(zip(*(line or "" for line in lines), strict=False)) if a != b), 0
            )
            start = max(0, alike - _WIDTH // 2) * any(len(line or "") > _WIDTH for line in lines)
            for side, line in zip((self.good, self.bad), lines, strict=True):
                yield f"  {side + ':':<6}{'(no such line)' if line is None else line[start : start + _WIDTH]}"

    def _share(self, culprit: Culprit) -> Iterator[Line]:
        pair = culprit.causes[0].closest.pair
        if self._gist(pair) != self._gist(self.comparer.ends):
            yield from (
                Line("Cause", f"  {line}" if index else f"It causes: {line}")
                for index, line in enumerate(self._across(pair))
            )

    def _gist(self, pair: Pair) -> object:
        names = [failure.name for failure in self.comparer.failures_across(pair)]
        return names, [(found.where, f"{found.relative or 0:.2g}") for found in self.comparer.partings_across(pair)]

    def _remainder(self, cause: Cause) -> str:
        return "cause more of it" if cause.remainder and cause.remainder.mean > 0 else ""

    def _is_notable(self, estimate: Estimate) -> bool:
        return estimate.mean > 0

    def _the_rest(self) -> Iterator[Line]:
        if (rest := self.verdict.unexplained) and rest.mean > 0:
            yield Line("Open", "Some of it is left, which no confirmed change explains.")

    def _what_would_settle(self) -> str:
        return f"What would settle it: a workload in which {self.trouble} shows every time, and no other."

    def _need(self, change: object, needed: object) -> str:
        return f"With the change to {change} and without the one to {needed}, it fails in another way."
