"""Ends what a measured process has started and let go of, also when envbisect itself is killed.

Each process gets a variable with a value of its own, which all of its descendants inherit.
"""

import os
import subprocess
import uuid
from contextlib import suppress
from functools import cache
from itertools import count

import psutil

MARK = "ENVBISECT_PROCESS"

_RUN = uuid.uuid4().hex
_numbers = count()

# Its input is a pipe that only we hold open.
_GUARD = """
read -r
for _ in 1 2 3 4 5; do
    for file in $(grep -lzs "^$1" /proc/[0-9]*/environ); do
        pid=${file#/proc/}
        kill -KILL "${pid%/environ}" 2>/dev/null
    done
done
"""


def new_mark() -> str:
    _guard()
    return f"{_RUN}{next(_numbers):08}"


def end_marked(mark: str) -> None:
    for _ in range(5):  # one may fork while the others are killed
        processes = psutil.process_iter(["environ"])
        if not (marked := [process for process in processes if (process.info["environ"] or {}).get(MARK) == mark]):
            return
        for process in marked:
            with suppress(psutil.Error):
                process.kill()


@cache
def _guard() -> subprocess.Popen[bytes]:
    command = ["bash", "--noprofile", "--norc", "-c", _GUARD, "envbisect-guard", f"{MARK}={_RUN}"]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        cwd="/",
        env={"PATH": os.environ.get("PATH", os.defpath)},
        start_new_session=True,
    )
