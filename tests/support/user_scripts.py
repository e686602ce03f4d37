"""Scripts that advance the probe's clock. A test file that imports `clock` has it in all its tests."""

import textwrap
from contextlib import chdir

import pytest

from envbisect.measure.script import Script
from tests.support.measuring import measure
from tests.support.workloads import FAKE_CLOCK

# One line, so that a test's own begin at 2. The clock is a library, and none of the script's files.
HEAD = "import os, sys, time; sys.path.insert(0, os.environ['CLOCK_DIR']); from clock import spend"


@pytest.fixture(autouse=True)
def clock(tmp_path_factory, monkeypatch):
    (folder := tmp_path_factory.mktemp("site-packages")).joinpath("clock.py").write_text(FAKE_CLOCK)
    monkeypatch.setenv("CLOCK_DIR", str(folder))


def script(desk, source, name="post.py"):
    return desk.write(name, f"{HEAD}\n{textwrap.dedent(source).strip()}\n".replace("clock()", "time.perf_counter()"))


def timed(desk, text, *locks, loop="", **more):
    with chdir(desk.folder):
        return measure(desk, text if isinstance(text, Script) else Script.given(text, loop), *locks, **more)
