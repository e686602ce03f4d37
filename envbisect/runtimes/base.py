"""What every runtime does, and how the user chooses one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from envbisect import probe
from envbisect.errors import BadInput
from envbisect.model.lock import Lock
from envbisect.runtimes.process import Process
from envbisect.store.prefix import Prefix

_SYSTEM_FOLDERS = {"/", "/bin", "/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr", "/usr/bin", "/usr/lib"}


@dataclass(frozen=True)
class Mount:
    source: Path
    target: PurePosixPath
    writable: bool = False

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

    @property
    def needs_containers(self) -> bool:
        is_moved = any(str(mount.source) != str(mount.target) for mount in self.mounts)
        return self.name in ("docker", "apptainer") or self.bake or bool(self.base_image) or is_moved


def usual_mounts(choice: RuntimeChoice, folders: Sequence[Path]) -> list[Mount]:
    """What every container sees: the probe, the workload's folders, the current one, and the user's mounts."""
    own = [Mount.in_place(Path(probe.__file__).parent), *(Mount.in_place(f, True) for f in (*folders, Path.cwd()))]
    return [*(mount for mount in own if str(mount.target) not in _SYSTEM_FOLDERS), *choice.mounts]


def is_dockers(container: str) -> bool:
    return container.startswith("sha256:")


class Runtime(ABC):
    name: str
    description: str  # for the user, with the reason if it was not the first choice
    identity: object  # whatever about it could change a timing
    sees_home = False  # the user's
    advice = ""  # what to try when a benchmark does not run in it
    notes: Sequence[str] = ()  # doubts that belong in the answer
    inherited: Mapping[str, str]  # from the host

    def prepare(self, lock: Lock, prefix: Prefix) -> None:  # noqa: B027
        """Slow work that must not overlap with timing."""

    @abstractmethod
    def start(self, lock: Lock, prefix: Prefix, command: Sequence[str], extra: Mapping[str, str]) -> Process:
        """The first line that the process sends says that activation is over."""

    def as_chosen(self, choice: RuntimeChoice) -> RuntimeChoice:
        """What gives this same runtime on another node."""
        return replace(choice, name=self.name)

    def require_alive(self) -> None:  # noqa: B027
        """Raises if whatever runs its processes has gone away."""

    def close(self) -> None:  # noqa: B027
        """Removes whatever it has made."""
