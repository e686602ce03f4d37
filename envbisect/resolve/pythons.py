"""The Python for inputs that name none, such as a requirements file: one for all of them, so that it is no suspect."""

from collections.abc import Sequence

from packaging.specifiers import SpecifierSet

from envbisect.errors import BadInput
from envbisect.inputs.pins import applies, pip_pin, requirement
from envbisect.inputs.requirement_list import FORMAT as LIST
from envbisect.resolve.index import Index

_TORCH_WEIGHT = 10_000


def choose_pythons(indexes: Sequence[Index], minors: Sequence[str]) -> list[str]:
    """The first of `minors` under which most packages have wheels. An input whose torch has none gets its own. So
    does a list whose pin has none, and a project that does not allow it."""
    scores = [{minor: _score(index, minor) for minor in _allowed(index, minors)} for index in indexes]
    shared = max(minors, key=lambda minor: (sum(minor in s for s in scores), sum(s.get(minor, 0) for s in scores)))
    best = [max(score, key=score.__getitem__) for score in scores]
    chosen = [
        own if shared not in score or score[own] - score[shared] > _TORCH_WEIGHT / 2 else shared
        for own, score in zip(best, scores, strict=True)
    ]
    return [_patch(index) or minor for index, minor in zip(indexes, chosen, strict=True)]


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
