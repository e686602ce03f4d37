from typing import Any

import numpy as np


def setup() -> Any:
    return np.random.default_rng(0).integers(0, 1_000_000, 100_000)


def step(numbers: Any) -> int:
    return len(np.unique(numbers))
