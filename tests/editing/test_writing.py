"""The real files get the whole fix, or none of it."""

import os
import signal
import subprocess
import sys

import pytest

from envbisect.editing import writing
from envbisect.editing.draft import Draft, Edited
from envbisect.editing.patches import patch_of
from envbisect.errors import RunError
from tests.support.desk import wait_until, write_tree
from tests.support.fixes import snapshot
from tests.support.world import lock

BEFORE = {"a": b"old", "b": b"old"}
DRAFTED = """
import os, resource, sys
from pathlib import Path
from envbisect.editing import writing
from envbisect.editing.draft import Draft, Edited
files = [Edited(Path(sys.argv[1], "a"), b"old", b"new"), Edited(Path(sys.argv[1], "b"), b"old", b"new" * 1000)]
{}
writing.write(Draft([], files, object()))
"""


@pytest.fixture
def draft(tmp_path):
    write_tree(tmp_path, {"a": "old", "b": "old"})
    files = [Edited(tmp_path / name, before, b"new") for name, before in (("a", b"old"), ("c", None), ("b", b"old"))]
    return Draft([], files, lock())


def in_a_process(folder, first):
    return subprocess.run([sys.executable, "-c", DRAFTED.format(first), folder], capture_output=True, text=True)


def test_the_patch_gives_the_same_files(tmp_path, draft):
    subprocess.run(["git", "apply"], input=patch_of(draft.files), text=True, cwd=tmp_path, check=True)
    assert snapshot(tmp_path) == dict.fromkeys("abc", b"new")


def test_a_file_that_has_changed_since_stops_all(tmp_path, draft):
    (tmp_path / "b").write_text("mine")
    with pytest.raises(RunError, match="b has changed since it was read"):
        writing.write(draft)
    assert snapshot(tmp_path) == {"a": b"old", "b": b"mine"}


def test_no_room_for_the_second_file_leaves_the_first(tmp_path, draft):
    done = in_a_process(tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))")
    assert "your files are as they were" in done.stderr
    assert snapshot(tmp_path) == BEFORE


def test_a_file_that_cannot_be_replaced_takes_the_others_back(tmp_path, draft, monkeypatch):
    def lose_the_last(arguments, swap=writing._swap):
        os.unlink(arguments[-2])
        swap(arguments)

    monkeypatch.setattr(writing, "_swap", lose_the_last)
    with pytest.raises(RunError, match="your files are as they were"):
        writing.write(draft)
    assert snapshot(tmp_path) == BEFORE


@pytest.mark.parametrize(
    ("moment", "left"),
    [("os.fsync", BEFORE), ("writing.subprocess.Popen.communicate", {"a": b"new", "b": b"new" * 1000})],
)
def test_a_kill_leaves_all_or_nothing(tmp_path, draft, moment, left):
    assert in_a_process(tmp_path, f"{moment} = lambda *_: os.kill(os.getpid(), 9)").returncode == -signal.SIGKILL
    wait_until(lambda: len(os.listdir(tmp_path)) == 2)
    assert snapshot(tmp_path) == left
