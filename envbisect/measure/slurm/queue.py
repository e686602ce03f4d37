"""One job, submitted through submitit and watched through squeue.

submitit asks sacct about a job, and so would wait for ever on a cluster with no accounting.
"""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from envbisect.errors import BadInput, Unavailable, excerpt
from envbisect.measure.slurm.options import Slurm

SILENCE_SECONDS = 600  # of the controller, before it counts as gone
STUCK_SECONDS = 120
_MAY_PASS = ("InvalidAccount", "InvalidQOS")  # within one round of the scheduler
_ANSWER_SECONDS = 60
_OVER = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
_NEVER_STARTS = (
    "PartitionTimeLimit",
    "DependencyNeverSatisfied",
    "PerNode",
    "PartitionConfig",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
    "AccountNotAllowed",
    "QOSNotAllowed",
    "PerJob",
    "QOSMin",
    "launch failed",
    "PartitionInactive",
)


class Job:
    def __init__(self, slurm: Slurm, folder: Path, work: Callable[[], None]) -> None:
        try:
            import submitit
        except ImportError:
            raise BadInput(
                "--executor slurm needs submitit.", "Install envbisect with its extra: pip install '.[slurm]'"
            ) from None
        more = {name: value or True for name, value in slurm.more.items()}
        if slurm.gpus:
            more["gres"] = ",".join(filter(None, (f"gpu:{slurm.gpus}", slurm.more.get("gres"))))
        try:
            executor = submitit.SlurmExecutor(folder)
            executor.update_parameters(
                job_name="envbisect",
                partition=slurm.partition or None,
                cpus_per_task=slurm.cpus or None,
                time=slurm.minutes,
                signal_delay_s=10,
                wckey=None,
                use_srun=False,
                stderr_to_stdout=True,
                # A lost job is submitted again from here, without the blocks that it has finished.
                additional_parameters={"no-requeue": True, **more},
            )
            with _without_overriding_variables([*more, *["partition"] * bool(slurm.partition)]):
                job = executor.submit(work)
        except (RuntimeError, OSError) as error:
            raise Unavailable(
                f"Slurm did not take the job:\n{excerpt(str(error), 3)}", "Check sinfo and the --slurm options."
            ) from None
        self.id, self._log = str(job.job_id), Path(job.paths.stdout)
        self._answered = self._had_hope = time.monotonic()

    def state(self) -> str | None:
        """Such as RUNNING, or PENDING with its reason. None once it is over."""
        with suppress(subprocess.TimeoutExpired):
            done = _run("squeue", "--noheader", "--states=all", f"--jobs={self.id}", "--format=%T %r")
            if not done.returncode or "Invalid job id" in done.stderr:
                self._answered = time.monotonic()
                state, _, reason = done.stdout.strip().partition(" ")
                if state != "PENDING" or not any(sign in reason for sign in _NEVER_STARTS):
                    self._had_hope = self._answered
                elif reason not in _MAY_PASS or self._answered - self._had_hope > STUCK_SECONDS:
                    raise Unavailable(
                        f"Job {self.id} can never start: {reason}.",
                        "Check the --slurm options against the partition's limits.",
                    )
                return None if state in ("", *_OVER) else f"{state} ({reason})".removesuffix(" (None)")
        if time.monotonic() - self._answered > SILENCE_SECONDS:
            raise Unavailable(
                f"Slurm has not answered for {SILENCE_SECONDS} s.", "The same command goes on when it is back."
            )
        return "UNKNOWN"

    def output(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def cancel(self) -> None:
        with suppress(OSError, subprocess.TimeoutExpired):
            _run("scancel", self.id)


@contextmanager
def _without_overriding_variables(options: Sequence[str]) -> Iterator[None]:
    """sbatch lets its variables win over a script's options. And those of a job that we run in would pass for the new
    job's own, which misleads submitit."""
    chosen = "".join(f"|{name.upper().replace('-', '_')}" for name in options) + "|GPUS.*" * ("gres" in options)
    ours = f"SBATCH_(TIMELIMIT|OUTPUT|ERROR|ARRAY_INX|WAIT|CLUSTERS|REQUEUE{chosen})|SLURM_(?!CONF|JWT).*"
    taken = {name: os.environ.pop(name) for name in list(os.environ) if re.fullmatch(ours, name)}
    try:
        yield
    finally:
        os.environ.update(taken)


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    """Without the user's filters, which could hide our job."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(
        command, env=variables, input="", capture_output=True, text=True, errors="replace", timeout=_ANSWER_SECONDS
    )
