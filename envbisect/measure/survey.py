"""Chooses a script's step, from one short run of it that the probe has followed line by line."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

from envbisect.experiment.references import MOST_OF_A_JOB
from envbisect.experiment.stepping import Stepping
from envbisect.measure.script import Script
from envbisect.measure.trial import Trial
from envbisect.measure.worker import Worker, WorkerFailed

Told = Mapping[str, Any]  # as probe/survey.py tells it

PATIENCE = 30.0  # seconds. A last loop is followed for a sixth of this, and one with work after it for four times it.
SHORTEST_PASS, SHORTEST_STEP, LONGEST_STEP = 20e-6, 200e-6, 0.3
LEAST_STEPS = 3
EVEN_WITHIN = 2.0


def survey(trials: Iterable[Trial], script: Script, device: str) -> tuple[Stepping | None, list[Trial]]:
    """From the first lock in which it runs. And the trials that it took."""
    taken, patience = [], script.timeout * 6 if script.is_statement else min(PATIENCE, script.timeout / 5)
    for trial in trials:
        taken.append(trial)
        with closing(Worker(trial, script, device)) as worker, suppress(WorkerFailed):
            told = worker.survey(patience)
            trial.note(loss=told["loss"])
            stepping = replace(
                choose(told, script), left_out=script.left_out, is_guessed=not script.loop, trains=told["trains"]
            )
            began = next((loop["began"] for loop in told["loops"] if loop["place"] == stepping.loop), None) or 0.0
            lasts = max(SHORTEST_STEP, told["lasts"] - began) if told.get("lasts") else 0.0
            stepping = replace(stepping, within=_within(told, stepping), paces_itself=script.paces_itself)
            return replace(stepping, is_short=told["ended"], lasts=lasts), taken
    return None, taken


def _within(told: Told, stepping: Stepping) -> tuple[str, ...]:
    loops = []
    for place, is_uniform in told.get("around", ()):
        loops += [place] if is_uniform or place == stepping.loop else []
        if place == stepping.loop:
            break
    return tuple(dict.fromkeys([*loops, *(stepping.places if stepping.kind == "optimizer" else ())]))


def choose(told: Told, script: Script) -> Stepping:
    counts, timed = tuple(count for _, count in told["counts"]), tuple(place for place, _ in told["counts"])
    unseen = {name: told.get(name, "") for name in ("ahead", "more")}
    is_training = told["updates"] > 1 and (not told.get("running") or told["last_update"] > told["seconds"] / 2)
    if is_training and not (counts or script.loop):
        places, names = tuple(filter(None, [told["place"]])), tuple(told["names"])
        return Stepping("optimizer", told["loop"], told["period"], (), places, names, **unseen)
    parts = tuple(dict.fromkeys([*told["parts"], *timed]))
    if loop := _chosen_loop(told, script.loop):
        parts = parts if told["ended"] else ()
        return Stepping(
            "loop",
            loop["place"],
            _every(loop),
            places=parts,
            marked=bool(parts),
            **unseen,
            reads_clock=told["reads_clock"],
        )
    if len(counts) == 1 and (script.is_statement or not told["parts"]):
        return Stepping("statement", counts=counts, places=timed, marked=True)
    return Stepping("run", counts=counts, places=parts, marked=bool(parts), reads_clock=told["reads_clock"])


def _chosen_loop(told: Told, given: str) -> Told | None:
    """The outermost one whose passes are short enough for turns."""
    if given:
        unseen = {"place": given, "followed": 1, "passes": 1}
        return next((loop for loop in told["loops"] if loop["place"] == given), unseen)
    fitting = sorted((loop for loop in told["loops"] if _holds_the_time(loop, told)), key=_pass, reverse=True)
    return next((loop for loop in fitting if _pass(loop) <= LONGEST_STEP), fitting[-1] if fitting else None)


def _pass(loop: Told) -> float:
    return max(1e-9, float(loop["followed"] / loop["passes"]))


def _every(loop: Told) -> int:
    return int(10 ** max(0, math.ceil(math.log10(SHORTEST_STEP / _pass(loop)))))


def _holds_the_time(loop: Told, told: Told) -> bool:
    if not told["ended"]:
        return loop["place"] in told["running"]
    is_brief = _pass(loop) < SHORTEST_PASS or loop["passes"] < LEAST_STEPS * _every(loop)
    if told["counts"] or told["parts"][1:] or is_brief:
        return False
    if told["marked"]:
        is_most = loop["marked"] >= MOST_OF_A_JOB * max(told["marked"], loop["seconds"])
    else:
        is_most = loop["seconds"] >= MOST_OF_A_JOB * (told["seconds"] - loop["began"])
    return is_most and _is_even(loop["marks"])


def _is_even(marks: Sequence[float]) -> bool:
    """A loop over sizes or methods does other work in each pass. The first is left out, as it is when timing."""
    cuts = sorted({round((len(marks) - 1) * quarter / 4) for quarter in range(5)})
    means = [(marks[end] - marks[start]) / (end - start) for start, end in pairwise(cuts)]
    return max(means) <= EVEN_WITHIN * min(means)
