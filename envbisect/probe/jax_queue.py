"""Waits for the work that JAX has queued, also for results that were dropped.

JAX has no call for that. But each device runs its programs in order, so it is enough to wait for one more.
"""

import sys


class Queue:
    def __init__(self) -> None:
        self.jax = jax = sys.modules["jax"]
        self.program = jax.jit(lambda number: number + 1)
        with jax.ensure_compile_time_eval():  # the script may be in a function that is being traced
            self.numbers = [jax.device_put(0, device) for device in jax.local_devices()]

    def drain(self) -> None:
        with self.jax.ensure_compile_time_eval():
            for number in self.numbers:
                self.program(number).block_until_ready()
