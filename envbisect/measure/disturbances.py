"""What spoils a block from outside, so that it has to be taken again."""

import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from envbisect.errors import Unavailable
from envbisect.measure import preflight, procfs
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import Device
from envbisect.measure.gpu_checks import how_to_skip
from envbisect.measure.telemetry import ANOTHER_JOB, Telemetry, Watched
from envbisect.measure.trial import Trial
from envbisect.progress import Progress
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


def warn_of_busy_cores(progress: Progress) -> None:
    """To be called while none of our processes runs. Threads that wait for each other suffer from the first core that
    is taken, so half of them are enough."""
    cores = os.sched_getaffinity(0)
    before = procfs.core_ticks()
    time.sleep(0.1)
    after = procfs.core_ticks()
    spent = [(after[c][0] - before[c][0], after[c][1] - before[c][1]) for c in cores & before.keys() & after.keys()]
    busy = round(sum(working / (working + idle) for working, idle in spent if working > 0 and idle >= 0))
    if 2 * busy >= len(cores):
        progress.say(
            f"This machine is busy: other jobs fill {busy} of the {len(cores)} core(s) that envbisect may use. "
            "The run will take longer, and may end inconclusive. Wait for those jobs, or start envbisect on free cores "
            "with taskset. If threads are not what you suspect, --env OMP_NUM_THREADS=1 helps too."
        )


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
