"""The exact files of a lock file or a prefix, filled in from their channels: such inputs leave out `constrains`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from envbisect.errors import BadInput
from envbisect.inputs.pins import file_name, locked_pin
from envbisect.inputs.spec import LockedFile
from envbisect.model.lock import Package
from envbisect.model.records import spec_name
from envbisect.resolve.conda_solver import CondaSolver, host_platform
from envbisect.resolve.index import Index, local_path

_HEAD_TIMEOUT = 20
_MOST_UNLISTED = 20  # beyond that, the channel is not the one that they came from


def channel_of(file: LockedFile) -> str:
    return file.url.rsplit("/", 2)[0] + "/"


def refill(
    files: Sequence[LockedFile], urls: Mapping[str, Sequence[str]], solver: CondaSolver, label: str, notes: list[str]
) -> list[Package] | None:
    """`urls` says where each channel is now. None if one of the files cannot be had."""
    if any(
        file.url.rsplit("/", 2)[1] not in ("noarch", host_platform()) or not urls[channel_of(file)] for file in files
    ):
        return None
    listed: dict[tuple[str, str, str], Package] = {}
    for channel, places in urls.items():
        specs = [locked_pin(file).text for file in files if channel_of(file) == channel]
        # A channel may have a build in both archive formats, and its index then offers only the newer.
        listed |= {(channel, p.name, p.build): p for p in solver.matching(places, specs)} if specs else {}
    found = {file: listed.get((channel_of(file), file.name, str(locked_pin(file).build))) for file in files}
    unlisted = [file for file, package in found.items() if package is None]
    if len(unlisted) > _MOST_UNLISTED or not all(
        channel_of(f) in urls[channel_of(f)] and _exists(f.url) for f in unlisted
    ):
        return None
    notes += [
        f"{label}: its channel no longer lists {file_name(file.url)}, so its constraints are unknown."
        for file in unlisted
    ]
    for file, package in found.items():
        if (
            package
            and package.details["fn"] == file_name(file.url)
            and file.sha256
            and package.sha256 not in ("", file.sha256)
        ):
            raise BadInput(
                f"{label}: the channel's {file_name(file.url)} has another hash than the one that was locked.",
                "Find out why the file changed, then write the lock again.",
            )
    return [package or _unlisted(file) for file, package in found.items()]


def relocate_wheels(files: Sequence[LockedFile], index: Index) -> list[LockedFile] | None:
    """The same files, from the user's own index where it has them. None if one of them cannot be had."""
    remote = [file for file in files if file.url.startswith("http") and file.sha256]
    index.fetch(locked_pin(file).name for file in remote)
    moved = {
        file: replace(file, url=offered.url)
        for file in remote
        for offered in index.files(locked_pin(file).name)
        if offered.sha256 == file.sha256
    }
    is_whole = all(file in moved or file.url.startswith("git+") or _exists(file.url) for file in files)
    return [moved.get(file, file) for file in files] if is_whole else None


def _exists(url: str) -> bool:
    if path := local_path(url, Path()):
        return os.path.isfile(path)
    try:
        with urlopen(Request(url, method="HEAD"), timeout=_HEAD_TIMEOUT):
            return True
    except (OSError, ValueError, HTTPException):
        return False


def _unlisted(file: LockedFile) -> Package:
    subdir, build = file.url.rsplit("/", 2)[1], str(locked_pin(file).build)
    number = build.rpartition("_")[2]
    details = {
        "build_number": int(number) if number.isdigit() else 0,
        "channel": channel_of(file),
        "fn": file_name(file.url),
        "md5": file.md5,
        "subdir": subdir,
    }
    if subdir == "noarch":
        details["noarch"] = (
            "python" if build.startswith("py") or "python" in map(spec_name, file.depends) else "generic"
        )
    return Package("conda", file.name, file.version, build, file.url, file.sha256, 0, file.depends, details=details)
