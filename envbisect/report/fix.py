"""A fix, as its user would write it."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from envbisect.commands.bisect.run import Result
from envbisect.explain.candidates import Candidate
from envbisect.explain.remedies import Remedy
from envbisect.explain.written import CONDA_LIST, FIXED_FILES
from envbisect.inputs.pins import requirement
from envbisect.model.changes import changes_between, variant, variant_words
from envbisect.model.cuda_stack import series
from envbisect.model.lock import IMAGE, PYTHON, Key, Lock, Package
from envbisect.report.words import describe, estimate_json
from envbisect.resolve.relaxations import provider, relaxations
from envbisect.resolve.resolver import Resolved
from envbisect.runtimes.images.recipe import DEFINITION, definition_lines, dockerfile_lines, env_line
from envbisect.search.midpoints.listed import is_a_commit

_MOST_LINES = 4
_EDITED = {  # by format: how a line is written for conda, and for pip
    "environment.yml": {"conda": "- {}", "pip": "- {}"},
    "conda specs": {"conda": "{}"},
    "conda list --export": {"conda": "{}"},
    "requirements.txt": {"pip": "{}"},
    "pip freeze": {"pip": "{}"},
    "pyproject.toml": {"pip": '"{}",'},
    "script": {"pip": '#   "{}",'},
}
_TOOLS = {  # by format: the command that pins a package, and its options for one of a group and of an extra
    "uv.lock": ("uv add", "--group", "--optional"),
    "poetry.lock": ("poetry add", "--group", "--optional"),
    "pdm.lock": ("pdm add", "--dev --group", "--group"),
    "Pipfile.lock": ("pipenv install", "--categories", ""),
}

_CODE = {  # for each setting that the probe can make
    "channels_last": "model.to(memory_format=torch.channels_last)  # channels_last_3d for 3D convolutions",
    "cudnn.benchmark=True": "torch.backends.cudnn.benchmark = True",
    "cudnn.benchmark=False": "torch.backends.cudnn.benchmark = False",
    "allow_tf32=True": "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True",
}

Step = tuple[str, str]  # what to do, and what to type


def fix_json(result: Result, fix: Remedy) -> dict[str, Any]:
    candidate, new = fix.candidate, result.ends.new
    label = result.ends.short_labels[1].replace("the new environment", "the new file")
    with_it = list(_pinned_with(candidate, new))
    keys = [*candidate.keys, *with_it] if len(with_it) <= _MOST_LINES else candidate.keys
    steps = [_for_a_key(key, candidate, new, label) for key in keys] or [_for_a_setting(candidate, new, label)]
    moved = changes_between(new.lock, candidate.lock)
    covered = set(keys or moved)  # a setting is one variable
    if result.explanation and result.explanation.has_fixed_files:
        steps = list(_with_files(candidate.lock, result.options.out / FIXED_FILES, label))
        covered = {*candidate.lock.swapped, *(k for k in moved if k.manager == "variable" and candidate.lock.container)}
    leaders = (culprit.causes[0].leader.change.new for culprit in result.verdict.culprits)
    return {
        "kind": candidate.kind,
        "changes": list(candidate.changes),
        "steps": [{"action": action, "line": line} for action, line in steps],
        "also_moved": [describe(change) for key, change in moved.items() if key not in covered],
        "other_pins": list(map(str, with_it)),
        "is_whole": len(with_it) <= _MOST_LINES,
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
        if pins := [_pin(package, None) for package in pinned if package.manager == manager]:
            yield f"{manager} install --no-deps {shlex.join(pins)}"
    yield from [f"conda install --file {folder}/{CONDA_LIST}"] * bool(listed)
    yield from [f"pip install --no-deps --force-reinstall {folder}/*.whl"] * bool(wheels)


def _in_a_recipe(new: Resolved, label: str, for_docker: str, section: str, command: str) -> Step:
    if new.label.startswith("docker://"):
        return f"In the Dockerfile of {label}, add:", for_docker
    return f"In the definition of {label}, under {section}, add:", command


def _version(candidate: Candidate, key: Key) -> str | None:
    package = candidate.lock.packages.get(key)
    return package.version if package else None


def _pinned_with(candidate: Candidate, new: Resolved) -> Iterator[Key]:
    """The input's other lines that stand in the fix's way. A tool that keeps a lock moves them itself."""
    if new.spec.format in _EDITED:
        moved = changes_between(new.lock, candidate.lock).keys() - set(candidate.keys)
        own = (provider(found.pin, new.lock) for found in relaxations(new.pins, candidate.lock))
        yield from dict.fromkeys(package.key for package in own if package and package.key in moved)


def _for_a_setting(candidate: Candidate, new: Resolved, label: str) -> Step:
    if candidate.is_in_the_code:
        return "In your code:", _CODE.get(candidate.changes[0], candidate.changes[0])
    name, _, value = candidate.changes[0].partition("=")
    return _for_a_variable(name, value, new, label)


def _for_a_variable(name: str, value: str | None, new: Resolved, label: str) -> Step:
    if new.spec.format == "environment.yml":
        if value is None:
            return f"In {label}, remove the variable:", name
        return f"In {label}, under variables, set:", f"{name}: {json.dumps(value)}"
    command = f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
    if new.spec.format == "image" and value is None:
        return f"In the recipe of {label}, remove the variable:", name
    if new.spec.format == "image" and value is not None:
        return _in_a_recipe(new, label, env_line(name, value), "%environment", command)
    return "Before you run it:", command


def _for_a_key(key: Key, candidate: Candidate, new: Resolved, label: str) -> Step:
    package, form = candidate.lock.packages.get(key), new.spec.format
    if key.manager == "variable":
        return _for_a_variable(key.name, _version(candidate, key), new, label)
    if package and package.checkout:
        return f"For {key.name}, go back to the code in:", package.checkout
    if package is None:
        return "Remove this package, and what needs it:", key.name
    if key == IMAGE or key.manager == "system":
        return "Go back to:", package.version if key == IMAGE else f"{key.name} {package.version}"
    if key == PYTHON and not new.spec.conda:
        return "Make the environment with:", f"Python {series(package.version)}"
    by_url = key in candidate.unlisted or is_a_commit(package)
    pin = _address(package) if by_url else _pin(package, new.lock.packages.get(key), key in candidate.rebuilt)
    if line := _EDITED.get(form, {}).get(key.manager):
        own = next((own for own in new.pins if (found := provider(own, new.lock)) and found.key == key), None)
        if own and own.manager == key.manager:
            extras = own.text[own.text.find("[") : own.text.find("]") + 1] if key.manager == "pip" else ""
            return f"In {label}, replace '{own.text}' with:", line.format(pin.replace(key.name, key.name + extras, 1))
        under = "pip" if (form, key.manager) == ("environment.yml", "pip") else "dependencies"
        return f"In {label}, {f'under {under}, ' * (line != '{}')}add:", line.format(pin)
    if form in _TOOLS and key.manager == "pip":
        return "Run:", _for_a_project(package, new, by_url)
    if form.startswith("pixi"):
        tool = "pixi add" + " --pypi" * (key.manager == "pip")
    else:
        tool = "conda install" if key.manager == "conda" else "pip install"
    if form == "image":
        command = f"{tool}{' --yes' * (key.manager == 'conda')} {shlex.quote(pin)}"
        return _in_a_recipe(new, label, f"RUN {command}", "%post", command)
    return "Run:", f"{tool} {shlex.quote(pin)}"


def _for_a_project(package: Package, new: Resolved, by_url: bool = False) -> str:
    """The command replaces the project's own requirement, so it repeats that one's extras, marker and group."""
    tool, for_a_group, for_an_extra = _TOOLS[new.spec.format]
    for own in new.declared:
        if (parsed := requirement(own.line)) and canonicalize_name(parsed.name) == package.name:
            parsed.url = package.url if by_url else None
            parsed.specifier = SpecifierSet("" if by_url else f"=={package.version}")
            part = f" {for_an_extra if own.is_extra else for_a_group} {shlex.quote(own.part)}" * bool(own.part)
            return f"{tool}{part.replace('--categories develop', '--dev')} {shlex.quote(str(parsed))}"
    return f"{tool} {shlex.quote(_address(package) if by_url else _pin(package, None))}"


def _address(package: Package) -> str:
    return f"{package.name} @ {package.url}" if package.manager == "pip" else package.url


def _pin(package: Package, instead_of: Package | None, is_rebuilt: bool = False) -> str:
    """As loose as it can be while it still says what was timed."""
    name, version = package.name, package.version
    if package.manager == "pip":
        return f"{name}=={version}"
    if is_rebuilt or (instead_of and version == instead_of.version and variant(package) == variant(instead_of)):
        return f"{name}={version}={package.build}"
    if not (words := variant_words(package)):
        is_other_build = instead_of is not None and variant(instead_of)
        return f"{name}={version}={package.build}" if is_other_build else f"{name}=={version}"
    pattern = "_".join(words) if "_".join(words) in package.build else "*".join(words)
    if not all(word in package.build for word in words):
        return f"{name}={version}={package.build}"
    return f"{name}={version}={'*' * (not package.build.startswith(words[0]))}{pattern}*"
