"""The exact files of a lock file or a prefix, filled in from their channels: such inputs leave out `constrains`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from envbisect.errors import BadInput
from envbisect.inputs.pins import applies, file_name, local_path, locked_pin, pip_pin, requirement
from envbisect.inputs.spec import EnvironmentSpec, LockedFile, LockedRelease
from envbisect.model.lock import Package
from envbisect.model.records import spec_name
from envbisect.resolve.conda_solver import CondaSolver, host_platform
from envbisect.resolve.index import File, Index, tag_ranks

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


def files_of_releases(spec: EnvironmentSpec, index: Index, python: str) -> list[LockedFile] | None:
    """Those that a project's lock means under this Python. None if one of them cannot be had."""
    pins = [pin for line in spec.pip if applies(line, python) and (pin := pip_pin(line))]
    releases = {(release.name, release.version): release for release in spec.releases}
    index.fetch(pin.name for pin in pins if (pin.name, pin.version) in releases)
    found, ranks = [], tag_ranks(python)
    for pin in pins:
        if (parsed := requirement(pin.text)) and parsed.url:
            found.append(LockedFile("pip", pin.name, pin.version or "", parsed.url))
            continue
        if (release := releases.get((pin.name, str(pin.version)))) is None or not _tells_its_files(release):
            return None
        own = _locked_files(release, index)
        of_version = [file for file in index.files(pin.name) if str(file.version) == release.version]
        if of_version and not (own or release.is_private or release.is_local):
            raise BadInput(
                f"{spec.label}: the index's files of {pin.name} {pin.version} have other hashes than were locked.",
                "Check that it is the index that the lock was made with, or write the lock again.",
            )
        wheels = [(min(ranks[tag] for tag in f.tags if tag in ranks), f.url) for f in own if f.is_wheel_for(python)]
        # A source archive serves only where no build needs a compiler.
        is_pure = all(tag.platform == "any" for file in of_version for tag in file.tags)
        if not (url := min(wheels)[1] if wheels else next((f.url for f in own if is_pure and not f.tags), "")):
            return None
        found.append(LockedFile("pip", pin.name, release.version, url, next(f.sha256 for f in own if f.url == url)))
    return found


def without_lost_private(spec: EnvironmentSpec, index: Index) -> list[str]:
    """Its pip lines. Where a package's own index does not answer, another's of that name may be a stranger's."""
    private = (
        r for r in spec.releases if (r.is_private or r.is_local) and _tells_its_files(r) and "+" not in r.version
    )
    lost = {(release.name, release.version) for release in private if not _locked_files(release, index)}
    return [line for line in spec.pip if not ((pin := pip_pin(line)) and (pin.name, pin.version) in lost)]


def _tells_its_files(release: LockedRelease) -> bool:
    return bool(release.sha256s) or release.is_local


def _locked_files(release: LockedRelease, index: Index) -> list[File]:
    files = (file for file in index.files(release.name) if str(file.version) == release.version)
    if release.is_local:
        return [file for file in files if file.url.startswith("file:") or file.sha256 in release.sha256s]
    return [file for file in files if not file.sha256 or file.sha256 in release.sha256s]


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
