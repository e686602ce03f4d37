"""An error that the user can get past by typing ends with the whole command."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from envbisect.commands.bisect.earlier import exact_pin
from envbisect.commands.given import Inputs
from envbisect.commands.options import RunOptions
from envbisect.errors import BothFail, EndFails, EnvbisectError, NewFails, NoSuchRelease, OldFails, OnlyOldFails
from envbisect.measure import advice


def with_the_next_command(error: EnvbisectError, old: Path | None, new: Path, options: RunOptions) -> EnvbisectError:
    step = _next_step(error, old, new, options) if options.command_line else ""
    return type(error)(error.cause, step) if step else error


def to_supply(modules: Sequence[str], options: RunOptions) -> str:
    what, words = advice.for_modules(modules)
    return f"{what} run: {options.again_with(*words)}"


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
