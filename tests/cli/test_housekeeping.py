"""The cache command, doctor, the Python API, the shell, and the installed wheel."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from uv import find_uv_bin

from envbisect import __version__, api
from envbisect.store import pruning
from envbisect.store.cache import Cache
from tests.support.pairs import engines
from tests.support.paths import ROOT


@pytest.fixture
def own_cache(desk, monkeypatch):
    monkeypatch.setenv("ENVBISECT_CACHE", str(desk.folder / "cache"))
    return Cache(desk.folder / "cache")


@pytest.mark.slow
def test_prune_removes_what_was_used_longest_ago_and_nothing_else(desk, own_cache):
    desk.run("cache", "add", desk.env("stale.yml", "engine=1.1"))
    for path in own_cache.root.glob("*/*"):
        os.utime(path, (0, 0))
    desk.run("cache", "add", desk.env("used.yml", "engine=1.0"))
    mine = [own_cache.folder(section, "mine") for section in ("images", "pkgs", "tools", "trash", "uv")]
    mine.append(own_cache.folder("envs", "envbisect-dev"))
    (own_cache.root / "uv" / "CACHEDIR.TAG").touch()
    before = desk.run("cache").json
    du = subprocess.run(
        ["du", "-scB1", *(own_cache.root / section for section in before["sections"])], capture_output=True, text=True
    )
    assert before["bytes"] == pytest.approx(int(du.stdout.splitlines()[-1].split()[0]), rel=0.2)
    with own_cache.in_use():
        assert "Another envbisect" in desk.run("cache", "prune").err
    assert desk.run("cache", "prune").code == 0 and len(list(own_cache.root.glob("envs/*/bin"))) == 1
    kept = {path.name.rpartition("-")[0] for path in own_cache.root.glob("pkgs/*-*/")}
    assert "engine-1.0" in kept and "engine-1.1" not in kept and len(kept) == 2
    assert desk.run("profile", "used.yml", "--command", "python -c 'import engine'", "--offline").code == 0
    desk.run("cache", "prune", "--to", "0")
    assert desk.run("cache").json["bytes"] == 0 and all(folder.exists() for folder in mine)


def test_what_offline_runs_use_is_not_pruned_as_stale(desk, own_cache):
    offline = ["profile", desk.env("used.yml", "engine=1.0"), "--command", "python -c 'import engine'", "--offline"]
    desk.run("cache", "add", "used.yml")
    for path in own_cache.root.glob("*/*"):
        os.utime(path, (0, 0))
    assert [desk.run(*command).code for command in (offline, ["cache", "prune"], offline)] == [0, 0, 0]


@pytest.mark.slow
def test_hybrids_are_removed_by_the_last_run_to_end_and_come_back_offline(desk, own_cache):
    with own_cache.in_use():
        assert desk.run(*engines(desk)).code == 0
    assert len(list(own_cache.root.glob("envs/*/bin"))) > 2
    for more in ([], ["--offline"]):
        run = desk.run(*engines(desk), *more)
        assert run.json["culprits"][0]["packages"][0]["first_slow"] == "1.3"
        assert len(list(own_cache.root.glob("envs/*/bin"))) == 2
    assert desk.run("export", "first-slow").code == 0


@pytest.mark.slow
def test_the_verdict_and_its_reports_come_before_the_explanation(desk):
    process = desk.start(*engines(desk), explain=True)
    next(line for line in process.stdout if line.startswith("Cause   engine"))
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130 and "because of engine" in (desk.folder / "envbisect-out/report.md").read_text()
    run = desk.run(*engines(desk), explain=True)
    assert "Resuming" in run.err and run.out.count("Cause   engine") == 1 and "Fix     In new.yml" in run.out


@pytest.mark.slow
def test_a_cap_holds_after_each_run(desk, own_cache):
    assert desk.run("cache", "cap", "lots").code == 2 and desk.run("cache", "cap", "300K").code == 0
    for _ in range(2):
        assert desk.run(*engines(desk)).named == [["engine"]]
        assert 0 < desk.run("cache").json["bytes"] <= 300_000
    desk.run("cache", "cap", "none")
    assert desk.run("cache").json["cap"] is None


def test_a_new_cache_has_a_cap_and_one_that_outgrew_it_before_stays_whole(desk, own_cache, monkeypatch):
    assert desk.run("cache").json["cap"] == 50 * 10**9
    (own_cache.folder("answers") / f"{'0' * 16}.json").write_text("kept")
    monkeypatch.setattr(pruning, "DEFAULT_CAP", 1)
    assert pruning.spare_if_large(own_cache) and pruning.cap(own_cache) is None


def test_only_what_is_new_is_measured_until_the_cap_may_be_passed(own_cache, monkeypatch):
    walked, files = [], pruning._files
    monkeypatch.setattr(pruning, "_files", lambda path, *more: walked.append(path.name[0]) or files(path, *more))

    def after_adding(section, sign, size):
        folder = own_cache.entry(section, sign * 16, lambda _: None)
        (folder / str(size)).write_bytes(b"x" * size)
        walked.clear()
        pruning.keep_under(own_cache, 1_000_000)
        return set(walked)

    assert after_adding("wheels", "a", 400_000) == {"a"}
    assert after_adding("clones", "b", 100_000) == {"b"}
    assert after_adding("wheels", "c", 100_000) == {"c"}
    assert after_adding("clones", "b", 500_000) == {"a", "b", "c"}
    assert not own_cache.has("wheels", "a" * 16) and own_cache.has("wheels", "c" * 16)


def test_files_that_are_shared_count_once_towards_the_cap(own_cache):
    wheel = own_cache.entry("wheels", "a" * 16, lambda folder: (folder / "file").write_bytes(b"x" * 600_000))
    for folder in (own_cache.folder("envs", "b" * 16), own_cache.folder("uv", "envbisect-uv", "archive-v0")):
        (folder / "file").hardlink_to(wheel / "file")
    pruning.keep_under(own_cache, 1_000_000, pytest.fail)
    assert own_cache.has("wheels", "a" * 16)


def test_the_next_run_empties_the_trash_that_one_has_left(own_cache):
    (own_cache.folder("envs", "a" * 16) / ".hybrid").touch()
    pruning.remove_hybrids(own_cache)
    assert len(pruning.trash_of(own_cache)) == 1 and not list(own_cache.folder("envs").iterdir())
    with pruning.emptying_the_trash(own_cache) as wait:
        wait(60)
    assert not pruning.trash_of(own_cache)


@pytest.mark.slow
def test_doctor(desk, monkeypatch):
    run = desk.run("doctor", "--offline")
    items = {item["name"]: item for item in run.json["items"]}
    assert run.code == 0 and items["docker"]["state"] == "absent" and "--threshold" in items["noise"]["detail"]
    assert "GB free" in items["cache"]["detail"]


@pytest.mark.slow
def test_the_api_also_works_in_an_event_loop(desk, monkeypatch):
    monkeypatch.chdir(desk.folder)
    old, new, _, bench = engines(desk, "import engine\ndef setup(on=False): assert on\ndef step(_): spend(engine.COST)")
    lines = []

    async def as_in_a_notebook():
        return api.bisect(old, desk.folder / new, bench=bench, params={"on": True}, progress=lines.append)

    found = asyncio.run(as_in_a_notebook())
    (package,) = found.culprits[0].packages
    assert (found.verdict, found.slowdown.ratio, package.name, package.first_slow) == ("culprit", 3, "engine", "1.3")
    assert any("Confirming" in line for line in lines)
    assert api.Change("engine", "conda", "1.0", "2.0", "h0000000_0", "h0000000_0") in api.diff(old, new).changes
    checked = api.check(new, old, bench=bench, params={"on": True})
    assert (checked.verdict, checked.benchmarks[0].ratio.ratio) == ("fail", 3)
    with pytest.raises(api.BadInput, match=r"absent\.yml"):
        api.diff(old, "absent.yml")
    with pytest.raises(api.RunError, match="AssertionError"):
        api.bisect(old, new, bench=bench)


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("envbisect pro", "plain,profile"),
        ("envbisect ./", "file,./"),
        ("envbisect a b --bench un", "plain,unet3d"),
        ("envbisect a b --thr", "plain,--threshold"),
    ],
)
def test_completion(words, offered):
    variables = {"_ENVBISECT_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    done = subprocess.run(
        [sys.executable, "-m", "envbisect"], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.stdout.split() == [offered]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "envbisect", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {"rattler", "numpy", "rich", "yaml", "networkx", "jinja2", "docker"}


def on_a_terminal(desk, *arguments, **variables):
    ours, theirs = pty.openpty()
    command, env = [sys.executable, "-m", "envbisect", *arguments], os.environ | {"TERM": "xterm", **variables}
    process = subprocess.Popen(command, cwd=desk.folder, env=env, stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while data := terminal.read(4096):
            shown += data
    assert process.wait() == 0
    return shown.decode()


@pytest.mark.slow
def test_progress_that_goes_on_does_not_wipe_the_answer(desk):
    shown = on_a_terminal(desk, *engines(desk))
    after = shown[shown.index("in place of 1.2") :]
    assert "\x1b[1A" not in after[: after.index(" spent")], "the cursor went up before there was anything to wipe"


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_it_declines(desk, no_color):
    assert ("\x1b[32m" in on_a_terminal(desk, "diff", *engines(desk)[:2], NO_COLOR=no_color)) == (not no_color)
    assert "\x1b" not in desk.run("diff", "old.yml", "new.yml").err


@pytest.mark.network
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.exhaustive)])
def test_installed_elsewhere_it_bisects_and_reports(desk, source):
    def run(*command):
        done = subprocess.run(command, cwd=desk.folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(find_uv_bin(), "build", "--wheel", "--python", sys.executable, "--out-dir", "dist", ROOT)
    what = next(desk.folder.glob("dist/*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(find_uv_bin(), "pip", "install", "--compile-bytecode", "--python", "venv/bin/python", what)
    assert __version__ in run("venv/bin/envbisect", "--version")
    found = json.loads(run("venv/bin/envbisect", *engines(desk), "--json", "-"))
    assert found["culprits"][0]["packages"][0]["name"] == "engine" and found["explanation"]["bundle"]
    assert "because of engine" in (desk.folder / "envbisect-out" / "report.html").read_text()
    run("venv/bin/envbisect", "examples")
    assert "pytorch" in run("venv/bin/envbisect", "inspect", "envs/old.yml")
    assert list(desk.folder.glob("venv/lib/*/site-packages/envbisect/runtimes/Dockerfile.template"))
