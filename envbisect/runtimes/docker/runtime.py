"""The docker runtime: a prefix mounted read-only into a base image, or baked into an image of its own."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import product
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, Ulimit

from envbisect.errors import BadInput
from envbisect.model.lock import Lock
from envbisect.progress import Progress
from envbisect.runtimes.activation import activated, jit_folder, kernel_cache, variables_for
from envbisect.runtimes.base import (
    Mount,
    Runtime,
    RuntimeChoice,
    given_mounts,
    is_dockers,
    is_the_systems,
    work_folders,
    work_mounts,
)
from envbisect.runtimes.docker.container import Contained
from envbisect.runtimes.docker.daemon import FAILURES, Daemon, NoDocker, explanation
from envbisect.runtimes.docker.volumes import ReadOnly, Volumes, with_overlays
from envbisect.runtimes.host import inherited_variables, lasting, whereabouts
from envbisect.runtimes.nccl_plugins import without_plugins
from envbisect.runtimes.process import Process
from envbisect.runtimes.recipe import DEFAULT_BASE_IMAGE, copying_context
from envbisect.store.cache import Cache
from envbisect.store.prefix import Prefix
from envbisect.view.base import Places, Protection, View
from envbisect.view.choose import scratch_folders, works

# These name places and devices of the host.
_NOT_INHERITED = re.compile(r"HOME|TMPDIR|LD_LIBRARY_PATH|CUDA_VISIBLE_DEVICES|\w+_(IFNAME|IFACE|NET_DEVICES)")
_HAS_A_GPU = ["bash", "-c", "[ -e /dev/nvidiactl ] || [ -e /dev/dxg ]"]  # the second is WSL's
_FOR_THE_TOOLKIT = ("NVIDIA_REQUIRE_", "NVIDIA_DRIVER_CAPABILITIES")  # without these, it refuses more drivers
_TRIAL_SECONDS = 20


def visible_within(gpus: Sequence[str], listed: str) -> str:
    """A container has only these GPUs, in the machine's order, and is to see them in the order that the user has
    `listed`. By number wherever that can be done, since torch 1.13 counts none that is named by its UUID."""
    places = [entry.strip() for entry in listed.split(",")][: len(gpus)]
    if len(gpus) < 2 or not listed:
        return ",".join(map(str, range(len(gpus))))
    if all(map(str.isdigit, places)):
        return ",".join(str(sorted(places, key=int).index(place)) for place in places)
    return ",".join(gpus)


class DockerRuntime(Runtime):
    name = "docker"
    advice = (
        "A container has no network and sees only the current folder: add data with --mount, or use --runtime local. "
        "For torch.compile, its --base-image needs a compiler."
    )

    def __init__(
        self, choice: RuntimeChoice, gpus: Sequence[str], folders: Sequence[Path], cache: Cache, progress: Progress
    ) -> None:
        """`gpus` are UUIDs. `folders` are those of the workload. Raises NoDocker unless a container runs."""
        self.choice, self.gpus, self.cache, self.progress = choice, list(gpus), cache, progress
        self.daemon = Daemon()
        reference = choice.base_image or DEFAULT_BASE_IMAGE
        self.base = self.daemon.image_id(reference.removeprefix("docker://"), progress, cache.offline)
        shown = reference[:19] if is_dockers(reference) else reference
        self.description = f"docker ({'images baked from' if choice.bake else 'on'} {shown})"
        inherited = without_plugins(inherited_variables(cache))
        inherited = {name: value for name, value in inherited.items() if not _NOT_INHERITED.fullmatch(name)}
        # The image's /etc/passwd does not know the user, so libraries that want a name must find it here.
        self.inherited = {"HOME": "/tmp", "USER": str(os.getuid()), **inherited}
        self.identity = [self.name, self.base, choice.bake, list(map(str, choice.mounts)), lasting(self.inherited)]
        self._folders, self._given = folders, given_mounts(choice, cache)
        self.mounts = [*work_mounts(folders), *self._given]
        self.inherited = {
            **whereabouts([m.source for m in self.mounts if str(m.source) == str(m.target)]),
            **self.inherited,
        }
        if choice.bake and (cover := [m.target for m in self.mounts if cache.root.is_relative_to(m.target)]):
            raise BadInput(
                f"{cover[0]} is mounted into the containers, and would hide what is baked in under {cache.root}.",
                "Run from another folder, or set ENVBISECT_CACHE to a place outside it.",
            )
        self._baked: dict[Path, str] = {}
        self._variables: dict[str, list[str]] = {"": []}
        self._for_nccl: dict[str, Any] = {}
        try:
            self._try_a_container()
            if self.gpus:
                self._make_room_for_nccl()
        except BaseException:
            self.close()
            raise

    def _try_a_container(self) -> None:
        """First without the GPU, so that a failure need not be told by its words."""
        try:
            self._succeeds(["true"], {**self._options(), "device_requests": None})
        except FAILURES as error:
            problem = f"a container does not start: {explanation(error)}"
            raise NoDocker(problem, "The base image needs glibc and bash.") from None
        try:
            if not self.gpus or self._succeeds(_HAS_A_GPU, self._options()):
                return
            problem = "the daemon ignores the request, as Podman does"
        except FAILURES as error:
            problem = explanation(error)
        raise NoDocker(
            f"it cannot give a container the GPU: {problem}",
            "Install the NVIDIA Container Toolkit and restart the daemon. A rootless one needs its no-cgroups setting.",
        )

    def _make_room_for_nccl(self) -> None:
        """It pins memory, and places it with system calls that Docker allows only with SYS_NICE. Each is tried
        by itself, since a daemon cannot give what it lacks: a rootless one may not raise a limit."""
        for wish in ({"cap_add": ["SYS_NICE"]}, {"ulimits": [Ulimit(name="memlock", soft=-1, hard=-1)]}):
            with suppress(*FAILURES, NoDocker):
                if self._succeeds(["true"], {**self._options(), **wish, "device_requests": None}):
                    self._for_nccl |= wish
        if "cap_add" not in self._for_nccl:  # before 2.26.5, it does not fall back to /dev/shm by itself
            self.inherited = {"NCCL_CUMEM_HOST_ENABLE": "0", **self.inherited}

    def _succeeds(self, command: Sequence[str], options: Mapping[str, Any], mounts: Sequence[Mount] = ()) -> bool:
        with closing(Contained(self.daemon, self.base, command, mounts or self.mounts, options)) as process:
            return process.exit_status(_TRIAL_SECONDS) == 0

    def places(self, variables: Mapping[str, str]) -> Places:
        return Places(tuple(folder for folder in work_folders(self._folders) if not is_the_systems(folder)))

    def protect(self, places: Places, spare: str) -> Protection:
        def attempt(view: View) -> str:
            mounts = [*with_overlays(work_mounts(self._folders), view), *self._given]
            try:
                return "" if self._succeeds(["true"], {**self._options(), "device_requests": None}, mounts) else "ends"
            except FAILURES as error:
                return explanation(error)

        scratches = scratch_folders(spare)
        for scratch, options in product(scratches, ("redirect_dir=on,metacopy=off", "userxattr")):  # or rootless
            if not works(protection := Volumes(scratch, options), places, attempt):
                return protection
            protection.close()
        return ReadOnly(scratches[0])

    def prepare(self, lock: Lock, prefix: Prefix) -> None:
        if self.choice.bake and prefix.path not in self._baked:
            self.progress.doing("Baking its image")
            with copying_context(prefix, self.base, self.daemon.labels) as context:
                self._baked[prefix.path] = self.daemon.build(context)

    def start(
        self, lock: Lock, prefix: Prefix, command: Sequence[str], extra: Mapping[str, str], view: View
    ) -> Process:
        given = {
            **self.inherited,
            **extra,
            "CUDA_VISIBLE_DEVICES": visible_within(self.gpus, os.environ.get("CUDA_VISIBLE_DEVICES", "")),
        }
        variables = variables_for(lock, prefix, self.cache, given, view)
        written = jit_folder(lock, self.cache), kernel_cache(self.cache)
        own_folders = [*self._folders, *([prefix.folder] if prefix.folder and not self.choice.bake else [])]
        mounts = [*with_overlays(work_mounts(own_folders), view), *self._given]
        mounts += (Mount.in_place(folder, writable=True) for folder in written)
        with self.daemon.explaining("start a container"):
            # The lock says which of its image's variables apply. A name without a value removes one.
            own = self._variables_of(lock.container)
            unset = [name for name in own if name not in variables and not name.startswith(_FOR_THE_TOOLKIT)]
            options = {**self._options(), "environment": [*(f"{n}={value}" for n, value in variables.items()), *unset]}
            image = self._baked.get(prefix.path) or lock.container or self.base
            return Contained(self.daemon, image, activated(command), mounts, options)

    def require_alive(self) -> None:
        with self.daemon.explaining("be reached any more"):
            self.daemon.client.ping()

    def _variables_of(self, image: str) -> list[str]:
        if image not in self._variables:
            entries = self.daemon.client.api.inspect_image(image)["Config"].get("Env") or ()
            self._variables[image] = [entry.partition("=")[0] for entry in entries]
        return self._variables[image]

    def _options(self) -> dict[str, Any]:
        return {
            "working_dir": str(Path.cwd()),
            # As on a host. Docker's 64 MB is too little for a data loader.
            "shm_size": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2,
            "group_add": list(map(str, os.getgroups())) if self.daemon.user != "0:0" else None,
            "device_requests": [DeviceRequest(device_ids=self.gpus, capabilities=[["gpu"]])] if self.gpus else None,
            **self._for_nccl,
        }

    def close(self) -> None:
        self.daemon.remove_own()
