"""Where to read what changed between two packages, by their own metadata."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from envbisect.model.lock import PYTHON, Lock, Package
from envbisect.store import linking, wheels
from envbisect.store.cache import Cache

_REPOSITORY = (
    r"(?:(?:https?|ssh|git)://(?:[^/@\s]*@)?|git@)(?:www\.)?"
    r"((?:github\.com|gitlab\.com|codeberg\.org)[/:][\w.-]+/[\w.-]+?)(?:\.git)?(?=[/#?\s]|$)"
)
_TAGGED_SOURCE = re.compile(_REPOSITORY + r"/(?:archive/(?:refs/tags/)?|releases/download/)(\S+)")
_SOURCE = re.compile(r"source|repo|code|git", re.IGNORECASE)
_CHANGELOG = re.compile(r"change|release.?notes|what.?s.?new|news|history", re.IGNORECASE)


@dataclass(frozen=True)
class Link:
    text: str
    url: str


@dataclass(frozen=True)
class _Origin:
    repository: str = ""
    tag: str = ""  # of this release, if the metadata names it
    changelog: str = ""
    feedstock: str = ""
    commit: str = ""  # of the feedstock


def repository_of(sides: Sequence[Package], lock: Lock, cache: Cache) -> str:
    """As the last of them has it, if that names one."""
    return next(filter(None, (_origin(package, lock, cache).repository for package in reversed(sides))), "")


def patches_of(package: Package, cache: Cache) -> list[str]:
    recipe = (linking.unpacked(package, cache) / "info" / "recipe").rglob("*") if package.manager == "conda" else ()
    return [file.name for file in recipe if file.suffix in (".patch", ".diff")]


def comparison(pages: str, name: str, versions: Sequence[str], refs: Sequence[str]) -> Link:
    text = "The changes from {} {} to {}".format(name, *versions)
    return Link(text, "{}/compare/{}...{}".format(pages, *map(quote, refs)))


def links_between(old: Package, new: Package, lock: Lock, cache: Cache) -> Iterator[Link]:
    """`lock` holds the new one. Nothing is fetched, so a package that is not in the cache has no links."""
    before, after = (_origin(package, lock, cache) for package in (old, new))
    name, repository = new.name, after.repository or before.repository
    if old.version != new.version:
        if repository and before.tag and after.tag:
            yield comparison(repository, name, (old.version, new.version), (before.tag, after.tag))
        if changelog := after.changelog or before.changelog or (repository and f"{repository}/releases"):
            yield Link(f"The changelog of {name}", changelog)
    elif feedstock := after.feedstock or before.feedstock:
        if before.commit and after.commit and before.commit != after.commit:
            url = f"{feedstock}/compare/{before.commit}...{after.commit}"
            yield Link(f"The changes to the recipe between the two builds of {name}", url)
        else:
            yield Link(
                f"The commits of the recipe that builds {name}", f"{feedstock}/commits/{after.commit}".rstrip("/")
            )


def _origin(package: Package, lock: Lock, cache: Cache) -> _Origin:
    with suppress(OSError, ValueError, TypeError, AttributeError, LookupError):  # metadata may hold anything
        if package.manager == "conda":
            return _of_conda(package, cache)
        if package.manager == "pip":
            return _of_wheel(package, lock.packages[PYTHON].version, cache)
    return _Origin()


def _of_conda(package: Package, cache: Cache) -> _Origin:
    info = linking.unpacked(package, cache) / "info"
    about = json.loads((info / "about.json").read_bytes())
    extra = about.get("extra") or {}
    recipe = "\n".join(file.read_text(errors="replace") for file in sorted(info.glob("recipe/*.yaml")))
    repository = pages_of(about.get("dev_url"), about.get("home"), *re.findall(r"git_url: *(\S+)", recipe)[:1])
    sources = [(f"https://{place}", rest) for place, rest in _TAGGED_SOURCE.findall(recipe)]
    sources += [(repository, rest) for rest in re.findall(r"(?:git_rev|git_tag|tag): *(\S+)", recipe)]
    tags = ((place, re.match(rf"[\w-]*?{re.escape(package.version)}", rest)) for place, rest in sources)
    repository, tag = next(((place, found[0]) for place, found in tags if found), (repository, ""))
    feedstock = pages_of(extra.get("remote_url"))
    if not feedstock and "feedstock-name" in extra and "/conda-forge/" in package.url:
        feedstock = pages_of(f"https://github.com/conda-forge/{extra['feedstock-name']}-feedstock")
    return _Origin(repository, tag, "", feedstock, extra.get("sha", ""))


def _of_wheel(package: Package, python_version: str, cache: Cache) -> _Origin:
    metadata = wheels.metadata(package, python_version, cache)
    urls = {
        label: url.strip() for label, _, url in (line.partition(",") for line in metadata.get_all("Project-URL", []))
    }
    changelog = next((url for label, url in urls.items() if _CHANGELOG.search(label)), "")
    ranked = [urls[label] for label in sorted(urls, key=lambda label: not _SOURCE.search(label))]
    own = (url for url in (*ranked, *metadata.get_all("Home-page", [])) if "/sponsors/" not in url)
    return _Origin(pages_of(*own), changelog=changelog)


def pages_of(*urls: str | None) -> str:
    """Of the first that is a repository on a host that we know."""
    places = (found[1].replace(":", "/") for url in urls if (found := re.match(_REPOSITORY, url or "")))
    return next((f"https://{place}" for place in places), "")
