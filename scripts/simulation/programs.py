"""How a planted slowdown shows in the life of a process."""

import math
import random
from dataclasses import dataclass
from typing import Literal

STEP_SECONDS = 0.05
LOADED_STEP_SECONDS = 0.2  # of a step that waits for its data: a wait only hides if a turn has few steps
LEAK_STEPS = 300  # after which a leak costs what was planted
TOKENS = 4  # that a rate limit saves up


@dataclass(frozen=True)
class Course:
    """late: from `at` seconds of running on. stall: all in every `at`th step. leak: growing with each step.
    prefetch, rate limit: as a wait, which goes on while the process is stopped.
    short reads: no slowdown at all, but one long wait becomes many short ones, which do not go on.
    uneven: the slow side's steps scatter, with `at` as the deviation of their logarithms."""

    shape: Literal["steady", "uneven", "late", "stall", "leak", "prefetch", "rate limit", "short reads"] = "steady"
    at: float = 0.0


class Program:
    def __init__(self, course: Course, ratio: float, warm_up: tuple[float, float], rng: random.Random) -> None:
        """`ratio` is its steady time over the fast side's. `warm_up` is another, and the seconds that it lasts."""
        self.course, self.ratio, self.warm_up, self.rng = course, ratio, warm_up, rng
        self.steps, self.running = 0, 0.0
        self._ready_at = -math.inf  # of the next batch or token

    def step(self, now: float, resumed_at: float, speed: float) -> float:
        """The seconds that the next one takes. `speed` is what the machine does to work, and not to waits."""
        shape, added = self.course.shape, self.ratio - 1
        self.steps += 1
        if shape in ("prefetch", "rate limit", "short reads"):
            return self._with_waiting(now, resumed_at, speed)
        if shape == "late":
            added *= self.running > self.course.at
        elif shape == "stall":
            added *= self.course.at * (self.steps % self.course.at == 0)
        elif shape == "leak":
            added *= self.steps / LEAK_STEPS
        elif shape == "uneven" and added > 0:
            speed *= self.rng.lognormvariate(-(self.course.at**2) / 2, self.course.at)
        seconds = STEP_SECONDS * (1 + added) * (self.warm_up[0] if self.running < self.warm_up[1] else 1) * speed
        self.running += seconds
        return seconds

    def _with_waiting(self, now: float, resumed_at: float, speed: float) -> float:
        shape, is_changed, work = self.course.shape, self.ratio > 1, LOADED_STEP_SECONDS * speed
        if shape == "short reads":
            interval = LOADED_STEP_SECONDS * self.course.at
            if is_changed:
                return max(work, interval)
        else:
            interval = LOADED_STEP_SECONDS * (self.ratio if is_changed else 0.2)
        wait = max(0.0, self._ready_at - now)
        # While it is stopped, a loader finishes the read that it is in, and a rate limit saves up tokens.
        earliest = now - TOKENS * interval if shape == "rate limit" else max(resumed_at, now - interval)
        self._ready_at = max(self._ready_at, earliest) + interval
        return wait + work
