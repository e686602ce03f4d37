"""The day as of which a list of requirements is solved: when the versions that it names were new."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import rattler
from packaging.version import InvalidVersion, Version
from rattler.exceptions import InvalidVersionError

from envbisect.inputs.pins import Pin, requirement
from envbisect.model.cuda_stack import series
from envbisect.model.lock import PYTHON
from envbisect.model.records import spec_allows
from envbisect.model.versions import nearest_first
from envbisect.resolve.conda_solver import CondaSolver
from envbisect.resolve.index import Index

ONE_RELEASE = timedelta(days=30)  # within which its files for other Pythons and devices arrive
COMPANIONS = timedelta(days=2)  # such as torchvision after torch


def release_days(
    own: Sequence[Pin], added: Sequence[Pin], index: Index, solver: CondaSolver, channels: Sequence[str]
) -> Iterator[datetime]:
    """The best first. What --with has `added` only has to exist by then. Nothing if no version tells its day."""

    def days_by_version(pin: Pin) -> list[list[datetime]]:
        """Of those that meet it, oldest first. Else of the release that will stand in for it."""
        if (days := days_of(pin, pin.text)) or not pin.is_exact:
            return days
        minor = series(str(pin.version))
        parse: Callable[[str], object] = rattler.Version if pin.manager == "conda" else Version
        if pin.manager == "conda":
            offered = [build.version for build in solver.builds(channels, pin.name)]
        else:
            files = (file for file in index.files(pin.name) if not (file.is_yanked or file.version.is_prerelease))
            offered = [file.version.public for file in files]
        with suppress(InvalidVersion, InvalidVersionError):
            for version in nearest_first((v for v in offered if series(v) == minor), str(pin.version), parse):
                return days_of(pin, f"{pin.name}=={version}")
        return []

    def days_of(pin: Pin, text: str) -> list[list[datetime]]:
        found: dict[object, list[datetime | None]] = {}
        if pin.manager == "conda":
            for build in solver.builds(channels, pin.name):
                if spec_allows(text, build.version, build.build):
                    found.setdefault(build.version, []).append(solver.built_on(build))
        elif (parsed := requirement(text)) and not parsed.url:
            limits = type(parsed.specifier)(",".join(str(limit).partition("+")[0] for limit in parsed.specifier))
            allowed = set(limits.filter({file.version for file in index.files(pin.name)}))
            for file in (file for file in index.files(pin.name) if file.version in allowed):
                found.setdefault(file.version.public, []).append(file.uploaded)
        return [sorted(filter(None, days)) for days in found.values()]

    named = [days[-1] for pin in own if pin.version and pin.name != PYTHON.name and (days := days_by_version(pin))]
    if named and all(named):
        needed = [
            days[0] for pin in added if pin.name != PYTHON.name and (days := list(filter(None, days_by_version(pin))))
        ]
        yield max(day for days in (*named, *needed) for day in days if day <= days[0] + ONE_RELEASE) + COMPANIONS
        yield max(days[-1] for days in (*named, *needed)) + COMPANIONS


def pythons_of_the_day(first_built: Mapping[str, datetime | None], day: datetime) -> list[str]:
    """`first_built` is oldest first. It takes months until most packages have wheels for a new one."""
    settled = [minor for minor, built in first_built.items() if not built or built + 4 * ONE_RELEASE <= day]
    return [*reversed(settled), *(minor for minor in first_built if minor not in settled)]
