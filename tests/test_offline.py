"""A channel behind a real HTTP server, which goes away or misbehaves."""

import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.test_cli import ENGINE, engines
from tests.test_docker import wait_until

# From the fifth block on, it waits for as long as there is a file named hold.
HOLD = """
import os
while os.path.exists("hold") and int(os.environ["PYTHONHASHSEED"]) > 3:
    open("held", "w")
    time.sleep(0.05)
"""


@pytest.fixture
def server(desk, monkeypatch):
    """With a cache of its own. `spoil` changes the packages on their way."""
    state = SimpleNamespace(requests=[], spoil=None)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            state.requests.append(self.path)

        def copyfile(self, source, target):
            content = source.read()
            target.write(state.spoil(content) if state.spoil and "/engine-" in self.path else content)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=desk.channel.root)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        desk.channel = SimpleNamespace(url=f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("ENVBISECT_CACHE", str(desk.folder / "cache"))
        yield state
        http.shutdown()


def test_a_bisection_resumes_and_a_check_runs_offline(desk, server):
    old, new, *bench = engines(desk, HOLD + ENGINE)
    first = desk.run(old, new, *bench)
    desk.write("hold", "")
    process = desk.start(old, new, *bench)
    wait_until((desk.folder / "held").exists)
    process.send_signal(signal.SIGINT)
    process.communicate()
    (desk.folder / "hold").unlink()

    server.requests.clear()
    run = desk.run(old, new, *bench, "--offline")
    assert "Resuming" in run.err and run.json["culprits"] == first.json["culprits"]
    assert desk.run("check", new, "--baseline", old, *bench, "--offline").code == 5
    run = desk.run(old, desk.env("other.yml", "engine=1.1"), *bench, "--offline")
    assert run.code == 1 and "once with the network" in run.err and server.requests == []


def test_offline_does_not_claim_releases_that_it_could_not_search(desk, server):
    old, new, *bench = engines(desk)
    assert desk.run("check", new, "--baseline", old, *bench).code == 5
    (found,) = desk.run(old, new, *bench, "--offline").json["culprits"][0]["packages"]
    assert (found["name"], found["last_fast"], found["releases_searched"]) == ("engine", "1.0", False)
