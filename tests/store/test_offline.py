"""--offline, with a channel behind a real HTTP server that notes each request."""

import signal

import pytest

from tests.support.desk import wait_until
from tests.support.pairs import engines
from tests.support.workloads import ENGINE, HOLD

pytestmark = pytest.mark.slow


def test_a_bisection_resumes_and_a_check_runs_offline(desk, server):
    old, new, *bench = *engines(desk, HOLD + ENGINE), "--writable=."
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
