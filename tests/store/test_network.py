"""Servers that fail, stall, want a login, or serve only whole files."""

import json
import os
import time
from xml.etree import ElementTree

import pytest

from tests.support.channel import add_wheel
from tests.support.index import serving
from tests.support.pairs import engines
from tests.support.workloads import ENGINE

pytestmark = pytest.mark.slow


def boundary(run):
    assert run.json and run.json["culprits"], run.out + run.err
    (found,) = run.json["culprits"][0]["packages"]
    return found["last_fast"], found["first_slow"]


@pytest.mark.parametrize(("status", "said"), [(503, "cannot be reached (503)"), (401, "refuses the login (401)")])
def test_a_site_channel_that_fails_rules_out_a_pass(desk, server, channel, status, said):
    server.refuse = lambda path: status
    document = {"channels": [desk.channel.url, channel.url], "dependencies": ["python", "engine=1.0"]}
    candidate, desk.channel = desk.write("new.yml", json.dumps(document)), channel
    run = desk.run("check", candidate, "--baseline", desk.env("old.yml", "engine=1.0"), "--bench", desk.bench(ENGINE))
    (error,) = ElementTree.parse(desk.folder / "envbisect-out" / "junit.xml").iter("error")
    assert run.code == 4 and said in run.out.splitlines()[1]
    assert error.get("message").startswith("The channel") and said in error.get("message")


@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_download_that_fails_once_is_tried_again(desk, server, monkeypatch, fault):
    monkeypatch.setenv("CONDARC", str(desk.folder / desk.write("rc", "channels: []\nremote_read_timeout_secs: 3")))
    left = [2]

    def spoil(content):
        if (is_spoiled := left[0] > 0) and fault == "stall":
            left[0] = 0
            time.sleep(600)
        left[0] -= 1
        return content[:50] if is_spoiled else content

    server.spoil = spoil
    assert boundary(desk.run(*engines(desk))) == ("1.2", "1.3")


def test_a_release_whose_archive_is_gone_is_untested(desk, server):
    server.refuse = lambda path: 404 if "/engine-1.2-" in path else None
    run = desk.run(*engines(desk))
    assert boundary(run) == ("1.1", "1.3") and run.json["culprits"][0]["packages"][0]["untested"] == ["1.2"]


def test_a_confirmed_culprit_outlasts_a_later_error(desk, server):
    server.refuse = lambda path: 401 if "/engine-1." in path and "/engine-1.0-" not in path else None
    run = desk.run(*engines(desk))
    assert run.code == 0 and boundary(run) == ("1.0", "2.0") and "The search was cut short" in run.out
    server.refuse = lambda path: None
    again = desk.run(*engines(desk))
    assert boundary(again) == ("1.2", "1.3") and "Resuming" in again.err


def test_a_login_lasts_through_the_releases_and_a_matrix(desk, guarded, monkeypatch):
    monkeypatch.setenv("ENVBISECT_CACHE", str(desk.folder / "cache"))
    desk.channel = type("Site", (), {"url": f"{guarded}/site"})
    old, new, *bench = engines(desk)
    assert boundary(desk.run(old, new, *bench)) == ("1.2", "1.3")
    assert desk.run("matrix", old, "--vary", "engine=1.1,1.3", *bench).code == 0


def test_an_old_archive_is_downloaded_once(desk, server):
    assert desk.run("cache", "add", desk.env("env.yml", "engine=1.0", pip=["spark"])).code == 0
    assert sum("/engine-1.0-" in path for path in server.requests) == 1


def test_the_releases_are_searched_between_two_main_indexes(desk, tmp_path_factory):
    folders = [tmp_path_factory.mktemp(build) for build in ("cu118", "cu121")]
    for folder, build, versions in zip(folders, ("cu118", "cu121"), ("123", "234"), strict=True):
        for version in versions:
            add_wheel(folder, "blaze", f"{version}.0+{build}", f"COST = {0.01 if version < '3' else 0.03}")
    with serving(folders[0]) as old, serving(folders[1]) as new:
        old.failures = 2
        files = [desk.write(f"{v}.txt", f"--index-url {index.url}\nblaze=={v}\n") for index, v in ((old, 1), (new, 4))]
        bench = desk.bench("import blaze\ndef step(_): spend(blaze.COST)")
        run = desk.run(*files, "--bench", bench, "--channel", desk.channel.url)
    assert [version.partition("+")[0] for version in boundary(run)] == ["2.0", "3.0"]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_diff_reads_only_metadata_or_says_the_size_first(desk, tmp_path_factory, ranges):
    folder = tmp_path_factory.mktemp("large")
    for version in ("1.0", "2.0"):
        add_wheel(folder, "large", version, contents={"large/weights": os.urandom(25_000_000)})
    with serving(folder, ranges=ranges) as index:
        files = [desk.write(f"{v}.txt", f"--index-url {index.url}\nlarge=={v}\n") for v in ("1.0", "2.0")]
        run = desk.run("diff", *files, "--channel", desk.channel.url)
    assert len(run.json["changes"]) == 1
    assert index.sent < 1e6 if ranges else "1.0.txt: its index serves only whole wheels, so 25 MB" in run.err
