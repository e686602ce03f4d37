"""Conversions between our packages and rattler's records and match specs."""

import json
from functools import lru_cache

from rattler import BuildString, MatchSpec, PackageRecord, RepoDataRecord
from rattler.exceptions import InvalidMatchSpecError, InvalidVersionError

from envbisect.model.lock import Package

_DETAILS = ("build_number", "channel", "fn", "md5", "noarch", "python_site_packages_path", "subdir")


def from_record(record: RepoDataRecord) -> Package:
    data = json.loads(record.to_json())
    return Package(
        "conda",
        record.name.normalized,
        data["version"],
        data["build"],
        url=data["url"],
        sha256=data.get("sha256") or "",
        size=data.get("size") or 0,
        depends=tuple(data.get("depends", ())),
        constrains=tuple(data.get("constrains", ())),
        details={name: data[name] for name in _DETAILS if data.get(name) is not None},
    )


def to_record(package: Package) -> RepoDataRecord:
    details = package.details
    record = PackageRecord(
        package.name,
        package.version,
        BuildString.new_unchecked(package.build),
        details["build_number"],
        details["subdir"],
        noarch=details.get("noarch"),
        depends=list(package.depends),
        constrains=list(package.constrains),
        sha256=bytes.fromhex(package.sha256) or None,
        md5=bytes.fromhex(details.get("md5", "")) or None,
        size=package.size or None,
        python_site_packages_path=details.get("python_site_packages_path"),
    )
    return RepoDataRecord(record, details["fn"], package.url, details["channel"])


def exact_spec(package: Package) -> str:
    return f"{package.name} =={package.version} {package.build}"


@lru_cache(maxsize=2**16)
def _parse(spec: str) -> MatchSpec | None:
    try:
        return MatchSpec(spec, strict=False)
    except InvalidMatchSpecError:
        return None


@lru_cache(maxsize=2**16)
def spec_name(spec: str) -> str:
    parsed = _parse(spec)
    return (parsed.name.normalized or "") if parsed else ""


@lru_cache(maxsize=2**16)
def spec_allows(spec: str, version: str, build: str | None) -> bool:
    """Whether a match spec accepts a version and build. With no build, only the version is checked."""
    parsed, name = _parse(spec), spec_name(spec)
    if parsed is None:
        return True
    if build is None:
        return spec_allows(f"{name} {parsed.version or '*'}", version, "0")
    try:
        return parsed.matches(_bare_record(name, version, build))
    except InvalidVersionError:
        return False


@lru_cache(maxsize=2**16)
def _bare_record(name: str, version: str, build: str) -> PackageRecord:
    return PackageRecord(name, version, BuildString.new_unchecked(build), 0, "noarch")
