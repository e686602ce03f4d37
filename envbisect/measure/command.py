"""Times a user's command as it stands, from its start to its end."""

import math
import time
from collections import Counter
from contextlib import suppress
from pathlib import PurePath

from envbisect.errors import excerpt
from envbisect.masking import remember
from envbisect.measure import procfs
from envbisect.measure.script import INTERPRETER
from envbisect.measure.trial import Trial
from envbisect.measure.workload import Command
from envbisect.probe.printed import last_number
from envbisect.runtimes.process import Process, descendants, describe_exit, from_shell

_WATCH_INTERVAL = 0.01

# The outer shell reports the status the moment the command ends. pipefail: a crash behind "| tee" is still a crash.
_TIMED = 'bash -o pipefail -c "$1" 3<&- 4>&-; echo $? >&4'
# The kernel keeps the peak of the shell's largest descendant, also when the shell becomes a Python that can ask for it.
_THEN_THE_PEAK = '; exec "$2" -ISc "from resource import *; print(getrusage(RUSAGE_CHILDREN).ru_maxrss)" >&4'


def run_command(trial: Trial, command: Command, watch: bool, profile: bool = False) -> None:
    """`watch` also finds the loaded libraries and the peak memory, which disturbs the timing a little. `profile`
    finds the packages that the time goes to, which spoils it."""
    limit = min(command.timeout, trial.block.step_limit or math.inf)
    script = _TIMED + _THEN_THE_PEAK * watch
    process, watcher = trial.start(["bash", "-c", script, "envbisect", command.text, str(trial.prefix.python)]), None
    try:
        process.receive(limit)
        started = time.perf_counter()

        def is_over() -> bool:
            return process.has_reply() or time.perf_counter() - started >= limit

        if profile:
            trial.native = trial.shares(procfs.sample_native_code(process, is_over))
        watcher = _Watcher(trial, process) if watch else None
        while watcher and not is_over():
            watcher.look()
            time.sleep(_WATCH_INTERVAL + 0.02 * (time.perf_counter() - started))
        status = int(process.receive(limit - (time.perf_counter() - started)))
        trial.metrics["step"] = time.perf_counter() - started
        if watcher:
            watcher.finish(command.timeout)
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
        trial.output = "" if trial.is_timed else process.output()
        process.close()


class _Watcher:
    def __init__(self, trial: Trial, process: Process) -> None:
        self.trial, self.process = trial, process
        self.looks_with_a_python = 0
        self.met: set[tuple[int, str]] = set()
        self.foreign = Counter[str]()  # looks that found each Python from outside at work

    def look(self) -> None:
        trial, memory, users, pythons = self.trial, 0, set(), {}
        for pid in (family := self.process.family()):
            files, program = procfs.mapped_files([pid]), procfs.program(pid)
            if not program:  # it ended just now
                continue
            for name, value in procfs.variables(pid).items() if (pid, program) not in self.met else ():
                remember(name, value)
            self.met.add((pid, program))
            is_python = INTERPRETER.fullmatch(PurePath(program).name)
            uses_it = trial.prefix.holds(program) or any(map(trial.prefix.owner, files))
            if is_python:
                pythons[pid] = program
                # A virtualenv finds its packages by the path that it was started by, whichever binary it runs.
                is_beside = PurePath(program).parent == trial.prefix.python.parent
                uses_it = is_beside or (uses_it and not procfs.is_virtualenv(pid, program))
            users |= {pid} if uses_it else set()
            if is_python or any(map(trial.prefix.holds, files)):  # what the system's own tools load is their affair
                trial.files |= files
            trial.files.update(filter(procfs.OF_THE_GPU.fullmatch, files))
            memory += procfs.peak_memory([pid]) if PurePath(program).name != "bash" else 0
        trial.metrics["memory"] = max(trial.metrics.get("memory", 0), memory)
        if trial.gpu_use:
            trial.gpu_use.look(family)
        self.looks_with_a_python += bool(pythons)
        # One that only launches the environment's programs does no harm.
        self.foreign.update({name for pid, name in pythons.items() if users.isdisjoint([pid, *descendants(pid)])})

    def finish(self, timeout: float) -> None:
        trial = self.trial
        with suppress(EOFError, TimeoutError, ValueError):  # the environment may have no Python
            trial.metrics["memory"] = max(trial.metrics.get("memory", 0), int(self.process.receive(timeout)) * 1024)
        for program, looks in self.foreign.most_common(1):
            trial.note(foreign_python=program if 2 * looks > self.looks_with_a_python else None)


def _read_printed_number(trial: Trial, pattern: str, output: str) -> None:
    try:
        trial.metrics["printed"], unit = last_number(pattern, output)
        trial.note(unit=unit)
    except ValueError as error:
        trial.fail(f"the command {error}\n{excerpt(output, 4)}".rstrip())
