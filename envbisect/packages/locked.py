"""The conda packages of a lock file, filled in from their channels: such files leave out `constrains` and sizes."""

from collections.abc import Sequence
from urllib.parse import unquote

from envbisect.errors import BadInput
from envbisect.inputs.spec import LockedFile
from envbisect.packages.conda_solver import CondaSolver
from envbisect.packages.lock import Package
from envbisect.packages.records import spec_name


def channel_of(file: LockedFile) -> str:
    return file.url.rsplit("/", 2)[0] + "/"


def refill(files: Sequence[LockedFile], solver: CondaSolver, label: str, notes: list[str]) -> list[Package]:
    listed: dict[tuple[str, str], Package] = {}
    for channel in dict.fromkeys(map(channel_of, files)):
        own = [file for file in files if channel_of(file) == channel]
        offered = solver.matching([channel], [f"{file.name} =={file.version} {_build(file)}" for file in own])
        listed |= {(channel, _stem(package.details["fn"])): package for package in offered}
    packages = []
    for file in files:
        package = listed.get((channel_of(file), _stem(_file_name(file))))
        if package is None:
            notes.append(f"{label}: its channel no longer lists {_file_name(file)}, so its constraints are unknown.")
        elif package.details["fn"] == _file_name(file) and file.sha256 and package.sha256 not in ("", file.sha256):
            raise BadInput(
                f"{label}: the channel's {_file_name(file)} has another hash than the one that was locked.",
                "Find out why the file changed, then write the lock again.",
            )
        packages.append(package or _unlisted(file))
    return packages


def _unlisted(file: LockedFile) -> Package:
    subdir, number = file.url.rsplit("/", 2)[1], _build(file).rpartition("_")[2]
    details = {
        "build_number": int(number) if number.isdigit() else 0,
        "channel": channel_of(file),
        "fn": _file_name(file),
        "md5": file.md5,
        "subdir": subdir,
    }
    if subdir == "noarch":
        details["noarch"] = "python" if "python" in map(spec_name, file.depends) else "generic"
    return Package(
        "conda", file.name, file.version, _build(file), file.url, file.sha256, 0, file.depends, details=details
    )


def _file_name(file: LockedFile) -> str:
    return unquote(file.url.rsplit("/", 1)[1])


def _stem(file_name: str) -> str:
    """A channel may have a build in both archive formats, and its index then offers only the newer."""
    return file_name.removesuffix(".conda").removesuffix(".tar.bz2")


def _build(file: LockedFile) -> str:
    return _stem(_file_name(file)).rsplit("-", 1)[1]
