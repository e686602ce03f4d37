"""One requirement of pip's or conda's, rewritten with all else that it says left as it is."""

import re
from collections.abc import Iterable

from envbisect.editing.holds import Hold
from envbisect.inputs.pins import NAME, applies, conda_pin, pip_pin, requirement
from envbisect.model.lock import Key
from envbisect.model.records import spec_allows

_OF_PIP = re.compile(rf"(\s*{NAME}(?:\s*\[[^]]*\])?)(\s*\(?\s*)(@\s*\S+|[^;)]*?)(\s*\)?\s*(?:;.*)?)", re.DOTALL)
_OF_CONDA = re.compile(rf"((?:\S+::)?(?>{NAME}))(\s*)(?:(.+?)(?:(?<=[\w*])(?:\s+|=)([\w.+*]+))?)?")


def pip_hold(line: str, holds: Iterable[Hold], python: str) -> Hold | None:
    """That concerns this line, under that Python on this machine."""
    pin = pip_pin(line.strip())
    found = next((hold for hold in holds if pin and hold.key == Key("pip", pin.name)), None)
    return found if found and applies(line, python) else None


def pip_line(line: str, hold: Hold) -> str | None:
    """None if it has to go."""
    if hold.package is None:
        return None if hold.is_wanted else line
    if not (parts := requirement(line) and _OF_PIP.fullmatch(line)):
        return hold.exactly().line  # a bare location
    name, space, own, rest = parts.groups()
    if hold.url:
        return f"{name} @ {hold.url}" + (f" ; {rest.partition(';')[2].strip()}" if ";" in rest else "")
    if own.startswith("@"):
        return f"{name}{hold.exactly().limit}{rest}"
    versions = hold.narrowed(own)
    return f"{name}{space}{versions}{rest}" if own else f"{name}{versions}{space}{rest}"


def conda_hold(line: str, holds: Iterable[Hold]) -> Hold | None:
    pin = conda_pin(line)
    return next((hold for hold in holds if pin and hold.key == Key("conda", pin.name)), None)


def conda_line(line: str, hold: Hold) -> str | None:
    """None if it has to go."""
    if hold.package is None:
        return None if hold.is_wanted else line
    if not hold.is_wanted and spec_allows(line, hold.version, hold.package.build):
        return line
    parts = _OF_CONDA.fullmatch(line)
    if hold.url or parts is None or "[" in line or "://" in line.rpartition("::")[2]:
        return hold.line
    name, space, own, own_build = parts.groups()
    versions, build = conda_limits(own or "", own_build or "", hold)
    if build and re.fullmatch(r"=*[^<>!~=,]*", versions) and not space:
        return f"{name}={versions.lstrip('=')}={build}"
    if build:
        return f"{name} {versions or '*'} {build}"
    return f"{name} {versions}" if versions[:1].isdigit() else f"{name}{space}{versions}".strip()


def conda_limits(versions: str, build: str, hold: Hold) -> tuple[str, str]:
    """The user's build stays if it fits. A pattern that does not is replaced by another, and a name by a name."""
    assert hold.package
    is_named = bool(build) and "*" not in build
    if build and not spec_allows(f"x * {build}", hold.version, hold.package.build):
        return f"=={hold.version}", hold.package.build if is_named else hold.exactly().build or hold.package.build
    return hold.narrowed(versions), hold.build if hold.is_wanted and hold.build and not is_named else build
