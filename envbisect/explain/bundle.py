"""A folder with which a maintainer sees the same trouble, without envbisect.

Nothing of the user's goes into its scripts: they read it from job.json.
"""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from envbisect import probe
from envbisect.experiment.evidence import Pair
from envbisect.experiment.protocol import Counted, Protocol, Turns, Untimed
from envbisect.experiment.sample import Sample
from envbisect.explain.belongings import Belongings
from envbisect.explain.minimal import installer_of, python_for_uv, seeds_for_uv
from envbisect.masking import hidden, masked, without_secret_words, without_secrets
from envbisect.measure.conditions import Conditions
from envbisect.measure.pytest_results import Plugin
from envbisect.measure.running import STEPS_OF_A_BENCHMARK
from envbisect.measure.script import Script
from envbisect.measure.workload import Benchmark, Command
from envbisect.model.cuda_stack import release, stack_of
from envbisect.model.lock import Lock
from envbisect.store.writers import explicit_list, path_of, pip_requirements

BUNDLE_FORMAT = 2
_ALWAYS = ("reproduce.py", "side.py", "signs.py", "printed.py")
_FOR_A_BENCHMARK = (
    *("worker.py", "gpu.py", "standalone.py", "settings.py", "values.py"),
    *("seeds.py", "importing.py", "jax_queue.py", "ranks.py"),
)
_FOR_A_SCRIPT = ("script.py", "program.py", "rewriting.py", "training.py")
# pytest skips a folder that has these, whatever its settings. A conftest.py would shadow the user's own.
_OF_A_VIRTUALENV = ("pyvenv.cfg", "bin/activate")
_NEEDS = {"uv": "uv. micromamba, mamba or conda will do too", "conda": "micromamba, mamba or conda"}

_README = """# Reproducing the {trouble}

    bash run.sh

This installs two environments into `envs/`, and runs the workload in each.
It exits with 0 only if that shows the {trouble}. It needs Linux, the network, and {needs}.

In a clone of the package, this finds the commit. After `--bisect`, a command may follow that installs into `$PREFIX`.

    git bisect run bash /path/to/run.sh --bisect

| File | Holds |
|---|---|
| `{0}.txt`, `{1}.txt` | the conda packages, as explicit lists with hashes |
| `{0}-pip.txt`, `{1}-pip.txt` | the wheels on top of them |
| `*-python.txt`, `*-seed.txt` | what uv takes in place of the conda packages, if it can |
| `packages/` | those that came from a folder and not from a server, if there are any |
| `benchmark/` | the workload, with the files that it reads. A secret in one stands as `***` |
| `project/` | the metadata and the programs of the project that those belong to, if it was installed |
| `job.json` | its command or arguments, a notebook's cells, each side's variables, and what is `expected` |
"""
_OF_TORCH = "\nIn PyTorch's repository, a source bisection starts with:\n\n    git bisect start {1} {0}\n"


@dataclass(frozen=True)
class Job:
    conditions: Conditions
    protocol: Protocol
    expected: Mapping[str, Any]
    tests: Sequence[str] = ()  # the only ones that pytest runs, if any are named

    @property
    def sides(self) -> tuple[str, str]:
        return ("good", "bad") if self.conditions.symptom else ("fast", "slow")

    def to_json(self, pair: Pair, own: Belongings | None) -> dict[str, Any]:
        conditions, symptom = self.conditions, self.conditions.symptom
        root, start = (own.root, own.start) if own else (Path.cwd(), Path.cwd())
        given = {"PYTHONHASHSEED": "0"} if symptom and symptom.find == "difference" else {}
        variables = (hidden({**given, **conditions.variables, **lock.variables}) for lock in pair)
        return {
            "format": BUNDLE_FORMAT,
            **self._workload(start),
            **({"find": symptom.find, "files": symptom.files} if symptom else {}),
            "folder": os.path.relpath(start, root),
            "path": [os.path.relpath(folder, root) for folder in own.path] if own else [],
            "metric": conditions.metric.name,
            "higher_is_better": conditions.metric.higher_is_better,
            "device": conditions.device.request,
            "variables": dict(zip(self.sides, variables, strict=True)),
            "expected": self.expected,
        }

    def _workload(self, start: Path) -> dict[str, Any]:
        workload, protocol = self.conditions.workload, self.protocol
        if isinstance(workload, Command):
            return {"command": without_secrets(workload.text), "pattern": workload.pattern}
        if isinstance(workload, Script):
            file = workload.file and os.path.relpath(Path(workload.file).resolve(), start)
            what = replace(workload, file=file, arguments=tuple(without_secret_words(workload.arguments))).request()
        else:
            what = {"benchmark": os.path.relpath(workload.file, start), "params": hidden(workload.params)}
        what |= {"ranks": workload.ranks} if workload.ranks else {}
        if isinstance(protocol, Untimed):
            usual = STEPS_OF_A_BENCHMARK if isinstance(workload, Benchmark) else 0
            what |= {"steps": protocol.steps or usual, "ending": protocol.ending}
        elif isinstance(protocol, Counted):
            what |= {"skip": protocol.skip, "skip-seconds": protocol.warm_up, "steps": protocol.steps}
        elif isinstance(protocol, Turns) and protocol.warm_up:
            what["skip-seconds"] = protocol.warm_up
        return what


def torch_commits(pair: Pair, samples: Mapping[str, Sequence[Sample]]) -> list[str]:
    """Of the fast and the slow side, where the release of torch differs. A build that does not tell its commit is
    named by the release's tag."""
    torches = [stack_of(lock).torch for lock in pair]
    tags = ["v" + release(torch.version) for torch in torches if torch]
    if len(set(tags)) < 2:
        return []

    def commit(lock: Lock) -> str:
        told = (str(sample.seen.torch_commit) for sample in samples.get(lock.id, ()))
        return next((text for text in told if re.fullmatch("[0-9a-f]{40}", text)), "")

    return [commit(lock) or tag for lock, tag in zip(pair, tags, strict=True)]


def write_job(folder: Path, job: Job, pair: Pair, own: Belongings | None = None) -> None:
    """With what runs it. Without its `own` files, it is for the working folder."""
    (folder / "probe").mkdir(parents=True)
    needed = {Command: (), Benchmark: _FOR_A_BENCHMARK, Script: _FOR_A_BENCHMARK + _FOR_A_SCRIPT}
    for name in _ALWAYS + needed[type(job.conditions.workload)]:
        shutil.copyfile(Path(probe.__file__).with_name(name), folder / "probe" / name)
    if job.tests:
        (folder / "probe" / "plugin").mkdir()
        Plugin(folder / "probe" / "plugin", job.tests)
    text = json.dumps(masked(job.to_json(pair, own)), indent=2)
    (folder / "job.json").write_text(_without_own_folders(text) + "\n")


def write_environments(folder: Path, job: Job, pair: Pair, commits: Sequence[str]) -> None:
    """With what installs them."""
    installer, symptom = installer_of(pair), job.conditions.symptom
    for side, given in zip(job.sides, pair, strict=True):
        lock = _with_copies(given, folder)
        (folder / f"{side}.txt").write_text(explicit_list(lock))
        (folder / f"{side}-pip.txt").write_text(pip_requirements(lock))
        if installer == "uv":
            (folder / f"{side}-python.txt").write_text(python_for_uv(lock, pair) + "\n")
            (folder / f"{side}-seed.txt").write_text("".join(f"{pin}\n" for pin in seeds_for_uv(lock)))
    shutil.copyfile(Path(__file__).with_name("run.sh"), folder / "run.sh")
    (folder / "run.sh").chmod(0o755)
    (folder / "bin").mkdir()
    for mark in _OF_A_VIRTUALENV:
        (folder / mark).write_text("# This keeps a pytest in a folder above from collecting the tests in here.\n")
    readme = _README.format(*job.sides, trouble=symptom.find if symptom else "slowdown", needs=_NEEDS[installer])
    is_plain = commits and all(re.fullmatch(r"[\w.]+", commit) for commit in commits)
    (folder / "README.md").write_text(readme + (_OF_TORCH.format(*commits) if is_plain else ""))


def _with_copies(lock: Lock, folder: Path) -> Lock:
    """Packages from a folder of this machine travel in the bundle."""
    packages = dict(lock.packages)
    for key, package in lock.packages.items():
        if (file := path_of(package.url)) and file.is_file():
            inner = Path("packages", package.details.get("subdir", ""), file.name)
            (folder / inner).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / inner)
            packages[key] = replace(package, url=f"./{inner}")
    return replace(lock, packages=packages)


def _without_own_folders(job: str) -> str:
    for folder, name in ((Path.cwd(), "."), (Path.home(), "~")):
        path = re.escape(json.dumps(str(folder))[1:-1])
        job = re.sub(rf"(?<![\w/.]){path}(?=[/\s\":])", name, job) if folder.name else job
    return job
