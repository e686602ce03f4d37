"""A user's folders on each kind of machine, and the checks that a run leaves them alone."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time

from tests.support import confined, file_changes
from tests.support.desk import Desk, wait_until
from tests.support.pairs import engines

IS_ROOT = os.geteuid() == 0
# What each machine denies, and the protection that it then gives.
MACHINES = {
    "": "an overlay",
    "user": "an overlay, in a user namespace",
    "namespaces": "a private copy",
    "user,namespaces": "a private copy",
    "user,namespaces,landlock": "a private copy",
}
SEEDS = 30


class Site(Desk):
    """A user's folders on one kind of machine."""

    def __init__(self, top, channel, denied):
        super().__init__(top / "work", channel, None, None)
        self.top, self.home, self.tmp, self.denied = top, top / "home", top / "tmp", denied
        self.before = [sys.executable, confined.__file__, denied]
        for folder in (self.folder, self.home, self.tmp):
            folder.mkdir()

    def hand_over(self, group=confined.USER):
        if "user" in self.denied:
            subprocess.run(["chown", "-R", f"{confined.USER}:{group}", self.top], check=True)

    def start(self, *arguments, **more):
        if self.top.stat().st_uid == 0:
            self.hand_over()
        return super().start(*arguments, **more)

    def files(self):
        """Byte for byte, with their modes and times."""
        paths = [path for top in (self.folder, self.home, self.tmp) for path in top.rglob("*")]
        own = [path for path in paths if "envbisect-out" not in path.parts and path.name != "answer.json"]
        return {path: (path.lstat().st_mode, path.lstat().st_mtime_ns, _content(path)) for path in own}


def _content(path):
    return os.readlink(path) if path.is_symlink() else path.is_file() and hash(path.read_bytes())


def plant(site, *seeds):
    """And what the same changes give on plain files."""
    expected = {}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as top:
            file_changes.plant(work := f"{top}/work", home := f"{top}/home")
            expected["at first"] = file_changes.state(work, home)
            file_changes.change(seed, work, home)
            expected[seed] = file_changes.state(work, home)
    file_changes.plant(site.folder, site.home)
    shutil.copy(file_changes.__file__, site.folder)
    site.write("expected.json", json.dumps(expected))


# The seed is the number of its block. It has to meet the files as they were, and to leave them as a plain run would.
CHANGES = """
import json, os, time, engine, file_changes
tops, seed = (os.getcwd(), os.path.expanduser("~")), int(os.environ["PYTHONHASHSEED"]) + {offset}
expected = json.load(open("expected.json"))
assert file_changes.state(*tops) == expected["at first"], "it met another's writes"
file_changes.change(seed, *tops)
def step(_):
    assert file_changes.state(*tops) == expected[str(seed)], f"seed {{seed}} left other files"
step(None)
"""


def offset_of(site):
    return 100 * list(MACHINES).index(site.denied)


def assert_each_process_had_its_own_files(site, *options):
    plant(site, *range(offset := offset_of(site), offset + SEEDS))
    old, new, *bench = engines(
        site, CHANGES.format(offset=offset) + "check = step\ndef step(_): check(_); spend(engine.COST)"
    )
    site.write("job.py", CHANGES.format(offset=offset))
    site.hand_over()
    before = site.files()
    alone = site.run(old, new, "--command", "python job.py", "--find", "failure", *options)
    assert alone.code == 3 and alone.json["cost"]["processes"] >= 20 and not alone.json["broken"], alone.out + alone.err
    in_turns = site.run(old, new, *bench, "--no-narrow", "--watch=1", *options)
    assert in_turns.named == [["engine"]] and "fail" not in in_turns.err, in_turns.out + in_turns.err
    assert site.files() == before
    return in_turns


RESTLESS = """
import os, subprocess, sys, time, file_changes
for seed in range({seed}, 10**6):
    for tops in ((os.getcwd(), os.path.expanduser("~")), {real!r}):
        try:
            file_changes.change(seed, *tops, 5, despite=(OSError, subprocess.CalledProcessError))
        except (IndexError, OSError):  # nothing is left, or the other has just removed it
            pass
    open("{signal}/busy", "w")
"""


def assert_kill_9_leaves_the_files(site, *options):
    """This workload also goes for their real paths, which a private copy refuses."""
    plant(site)
    (signal := site.top / "signal").mkdir()
    old, new, *_ = engines(site)
    rng = random.Random(offset_of(site))
    for seed in range(3):
        source = RESTLESS.format(seed=seed * 1000, real=(str(site.folder), str(site.home)), signal=signal)
        job = site.write("job.py", source)
        site.hand_over()
        before = site.files()
        process = site.start(old, new, "--command", f"python {job} & python {job}", "--writable", signal, *options)
        wait_until(lambda: (signal / "busy").exists() or process.poll() is not None)  # noqa: B023
        assert process.poll() is None, process.communicate()[1]
        time.sleep(rng.random())
        process.kill()
        process.communicate()
        wait_until(lambda: not list(site.tmp.iterdir()))
        assert site.files() == before
        (signal / "busy").unlink(missing_ok=True)  # in a container it lies within /tmp, which the workload changes
