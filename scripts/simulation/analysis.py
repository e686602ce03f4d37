"""A single-threaded benchmark for recordings: a small table analysis."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats


def setup() -> Any:
    rng = np.random.default_rng(0)
    return pd.DataFrame({"group": rng.integers(0, 50, 50_000), "value": rng.normal(size=50_000)})


def step(table: Any) -> float:
    return float(stats.skew(table.sort_values("value").groupby("group")["value"].median()))
