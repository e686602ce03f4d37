"""The GPUs' clocks, temperature, throttling, memory and users, from NVML. What it does not support is unknown, never
idle."""

import statistics
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from envbisect.experiment.sample import GpuState
from envbisect.measure.device import Gpu

INTERVAL = 0.1
LOOKS = 6
LINGERS = 1.5  # seconds for which a process that has ended may still be listed, or count in the load
BUSY_PERCENT = 10
BUSY_DESKTOP_PERCENT = 60  # an idle desktop shows up to 40%, at its lowest clocks
ANOTHER_JOB = "another process on the GPU"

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


class _Card:
    def __init__(self, nvml: Any, handle: Any) -> None:
        self._nvml, self._handle = nvml, handle

    def read(self) -> Reading:
        return Reading(
            self._ask(["ClockInfo"], self._nvml.NVML_CLOCK_SM),
            self._ask(["TemperatureV", "Temperature"], self._nvml.NVML_TEMPERATURE_GPU),
            self._ask(["PowerUsage"]),
            self._ask(["CurrentClocksEventReasons", "CurrentClocksThrottleReasons"]),
        )

    def jobs(self) -> set[int]:
        """The processes that compute and do not draw. The ids may be another namespace's, so they are only compared."""
        return self.holders().keys() - self._listed("Graphics")

    def holders(self) -> dict[int, int | None]:
        return self._listed("Compute") | self._listed("MPSCompute")

    def load(self) -> int | None:
        rates = self._ask(["UtilizationRates"])
        return None if rates is None else int(rates.gpu)

    def free(self) -> int | None:
        memory = self._ask(["MemoryInfo"])
        return None if memory is None else int(memory.free)

    def occupation(self, loads: Sequence[int | None]) -> str | None:
        jobs, known = self.jobs(), [load for load in loads if load is not None]
        who = f", process {', '.join(map(str, sorted(jobs)))}" if jobs else ""
        if not known:
            return f"its load cannot be read{who}" if jobs else None
        draws = self._listed("Graphics") or self._ask(["DisplayActive"])
        is_a_desktop = draws and (not jobs or self._are_jobs_idle())
        mean = statistics.fmean(known)
        return f"{mean:.0f}% load{who}" if mean >= (BUSY_DESKTOP_PERCENT if is_a_desktop else BUSY_PERCENT) else None

    def _are_jobs_idle(self) -> bool:
        """As a notebook's kernel is between two cells. Only processes with some load have a sample."""
        samples = self._ask(["ProcessUtilization"], round((time.time() - LINGERS) * 1e6)) or ()
        drawing = self._listed("Graphics")
        return bool(samples) and sum(sample.smUtil for sample in samples if sample.pid not in drawing) < BUSY_PERCENT

    def _listed(self, kind: str) -> dict[int, int | None]:
        """With their bytes. Within a container, it may list only that one's processes, or none."""
        listed = self._ask([f"{kind}RunningProcesses_v{version}" for version in (3, 2)])
        return {process.pid: process.usedGpuMemory for process in listed or ()}

    def _ask(self, names: Sequence[str], *arguments: int) -> Any:
        """The first of the calls that both the driver and the bindings have."""
        for name in names:
            with suppress(self._nvml.NVMLError, AttributeError):
                return getattr(self._nvml, f"nvmlDeviceGet{name}")(self._handle, *arguments)
        return None


@dataclass
class Watched:
    """All by UUID."""

    jobs: dict[str, set[int]]  # at the start
    busy: dict[str, str]  # at the start, and why
    readings: dict[str, list[Reading]] = field(default_factory=dict)


class Telemetry:
    """Of the GPUs on offer, by UUID. There may be none."""

    def __init__(self, gpus: Sequence[Gpu] = ()) -> None:
        self._totals, self._cards = {gpu.uuid: gpu.memory for gpu in gpus}, dict[str, _Card]()
        for gpu in gpus:
            import pynvml

            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._cards[gpu.uuid] = _Card(pynvml, pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid))

    def free(self) -> dict[str, int]:
        """In bytes. Where NVML does not tell, all of it."""
        told = {uuid: free for uuid, card in self._cards.items() if (free := card.free()) is not None}
        return self._totals | told

    def holders(self) -> dict[str, dict[int, int | None]]:
        return {uuid: card.holders() for uuid, card in self._cards.items()}

    def occupations(self, uuids: Collection[str]) -> dict[str, str]:
        """Those that are busy, and why. To be asked while none of our processes runs."""
        if not (busy := self._look(uuids)):
            return busy
        time.sleep(LINGERS)  # it may be our own last process
        return self._look(busy)

    def _look(self, uuids: Collection[str]) -> dict[str, str]:
        cards = self._among(uuids)
        loads = [{uuid: card.load() for uuid, card in cards.items()} for _ in _looks(LOOKS if cards else 0)]
        return {uuid: why for uuid, card in cards.items() if (why := card.occupation([look[uuid] for look in loads]))}

    def _among(self, uuids: Collection[str]) -> dict[str, _Card]:
        return {uuid: card for uuid, card in self._cards.items() if uuid in uuids}

    @contextmanager
    def watching(self, known: Collection[str]) -> Iterator[Watched]:
        """`known` are those that the workload has used so far."""
        cards, over = self._cards, threading.Event()
        jobs = {uuid: card.jobs() for uuid, card in cards.items()}
        busy = self.occupations(self._among(known) or cards)
        watched = Watched(jobs, busy, {uuid: [card.read()] for uuid, card in cards.items()})

        def poll() -> None:
            while not over.wait(INTERVAL):
                for uuid, card in cards.items():
                    watched.readings[uuid].append(card.read())

        if not cards:
            yield watched
            return
        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield watched
        finally:
            over.set()
            thread.join()

    def state(self, watched: Watched, used: Collection[str]) -> GpuState | None:
        """Of the GPUs that were used, once all of our processes have ended."""
        if not (cards := self._among(used)):
            return None
        state = summary([reading for uuid in cards for reading in watched.readings[uuid]])
        has_arrived = all(
            any(card.jobs() - watched.jobs[uuid] for uuid, card in cards.items())
            for _ in _looks(round(LINGERS / INTERVAL))
        )
        if has_arrived or watched.busy.keys() & cards or self.occupations(cards):
            state["disturbed"].append(ANOTHER_JOB)
        return state


def _looks(count: int) -> Iterator[None]:
    for index in range(count):
        time.sleep(INTERVAL if index else 0)
        yield
