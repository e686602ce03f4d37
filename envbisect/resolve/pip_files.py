"""Turns an entry of uv's resolution into a package: picks its file and reads its metadata."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from email.parser import BytesHeaderParser
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.tags import Tag, parse_tag
from packaging.utils import parse_wheel_filename

from envbisect.errors import BadInput
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.model.cuda_stack import series
from envbisect.model.lock import Package
from envbisect.resolve.index import NOTABLE_BYTES, Index, tag_ranks
from envbisect.resolve.wheel_metadata import fetch_metadata, size_and_ranges
from envbisect.store import wheels
from envbisect.store.cache import Cache, write_atomically
from envbisect.store.settings import remember_login


class PipFiles:
    def __init__(self, spec: EnvironmentSpec, index: Index, python: Path, python_version: str, cache: Cache) -> None:
        self.spec, self.python, self.python_version, self.cache = spec, python, python_version, cache
        self.index = index
        self.minor, self.tag_rank = series(python_version), tag_ranks(python_version)
        self.requires: dict[str, list[str]] = {}  # Requires-Dist lines by package id

    def package(self, entry: Mapping[str, Any]) -> Package:
        source = self._source(entry)
        url = source.get("url") or (self.spec.folder / source["path"]).resolve().as_uri()
        remember_login(url)
        url = re.sub(r"^(https?://)[^/@]*@", r"\1", url)
        sha256 = source.get("hashes", {}).get("sha256", "")
        if not sha256 and url.startswith("file:"):
            sha256 = _file_sha256(url)  # a local wheel may be rebuilt under the same name
        package = Package("pip", entry["name"], entry.get("version", ""), "", url, sha256, source.get("size", 0))
        metadata, tags = self._metadata(package)
        version = str(metadata["Version"])
        # A binary for one interpreter moves with Python; a stable-ABI one only needs a Python at least as new.
        tied = any(tag.abi not in ("none", "abi3") for tag in tags)
        pythons = [f"python {self.minor}.*"] if tied else _python_specs(tags, metadata.get("Requires-Python"))
        package = replace(
            package,
            version=version,
            build=f"cp{self.minor.replace('.', '')}" if tied else "",
            constrains=tuple(pythons),
            provides=((package.name, version),),
        )
        self.requires[package.id] = [str(line) for line in metadata.get_all("Requires-Dist", [])]
        return package

    def _source(self, entry: Mapping[str, Any]) -> Mapping[str, Any]:
        if vcs := entry.get("vcs"):
            inner = f"#subdirectory={vcs['subdirectory']}" if "subdirectory" in vcs else ""
            return {"url": f"{vcs['type']}+{vcs['url']}@{vcs['commit-id']}{inner}"}
        ranked = [
            (min(ranks), index)
            for index, wheel in enumerate(entry.get("wheels", []))
            if (
                ranks := [
                    self.tag_rank[tag] for tag in _tags(wheel.get("url") or wheel["path"]) if tag in self.tag_rank
                ]
            )
        ]
        source = entry["wheels"][min(ranked)[1]] if ranked else entry.get("archive") or entry.get("sdist")
        if source is None:
            what = (
                "is a folder, which has no fixed content" if "directory" in entry else "has no wheel for this machine"
            )
            raise BadInput(
                f"{self.spec.label}: the pip package {entry['name']} {what}.",
                "Build it with 'pip wheel', and list the wheel's path instead.",
            )
        return dict(source)

    def _metadata(self, package: Package) -> tuple[Any, frozenset[Tag]]:
        """From the package itself only if the index offers no other way."""
        tags = _tags(package.url)
        if tags and (served := self._served_metadata(package)):
            return BytesHeaderParser().parsebytes(served), tags
        options = () if tags else self.index.lines
        if not tags and not wheels.is_unpacked(package, self.python_version, self.cache):
            self.index.announce_build(package.name, package.version, self.python_version)
        unpacked = wheels.distribution(wheels.unpack(package, self.python, self.python_version, self.cache, options))
        return unpacked.metadata, tags or _built_tags(unpacked)

    def _served_metadata(self, package: Package) -> bytes | None:
        if not package.url.startswith("http") or wheels.is_unpacked(package, self.python_version, self.cache):
            return None
        saved = self.cache.folder("distributions") / f"{package.id}.metadata"
        if not saved.exists():
            if (served := fetch_metadata(package.url, self.index.session)) is None:
                if (size := package.size or size_and_ranges(package.url, self.index.session)[0]) >= NOTABLE_BYTES:
                    self.index.progress.doing(
                        f"Downloading {package.name} to read what it needs ({size / 1e6:,.0f} MB)"
                    )
                return None
            write_atomically(saved, served)
        return saved.read_bytes()


def _tags(url: str) -> frozenset[Tag]:
    name = unquote(url.rsplit("/", 1)[-1])
    return parse_wheel_filename(name)[3] if name.endswith(".whl") else frozenset()


def _python_specs(tags: frozenset[Tag], requires_python: str | None) -> list[str]:
    specs = [f"python {requires_python.replace(' ', '')}"] if requires_python else []
    floors = [int(tag.interpreter[3:]) for tag in tags if tag.abi == "abi3"]
    return specs + ([f"python >=3.{min(floors)}"] if floors else [])


def _built_tags(unpacked: PathDistribution) -> frozenset[Tag]:
    lines = (unpacked.read_text("WHEEL") or "").splitlines()
    return frozenset(tag for line in lines if line.startswith("Tag:") for tag in parse_tag(line[4:].strip()))


def _file_sha256(url: str) -> str:
    with open(url2pathname(urlsplit(url).path), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
