"""Which Python distributions a conda package provides (pytorch provides torch), read without installing it."""

import asyncio
import json
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from email.parser import BytesHeaderParser
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name
from rattler import Client
from rattler.exceptions import ExtractError, IoError
from rattler.package_streaming import PackageArchive, download_to_path, extract

from envbisect.errors import RunError, Unavailable
from envbisect.model.lock import Package
from envbisect.model.records import spec_name
from envbisect.progress import Progress
from envbisect.store.cache import Cache, write_atomically
from envbisect.store.linking import link, unpacked
from envbisect.store.network import patience, status_in
from envbisect.store.settings import conda_client

_METADATA_FOLDER = re.compile(
    r"(?:.*/)?site-packages/([^/-]+)(?:-([^/-]+))?(?:-[^/]*)?\.(?:dist-info|egg-info|egg)(?=/|$)"
)
_CONCURRENT_READS = 16
_FAILURES = (ExtractError, IoError, OSError, RuntimeError)


def distribution_at(path: str) -> tuple[str, str | None] | None:
    """The name and version of the distribution whose metadata holds the file `path`."""
    match = _METADATA_FOLDER.match(path)
    return (canonicalize_name(match[1]), match[2]) if match else None


def with_provides(packages: Sequence[Package], cache: Cache, progress: Progress | None = None) -> list[Package]:
    # The old format cannot be read in part, so it goes into the cache, from where it will be installed too.
    whole = [
        package
        for package in packages
        if package.url.startswith("http") and package.url.endswith(".tar.bz2") and _has_python(package)
        if not (_saved(package, cache).exists() or unpacked(package, cache).exists())
    ]
    if whole:
        size = sum(package.size for package in whole)
        (progress or Progress()).doing(f"Downloading {len(whole)} packages to list their files ({size / 1e6:,.0f} MB)")
        with tempfile.TemporaryDirectory(dir=cache.folder("pkgs").parent) as scratch:
            python = [package for package in packages if package.name == "python"]
            link([*whole, *python], Path(scratch), cache)

    async def read_all() -> list[Package]:
        client, limit = conda_client(10 * patience()), asyncio.Semaphore(_CONCURRENT_READS)

        async def read(package: Package) -> Package:
            if not _has_python(package):
                return package
            async with limit:
                paths = await _metadata_paths(package, client, cache)
            found = {entry[0]: entry[1] or package.version for entry in map(distribution_at, paths) if entry}
            return replace(package, provides=tuple(sorted(found.items())))

        return list(await asyncio.gather(*map(read, packages)))

    return asyncio.run(read_all())


def requires_dist(package: Package, distribution: str, cache: Cache) -> list[str]:
    """The Requires-Dist lines of a distribution inside a conda package. This downloads the package."""

    async def read() -> bytes:
        client = conda_client(60 * patience())
        for path in await _metadata_paths(package, client, cache):
            found = distribution_at(path)
            if found and found[0] == distribution and path.endswith(("/METADATA", "/PKG-INFO")):
                return await _read_file(package, path, client, cache)
        return b""

    return [str(line) for line in BytesHeaderParser().parsebytes(asyncio.run(read())).get_all("Requires-Dist", [])]


def _has_python(package: Package) -> bool:
    return "python" in map(spec_name, package.depends)


def _saved(package: Package, cache: Cache) -> Path:
    return cache.folder("distributions") / f"{package.id}.json"


async def _metadata_paths(package: Package, client: Client, cache: Cache) -> list[str]:
    saved = _saved(package, cache)
    try:
        return list(json.loads(saved.read_text()))
    except (OSError, ValueError):
        pass
    if listing := await _read_file(package, "info/paths.json", client, cache):
        paths = [entry["_path"] for entry in json.loads(listing)["paths"]]
    else:
        paths = (await _read_file(package, "info/files", client, cache)).decode().splitlines()
    paths = [path for path in paths if distribution_at(path)]
    write_atomically(saved, json.dumps(paths).encode())
    return paths


async def _read_file(package: Package, path: str, client: Client, cache: Cache) -> bytes:
    if (there := unpacked(package, cache)).exists():
        return (there / path).read_bytes() if (there / path).exists() else b""
    url = urlsplit(package.url)
    local = Path(url2pathname(url.path)) if url.scheme == "file" else None
    # Some archives have zip64 headers that rattler can unpack, but not read in part.
    with suppress(*_FAILURES):
        archive = await (PackageArchive.from_path(local) if local else PackageArchive.from_url(client, package.url))
        return await archive.read_file(path) or b""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            if local is None:
                await download_to_path(client, package.url, local := Path(scratch, package.details["fn"]))
            extract(local, there := Path(scratch, "files"))
            return (there / path).read_bytes() if (there / path).exists() else b""
        except _FAILURES as error:
            raise (RunError if status_in(error) in (404, 410) else Unavailable)(
                f"Cannot read {package.url}: {error}", "Check the network and run the command again."
            ) from None
