"""What an index has of a package decides what may be called its first slow release."""

import pytest

from tests.support.channel import add_wheel
from tests.support.index import serving

pytestmark = pytest.mark.slow
BENCH = "import {0}\ndef step(_): spend({0}.COST)"


def test_two_files_that_no_index_has_are_no_neighbouring_releases(desk):
    wheels = (add_wheel(desk.folder, "ours", v, f"COST = {cost}") for v, cost in (("1.0", 0.01), ("2.0", 0.03)))
    old, new = (f"ours @ {wheel.as_uri()}" for wheel in wheels)
    files = desk.env("old.yml", pip=[old]), desk.env("new.yml", pip=[new])
    run = desk.run(*files, "--bench", desk.bench(BENCH.format("ours")), explain=True)
    assert "ours 1.0 -> 2.0. The releases between were not searched." in run.out
    assert [step["line"] for step in run.json["explanation"]["fix"]["steps"]] == [f"- {old}"]


def test_a_yanked_release_is_listed_as_untested_and_never_installed(desk, monkeypatch):
    with serving(desk.wheels, yanked=["1.4"]) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        files = desk.write("old.txt", "motor==1.0\n"), desk.write("new.txt", "motor==2.0\n")
        run = desk.run(*files, "--bench", desk.bench(BENCH.format("motor")), "--channel", desk.channel.url)
    found = run.json["culprits"][0]["packages"][0]
    assert (found["last_fast"], found["first_slow"], found["untested"]) == ("1.3", "2.0", ["1.4"])
    assert "first slow" not in run.out and "motor 1.4" not in run.err
