"""The GitHub Action's own shell steps, and the guide's GitLab job, against a local repository."""

import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from tests.support.desk import write_tree
from tests.support.paths import ROOT
from tests.support.real_packages import conda_forge
from tests.support.workloads import FAKE_CLOCK

pytestmark = [pytest.mark.slow, pytest.mark.network]  # it installs envbisect, as a job does

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
*WORKFLOWS, GITLAB = re.findall(r"(?s)```yaml\n(.*?)```", (ROOT / "docs" / "guide-upgrade.md").read_text())
SECRET = "made-up-for-this-test"
TESTS = """
import unittest, motor
class Test(unittest.TestCase):
    def test_steady(self): pass
    def test_cost(self): assert motor.COST < 0.02, "\\n::error::dear"
"""
# It fails if it finds the made-up secret in its own variables, or in git's settings.
NO_SECRETS = """
import os, subprocess
settings = subprocess.run("git config --list; cat .git/modules/*/config", shell=True, capture_output=True, text=True)
assert "remote.origin.url" in settings.stdout and "for-this-" not in settings.stdout + str(os.environ)
assert os.environ["WANTED"] == "yes"
"""


def git(folder, *arguments):
    who = "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"
    return subprocess.run(
        ["git", *who, *arguments], cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


@pytest.fixture(scope="module")
def runner_temp(tmp_path_factory):
    """What one job leaves there, the next finds, as with the cache."""
    return tmp_path_factory.mktemp("runner")


class Project:
    def __init__(self, folder, channel, wheels, temp):
        self.origin, self.work, self.folder = folder / "origin", folder / "work", folder
        self.wheels, self.temp = wheels, temp
        self.options = f"--channel-map *={channel.url}"

    def pins(self, motor, flame="1.0"):
        return f"--no-index\n--find-links {self.wheels}\nmotor=={motor}  # the engine\nflame=={flame}\n"

    def pull_request(self, before, after):
        """Checked out as GitHub does: the test merge alone, onto a main that has moved on."""
        origin = write_tree(self.origin, before)
        git(origin, "init", "-b", "main")
        commits = []
        for branch, start, files in (("main", [], {}), ("bot", [], after), ("later", ["main"], {"README": ""})):
            git(origin, "checkout", "-B", branch, *start)
            git(write_tree(origin, files), "add", ".")
            git(origin, "commit", "-m", branch)
            commits.append(git(origin, "rev-parse", "HEAD"))
        git(origin, "merge", "--no-ff", "bot", "-m", "merge")
        git(self.folder, "clone", "--depth=1", origin.as_uri(), self.work)
        self.base, head, _ = commits
        event = {"pull_request": {"base": {"sha": self.base}, "head": {"sha": head}}}
        (self.folder / "event.json").write_text(json.dumps(event))

    def action(self, variables=(), **inputs):
        inputs = {name: own["default"] for name, own in ACTION["inputs"].items()} | {
            name.replace("_", "-"): value for name, value in inputs.items()
        }
        inputs["options"] += f" {self.options}"
        known = {f"inputs.{name}": value for name, value in inputs.items()}
        known["steps.python.outputs.python-path"] = sys.executable
        files = {name: self.folder / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        for file in files.values():
            file.write_text("")
        runner = {"GITHUB_ACTIONS": "true", "GITHUB_ACTION_PATH": ROOT, "RUNNER_TEMP": self.temp, **files}
        runner["GITHUB_EVENT_PATH"] = self.folder / "event.json"

        def filled(text):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: known[match[1]], text)

        (step,) = (step for step in ACTION["runs"]["steps"] if "run" in step)
        own = {name: filled(value) for name, value in step["env"].items()}
        done = self.shell(filled(step["run"]), {**runner, **own, **dict(variables)}, filled(step["working-directory"]))
        outputs = dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())
        summary = files["GITHUB_STEP_SUMMARY"].read_text()
        return SimpleNamespace(code=done.returncode, log=done.stdout, summary=summary, **outputs)

    def shell(self, script, variables, folder="."):
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
            cwd=self.work / folder,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert 'ci_check.py", line' not in done.stdout, done.stdout
        return done


@pytest.fixture
def project(tmp_path, channel, wheels, runner_temp):
    return Project(tmp_path, channel, wheels, runner_temp)


def test_a_green_upgrade_passes_and_its_packages_see_no_secret(project):
    before = {"requirements.txt": project.pins("1.0"), "look.py": NO_SECRETS}
    project.pull_request(before, {"requirements.txt": project.pins("1.3")})
    included = project.folder / "credentials.config"
    header = f'[http "https://example.org/"]\n\textraheader = AUTHORIZATION: basic {SECRET}\n'
    write_tree(project.work, {included: header, ".git/modules/part/config": header})
    git(project.work, "config", f"includeIf.gitdir:{project.work}/.git.path", included)
    git(project.work, "config", "http.https://example.org/.extraheader", f"AUTHORIZATION: basic {SECRET}")
    git(project.work, "remote", "add", "other", f"https://ci:{SECRET}@example.org/a.git")
    settings = git(project.work, "config", "--list")
    variables = dict.fromkeys(["GITHUB_TOKEN", "ACTIONS_RUNTIME_TOKEN", "DATABASE_URL"], SECRET) | {"WANTED": "yes"}
    job = project.action(variables, command="python look.py", pass_env="WANTED")
    assert (job.code, job.verdict, job.patch) == (0, "pass", ""), job.log
    assert "Pass: requirements.txt" in job.summary and "the baseline was not run" in job.summary
    assert git(project.work, "config", "--list") == settings and settings.count(SECRET) == 3
    assert not git(project.work, "status", "--porcelain")


def test_a_broken_upgrade_gets_a_patch_and_all_text_stays_text(project):
    folder, lock = "a $(touch made) b", "-x;touch made;requirements.txt"
    before = {f"{folder}/{lock}": project.pins("1.0"), f"{folder}/test_it.py": TESTS}
    project.pull_request(before, {f"{folder}/{lock}": project.pins("2.0", "2.0")})
    job = project.action(command="python -m unittest", working_directory=folder)
    assert (job.code, job.verdict) == (5, "fail"), job.log
    assert "test_cost" in job.summary and "motor 1.4" in job.summary and "+motor==1.3  # the engine" in job.summary
    first, *_, last = job.log.splitlines()
    assert first.startswith("::stop-commands::") and last == f"::{first.rpartition(':')[2]}::"
    assert not git(project.work, "status", "--porcelain") and not list(project.folder.rglob("made"))
    git(project.work, "apply", job.patch)
    assert "flame==2.0" in (project.work / folder / lock).read_text()
    assert project.action(command="python -m unittest", working_directory=folder).verdict == "pass"


def test_a_slower_upgrade_gets_a_patch(project):
    bench = FAKE_CLOCK + "import motor\ndef step(_): spend(motor.COST)"
    project.pull_request(
        {"requirements.txt": project.pins("1.0"), "bench.py": bench}, {"requirements.txt": project.pins("2.0")}
    )
    job = project.action(command="", find="failure slowdown", options="--bench bench.py --steps 3")
    assert (job.code, job.verdict) == (5, "fail") and "3.00x" in job.summary, job.log
    git(project.work, "apply", job.patch)
    assert "motor==1.3" in (project.work / "requirements.txt").read_text()


def test_a_lock_above_the_working_folder_is_found(project):
    before = {"requirements.txt": project.pins("1.0"), "parts/api/test_it.py": TESTS}
    project.pull_request(before, {"requirements.txt": project.pins("2.0")})
    job = project.action(command="python -m unittest", working_directory="parts/api")
    assert (job.code, job.verdict) == (5, "fail") and "motor 1.4" in job.summary, job.log


def test_what_cannot_be_checked_is_said(project):
    locks = {name: project.pins("1.0") for name in ("requirements.txt", "docs/requirements.txt")}
    project.pull_request(locks, {"NEWS": ""})
    assert project.action().verdict == "unchanged"
    write_tree(project.work, dict.fromkeys(locks, project.pins("1.1")))
    for given, words in (
        ({}, "Several locks have changed"),
        ({"base": "--upload-pack=touch made"}, "is not in the checkout"),
        ({"lock": "absent.lock"}, "absent.lock"),
        (
            {"lock": "requirements.txt", "variables": {"PIP_INDEX_URL": f"http://a:{SECRET}@127.0.0.1/"}},
            "holds a login",
        ),
    ):
        job = project.action(**given)
        assert (job.code, job.verdict) == (1, "error") and words in job.summary and SECRET not in job.log, job.log
    assert not list(project.folder.rglob("made"))


def test_a_night_is_compared_with_the_last_green_lock(project):
    project.pull_request({"test_it.py": TESTS}, {"NEWS": ""})
    nights = []
    for motor in ("2.0", "1.2", "2.0"):
        (project.work / "requirements.txt").write_text(project.pins(motor))
        nights.append(project.action(command="python -m unittest", lock="requirements.txt", base="last-green"))
    assert [night.verdict for night in nights] == ["inconclusive", "pass", "fail"], [night.log for night in nights]
    assert "against last-green.requirements.txt" in nights[2].summary and "motor 1.4" in nights[2].summary
    assert git(project.work, "status", "--porcelain") == "?? requirements.txt"
    assert (project.temp / "envbisect-out" / "upgraded" / "requirements.txt").read_text() == project.pins("2.0")
    git(project.work, "apply", nights[2].patch)


def test_the_gitlab_job(project):
    before = {"requirements.txt": project.pins("1.0"), "test_it.py": TESTS}
    project.pull_request(before, {"requirements.txt": project.pins("2.0")})
    jobs = yaml.safe_load(GITLAB)
    (line,) = jobs["upgrade"]["script"]
    line = line.replace("/opt/envbisect", str(ROOT)).replace("pytest -q", "python -m unittest")
    done = project.shell(f"{line} --options='{project.options}'", {"CI_MERGE_REQUEST_DIFF_BASE_SHA": project.base})
    assert done.returncode == 5, done.stdout
    assert (
        "Cause: motor 1.3 -&gt; 1.4" in (project.work / jobs[".envbisect"]["artifacts"]["reports"]["junit"]).read_text()
    )
    assert all((project.work / kept).is_dir() for kept in jobs[".envbisect"]["cache"]["paths"])
    git(project.work, "apply", "envbisect-out/fix.patch")


def test_the_action_and_the_guides_workflows_pass_actionlint(tmp_path):
    """It reads only an action's inputs and outputs. So the steps are given to it as those of a workflow too."""
    inputs = {name: {"type": "string", "default": own["default"]} for name, own in ACTION["inputs"].items()}
    outputs = {name: own["value"] for name, own in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    steps = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}})
    texts = [steps, *(text.replace("OWNER/envbisect@COMMIT", "./") for text in WORKFLOWS)]
    git(write_tree(tmp_path, {f".github/workflows/{n}.yml": text for n, text in enumerate(texts)}), "init")
    shutil.copy(ROOT / "action.yml", tmp_path)
    programs = conda_forge("actionlint", "shellcheck") / "bin"
    command = [programs / "actionlint", "-shellcheck", programs / "shellcheck"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(texts)) == (0, "", 3)
