"""A release as it is installed, and where it stands in its repository: its tag, and the places of its files."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envbisect.model.commits import is_compiled
from envbisect.model.lock import Key, Lock
from envbisect.store.cache import Cache
from envbisect.store.prefix import build_prefix
from envbisect.store.repository import Repository

_SITE = re.compile(r"(lib/python[^/]+/site-packages/)(.+)")


def tags_for(version: str, tags: Mapping[str, str]) -> list[str]:
    wanted = _version(version.partition("+")[0])

    def may_be(tag: str) -> Iterator[str]:
        starts = (at for at, sign in enumerate(tag) if sign.isdigit() and _is_a_prefix(tag[:at]))
        return (re.sub(r"(?<=\d)_(?=\d)", ".", tag[at:]) for at in starts)

    return [tag for tag in tags if wanted in map(_version, may_be(tag))]


def without_siblings(tags: Mapping[str, str], name: str) -> Mapping[str, str]:
    """Where some tags bear the package's name, those that bear another are of another package."""
    prefixes = {tag: canonicalize_name(re.sub(r"(?i)[-_/=@]*(?<![a-z])v?\d+[._]\d.*", "", tag)) for tag in tags}
    if name not in prefixes.values():
        return tags
    return {tag: sha for tag, sha in tags.items() if prefixes[tag] in (name, "", "rel", "release", "version")}


def _is_a_prefix(text: str) -> bool:
    """As in v2025.09.0, networkx-3.5, rel_2_0_30 and h5py-3.1. It holds no part of a version."""
    return not re.search(r"\d[._]\d|\d[._]?[a-z]*$", text)


def _version(text: str) -> Version | str:
    with suppress(InvalidVersion):
        return Version(text)
    return text


class Released:
    """A path is one within site-packages, unless it is called a path of the repository."""

    def __init__(self, lock: Lock, key: Key, repository: Repository, cache: Cache) -> None:
        self.lock, self.package, self.repository = lock, lock.packages[key], repository
        prefix = build_prefix(lock, cache)
        inside = [found for path, owner in prefix.owners.items() if owner == key and (found := _SITE.fullmatch(path))]
        self.site = inside[0][1] if inside else ""
        self.files: dict[str, Path] = {found[2]: prefix.path / found[0] for found in inside}
        self.tops = {path.partition("/")[0] for path in self.files if path.endswith(".py")}
        others = (path.removeprefix(self.site) for path, owner in prefix.owners.items() if owner != key)
        self._of_others = {path for path in others if path.partition("/")[0] in self.tops}  # in a shared namespace
        self._blobs: dict[str, set[str]] = {}

    @cached_property
    def has_compiled_code(self) -> bool:
        return any(re.search(r"\.so(\.\d+)*$", path) for path in self.files)

    @property
    def extensions(self) -> set[str]:
        """Its compiled modules, without the tag of their Python. Libraries that it only carries are none."""
        own = (path for path in self.files if path.endswith(".so") and not re.search(r"\.libs/|/lib[^/]*$", path))
        return {re.sub(r"\.[^/]*$", "", path) for path in own}

    def made_by_packaging(self, sha: str) -> dict[str, bytes]:
        """The files that its build has generated or patched, if `sha` is its commit."""
        blobs = self.at(sha)
        code = (path for path in self.files if not re.search(r"\.(dist|egg)-info(/|$)|\.pyc$", path))
        made = (path for path in code if not self.has(path, blobs.get(path, "")))
        return {path: self.files[path].read_bytes() for path in made}

    def has(self, path: str, blob: str) -> bool:
        """With either line ending, since a wheel may have been made on Windows."""
        if path not in self._blobs:
            content = self.files[path].read_bytes() if path in self.files and self.files[path].is_file() else None
            forms = () if content is None else {content, content.replace(b"\r\n", b"\n")}
            self._blobs[path] = {hashlib.sha1(b"blob %d\0%b" % (len(own), own)).hexdigest() for own in forms} or {""}
        return blob in self._blobs[path]

    def places_of(self, path: str) -> Iterator[tuple[str, str]]:
        """What a path of the repository may be installed as: the folder that is left out, and the rest."""
        parts = path.split("/")
        for at in (at for at, part in enumerate(parts) if part in self.tops):
            yield "".join(f"{part}/" for part in parts[:at]), "/".join(parts[at:])

    def _layout(self, sha: str) -> dict[str, tuple[str, dict[str, str]]]:
        """For each package at the top, the folder that has most of its files, and all that is in there."""
        found: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for path, blob in self.repository.files(sha).items():
            for folder, rest in self.places_of(path):
                found[rest.partition("/")[0], folder][rest] = blob
        scores = {place: (len(files.keys() & self.files.keys()), -len(place[1])) for place, files in found.items()}
        return {top: (folder, found[top, folder]) for top, folder in sorted(found, key=scores.__getitem__)}

    def at(self, sha: str) -> dict[str, str]:
        """The blobs that a commit has for it, but for those that only a compiler reads."""
        layout = self._layout(sha).values()
        found = {path: blob for _, files in layout for path, blob in files.items() if not is_compiled(path)}
        return {path: blob for path, blob in found.items() if path not in self._of_others}

    def project_folder(self, sha: str) -> str:
        """In which its build is described."""
        folders = Counter({folder: len(files) for folder, files in self._layout(sha).values()}).most_common(1)
        files, inner = self.repository.files(sha), folders[0][0].split("/")[:-1] if folders else []
        above = ("".join(f"{part}/" for part in inner[:depth]) for depth in range(len(inner), 0, -1))
        return next((own for own in above if {f"{own}pyproject.toml", f"{own}setup.py"} & files.keys()), "")

    def against(self, sha: str) -> tuple[list[str], list[str]]:
        """Its Python files that are as in the commit, and those that the commit has otherwise."""
        both = {path: blob for path, blob in self.at(sha).items() if path.endswith(".py") and path in self.files}
        equal = {path for path, blob in both.items() if self.has(path, blob)}
        return sorted(equal), sorted(both.keys() - equal)

    def tag(self, tags: Mapping[str, str]) -> str | None:
        """Of several for its version, as in a repository of several packages, the one that has its files."""

        def fit(tag: str) -> tuple[int, bool, int]:
            return len(self.against(tags[tag])[0]), self.package.name in tag.lower().replace("_", "-"), -len(tag)

        named = tags_for(self.package.version, without_siblings(tags, self.package.name))
        return max(named, key=fit) if named[1:] else next(iter(named), None)
