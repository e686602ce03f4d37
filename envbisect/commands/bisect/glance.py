"""A short look at two environments, which names nobody. What it sees is only ever a reason to run a bisection."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from envbisect.commands.bisect.ends import Ends
from envbisect.commands.options import RunOptions
from envbisect.errors import OutOfTime, RunError
from envbisect.experiment.doubts import Doubt
from envbisect.experiment.driver import Budget, drive
from envbisect.experiment.evidence import Pair
from envbisect.experiment.symptom import Symptom
from envbisect.progress import Progress
from envbisect.search.search import Search
from envbisect.search.verdict import Verdict
from envbisect.store.cache import Cache

LEAST_RATIO = 1.3  # or some small slowdown would be taken for the one that was reported
WATCH = 2.0  # seconds
SECONDS = 45.0  # after which it takes no further block


class _Passing(Progress):
    def __init__(self, progress: Progress) -> None:
        self.doing = progress.doing  # type: ignore[method-assign]


def glance(ends: Ends, options: RunOptions, budget: Budget, cache: Cache, progress: Progress) -> Verdict:
    """Raises as a bisection does, if the workload fails in an end."""
    is_timed, pair = options.conditions.symptom is None, Pair(ends.old.lock, ends.new.lock)
    if is_timed:
        options = replace(options, threshold=max(options.threshold, LEAST_RATIO), watch=min(options.watch, WATCH))
    labels = ends.old.label, ends.new.label
    search = Search(pair, options.criterion, labels=labels, ends_only=True, is_brief=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        suppress(OutOfTime),
        replace(options, out=Path(scratch)).session(pair, budget, cache, _Passing(progress)) as session,
    ):
        drive(search.run(), session)
    return search.verdict()


def other_symptoms(ends: Ends, options: RunOptions, budget: Budget, cache: Cache, progress: Progress) -> list[Doubt]:
    """Than the one that was sought in vain. A failure of new would have stopped that search."""
    sought, found = options.criterion.symptom_name, []
    for find, symptom in (("difference", Symptom("difference")), ("slowdown", None)):
        if find == sought or budget.left <= 0:
            continue
        progress.outlook(f"Looking for a {find} instead")
        other = replace(options, conditions=replace(options.conditions, symptom=symptom), is_open=False)
        with suppress(RunError), budget.for_at_most(SECONDS):
            verdict = glance(ends, other, budget, cache, progress)
            if verdict.slowdown_is_proven:
                what = "gives other results than" if symptom else f"seems {verdict.slowdown.ratio:.2g}x slower than"
                found.append(Doubt(f"{ends.new.label} {what} {ends.old.label}.", find=find))
    return found
