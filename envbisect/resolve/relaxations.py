"""Where a lock differs from what its input asked for. It is found by comparing the two, so none can go unlisted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from envbisect.inputs.pins import Pin, applies, file_name, requirement
from envbisect.model.lock import PYTHON, Key, Lock, Package
from envbisect.model.needs import requirement_allows
from envbisect.model.records import spec_allows
from envbisect.resolve.conda_pins import renamed
from envbisect.resolve.pip_pins import pypi_name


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


def _is_met(pin: Pin, lock: Lock) -> bool:
    got = provider(pin, lock)
    if pin.manager == "conda":
        return got is not None and got.key == (pin.manager, pin.name) and spec_allows(pin.text, got.version, got.build)
    parsed = requirement(pin.text)
    if PYTHON in lock.packages and not applies(pin.text, lock.packages[PYTHON].version):
        return True
    if got is None:
        return False
    if parsed is None or parsed.url:
        location = parsed.url if parsed and parsed.url else pin.text
        return got.manager == "pip" and (got.url.startswith("git+") or file_name(got.url) == file_name(location))
    return requirement_allows(parsed, dict(got.provides).get(pin.name, got.version))
