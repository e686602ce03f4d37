"""What every runtime does, and how the user chooses one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath, PurePosixPath

from envbisect import probe
from envbisect.errors import BadInput
from envbisect.model.lock import Lock
from envbisect.runtimes.process import Process
from envbisect.store.cache import Cache
from envbisect.store.prefix import Prefix
from envbisect.view.base import Places, Protection, View
from envbisect.view.choose import choose

_SYSTEM_FOLDERS = {"/", "/bin", "/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr", "/usr/bin", "/usr/lib"}


@dataclass(frozen=True)
class Mount:
    source: Path
    target: PurePath
    writable: bool = False
    overlay: str = ""  # its options, if Docker is to mount one in place of the source

    @classmethod
    def in_place(cls, path: Path, writable: bool = False) -> "Mount":
        return cls(path, PurePosixPath(path), writable)

    @classmethod
    def parse(cls, text: str) -> "Mount":
        """PATH[:TARGET][:ro|rw]"""
        parts = text.split(":")
        mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "ro"
        source = Path(os.path.expanduser(parts[0])).absolute()
        target = PurePosixPath(parts[-1] if len(parts) > 1 else source)
        if not parts[0] or len(parts) > 2 or not target.is_absolute() or target.parent == target:
            raise BadInput(f"--mount {text} is not a mount.", "Write it as PATH, or as PATH:/TARGET; add :rw to write.")
        if not source.exists():
            raise BadInput(f"--mount {text}: {source} does not exist.", "Check the path.")
        return cls(source, target, mode == "rw")


@dataclass(frozen=True)
class RuntimeChoice:
    name: str = "local"  # or auto, docker or apptainer
    base_image: str = ""
    mounts: tuple[Mount, ...] = ()
    bake: bool = False
    writable: tuple[Path, ...] = ()

    @property
    def real_writes(self) -> tuple[str, ...]:
        """The places at which the user has asked for them."""
        given = (*self.writable, *(mount.source for mount in self.mounts if mount.writable))
        return tuple(dict.fromkeys(map(os.path.realpath, given)))

    @property
    def needs_containers(self) -> bool:
        is_moved = any(str(mount.source) != str(mount.target) for mount in self.mounts)
        return self.name in ("docker", "apptainer") or self.bake or bool(self.base_image) or is_moved


def work_folders(folders: Sequence[Path]) -> tuple[str, ...]:
    """The current one, and the workload's."""
    return tuple(dict.fromkeys(map(os.path.realpath, (Path.cwd(), *folders))))


def work_mounts(folders: Sequence[Path]) -> list[Mount]:
    """The view decides how each is mounted."""
    return [Mount.in_place(folder) for folder in dict.fromkeys((*folders, Path.cwd())) if not is_the_systems(folder)]


def is_the_systems(folder: Path | str) -> bool:
    """A container has its own."""
    return str(folder) in _SYSTEM_FOLDERS


def given_mounts(choice: RuntimeChoice, cache: Cache) -> list[Mount]:
    """What else every container sees."""
    ours = (Mount.in_place(folder) for folder in (Path(probe.__file__).parent, cache.folder("downloads")))
    writable = (Mount.in_place(path, True) for path in choice.writable if not is_the_systems(path))
    return [*ours, *writable, *choice.mounts]


def is_dockers(container: str) -> bool:
    return container.startswith("sha256:")


class Runtime(ABC):
    name: str
    description: str  # for the user, with the reason if it was not the first choice
    identity: object  # whatever about it could change a timing
    advice = ""  # what to try when a benchmark does not run in it
    notes: Sequence[str] = ()  # doubts that belong in the answer
    inherited: Mapping[str, str]  # from the host

    def prepare(self, lock: Lock, prefix: Prefix) -> None:  # noqa: B027
        """Slow work that must not overlap with timing."""

    def places(self, variables: Mapping[str, str]) -> Places:
        """That its processes write to, less their environments."""
        return Places()

    def protect(self, places: Places, spare: str) -> Protection:
        """Raises NoProtection."""
        return choose(places, spare)

    @abstractmethod
    def start(
        self, lock: Lock, prefix: Prefix, command: Sequence[str], extra: Mapping[str, str], view: View
    ) -> Process:
        """The first line that the process sends says that activation is over."""

    def as_chosen(self, choice: RuntimeChoice) -> RuntimeChoice:
        """What gives this same runtime on another node."""
        return replace(choice, name=self.name)

    def require_alive(self) -> None:  # noqa: B027
        """Raises if whatever runs its processes has gone away."""

    def close(self) -> None:  # noqa: B027
        """Removes whatever it has made."""
