"""From what a check has found to its culprits, and to one fix for them all."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from envbisect.commands.bisect import applying
from envbisect.commands.bisect import run as bisection
from envbisect.commands.check import judge, symptoms
from envbisect.commands.check.judge import Judged
from envbisect.commands.check.result import SANITY, Check, Fix
from envbisect.commands.check.runs import Runs
from envbisect.commands.check.sides import GONE, Sides
from envbisect.commands.check.suite import Case
from envbisect.errors import EnvbisectError, OutOfTime, RunError, in_one_line, listing
from envbisect.experiment.evidence import Pair
from envbisect.experiment.sorting import Sorting


class Fixer:
    def __init__(self, found: Check, sides: Sides, runs: Runs) -> None:
        self.found, self.sides, self.runs = found, sides, runs

    def run(self) -> None:
        found = self.found
        if not found.agenda.is_one_fix:
            for judged in found.to_bisect:
                self._bisect(judged, None)
            return
        found.fix = self._one_fix()
        if found.agenda.apply and found.outcome != "pass":
            try:
                self._apply()
            except EnvbisectError as error:
                found.notes.append(f"Nothing was written. {in_one_line(error)} {error.next_step}".strip())

    def _one_fix(self) -> Fix | None:
        """Each bisection begins at the fix of the one before. `standing` speaks only of the latest lock, since a fix
        for one symptom may bring another back."""
        cases = [judged.case for judged in self.found.with_sanity]
        standing = {judged.case.title: judged for judged in self.found.with_sanity}
        last: bisection.Result | None = None
        tried: set[object] = set()

        def next_to_bisect() -> Judged | None:
            for case in cases:
                if last and case.title not in standing:
                    standing[case.title] = self._judge(case, last)
                judged = standing[case.title]
                if judged.has_a_culprit and (case.title, judged.symptom) not in tried:
                    return judged
            return None

        while judged := next_to_bisect():
            case = judged.case
            tried.add((case.title, judged.symptom))
            if (result := self._bisect(judged, last)) and result.fixed:
                last = result
                standing.clear()
                if judged.is_slower and _restores(result):  # timing that again could take as long as the bisection
                    standing[case.title] = Judged(case, "pass")
        return Fix(last, {case.title: standing[case.title] for case in cases}) if last else None

    def _apply(self) -> None:
        if not (fix := self.found.fix):
            raise RunError("No fix was found in which the workload passes.", "")
        if fix.unmet:
            raise RunError(f"The fix has not passed {listing(judged.case.title for judged in fix.unmet)}.", "")
        result = replace(fix.result, applied=bisection.Applied(applying.apply(fix.result)))
        self.found.fix = replace(fix, result=result)
        for results in self.found.bisections.values():
            results[:] = [result if own is fix.result else own for own in results]

    def _judge(self, case: Case, result: bisection.Result) -> Judged:
        """What only shows with the fix takes the place of what the candidate has shown."""
        assert result.fixed
        pair, runs = Pair(result.ends.old.lock, result.fixed), self.runs
        try:
            if case.symptom:
                is_failure = case.symptom.find == "failure"
                clean = runs.sort(case, Pair(pair.slow, pair.slow), symptoms.alone) if is_failure else None
                judged = clean or runs.sort(case, pair, symptoms.side_by_side)
            else:
                judged, _ = runs.time(case, pair, partial(judge.side_by_side, case=case, pair=pair))
        except OutOfTime:
            self.found.out_of_time, judged = True, Judged(case, "inconclusive", remark="Out of time.")
        except EnvbisectError as error:
            judged = judge.not_judged(case, in_one_line(error))
        for index, earlier in enumerate(self.found.judged):
            is_news = earlier.outcome == "skipped" or (judged.outcome == "fail" and earlier.outcome != "fail")
            if earlier.case.title == case.title and is_news:
                self.found.judged[index] = replace(judged, is_of_the_fix=True)
        return judged

    def _bisect(self, judged: Judged, after: bisection.Result | None) -> bisection.Result | None:
        case, sides, runs = judged.case, self.sides, self.runs
        left = max(1e-3, runs.budget.left) if runs.options.budget else None
        options = replace(runs.options_for(replace(case, symptom=judged.symptom)), out=self._folder(case), budget=left)
        hints = bisection.Hints(after=after, earlier=runs.samples[case.title] if judged.symptom == case.symptom else [])
        try:
            if sides.saved and (sides.revived is None or len(sides.arguments) < 2):
                raise RunError(GONE, "")
            old, new = sides.arguments
            result = bisection.bisect(old, new, options, hints, runs.resolver.cache, runs.resolver.progress)
        except EnvbisectError as error:
            self.found.notes.append(f"{case.title} could not be bisected. {in_one_line(error)}")
            return None
        if isinstance(result.comparer, Sorting) and judged.symptom == case.symptom:
            runs.samples[case.title] = result.comparer.earlier  # with the run of its fix
        self.found.bisections.setdefault(case.title, []).append(result)
        return result

    def _folder(self, case: Case) -> Path:
        titles = [own.title for own in self.found.agenda.cases]
        number = 0 if case is SANITY else titles.index(case.title) + 1
        name = f"{number}-{re.sub(r'[^A-Za-z0-9_-]', '_', case.name)[:60]}"
        name += f"-{case.symptom.find}" if case.symptom else ""
        earlier = self.found.bisections.get(case.title)
        return self.found.options.out / (f"{name}-{len(earlier) + 1}" if earlier else name)


def _restores(result: bisection.Result) -> bool:
    return bool(result.explanation and result.explanation.fix and result.explanation.fix.outcome == "restores")
