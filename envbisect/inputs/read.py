"""Tells the formats apart by content."""

from pathlib import Path

from envbisect.inputs.conda_lock import read_conda_lock
from envbisect.inputs.environment_yml import read_environment_yml
from envbisect.inputs.spec import EnvironmentSpec
from envbisect.inputs.yaml_nodes import YamlFile


def read_input(path: Path, platform: str) -> EnvironmentSpec:
    """Of a file for several platforms, the part for `platform`."""
    file = YamlFile(path)
    return (
        read_conda_lock(file, platform)
        if {"metadata", "package"} <= file.sections.keys()
        else read_environment_yml(file)
    )
