"""Makes a wheel of a captured distribution, so that any installer takes it."""

import base64
import csv
import hashlib
import io
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbisect.model.lock import Package, digest
from envbisect.probe.inventory import CACHED, SITE, is_script
from envbisect.store.cache import Cache
from envbisect.store.captured import files_of

_THE_INSTALLERS = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")


def installable(package: Package, cache: Cache) -> Package:
    """A captured one, with the URL of a wheel if one can be made of it."""
    tags = package.details.get("tags")
    return replace(package, url=wheel_of(package.details, tags, cache).as_uri()) if tags else package


def wheel_of(details: Mapping[str, Any], tags: Sequence[str], cache: Cache) -> Path:
    """`tags` are those of its WHEEL file."""

    def fill(folder: Path) -> None:
        files = {place: file for place, file, _ in files_of(details, cache) if CACHED not in place}
        metadata = min((place for place in files if place.endswith(".dist-info/WHEEL")), key=len).split("/")[1]
        stem, rows = metadata.removesuffix(".dist-info"), []
        name, _, version = stem.rpartition("-")
        tag = "-".join(".".join(dict.fromkeys(parts)) for parts in zip(*(tag.split("-") for tag in tags), strict=False))
        with zipfile.ZipFile(folder / f"{name.replace('-', '_')}-{version}-{tag}.whl", "w") as wheel:
            for place, file in files.items():
                if place not in (f"{SITE}/{metadata}/{own}" for own in _THE_INSTALLERS):
                    rows.append(_add(wheel, _member(place, stem), file))
            csv.writer(record := io.StringIO()).writerows([*rows, (f"{metadata}/RECORD", "", "")])
            wheel.writestr(zipfile.ZipInfo(f"{metadata}/RECORD"), record.getvalue())

    return next(cache.entry("captured", digest(details["captured"], "wheel"), fill).glob("*.whl"))


def _member(place: str, stem: str) -> str:
    top, _, rest = place.partition("/")
    return rest if top == SITE else f"{stem}.data/scripts/{rest}" if top == "bin" else f"{stem}.data/data/{place}"


def _add(wheel: zipfile.ZipFile, name: str, file: str) -> tuple[str, str, int]:
    member = zipfile.ZipInfo(name)  # with no date, so that the same files make the same wheel
    member.external_attr = Path(file).stat().st_mode << 16
    with open(file, "rb") as original, wheel.open(member, "w", force_zip64=True) as target:
        is_relocated = ".data/scripts/" in name and is_script(file)
        source = io.BytesIO(b"#!python\n" + original.read().partition(b"\n")[2]) if is_relocated else original
        shutil.copyfileobj(source, target)
        size = source.tell()
        source.seek(0)
        content = hashlib.file_digest(source, "sha256").digest()
    return name, "sha256=" + base64.urlsafe_b64encode(content).decode().rstrip("="), size
