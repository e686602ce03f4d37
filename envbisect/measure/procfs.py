"""Looks into running processes from outside, through /proc. A process may end at any moment, so nothing here fails."""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path

import psutil

from envbisect.runtimes.process import Process

OF_THE_GPU = re.compile(r"/dev/nvidia-uvm|.*/libcuda\.so[\d.]*")  # a context, and the driver

_SAMPLING_INTERVAL = 0.007
_LOOKS_A_FAMILY = 8  # finding it takes longer than a look
_STOP_DELAY = 0.001


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _mappings(pid: int) -> list[tuple[range, str]]:
    rows = (line.split(maxsplit=5) for line in _read(f"/proc/{pid}/maps").splitlines())
    return [(range(*(int(end, 16) for end in row[0].split("-"))), row[5]) for row in rows if len(row) == 6]


def mapped_files(pids: Iterable[int]) -> set[str]:
    return {file for pid in pids for _, file in _mappings(pid) if file.startswith("/")}


def program(pid: int) -> str:
    """The path that it was started by, as it sees it, with links left as they are. Empty once it has ended."""
    with suppress(psutil.Error, IndexError):
        process = psutil.Process(pid)
        name = process.cmdline()[0]
        folders = [process.cwd()] if "/" in name else process.environ().get("PATH", "").split(":")
        places = (os.path.normpath(os.path.join(folder, name)) for folder in folders)
        return next((place for place in places if os.path.lexists(f"/proc/{pid}/root{place}")), name)
    return ""


def variables(pid: int) -> dict[str, str]:
    with suppress(psutil.Error):
        return psutil.Process(pid).environ()
    return {}


def is_virtualenv(pid: int, python: str) -> bool:
    return os.path.exists(f"/proc/{pid}/root{Path(python).parent.parent}/pyvenv.cfg")


def peak_memory(pids: Iterable[int]) -> int:
    """psutil has only the present size."""
    lines = (line for pid in pids for line in _read(f"/proc/{pid}/status").splitlines())
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def cpu_seconds(pids: Iterable[int]) -> float:
    spent = 0.0
    for pid in pids:
        with suppress(psutil.Error):
            spent += sum(psutil.Process(pid).cpu_times()[:4])
    return spent


def available_memory() -> float:
    """Bytes that more processes could use, within the limit of our control group if it has one."""
    available: float = psutil.virtual_memory().available
    groups = _read("/proc/self/cgroup")
    if version_1 := re.search(r"^\d+:([^:]*\bmemory\b[^:]*):(.*)", groups, re.MULTILINE):
        place, limit_file, in_use = f"/{version_1[1]}{version_1[2]}", "memory.limit_in_bytes", "total_rss "
    else:
        place, limit_file, in_use = groups.rpartition("::")[2].strip(), "memory.max", "anon "
    group = Path(f"/sys/fs/cgroup{place}")
    for folder in (group, *group.parents):  # a container sees its own group at the top
        if (limit := _read(folder / limit_file).strip()).isdigit():
            lines = _read(folder / "memory.stat").splitlines()
            used = next((int(line.split()[1]) for line in lines if line.startswith(in_use)), 0)
            available = min(available, int(limit) - used)
    return available


def core_ticks() -> dict[int, tuple[int, int]]:
    """How long each core has worked, and idled. psutil's list does not tell their numbers where some are offline."""
    ticks = {}
    for core, row in re.findall(r"^cpu(\d+) (.*)", _read("/proc/stat"), re.MULTILINE):
        user, nice, system, idle, waiting, *interrupts_and_stolen = map(int, row.split()[:8])
        ticks[int(core)] = (user + nice + system + sum(interrupts_and_stolen), idle + waiting)
    return ticks


def sample_native_code(process: Process, until: Callable[[], bool]) -> dict[str, float]:
    """How many threads of a process and its descendants run the code of each file, on average. A stopped thread shows
    its program counter in /proc, so this needs no profiler in the environment."""
    counts: Counter[str] = Counter()
    mappings: dict[int, list[tuple[range, str]]] = {}

    def file_at(pid: int, address: int) -> str:
        return next((file for span, file in mappings.get(pid, ()) if address in span), "")

    for look in takewhile(lambda _: not until(), count()):
        time.sleep(_SAMPLING_INTERVAL)
        if look % _LOOKS_A_FAMILY == 0:
            family = process.family()
        process.pause()
        time.sleep(_STOP_DELAY)
        for pid in family:
            for address in _program_counters(pid):
                if not (file := file_at(pid, address)):
                    mappings[pid] = _mappings(pid)
                    file = file_at(pid, address)
                counts[file] += 1
        process.resume()
    return {file: threads / (look + 1) for file, threads in counts.items()}


def _program_counters(pid: int) -> list[int]:
    """Of the threads that are not waiting in a system call."""
    try:
        threads = [_read(f"/proc/{pid}/task/{thread}/syscall").split() for thread in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []
    return [int(fields[2], 16) for fields in threads if len(fields) == 3 and fields[0] == "-1"]
