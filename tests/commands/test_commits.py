"""--to-commit, on generated repositories, with real git and real builds."""

import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from simulation.histories import KINDS, generate
from simulation.repositories import Generated, files_of

from envbisect import api
from envbisect.store import pruning
from tests.support.channel import Channel
from tests.support.commits import Project
from tests.support.desk import said

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture
def project(desk):
    return Project(desk)


@pytest.fixture
def github(project, home, monkeypatch):
    """The repository that the metadata names is this one. An earlier test's clone must not stand for it."""
    monkeypatch.setenv("ENVBISECT_CACHE", str(project.desk.folder / "cache"))
    (home / ".gitconfig").write_text(f'[url "{project.folder.as_uri()}"]\ninsteadOf = https://github.com/us/ours\n')
    return home / ".gitconfig"


def package(run):
    assert run.code == 0, said(run)
    return run.json["culprits"][0]["packages"][0]


def state_of(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


@pytest.mark.slow
def test_a_failure_is_traced_from_the_metadata_alone_after_a_finished_run(project, github):
    project.begin().fill(4)
    culprit = project.add(python=5, subject="Scale it (#77)", author="B. Model", **{"docs/guide.md": "more"})
    project.fill(3, "docs/guide.md")
    project.tag("1.1")
    project.add(python=1)
    project.tag("1.2")
    project.add(data=5)
    project.publish()
    before, shas = state_of(project.folder), project.history.shas
    first = project.run(source="", verbose=False)
    assert package(first)["commit"] is None and not any("/compare/" in own["url"] for own in first.json["links"])
    printed = re.search(r"To go on to it: envbisect (.*)", first.out)[1]
    run = project.desk.run(*printed.split())
    found = package(run)
    assert "Resuming with" in run.err and "Running old" not in run.err
    assert {name: found["commit"][name] for name in ("sha", "parent", "subject", "author", "how", "untested")} == {
        "sha": shas[culprit],
        "parent": shas[culprit - 1],
        "subject": "Scale it (#77)",
        "author": "B. Model",
        "how": "overlay",
        "untested": [],
    }
    assert (found["commit"]["pull_request"], found["commit"]["ran"]) == (77, ["ours/tuning.py"])
    assert "The newest release, 1.2, is good again. The head of main," in run.out and "still has it." in run.out
    title = (project.desk.folder / "envbisect-out/report.md").read_text().partition("\n")[0]
    assert title.endswith(f"because of ours 1.1, commit {shas[culprit][:9]} (still in main)")
    urls = [link["url"].removeprefix("https://github.com/us/ours/") for link in run.json["links"]]
    assert urls[:3] == [f"commit/{shas[culprit]}", "pull/77", "compare/v1.0...v1.1"]
    assert state_of(project.folder) == before and "Resuming" not in project.desk.run(*printed.split()).err


@pytest.mark.slow
@pytest.mark.parametrize("find", ["difference", "slowdown"])
def test_the_other_symptoms_are_traced_too(project, find):
    culprit = project.simple()
    commit = package(project.run(find=find))["commit"]
    assert commit["sha"] == culprit and commit["ratio"] == (pytest.approx(5, 0.1) if find == "slowdown" else None)


@pytest.mark.slow
@needs_cc
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_generated_history_gets_its_planted_answer(project, kind):
    planted = generate(KINDS.index(kind), project.desk.folder, kind)
    project.ends = [project.desk.env(f"{side}.yml", pip=[f"ours==1.{n}"]) for n, side in enumerate(("old", "new"))]
    assert planted.mark(package(project.run())) == "right"


@pytest.mark.slow
def test_commits_that_change_no_installed_file_do_not_run_and_their_files_are_not_fetched(project):
    project.begin().fill(20, "docs/guide.md")
    project.add(python=5)
    project.fill(20, "tests/test_all.py")
    project.publish()
    run = project.run()
    assert len([name for name in run.json["environments"].values() if " over " in name]) <= 2
    clone = max((project.desk.cache.root / "clones").glob("*/git"), key=os.path.getmtime)
    assert project.git("rev-list", "--objects", "--all", "--missing=print", folder=clone).count("?") >= 40
    assert pruning.sizes(project.desk.cache)["clones"] > 0


@pytest.mark.slow
def test_of_a_change_that_was_reverted_the_second_landing_is_named(project):
    project.begin()
    project.add(python=5)
    project.fill(12)
    project.add(python=1)
    again = project.add(python=5)
    project.publish()
    assert package(project.run())["commit"]["sha"] == project.history.shas[again]


@pytest.mark.slow
def test_a_revert_is_found_though_the_first_landing_came_in_a_large_merge(project):
    project.begin()
    fork, others = project.tip, {f"ours/m{number}.py": "A = 1\nB = 2\n" for number in range(4)}
    branch = project.history.commit(project.history.commit(fork, **others), python=5)
    project.tip = project.history.commit(project.add(**{"docs/a.md": "a"}), branch, python=5, **others)
    project.add(python=1)
    again = project.add(python=5)
    for text in ("A = 1\n", "C = 3\n"):
        for name in others:
            project.add(**{name: text})
    project.publish()
    assert package(project.run())["commit"]["sha"] == project.history.shas[again]


@pytest.mark.slow
def test_a_commit_beside_a_long_stretch_that_does_not_run_is_named(project):
    project.begin()
    culprit = project.add(python=5)
    project.add(does_not_import=True)
    project.fill(40)
    project.add(does_not_import=False)
    project.publish()
    commit = package(project.run())["commit"]
    assert (commit["sha"], commit["untested"]) == (project.history.shas[culprit], [])


@pytest.mark.slow
def test_a_commit_within_such_a_stretch_is_not_guessed(project):
    project.begin().fill(2)
    hidden = [project.add(does_not_import=True), project.add(python=5)]
    mended = project.add(does_not_import=False)
    project.publish()
    shas, run = project.history.shas, project.run()
    commit = package(run)["commit"]
    assert (commit["sha"], commit["untested"]) == (shas[mended], [shas[own] for own in hidden])
    assert (
        "One of 3 commits" in run.out and "(commit" not in (project.desk.folder / "envbisect-out/report.md").read_text()
    )


@pytest.mark.slow
@needs_cc
def test_a_python_twin_does_not_fool_the_overlay(project):
    """Over the bad release, all Python files from before the new name fall back on the twin, and look good."""
    project.begin(compiled=1).fill(2)
    culprit = project.add(compiled=5)
    project.fill(2)
    project.add(symbol="second", twin=5)
    project.publish()
    run = project.run()
    assert (package(run)["commit"]["sha"], package(run)["commit"]["how"]) == (project.history.shas[culprit], "build")
    assert "Compiled: ours/_fast.c" in run.out and "Building commits of ours" in run.err


@pytest.mark.slow
@needs_cc
def test_a_stale_incremental_build_is_not_believed(project):
    project.begin(compiled=1).fill(2)
    culprit = project.add(included=5)
    project.fill(2)
    project.add(symbol="second")
    project.publish()
    assert package(project.run())["commit"]["sha"] == project.history.shas[culprit]


@pytest.mark.slow
@needs_cc
def test_a_merge_that_a_stale_build_has_blamed_is_entered_again(project):
    planted = generate(1194, project.desk.folder)
    project.ends = [project.desk.env(f"{side}.yml", pip=[f"ours==1.{n}"]) for n, side in enumerate(("old", "new"))]
    assert (planted.kind, planted.mark(package(project.run()))) == ("an included file", "right")


@pytest.mark.slow
def test_a_patch_of_condas_is_named_and_not_the_commit_that_touches_its_file(project):
    project.begin().fill(2)
    project.add(**{"ours/tuning.py": "SCALE = 1  # tidied\n"})
    project.publish()
    desk = project.desk
    desk.channel = Channel(desk.folder / "channel")
    desk.channel.add_python()
    for tag, patch in (("v1.0", {}), ("v1.1", {"ours/tuning.py": "SCALE = 5\n"})):
        tree = files_of({**project.history.settings[project.tags[tag]], **patch})
        files = {f"site-packages/{path}": text for path, text in tree.items() if path.startswith("ours/")}
        desk.channel.add_module("ours", tag[1:], extra_files=files, recipe={"faster.patch": ""} if patch else {})
    desk.channel.index()
    project.ends = desk.env("old.yml", "ours=1.0"), desk.env("new.yml", "ours=1.1")
    found = package(run := project.run())
    assert (found["commit"], found["history"]["outcome"]) == (None, "packaging")
    assert "these patches: faster.patch" in run.out and "are not as in its tag: ours/tuning.py" in run.out


@pytest.mark.slow
@needs_cc
def test_a_build_out_of_reach_ends_with_a_script_that_git_bisect_can_run(project):
    culprit = project.simple({"compiled": 5}, compiled=1, **{f"kernels/k{n}.cu": "//\n" for n in range(100)})
    run = project.run(explain=True)
    assert (package(run)["commit"], package(run)["history"]["outcome"]) == (None, "out of reach")
    assert "7 commits, of which 1 change" in run.out and "roughly 50 min" in run.out
    project.git("clone", "--quiet", ".", clone := project.desk.folder / "clone")
    commands = " && ".join(re.findall(r"git bisect (?:start|run) .*", run.out))
    variables = {**os.environ, "PATH": f"{os.path.dirname(shutil.which('uv'))}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", commands], cwd=clone, env=variables, capture_output=True, text=True)
    assert f"{culprit} is the first bad commit" in done.stdout, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("old_is_a_release", [False, True])
def test_ends_that_are_commits_are_searched_between_with_no_flag(project, old_is_a_release):
    project.begin().fill(3)
    culprit, last = project.add(python=5), project.add(**{"docs/guide.md": "more"})
    project.publish()
    shas = project.history.shas
    old, new = (f"ours @ git+{project.folder.as_uri()}@{shas[number]}" for number in (2, last))
    project.ends = (
        project.desk.env("a.yml", pip=["ours==1.0" if old_is_a_release else old]),
        project.desk.env("b.yml", pip=[new]),
    )
    assert package(project.run(source=""))["commit"]["sha"] == shas[culprit]
    project.ends = f"ours==1.0 --no-index -f {project.desk.wheels}" if old_is_a_release else old, new
    assert package(project.run("--channel", project.desk.channel.url, source=""))["commit"]["sha"] == shas[culprit]


@pytest.mark.slow
def test_a_repository_that_cannot_be_had_leaves_the_release_standing_and_can_be_given_later(project, github):
    culprit = project.simple()
    github.write_text(github.read_text().replace("repository", "absent"))
    run = project.run("--to-commit", source="")
    assert (package(run)["first_bad"], package(run)["commit"]) == ("1.1", None)
    assert "cannot be cloned" in run.out and "--source ours=FOLDER" in run.out
    assert package(again := project.run())["commit"]["sha"] == culprit and "Resuming" in again.err


@pytest.mark.slow
def test_a_strangers_repository_under_the_name_in_the_metadata_is_not_run(project, github):
    project.simple()
    shutil.rmtree(project.folder)
    other = Generated()
    theirs = {path: "raise SystemExit\n" for path in files_of({}) if path.endswith(".py")}
    other.write(project.folder, 2, {"v1.0": other.commit(**theirs), "v1.1": other.commit(1, version="1.1")})
    run = project.run("--to-commit", source="")
    assert package(run)["history"]["outcome"] == "no repository" and "are not those of v1.0" in run.out


@pytest.mark.slow
def test_a_clone_says_its_size_first(project, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/repos/us/ours" else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"size": 250_000}).encode())

    project.simple()
    monkeypatch.setenv("ENVBISECT_CACHE", str(project.desk.folder / "cache"))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        run = project.run("--to-commit", source="")
        server.shutdown()
    assert "With them, it would be 250 MB." in run.err and package(run)["commit"] is None


@pytest.mark.slow
def test_text_from_a_repository_stays_text(project):
    subject = "<script>x</script> @all [a](https://b.example) `$(touch owned)` \x1b[31m \u202e"
    project.begin()
    project.add(python=5, subject=subject, author="*me* | @you", **{"ours/$(touch owned) *x*.py": "#\n"})
    project.publish()
    run = project.run(explain=True)
    html, markdown = ((project.desk.folder / f"envbisect-out/report.{own}").read_text() for own in ("html", "md"))
    outside_code = re.sub(r"(?s)(`+).+?\1", "", markdown)
    assert package(run)["commit"]["subject"] == subject and not re.search("[\x1b\u202e]", run.out + html + markdown)
    assert "<script>" not in html and not re.search(r"<script|@all|@you|b\.example|\*me", outside_code)
    assert not list(project.desk.folder.rglob("owned"))


@pytest.mark.slow
def test_a_hook_of_the_users_repository_does_not_turn_git_on_it(project, monkeypatch):
    culprit = project.simple({"compiled": 5}, compiled=1) if shutil.which("cc") else project.simple()
    project.git("clone", "--quiet", ".", own := project.desk.folder / "own")
    before = state_of(own)
    for name, value in (("GIT_DIR", own / ".git"), ("GIT_WORK_TREE", own), ("GIT_INDEX_FILE", own / ".git/index")):
        monkeypatch.setenv(name, str(value))
    assert package(project.run())["commit"]["sha"] == culprit and state_of(own) == before


@pytest.mark.slow
@pytest.mark.parametrize("find", ["failure", "difference"])
def test_the_report_alone_reproduces_it(project, tmp_path_factory, find):
    project.simple()
    project.run(find=find, explain=True)
    report, elsewhere = (project.desk.folder / "envbisect-out/report.md").read_text(), tmp_path_factory.mktemp("reader")
    name, script = re.search(r"(?s)Save this as (\S+):\n\n```text\n(.*?)```", report).groups()
    (elsewhere / name).write_text(script)
    command = re.search(r"(?s)It needs only uv\.\n\n```text\n(.*?)```", report)[1]
    done = subprocess.run(["bash", "-c", f"exec 2>&1; {command}"], cwd=elsewhere, capture_output=True, text=True)
    good, bad = done.stdout.split("bad\n")
    assert (good, bad.splitlines()[-1]) == {
        "failure": ("good\n", "AssertionError: too large"),
        "difference": ("good\n1\n", "5"),
    }[find]


@pytest.mark.slow
def test_the_api_takes_it_and_export_refuses_a_commit(project, monkeypatch):
    culprit = project.simple()
    monkeypatch.chdir(project.desk.folder)
    found = api.bisect(
        *project.ends, find="failure", script="work.py", to_commit=True, sources={"ours": project.folder}
    )
    assert found.culprits[0].packages[0].commit.sha == culprit
    name = next(name for name in found.json["environments"].values() if " over " in name)
    assert "which no lock can describe" in project.desk.run("export", name).err


@pytest.mark.slow
def test_a_file_that_the_build_generates_does_not_fool_the_overlay(project):
    head = "from ours import _settings\nSCALE = "
    project.begin(**{"settings.cfg": "NEW = False\n", "ours/tuning.py": f"{head}1\n"})
    project.add(**{"ours/tuning.py": f"{head}5 if _settings.NEW else 1\n"})
    culprit = project.add(**{"settings.cfg": "NEW = True\n"})
    project.publish()
    assert package(project.run())["commit"]["sha"] == project.history.shas[culprit]


@pytest.mark.slow
@needs_cc
def test_a_build_that_leaves_out_an_extension_does_not_blame_the_packaging(project):
    project.simple({"compiled": 5}, compiled=1, **{"optional.cfg": "on\n"})
    run = project.run()
    assert package(run)["history"]["outcome"] == "out of reach" and "release has: ours/_fast." in run.out


@pytest.mark.slow
def test_a_branch_that_was_not_pulled_is_not_called_good_again(project):
    culprit = project.simple()
    project.git("update-ref", "refs/heads/main", f"{culprit}~")
    run = project.run()
    assert package(run)["history"]["head"] is None and "main was not tried, since it ends before v1.1" in run.out


def test_a_source_is_checked_before_anything_runs(project):
    project.simple()
    project.git("clone", "--depth=1", project.folder.as_uri(), project.desk.folder / "shallow")
    assert "git -C shallow fetch --unshallow" in project.run(source="shallow").err
    assert "hunter2" not in project.run(source="http:/me:hunter2@host/ours").err
    assert "is no folder and no URL" in project.run(source="absent").err
    run = project.run("--source=uors=repository")
    assert run.code == 2 and "--source uors: no such package" in run.err
