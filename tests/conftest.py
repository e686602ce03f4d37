import importlib.util
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from envbisect.store.cache import Cache
from envbisect.store.settings import condarc, pip_settings
from tests.support.channel import PLACEHOLDER, Channel, add_wheel
from tests.support.cuda_channel import BENCH, like_conda_forge, like_pypi
from tests.support.desk import Desk
from tests.support.docker_daemon import private_daemon
from tests.support.guarded_server import Guarded
from tests.support.pairs import FILLERS, THIN
from tests.support.paths import SUPPORT
from tests.support.real_packages import conda_forge
from tests.support.releases import RELEASES, code_of_release
from tests.support.sites import IS_ROOT, Site

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and the runs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the tests that download many gigabytes")
    parser.addoption("--record", action="store_true", help="write the transcripts and the answers anew")
    parser.addoption("--released", action="store_true", help=f"give the tests' commands to release {RELEASES[-1]}")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--exhaustive"):
        chosen = [item for item in items if "exhaustive" not in item.keywords]
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = chosen


@pytest.fixture(scope="session")
def channel(tmp_path_factory):
    channel = Channel(tmp_path_factory.mktemp("channel"))
    channel.add_python()
    for version in ("1.0", "2.0"):
        for name in (*FILLERS, "left", "right"):
            channel.add_module(name, version)
        channel.add_module("pyflame", version, module="flame", requires=["spark; extra == 'hot'"],
                           extra_files={"site-packages/flame/conda_only.py": ""})  # fmt: skip
        # Each version of the runner works with one version of its plug-in, but its metadata does not say so.
        channel.add_module("runner", version, "import plugin\nassert plugin.VERSION == VERSION, 'wrong plugin'")
        channel.add_module("plugin", version)
    for version, cost in (("1.0", 0.01), ("1.1", 0.01), ("1.2", 0.01), ("1.3", 0.03), ("2.0", 0.03)):
        channel.add_module("engine", version, f"COST = {cost}", day=f"202{version[0]}-0{int(version[2]) + 1}-01")
    for version, cost in (("1.0.1", 0.01), ("1.0.4", 0.01), ("1.1.0", 0.03)):
        channel.add_module("patched", version, f"COST = {cost}")
    for version, cost in (("1.0", 0.01), ("2.0", 0.03), ("3.0", 0.03), ("4.0", 0.01), ("5.0", 0.01)):
        channel.add_module("healed", version, f"COST = {cost}")
    for version in ("1.0", "2.0", "3.0"):
        for backend, cost in (("fastblas", 0.01), ("slowblas", 0.04)):
            channel.add_module("tensor", version, f"COST = {cost}", build=f"{backend}_h0000000_0", depends=[backend])
    for version in ("1.0", "2.0"):
        # The metadata ties the second to the first, and one of its releases goes with both.
        channel.add_module("large", version, depends=[f"small >={float(version) - 0.5},<={float(version) + 0.5}"])
        channel.add_module("rider", version, depends=[f"carrier >={version}"])
        channel.add_module("carrier", version)
        channel.add("terminfo", version, {"lib/libtinfo.so.6": ""})
        for name in THIN:
            channel.add_module(name, version)
    for version in ("1.0", "1.5", "2.0"):
        channel.add_module("small", version)
    channel.add("fastblas", "1.0", {"lib/fastblas.txt": ""})
    channel.add("slowblas", "1.0", {"lib/slowblas.txt": ""}, constrains=["fastblas <0"])
    for version, workers in (("1.0", 4), ("2.0", 1)):
        channel.add("tuning", version, {"etc/conda/activate.d/tuning.sh": f"echo hello\nexport WORKERS={workers}\n"})
    channel.add("defaults-file", "1.0", {"etc/conda/env_vars.d/a.json": '{"FROM_PACKAGE": "yes", "SHARED": "package"}'})
    channel.add(
        "editor", "1.0", {"etc/editor.conf": "a\n", "bin/.editor-post-link.sh": 'echo b >>"$PREFIX/etc/editor.conf"'}
    )
    channel.add("faulty", "1.0", {"bin/.faulty-post-link.sh": "echo no licence >&2; exit 1"})
    channel.add_module("located", "1.0", f"HOME = {PLACEHOLDER!r}")
    channel.add_module("needy", "1.0", depends=["engine <2"])
    for version, build in (("1.0", "cpu_h0000000_0"), ("2.0", "cuda120_h0000000_0")):
        channel.add_module("search", version, build=build)
    channel.add_module("gpuonly", "1.0", depends=["__cuda >=12"])
    channel.index()
    return channel


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for version in ("1.0", "2.0", "3.0"):
        add_wheel(folder, "flame", version, "FROM_PIP = True")
        add_wheel(folder, "models", version, requires=[f"flame>={version}", "spark; python_version < '3'"])
    for version, cost in (
        ("1.0", 0.01),
        ("1.1", 0.01),
        ("1.2", 0.01),
        ("1.3", 0.01),
        ("1.4rc1", 0.03),
        ("1.4", 0.03),
        ("2.0", 0.03),
    ):
        add_wheel(folder, "motor", version, f"COST = {cost}", requires=["spark>=2"] if version >= "1.3" else [])
    for version, cost in (("1.0", 0.01), ("2.0", 0.03)):
        add_wheel(
            folder, "spark", version, f"COST = {cost}\ndef main():\n    import sys; print(sys.prefix)", script=True
        )
    return folder


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Held as another run would, so that tests share their hybrids."""
    with (cache := Cache(tmp_path_factory.mktemp("cache"))).in_use():
        yield cache


@pytest.fixture(autouse=True, scope="session")
def no_sources_of_the_users(tmp_path_factory):
    """No folder of wheels, and no default channel beside the generated one."""
    (file := tmp_path_factory.mktemp("conda") / "condarc").write_text("channels: []")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONDARC", str(file))
        patch.setenv("PIP_FIND_LINKS", " ")
        yield


@pytest.fixture(autouse=True)
def no_settings_of_an_earlier_test():
    condarc.cache_clear()
    pip_settings.cache_clear()


@pytest.fixture(autouse=True)
def no_docker_of_the_users(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")


@pytest.fixture(scope="session")
def last_release(tmp_path_factory):
    return code_of_release(RELEASES[-1], tmp_path_factory)


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    return folder


@pytest.fixture
def desk(tmp_path, channel, wheels, cache, home, monkeypatch, request):
    monkeypatch.setenv("ENVBISECT_CACHE", str(cache.root))
    desk = Desk(tmp_path, channel, wheels, cache)
    desk.release = request.getfixturevalue("last_release") if request.config.getoption("--released") else None
    yield desk
    for process in desk.started:  # one that a failed test left would keep the device from all later ones
        process.kill()


@pytest.fixture
def online(tmp_path):
    """With the user's own cache, so that real packages are downloaded once."""
    return Desk(tmp_path, None, None, Cache.default())


@pytest.fixture(scope="session")
def cuda_sources(tmp_path_factory):
    return like_conda_forge(tmp_path_factory.mktemp("cuda")), like_pypi(tmp_path_factory.mktemp("cuda-wheels"))


@pytest.fixture
def cuda_desk(desk, cuda_sources):
    desk.channel, desk.wheels = cuda_sources
    desk.bench(BENCH)
    return desk


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", SUPPORT / "fake_driver.c"], check=True)
    shutil.copy(folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")
    return folder


@pytest.fixture
def gpu(driver, tmp_path, cache, monkeypatch):
    """Two healthy cards, and fake_cuda for a benchmark to import. The result sets the driver's figures."""
    state = Path(tempfile.mkdtemp(dir=cache.folder("jit")))  # no view covers it, as none covers a real card
    shutil.copy(SUPPORT / "fake_cuda.py", tmp_path)
    monkeypatch.setenv("FAKE_GPU_DIR", str(state))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))

    def report(card=None, **figures):
        for name, value in figures.items():
            (state / (name if card is None else f"{name}.{card}")).write_text(str(value))

    report(driver=12060, major=9, minor=0, megabytes=24_000, busy_percent=0, sm_mhz=1980, celsius=41, reasons=4)
    return report


@pytest.fixture
def server(desk, monkeypatch):
    """With a cache of its own. `spoil` changes the packages on their way, and `refuse` may give a path a status."""
    state = SimpleNamespace(requests=[], spoil=None, refuse=lambda path: None)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            state.requests.append(self.path)

        def send_head(self):
            return self.send_error(status) if (status := state.refuse(self.path)) else super().send_head()

        def copyfile(self, source, target):
            content = source.read()
            target.write(state.spoil(content) if state.spoil and "/engine-" in self.path else content)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=desk.channel.root)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        desk.channel = SimpleNamespace(url=f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("ENVBISECT_CACHE", str(desk.folder / "cache"))
        yield state
        http.shutdown()


@pytest.fixture(scope="module")
def host():
    with private_daemon() as address:
        yield address


@pytest.fixture
def apptainer(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{conda_forge('apptainer') / 'bin'}")
    if not os.access("/dev/fuse", os.W_OK):
        monkeypatch.setenv("APPTAINER_UNSQUASH", "1")
    for name in ("CACHEDIR", "CONFIGDIR", "TMPDIR"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(f"APPTAINER_{name}", str(tmp_path / name))


@pytest.fixture
def guarded(desk):
    """Serves the channel and an index of the wheels, for a password."""
    (root := desk.folder / "served").mkdir()
    (root / "site").symlink_to(desk.channel.root)
    (root / "simple").mkdir()
    (root / "simple" / "spark").symlink_to(desk.wheels)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=root)) as served:
        threading.Thread(target=served.serve_forever, daemon=True).start()
        yield f"http://me:hunter2@127.0.0.1:{served.server_port}"
        served.shutdown()


@pytest.fixture(scope="module")
def open_channel():
    """That any user can read."""
    with tempfile.TemporaryDirectory(prefix="channel-") as folder:
        channel = Channel(Path(folder))
        channel.add_python()
        for version, cost in (("1.0", 0.01), ("1.2", 0.01), ("1.3", 0.03), ("2.0", 0.03)):
            channel.add_module("engine", version, f"COST = {cost}")
        for name, version in product(FILLERS, ("1.0", "2.0")):
            channel.add_module(name, version)
        channel.index()
        os.chmod(folder, 0o755)
        yield channel


@pytest.fixture
def site(request, open_channel, monkeypatch):
    if "user" in request.param and not IS_ROOT:
        pytest.skip("only root can become another user")
    with tempfile.TemporaryDirectory(prefix="site-") as top:
        own = Site(Path(top), open_channel, request.param)
        for name, value in (("HOME", own.home), ("TMPDIR", own.tmp), ("ENVBISECT_CACHE", own.top / "cache")):
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("CONDARC")
        yield own
        for process in own.started:
            process.kill()


@pytest.fixture
def with_pytest(tmp_path_factory):
    """A folder that holds the real one, and no plugin."""
    folder = tmp_path_factory.mktemp("pytest")
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"):
        file = Path(importlib.util.find_spec(name).origin)
        source = file.parent if file.name == "__init__.py" else file
        for own in (source, *source.parent.glob(f"{name}-*.dist-info")):
            (folder / own.name).symlink_to(own)
    return folder
