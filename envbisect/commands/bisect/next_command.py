"""An error that the user can get past by typing ends with the whole command."""

import math
import re
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

from envbisect.commands.bisect.earlier import exact_pin
from envbisect.commands.given import Inputs
from envbisect.commands.options import RunOptions
from envbisect.errors import (
    BadInput,
    BothFail,
    EndFails,
    EnvbisectError,
    NewFails,
    NoSuchRelease,
    OldFails,
    OnlyOldFails,
)
from envbisect.inputs.pins import Pin, pins_of
from envbisect.inputs.read import read_input
from envbisect.inputs.text import Text
from envbisect.measure import advice
from envbisect.measure.script import Script
from envbisect.measure.well_known import PROJECTS
from envbisect.resolve.conda_solver import host_platform

A_WHILE_AGO = 180  # days


def with_the_next_command(error: EnvbisectError, old: Path | None, new: Path, options: RunOptions) -> EnvbisectError:
    step = _next_step(error, old, new, options) if options.command_line else ""
    return type(error)(advice.less_that_on_imports(error.cause), step) if step else error


def to_supply(modules: Sequence[str], options: RunOptions) -> str:
    what, words = advice.for_modules(modules)
    return f"{what} run: {options.again_with(*words)}"


def for_one_input(given: Path, options: RunOptions) -> BadInput:
    """A post that lists its environment names the package at fault more often than any other that it imports."""
    script, pins = options.conditions.workload, list[Pin]()
    if isinstance(script, Script) and given.is_file():
        projects = {PROJECTS.get(module, module) for module in script.needed_modules}
        pins = [pin for pin in pins_of(read_input(given, host_platform())) if pin.is_exact and pin.name in projects]
    if pins and str(given) in options.command_line:
        text = "\n".join(Text.read(given).lines).lower()
        pin, words = max(pins, key=lambda pin: text.count(pin.name)), list(options.command_line)
        place = next(n for n, word in enumerate(words) if word == str(given) and words[n - 1] != "--script")
        words[place] = f"{pin.name}=={pin.version}"
        step = f"Give a second environment, or step back through the releases of {pin.name}: {options.typed_as(words)}"
    else:
        day = options.again_with(f"--old-date={date.today() - timedelta(A_WHILE_AGO)}")
        step = f"Give a second environment, or the day on which it was still good: {day}"
    return BadInput(f"There is nothing to compare {given} with.", step)


def _next_step(error: EnvbisectError, old: Path | None, new: Path, options: RunOptions) -> str:
    if isinstance(error, NoSuchRelease):
        ((asked, nearest),) = error.instead.items()
        words = [word.replace(asked, nearest) for word in options.command_line]
        return "" if words == list(options.command_line) else f"With the nearest: {options.typed_as(words)}"
    if not isinstance(error, EndFails):
        return ""
    are_lists = all(map(Inputs.is_a_list, filter(None, (old, new))))
    if (modules := advice.lacking_modules(error.cause)) and (are_lists or not isinstance(error, NewFails)):
        return to_supply(modules, options)
    if isinstance(error, NewFails):
        return f"It runs in {old or 'earlier releases'}. {options.to_find('failure')}"
    if isinstance(error, BothFail) and (name := re.search(r"NameError: name '(\w+)' is not defined", error.cause)):
        return f"Import or define {name[1]} in the script, and then run: {options.again_with()}"
    if isinstance(error, BothFail) and "SyntaxError: " in error.cause:
        return f"Correct that line, or take a newer Python with --python. Then run: {options.again_with()}"
    if error.cause.startswith("The benchmark hangs"):
        minutes = math.ceil(4 * options.conditions.workload.timeout / 60)
        return f"If it is only slow, give it less work, or more time: {options.again_with(f'--timeout={minutes}m')}"
    if not (old and isinstance(error, OldFails) and are_lists):
        return ""
    places = {str(old): str(new), str(new): str(old)}
    if isinstance(error, OnlyOldFails):
        swapped = options.typed_as([places.get(word, word) for word in options.command_line], "failure")
        return f"It runs in {new}. To find the release that has changed that: {swapped}"
    kept, what = (old, "fails in the same way") if isinstance(error, BothFail) else (new, "fails in another way")
    alone = options.typed_as([word for word in options.command_line if word != places[str(kept)]], "failure")
    return f"{new} {what}. If the script is right, seek a release that runs it: {alone}" if exact_pin(kept) else ""
