"""Where along a path of locks the time steps up, given all samples so far.

The model: each lock has a true level, the logarithm of its time over the first lock's. From one measured lock to the
next the level stays, or jumps anywhere, with a chance that grows with the prior weight of the changes between them.
Samples scatter round their level with heavy tails. That is a hidden Markov chain, solved exactly on a grid of levels.

It assumes neither one culprit nor a monotonic path, and since it is recomputed from the samples, a later one can
overturn any earlier decision.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LEVELS = 32
EXPECTED_JUMPS = 0.5  # over a whole path, before the ends are known to differ
FALL_ODDS = 0.3  # a jump down against a jump up
TAIL_DEGREES = 4


@dataclass(frozen=True)
class Belief:
    levels: list[float]  # the mean, for each point
    doubts: list[float]  # the variance, for each point
    rises: list[float]  # the expected step up, for each segment between two points
    chances: list[float]  # the probability of a step up, for each segment


def believe(observed: Sequence[Sequence[float]], weights: Sequence[float], deviation: float) -> Belief:
    """`observed[i]` holds the samples at the far end of segment i, and `weights[i]` is its share of the prior."""
    values = [0.0, *(value for point in observed for value in point)]
    margin = deviation or 1 / LEVELS
    lowest, highest = min(values) - margin, max(values) + margin
    spacing = (highest - lowest) / LEVELS
    grid = spacing * np.arange(np.floor(lowest / spacing), np.ceil(highest / spacing) + 1)
    scale = max(deviation, spacing)
    weight = 1 if deviation else LEVELS  # an exact reading is as good as many

    step = grid[None, :] - grid[:, None]
    jump = np.where(step > 0, 1.0, np.where(step < 0, FALL_ODDS, 0.0)) / len(grid)
    stay = np.eye(len(grid))
    moves = [stay + EXPECTED_JUMPS * weight * jump for weight in weights]
    fits = []
    for point in observed:
        misses = (np.asarray(point)[:, None] - grid[None, :]) / scale
        log_fit = -weight * (TAIL_DEGREES + 1) / 2 * np.log1p(misses**2 / TAIL_DEGREES).sum(axis=0)
        fits.append(np.exp(log_fit - log_fit.max()))

    forward = [(grid == 0).astype(float)]
    for move, fit in zip(moves, fits, strict=True):
        reached = (forward[-1] @ move) * fit
        forward.append(reached / reached.sum())

    levels, doubts, rises, chances = [], [], [], []
    backward = np.ones(len(grid))
    for before, move, fit in zip(forward[-2::-1], moves[::-1], fits[::-1], strict=True):
        ahead = move * (fit * backward)[None, :]
        joint = before[:, None] * ahead
        joint /= joint.sum()
        after = joint.sum(axis=0)
        levels.append(float(after @ grid))
        doubts.append(float(after @ grid**2) - levels[-1] ** 2)
        rises.append(float((joint * step.clip(min=0)).sum()))
        chances.append(float(joint[step > 0].sum()))
        backward = ahead.sum(axis=1) / ahead.sum()
    return Belief([0.0, *levels[::-1]], [0.0, *doubts[::-1]], rises[::-1], chances[::-1])
