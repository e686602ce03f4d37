"""What pip's indexes offer: those of an input's own options, and those of the user's settings."""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from envbisect.errors import Unavailable
from envbisect.inputs.pins import pip_pin, requirement
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.progress import Progress
from envbisect.resolve.wheel_metadata import size_and_ranges
from envbisect.store.network import LOGIN_ADVICE, is_login_problem, patience, reason, retried
from envbisect.store.settings import is_true, pip_settings, remember_login

CONCURRENT_READS = 8
NOTABLE_BYTES = 20e6
_KINDS = {"-i": "--index-url", "-f": "--find-links"}
_LOCATIONS = ("--index-url", "--extra-index-url", "--find-links")


@cache
def tag_ranks(python: str) -> dict[Tag, int]:
    """The wheel tags that this machine takes under that Python, best first."""
    major, minor = map(int, python.split(".")[:2])
    interpreter = f"cp{major}{minor}"
    abi = interpreter + ("mu" if major == 2 else "m" if (major, minor) < (3, 8) else "")
    supported = [*cpython_tags((major, minor), [abi]), *compatible_tags((major, minor), interpreter)]
    return {tag: rank for rank, tag in enumerate(supported)}


@cache
def _allows(requires_python: str, python: str) -> bool:
    with suppress(InvalidSpecifier):
        return SpecifierSet(requires_python).contains(python, prereleases=True)
    return True


@dataclass(frozen=True)
class File:
    version: Version
    tags: frozenset[Tag]  # none for a source archive
    url: str
    sha256: str
    requires_python: str
    is_yanked: bool
    uploaded: datetime | None
    has_metadata: bool  # the index serves it apart

    def allows(self, python: str) -> bool:
        return _allows(self.requires_python, python)

    def is_wheel_for(self, python: str) -> bool:
        return any(tag in tag_ranks(python) for tag in self.tags) and self.allows(python)


class Index:
    def __init__(self, spec: EnvironmentSpec, progress: Progress | None = None) -> None:
        self.spec, self.progress = spec, progress or Progress()
        self.undated: set[str] = set()  # packages that the date could not be applied to
        self.unreachable: dict[str, str] = {}  # why, by location. pip goes on without these, and so do we.
        self._files: dict[str, list[File]] = {}
        self._pages: dict[str, list[Any]] = {}
        own = [(_KINDS.get(kind, kind), value) for kind, _, value in (line.partition(" ") for line in spec.pip_options)]
        settings, kinds = pip_settings(), {kind for kind, _ in own}
        configured = [("--no-index", "")] if is_true(settings.get("no-index")) else []
        for kind in (*_LOCATIONS, "--trusted-host"):
            if kind != "--index-url" or kind not in kinds:
                configured += [(kind, value) for value in settings.get(kind[2:], "").split()]
        self._options = list(dict.fromkeys((kind, self._located(kind, value)) for kind, value in own + configured))

    def _located(self, kind: str, value: str) -> str:
        if kind not in _LOCATIONS:
            return value
        value = os.path.expandvars(value)
        return (
            remember_login(value)
            if "://" in value
            else (self.spec.folder / os.path.expanduser(value)).resolve().as_uri()
        )

    @property
    def options(self) -> list[tuple[str, str]]:
        """Without locations that are not there."""
        is_offline = ("--no-index", "") in self._options
        return [
            (kind, value)
            for kind, value in self._options
            if value not in self.unreachable
            and not (is_offline and kind.endswith("index-url"))
            and not (value.startswith("file:") and kind != "--index-url" and not self._link(value).file_path.exists())
        ]

    @property
    def lines(self) -> list[str]:
        """Those of its options that uv reads in a requirements file."""
        return [
            f"{kind} {value}" for kind, value in self.options if kind not in ("--pre", "--no-deps", "--trusted-host")
        ]

    @property
    def has_several_places(self) -> bool:
        return len(self._locations()) > 1

    def announce_downloads(self, lines: Iterable[str], python: str) -> None:
        """uv downloads a whole wheel to read its metadata, if the index serves neither that nor ranges."""
        asked = {pin.name: r for line in lines if (pin := pip_pin(line)) and (r := requirement(line)) and not r.url}
        self.fetch(asked)
        usable = (
            [f for f in self.files(name) if f.is_wheel_for(python) and r.specifier.contains(f.version, True)]
            for name, r in asked.items()
        )
        urls = [f.url for files in usable for f in files[-1:] if f.url.startswith("http") and not f.has_metadata]
        ask = partial(size_and_ranges, session=self.session)
        closed = {host for host, url in {urlsplit(url).netloc: url for url in urls}.items() if not ask(url)[1]}
        with ThreadPoolExecutor(CONCURRENT_READS) as pool:
            size = sum(size for size, _ in pool.map(ask, (u for u in urls if urlsplit(u).netloc in closed)))
        if size >= NOTABLE_BYTES:
            self.progress.say(
                f"{self.spec.label}: its index serves only whole wheels, so {size / 1e6:,.0f} MB or more will be "
                "downloaded to read what they need."
            )

    def fetch(self, names: Iterable[str]) -> None:
        names = [name for name in names if name not in self._files]
        for name in names[:1]:  # finds out which locations answer
            self.files(name)
        with ThreadPoolExecutor(CONCURRENT_READS) as pool:
            list(pool.map(self.files, names))

    def files(self, name: str, ever: bool = False) -> list[File]:
        """Oldest version first, up to the input's date unless `ever`."""
        if name not in self._files:
            found = (
                self._file(name, link)
                for kind, location in self._locations()
                for link in self._links(kind, location, name)
            )
            self._files[name] = sorted(filter(None, found), key=lambda file: file.version)
        date = None if ever else self.spec.date
        return [file for file in self._files[name] if not (date and file.uploaded and file.uploaded > date)]

    def _locations(self) -> list[tuple[str, str]]:
        from unearth import PackageFinder

        found = [(kind, value) for kind, value in self.options if kind in _LOCATIONS]
        if not any(kind in ("--index-url", "--no-index") for kind, _ in self.options):
            found.append(("--index-url", PackageFinder().sources[0]["url"]))
        return found

    def _links(self, kind: str, location: str, name: str) -> list[Any]:
        url = location if kind == "--find-links" else f"{location.rstrip('/')}/{name}/"
        if kind == "--find-links" and url in self._pages:
            return self._pages[url]
        try:
            links = retried(partial(self._read, url, is_flat=kind == "--find-links"))
        except Exception as error:  # the HTTP library's, whichever that is
            if re.search(r"Client Error\(40[34]\)", str(error)) and kind != "--find-links":
                return []
            if kind == "--index-url":
                advice = LOGIN_ADVICE if is_login_problem(error) else "Check the network, and pip's settings."
                raise Unavailable(f"The pip index {location} {reason(error)}: {error}", advice) from None
            self.unreachable[location], links = reason(error), []
        if kind == "--find-links":
            self._pages[url] = links
        return links

    def _read(self, url: str, is_flat: bool) -> list[Any]:
        from unearth import collector

        link = self._link(url)
        if link.is_file:
            there = is_flat or (link.file_path / "index.html").exists()
            return list(collector.collect_links_from_location(self.session, link, expand=is_flat)) if there else []
        page = collector.fetch_page(self.session, link)
        return list((collector.parse_json_response if "json" in page.content_type else collector.parse_html_page)(page))

    def _link(self, url: str) -> Any:
        from unearth import Link

        return Link(url)

    @cached_property
    def session(self) -> Any:
        from unearth.auth import MultiDomainBasicAuth
        from unearth.fetchers import PyPIClient

        session = PyPIClient(
            trusted_hosts=[value for kind, value in self._options if kind == "--trusted-host"], timeout=patience()
        )
        session.auth = MultiDomainBasicAuth(
            prompting=False, index_urls=[v for k, v in self._options if k in _LOCATIONS]
        )
        return session

    def _file(self, name: str, link: Any) -> File | None:
        try:
            if link.is_wheel:
                own, version, _, tags = parse_wheel_filename(link.filename)
            else:
                (own, version), tags = parse_sdist_filename(link.filename), frozenset()
        except ValueError:
            return None
        if canonicalize_name(own) != name:
            return None
        parts = urlsplit(link.url)
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
        sha256 = (link.hashes or {}).get("sha256") or (link.hash if link.hash_name == "sha256" else "")
        return File(
            version,
            tags,
            url,
            sha256,
            link.requires_python or "",
            link.is_yanked,
            link.upload_time,
            bool(link.dist_info_metadata),
        )


def local_path(location: str, folder: Path) -> Path | None:
    """None for a remote one."""
    if location.startswith("file:"):
        return Path(url2pathname(urlsplit(location).path))
    return None if "://" in location else folder / os.path.expanduser(location)
