"""A lock in other tools' formats. Credentials in URLs are masked."""

import hashlib
from collections import defaultdict
from typing import Any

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


def environment_yml(lock: Lock, name: str) -> str:
    """With several channels, each package names its own, so that priority cannot swap in a namesake."""
    channels = _channels(lock)
    dependencies: list[Any] = [
        f"{_channel(p)}::" * (len(channels) > 1) + f"{p.name}={p.version}={p.build}" for p in lock.managed_by("conda")
    ]
    if wheels := lock.managed_by("pip"):
        dependencies.append({"pip": list(map(_by_url, wheels))})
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
    return f"{wheel.name} @ {wheel.url}" + (f"#sha256={wheel.sha256}" if wheel.sha256 else "")


def _channel(package: Package) -> str:
    return str(package.details["channel"]).rstrip("/")


def _channels(lock: Lock) -> list[str]:
    return list(dict.fromkeys(map(_channel, lock.managed_by("conda"))))


def _dump(document: dict[str, Any]) -> str:
    return yaml.safe_dump(masked(document), sort_keys=False, width=10**6)
