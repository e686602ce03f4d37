"""The Python for inputs that name none, such as a requirements file: one for all of them, so that it is no suspect."""

from collections.abc import Sequence
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from envbisect.errors import BadInput
from envbisect.inputs.pins import applies, pip_pin, requirement
from envbisect.inputs.requirement_list import FORMAT as LIST
from envbisect.resolve.index import File, Index

_TORCH_WEIGHT = 10_000


def choose_pythons(indexes: Sequence[Index], minors: Sequence[str]) -> list[str]:
    """The first of `minors` under which most packages have wheels. An input whose torch has none gets its own. So
    does a list whose pin has none, and a project that does not allow it."""
    scores = [{minor: _score(index, minor) for minor in _allowed(index, minors)} for index in indexes]
    between = _releases_between(indexes)

    def merit(minor: str) -> tuple[int, int, int]:
        at_hand = sum(any(file.is_wheel_for(f"{minor}.99") for file in files) for files in between)
        return sum(minor in own for own in scores), sum(own.get(minor, 0) for own in scores), at_hand

    shared = max(minors, key=merit)
    best = [max(score, key=score.__getitem__) for score in scores]
    chosen = [
        own if shared not in score or score[own] - score[shared] > _TORCH_WEIGHT / 2 else shared
        for own, score in zip(best, scores, strict=True)
    ]
    return [_patch(index) or minor for index, minor in zip(indexes, chosen, strict=True)]


def _releases_between(indexes: Sequence[Index]) -> list[list[File]]:
    """The files of each, for the packages that two lists pin differently."""
    if len(indexes) != 2 or any(index.spec.format != LIST for index in indexes):
        return []
    old, new = ({pin.name: pin for line in own.spec.pip if (pin := pip_pin(line)) and pin.is_exact} for own in indexes)
    found: dict[tuple[str, Version], list[File]] = {}
    for name in old.keys() & new.keys():
        with suppress(InvalidVersion):
            low, high = sorted(Version(str(side[name].version)) for side in (old, new))
            for file in indexes[1].files(name, ever=True):
                if low < file.version < high and not (file.version.is_prerelease or file.is_yanked):
                    found.setdefault((name, file.version), []).append(file)
    return list(found.values())


def _patch(index: Index) -> str:
    pin = pip_pin(f"python{index.spec.requires_python}")
    return str(pin.version) if pin and pin.is_exact and str(pin.version).count(".") == 2 else ""


def _allowed(index: Index, minors: Sequence[str]) -> list[str]:
    limits = SpecifierSet(index.spec.requires_python)
    if found := [minor for minor in minors if any(limits.filter(f"{minor}.{patch}" for patch in range(40)))]:
        return found
    raise BadInput(
        f"{index.spec.label} needs Python {limits}, and its channels have {', '.join(dict.fromkeys(minors))}.",
        "Add a channel that has it with --channel, or choose another with --python.",
    )


def _score(index: Index, minor: str) -> int:
    """Less one for each package that has no wheel for it."""
    wanted = {
        pin.name: parsed
        for line in index.spec.pip
        if (parsed := requirement(line)) and not parsed.url and applies(line, f"{minor}.99") and (pin := pip_pin(line))
    }
    index.fetch(wanted)
    total = 0
    for name, parsed in wanted.items():
        # +cu118 may be on no index, and its release has wheels for the same Pythons.
        limits = type(parsed.specifier)(",".join(str(limit).partition("+")[0] for limit in parsed.specifier))
        files = index.files(name)
        newest = max(limits.filter({file.version for file in files}), default=None)
        if not any(f.version.public == newest.public and f.is_wheel_for(f"{minor}.99") for f in files if newest):
            total -= _TORCH_WEIGHT if name == "torch" or (index.spec.format == LIST and limits) else 1
    return total
