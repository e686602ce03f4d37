"""The folders and archives of this machine that an input names, and what it says of them."""

import os
from collections.abc import Iterator
from pathlib import Path

from envbisect.inputs.manifests import version_of
from envbisect.inputs.pins import local_path, requirement
from envbisect.inputs.spec import EnvironmentSpec, OnDisk
from envbisect.inputs.text import Text


def on_disk(spec: EnvironmentSpec, text: Text) -> tuple[OnDisk, ...]:
    """What its reader has found in a lock goes before what the project in a folder says."""
    projects = (OnDisk(project.folder, version_of(text, project.folder)) for project in spec.projects)
    named = (*projects, *_archives(spec), *(own for own in spec.on_disk if own.release))
    return tuple({own.path: own for own in named}.values())


def _archives(spec: EnvironmentSpec) -> Iterator[OnDisk]:
    hashes = {parsed.url if (parsed := requirement(line)) else line: "" for line in spec.pip}
    hashes |= {file.url: file.sha256 for file in spec.locked if file.manager == "pip"}
    for location, sha256 in hashes.items():
        if location and (path := local_path(location.partition("#")[0], spec.folder)):
            yield OnDisk(Path(os.path.abspath(path)), sha256)
