"""A GPU's clocks, temperature, throttling and users, from NVML. What it does not support is unknown, never idle."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from envbisect.experiment.sample import GpuState
from envbisect.measure.device import Gpu

INTERVAL = 0.1
LOOKS = 6  # NVML averages its load figure over up to a second
LINGERING_LOOKS = 20  # a process that was killed stays listed while the driver frees its memory
BUSY_PERCENT = 10

THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
_HEALTHY = 0x4  # a card under full load sits at its power cap, with steady timings


@dataclass(frozen=True)
class Reading:
    sm_mhz: int | None = None
    celsius: int | None = None
    milliwatts: int | None = None
    reasons: int | None = None


def summary(readings: Sequence[Reading]) -> GpuState:
    """What a sample records."""

    def span(name: str) -> list[int] | None:
        values = [value for reading in readings if (value := getattr(reading, name)) is not None]
        return [min(values), max(values)] if values else None

    throttles = {bit: name for bit, name in THROTTLES.items() if any((r.reasons or 0) & bit for r in readings)}
    return {
        "sm_mhz": span("sm_mhz"),
        "celsius": span("celsius"),
        "milliwatts": span("milliwatts"),
        "throttling": list(throttles.values()) if span("reasons") else None,
        "disturbed": [name for bit, name in throttles.items() if bit != _HEALTHY],
    }


class Telemetry:
    def __init__(self, nvml: Any, handle: Any) -> None:
        self._nvml, self._handle = nvml, handle
        self._lists_processes = False  # within some containers it lists none, not even ours

    @classmethod
    def of(cls, gpu: Gpu) -> "Telemetry | None":
        import pynvml

        try:
            pynvml.nvmlInit()
            return cls(pynvml, pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid))
        except pynvml.NVMLError:
            return None

    def read(self) -> Reading:
        return Reading(
            self._ask(["ClockInfo"], self._nvml.NVML_CLOCK_SM),
            self._ask(["TemperatureV", "Temperature"], self._nvml.NVML_TEMPERATURE_GPU),
            self._ask(["PowerUsage"]),
            self._ask(["CurrentClocksEventReasons", "CurrentClocksThrottleReasons"]),
        )

    def users(self) -> set[int]:
        """The ids of compute processes. They may be those of another namespace, so they are only compared."""
        lists = ([f"{kind}RunningProcesses_v{version}" for version in (3, 2)] for kind in ("Compute", "MPSCompute"))
        return {process.pid for names in lists for process in self._ask(names) or ()}

    def load(self) -> int | None:
        rates = self._ask(["UtilizationRates"])
        return None if rates is None else int(rates.gpu)

    def occupation(self) -> str | None:
        """Why the GPU counts as busy. To be asked while none of our processes is on it."""
        loads = [self.load() for _ in self._looks(LOOKS)]
        if sum((load or 0) >= BUSY_PERCENT for load in loads) > LOOKS / 2:
            # The figure may still be that of our own last process.
            loads = [self.load() for _ in self._looks(2 * LOOKS)][-LOOKS // 2 :]
        users, known = self.users(), [load for load in loads if load is not None]
        who = f", process {', '.join(map(str, sorted(users)))}" if users else ""
        if not known:
            return f"its load cannot be read{who}" if users else None
        mean = sum(known) // len(known)
        return f"{mean}% load{who}" if mean >= BUSY_PERCENT else None

    @contextmanager
    def watching(self, record: Callable[[GpuState], None]) -> Iterator[None]:
        """Passes on a summary of the time within, by whose end all of our own processes must have ended."""
        readings, over, before = [self.read()], threading.Event(), self.users()
        was_busy = (before or not self._lists_processes) and self.occupation()

        def poll() -> None:
            while not over.wait(INTERVAL):
                readings.append(self.read())
                self._lists_processes = self._lists_processes or bool(self.users())

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
        state = summary(readings)
        if was_busy or all(self.users() - before for _ in self._looks(LINGERING_LOOKS)):
            state["disturbed"].append("another process on the GPU")
        record(state)

    def _looks(self, count: int) -> Iterator[None]:
        for index in range(count):
            time.sleep(INTERVAL if index else 0)
            yield

    def _ask(self, names: Sequence[str], *arguments: int) -> Any:
        """The first of the calls that both the driver and the bindings have."""
        for name in names:
            with suppress(self._nvml.NVMLError, AttributeError):
                return getattr(self._nvml, f"nvmlDeviceGet{name}")(self._handle, *arguments)
        return None
