"""One version is enough: steps back through the earlier releases, in growing strides, until one is good."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.version import InvalidVersion, Version

from envbisect.commands.options import RunOptions
from envbisect.errors import BadInput, BothFail, NewFails, NoSuchRelease, OnlyOldFails, RunError, Unavailable, listing
from envbisect.inputs.pins import Pin, pins_of
from envbisect.inputs.requirement_list import read_list
from envbisect.measure import advice
from envbisect.model.cuda_stack import series
from envbisect.progress import Progress
from envbisect.resolve.index import Index
from envbisect.resolve.memory import Unknown, remembered
from envbisect.resolve.resolver import Resolver
from envbisect.resolve.sources import Sources
from envbisect.store.cache import Cache

MOST_TRIES = 9

Seen = Literal["good", "alike", "fine"]  # the last: new itself has no failure


@dataclass(frozen=True)
class Earlier:
    old: Path
    remark: str


def exact_pin(argument: Path) -> Pin | None:
    """The first of a list."""
    return next((pin for pin in pins_of(read_list(str(argument))) if pin.is_exact and pin.name != "python"), None)


def step_back(
    new: Path, look: Callable[[Path], Seen], options: RunOptions, cache: Cache, progress: Progress
) -> Earlier:
    """To the nearest that is good. If none is, to the earliest that runs. `look` compares one with `new`."""
    pin = exact_pin(new)
    assert pin
    row = _earlier_releases(new, pin, Resolver(cache, progress, options.resolving))
    if not row:
        raise BadInput(f"{pin.name} has no release before {pin.version}.", "Give the environment that was good too.")
    alike, too_old, at = list[int](), len(row), 0
    error: BadInput | RunError | None = None
    name = "[-_.]+".join(re.split(r"[-_.]+", pin.name))
    pinned = re.compile(rf"(?i)((?<![\w.-]){name}\s*(?:\[.*?\])?\s*=+\s*){re.escape(str(pin.version))}")

    def side(place: int) -> Path:
        return Path(pinned.sub(lambda found: found[1] + row[place], str(new), 1))

    for _ in range(MOST_TRIES):
        progress.outlook(f"Stepping back to {pin.name} {row[at]}")
        try:
            seen = look(side(at))
        except (NewFails, NoSuchRelease, Unavailable):
            raise
        except BothFail as failure:
            if advice.lacking_modules(failure.cause) or re.search("(Name|Syntax)Error: ", failure.cause):
                raise
            seen, error = "alike", failure
        except (BadInput, RunError) as failure:
            progress.say(f"{pin.name} {row[at]} cannot serve. {failure.cause.splitlines()[0][:200]}")
            if isinstance(failure, OnlyOldFails) and options.criterion.symptom_name == "failure":
                raise RunError(f"The workload does not fail in {new}.", "Check the version, and the script.") from None
            too_old, error, at = at, error or failure, (max(alike, default=-1) + at + 1) // 2
            if at == too_old:
                break
            continue
        if seen != "alike":
            passed = f" It is the same in {listing(row[own] for own in alike)}." if alike else ""
            return Earlier(side(at), f"{pin.name} {row[at]} was found by stepping back.{passed}" * (seen == "good"))
        progress.say(f"{pin.name} {row[at]} is no better.")
        alike.append(at)
        furthest = (at + too_old + 1) // 2 if too_old < len(row) else len(row) - 1
        at = min(2 * at + 1, furthest)
        if at in (*alike, too_old):
            break
    tried = f"No earlier release was found to be better. These were tried: {listing(row[own] for own in alike)}."
    if error and (not alike or isinstance(error, BothFail)):
        raise type(error)(error.cause, tried if alike else error.next_step)
    return Earlier(side(alike[-1]), tried)


def _earlier_releases(new: Path, pin: Pin, resolver: Resolver) -> Sequence[str]:
    """The one before it, and then the last of each earlier series."""
    spec = read_list(str(new))

    def ask() -> list[str]:
        if pin.manager == "conda":
            channels = Sources(spec, resolver.options, resolver.solver).all_urls([])
            return [build.version for build in resolver.solver.builds(channels, pin.name)]
        return [file.version.public for file in Index(spec).files(pin.name) if not file.is_yanked]

    earlier: dict[Version, str] = {}
    with suppress(Unknown):
        for text in remembered(resolver.cache, ["earlier", spec.pip_options, pin.manager, pin.name], ask):
            with suppress(InvalidVersion):
                if (version := Version(text)) < Version(str(pin.version).partition("+")[0]):
                    earlier |= {} if version.is_prerelease else {version: text}
    row = [earlier[version] for version in sorted(earlier)]
    last_of_each = {series(text): text for text in row}
    return list(dict.fromkeys([*row[-1:], *reversed(last_of_each.values())]))
