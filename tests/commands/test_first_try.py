"""Two version numbers, or one, and the code as it was posted."""

import re
import shlex
import tarfile
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.channel import MINOR, Channel, add_wheel
from tests.support.desk import said
from tests.support.index import serving

DAYS = {
    version: f"2020-{month:02}-01"
    for month, version in enumerate(("1.0", "1.1", "1.2", "1.3", "1.3.1", "1.4", "1.5", "1.5.1", "2.0"), 1)
}
FAILS = "import kit\nassert kit.VALUE == 1\n"


@pytest.fixture
def site(desk, tmp_path_factory, monkeypatch):
    """An index with kit in every version, which is bad from 1.3 on."""
    folder, exits = tmp_path_factory.mktemp("index"), ExitStack()

    def publish(requires=lambda _: (), source="", days=DAYS, **how):
        for version in DAYS:
            add_wheel(folder, "kit", version, f"VALUE = {1 if version < '1.3' else 5}\n{source}", requires(version))
        monkeypatch.setenv("PIP_INDEX_URL", exits.enter_context(serving(folder, days, **how)).url)

    def add(name, source="", versions=DAYS, **how):
        for version in versions:
            add_wheel(folder, name, version, source, **how)

    def run(*words, script=FAILS, find="failure", name="post.py"):
        desk.write(name, script)
        return desk.run(*words, "--script", name, "--find", find, "--channel", desk.channel.url, verbose=False)

    with exits:
        yield SimpleNamespace(publish=publish, add=add, run=run, folder=folder)


def boundary(run):
    assert run.code == 0, said(run)
    (culprit,) = run.json["culprits"]
    return tuple(culprit["packages"][0][field] for field in ("name", "last_good", "first_bad"))


def pasted(desk, run):
    """The command that it ends with."""
    return desk.run(*shlex.split(re.findall(r": envbisect (.*)", run.out + run.err)[-1]))


def answer_of(desk):
    return (desk.folder / "envbisect-out/report.md").read_text()


def test_a_well_known_import_and_a_usual_alias_are_added(site):
    site.add("numpy", "def ones(): return 1")
    site.add("tabulate")
    site.publish()
    run = site.run("kit==1.0", "kit==1.4", script=">>> import kit, tabulate\n>>> assert kit.VALUE == np.ones()\n")
    assert boundary(run) == ("kit", "1.2", "1.3")
    assert "run after these: import numpy as np." in run.out and "needs numpy, tabulate: added" in run.out
    assert {change["name"]: change["new"] for change in run.json["changes"]}["numpy"] == "1.4"


@pytest.mark.slow
def test_an_extra_is_added_and_a_guessed_name_is_not(site, desk):
    for name in ("plugin", "odd", "strange"):
        site.add(name)
    site.publish(lambda _: ["plugin; extra == 'more'"])
    assert boundary(site.run("kit==1.2", "kit==1.3", script=f"import plugin\n{FAILS}")) == ("kit", "1.2", "1.3")
    run = site.run("kit==1.2", "kit==1.3", script=f"import odd\nimport strange\n{FAILS}")
    assert run.code == 1 and "lacks odd, strange" in run.err
    assert pasted(desk, run).code == 0 and "kit 1.3" in answer_of(desk)


@pytest.mark.slow
def test_an_extra_that_an_import_error_requires_is_added(site):
    site.add("plugin")
    asks = "try:\n    import plugin\nexcept ImportError:\n    raise ImportError('That requires plugin.') from None"
    site.publish(lambda _: ["plugin; extra == 'more'"], asks)
    assert boundary(site.run("kit==1.2", "kit==1.3")) == ("kit", "1.2", "1.3")


@pytest.mark.slow
def test_pkg_resources_comes_with_a_setuptools_that_has_it(site):
    site.add("setuptools", versions=["82.0"])
    add_wheel(site.folder, "setuptools", "80.0", contents={"pkg_resources.py": ""})
    site.publish(source="import pkg_resources", days=DAYS | {"80.0": "2019-01-01", "82.0": "2019-02-01"})
    assert boundary(site.run("kit==1.2", "kit==1.3")) == ("kit", "1.2", "1.3")


@pytest.mark.slow
def test_a_dependency_that_new_has_dropped_is_not_added_back(site):
    site.add("tabulate")
    site.publish(lambda version: ["tabulate"] if version < "1.3" else [])
    run = site.run("kit==1.2", "kit==1.3", script="import tabulate\n")
    assert "No module named 'tabulate'" in run.out and "added to both" not in run.out


@pytest.mark.slow
@pytest.mark.parametrize("needs", ["torch", "torch; extra == 'torch'"])
def test_a_torch_that_is_only_needed_is_one_cpu_build(site, desk, needs):
    desk.channel = Channel(desk.folder / "channel")
    desk.channel.add_python()
    fake = "__version__ = VERSION\ndef get_num_threads(): return 1"
    for version, day in (("1.0", "2019-01-01"), ("1.1", "2020-02-15"), ("1.4", "2020-05-15")):
        for build in ("cpu_0", "cuda_0"):
            desk.channel.add_module("pytorch", version, fake, module="torch", build=build, day=day)
    desk.channel.index()
    site.add("torch", requires=["nvidia-cudnn-cu12"])
    site.add("nvidia_cudnn_cu12")
    asks = "try:\n    import torch\nexcept ImportError:\n    raise RuntimeError('Install Flax or PyTorch.') from None"
    site.publish(lambda _: [needs, "flax; extra == 'flax'"], asks)
    run = site.run("kit==1.2", "kit==1.4", "--device=cpu")
    assert boundary(run) == ("kit", "1.2", "1.3") and [change["name"] for change in run.json["changes"]] == ["kit"]
    locks = "".join(file.read_text() for file in (desk.folder / "envbisect-out/locks").iterdir())
    assert "pytorch-1.1-cpu_0" in locks and "nvidia" not in locks and "flax" not in locks


@pytest.mark.slow
@pytest.mark.parametrize("find", ["failure", "difference"])
def test_one_version_is_enough(site, find):
    site.publish()
    run = site.run("kit==1.5.1", script=FAILS if find == "failure" else "import kit\nprint(kit.VALUE)", find=find)
    assert boundary(run) == ("kit", "1.2", "1.3") and "was found by stepping back" in run.out


@pytest.mark.slow
def test_stepping_back_turns_round_at_a_release_that_is_too_old(site):
    site.publish()
    script = f"import kit\nif kit.VERSION < '1.2':\n    kit.absent\n{FAILS}"
    assert boundary(site.run("kit==2.0", script=script)) == ("kit", "1.2", "1.3")


@pytest.mark.slow
def test_one_version_with_nothing_to_find_keeps_the_exit_codes(site):
    site.publish()
    assert site.run("kit==1.2").code == 3
    run = site.run("kit==1.2", script="import kit\nprint(kit.VALUE)", find="difference")
    assert run.code == 3 and "These were tried: 1.1, 1.0." in run.out
    run = site.run("kit==1.2", script="import kit\nkit.absent")
    assert run.code == 1 and "These were tried: 1.1, 1.0." in run.err


@pytest.mark.slow
def test_the_symptom_that_is_there_is_named(site, desk):
    site.publish()
    run = site.run("kit==1.2", "kit==1.3", script="import kit\nprint(kit.VALUE)")
    assert run.code == 3 and run.out.startswith("kit==1.3 gives other results than kit==1.2.")
    assert pasted(desk, run).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "says"),
    [("1.3", "1.4", "fails in the same way"), ("1.3", "1.2", "It runs in kit==1.2"), ("1.2", "7.0", "nearest are 2.0")],
)
def test_an_error_ends_with_a_command_that_works(site, desk, old, new, says):
    site.publish()
    run = site.run(f"kit=={old}", f"kit=={new}")
    assert run.code in (1, 2) and says in run.err
    assert pasted(desk, run).code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "says"), [("Clock()", "Import or define Clock"), ("ls -l x y", "Correct that line")]
)
def test_a_fault_of_the_script_is_not_sought_in_earlier_releases(site, script, says):
    site.publish()
    run = site.run("kit==1.4", script=script)
    assert run.code == 1 and says in run.err and run.err.count("Stepping back") == 1


@pytest.mark.slow
def test_a_whole_issue_is_the_script_and_a_side(site, desk):
    site.add("filler")
    site.publish()
    issue = (
        f"It broke:\n\n```sh\npip install kit\n```\n\n```python\n{FAILS}```\n\nI get\n\n```\narray([1, 2])\n```\n\n"
        "```\nPackage Version\n------- -------\nfiller  1.4\nkit     1.4\n```\n"
    )
    assert boundary(site.run("kit==1.0", "issue.md", script=issue, name="issue.md")) == ("kit", "1.2", "1.3")
    alone = site.run("issue.md", script=issue, name="issue.md")
    assert alone.code == 2 and boundary(pasted(desk, alone)) == ("kit", "1.2", "1.3")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("with Timer('x'):\n    assert value(Path('a')) == 1", "from pathlib import Path; from kit import value."),
        ("import kit\ndef test_it():\n    assert kit.VALUE == 1", "so they were called: test_it()."),
        ("$ python -c 'import kit\nassert kit.VALUE == 1'\nAssertionError: it is 5", "AssertionError"),
    ],
)
def test_a_fragment_runs_as_its_poster_meant_it(site, script, says):
    site.publish(source="def value(_): return VALUE")
    run = site.run("kit==1.2", "kit==1.3", script=script)
    assert boundary(run) == ("kit", "1.2", "1.3") and says in run.out
    shown = len(re.findall(r"(?:old|new): (?:runs|fails)", run.err))
    assert run.json["cost"]["processes"] == shown + 1  # which has found the steps


@pytest.mark.slow
def test_stepping_back_changes_no_other_pin_with_that_text(site):
    site.add("core")
    site.publish()
    assert boundary(site.run("core>=1.3 Kit==1.3")) == ("kit", "1.2", "1.3")


@pytest.mark.slow
@pytest.mark.parametrize(("digits", "seeks_a_recovery"), [(1, True), (50, False)])
def test_later_releases_are_spared_where_the_first_bad_one_gives_news_very_output(site, digits, seeks_a_recovery):
    site.publish()
    run = site.run(
        "kit==1.2", "kit==2.0", script=f"import kit\nprint('v' + str(kit.VALUE) * {digits})", find="difference"
    )
    assert boundary(run) == ("kit", "1.2", "1.3") and ("Trying the later releases" in run.err) == seeks_a_recovery


@pytest.mark.slow
def test_the_named_package_is_tried_before_what_it_brings(site):
    site.add("core", "def work(): pass")
    site.publish(lambda _: ["core"], "import core")
    run = site.run("kit==1.0", "kit==1.4")
    assert (
        boundary(run) == ("kit", "1.2", "1.3") and "Trying pip:kit first" in run.err and "new pip:core" not in run.err
    )


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after", "culprits"), [("None", "7", 1), ("0.5", "0.7", 2)])
def test_behind_a_printed_result_only_a_logged_figure_is_followed(site, before, after, culprits):
    site.publish(source=f"import sys\nprint('the pad is', {before} if VERSION < '1.1' else {after}, file=sys.stderr)")
    run = site.run("kit==1.0", "kit==1.4", script="import kit\nprint(kit.VALUE)", find="difference")
    assert len(run.json["culprits"]) == culprits and "Something else changes standard error" in run.out


FITTED = """
import kit
class Model:
    def fit(self):
        self.default = kit.VALUE
        return self
    def __repr__(self):
        return "Model()"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "code"),
    [("import kit\nkit.VALUE\n1 + 1", 0), ("import kit\n[kit.VALUE]\nprint(2)", 0), (f"{FITTED}Model().fit()\n2", 3)],
)
def test_each_bare_result_of_a_fragment_is_compared(site, script, code):
    site.publish()
    assert site.run("kit==1.2", "kit==1.3", script=script, find="difference").code == code


@pytest.mark.slow
@pytest.mark.parametrize(("number", "code"), [("v4.22.0", 3), ("0.25", 4)])
def test_a_version_in_a_line_that_only_old_logs_is_no_result(site, number, code):
    site.publish(source=f"import sys\nif VALUE == 1:\n    print('It has moved since {number} came', file=sys.stderr)")
    assert site.run("kit==1.2", "kit==1.3", script="import kit\nprint(1)", find="difference").code == code


@pytest.mark.slow
def test_a_reworded_warning_is_no_other_result(site):
    site.publish(source="import warnings\nwarnings.warn(f\"{'odd' if VALUE == 1 else 'strange'} at a.cpp:{VALUE}\")")
    assert site.run("kit==1.2", "kit==1.3", script="import kit\nprint(1)", find="difference").code == 3


@pytest.mark.slow
def test_a_stand_in_keeps_its_day_and_is_said_first(site):
    site.add("core")
    site.publish(lambda _: ["core"])
    run = site.run("kit==1.2", "kit==1.3.7")
    assert run.out.startswith("kit==1.3.7 cannot be had, so 1.3.1 stands in for it.")
    assert {change["name"]: change["new"] for change in run.json["changes"]}["core"] == "1.3.1"


@pytest.mark.slow
def test_a_package_and_its_pinned_runtime_are_one_culprit(site):
    site.add("kit_runtime")
    site.publish(lambda version: [f"kit-runtime=={version}"])
    run = site.run("kit==1.2", "kit==1.3")
    assert boundary(run) == ("kit", "1.2", "1.3") and run.json["culprits"][0]["kind"] == "single"


def test_a_yanked_dependency_that_is_pinned_is_taken(site, desk):
    site.add("core", versions=["0.1", "0.2"])
    site.publish(lambda _: ["core==0.2"], days=DAYS | {"0.1": "2019-01-01", "0.2": "2019-02-01"}, yanked=["0.2"])
    run = desk.run("diff", "kit==1.2", "kit==1.3", "--channel", desk.channel.url)
    assert run.code == 0 and "core 0.2 was yanked" in run.out


@pytest.mark.parametrize("are_release_dates", [True, False])
def test_the_times_of_an_html_index_count_if_they_are_release_dates(site, desk, are_release_dates):
    site.publish(days=DAYS if are_release_dates else dict.fromkeys(DAYS, "2020-03-01"), as_html=True)
    run = desk.run("diff", desk.write("a.txt", "kit"), "--old-date=2020-03-02", "--channel", desk.channel.url)
    assert [change["old"] for change in run.json["changes"]] == (["1.2"] if are_release_dates else [])
    assert ("no index tells when" in run.out) != are_release_dates


def test_an_expired_nightly_names_the_oldest(site, desk):
    nights = {f"3.0.dev2021010{day}": f"2021-01-0{day}" for day in (5, 6)}
    site.add("torch", versions=nights)
    site.publish(days=DAYS | nights)
    run = desk.run("diff", "torch==3.0.dev20210101", "torch==3.0.dev20210106", "--channel", desk.channel.url)
    assert run.code == 2 and "The oldest that its indexes still have is 3.0.dev20210105" in run.err


def test_the_python_is_one_for_which_the_releases_between_have_wheels(site, desk):
    desk.channel = Channel(desk.folder / "channel")
    desk.channel.add_python()
    desk.channel.add("python", "3.99.0", {}, day="2010-01-01")
    desk.channel.index()
    site.add("part", versions=["1.0", "1.2"])
    site.add("part", versions=["1.1"], tag=f"cp{MINOR.replace('.', '')}-none-any")
    site.publish(days=DAYS)
    assert f"on Python {MINOR}" in desk.run("diff", "part==1.0", "part==1.2", "--channel", desk.channel.url).out


@pytest.mark.slow
def test_a_compilation_is_announced_and_ends_with_the_budget(site, desk):
    site.add("heavy", versions=["1.0"], tag="cp27-cp27mu-manylinux1_x86_64")
    tree = desk.folder / "heavy-1.1"
    tree.mkdir()
    (tree / "pyproject.toml").write_text('[build-system]\nrequires = []\nbuild-backend = "b"\nbackend-path = ["."]\n')
    (tree / "b.py").write_text("import time\ntime.sleep(600)\n")
    with tarfile.open(site.folder / "heavy-1.1.tar.gz", "w:gz") as archive:
        archive.add(tree, tree.name)
    site.publish()
    started = time.monotonic()
    run = site.run("kit==1.2", f"kit==1.3 heavy==1.1 --find-links {site.folder}", "--budget=5s")
    assert run.code == 4 and "heavy 1.1 has no wheel" in run.err and "--budget=1m" in run.err
    assert time.monotonic() - started < 300


@pytest.mark.slow
def test_the_progress_of_a_difference_says_good_or_bad(site):
    site.publish()
    run = site.run("kit==1.0", "kit==1.4", script="import kit\nkit.VALUE", find="difference")
    assert "kit 1.2: good" in run.err and "kit 1.3: bad" in run.err and "seed" not in run.out


@pytest.mark.slow
def test_another_stream_of_random_numbers_gets_the_advice_to_compare_seeds(site):
    site.publish()
    script = "import kit, random\nrandom.seed(1)\nprint([random.random() for _ in range(kit.VALUE)][-1])"
    assert "Compare a few seeds" in site.run("kit==1.2", "kit==1.3", script=script, find="difference").out


@pytest.mark.slow
def test_memory_that_is_held_counts_where_the_peak_is_equal(site, desk):
    site.publish()
    source = """
        import kit
        held = []
        def setup():
            b"x" * 500_000_000
        def step(_):
            spend(0.01)
            held.append(b"x" * (200_000_000 if kit.VALUE == 5 and not held else 0))
        """
    run = desk.run(
        "kit==1.2", "kit==1.3", "--bench", desk.bench(source), "--metric=memory", "--channel", desk.channel.url
    )
    assert run.named == [["kit"]] and run.json["metric"] == "held-memory"


@pytest.mark.slow
def test_a_setuptools_that_has_pkg_resources_may_be_what_is_compared(site):
    for version, value in (("79.0", 1), ("80.0", 5)):
        add_wheel(site.folder, "setuptools", version, contents={"pkg_resources.py": f"VALUE = {value}"})
    site.publish(days=DAYS | {"79.0": "2019-01-01", "80.0": "2019-02-01"})
    run = site.run("setuptools==79.0", "setuptools==80.0", script=FAILS.replace("kit", "pkg_resources"))
    assert boundary(run) == ("setuptools", "79.0", "80.0")
