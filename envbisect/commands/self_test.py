"""doctor --gpu: runs what a bisection runs, on cases whose answers are known without it."""

import json
import math
import os
import platform
import shlex
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from envbisect import __version__, probe
from envbisect.commands.bisect.run import Hints, Result, bisect
from envbisect.commands.doctor import Item, State
from envbisect.commands.options import RunOptions
from envbisect.errors import BadInput, EnvbisectError, RunError, listing
from envbisect.experiment.metric import Metric
from envbisect.experiment.protocol import Block, Turns
from envbisect.experiment.sample import Sample
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import Device, choose_device, visible_gpus
from envbisect.measure.executor import Executor
from envbisect.measure.session import check_device
from envbisect.measure.workload import Benchmark, Command, Workload
from envbisect.model.cuda_stack import AXES, written
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver
from envbisect.runtimes import apptainer
from envbisect.runtimes.base import RuntimeChoice
from envbisect.runtimes.choose import open_runtime
from envbisect.runtimes.docker.daemon import Daemon, NoDocker
from envbisect.search.verdict import Verdict
from envbisect.store.cache import Cache

CLEAR_GAP = 1.6  # that a setting must cost in a plain loop, to be the planted slowdown
THRESHOLDS = {"cuda": 1.15, "cpu": 1.4}
AGREES_WITHIN = 1.35  # the turns and a plain loop, each in a process of its own
MOST_LOOPS = 3
WATCH_SECONDS, BUDGET_SECONDS = 4.0, 240.0

_UNRELATED = ("RUN_NAME", "LOG_LEVEL", "CHECKPOINT_EVERY")
_PLAIN_LOOP = Path(probe.__file__).with_name("plain_loop.py")
_STEP = Metric()

Params = Mapping[str, str | int]


@dataclass(frozen=True)
class Setting:
    name: str
    value: str
    params: Params = field(default_factory=dict)  # of unet3d, at which it shows


_WIDE: Params = {"size": "16x256x256", "width": 32}
_SMALL: Params = {"size": "16x64x64"}
# The first that slows this machine is taken. Cards before Ampere have no TF32, and a GeForce gains little from it.
SETTINGS = {
    "cuda": (
        Setting("NVIDIA_TF32_OVERRIDE", "0", _WIDE),
        Setting("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", _SMALL),
        Setting("CUDA_LAUNCH_BLOCKING", "1", _SMALL),
    ),
    "cpu": (
        Setting("ONEDNN_MAX_CPU_ISA", "SSE41", {"batch": 2}),
        Setting("MKL_CBWR", "COMPATIBLE"),
        Setting("MALLOC_MMAP_THRESHOLD_", "4096"),
    ),
}
# The variables of _overlap.py in old and in new. Only the first pair is a slowdown.
OVERLAPS = {
    "wait": ({"HOST_SECONDS": "0.015"}, {"HOST_SECONDS": "0.015", "READS_THE_LOSS": "1"}),
    "hidden": ({"HOST_SECONDS": "0.001"}, {"HOST_SECONDS": "0.015"}),
}


def self_test(device_option: str, python: str | None, cache: Cache, progress: Progress) -> Iterator[Item]:
    if python and not (python := shutil.which(given := python)):
        raise BadInput(f"--python {given} is not a program.", "Give the path of a Python that can import torch.")
    gpus, fault = visible_gpus()
    if not gpus and device_option != "cpu":
        why = f"the NVIDIA driver does not start ({fault})" if fault else "no NVIDIA driver offers one"
        raise RunError(
            f"There is no GPU to test: {why}.",
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES. On a cluster, run this within a job that has a GPU.",
        )
    device = choose_device("cuda" if device_option == "auto" else device_option)
    yield Item("envbisect", "ok", f"{__version__}, on Linux {platform.release()}")
    yield _card(device)
    with tempfile.TemporaryDirectory(prefix="envbisect-") as folder:
        test = _SelfTest(device, python, Path(folder), cache, progress)
        yield (first := test.attempt("unet3d", test.runs))
        if first.state == "problem":
            return
        for name, step in (("equal", test.equal_pair), ("planted", test.planted_pair), ("turns", test.turns)):
            yield test.attempt(name, step)
        for name, (old, new) in OVERLAPS.items():
            yield test.attempt(name, partial(test.overlap, name, old, new))
        for runtime in ("docker", "apptainer"):
            yield test.attempt(runtime, partial(test.in_a_container, runtime))


def _card(device: Device) -> Item:
    for gpu in device.gpus[:1]:
        about = f"compute capability {written(gpu.capability)}, {gpu.memory / 1e9:.0f} GB"
        kind = ", a MIG slice" * gpu.uuid.startswith("MIG")
        return Item("gpu", "ok", f"{gpu.name} ({about}{kind}); the driver goes up to CUDA {written(gpu.driver_cuda)}")
    return Item("gpu", "absent", "this is a rehearsal on the CPU")


@dataclass
class _SelfTest:
    device: Device
    python: str | None
    folder: Path
    cache: Cache
    progress: Progress
    _planted: Result | None = None

    def attempt(self, name: str, step: Callable[[], tuple[State, str]]) -> Item:
        self.progress.say(f"Testing: {name}")
        try:
            return Item(name, *step())
        except EnvbisectError as error:
            return Item(name, "problem", " ".join(str(error).split()).replace(f"{self.folder}/", ""))

    def runs(self) -> tuple[State, str]:
        sample = self._sample(self._lock("old"), _unet3d({}))
        seen, stack = sample.seen, sample.seen.stack or {}
        loaded = [f"{title} {copy['version']}" for axis, title in AXES.items() for copy in stack.get(axis, ())]
        found = f"{_STEP.show(sample.metrics['step'])} a step, with {listing(loaded)}"
        if not self.device.gpus:
            return "ok", found
        found += f"; it takes {Metric('memory').show(seen.gpu_need or 0)} of the GPU"
        if seen.gpu_state is None:
            return "note", f"{found}. NVML does not answer, so throttling and other jobs would go unnoticed."
        causes = seen.gpu_state["disturbed"]
        return ("problem", f"{found}. It was disturbed by {listing(causes)}.") if causes else ("ok", found)

    def equal_pair(self) -> tuple[State, str]:
        verdict = self._bisect("equal", {}, _WIDE if self.device.gpus else {}).verdict
        return "ok" if verdict.kind == "no-slowdown" else "problem", _told(verdict)

    def planted_pair(self) -> tuple[State, str]:
        setting = self._setting
        self._planted = self._bisect("slowed", {setting.name: setting.value}, setting.params)
        verdict = self._planted.verdict
        is_right = verdict.kind == "culprit" and _named(verdict) == [setting.name]
        return "ok" if is_right else "problem", f"{setting.name}={setting.value} among 4 changes: {_told(verdict)}"

    def turns(self) -> tuple[State, str]:
        """The machine drifts between the two, so a plain loop that disagrees is repeated."""
        if (result := self._planted) is None:
            return "absent", "it takes the planted pair"
        shown, agree = [], True
        for lock in (result.ends.old.lock, result.ends.new.lock):
            timed = statistics.median(s.metrics["step"] for s in result.comparer.evidence.attempts(lock) if s.turns)
            for _ in range(MOST_LOOPS):
                plain = self._plain_loop(lock, _unet3d(self._setting.params))
                if is_close := abs(math.log(timed / plain)) < math.log(AGREES_WITHIN):
                    break
            agree &= is_close
            shown.append(f"{_STEP.show(timed)} in turns and {_STEP.show(plain)} in a plain loop")
        return "ok" if agree else "problem", "{}; with the setting, {}".format(*shown)

    def overlap(self, name: str, old: Mapping[str, str], new: Mapping[str, str]) -> tuple[State, str]:
        """The host and the card work side by side, and the verdict has to be that of a loop with no wait in it."""
        if not self.device.gpus:
            return "absent", "it takes a GPU"
        files = self._file("old", old), self._file("old", new, f"{name}.yml")
        benchmark = Benchmark.for_overlap()
        result = self._bisect_files(name, files, benchmark)
        before, after = (self._plain_loop(end.lock, benchmark) for end in (result.ends.old, result.ends.new))
        verdict, plain = result.verdict, after / before
        expected = "culprit" if plain > result.options.threshold else "no-slowdown"
        is_right = verdict.kind == expected and abs(verdict.slowdown.mean - math.log(plain)) < math.log(AGREES_WITHIN)
        loop = f"A plain loop: {_STEP.show(before)} -> {_STEP.show(after)}, or {plain:.2f}x."
        return "ok" if is_right else "problem", f"{_told(verdict)} {loop}"

    def in_a_container(self, runtime: str) -> tuple[State, str]:
        if runtime == "apptainer" and not apptainer.is_installed():
            return "absent", "not on PATH"
        choice, uuids = RuntimeChoice(runtime), [gpu.uuid for gpu in self.device.gpus]
        try:
            if runtime == "docker":
                Daemon()
        except NoDocker as error:
            return "absent", error.cause
        try:
            open_runtime(choice, [], uuids, [], {}, self.cache, self.progress).close()
        except RunError as error:  # --runtime auto goes round this
            return "note", " ".join(str(error).split())
        if self.python:
            return "note", "a container starts. Nothing ran in it, because --python belongs to this machine."
        sample = self._sample(self._lock("old"), _unet3d({}), choice)
        return "ok", f"unet3d takes {_STEP.show(sample.metrics['step'])} a step"

    @cached_property
    def _setting(self) -> Setting:
        old, gaps = self._lock("old"), []
        for setting in SETTINGS[self.device.request]:
            slowed = self._lock("slowed", {setting.name: setting.value})
            benchmark = _unet3d(setting.params)
            gap = self._plain_loop(slowed, benchmark) / self._plain_loop(old, benchmark)
            if gap >= CLEAR_GAP:
                return setting
            gaps.append(f"{setting.name} {gap:.2f}x")
        raise RunError(f"No setting slows a plain loop enough here: {listing(gaps)}.", "Please report this block.")

    def _file(self, name: str, variables: Mapping[str, str] = {}, called: str = "") -> Path:
        document: dict[str, object] = {"envbisect": {"interpreter": os.path.abspath(self.python or "")}}
        if not self.python:
            specs = ["python=3.12", "numpy", "pytorch=*=cuda*" if self.device.gpus else "pytorch=2.5.1=cpu_mkl*"]
            is_old = any(gpu.capability < (7, 5) for gpu in self.device.gpus)
            document = {"channels": ["conda-forge"], "dependencies": specs + ["cuda-version<13", "cudnn<9.11"] * is_old}
        document["variables"] = {**dict.fromkeys(_UNRELATED, name), **variables}
        (file := self.folder / (called or f"{name}.yml")).write_text(json.dumps(document))
        return file

    def _lock(self, name: str, variables: Mapping[str, str] = {}) -> Lock:
        return Resolver(self.cache, self.progress).read(self._file(name, variables))[0].lock

    def _bisect(self, name: str, variables: Mapping[str, str], params: Params) -> Result:
        return self._bisect_files(name, (self._file("old"), self._file(name, variables)), _unet3d(params))

    def _bisect_files(self, name: str, files: tuple[Path, Path], benchmark: Benchmark) -> Result:
        conditions, threshold = Conditions(benchmark, self.device), THRESHOLDS[self.device.request]
        options = RunOptions(conditions, self.folder / name, threshold, budget=BUDGET_SECONDS, watch=WATCH_SECONDS)
        return bisect(*files, replace(options, explain=False), Hints(), self.cache, self.progress)

    def _plain_loop(self, lock: Lock, benchmark: Benchmark) -> float:
        params = {name: int(value) if value.isdigit() else value for name, value in benchmark.params.items()}
        words = ["python", str(_PLAIN_LOOP), benchmark.file.stem, json.dumps({**params, "device": self.device.request})]
        sample = self._sample(lock, Command(shlex.join(words), r"seconds a step: (\S+)"), is_warm=True)
        return sample.metrics["printed"]

    def _sample(
        self, lock: Lock, workload: Workload, runtime: RuntimeChoice | None = None, is_warm: bool = False
    ) -> Sample:
        conditions = Conditions(workload, self.device, runtime=runtime or RuntimeChoice())
        check_device({"The environment": lock}, conditions)
        past = Past(warm=frozenset([lock.id] * is_warm))
        with closing(Executor.open([lock], conditions, self.cache, self.progress)) as executor:
            (sample,) = executor.run(Block((lock,), Turns(), not is_warm), past, {lock.id: "unet3d"})
        if sample.outcome != "ok":
            raise RunError(f"unet3d does not run: {sample.problem}", "")
        return sample


def _unet3d(params: Params) -> Benchmark:
    return Benchmark.named("unet3d", {name: str(value) for name, value in params.items()})


def _named(verdict: Verdict) -> list[str]:
    return [package.change.key.name for culprit in verdict.culprits for package in culprit.packages]


def _told(verdict: Verdict) -> str:
    answer = f"named {listing(_named(verdict))}" if verdict.culprits else verdict.kind.replace("-", " ")
    doubts = "".join(f" {doubt.text}" for doubt in verdict.doubts if doubt.is_grave)
    return f"{answer}, at {verdict.slowdown.ratio:.2f}x.{doubts}"
