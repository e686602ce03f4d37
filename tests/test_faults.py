"""Each fault ends in the right answer or in a clear error, and the same command then goes on."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from envbisect.measure import procfs
from tests.support.channel import add_wheel
from tests.support.desk import wait_until, write_tree
from tests.support.pairs import engines
from tests.support.projects import BUILT
from tests.support.workloads import ENGINE, HOLD

pytestmark = pytest.mark.slow


def boundary(run):
    assert run.code == 0, run.err
    return [(p["name"], p["last_fast"], p["first_slow"]) for c in run.json["culprits"] for p in c["packages"]]


METADATA = "Metadata-Version: 2.2\nName: slow\nVersion: 1.0\n"
RIGHT = [("engine", "1.2", "1.3")]


def processes_in(folder):
    """Of those that are alive, the ones that work there."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [int(entry.name)] * (os.readlink(entry / "cwd") == str(folder))
    return found


def whole_lines(desk):
    return [
        line
        for file in sorted(desk.folder.glob("envbisect-out/journals/*"))
        for line in file.read_bytes().split(b"\n")[:-1]
    ]


@pytest.mark.parametrize(
    "seeds",
    [range(1), *(pytest.param(range(n, n + 25), marks=pytest.mark.exhaustive) for n in (1, 26, 51, 76))],
    ids=str,
)
def test_a_run_that_is_killed_at_any_moment_resumes(desk, monkeypatch, seeds):
    """Each starts with an empty cache, so that the kill may also hit a download, a build or the explanation."""
    arguments = engines(desk)
    monkeypatch.setenv("ENVBISECT_CACHE", str(desk.folder / "cache"))
    started = time.monotonic()
    assert boundary(desk.run(*arguments, explain=True)) == RIGHT
    whole = time.monotonic() - started
    for seed in seeds:
        rng = random.Random(seed)
        while True:
            for folder in ("cache", "envbisect-out"):
                shutil.rmtree(desk.folder / folder, ignore_errors=True)
            process = desk.start(*arguments, explain=True)
            time.sleep(whole * rng.random())
            process.kill()
            process.communicate()
            if process.returncode < 0:
                break
        kept = whole_lines(desk)
        run = desk.run(*arguments, explain=True)
        assert boundary(run) == RIGHT and run.json["explanation"]["fixed"]["outcome"] == "restores", seed
        assert whole_lines(desk)[: len(kept)] == kept and not run.json["broken"], seed
        assert ("Resuming" in run.err) == (len(kept) > 1 and b"finished" not in kept[-1]), seed
        assert processes_in(desk.folder) == [], seed


DAEMON = "import subprocess\nsubprocess.run('setsid nohup sleep 600 >/dev/null 2>&1 &', shell=True)\n"


def test_a_daemon_that_the_benchmark_forks_ends_with_it(desk):
    assert boundary(desk.run(*engines(desk, DAEMON + ENGINE))) == RIGHT
    assert processes_in(desk.folder) == []


def test_nothing_outlives_kill_9(desk):
    process = desk.start(
        *engines(desk)[:2], "--writable=.", "--command", "setsid nohup sleep 600 & touch started; sleep 600"
    )
    wait_until((desk.folder / "started").exists)
    assert len(processes_in(desk.folder)) >= 3
    process.kill()
    process.communicate()
    wait_until(lambda: not processes_in(desk.folder))


def test_a_build_ends_with_envbisect(desk, monkeypatch):
    """Also one that a thread is waiting for."""
    monkeypatch.setenv("ENVBISECT_CACHE", str(desk.folder / "cache"))
    backend = f"import os, time\nprint(os.getpid(), file=open({str(desk.folder / 'building')!r}, 'w'), flush=True)\n"
    files = {"pyproject.toml": BUILT, "backend.py": backend + "time.sleep(600)", "PKG-INFO": METADATA}
    write_tree(desk.folder / "slow-1.0", files)
    desk.wheels = Path(shutil.make_archive(desk.folder / "sources/slow-1.0", "gztar", desk.folder, "slow-1.0")).parent
    for ending in (signal.SIGTERM, signal.SIGKILL):
        (building := desk.folder / "building").write_text("")
        process = desk.start("cache", "add", desk.env("env.yml", pip=["slow==1.0"]))
        wait_until(building.read_text)
        process.send_signal(ending)
        process.communicate(timeout=30)
        wait_until(lambda: not procfs.peak_memory([int(building.read_text())]))


def test_a_flood_of_output_takes_no_disk(desk):
    source = """
    import os
    def step(_):
        for _ in range(300):
            os.write(1, b"x" * 2**20)
        time.sleep(0.5)
        raise SystemExit(f"{os.fstat(1).st_blocks // 2048} MB on disk")
    """
    run = desk.run(*engines(desk, source))
    assert run.code == 1 and int(run.err.split("SystemExit: ")[1].split()[0]) < 20


def test_a_benchmark_that_is_killed_for_memory(desk):
    killed = ENGINE + "\nimport os\nif engine.VERSION == {!r}: os.kill(os.getpid(), 9)"
    run = desk.run(*engines(desk, killed.format("2.0")))
    assert run.code == 1 and "perhaps for lack of memory" in run.err
    run = desk.run(*engines(desk, killed.format("1.2")))
    assert boundary(run) == [("engine", "1.1", "1.3")] and run.json["culprits"][0]["packages"][0]["untested"] == ["1.2"]


def test_two_runs_share_an_empty_cache(desk, monkeypatch):
    monkeypatch.setenv("ENVBISECT_CACHE", str(desk.folder / "cache"))
    arguments = engines(desk)
    for process in [desk.start(*arguments, "--out", out, "--json", "-") for out in ("one", "two")]:
        out, err = process.communicate()
        assert process.returncode == 0 and json.loads(out)["culprits"][0]["packages"][0]["first_slow"] == "1.3", err


@pytest.mark.parametrize("fault", ["dropped", "swapped"])
def test_a_spoiled_download_is_never_used(desk, server, channel, fault):
    other = next(channel.root.glob("noarch/engine-1.1-*")).read_bytes()
    server.spoil = (lambda content: content[: len(content) // 2]) if fault == "dropped" else (lambda content: other)
    run = desk.run(*engines(desk))
    assert run.code == 1 and "could not be installed" in run.err and "same command again" in run.err
    server.spoil = None
    assert boundary(desk.run(*engines(desk))) == RIGHT


def test_a_wheel_with_another_hash_is_refused(desk):
    desk.wheels = desk.folder / "wheels"
    desk.wheels.mkdir()
    add_wheel(desk.wheels, "tampered", "1.0", "COST = 1")
    assert (
        desk.run("export", desk.env("env.yml", pip=["tampered"]), "--format", "conda-lock", "--to", "lock.yml").code
        == 0
    )
    add_wheel(desk.wheels, "tampered", "1.0", "COST = 2")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENVBISECT_CACHE", str(desk.folder / "cache"))
        run = desk.run("profile", "lock.yml", "--command", "true")
    assert run.code in (1, 2) and "hash" in run.err.lower(), run.err


FULL_DISK = """
mount -t tmpfs -o size=$1 none disk && shift || exit 99
"$@" 2>first.err; echo $? >first.code
mount -o remount,size=200m disk && "$@"
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="mounts a small disk, in a namespace of its own")
@pytest.mark.parametrize("size", ["16k", "300k", "500k"])
def test_a_full_disk(desk, monkeypatch, size):
    (desk.folder / "disk").mkdir()
    monkeypatch.setenv("ENVBISECT_CACHE", str(desk.folder / "disk" / "cache"))
    command = [sys.executable, "-m", "envbisect", *engines(desk), "--out", "disk/out", "--no-explain", "--json", "-"]
    done = subprocess.run(
        ["unshare", "--mount", "bash", "-c", FULL_DISK, "-", size, *command],
        cwd=desk.folder,
        capture_output=True,
        text=True,
    )
    if not (desk.folder / "first.code").exists():
        pytest.skip(f"cannot mount here: {done.stderr}")
    first = (desk.folder / "first.err").read_text()
    assert (desk.folder / "first.code").read_text().strip() == "1" and "Traceback" not in first, first
    assert "No space left" in first or "disk is full" in first, first
    found = json.loads(done.stdout)
    assert found["culprits"][0]["packages"][0]["last_fast"] == "1.2" and not found["broken"]


def test_samples_of_other_code_or_other_hardware_are_not_reused(desk):
    (desk.folder / "model").mkdir()
    desk.write("model/__init__.py", "")
    arguments = [*engines(desk, f"import model\n{HOLD.replace('> 3', '> 1')}{ENGINE}"), "--writable=."]

    def interrupted():
        desk.write("hold", "")
        (desk.folder / "held").unlink(missing_ok=True)
        process = desk.start(*arguments, "--fresh")
        wait_until((desk.folder / "held").exists)
        desk.write("model/__init__.py", "EDITED = 1")
        (desk.folder / "hold").unlink()
        return process.communicate()[1]

    assert "The benchmark was edited during the run" in interrupted()
    assert "Resuming" not in desk.run(*arguments).err
    for journal in desk.folder.glob("envbisect-out/journals/*"):
        journal.write_text(
            journal.read_text().replace('{"finished": true}\n', "").replace('"processor": "', '"processor": "old ')
        )
    assert "Resuming" not in desk.run(*arguments).err
