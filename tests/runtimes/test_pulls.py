"""Pulls through Apptainer, which a script stands in for: no registry can be reached."""

import os

import pytest

from envbisect.progress import Progress
from envbisect.runtimes.apptainer import local_image
from envbisect.store.cache import Cache


@pytest.mark.parametrize(
    ("name", "pull", "offline", "got"),
    [
        ("site:latest", True, False, "second"),
        ("site:latest", False, False, "first"),
        ("site:latest", True, True, "first"),
        ("site@sha256:0123", True, False, "first"),
    ],
)
def test_only_a_tag_that_may_have_moved_is_pulled_again(tmp_path, monkeypatch, name, pull, offline, got):
    (program := tmp_path / "apptainer").write_text('#!/bin/bash\nprintf %s "$PUSHED" >"${@: -2:1}"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PUSHED", "first")
    local_image(f"docker://{name}", Cache(tmp_path), Progress())
    monkeypatch.setenv("PUSHED", "second")
    assert local_image(f"docker://{name}", Cache(tmp_path, offline), Progress(), pull).read_text() == got
