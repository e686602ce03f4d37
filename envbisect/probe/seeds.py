"""Makes the random numbers the same in every process, and keeps any seed that the workload sets.

Releases of a library draw more or fewer numbers as they are imported, so the generators are seeded after the imports.
Until then they have a seed that nobody would choose. One that is no longer on that seed's stream has got the user's.
"""

import sys
from functools import partial
from typing import Any, Callable, Set

from .importing import when_imported

SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}
SEED, DURING_IMPORTS = 0, 1_803_289_117
BLOCK_BYTES = 624 * 4  # after which a Mersenne Twister has a new key
MOST_BLOCKS = 200  # that imports are taken to draw. Beyond that, the stream simply goes on.


class Seeds:
    def __init__(self) -> None:
        self.seed = DURING_IMPORTS
        self.seeded: Set[str] = set()
        for name in SEEDERS:
            when_imported(name, partial(self._set, name))

    def _set(self, name: str, module: Any) -> None:
        if hasattr(module, SEEDERS[name]):
            getattr(module, SEEDERS[name])(self.seed)
            self.seeded.add(name)

    def after_the_imports(self) -> None:
        if "numpy" in sys.modules:
            __import__("numpy.random")  # numpy 2 loads it lazily
        self.seed = SEED
        for name in SEEDERS:
            if name in self.seeded and _is_still_ours(name, sys.modules.get(name)):
                self._set(name, sys.modules[name])


def _is_still_ours(name: str, module: Any) -> bool:
    if name == "torch":
        return hasattr(module, "initial_seed") and module.initial_seed() == DURING_IMPORTS
    if name == "random":
        twin = module.Random(DURING_IMPORTS)
        return _reaches(module.getstate()[1][:-1], lambda: twin.getstate()[1][:-1], lambda n: twin.getrandbits(8 * n))
    twin, state = module.RandomState(DURING_IMPORTS), module.get_state()
    is_twister = isinstance(state, tuple)
    return is_twister and _reaches(state[1].tobytes(), lambda: twin.get_state()[1].tobytes(), twin.bytes)


def _reaches(wanted: Any, key: Callable[[], Any], draw: Callable[[int], Any]) -> bool:
    for _ in range(MOST_BLOCKS):
        if key() == wanted:
            return True
        draw(BLOCK_BYTES)
    return False
