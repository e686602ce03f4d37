"""A lock is an exact environment, identified by a hash of its content."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

LOCK_FORMAT = 1

Manager = Literal["conda", "pip", "variable", "system", "source"]


def digest(*parts: object) -> str:
    """A hash of fixed length, so that paths made from it are equally long."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


class Key(NamedTuple):
    manager: Manager
    name: str

    def __str__(self) -> str:
        return self.name if self.manager == "conda" else f"{self.manager}:{self.name}"


PYTHON = Key("conda", "python")
IMAGE = Key("system", "image")  # an image or another installed environment, less what is taken apart from it


@dataclass(frozen=True)
class Package:
    """A conda package, a wheel, a system package, a variable (whose version is its value), or a commit."""

    manager: Manager
    name: str
    version: str
    build: str = ""  # for pip: the interpreter that a binary is tied to, such as cp310
    url: str = ""
    sha256: str = ""
    size: int = 0
    depends: tuple[str, ...] = ()  # match specs for conda, requirements without markers for pip
    constrains: tuple[str, ...] = ()  # conda match specs
    provides: tuple[tuple[str, str], ...] = ()  # Python distributions and their versions
    details: Mapping[str, Any] = field(default_factory=dict, compare=False)  # what else the installer needs

    @cached_property
    def key(self) -> Key:
        return Key(self.manager, self.name)

    @property
    def checkout(self) -> str:
        """The folder that it is an editable install of, if it is one."""
        return str(self.details.get("project") or self.details.get("editable") or "")

    @cached_property
    def id(self) -> str:
        return digest(self.manager, self.name, self.version, self.build, self.sha256 or self.url)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Package":
        tuples: dict[str, Any] = {
            "depends": tuple(data["depends"]),
            "constrains": tuple(data["constrains"]),
            "provides": tuple(map(tuple, data["provides"])),
        }
        return cls(**{**data, **tuples})


@dataclass(frozen=True)
class Base:
    """What the packages sit on."""

    kind: Literal["host", "image", "interpreter"] = "host"
    reference: str = ""
    state: str = ""  # changes when its content does


@dataclass(frozen=True, eq=False)
class Lock:
    packages: Mapping[Key, Package]
    platform: str
    base: Base = Base()

    @classmethod
    def of(cls, packages: Iterable[Package], platform: str, base: Base | None = None) -> "Lock":
        return cls({package.key: package for package in packages}, platform, base or Base())

    @cached_property
    def id(self) -> str:
        contents = "".join(sorted(package.id for package in self.packages.values()))
        return digest(self.platform, self.base.kind, self.base.reference, self.base.state, contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lock) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def managed_by(self, manager: Manager) -> list[Package]:
        return [self.packages[key] for key in sorted(self.packages) if key.manager == manager]

    @property
    def variables(self) -> dict[str, str]:
        return {package.name: package.version for package in self.managed_by("variable")}

    @property
    def projects(self) -> dict[Key, str]:
        """The folders of the user's own code."""
        return {
            key: package.details["project"] for key, package in self.packages.items() if "project" in package.details
        }

    @property
    def image(self) -> Package | None:
        """Of a lock that runs an installed environment, and downloads nothing."""
        return self.packages.get(IMAGE) if self.base.kind == "image" else None

    @cached_property
    def apart(self) -> dict[Key, str]:
        """The packages that were taken apart from its image, each with the id of the image's own, if it has one."""
        listed = self.image.details.get("apart", ()) if self.image else ()
        return {Key(manager, name): own for manager, name, own in listed}

    @cached_property
    def swapped(self) -> dict[Key, Package | None]:
        """What it has otherwise than its image."""
        found = {key: self.packages.get(key) for key in self.apart}
        return {key: package for key, package in found.items() if (package.id if package else "") != self.apart[key]}

    @property
    def container(self) -> str:
        """The image that it has to run in, if any: the id of Docker's, or the path of a .sif."""
        if self.image:
            return str(self.image.details["location"])
        return self.base.reference if self.base.kind == "image" else ""

    @cached_property
    def contents(self) -> "Lock":
        """With the packages that an image holds in its place."""
        if self.image is None:
            return self
        inside = map(Package.from_json, self.image.details["packages"])
        staying = (package for package in inside if package.key not in self.apart)
        return Lock.of([*staying, *self.without([IMAGE]).packages.values()], self.platform)

    @property
    def uses_host_files(self) -> bool:
        if self.image:
            return not self.container
        return self.base.kind == "interpreter" or any(key.manager == "system" for key in self.packages)

    @property
    def is_portable(self) -> bool:
        """Whether it can be installed anywhere from its packages."""
        return not (self.image or self.uses_host_files or self.managed_by("source"))

    def taking(self, keys: Iterable[Key], source: "Lock | None") -> "Lock":
        """This lock with `keys` as `source` has them, which includes not having them."""
        packages = dict(self.packages)
        for key in keys:
            if source is not None and key in source.packages:
                packages[key] = source.packages[key]
            else:
                packages.pop(key, None)
        return replace(self, packages=packages)

    def without(self, keys: Iterable[Key]) -> "Lock":
        return self.taking(keys, None)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": LOCK_FORMAT,
            "platform": self.platform,
            "base": asdict(self.base),
            "packages": [asdict(self.packages[key]) for key in sorted(self.packages)],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Lock":
        return cls.of(map(Package.from_json, data["packages"]), data["platform"], Base(**data["base"]))
