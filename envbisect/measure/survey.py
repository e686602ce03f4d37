"""Chooses a script's step, from one short run of it that the probe has followed line by line."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

from envbisect.experiment.stepping import Stepping
from envbisect.measure.script import Script
from envbisect.measure.trial import Trial
from envbisect.measure.worker import Worker, WorkerFailed

Told = Mapping[str, Any]  # as probe/survey.py tells it

PATIENCE = 30.0  # seconds. A last loop is followed for a sixth of this, and one with work after it for four times it.
SHORTEST_PASS, SHORTEST_STEP, LONGEST_STEP = 20e-6, 200e-6, 0.3
BRIEF_PASS, BRIEF_LOOP = 1e-3, 1.0  # a loop that is below both is timed whole, as its author would
LEAST_STEPS = 3
LEAST_SHARE, MOST_OF_IT = 0.25, 0.8
EVEN_WITHIN = 2.0
SET_UP_AGAIN_BELOW = 5.0  # seconds


def survey(trials: Iterable[Trial], script: Script, device: str) -> tuple[Stepping | None, list[Trial]]:
    """And the trials that it took. A script that ends is followed in a second lock too, since the slowdown may lie
    outside what takes the time in the first."""
    surveys, taken = list[Told](), []
    for trial in trials:
        taken.append(trial)
        with closing(Worker(trial, script, device)) as worker, suppress(WorkerFailed):
            surveys.append(
                worker.survey(
                    script.timeout * 6 if script.is_statement else min(PATIENCE, script.timeout / 5),
                    is_brief=bool(surveys),
                )
            )
            trial.note(loss=surveys[-1]["loss"])
        if surveys and (surveys[1:] or not surveys[0]["ended"] or script.loop):
            break
    if not surveys:
        return None, taken
    stepping = choose(surveys, script)
    # A second run in one process would find the files of the first, and ranks what is left of their first meeting.
    again = stepping.again and not (script.ranks or any(trial.wrote for trial in taken))
    return replace(stepping, left_out=script.left_out, again=again), taken


def choose(surveys: Sequence[Told], script: Script) -> Stepping:
    first, is_short = surveys[0], surveys[0]["ended"]
    counts = tuple(count for _, count in first["counts"])
    unseen = {name: first.get(name, "") for name in ("ahead", "more")}
    if first["updates"] > 1 and not (counts or script.loop):
        places, again = tuple(filter(None, [first["place"]])), first["first_update"] < SET_UP_AGAIN_BELOW
        return Stepping(
            "optimizer", first["loop"], first["period"], (), places, tuple(first["names"]), again=again, **unseen
        )
    if loop := _chosen_loop(surveys, script.loop):
        again = (loop["began"] or 0) < SET_UP_AGAIN_BELOW
        return Stepping("loop", loop["place"], _every(loop), again=again, is_short=is_short, **unseen)
    places = tuple(place for place, _ in first["counts"])
    if len(counts) == 1 and (script.is_statement or not first["parts"]):
        return Stepping("statement", counts=counts, places=places, marked=True, is_short=True)
    places, again = tuple(dict.fromkeys([*first["parts"], *places])), all(told["again"] for told in surveys)
    return Stepping(
        "run",
        "",
        1,
        counts,
        places,
        marked=bool(places),
        again=again,
        is_short=True,
        paces_itself=script.paces_itself,
        reads_clock=first["reads_clock"],
    )


def _chosen_loop(surveys: Sequence[Told], given: str) -> Told | None:
    """The outermost one whose passes are short enough for turns."""
    first, *others = surveys
    if given:
        unseen = {"place": given, "began": 0, "followed": 1, "passes": 1}
        return next((loop for loop in first["loops"] if loop["place"] == given), unseen)
    fitting = [loop for loop in first["loops"] if _holds_the_time(loop, first)]
    for other in others:
        alike = {loop["place"]: _share(loop, other) for loop in other["loops"] if _holds_the_time(loop, other)}
        fitting = [loop for loop in fitting if alike.get(loop["place"], -1) > _share(loop, first) - 0.1]
    fitting.sort(key=_pass, reverse=True)
    return next((loop for loop in fitting if _pass(loop) <= LONGEST_STEP), fitting[-1] if fitting else None)


def _pass(loop: Told) -> float:
    return max(1e-9, float(loop["followed"] / loop["passes"]))


def _every(loop: Told) -> int:
    return int(10 ** max(0, math.ceil(math.log10(SHORTEST_STEP / _pass(loop)))))


def _share(loop: Told, told: Told) -> float:
    return float(loop["marked"] / told["marked"] if told["marked"] else loop["seconds"] / max(told["seconds"], 1e-9))


def _holds_the_time(loop: Told, told: Told) -> bool:
    if not told["ended"]:
        return loop["place"] in told["running"]
    is_brief = _pass(loop) < (BRIEF_PASS if loop["seconds"] < BRIEF_LOOP else SHORTEST_PASS)
    if told["counts"] or told["parts"][1:] or is_brief or loop["passes"] < LEAST_STEPS * _every(loop):
        return False
    if told["marked"]:
        is_most = loop["marked"] >= MOST_OF_IT * max(told["marked"], loop["seconds"])
    else:  # what comes before it is start-up
        is_most = _share(loop, told) >= LEAST_SHARE and loop["seconds"] >= MOST_OF_IT * (
            told["seconds"] - loop["began"]
        )
    return is_most and _is_even(loop["marks"])


def _is_even(marks: Sequence[float]) -> bool:
    """A loop over sizes or methods does other work in each pass. The first is left out, as it is when timing."""
    cuts = sorted({round((len(marks) - 1) * quarter / 4) for quarter in range(5)})
    means = [(marks[end] - marks[start]) / (end - start) for start, end in pairwise(cuts)]
    return max(means) <= EVEN_WITHIN * min(means)
