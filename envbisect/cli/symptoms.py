"""The options that say what counts as a failure or a difference."""

import math
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import click

from envbisect.cli.measuring import F
from envbisect.cli.values import Between
from envbisect.errors import BadInput

if TYPE_CHECKING:
    from envbisect.experiment.symptom import Symptom

FINDS = ("failure", "difference", "slowdown")  # each can hide those after it
APPLIES_TO = {
    "--metric": ("slowdown",),
    "--match": ("failure",),
    "--compare": ("difference",),
    "--tolerance": ("difference",),
    "--steps": ("failure", "difference"),
}
_OPTIONS = [
    click.option(
        "--match", metavar="REGEX", default="", help="With --find failure: only output that matches is the failure."
    ),
    click.option(
        "--compare",
        "files",
        metavar="FILE",
        multiple=True,
        help="With --find difference: a written file in which everything counts.",
    ),
    click.option(
        "--tolerance",
        type=Between(0, math.inf, "a relative tolerance such as 1e-6"),
        help="With --find difference: smaller relative changes are none.",
    ),
    click.option("--steps", type=click.IntRange(min=1), help="With --find: the steps that each process takes."),
]


def symptom_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def chosen_symptoms(finds: Collection[str], options: dict[str, Any]) -> list["Symptom | None"]:
    """Takes those of `symptom_options` out of `options`. None stands for a slowdown."""
    from envbisect.experiment.symptom import Symptom

    match, files, tolerance, steps = (options.pop(name) for name in ("match", "files", "tolerance", "steps"))
    given = zip(APPLIES_TO, (options["metric"], match, files, tolerance, steps), strict=True)
    for option in (option for option, value in given if value and set(finds).isdisjoint(APPLIES_TO[option])):
        raise BadInput(
            f"{option} does not apply to a {' or a '.join(finds)}.",
            f"Give --find {' or '.join(APPLIES_TO[option])}, or leave it out.",
        )
    try:
        re.compile(match)
    except re.error as error:
        raise BadInput(
            f"--match {match} is not a regular expression: {error}.", "Put a backslash before ( and [."
        ) from None
    known = {
        "failure": Symptom("failure", match, steps=steps or 0),
        "difference": Symptom("difference", "", files, tolerance or 0.0, steps or 0),
    }
    return [known.get(find) for find in FINDS if find in finds]
