"""Times a user's command as it stands, from its start to its end."""

import math
import re
import time

from envbisect.errors import excerpt
from envbisect.measure import procfs
from envbisect.measure.trial import Trial
from envbisect.measure.workload import Command
from envbisect.runtimes.process import Process, describe_exit, from_shell

_WATCH_INTERVAL = 0.02

# The outer shell reports the status the moment the command ends. pipefail: a crash behind "| tee" is still a crash.
_TIMED = 'bash -o pipefail -c "$1" 3<&- 4>&-; echo $? >&4'


def run_command(trial: Trial, command: Command, watch: bool, profile: bool = False) -> None:
    """`watch` also polls for loaded libraries and peak memory, which disturbs the timing a little. `profile` finds
    the packages that the time goes to, which spoils it."""
    limit = min(command.timeout, command.step_limit)
    process = trial.start(["bash", "-c", _TIMED, "envbisect", command.text])
    try:
        process.receive(limit)
        started = time.perf_counter()

        def is_over() -> bool:
            return process.has_reply() or time.perf_counter() - started >= limit

        if profile:
            trial.native = trial.shares(procfs.sample_native_code(process, is_over))
        while watch and not is_over():
            _look(trial, process)
            time.sleep(_WATCH_INTERVAL + 0.02 * (time.perf_counter() - started))
        status = int(process.receive(limit - (time.perf_counter() - started)))
        trial.metrics["step"] = time.perf_counter() - started
        if status:
            ending = describe_exit(from_shell(status))
            trial.fail(f"the command {ending}\n{excerpt(process.output(), 4)}".rstrip())
        elif command.pattern:
            _read_printed_number(trial, command.pattern, process.output())
    except TimeoutError:
        trial.fail(f"the command did not finish within {limit:g} s", "timed-out")
        trial.metrics["step"] = limit
    except EOFError:
        trial.fail(f"the shell {describe_exit(process.exit_status(1.0))}\n{excerpt(process.output(), 4)}".rstrip())
    finally:
        process.close()


def _look(trial: Trial, process: Process) -> None:
    family = process.family()
    for pid in family:
        files, program = procfs.mapped_files([pid]), procfs.program(pid)
        if program:  # or it ended just now, and its files alone would pass for another Python's
            trial.files |= files
            trial.programs.add(program)
    trial.metrics["memory"] = max(trial.metrics.get("memory", 0), procfs.peak_memory(family))


def _read_printed_number(trial: Trial, pattern: str, output: str) -> None:
    found = [match[1] for match in re.finditer(pattern, output, re.MULTILINE)]
    try:
        number = float(found[-1])
    except (IndexError, TypeError, ValueError):
        number = math.nan
    if 0 < number < math.inf:
        trial.metrics["printed"] = number
    else:
        trial.fail(f"the command printed no positive number for the pattern {pattern}\n{excerpt(output, 4)}".rstrip())
