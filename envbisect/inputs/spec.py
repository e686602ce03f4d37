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
class LockedRelease:
    """Which of its files is taken depends on the Python."""

    name: str
    version: str
    sha256s: tuple[str, ...]
    is_private: bool  # it comes from another index than most
    is_local: bool = field(default=False, repr=False)  # its files lie in a folder of this machine


@dataclass(frozen=True)
class OnDisk:
    """A folder or an archive that an input names. It is installed as it is now, whatever the input says of it."""

    path: Path
    release: str = ""  # a folder's version, or an archive's hash
    committed: str = ""  # git's id of it at the input's commit, if it has changed since


@dataclass(frozen=True)
class Declared:
    """A requirement as the project beside a lock has it."""

    line: str
    part: str = ""  # a group or an extra, unless it is among the main ones
    manager: str = "pip"


@dataclass(frozen=True)
class Project:
    """A folder of the user's own code, which is installed as by `pip install -e`."""

    folder: Path
    is_package: bool = True  # else it is only put on the path
    # Unless its requirements are in the spec already, they are known only once it is built.
    with_requirements: bool = False
    extras: tuple[str, ...] = ()


@dataclass(frozen=True)
class WrappedFiles:
    """Files of this machine that count as one package."""

    name: str
    version: str
    folder: Path
    pattern: str
    into: str  # a folder within site-packages


@dataclass(frozen=True)
class Origin:
    """The file that an argument names, as in FILE#NAME@REVISION."""

    path: Path  # absolute
    names: tuple[str, ...] = ()
    revision: str = ""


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
    # As name==version. They never come from an index, whose package of that name may be a stranger's.
    editable: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()  # pip lines that were left out, because the folder is not on this machine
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
    # The fields from here on stay out of the repr, by which the cache finds what an earlier release has stored.
    goes_back: bool = field(default=False, repr=False)  # a pin that is newer than the date gives way
    requires_python: str = field(default="", repr=False)  # of a project, as a specifier
    projects: tuple[Project, ...] = field(default=(), repr=False)
    releases: tuple[LockedRelease, ...] = field(default=(), repr=False)  # what a project's lock says of `pip`
    declared: tuple[Declared, ...] = field(default=(), repr=False)  # these decide no version, and only limit a fix
    unapplied: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # settings that decide versions, by name
    untaken: tuple[str, ...] = field(default=(), repr=False)  # the file's optional parts that were not chosen
    content: str = field(default="", repr=False, compare=False)  # a digest of a file that has such parts
    on_disk: tuple[OnDisk, ...] = field(default=(), repr=False)
    origin: Origin | None = field(default=None, repr=False, compare=False)  # None unless it was read from a file

    @property
    def has_pip(self) -> bool:
        return bool(self.pip or self.projects) or any(file.manager == "pip" for file in self.locked)
