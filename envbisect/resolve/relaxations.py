"""Where a lock differs from what its input asked for. It is found by comparing the two, so none can go unlisted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from envbisect.inputs.pins import Pin, file_name, requirement
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.needs import requirement_allows
from envbisect.model.records import spec_allows
from envbisect.resolve.conda_pins import renamed
from envbisect.resolve.pip_pins import pypi_name
from envbisect.resolve.pip_solver import markers_of


@dataclass(frozen=True)
class Relaxation:
    pin: Pin
    got: Package | None

    @property
    def key(self) -> Key:
        return Key("pip" if self.pin.manager == "pip" else "conda", self.pin.name)

    @property
    def kind(self) -> Literal["build", "version", "renamed", "from pip", "left out"]:
        if self.got is None:
            return "left out"
        if (self.got.manager, self.pin.manager) == ("pip", "conda"):
            return "from pip"
        if self.got.manager == self.pin.manager and self.got.name != self.pin.name:
            return "renamed"
        return (
            "build" if self.got.version.partition("+")[0] == (self.pin.version or "").partition("+")[0] else "version"
        )


def relaxations(pins: Sequence[Pin], lock: Lock) -> tuple[Relaxation, ...]:
    return tuple(Relaxation(pin, provider(pin, lock)) for pin in pins if not _is_met(pin, lock))


def provider(pin: Pin, lock: Lock) -> Package | None:
    if pin.manager == "conda":
        keys = [*(Key("conda", name) for name in (pin.name, *renamed(pin.name))), Key("pip", pypi_name(pin.name))]
        return next((lock.packages[key] for key in keys if key in lock.packages), None)
    providers = (package for package in lock.managed_by("conda") if pin.name in dict(package.provides))
    return lock.packages.get(Key("pip", pypi_name(pin.name))) or next(providers, None)


def lost_differences(sides: Sequence[tuple[Sequence[Pin], Sequence[Relaxation], Lock]]) -> Iterator[Key]:
    """The packages in which the inputs differ, and whose difference a relaxation has wholly or partly removed. Only
    another build of each of two versions keeps it."""
    for key, relaxed in {found.key: found for _, own, _ in sides for found in own}.items():
        asked = [[pin for pin in pins if (pin.manager, pin.name) == key] for pins, _, _ in sides]
        got = {package and package.id for package in (provider(relaxed.pin, lock) for _, _, lock in sides)}
        kinds = {found.kind for _, own, _ in sides for found in own if found.key == key}
        versions = {frozenset(pin.version for pin in own) for own in asked}
        is_kept = len(got) > 1 and len(versions) > 1 and kinds == {"build"}
        if len({frozenset(map(_meaning, own)) for own in asked}) > 1 and not is_kept:
            yield key


def _meaning(pin: Pin) -> object:
    return (pin.version, pin.build) if (pin.version or pin.build) and "git+" not in pin.text else pin.text


def _is_met(pin: Pin, lock: Lock) -> bool:
    got = provider(pin, lock)
    if pin.manager == "conda":
        return got is not None and got.key == (pin.manager, pin.name) and spec_allows(pin.text, got.version, got.build)
    parsed = requirement(pin.text)
    if (
        parsed
        and parsed.marker
        and not parsed.marker.evaluate({**markers_of(lock.packages[PYTHON].version), "extra": ""})
    ):
        return True
    if got is None:
        return False
    if parsed is None or parsed.url:
        location = parsed.url if parsed and parsed.url else pin.text
        return got.manager == "pip" and (got.url.startswith("git+") or file_name(got.url) == file_name(location))
    return requirement_allows(parsed, dict(got.provides).get(pin.name, got.version))
