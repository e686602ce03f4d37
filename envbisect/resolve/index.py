"""What pip's indexes offer: those of an input's own options, and those of the user's settings."""

import html
import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property, lru_cache, partial
from itertools import pairwise
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags, parse_tag
from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from envbisect.errors import Unavailable
from envbisect.inputs.pins import file_name, pip_pin, requirement
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.progress import Progress
from envbisect.resolve.wheel_metadata import size_and_ranges
from envbisect.store.network import LOGIN_ADVICE, is_login_problem, patience, reason, retried
from envbisect.store.settings import is_true, pip_settings, remember_login

CONCURRENT_READS = 8
NOTABLE_BYTES = 20e6
_ONE_COPYING = timedelta(hours=12)
_OF_HTML = "_of-html"  # marks an entry
_KINDS = {"-i": "--index-url", "-f": "--find-links"}
_LOCATIONS = ("--index-url", "--extra-index-url", "--find-links")

_Page = tuple[str, list[dict[str, Any]]]  # its address, and its files in the form of PEP 691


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
    link: str  # as it stands on the page
    page: str
    sha256: str
    requires_python: str
    is_yanked: bool
    uploaded: datetime | None
    has_metadata: bool  # the index serves it apart

    @cached_property
    def url(self) -> str:
        """Worked out late: a page can list ten thousand files, of which one is wanted."""
        parts = urlsplit(urljoin(self.page, self.link))
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()

    def allows(self, python: str) -> bool:
        return _allows(self.requires_python, python)

    def is_wheel_for(self, python: str) -> bool:
        return any(tag in tag_ranks(python) for tag in self.tags) and self.allows(python)


@dataclass
class _Read:
    """From one set of locations."""

    files: dict[str, list[File]] = field(default_factory=dict)
    flat_pages: dict[str, _Page] = field(default_factory=dict)
    unreachable: dict[str, str] = field(default_factory=dict)
    mutexes: dict[str, threading.Lock] = field(default_factory=dict)  # by name


Shared = dict[tuple[tuple[str, str], ...], _Read]  # between the inputs of one command, by their options


class Index:
    def __init__(self, spec: EnvironmentSpec, progress: Progress | None = None, shared: Shared | None = None) -> None:
        self.spec, self.progress = spec, progress or Progress()
        self.undated: set[str] = set()  # packages that the date could not be applied to
        self.yanked: dict[str, str] = {}  # releases that were taken all the same, since another pins them
        self._announced: set[str] = set()
        own = [(_KINDS.get(kind, kind), value) for kind, _, value in (line.partition(" ") for line in spec.pip_options)]
        settings, kinds = pip_settings(), {kind for kind, _ in own}
        configured = [("--no-index", "")] if is_true(settings.get("no-index")) else []
        for kind in (*_LOCATIONS, "--trusted-host"):
            if kind != "--index-url" or kind not in kinds:
                configured += [(kind, value) for value in settings.get(kind[2:], "").split()]
        self._options = list(dict.fromkeys((kind, self._located(kind, value)) for kind, value in own + configured))
        read = _Read() if shared is None else shared.setdefault(tuple(self._options), _Read())
        self._files, self._pages, self._mutexes = read.files, read.flat_pages, read.mutexes
        self.unreachable = read.unreachable  # why, by location. pip goes on without these, and so do we.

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

    def announce_downloads(self, lines: Iterable[str], python: str, is_here: Callable[[str, File], bool]) -> None:
        """A whole wheel is downloaded to read its metadata, if the index serves neither that nor ranges."""
        urls = []
        for name, wanted in self.fetch_named(lines).items():
            files = self.files(name)
            versions = {file.version for file in files}
            allowed = set(wanted.specifier.filter(versions, prereleases=True))
            usable = [file for file in files if file.version in allowed and file.is_wheel_for(python)]
            if usable and (last := usable[-1]).url.startswith("http") and not last.has_metadata:
                of_its_release = (file for file in usable if file.version == last.version)
                if not any(is_here(name, file) for file in of_its_release):
                    urls.append(last.url)
            newest = max(wanted.specifier.filter(versions), default=None)
            if newest and newest not in (file.version for file in usable):  # uv may compile it to read its metadata
                self.announce_build(name, str(newest), python)
        ask = partial(size_and_ranges, session=self.session)
        closed = {host for host, url in {urlsplit(url).netloc: url for url in urls}.items() if not ask(url)[1]}
        with ThreadPoolExecutor(CONCURRENT_READS) as pool:
            size = sum(size for size, _ in pool.map(ask, (u for u in urls if urlsplit(u).netloc in closed)))
        if size >= NOTABLE_BYTES:
            self.progress.say(
                f"{self.spec.label}: its index serves only whole wheels, so {size / 1e6:,.0f} MB or more will be "
                "downloaded to read what they need."
            )

    def announce_build(self, name: str, version: str, python: str) -> None:
        """Of a source archive. One that never has a compiled wheel takes seconds."""
        if any(tag.platform != "any" for file in self.files(name, ever=True) for tag in file.tags):
            self._announce(f"{name} {version} has no wheel for Python {python}, so it is compiled. That can take long.")

    def _announce(self, line: str) -> None:
        if line not in self._announced:
            self._announced.add(line)
            self.progress.say(line)

    def fetch_named(self, lines: Iterable[str]) -> dict[str, Requirement]:
        """The pages of those that come from an index. Returns them by name."""
        asked = {pin.name: r for line in lines if (pin := pip_pin(line)) and (r := requirement(line)) and not r.url}
        self.fetch(asked)
        return asked

    def fetch(self, names: Iterable[str]) -> None:
        names = [name for name in names if name not in self._files]
        for name in names[:1]:  # finds out which locations answer
            self.files(name)
        with ThreadPoolExecutor(CONCURRENT_READS) as pool:
            list(pool.map(self.files, names))

    def files(self, name: str, ever: bool = False) -> list[File]:
        """Oldest version first, up to the input's date unless `ever`."""
        with self._mutexes.setdefault(name, threading.Lock()):
            if name not in self._files:
                self._files[name] = sorted(self._listed(name), key=lambda file: file.version)
        date = None if ever else self.spec.date
        return [file for file in self._files[name] if not (date and file.uploaded and file.uploaded > date)]

    def _listed(self, name: str) -> Iterator[File]:
        for url, entries in (self._page(kind, location, name) for kind, location in self._locations()):
            own = list(filter(None, (_file(name, entry, url) for entry in entries)))
            yield from _with_release_dates(own) if any(_OF_HTML in entry for entry in entries[:1]) else own

    def _locations(self) -> list[tuple[str, str]]:
        found = [(kind, value) for kind, value in self.options if kind in _LOCATIONS]
        if not any(kind in ("--index-url", "--no-index") for kind, _ in self.options):
            found.append(("--index-url", _default_index()))
        return found

    def _page(self, kind: str, location: str, name: str) -> _Page:
        url = location if kind == "--find-links" else f"{location.rstrip('/')}/{name}/"
        if kind == "--find-links" and url in self._pages:
            return self._pages[url]
        try:
            page = retried(partial(self._read, url, is_flat=kind == "--find-links"))
        except Exception as error:  # the HTTP library's, whichever that is
            if re.search(r"Client Error\(40[34]\)", str(error)) and kind != "--find-links":
                return url, []
            if kind == "--index-url":
                advice = LOGIN_ADVICE if is_login_problem(error) else "Check the network, and pip's settings."
                raise Unavailable(f"The pip index {location} {reason(error)}: {error}", advice) from None
            self.unreachable[location], page = reason(error), (url, [])
        if kind == "--find-links":
            self._pages[url] = page
        return page

    def _read(self, url: str, is_flat: bool) -> _Page:
        from unearth import collector

        link = self._link(url)
        if link.is_file:
            there = is_flat or (link.file_path / "index.html").exists()
            links = collector.collect_links_from_location(self.session, link, expand=is_flat) if there else []
            return url, list(map(_entry, links))
        page = collector.fetch_page(self.session, link)
        if "json" in page.content_type:
            return page.link.url, json.loads(page.content).get("files", [])
        return url, _with_upload_times(list(map(_entry, collector.parse_html_page(page))), page.content)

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


@cache
def _default_index() -> str:
    from unearth import PackageFinder

    return PackageFinder().sources[0]["url"]


def _entry(link: Any) -> dict[str, Any]:
    """A link of an HTML page or a folder, as a JSON page would list it."""
    return {
        "filename": link.filename,
        "url": link.url,
        "hashes": link.hashes or {link.hash_name: link.hash},
        "requires-python": link.requires_python,
        "yanked": link.is_yanked,
        "upload-time": link.upload_time and link.upload_time.isoformat(),
        "core-metadata": link.dist_info_metadata,
    }


def _with_upload_times(entries: list[dict[str, Any]], page: bytes) -> list[dict[str, Any]]:
    """unearth leaves out those of an HTML page."""
    anchors = re.findall(r"<a\s[^>]*data-upload-time[^>]*>", page.decode(errors="replace"))
    told = (dict(re.findall(r"""([\w-]+)=["']([^"']*)""", anchor)) for anchor in anchors)
    times = {file_name(html.unescape(own.get("href", ""))): own.get("data-upload-time") for own in told}
    return [{**entry, "upload-time": times.get(entry["filename"]), _OF_HTML: True} for entry in entries]


def _with_release_dates(files: list[File]) -> list[File]:
    """A mirror may tell when it has copied each file, all at once or in any order. That is no day of release."""
    firsts: dict[Version, datetime] = {}
    for file in files:
        if file.uploaded:
            release = _version(file.version.public)
            firsts[release] = min(file.uploaded, firsts.get(release, file.uploaded))
    days = [firsts[release] for release in sorted(firsts)]
    in_order = sum(later > earlier for earlier, later in pairwise(days))
    are_copies = days[2:] and (max(days) - min(days) < _ONE_COPYING or in_order < 0.6 * (len(days) - 1))
    return [replace(file, uploaded=None) for file in files] if are_copies else files


_tags, _version = lru_cache(2048)(parse_tag), lru_cache(2048)(Version)


def _file(name: str, entry: dict[str, Any], page: str) -> File | None:
    link = entry.get("url", "")
    filename = entry.get("filename") or unquote(urlsplit(link).path.rpartition("/")[2])
    try:
        if filename.endswith(".whl"):
            own, written, *rest = filename.removesuffix(".whl").split("-")
            version, tags = _version(written), _tags("-".join(rest[-3:]))
        else:
            (own, version), tags = parse_sdist_filename(filename), frozenset()
    except ValueError:
        return None
    if not link or canonicalize_name(own) != name:
        return None
    uploaded = None
    with suppress(KeyError, TypeError, ValueError):
        uploaded = datetime.fromisoformat(entry["upload-time"])
    return File(
        version,
        tags,
        link,
        page,
        (entry.get("hashes") or {}).get("sha256", ""),
        entry.get("requires-python") or "",
        bool(entry.get("yanked")),
        uploaded and uploaded.replace(tzinfo=uploaded.tzinfo or UTC),
        any(entry.get(key) for key in ("core-metadata", "dist-info-metadata", "data-dist-info-metadata")),
    )
