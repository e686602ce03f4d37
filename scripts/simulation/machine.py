"""A simulated machine: runs a scenario's environments in recorded noise, and keeps the bill."""

import math
from collections.abc import Sequence

from envbisect.experiment.sample import Outcome, Sample
from envbisect.model.lock import Lock
from simulation.noise import Noise
from simulation.scenarios import TIMEOUT, Scenario

# With a warm cache, as measured on the example pair.
BUILD_SECONDS = 1.0
PROCESS_SECONDS = 4.0


class Machine:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario, self.noise = scenario, Noise(seed, scenario.deviation)
        self.built: set[str] = set()
        self.processes = self.timeouts = self.blocks = 0

    def run(self, locks: Sequence[Lock]) -> list[Sample]:
        self.blocks += 1
        self.processes += len(locks)
        self.built.update(lock.id for lock in locks)
        samples = []
        for lock, (drift, offset) in zip(locks, self.noise.block([lock.id for lock in locks]), strict=True):
            true = self.scenario.seconds(lock)
            if true is None:
                samples.append(Sample(lock.id, "", self.blocks, "broken", problem="crash"))
                continue
            step = true * math.exp(drift + offset * (2 if self.scenario.erratic and true > 1.1 else 1))
            self.timeouts += step > TIMEOUT
            outcome: Outcome = "timed-out" if step > TIMEOUT else "ok"
            samples.append(
                Sample(
                    lock.id,
                    "",
                    self.blocks,
                    outcome,
                    {"step": min(step, TIMEOUT)},
                    PROCESS_SECONDS,
                    loaded=self.scenario.pair.loaded,
                )
            )
        return samples

    def time(self, lock: Lock) -> float | None:
        return self.run([lock])[0].metrics.get("step")

    @property
    def bill(self) -> tuple[int, int, float]:
        """Environments, processes and modelled seconds."""
        seconds = len(self.built) * BUILD_SECONDS + self.processes * PROCESS_SECONDS + self.timeouts * TIMEOUT
        return len(self.built), self.processes, seconds
