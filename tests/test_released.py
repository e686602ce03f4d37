"""What each release stored still works. That release's own code writes it here."""

import signal

import pytest

from tests.support.bundles import needs_micromamba, reproduce
from tests.support.desk import wait_until
from tests.support.pairs import engines
from tests.support.releases import RELEASES, code_of_release
from tests.support.workloads import ENGINE, HOLD

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    return code_of_release(request.param, tmp_path_factory)


@needs_micromamba
def test_its_run_folder_baseline_bundle_and_cache_serve_offline(desk, server, release):
    old, new, *bench = engines(desk)
    desk.release = release
    before = desk.run(old, new, *bench, explain=True)
    assert desk.run("check", old, "--save-baseline", "saved.json", *bench, "--out", "saving").code == 0
    assert desk.run("check", new, "--baseline", "saved.json", *bench, "--out", "saving").code == 5

    assert reproduce(desk.folder) == pytest.approx(3)

    desk.release = None
    server.requests.clear()
    assert set(before.out.splitlines()) <= set(desk.run("report", "--verbose").out.splitlines())
    assert desk.run("export", "first-slow", "--format", "environment").code == 0
    assert (same := desk.run("check", old, "--baseline", "saved.json", *bench, "--offline")).code == 0, same.out
    assert desk.run("check", new, "--baseline", "saved.json", *bench, "--offline").code == 5
    after = desk.run(old, new, *bench, "--offline")
    (found,) = after.json["culprits"][0]["packages"]
    assert (found["last_fast"], found["first_slow"], server.requests) == ("1.2", "1.3", [])
    # These were never documented, and the fields of the protocol may change.
    gone = {f"{side}.facts.{fact}" for side in ("old", "new") for fact in ("wrote", "shared", "early", "busy")}
    gone |= fields(before.json.get("protocol"), "protocol")
    assert fields(before.json) - fields(before.json["explanation"], "explanation") - gone <= fields(after.json)


def fields(value, path=""):
    if isinstance(value, list):
        return {field for item in value for field in fields(item, path)}
    if not isinstance(value, dict) or path == "environments":
        return set()
    inner = {f"{path}.{key}".lstrip("."): item for key, item in value.items()}
    return {*inner, *(field for name, item in inner.items() for field in fields(item, name))}


def test_its_unfinished_run_is_measured_anew_and_left_whole(desk, release):
    arguments = engines(desk, HOLD + ENGINE)
    desk.release, _ = release, desk.write("hold", "")
    process = desk.start(*arguments)
    wait_until((desk.folder / "held").exists)
    process.send_signal(signal.SIGINT)
    process.communicate()
    (desk.folder / "hold").unlink()
    (journal,) = (desk.folder / "envbisect-out" / "journals").iterdir()
    written = journal.read_bytes()

    desk.release = None
    run = desk.run(*arguments)
    assert run.named == [["engine"]] and "Resuming" not in run.err
    assert journal.read_bytes() == written and written.count(b"\n") > 3
