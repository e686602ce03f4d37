"""np.unique among work that no change touches, so that the slowdown is small enough for noise to hide it."""

import zlib
from typing import Any

import numpy as np


def setup() -> Any:
    return np.random.default_rng(0).integers(0, 1_000_000, 40_000)


def step(numbers: Any) -> int:
    return len(zlib.compress(numbers.tobytes(), 1)) + len(np.unique(numbers))
