"""The one rule for whether the locks are the user's environments: what each input asks for, against what it got.

Whatever was left out, replaced or moved, and could hold the difference between the two, rules out an all-clear.
"""

from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass, replace

from envbisect.errors import listing
from envbisect.experiment.doubts import Doubt
from envbisect.inputs.choice import Choice
from envbisect.inputs.pins import Pin, applies
from envbisect.model.changes import variant
from envbisect.model.lock import PYTHON, Key, Package
from envbisect.resolve.channels import short_name
from envbisect.resolve.dispensable import is_of_another_os, only_selects
from envbisect.resolve.relaxations import provider
from envbisect.resolve.resolver import Resolved


@dataclass(frozen=True)
class Gaps:
    lost: tuple[Key, ...] = ()  # the inputs differ in these, and relaxing has removed all or part of that
    made: tuple[Key, ...] = ()  # the inputs agree on these, and relaxing has made them differ
    doubts: tuple[Doubt, ...] = ()  # of all other kinds

    @classmethod
    def between(cls, old: Resolved, new: Resolved) -> "Gaps":
        keys = sorted({_key(pin) for end in (old, new) for pin in end.pins})
        ends = _End(old), _End(new)
        by_date, goes_back = old.spec.date != new.spec.date, old.spec.goes_back or new.spec.goes_back
        found: dict[str, list[Key]] = {"lost": [], "made": [], "loose": [], "met": [], "": []}
        for key in keys:
            found[_gap(key, *ends, by_date, goes_back)].append(key)
        folders = sorted(set(old.spec.folders) ^ set(new.spec.folders))
        lost = (*found["lost"], *(Key("pip", folder) for folder in folders))
        return cls(lost, tuple(found["made"]), tuple(_other_doubts(old, new, found["loose"], found["met"])))

    @classmethod
    def of_one(cls, end: Resolved, accepted: Collection[str] | None = None) -> "Gaps":
        """Of an input that is compared with something else, such as saved times. `accepted` are the pins that were
        relaxed there too; None if that is not known."""
        relaxed = (
            found.key
            for found in end.relaxations
            if found.pin.text not in (accepted or ()) and not (accepted is None and found.kind == "build")
        )
        keys = (key for key in relaxed if not (is_of_another_os(key) or only_selects(key)))
        return cls(tuple(keys), doubts=tuple(missing_sources(end)))

    @classmethod
    def beside_images(cls, *ends: Resolved) -> "Gaps":
        """An image runs as it is, so it has none itself."""
        own = [cls.of_one(end) for end in ends]
        doubts = [doubt for gaps in own for doubt in gaps.doubts]
        if len(ends) == 2 and all(end.lock.image for end in ends):
            doubts += _in_what_was_not_read(*ends)
        return cls(tuple(key for gaps in own for key in gaps.lost), (), tuple(doubts))

    def all_doubts(self, culprits: Sequence[Set[Key]] = ()) -> list[Doubt]:
        """With a culprit, whose packages are given, none of them has an all-clear to rule out."""
        blamed = {key for culprit in culprits for key in culprit}
        found = []
        if lost := [key for key in self.lost if key not in blamed]:
            found.append(
                Doubt(
                    f"These could not be built as they were asked for, and may hold the difference: {listing(lost)}.",
                    "an all-clear",
                )
            )
        if self.made:
            text = f"The inputs agree on these, and they differ only since a pin was relaxed: {listing(self.made)}."
            found.append(Doubt(text, "an all-clear"))
        found = [replace(doubt, rules_out="nothing") if culprits else doubt for doubt in (*self.doubts, *found)]
        if ours := [key for culprit in culprits if culprit <= set(self.made) for key in sorted(culprit)]:
            text = f"The slowdown lies in {listing(ours)}, which the inputs pin alike: it came from relaxing that pin."
            found.append(Doubt(text, "any verdict"))
        return found


def missing_sources(end: Resolved) -> Iterator[Doubt]:
    return (Doubt(text, "an all-clear") for text in end.missing)


class _End:
    def __init__(self, resolved: Resolved) -> None:
        self.lock, python = resolved.lock, resolved.lock.packages.get(PYTHON)
        self.is_dated = resolved.spec.date is not None
        self.kinds = {found.key: found.kind for found in resolved.relaxations}
        self.asked: dict[Key, list[Pin]] = {}
        for pin in resolved.pins:
            if pin.manager == "conda" or python is None or applies(pin.text, python.version):
                self.asked.setdefault(_key(pin), []).append(pin)


def _gap(key: Key, old: _End, new: _End, by_date: bool, goes_back: bool) -> str:
    asked = [end.asked.get(key, []) for end in (old, new)]
    if is_of_another_os(key) or not (pins := asked[0] + asked[1]):
        return ""
    got = [provider(pins[0], end.lock) for end in (old, new)]
    is_same = len({package and package.id for package in got}) == 1
    differs = set(map(_meaning, asked[0])) != set(map(_meaning, asked[1]))
    if not (kinds := {end.kinds[key] for end in (old, new) if key in end.kinds}):
        if not (differs and is_same and got[0] and asked[1]):
            return ""
        is_open = not (old.is_dated or any(_names_its_version(pin, got[0]) for pin in asked[0]))
        # Every file by hand leaves patches and dependencies open. They count where no other difference is left.
        is_open &= old.lock == new.lock or not all(pin.is_exact for pin in asked[0])
        if not asked[0]:
            return "loose" if is_open and any(pin.version for pin in asked[1]) else ""
        return "loose" if is_open else "met"
    if differs:
        return "" if kinds == {"build"} and not is_same and _only_versions_differ(asked, got) else "lost"
    if by_date and not any(map(_is_fixed, pins)):
        return "lost" if is_same and not only_selects(key) else ""
    versions = {package and (package.manager, package.version, pins[0].build and package.build) for package in got}
    return "made" if len(versions) > 1 and not goes_back else ""


def _names_its_version(pin: Pin, got: Package) -> bool:
    """conda's numpy=2 stands for any 2.x."""
    return pin.is_exact and (_is_fixed(pin) or pin.version == got.version)


def _only_versions_differ(asked: Sequence[Sequence[Pin]], got: Sequence[Package | None]) -> bool:
    """Then another build of each version keeps the difference. One of variant, or of CUDA, has to be there too."""

    def kind(version: str | None, build: str | None) -> object:
        return variant(Package("conda", "", "0", build or "")), (version or "").partition("+")[2]

    versions = [{(pin.version or "").partition("+")[0] for pin in own} for own in asked]
    kinds = [{kind(pin.version, pin.build) for pin in own if pin.build or pin.manager == "pip"} for own in asked]
    built = [{kind(package.version, package.build if package.manager == "conda" else "")} for package in got if package]
    return versions[0] != versions[1] and (not all(kinds) or kinds[0] == kinds[1] or kinds == built)


def _other_doubts(old: Resolved, new: Resolved, loose: Sequence[Key], met: Sequence[Key]) -> Iterator[Doubt]:
    if _request(old) != _request(new):
        yield from dict.fromkeys(doubt for end in (old, new) for doubt in missing_sources(end))
    yield from _in_what_was_not_read(old, new)
    yield from _in_what_is_on_disk(old, new)
    names = [_channels(end) for end in (old, new)]
    if (old.is_mapped or new.is_mapped) and old.channels == new.channels and names[0] != names[1]:
        text = "The inputs differ in their channels ({} against {}), and both were built from the same."
        yield Doubt(text.format(*(listing(own) or "none" for own in names)), "an all-clear")
    advice = "To compare what was really installed, give an export of each environment, or a date with --old-date."
    if loose:
        text = f"{old.label} leaves these open, so it got today's versions, as {new.label} did: {listing(loose)}."
        yield Doubt(f"{text} {advice}", "an all-clear")
    elif old.lock == new.lock and old.label != new.label and not (old.spec.date or all(map(_is_fixed, old.pins))):
        yield Doubt(f"A loose pin resolves to today's packages on both sides. {advice}")
    if met:
        yield Doubt(f"The inputs pin these differently, and one package meets both pins: {listing(met)}.")


def _in_what_was_not_read(old: Resolved, new: Resolved) -> Iterator[Doubt]:
    if settings := sorted({name for name, _ in set(old.spec.unapplied) ^ set(new.spec.unapplied)}):
        yield Doubt(f"The inputs differ in {listing(settings)}, which envbisect does not follow.", "an all-clear")
    # Where the chosen parts differ too, the answer is about those, and a note names the others.
    parts = sorted({*old.spec.untaken, *new.spec.untaken})
    if parts and old.lock == new.lock and "" != old.spec.content != new.spec.content != "":
        yield Doubt(f"The files differ, but not in the parts that were taken. {Choice.advice(parts)}", "an all-clear")


def _in_what_is_on_disk(old: Resolved, new: Resolved) -> Iterator[Doubt]:
    """The user's own code is meant to be the same on both sides. Another release of a dependency is not."""
    later = {own.path: own for own in new.spec.on_disk}
    for before, after in ((own, later[own.path]) for own in old.spec.on_disk if own.path in later):
        is_released = bool(before.release and after.release) and before.release != after.release
        if not is_released and before.committed == after.committed:
            continue
        is_archive, is_the_project = before.path.is_file(), new.spec.folder.is_relative_to(before.path)
        versions = f" ({before.release} against {after.release})" if is_released and not is_archive else ""
        text = f"The inputs differ in {before.path}{versions}, but both sides got it as it is now."
        if is_archive or (is_released and not is_the_project):
            advice = "To compare that too, check out the old one beside it ('git worktree add'), and give its file."
            yield Doubt(f"{text} {advice}", "an all-clear")
        else:
            yield Doubt(f"{text} So a change in its code was not tested.", shown="without a culprit")


def _channels(end: Resolved) -> list[str]:
    of_one = (f"{short_name(pin.text.rpartition('::')[0])}::{pin.name}" for pin in end.pins if "::" in pin.text)
    return [*(short_name(name) for name in end.spec.channels if name != "nodefaults"), *sorted(of_one)]


def _request(end: Resolved) -> object:
    spec = end.spec
    return set(end.pins), spec.channels, spec.pip_options, spec.pip_constraints, spec.date, spec.python, spec.variables


def _is_fixed(pin: Pin) -> bool:
    """No date could change what it gets."""
    return bool(pin.build) or (pin.manager == "pip" and pin.is_exact)


def _key(pin: Pin) -> Key:
    return Key("pip" if pin.manager == "pip" else "conda", pin.name)


def _meaning(pin: Pin) -> object:
    is_only_a_place = "git+" in pin.text or (pin.manager == "pip" and "@" in pin.text and not pin.version)
    return pin.text.partition(";")[0].strip() if is_only_a_place else (pin.version, pin.build)
