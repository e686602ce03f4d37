"""What every reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path


@dataclass(frozen=True)
class LockedFile:
    manager: str
    name: str
    version: str
    url: str
    sha256: str = ""
    md5: str = ""
    depends: tuple[str, ...] = ()


@dataclass(frozen=True)
class WrappedFiles:
    """Files of this machine that count as one package."""

    name: str
    version: str
    folder: Path
    pattern: str
    into: str  # a folder within site-packages


@dataclass(frozen=True)
class EnvironmentSpec:
    """An environment as it was asked for: constraints, not yet packages."""

    label: str  # names the input in messages
    folder: Path  # relative paths in the input start here
    format: str = ""
    channels: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()  # match specs
    pip: tuple[str, ...] = ()  # requirements
    pip_constraints: tuple[str, ...] = ()  # these limit a package without asking for it
    pip_options: tuple[str, ...] = ()  # whole lines, such as "--index-url URL"
    editable: tuple[
        str, ...
    ] = ()  # as name==version. They are named and never installed: the index's may be a stranger's.
    folders: tuple[str, ...] = ()  # pip lines that were left out, because they have no fixed content
    variables: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what was assumed or left out
    locked: tuple[LockedFile, ...] = ()  # exact files, beside or instead of requirements
    interpreter: Path | None = None  # an existing one, instead of packages
    wrapped: tuple[WrappedFiles, ...] = ()
    # It lists what was once installed, so a pin that cannot be met is no mistake of the user's.
    is_record: bool = False
    python: str = ""  # of a listing that has it apart from its packages
    gpu: bool | None = None  # whether its torch was a CUDA build, if it says so apart from its packages
    date: datetime | None = None  # nothing published later is taken

    @property
    def has_pip(self) -> bool:
        return bool(self.pip) or any(file.manager == "pip" for file in self.locked)
