"""A fix, as its user would write it."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envbisect.commands.bisect.run import Result
from envbisect.editing.draft import Draft, Step
from envbisect.explain.candidates import Candidate
from envbisect.explain.remedies import Remedy
from envbisect.explain.written import CONDA_LIST, FIXED_FILES, PATCH
from envbisect.model.changes import Change, changes_between, variant
from envbisect.model.lock import Key, Lock, Package
from envbisect.report.words import describe, estimate_json
from envbisect.resolve.relaxations import provider, relaxations
from envbisect.resolve.resolver import Resolved
from envbisect.runtimes.images.recipe import DEFINITION, definition_lines, dockerfile_lines
from envbisect.search.midpoints.listed import order

_CODE = {  # for each setting that the probe can make
    "channels_last": "model.to(memory_format=torch.channels_last)  # channels_last_3d for 3D convolutions",
    "cudnn.benchmark=True": "torch.backends.cudnn.benchmark = True",
    "cudnn.benchmark=False": "torch.backends.cudnn.benchmark = False",
    "allow_tf32=True": "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True",
}


def fix_json(result: Result, fix: Remedy) -> dict[str, Any]:
    candidate, ends = fix.candidate, result.ends.as_given
    draft, label = candidate.draft or Draft(()), ends.short_labels[1].replace("the new environment", "the new file")
    steps = [*draft.steps, *(("In your code:", _CODE[change]) for change in candidate.changes if change in _CODE)]
    moved, covered = changes_between(ends.new.lock, candidate.lock), set(candidate.keys)
    if result.explanation and result.explanation.has_fixed_files:
        steps = list(_with_files(candidate.lock, result.options.out / FIXED_FILES, label))
        covered = {*candidate.lock.swapped, *(k for k in moved if k.manager == "variable" and candidate.lock.container)}
    with_it = list(_pinned_with(candidate, ends.new))
    upgrade = changes_between(ends.old.lock.contents, ends.new.lock.contents)
    leaders = (culprit.causes[0].leader.change.new for culprit in result.culprits)
    return {
        "kind": candidate.kind,
        "changes": list(candidate.changes),
        "steps": [{"action": action, "line": line} for action, line in steps],
        "also_moved": [describe(change) for key, change in moved.items() if key not in covered],
        "other_pins": list(map(str, with_it)),
        "is_whole": draft.lock is not None or not with_it,
        "kept": sum(_is_kept(change, candidate.lock.contents) for change in upgrade.values()),
        "of": len(upgrade),
        "passes": result.fixed is not None,
        "files": [str(file.path) for file in draft.files],
        "patch": PATCH if result.explanation and result.explanation.has_patch else None,
        "why_untried": draft.why_untried or None,
        "notes": list(draft.notes),
        "keeps": [
            f"{own.name} {own.version}"
            for own in leaders
            if own
            and own.manager in ("conda", "pip")
            and _version(candidate, own.key) == own.version
            and own.key not in candidate.lock.swapped
        ],
        "against": list(candidate.against),
        "outcome": fix.outcome,
        "to_old": fix.to_old and estimate_json(fix.to_old),
        "gain": fix.gain and estimate_json(fix.gain),
    }


def _with_files(lock: Lock, folder: Path, label: str) -> Iterator[Step]:
    shown = shlex.quote(str(folder))
    if lock.image and lock.image.version.startswith("docker://"):
        yield "Build this, which puts the old files into the new image:", f"docker build {shown}"
        yield "Its Dockerfile adds:", "\n".join(dockerfile_lines(lock))
    elif lock.container:
        yield (
            "Build this, which puts the old files into the new image:",
            f"(cd {shown} && apptainer build fixed.sif {DEFINITION})",
        )
        yield "It adds:", "\n".join(definition_lines(lock))
    else:
        yield from ((f"In {label}, run:", command) for command in _commands(lock, shown))


def _commands(lock: Lock, folder: str) -> Iterator[str]:
    """For an environment of this machine. `folder` has the old builds as wheels, and conda's as a list."""
    back = [package for package in lock.swapped.values() if package]
    yield from (f"pip install --no-deps -e {shlex.quote(package.checkout)}" for package in back if package.checkout)
    back = [package for package in back if not package.checkout]
    wheels, listed = [p for p in back if p.details["tags"]], [p for p in back if p.url]
    pinned = [package for package in back if package not in wheels + listed]
    for manager, remove in (("conda", "conda remove --force"), ("pip", "pip uninstall")):
        if gone := [key.name for key, package in lock.swapped.items() if key.manager == manager and not package]:
            yield f"{remove} {shlex.join(gone)}"
        if pins := [_exactly(package) for package in pinned if package.manager == manager]:
            yield f"{manager} install --no-deps {shlex.join(pins)}"
    yield from [f"conda install --file {folder}/{CONDA_LIST}"] * bool(listed)
    yield from [f"pip install --no-deps --force-reinstall {folder}/*.whl"] * bool(wheels)


def _pinned_with(candidate: Candidate, new: Resolved) -> Iterator[Key]:
    """The input's other lines that stand in the fix's way. A tool that keeps a lock moves them itself."""
    if not (new.spec.locked or new.lock.image):
        moved = changes_between(new.lock, candidate.lock).keys() - set(candidate.keys)
        own = (provider(found.pin, new.lock) for found in relaxations(new.pins, candidate.lock))
        yield from dict.fromkeys(package.key for package in own if package and package.key in moved)


def _exactly(package: Package) -> str:
    has_variants = package.manager == "conda" and variant(package)
    return f"{package.name}={package.version}={package.build}" if has_variants else f"{package.name}=={package.version}"


def _is_kept(change: Change, lock: Lock) -> bool:
    """Or gone beyond."""
    own = lock.packages.get(change.key)
    if own and change.new and own.manager in ("conda", "pip") and own.version != change.new.version:
        return own != change.old and order(own) > order(change.new)
    return own == change.new or (own != change.old and bool(own and change.new))


def _version(candidate: Candidate, key: Key) -> str | None:
    package = candidate.lock.packages.get(key)
    return package.version if package else None
