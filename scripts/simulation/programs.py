"""How a planted slowdown shows in the life of a process."""

import math
import random
from collections import deque
from dataclasses import dataclass
from typing import Literal

STEP_SECONDS = 0.05
LOADED_STEP_SECONDS = 0.2  # of a step that waits for its data: a wait only hides if a turn has few steps
LEAK_STEPS = 300  # after which a leak costs what was planted
QUEUE = 64  # steps that a card's queue holds
TOKENS = 4  # that a rate limit saves up


@dataclass(frozen=True)
class Course:
    """late: from `at` seconds of running on. stall: all in every `at`th step. leak: growing with each step.
    prefetch, rate limit: as a wait, which goes on while the process is stopped.
    short reads: no slowdown at all, but one long wait becomes many short ones, which do not go on.
    uneven: the slow side's steps scatter, with `at` as the deviation of their logarithms.

    On a card: "item" is a wait for it in each step, and "hidden" is more work for the host, which the card hides.

    In a script that ends after `at` seconds: "passes" are more, "loading" or an "export" takes longer, or the "steps"
    do. With "chunks" they are fewer and larger, and it ends sooner. In a "cached" one only a second run would differ.
    """

    shape: Literal[
        "steady", "uneven", "late", "stall", "leak", "prefetch", "rate limit", "short reads", "item", "hidden",
        "passes", "loading", "export", "steps", "chunks", "cached",
    ] = "steady"  # fmt: skip
    at: float = 0.0

    @property
    def ends(self) -> bool:
        return self.shape in ("passes", "loading", "export", "steps", "chunks", "cached")

    @property
    def has_queue(self) -> bool:
        return self.shape in ("item", "hidden")

    @property
    def is_harmless(self) -> bool:
        return self.shape in ("short reads", "hidden", "chunks", "cached")


class Program:
    def __init__(self, course: Course, ratio: float, warm_up: tuple[float, float], rng: random.Random) -> None:
        """`ratio` is its steady time over the fast side's. `warm_up` is another, and the seconds that it lasts."""
        self.course, self.ratio, self.warm_up, self.rng = course, ratio, warm_up, rng
        self.steps, self.running = 0, 0.0
        self._ready_at = -math.inf  # of the next batch or token
        self._done_at = deque([-math.inf], QUEUE)  # of what the card was given
        is_changed, usual = ratio > 1, max(1, round(course.at / STEP_SECONDS))
        self.passes = {"passes": round(usual * ratio), "chunks": usual // 4 if is_changed else usual}.get(
            course.shape, usual if course.ends else math.inf
        )

    def outside(self, part: str) -> float:
        """The seconds of its "loading" or its "export"."""
        return self.course.at * (0.02 + (self.ratio - 1 if part == self.course.shape else 0.0))

    def wait(self, now: float) -> float:
        """The seconds until the card is done."""
        return max(0.0, self._done_at[-1] - now)

    def step(self, now: float, resumed_at: float, speed: float) -> float:
        """The seconds that the next one takes. `speed` is what the machine does to work, and not to waits."""
        shape, added = self.course.shape, self.ratio - 1
        self.steps += 1
        if shape in ("prefetch", "rate limit", "short reads"):
            return self._with_waiting(now, resumed_at, speed)
        if self.course.has_queue:
            return self._with_a_card(now, speed)
        if self.course.ends and shape != "steps":
            added = 2 if shape == "chunks" and added > 0 else 0
        elif shape == "late":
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

    def _with_a_card(self, now: float, speed: float) -> float:
        """The host works, and then gives the card its part. Only the host's speed drifts."""
        is_changed, is_item = self.ratio > 1, self.course.shape == "item"
        share = self.ratio - 1 if is_changed else 0.05
        host = STEP_SECONDS * min(0.95, speed * (self.course.at if is_item else min(0.75, share)))
        given = max(now + host, self._done_at[0] if len(self._done_at) == QUEUE else 0.0)
        self._done_at.append(max(given, self._done_at[-1]) + STEP_SECONDS)
        return (self._done_at[-1] if is_item and is_changed else given) - now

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
