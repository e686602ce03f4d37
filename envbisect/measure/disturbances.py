"""What spoils a block from outside, so that it has to be taken again."""

import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from envbisect.errors import Unavailable
from envbisect.measure import preflight
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import Device
from envbisect.measure.gpu_checks import how_to_skip
from envbisect.measure.telemetry import ANOTHER_JOB, Telemetry, Watched
from envbisect.measure.trial import Trial
from envbisect.runtimes.activation import kernel_cache
from envbisect.store.cache import Cache


@contextmanager
def stops() -> Iterator[list[str]]:
    """Ctrl-Z stops this process, and neither the clock nor what it is timing. We learn of it when we go on."""
    found: list[str] = []
    before = signal.signal(signal.SIGCONT, lambda *_: found.append("a stop of envbisect"))
    try:
        yield found
    finally:
        signal.signal(signal.SIGCONT, before)


def compiled_bytes(device: Device, cache: Cache) -> int:
    """Of the kernels that the driver has compiled."""
    files = kernel_cache(cache).rglob("*") if device.gpus else ()
    return sum(file.stat().st_size for file in files if file.is_file())


def refuse_busy(device: Device, busy: Mapping[str, str]) -> None:
    for index, gpu in enumerate(device.gpus):
        if gpu.uuid in busy:
            name = f"cuda:{index} ({gpu.name})" if index else device.description
            raise Unavailable(
                f"{name} is busy with another job ({busy[gpu.uuid]}).",
                f"Wait for it, or choose another GPU with --device cuda:N. {how_to_skip('busy')}",
            )


def of_the_gpus(
    trials: Sequence[Trial], telemetry: Telemetry, watched: Watched, conditions: Conditions, past: Past
) -> list[str]:
    """Notes the state of those that were used, and returns what calls for a retake."""
    device, in_force = conditions.device, conditions.gpu_checks
    # A command is not looked into each time, and a process that fails tells nothing.
    unknown = [t for t in trials if not t.seen.device and (past.gpus or preflight.expects_gpu(t.lock, device))]
    users = [trial for trial in trials if trial.seen.device == "cuda"] + unknown
    told = {uuid for trial in trials for uuid in trial.seen.gpus} or past.gpus
    used = watched.readings.keys() & told or {gpu.uuid for gpu in device.gpus[:1]}
    if not (users and (state := telemetry.state(watched, used))):
        return []
    if "busy" in in_force and not past.blocks:
        refuse_busy(device, {uuid: why for uuid, why in watched.busy.items() if uuid in used})
    for trial in users:
        trial.note(gpu_state=state)
    causes = [cause for cause in state["disturbed"] if ("busy" if cause == ANOTHER_JOB else "throttling") in in_force]
    return [] if past.is_disturbed else causes
