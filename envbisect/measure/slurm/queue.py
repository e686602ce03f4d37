"""One job, submitted through submitit and watched through squeue.

submitit asks sacct about a job, and so would wait for ever on a cluster with no accounting.
"""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from envbisect.errors import BadInput, Unavailable, excerpt
from envbisect.measure.slurm.options import Slurm

SILENCE_SECONDS = 600  # of the controller, before it counts as gone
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
    "PartitionNodeLimit",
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
        try:
            executor = submitit.SlurmExecutor(folder)
            executor.update_parameters(
                job_name="envbisect",
                partition=slurm.partition or None,
                gres=f"gpu:{slurm.gpus}" if slurm.gpus else None,
                cpus_per_task=slurm.cpus or None,
                time=slurm.minutes,
                signal_delay_s=10,
                wckey=None,
                use_srun=False,
                stderr_to_stdout=True,
                # A lost job is submitted again from here, without the blocks that it has finished.
                additional_parameters={
                    "no-requeue": True,
                    **{name: value or True for name, value in slurm.more.items()},
                },
            )
            job = executor.submit(work)
        except (RuntimeError, OSError) as error:
            raise Unavailable(
                f"Slurm did not take the job:\n{excerpt(str(error), 3)}", "Check sinfo and the --slurm options."
            ) from None
        self.id, self._log = str(job.job_id), Path(job.paths.stdout)
        self._answered = time.monotonic()

    def state(self) -> str | None:
        """Such as RUNNING, or PENDING with its reason. None once it is over."""
        with suppress(subprocess.TimeoutExpired):
            done = _run("squeue", "--noheader", "--states=all", f"--jobs={self.id}", "--format=%T %r")
            if not done.returncode or "Invalid job id" in done.stderr:
                self._answered = time.monotonic()
                state, _, reason = done.stdout.strip().partition(" ")
                if state == "PENDING" and any(sign in reason for sign in _NEVER_STARTS):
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


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, input="", capture_output=True, text=True, errors="replace", timeout=_ANSWER_SECONDS)
