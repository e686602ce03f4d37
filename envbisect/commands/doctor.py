"""What this machine can do."""

import importlib.util
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from envbisect.errors import EnvbisectError
from envbisect.experiment.statistics import NOISE_FLOOR, pairs_needed
from envbisect.measure.device import choose_device, hardware, visible_gpus
from envbisect.measure.trial import Trial
from envbisect.measure.turns import take_turns
from envbisect.measure.workload import Benchmark
from envbisect.model.cuda_stack import written
from envbisect.model.lock import PYTHON, Lock
from envbisect.progress import Progress
from envbisect.resolve.channels import FALLBACK, channel_urls
from envbisect.resolve.conda_solver import CondaSolver, Unsolvable, host_platform
from envbisect.runtimes import apptainer
from envbisect.runtimes.activation import activated
from envbisect.runtimes.docker.daemon import Daemon, NoDocker
from envbisect.runtimes.local import LocalRuntime
from envbisect.runtimes.process import Child, Process
from envbisect.store.cache import Cache
from envbisect.store.prefix import Prefix
from envbisect.store.uv import UvFailed, run_uv
from envbisect.view.choose import NoProtection

NOISE_PAIRS = 5
AMPLE_BYTES = 20e9
_THRESHOLDS, _FEW_PAIRS = (1.05, 1.1, 1.2, 1.5, 2.0), 12
_SPIN = "def step(_):\n    return sum(number * number for number in range(50_000))\n"

# Only a problem stands in the way of a bisection. What is absent, it can do without.
State = Literal["ok", "absent", "note", "problem"]


@dataclass(frozen=True)
class Item:
    name: str
    state: State
    detail: str


def examine(cache: Cache, progress: Progress) -> Iterator[Item]:
    looks: dict[str, Callable[[Cache], tuple[State, str]]] = {"cache": _disk, "solver": _solver, "uv": _uv}
    looks |= {"files": _files}
    looks |= {"docker": _docker, "apptainer": _apptainer, "slurm": _slurm, "gpu": _gpu, "noise": _noise}
    for name, look in looks.items():
        progress.doing(f"Checking: {name}")
        try:
            yield Item(name, *look(cache))
        except (EnvbisectError, OSError, Unsolvable, UvFailed) as error:
            yield Item(name, "problem", " ".join(str(error).split()))


def _disk(cache: Cache) -> tuple[State, str]:
    free = shutil.disk_usage(cache.folder()).free
    found = f"{free / 1e9:.0f} GB free in {cache.root}"
    with cache.in_use(), tempfile.TemporaryDirectory(dir=cache.root) as folder:
        (file := Path(folder, "file")).touch()
        try:
            os.link(file, Path(folder, "link"))
        except OSError:
            return "note", f"{found}. It has no hard links, so each environment is a full copy."
    return ("ok", found) if free >= AMPLE_BYTES else ("note", f"{found}. One CUDA environment takes 5 to 10 GB.")


def _solver(cache: Cache) -> tuple[State, str]:
    if cache.offline:
        return "absent", "not tried, with --offline"
    packages = CondaSolver(cache).solve(channel_urls([FALLBACK], Path.cwd()), [PYTHON.name])
    return "ok", f"solved Python with {len(packages)} packages from {FALLBACK}, for {host_platform()}"


def _uv(cache: Cache) -> tuple[State, str]:
    return "ok", run_uv(cache, "--version").strip()


def _files(cache: Cache) -> tuple[State, str]:
    runtime = LocalRuntime(cache)
    try:
        with closing(runtime.protect(runtime.places(runtime.inherited), str(cache.folder("layers")))) as protection:
            return "ok", f"protected by {protection.description}; writes go to {os.path.dirname(protection.folder)}"
    except NoProtection as reasons:
        return "note", f"not protected: {reasons}. Outside Docker, a workload of yours needs --writable /"


def _docker(_: Cache) -> tuple[State, str]:
    try:
        info = Daemon().info
    except NoDocker as error:
        return "absent", error.cause
    return "ok", f"{info.get('ServerVersion')}, with the runtimes {', '.join(info.get('Runtimes') or ())}"


def _output(*command: str) -> tuple[State, str]:
    try:
        done = subprocess.run(command, input="", capture_output=True, text=True, errors="replace", timeout=15)
    except subprocess.TimeoutExpired:
        return "note", f"{command[0]} does not answer"
    return ("note", " ".join(done.stderr.split())[-200:]) if done.returncode else ("ok", " ".join(done.stdout.split()))


def _apptainer(_: Cache) -> tuple[State, str]:
    return _output(program, "--version") if (program := apptainer.is_installed()) else ("absent", "not on PATH")


def _slurm(_: Cache) -> tuple[State, str]:
    if not all(map(shutil.which, ("sbatch", "sinfo"))):
        return "absent", "sbatch is not on PATH"
    if not importlib.util.find_spec("submitit"):
        return "note", "--executor slurm needs envbisect's extra: pip install '.[slurm]'"
    state, said = _output("sinfo", "--noheader", "--format=%P")
    return state, f"partitions: {said}" if state == "ok" else said


def _gpu(_: Cache) -> tuple[State, str]:
    gpus, fault = visible_gpus()
    if fault:
        return "problem", f"the NVIDIA driver does not start: {fault}"
    shown = [
        f"{gpu.name} (compute capability {written(gpu.capability)}, up to CUDA {written(gpu.driver_cuda)})"
        for gpu in gpus
    ]
    return ("ok", "; ".join(shown)) if shown else ("absent", "the NVIDIA driver offers none")


def _noise(_: Cache) -> tuple[State, str]:
    """Two equal processes of this Python, timed as two environments would be."""

    def start(_trial: Trial, command: Sequence[str]) -> Process:
        return Child(activated([sys.executable, *command[1:]]), {"PATH": os.defpath, "CONDA_PREFIX": folder})

    differences = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spin.py").write_text(_SPIN)
        for _pair in range(NOISE_PAIRS):
            one, other = trials = [Trial(Lock.of([], ""), Prefix(Path(folder)), start) for _side in range(2)]
            take_turns(trials, Benchmark.named(f"{folder}/spin.py"), "cpu")
            if problem := one.problem or other.problem:
                return "problem", f"a process could not be timed: {problem}"
            differences.append(math.log(one.metrics["step"] / other.metrics["step"]))
    noise = max(NOISE_FLOOR, math.sqrt(statistics.fmean(value**2 for value in differences)))
    suited = next(
        (t for t in _THRESHOLDS if (pairs_needed(noise, math.log(t), 0.95) or math.inf) <= _FEW_PAIRS), _THRESHOLDS[-1]
    )
    machine = "{cores} cores of {processor}".format(**hardware(choose_device("cpu")))
    return "ok", (
        f"equal one-thread processes differ by {math.expm1(noise):.0%} on {machine}. --threshold {suited:g} settles in "
        f"about {_FEW_PAIRS} pairs or fewer; several threads are noisier."
    )
