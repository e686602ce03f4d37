"""A folder with which a maintainer reproduces the slowdown, without envbisect.

Nothing of the user's goes into its scripts: they read it from job.json.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envbisect import probe
from envbisect.experiment.evidence import Pair
from envbisect.experiment.protocol import Counted, Protocol, Turns, Untimed
from envbisect.experiment.sample import Sample
from envbisect.masking import hidden, masked, without_secret_words, without_secrets
from envbisect.measure.conditions import Conditions
from envbisect.measure.running import STEPS_OF_A_BENCHMARK
from envbisect.measure.script import Script
from envbisect.measure.sources import imported_by
from envbisect.measure.workload import Benchmark, Command, Workload
from envbisect.model.cuda_stack import release, stack_of
from envbisect.model.lock import Lock
from envbisect.store.writers import explicit_list, path_of, pip_requirements

BUNDLE_FORMAT = 1
_PROBE_FILES = (
    *("worker.py", "gpu.py", "standalone.py", "settings.py", "printed.py", "values.py", "reproduce.py"),
    *("seeds.py", "importing.py", "jax_queue.py"),
)
_FOR_A_SCRIPT = ("script.py", "program.py", "rewriting.py", "training.py")

_RUN = """#!/usr/bin/env bash
# Installs the two environments into envs/, then times the benchmark in each.
set -euo pipefail
cd "$(dirname "$0")"
conda=$(type -P micromamba || type -P mamba || type -P conda) ||
    { echo "This needs micromamba, mamba or conda." >&2; exit 1; }
for side in fast slow; do
    prefix=$PWD/envs/$side
    if [ ! -f "$prefix/.ready" ]; then
        rm -rf "$prefix"
        mkdir -p envs
        while IFS= read -r line; do
            case $line in ./*) line=$PWD/${line#./} ;; esac
            printf '%s\\n' "$line"
        done <"$side.txt" >"envs/$side.txt"
        "$conda" create --yes --quiet --prefix "$prefix" --file "envs/$side.txt" >&2
        [ ! -s "$side-pip.txt" ] ||
            "$prefix/bin/python" -m pip install --quiet --no-deps --force-reinstall -r "$side-pip.txt" >&2
        touch "$prefix/.ready"
    fi
done
PATH=$PWD/envs/fast/bin:$PATH exec python probe/reproduce.py "$@"
"""

_README = """# Reproducing the slowdown

    bash run.sh

This installs two environments into `envs/` with micromamba, mamba or conda, times the benchmark in each a few times,
and prints the ratio. It needs Linux and the network. Data that the benchmark reads is not included.

| File | Holds |
|---|---|
| `fast.txt`, `slow.txt` | the conda packages, as explicit lists with hashes |
| `fast-pip.txt`, `slow-pip.txt` | the wheels on top of them |
| `packages/` | those that came from a folder and not from a server, if there are any |
| `benchmark/` | the benchmark, with the files that it imports. A secret in one stands as `***` |
| `job.json` | its parameters or arguments, a notebook's cells, and each side's variables |
"""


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


def code_for(workload: Workload, samples: Iterable[Sample]) -> list[Path]:
    """The user's files that it has imported. A command has no probe in it to tell, so its source is read."""
    if isinstance(workload, Command):
        return imported_by(workload.scripts, workload.modules, Path.cwd())
    files = {Path(file) for sample in samples for file in sample.seen.imported}
    if isinstance(workload, Benchmark) or (workload.file and not workload.cells):  # cells are in the job
        files.add(Path(workload.file))
    return sorted({file.resolve() for file in files if file.is_file()})


def write_bundle(
    folder: Path, pair: Pair, conditions: Conditions, protocol: Protocol, commits: Sequence[str], code: Sequence[Path]
) -> list[str]:
    """Returns the files of `code` in which a secret was masked."""
    (folder / "probe").mkdir(parents=True)
    workload = conditions.workload
    for name in _PROBE_FILES + _FOR_A_SCRIPT * isinstance(workload, Script) + ("ranks.py",) * bool(workload.ranks):
        shutil.copyfile(Path(probe.__file__).with_name(name), folder / "probe" / name)
    sides = dict(zip(("good", "bad") if conditions.symptom else pair._fields, pair, strict=True))
    for side, given in sides.items():
        lock = _with_copies(given, folder)
        (folder / f"{side}.txt").write_text(explicit_list(lock))
        (folder / f"{side}-pip.txt").write_text(pip_requirements(lock))
    had_secrets = _copy_code(code, _root(workload), folder / "benchmark")
    if not isinstance(workload, Command):
        what: dict[str, object] = (
            _of_script(workload)
            if isinstance(workload, Script)
            else {"benchmark": workload.file.name, "params": hidden(workload.params)}
        )
        what |= {"ranks": workload.ranks} if workload.ranks else {}
        if isinstance(protocol, Untimed):
            what["steps"] = protocol.steps or STEPS_OF_A_BENCHMARK * isinstance(workload, Benchmark)
            what["ending"] = protocol.ending
        elif isinstance(protocol, Counted):
            what |= {"skip": protocol.skip, "skip-seconds": protocol.warm_up}
            what["steps"] = protocol.steps
        elif isinstance(protocol, Turns) and protocol.warm_up:
            what["skip-seconds"] = protocol.warm_up
    else:
        what = {"command": without_secrets(workload.text), "pattern": workload.pattern}
    variables = {side: hidden({**conditions.variables, **lock.variables}) for side, lock in sides.items()}
    metric = {"metric": conditions.metric.name, "higher_is_better": conditions.metric.higher_is_better}
    what |= {"find": conditions.symptom.find, "files": conditions.symptom.files} if conditions.symptom else {}
    job = {"format": BUNDLE_FORMAT, **what, **metric, "device": conditions.device.request, "variables": variables}
    (folder / "job.json").write_text(_without_own_folders(json.dumps(masked(job), indent=2)) + "\n")
    (folder / "run.sh").write_text(_worded(_RUN, conditions))
    source = "\nIn PyTorch's repository, a source bisection starts with:\n\n    git bisect start {1} {0}\n"
    is_plain = commits and all(re.fullmatch(r"[\w.]+", commit) for commit in commits)
    (folder / "README.md").write_text(_worded(_README, conditions) + (source.format(*commits) if is_plain else ""))
    return had_secrets


def _with_copies(lock: Lock, folder: Path) -> Lock:
    """Packages from a folder of this machine travel in the bundle."""
    packages = dict(lock.packages)
    for key, package in lock.without(lock.projects).packages.items():
        if (file := path_of(package.url)) and file.is_file():
            inner = Path("packages", package.details.get("subdir", ""), file.name)
            (folder / inner).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / inner)
            packages[key] = replace(package, url=f"./{inner}")
    return replace(lock, packages=packages)


def _without_own_folders(job: str) -> str:
    for folder, name in ((Path.cwd(), "."), (Path.home(), "~")):
        job = re.sub(rf"(?<![\w/.]){re.escape(json.dumps(str(folder))[1:-1])}(?=/)", name, job) if folder.name else job
    return job


def _worded(text: str, conditions: Conditions) -> str:
    if not conditions.symptom:
        return text
    words = {"fast": "good", "slow": "bad", "slowdown": conditions.symptom.find, "times": "runs", " a few times": ""}
    words["prints the ratio"] = "shows what each gives"
    return re.sub(rf"(?:{'|'.join(sorted(words, key=len, reverse=True))})\b", lambda found: words[found[0]], text)


def _of_script(script: Script) -> dict[str, object]:
    arguments = tuple(without_secret_words(script.arguments))
    file = script.file and os.path.relpath(Path(script.file).resolve(), _root(script))
    return replace(script, file=file, arguments=arguments).request()


def lacks_code(workload: Workload, code: Sequence[Path]) -> bool:
    is_unknown = isinstance(workload, Command) and not code
    return is_unknown or not all(file.is_relative_to(_root(workload)) for file in code)


def _root(workload: Workload) -> Path:
    if isinstance(workload, Script) and not workload.root.is_relative_to(Path.cwd()):
        return workload.root
    return workload.file.parent if isinstance(workload, Benchmark) else Path.cwd()


def _copy_code(files: Iterable[Path], root: Path, target: Path) -> list[str]:
    target.mkdir()
    had_secrets = []
    for file in (file for file in files if file.is_relative_to(root)):
        (copy := target / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        text = file.read_bytes().decode(errors="surrogateescape")
        shown = masked(without_secrets(text) if file.suffix == ".sh" else text)
        copy.write_bytes(shown.encode(errors="surrogateescape"))
        copy.chmod(file.stat().st_mode | 0o644)
        had_secrets += [str(file.relative_to(root))] if shown != text else []
    return had_secrets
