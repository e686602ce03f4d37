"""--runtime auto takes Docker when a daemon answers and a container lacks nothing, else this machine."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envbisect.errors import BadInput, Unavailable
from envbisect.model.cuda_stack import numbers, stack_of
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.runtimes.apptainer import ApptainerRuntime
from envbisect.runtimes.base import Runtime, RuntimeChoice, is_dockers
from envbisect.runtimes.host import fabric
from envbisect.runtimes.local import LocalRuntime
from envbisect.store.cache import Cache


def open_runtime(
    choice: RuntimeChoice,
    locks: Sequence[Lock],
    gpus: Sequence[str],
    folders: Sequence[Path],
    variables: Mapping[str, str],
    cache: Cache,
    progress: Progress,
    may_compile: bool = True,
) -> Runtime:
    """`gpus` are the UUIDs of those to use, and `folders` are what the workload has to read."""
    if containers := [lock.container for lock in locks if lock.container]:
        choice = _for_images(choice, containers)
    if choice.name == "local":
        return LocalRuntime(cache, folders)
    is_required = choice.needs_containers
    if any(lock.uses_host_files for lock in locks):
        if is_required:
            raise BadInput(
                "An existing interpreter or a wrapped folder belongs to this machine, so it cannot run in a container.",
                "Use --runtime local.",
            )
        return LocalRuntime(cache, folders, "the environments use this machine's files")
    if choice.name == "apptainer" or choice.base_image.endswith(".sif"):
        return ApptainerRuntime(choice, gpus, folders, cache, progress)
    sockets = (Path(folder, "docker.sock") for folder in ("/var/run", os.environ.get("XDG_RUNTIME_DIR", "/none")))
    if not (is_required or {"DOCKER_HOST", "DOCKER_CONTEXT"} & os.environ.keys() or any(map(os.path.exists, sockets))):
        return LocalRuntime(cache, folders, "no Docker daemon was found")

    visible = [Path.cwd(), *folders, *choice.writable, *(Path(mount.target) for mount in choice.mounts)]
    unseen = sorted(
        {
            found
            for named in (variables, *(lock.variables for lock in locks if not lock.container))
            for found in _host_paths(named, visible)
        }
    )
    lacks = [f"{name} names {path}, which is not mounted" for name, path in unseen]
    lacks += [f"{name} is set, and a container would not reach what it chooses" for name in fabric() if gpus]
    if may_compile and any(map(_can_compile, locks)) and shutil.which(os.environ.get("CXX") or "c++"):
        lacks.append("torch.compile needs a compiler, which the base image lacks")
    if lacks and not is_required:
        return LocalRuntime(cache, folders, f"not Docker: {lacks[0]}")

    from envbisect.runtimes.docker.daemon import NoDocker
    from envbisect.runtimes.docker.runtime import DockerRuntime

    try:
        runtime = DockerRuntime(choice, gpus, folders, cache, progress)
    except NoDocker as error:
        if is_required:
            raise Unavailable(
                f"Docker cannot be used: {error.cause}", f"{error.next_step} Or use --runtime local."
            ) from None
        return LocalRuntime(cache, folders, f"not Docker: {error.cause.splitlines()[0]}")
    runtime.notes = [
        f"{name} names {path}, and the containers did not see this machine's. --mount adds it." for name, path in unseen
    ]
    return runtime


def _can_compile(lock: Lock) -> bool:
    """Of a user's workload it cannot be told beforehand: a library may, and fall back in silence if that fails."""
    has_triton = any("triton" in key.name for key in lock.packages)
    return has_triton or numbers(stack_of(lock).version("pytorch") or "") >= (2,)


def _for_images(choice: RuntimeChoice, containers: Sequence[str]) -> RuntimeChoice:
    name = "docker" if is_dockers(containers[0]) else "apptainer"
    # A job is told the .sif that its login node has chosen.
    if choice.name not in ("auto", name) or choice.bake or (choice.base_image and choice.name != "apptainer"):
        raise BadInput(
            f"These images are timed as they are, by {name}.", "Leave out --runtime, --bake and --base-image."
        )
    return replace(choice, name=name, base_image=containers[0])


def _host_paths(variables: Mapping[str, str], visible: Sequence[Path]) -> Iterator[tuple[str, str]]:
    """The loader passes over a folder that is missing, so a variable that names one would silently do nothing."""
    for name, value in variables.items():
        for path in re.split(r"[:,\s]", value):
            if path.startswith("/") and os.path.exists(path) and not any(map(Path(path).is_relative_to, visible)):
                yield name, path
