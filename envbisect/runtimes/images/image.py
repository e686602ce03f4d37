"""What an image, or an environment that is installed on this machine, holds: as a lock that runs it as it is, and as an
input to rebuild."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbisect import probe
from envbisect.inputs import installed
from envbisect.inputs.pins import requirement
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.masking import is_secret, masked
from envbisect.model.cuda_stack import series
from envbisect.model.lock import IMAGE, PYTHON, Base, Key, Lock, Package, digest
from envbisect.probe.inventory import Entry
from envbisect.progress import Progress
from envbisect.resolve.conda_solver import host_platform
from envbisect.runtimes.apptainer import DRIVER_FOLDER
from envbisect.runtimes.base import Mount
from envbisect.runtimes.images.engine import SCRIPT, Found
from envbisect.store.cache import Cache
from envbisect.store.captured import Inventory, on_this_machine
from envbisect.store.prefix import OWN_PREFIX, OWNERS_FILE
from envbisect.store.repacking import wheel_of
from envbisect.store.writers import path_of

# The engine's and the shell's, which are not the image's at all.
_PASSING = re.compile(
    r"HOME|HOSTNAME|(OLD)?PWD|SHLVL|_|TERM|PS1|PROMPT_COMMAND|USER_PATH|(APPTAINER|SINGULARITY)_.*|\w+_(proxy|PROXY)"
)
# These say where the image's environment is, so they mean nothing in another.
_FIXED = re.compile(r"PATH|VIRTUAL_ENV|(CONDA|MAMBA)_.*|NVIDIA_(VISIBLE_DEVICES|DRIVER_CAPABILITIES|REQUIRE_.*)")


class _Listed(Distribution):
    def __init__(self, record: Mapping[str, Any]) -> None:
        self.record = record

    def read_text(self, filename: str) -> str | None:
        return self.record.get(filename) or None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(path)


@dataclass(frozen=True)
class Image:
    found: Found
    listing: Mapping[str, Any]
    id: str
    cache: Cache

    @classmethod
    def read(cls, found: Found, cache: Cache, progress: Progress) -> "Image":
        def listed() -> dict[str, Any]:
            progress.doing(f"Listing the packages of {found.label}")
            return found.listing()

        def fill(folder: Path) -> None:
            listing = here or listed()
            listing["variables"] = dict(_own_variables(listing["variables"]))
            owners = [
                [*package.key, [file.removeprefix(f"{listing['prefix']}/") for file in record.pop("files")]]
                for package, record in _packages(listing)
            ]
            (folder / OWNERS_FILE).write_text(json.dumps(owners))
            (folder / "listing.json").write_text(json.dumps(listing))

        if here := None if found.location else listed():
            own = {name: value.replace(here["prefix"], OWN_PREFIX) for name, value in here["variables"].items()}
            here["variables"] = {name: value for name, value in own.items() if name != "PATH"}
            here["inventory"] = Inventory.take(here, cache).folder.name
        name = digest(here["inventory"] if here else found.state, found.prefix, SCRIPT)
        return cls(found, json.loads((cache.entry("images", name, fill) / "listing.json").read_text()), name, cache)

    def visit(self, arguments: Sequence[str], folder: Path) -> tuple[int, bytes, bytes]:
        if not self.found.location:
            return on_this_machine(arguments, folder)
        mounts = [Mount.in_place(Path(probe.__file__).parent), Mount.in_place(folder, writable=True)]
        return self.found.run([self.listing["python"], *arguments], mounts)

    @cached_property
    def inventory(self) -> Inventory:
        if "inventory" in self.listing:
            return Inventory.stored(self.listing["inventory"], self.cache)
        return Inventory.take(self.listing, self.cache, self.visit, self.id)

    def capture(self, wanted: Sequence[Sequence[Entry]]) -> list[dict[str, Any]]:
        return self.inventory.capture(wanted, self.visit, self.cache)

    def wheels(self, keys: Collection[Key]) -> dict[Key, Package | None]:
        """Of those that were installed from one."""
        tags = {key: own for key in sorted(keys) if (own := self.inventory.records.get(key, {}).get("tags"))}
        captured = self.capture(list(map(self.inventory.entries_of, tags)))
        urls = (wheel_of(details, tags[key], self.cache).as_uri() for key, details in zip(tags, captured, strict=True))
        return {key: Package(*key, "", url=url) for key, url in zip(tags, urls, strict=True)}

    @property
    def python(self) -> str:
        return series(self.listing["version"])

    def _installed(self) -> Iterator[Package]:
        """An editable install is told by its folder. The metadata of `setup.py develop` lies there, unlisted."""
        listed, editable = [package for package, _ in _packages(self.listing)], self.editable
        records = {key: self.inventory.records[key] for key in editable}
        listed += [Package(*key, own["version"]) for key, own in records.items() if "developed" in own]
        return (replace(p, sha256=digest(p.sha256, editable[p.key])) if p.key in editable else p for p in listed)

    @property
    def editable(self) -> dict[Key, str]:
        """Each with its folder. An image's folder is a part of that image, and cannot go into another."""
        records = {} if self.found.location else self.inventory.records
        return {key: record["editable"] for key, record in records.items() if record.get("editable")}

    @cached_property
    def private(self) -> set[Key]:
        """The packages that no index or channel has as they are installed, as far as their files tell."""
        found = set()
        for package, listed in _packages(self.listing):
            own = self.inventory.records.get(package.key, {})
            origin = listed.get("direct_url.json", "").replace(" ", "")
            if package.manager == "conda":
                file = path_of(url := own.get("url", ""))
                found |= set() if url.startswith("http") or (file and file.exists()) else {package.key}
            elif package.manager == "pip" and own.get("tags") and '"editable":true' not in origin:
                is_built_here = any("-linux_" in tag for tag in own["tags"]) or '"url":"file:' in origin
                found |= {package.key} if is_built_here or own["edits"] or "+" in package.version else set()
        return found

    @property
    def notes(self) -> tuple[str, ...]:
        label, listing = self.found.label, self.listing
        notes = []
        if listing["rivals"]:
            notes.append(f"{label} has several Pythons. {listing['prefix']} was used; {label}#PREFIX names another.")
        if (visible := self.variables.get("CUDA_VISIBLE_DEVICES")) is not None:
            notes.append(f"{label} sets CUDA_VISIBLE_DEVICES='{visible}', which Docker and --device override here.")
        if self.found.entry_point:
            notes.append(f"The entry point of {label} was not run, so what it sets is not seen. --env adds a variable.")
        return tuple(notes)

    @property
    def base(self) -> Base:
        return Base("image", self.found.location, self.found.state)

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for name, value in self.listing["variables"].items() if not _FIXED.fullmatch(name)}

    @property
    def portable_variables(self) -> dict[str, str]:
        """Without paths into its environment, which would shadow a rebuilt one."""
        prefix = self.listing["prefix"] if self.listing["is_made"] else None  # not /usr, which is the system's too

        def outside(value: str) -> str:
            return ":".join(part for part in value.split(":") if not (prefix and Path(part).is_relative_to(prefix)))

        return {name: outside(value) for name, value in self.variables.items() if outside(value) or not value}

    @cached_property
    def executable(self) -> dict[str, Any] | None:
        """A copy of conda's Python."""
        place = f"bin/{Path(self.inventory.told['executable']).name}"
        return (
            self.capture([[self.inventory.tree[place]]])[0] if place in self.inventory.places.get(PYTHON, ()) else None
        )

    @cached_property
    def as_it_is(self) -> Lock:
        """Only its variables can be taken apart from the rest."""
        listing = self.listing
        details = {
            "location": self.found.location,
            "prefix": listing["prefix"],
            "python": listing["python"],
            "environment": {name: value for name, value in listing["variables"].items() if _FIXED.fullmatch(name)},
            "packages": list(map(asdict, self._installed())),
        }
        variables = [Package("variable", name, value) for name, value in self.variables.items()]
        whole = Package(*IMAGE, self.found.label, sha256=self.id, details=details)
        return Lock.of([whole, *variables], host_platform(), Base("image"))

    @property
    def spec(self) -> EnvironmentSpec:
        label, listing = self.found.label, self.listing
        found = [_Listed(record) for record in listing["pip"]]
        if listing["conda"]:
            files = {record["name"]: installed.installed_file(record) for record in listing["conda"]}
            pins = ("{name}={version}={build}".format(**r) for r in listing["conda"] if not files[r["name"]])
            spec = EnvironmentSpec(
                label, Path.cwd(), conda=tuple(pins), locked=tuple(filter(None, files.values())), is_record=True
            )
            spec = installed.with_distributions(spec, found)
        else:
            spec = installed.from_distributions(label, listing["version"], found)
        form = "image" if self.found.location else spec.format
        if self.found.entry_point:
            spec = replace(spec, unapplied=(("the entry point", self.found.entry_point),))
        return replace(spec, format=form, variables=self.portable_variables, notes=(*self.notes, *spec.notes))


def _own_variables(variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """One that may hold a secret is neither stored nor set."""
    for name, value in variables.items():
        if name == "LD_LIBRARY_PATH":
            value = ":".join(part for part in value.split(":") if part not in ("", DRIVER_FOLDER))
            if not value:  # Apptainer's own
                continue
        if (
            re.fullmatch(r"[A-Za-z_]\w*", name)
            and not (_PASSING.fullmatch(name) or is_secret(name, value))
            and value == masked(value)
        ):
            yield name, value


def _packages(listing: Mapping[str, Any]) -> Iterator[tuple[Package, dict[str, Any]]]:
    """Each with its record. A later one owns the files that an earlier one lists too."""
    for record in listing["system"]:
        yield Package("system", record["name"], record["version"]), record
    for record in listing["conda"]:
        depends = tuple(record.get("depends", ()))
        yield (
            Package(
                "conda",
                record["name"],
                record["version"],
                record["build"],
                sha256=record.get("sha256", ""),
                depends=depends,
            ),
            record,
        )
    for record in reversed(listing["pip"]):
        distribution = _Listed(record)
        if record["METADATA"] and (names := distribution.metadata.get_all("Name")):
            name, version = canonicalize_name(names[0]), distribution.version
            needs = (requirement(text) for text in distribution.metadata.get_all("Requires-Dist") or ())
            depends = tuple(
                f"{canonicalize_name(r.name)}{r.specifier}" for r in needs if r and "extra" not in str(r.marker)
            )
            wheel = Package("pip", name, version, depends=depends, provides=((name, version),))
            yield replace(wheel, sha256=record["contents"]), record
