"""A lock in other tools' formats. Credentials in URLs are masked."""

import hashlib
import os
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import yaml
from packaging.requirements import Requirement

from envbisect.inputs.lock_files import VARIABLE_PREFIX
from envbisect.masking import masked
from envbisect.model.lock import Lock, Package
from envbisect.model.records import spec_name


def explicit_list(lock: Lock) -> str:
    """As `conda list --explicit`."""
    lines = [f"{p.url}#{p.sha256 or p.details.get('md5', '')}".rstrip("#") for p in lock.managed_by("conda")]
    return masked("\n".join([f"# platform: {lock.platform}", "@EXPLICIT", *lines, ""]))


def pip_requirements(lock: Lock) -> str:
    """For another machine, so without the user's own projects."""
    return masked("".join(f"{_by_url(wheel)}\n" for wheel in lock.without(lock.projects).managed_by("pip")))


def environment_yml(lock: Lock, name: str, folder: Path | None = None) -> str:
    """With several channels, each package names its own, so that priority cannot swap in a namesake. What lies on this
    machine is named by its way from `folder`, if that is given."""

    def way_to(url: str) -> str | None:
        return os.path.join(".", os.path.relpath(path, folder.resolve())) if folder and (path := path_of(url)) else None

    channels = [way_to(channel) or channel for channel in _channels(lock)]
    dependencies: list[Any] = [
        f"{_channel(p)}::" * (len(channels) > 1 and not way_to(_channel(p))) + f"{p.name}={p.version}={p.build}"
        for p in lock.managed_by("conda")
    ]
    if wheels := lock.managed_by("pip"):
        lines = [
            "-e " * ("project" in wheel.details) + way if (way := way_to(wheel.url)) else _by_url(wheel)
            for wheel in wheels
        ]
        dependencies.append({"pip": lines})
    document = {"name": name, "channels": [*channels, "nodefaults"], "dependencies": dependencies}
    return _dump(document | ({"variables": lock.variables} if lock.variables else {}))


def conda_lock_yml(lock: Lock) -> str:
    """The format has no variables. They travel as custom metadata, which only envbisect reads."""
    metadata = {
        "content_hash": {lock.platform: hashlib.sha256(lock.id.encode()).hexdigest()},
        "channels": [{"url": url, "used_env_vars": []} for url in _channels(lock)],
        "platforms": [lock.platform],
        "sources": [],
    }
    variables = {VARIABLE_PREFIX + name: value for name, value in lock.variables.items()}
    packages = [_locked(package, lock.platform) for package in (*lock.managed_by("conda"), *lock.managed_by("pip"))]
    custom = {"custom_metadata": variables} if variables else {}
    return _dump({"version": 1, "metadata": metadata | custom, "package": packages})


def path_of(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file:") else None


def _locked(package: Package, platform: str) -> dict[str, Any]:
    limits = defaultdict(list)
    for text in package.depends:
        name = Requirement(text).name if package.manager == "pip" else spec_name(text)
        limits[name].append(text[len(name) :].strip())
    hashes = {"md5": package.details.get("md5"), "sha256": package.sha256}
    return {
        "name": package.name,
        "version": package.version,
        "manager": package.manager,
        "platform": platform,
        # One entry a name: of several limits, the one that also names a build says most.
        "dependencies": {name: max(found, key=lambda text: (" " in text, len(text))) for name, found in limits.items()},
        "url": package.url,
        "hash": {kind: value for kind, value in hashes.items() if value},
        "category": "main",
        "optional": False,
    }


def _by_url(wheel: Package) -> str:
    if "project" in wheel.details:
        return f"-e {wheel.url}"
    if wheel.url.startswith("./"):
        return wheel.url
    return f"{wheel.name} @ {wheel.url}" + (f"#sha256={wheel.sha256}" if wheel.sha256 else "")


def _channel(package: Package) -> str:
    return str(package.details["channel"]).rstrip("/")


def _channels(lock: Lock) -> list[str]:
    return list(dict.fromkeys(map(_channel, lock.managed_by("conda"))))


def _dump(document: dict[str, Any]) -> str:
    return yaml.safe_dump(masked(document), sort_keys=False, width=10**6)
