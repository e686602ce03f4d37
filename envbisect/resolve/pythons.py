"""The Python for inputs that name none, such as a requirements file: one for all of them, so that it is no suspect."""

from collections.abc import Sequence

from envbisect.inputs.pins import pip_pin, requirement
from envbisect.resolve.index import Index

_TORCH_WEIGHT = 10_000


def choose_pythons(indexes: Sequence[Index], minors: Sequence[str]) -> list[str]:
    """The first of `minors` under which most packages have wheels. An input whose torch has none gets its own."""
    scores = [{minor: _score(index, minor) for minor in minors} for index in indexes]
    shared = max(minors, key=lambda minor: sum(score[minor] for score in scores))
    best = [max(minors, key=score.__getitem__) for score in scores]
    return [
        own if score[own] - score[shared] > _TORCH_WEIGHT / 2 else shared
        for own, score in zip(best, scores, strict=True)
    ]


def _score(index: Index, minor: str) -> int:
    wanted = {
        pin.name: parsed
        for line in index.spec.pip
        if (parsed := requirement(line)) and not parsed.url and (pin := pip_pin(line))
    }
    index.fetch(wanted)
    total = 0
    for name, parsed in wanted.items():
        # +cu118 may be on no index, and its release has wheels for the same Pythons.
        limits = type(parsed.specifier)(",".join(str(limit).partition("+")[0] for limit in parsed.specifier))
        files = index.files(name)
        newest = max(limits.filter({file.version for file in files}), default=None)
        if any(file.version.public == newest.public and file.is_wheel_for(f"{minor}.99") for file in files if newest):
            total += _TORCH_WEIGHT if name == "torch" else 1
    return total
