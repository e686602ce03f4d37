"""envbisect's own earlier releases."""

import subprocess

import pytest

from tests.support.paths import ROOT

RELEASES = ("0393c60", "0b8cf64")


def code_of_release(commit, tmp_path_factory):
    """Out of the history."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {commit}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=(folder := tmp_path_factory.mktemp("release")), check=True)
    return folder
