"""Takes an input back to a day: what it names stays, in the newest version that it allows and that was out by then."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envbisect.errors import listing
from envbisect.inputs.pins import Pin, pins_of, pip_pin, requirement
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.changes import variant
from envbisect.model.lock import Package
from envbisect.model.records import spec_allows
from envbisect.resolve.index import File, Index

Builds = Callable[[str], Sequence[Package]]


def taken_back(spec: EnvironmentSpec, then: Builds, now: Builds, index: Index) -> EnvironmentSpec:
    """A pin that cannot be met today either is no matter of the date, and stays as it is."""
    pins = [pin for pin in pins_of(spec) if pin.text not in spec.editable]
    index.fetch(pin.name for pin in pins if pin.manager == "pip")
    earlier = {
        pin: _of_conda(pin, then, now, spec.is_record)
        if pin.manager == "conda"
        else _of_pip(pin, index, spec.is_record)
        for pin in pins
    }
    moved = [pin for pin in pins if earlier[pin] != pin.text]
    if not moved:
        return spec
    if spec.is_record and any(pin.manager == "pip" for pin in moved):
        # An older package may need older ones still, and pip's pins in a record would hold against that.
        earlier |= {pin: _at_most(pin) for pin in pins if pin.manager == "pip" and earlier[pin] == pin.text}
    conda, pip = (tuple(filter(None, (earlier[p] for p in pins if p.manager == own))) for own in ("conda", "pip"))
    named = {pin.text for pin in pins}
    note = f"{spec.label}: these were not out yet as they are pinned, and went back: {listing(p.name for p in moved)}."
    pip += tuple(line for line in spec.pip if line not in named)
    return replace(spec, conda=conda, pip=pip, locked=(), releases=(), notes=(*spec.notes, note))


def _of_conda(pin: Pin, then: Builds, now: Builds, is_record: bool) -> str | None:
    def allowed(builds: Sequence[Package]) -> bool:
        return any(spec_allows(pin.text, build.version, build.build) for build in builds)

    def has_version(builds: Sequence[Package]) -> bool:
        return any(spec_allows(pin.text, build.version, None) for build in builds)

    if allowed(before := then(pin.name)):
        return pin.text
    # A record's build may be gone, or of another channel, while its version tells all the same.
    if not (allowed(now(pin.name)) or is_record) or (has_version(before) and not allowed(now(pin.name))):
        return pin.text
    limit = f"<={pin.version}" if pin.is_exact else "*"
    fitting = [build for build in before if spec_allows(f"{pin.name} {limit}", build.version, None)]
    if not fitting:
        return None if is_record and now(pin.name) else pin.text
    asked = variant(Package("conda", pin.name, "0", pin.build or ""))
    words = max((asked & variant(build) for build in fitting), key=len)
    in_order = sorted(words, key=(pin.build or "").lower().find)
    return f"{pin.name} {limit}" + (f" *{'*'.join(in_order)}*" if words else "")


def _of_pip(pin: Pin, index: Index, is_record: bool) -> str | None:
    parsed = requirement(pin.text)
    if parsed is None or parsed.url:
        return pin.text
    # +cu118 may be on no index.
    limits = SpecifierSet(",".join(str(limit).partition("+")[0] for limit in parsed.specifier))

    def allowed(files: Sequence[File]) -> bool:
        return any(limits.contains(file.version, prereleases=True) for file in files)

    if allowed(before := index.files(pin.name)) or not allowed(index.files(pin.name, ever=True)):
        return pin.text
    if not before:
        return None if is_record else pin.text
    if pin.is_exact:
        return _at_most(pin)
    parsed.specifier = SpecifierSet(",".join(str(limit) for limit in limits if limit.operator in ("<", "<=", "!=")))
    return str(parsed)


def _at_most(pin: Pin) -> str:
    parsed = requirement(pin.text)
    if parsed is None or parsed.url or not pin.is_exact:
        return pin.text
    parsed.specifier = SpecifierSet(f"<={str(pin.version).partition('+')[0]}")
    return str(parsed)


class Dating:
    """Tells uv a date. It would pass over every file that has no upload time, and so take another build unasked."""

    def __init__(self, index: Index, lines: Sequence[str]) -> None:
        self.index, self.date = index, index.spec.date
        pins = list(filter(None, map(pip_pin, lines))) if self.date else []
        self._pinned = {pin.name for pin in pins if pin.is_exact or "://" in pin.text}
        self._exempt: set[str] = set()
        self.limits: list[str] = []
        self._learn(pin.name for pin in pins)

    @property
    def arguments(self) -> list[str]:
        if self.date is None:
            return []
        exempt = (f"--exclude-newer-package={name}=false" for name in sorted(self._exempt))
        return ["--exclude-newer", self.date.isoformat(), *exempt]

    def learn(self, names: Iterable[str]) -> bool:
        """Whether any of these needs other arguments."""
        return bool(self.date and (self._exempt or self.index.has_several_places)) and self._learn(names)

    def _learn(self, names: Iterable[str]) -> bool:
        self.index.fetch(wanted := set(map(canonicalize_name, names)) - self._exempt)
        found = {name for name in wanted if any(file.uploaded is None for file in self.index.files(name))}
        self._exempt |= found
        for name in sorted(found - self._pinned):
            # Another index may tell when a release came out.
            if dated := [file.version for file in self.index.files(name) if file.uploaded]:
                self.limits.append(f"{name}<={max(dated).public}")
            else:
                self.index.undated.add(name)
        return bool(found)
