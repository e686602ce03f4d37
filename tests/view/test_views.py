"""Every process starts from the user's files as they are, and changes none."""

import json
import os
import shutil
import socket
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from envbisect import api
from envbisect.view.base import Places
from envbisect.view.choose import choose, status_of
from tests.support import confined
from tests.support.channel import add_wheel
from tests.support.desk import wait_until, write_tree
from tests.support.pairs import engines
from tests.support.projects import BACKEND, BUILT, venv
from tests.support.sites import (
    IS_ROOT,
    MACHINES,
    assert_each_process_had_its_own_files,
    assert_kill_9_leaves_the_files,
)
from tests.support.user_scripts import clock, script  # noqa: F401
from tests.support.workloads import ENGINE

slow = pytest.mark.slow


def on(*machines):
    """The first is among the quick tests."""
    return pytest.mark.parametrize(
        "site", [machines[0], *(pytest.param(m, marks=slow) for m in machines[1:])], indirect=True
    )


@on(*MACHINES)
def test_any_changes_are_a_processs_own(site):
    run = assert_each_process_had_its_own_files(site)
    assert f"Protection of your files: {MACHINES[site.denied]}" in run.err


@slow
@on("user")
def test_also_in_a_folder_of_another_group(site):
    """A user namespace cannot map that group, as on a cluster's project disk."""
    site.hand_over = partial(site.hand_over, confined.OTHER_GROUP)
    assert_each_process_had_its_own_files(site)


@slow
@on(*MACHINES)
def test_kill_9_at_any_moment_leaves_the_files_as_they_were(site):
    assert_kill_9_leaves_the_files(site)


# The faults of release 0.1.0.


@on("", "namespaces", "user")
def test_a_checkpoint_that_is_moved_or_overwritten_stays(site):
    write_tree(site.top, {"home/runs/latest/model": "trained", "work/best.ckpt": "epoch 2000"})
    source = """
import os
os.mkdir(os.path.expanduser("~/archive"))
os.rename(os.path.expanduser("~/runs/latest"), os.path.expanduser("~/archive/latest"))
open(os.path.join(os.path.dirname(os.path.abspath(__file__)), "best.ckpt"), "w").write("epoch 221")
"""
    arguments = engines(site, source + ENGINE)
    before = site.files()
    assert site.run(*arguments).named == [["engine"]] and site.files() == before


@on("namespaces", "")
@pytest.mark.slow
def test_data_that_is_staged_and_removed_stays(site):
    write_tree(site.folder, {"data/a.csv": "1", "outputs/old/log": "", **{f"data/more/{n}": "" for n in range(400)}})
    source = "import pathlib, shutil, engine\nshutil.rmtree('outputs')\n"
    source += "assert len(list(pathlib.Path().rglob('more/*'))) == 800\n"
    command = f"cp -r data staging && python {site.write('job.py', source + 'print(engine.COST)')} && rm staging/*.csv"
    arguments = engines(site)[:2]
    before = site.files()
    assert site.run(*arguments, "--command", command, "--metric", r"lower:([\d.]+)").named == [["engine"]]
    assert site.files() == before


@slow
@on("", "namespaces")
def test_a_package_that_patches_its_neighbour_reaches_no_virtualenv(site):
    patch = "import core\nopen(core.__file__, 'a').write('\\nCOST = 0.04')\nCOST = 0.04"
    wheels = [
        add_wheel(site.top, *each) for each in (("core", "1", "COST = 0.01"), ("a", "1", "COST = 0"), ("a", "2", patch))
    ]
    others = [add_wheel(site.top, "b", version) for version in "12"]
    ends = venv(site, "old", *wheels[:2], others[0]), venv(site, "new", wheels[0], wheels[2], others[1])
    bench = site.bench("import core, a, b\ndef step(_): spend(core.COST + a.COST)")
    before = site.files()
    run = site.run(*ends, "--bench", bench, "--offline")
    assert site.files() == before
    assert (run.code, "in its own environment" in run.err) == (1, True) if site.denied else run.named == [["a"]]


CACHED = """
import os, tempfile, engine
cache = os.path.join({folder}, {name!r})
if not os.path.exists(cache):
    spend(10 * engine.COST)
    open(cache, "w").write(str(engine.COST))
spend(0.01)
"""


@on("", "namespaces")
def test_a_cache_in_tmpdir_hides_no_difference(site):
    source = CACHED.format(folder="tempfile.gettempdir()", name="cache") + "print(open(cache).read())"
    (old, new, *_), job = engines(site), script(site, source)
    assert site.run(old, new, "--script", job, "--find", "difference").named == [["engine"]]
    assert not list(site.tmp.iterdir())


@slow
@on("", "namespaces")
def test_nor_does_one_under_a_fixed_name_hide_a_slowdown(site):
    """Not from a second run in one process either."""
    name = f"{site.top.name}-cache"
    (old, new, *_), job = engines(site), script(site, CACHED.format(folder="'/tmp'", name=name))
    run = site.run(old, new, "--script", job, "--watch=1")
    assert run.named == [["engine"]] and not Path("/tmp", name).exists(), run.out + run.err


@slow
@on("", "namespaces")
def test_a_file_that_is_appended_to_is_compared(site):
    site.write("results.txt", "earlier\n")
    command = "mkdir 7 && ln -s 7 latest && python -c 'import engine; print(engine.COST)' | tee 7/a >>results.txt"
    for name in ("results.txt", "latest/a"):
        run = site.run(*engines(site)[:2], "--command", command, "--find", "difference", "--compare", name)
        assert run.named == [["engine"]] and (site.folder / "results.txt").read_text() == "earlier\n", run.err


@on("", "namespaces")
def test_a_script_that_runs_only_once_is_bisected(site):
    (old, new, *_), job = (
        engines(site),
        script(site, "import os, engine\nos.mkdir('exported')\nassert engine.COST < 0.02"),
    )
    assert site.run(old, new, "--script", job, "--find", "failure").named == [["engine"]]
    assert not (site.folder / "exported").exists()


@slow
@on("")
def test_another_programs_files_are_no_concern(site):
    process = site.start(*engines(site), "--json", "-")
    while process.poll() is None:
        (site.home / "notes").write_text("mine")
        assert (site.home / "notes").read_text() == "mine"
        time.sleep(0.01)
    assert json.loads(process.communicate()[0])["verdict"] == "culprit"


# Writes that a view does not take at first, or at all.


@pytest.fixture
def elsewhere(site):
    """Outside the working folder, HOME and the temporary folders."""
    if not IS_ROOT:
        pytest.skip("needs a folder outside the usual ones")
    with tempfile.TemporaryDirectory(prefix="envbisect-test-", dir="/var/lib") as folder:
        os.chown(folder, *[confined.USER * ("user" in site.denied)] * 2)
        yield Path(folder)


def saving_to(path):
    return f"import contextlib\nwith contextlib.suppress(OSError): open({str(path)!r}, 'w').write('new')\n"


@on("", "user")
def test_an_overlay_takes_a_write_anywhere(site, elsewhere):
    source = saving_to(elsewhere / "model") + f"assert open('{elsewhere}/model').read() == 'new'\n"
    assert site.run(*engines(site, source + ENGINE)).named == [["engine"]] and not list(elsewhere.iterdir())


@slow
@on("user")
def test_also_one_that_only_a_later_process_makes(site, elsewhere):
    source = f"import os\nif int(os.environ['PYTHONHASHSEED']) > 1: open('{elsewhere}/model', 'w')\n"
    run = site.run(*engines(site, source + ENGINE))
    assert run.named == [["engine"]] and not run.json["broken"] and not list(elsewhere.iterdir())


@on("namespaces", "user,namespaces")
def test_a_copy_refuses_one_and_names_the_flag_although_the_workload_goes_on(site, elsewhere):
    arguments = engines(site, saving_to(elsewhere / "model") + ENGINE)
    run = site.run(*arguments)
    assert run.code == 1 and f"writes to {elsewhere}/model" in run.err and not list(elsewhere.iterdir())
    assert run.err.endswith(f"--writable {elsewhere}\n")
    run = site.run(*arguments, "--writable", elsewhere)
    assert run.named == [["engine"]] and f"Writes to {elsewhere} were real" in run.out
    assert (elsewhere / "model").read_text() == "new"


@slow
@on("namespaces")
def test_a_copy_takes_one_through_a_link_a_variable_or_an_argument(site, elsewhere, monkeypatch):
    (site.folder / "outputs").symlink_to(elsewhere)
    monkeypatch.setenv("LOG_DIR", str(elsewhere))
    source = "import os, sys, engine\nfor folder in ('outputs', os.environ['LOG_DIR'], sys.argv[1]):\n"
    source += "    open(folder + '/log', 'a').write('x')\nspend(1)\nprint(engine.COST, folder)"
    (old, new, *_), job = engines(site), script(site, source)
    run = site.run(old, new, "--script", f"{site.folder / job} {elsewhere}", "--find", "difference")
    assert run.named == [["engine"]] and f"0.03 {elsewhere}" in run.out and not list(elsewhere.iterdir()), run.err
    command = f"python {site.folder}/{job} outputs && touch {site.folder}/made {site.home}/made"
    assert site.run(old, new, "--command", command, "--find", "difference").named == [["engine"]]


@slow
@on("guard")
def test_an_overlay_with_no_guard_blames_no_package_for_a_refused_write(site, elsewhere):
    source = f"import engine\nif engine.VERSION == '2.0': open('{elsewhere}/cache', 'w')\ndef step(_): pass"
    run = site.run(*engines(site, source), "--find", "failure", "--steps=1")
    assert run.code == 1 and f"{elsewhere}/cache" in run.err and "--writable" in run.err


@on("namespaces,guard")
def test_where_nothing_protects_the_files_a_workload_is_refused(site):
    arguments = engines(site, "open('best.ckpt', 'w')\n" + ENGINE)
    for options in ([], ["--writable", "."]):
        run = site.run(*arguments, *options)
        assert run.code == 1 and "no overlay (a namespace: Operation not permitted); no copy (seccomp: " in run.err
        assert run.err.endswith("--writable /\n") and not (site.folder / "best.ckpt").exists()
    assert "No module named 'torch'" in site.run(*arguments[:2], "--bench", "matmul").err
    assert site.run(*arguments, "--writable", "/").named == [["engine"]] and (site.folder / "best.ckpt").exists()


@slow
@on("namespaces", "namespaces,guard")
def test_doctor_names_the_protection(site):
    (item,) = (item for item in site.run("doctor", "--offline").json["items"] if item["name"] == "files")
    assert MACHINES.get(site.denied, "needs --writable /") in item["detail"]


@slow
@on("", "namespaces")
def test_writable_lets_writes_through_there_alone(site, monkeypatch):
    (site.folder / "logs").mkdir()
    old, new, _, bench = engines(site, "open('logs/a', 'w')\nopen('b', 'w')\n" + ENGINE)
    assert site.run(old, new, "--bench", bench, "--writable", "logs").named == [["engine"]]
    assert (site.folder / "logs/a").exists() and not (site.folder / "b").exists()
    run = site.run(old, new, "--bench", bench, "--writable", "log")
    assert run.code == 2 and "--writable log does not exist" in run.err
    monkeypatch.chdir(site.folder)
    assert api.bisect(old, new, bench=bench, writable=[Path()]).verdict == "culprit" and Path("b").exists()


@slow
@on("", "namespaces")
def test_no_writable_folder_reaches_the_caches_packages(site):
    source = (
        "import contextlib, engine\nwith contextlib.suppress(OSError): open(engine.__file__, 'a').write('COST = 9')\n"
    )
    assert site.run(*engines(site, source + ENGINE), "--writable", site.top).named == [["engine"]]
    assert not any("COST = 9" in file.read_text() for file in site.top.glob("cache/**/engine/__init__.py"))


@slow
@on("user", "")
def test_a_folder_with_a_mount_under_it(site):
    if not IS_ROOT:
        pytest.skip("mounts a disk, in a namespace of its own")
    write_tree(site.folder, {"disk/.keep": "", "runs/log": "old", "best.ckpt": "old"})
    source = """
assert [open(name).read() for name in ("disk/data", "runs/log", "best.ckpt")] == ["old"] * 3
for name in ("disk/data", "runs/log", "best.ckpt", "new"): open(name, "w").write("new")
"""
    mounting = 'mount -t tmpfs none disk && printf old >disk/data && chown -R --reference=. disk && "$@"'
    mounting += ' && test "$(cat disk/data)" = old'
    site.before = ["unshare", "--mount", "sh", "-c", mounting, "-", *site.before]
    arguments = engines(site, source + ENGINE)
    before = site.files()
    run = site.run(*arguments)
    assert run.code == 0 and site.files() == before and "an overlay" in run.err, run.err


@slow
@on("", "namespaces")
def test_a_server_at_a_socket_and_shared_memory_are_within_reach(site):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path := str(site.tmp / "database"))
        server.listen(200)
        source = f"""
import socket
from multiprocessing import Lock, Manager, shared_memory
socket.socket(socket.AF_UNIX).connect({path!r})
memory = shared_memory.SharedMemory(create=True, size=9)
Lock().acquire()
Manager().shutdown()
open("/dev/stderr", "w").write(memory.name)
"""
        before = set(os.listdir("/dev/shm"))
        assert site.run(*engines(site, source + ENGINE), "--no-narrow").named == [["engine"]]
    assert not [name for name in set(os.listdir("/dev/shm")) - before if name.startswith("psm_")]


@slow
@on("namespaces")
def test_a_copy_removes_only_its_own_from_tmp_and_runs_alone_there(site):
    folder = Path("/tmp", f"{site.top.name}-results")
    source = f"""
import os, time
os.makedirs("{folder}/deep", exist_ok=True)
open("{folder}/deep/log", "x").write("1")
os.rename("{folder}/deep", "{folder}/done")
while not os.path.exists("{folder}/mine"): time.sleep(0.01)
"""
    # Once the folder is another program's too, it is no longer the workload's to write to.
    process = site.start(*engines(site, source + ENGINE))
    try:
        wait_until((folder / "done").exists)
        (folder / "mine").write_text("kept")
        assert f"--writable {folder}" in process.communicate()[1] and os.listdir(folder) == ["mine"]
    finally:
        shutil.rmtree(folder)
    run = site.run(*engines(site, f"open('{folder}', 'x')\n{ENGINE}"))
    assert run.named == [["engine"]] and "one after the other" in run.err and not folder.exists()


@slow
@on("namespaces")
def test_a_copy_gives_no_all_clear_from_a_file_that_it_read_as_it_was(site):
    site.write("features", "old")
    source = "import engine\nprint(engine.COST, file=open('features', 'w'), flush=True)\n"
    source += f"print(open('{site.folder}/features').read())"
    run = site.run(*engines(site)[:2], "--command", f"python {site.write('job.py', source)}", "--find", "difference")
    assert run.code == 1 and "then reads it by its whole path" in run.err


@slow
@on("namespaces")
def test_a_copy_has_files_where_it_can_and_says_where_it_has_links(site):
    write_tree(site.folder, {f"data/.hidden/{number}": "" for number in range(400)})
    for name, size in (("data/large", 30_000_000), ("huge", 10**10)):
        os.truncate(site.folder / site.write(name, ""), size)
    command = 'test "$(find data -type f | wc -l)" = 401 && echo same'
    run = site.run(*engines(site)[:2], "--command", command, "--find", "difference")
    assert run.code == 3 and "such as huge, were links" in run.out, run.err


@slow
@on("", "namespaces")
def test_a_writable_file_can_be_replaced(site):
    site.write("result", "")
    source = "import os, engine\nprint(engine.COST, file=open('new', 'w'), flush=True)\nos.replace('new', 'result')"
    command = f"python {site.write('job.py', source)}"
    run = site.run(
        *engines(site)[:2], "--command", command, "--find=difference", "--compare=result", "--writable=result"
    )
    assert run.named == [["engine"]], run.out + run.err


@slow
@on("")
def test_a_writable_folder_is_not_emptied_by_a_rename(site):
    write_tree(site.folder, {"runs/logs/a": "kept"})
    site.run(*engines(site, "import os\nos.rename('runs/logs', 'earlier')\n" + ENGINE), "--writable", "runs/logs")
    assert (site.folder / "runs/logs/a").read_text() == "kept"


# What outlasts a view.


@on("", "namespaces")
def test_the_users_code_is_compiled_once_and_no_bytecode_is_left(site):
    site.write("model.py", "")
    source = "import os\nis_compiled = os.path.isdir('__pycache__')\nimport model\n"
    source += "assert is_compiled or os.environ['PYTHONHASHSEED'] == '0'\n"
    run = site.run(*engines(site, source + ENGINE))
    assert run.named == [["engine"]] and not run.json["broken"] and not (site.folder / "__pycache__").exists()


DOWNLOADS = """
import os, shutil, urllib.request
hub = os.path.expanduser("~/.cache/huggingface/hub/models--a--b")
if not os.path.exists(hub + "/snapshots/1/model"):
    for folder in ("blobs", "snapshots/1"): os.makedirs(f"{{hub}}/{{folder}}")
    urllib.request.urlretrieve("{url}/model", hub + "/blobs/f0")
    os.symlink("../../blobs/f0", hub + "/snapshots/1/model")
assert os.path.getsize(hub + "/snapshots/1/model") == 200_000
if os.environ["PYTHONHASHSEED"] == "1":
    open(hub + "/snapshots/1/model", "a").write("spoiled")
if not os.path.exists("own.tgz"):
    urllib.request.urlretrieve("{url}/own.tgz", "own.tgz")
    shutil.copyfile("own.tgz", "prepared")
assert os.path.exists("prepared")
"""


@slow
@on("", "namespaces")
def test_a_hubs_model_is_fetched_once_and_a_jobs_own_download_with_what_is_made_of_it(site, tmp_path):
    for name in ("model", "own.tgz"):
        (tmp_path / name).write_bytes(bytes(200_000))
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        arguments = engines(site, DOWNLOADS.format(url=f"http://127.0.0.1:{http.server_port}") + ENGINE)
        before = site.files()
        runs = [site.run(*arguments, "--no-narrow") for _ in range(2)]
        http.shutdown()
    assert [run.named for run in runs] == [[["engine"]]] * 2 and site.files() == before
    assert requests.count("/model") == 1 and "fails" not in runs[0].err + runs[1].err


@slow
@on("", "namespaces", "namespaces,guard")
def test_a_projects_build_writes_nothing_into_it_and_the_workload_has_what_it_made(site):
    backend = BACKEND.replace("Requires-Dist: spark==1.0\\n", "").replace(
        '    info = "mine', '    open("code/version.py", "w").write("NUMBER = 3")\n    info = "mine'
    )
    write_tree(site.folder, {"backend.py": backend, "code/mine.py": "import version", "pyproject.toml": BUILT})
    site.wheels = site.top
    old, new = (site.env(f"{version}.yml", f"engine={version}", pip=["-e ."]) for version in ("1.0", "2.0"))
    bench = site.bench("import mine\nassert mine.version.NUMBER == 3\n" + ENGINE)
    before = site.files()
    run = site.run("diff", old, new) if "guard" in site.denied else site.run(old, new, "--bench", bench)
    assert run.code == 0 and "cannot be built" not in run.out and site.files() == before, run.out + run.err


@slow
@on("")
def test_a_cache_that_only_new_fills_is_named(site):
    source = "import os, engine\nif engine.COST > 0.02:\n    os.makedirs(os.path.expanduser('~/.cache/kernels'))\n"
    run = site.run(*engines(site, source + "    open(os.path.expanduser('~/.cache/kernels/a'), 'w')\n" + ENGINE))
    assert "Only new.yml wrote to ~/.cache/kernels" in run.out


def test_a_folder_that_is_removed_just_before_a_process_starts_is_no_error(tmp_path):
    work, gone = (write_tree(tmp_path / name, {"file": ""}) for name in ("work", "gone"))
    places = Places(work=(str(work),), near=(str(gone),))
    with closing(choose(places, str(tmp_path))) as protection, closing(protection.open(places, False)) as view:
        launch = view.launch(["true"], {"PATH": os.defpath})
        shutil.rmtree(gone)
        assert status_of(launch) == ""
