"""Ends the processes and removes the scratch folders that a run leaves, also when envbisect itself is killed.

Each process gets a variable with a value of its own, which all of its descendants inherit.
"""

import os
import subprocess
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import NoReturn

import psutil

from envbisect.errors import OutOfTime

MARK = "ENVBISECT_PROCESS"

_RUN = uuid.uuid4().hex
_OF_HELPERS = f"{_RUN}-helper"
_numbers = count()
_interrupted = threading.Event()
_endings: list[None] = []  # one for each time that the budget has ended the helpers
_starting = threading.Lock()

# Its input is a pipe that only we hold open. "+PATH" tells it to remove a tree, "=PATH" one file or empty folder,
# and "-PATH" takes that back.
_SWEEP = """
declare -A scratch
while IFS= read -r -d '' told; do scratch[${told:1}]=${told:0:1}; done
for _ in 1 2 3 4 5; do
    for file in $(grep -lzs "^$1" /proc/[0-9]*/environ); do
        pid=${file#/proc/}
        kill -KILL "${pid%/environ}" 2>/dev/null
    done
done
for path in "${!scratch[@]}"; do
    for _ in 1 2 3 4 5; do  # a container takes a moment to end
        [ "${scratch[$path]}" = + ] && [ -e "$path" -o -L "$path" ] || break
        [ -L "$path" ] || chmod -R u+rwX -- "$path"
        rm -rf --one-file-system -- "$path" || sleep 1
    done
done
for path in "${!scratch[@]}"; do
    [ "${scratch[$path]}" != = ] || printf '%s\\0' "$path"
done | sort -rz | xargs -0r rm -df --
"""


def new_mark() -> str:
    _tell(b"")
    return f"{_RUN}{next(_numbers):08}"


def end_marked(mark: str) -> None:
    for _ in range(5):  # one may fork while the others are killed
        if not (marked := [pid for pid in psutil.pids() if _mark_of(pid) == mark]):
            return
        for pid in marked:
            with suppress(psutil.Error):
                psutil.Process(pid).kill()


def _mark_of(pid: int) -> str | None:
    with suppress(psutil.Error):
        return psutil.Process(pid).environ().get(MARK)
    return None


def marked(variables: Mapping[str, str]) -> dict[str, str]:
    """For a helper, such as an installer."""
    _tell(b"")
    return {**variables, MARK: _OF_HELPERS}


def run(
    command: Sequence[str | Path],
    variables: Mapping[str, str] = os.environ,
    stdin: str = "",
    folder: str | Path | None = None,
    descriptors: Sequence[int] = (),
) -> subprocess.CompletedProcess[str]:
    """A helper that may take long. It ends with us, and so does whatever it starts. `descriptors` pass to it."""
    try:
        with helping():
            return subprocess.run(
                command,
                env=marked(variables),
                input=stdin,
                cwd=folder,
                pass_fds=descriptors,
                capture_output=True,
                text=True,
                errors="replace",
            )
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


@contextmanager
def helping() -> Iterator[None]:
    """Round a helper, in any thread: if we have ended it, that must not be taken for its failure, and remembered."""
    before = len(_endings)
    _require_no_interruption()
    yield
    _require_no_interruption()
    if len(_endings) > before:
        raise OutOfTime


def _require_no_interruption() -> None:
    if _interrupted.is_set():
        raise KeyboardInterrupt


def end_helpers_in_vain() -> None:
    """There is no time left for what they would bring."""
    _endings.append(None)
    end_marked(_OF_HELPERS)


def interrupt(*_: object) -> NoReturn:
    """A signal's handler. Helpers end first, or the threads that wait for them would hold up our own end."""
    _interrupted.set()
    end_marked(_OF_HELPERS)
    raise KeyboardInterrupt


def remove_if_killed(path: str | Path, with_contents: bool = True) -> None:
    _tell((b"+" if with_contents else b"=") + os.fsencode(path) + b"\0")


def forget(path: str | Path) -> None:
    _tell(b"-" + os.fsencode(path) + b"\0")


def _tell(message: bytes) -> None:
    with _starting, suppress(BrokenPipeError):
        pipe = _sweeper().stdin
        assert pipe
        pipe.write(message)


@cache
def _sweeper() -> subprocess.Popen[bytes]:
    command = ["bash", "--noprofile", "--norc", "-c", _SWEEP, "envbisect-sweeper", f"{MARK}={_RUN}"]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        bufsize=0,
        cwd="/",
        env={"PATH": os.environ.get("PATH", os.defpath)},
        start_new_session=True,
    )
