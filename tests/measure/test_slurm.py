"""Real jobs, on a cluster that these tests start."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from junitparser import JUnitXml

from envbisect.measure.journal import read_blocks
from tests.support.desk import wait_until
from tests.support.pairs import FILLERS, engines, pair
from tests.support.paths import ROOT
from tests.support.slurm_cluster import private_cluster
from tests.support.workloads import ENGINE, IN_ONE_RANK

pytestmark = pytest.mark.slurm

IN_JOBS = ["--executor", "slurm", "--slurm-partition", "main", "--slurm-time", "10m"]
# Each process notes its job, and waits for as long as there is a file named hold.
IN_A_JOB = f"""
import os
with open("jobs", "a") as file:
    print(os.environ["SLURM_JOB_ID"], file=file)
while os.path.exists("hold"):
    time.sleep(0.1)
{ENGINE}
"""


@pytest.fixture(scope="module")
def cluster():
    with private_cluster() as configuration:
        yield configuration


def queued():
    return subprocess.run(["squeue", "-h", "-o", "%i"], capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture(autouse=True)
def no_job_stays(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", cluster)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    yield
    wait_until(lambda: not queued())


def held_run(desk):
    desk.write("hold", "")
    process = desk.start(*engines(desk, IN_A_JOB), *IN_JOBS, "--writable=.", "--json", "-")
    wait_until(lambda: (desk.folder / "jobs").exists() or process.poll() is not None)
    return process


def test_gives_the_local_answer_although_a_job_is_cancelled(desk):
    process = held_run(desk)
    (job,) = queued()
    subprocess.run(["scancel", job], check=True)
    wait_until(lambda: job not in queued())
    (desk.folder / "hold").unlink()
    out, err = process.communicate()
    assert process.returncode == 0 and f"Job {job} ended without a result" in err, err
    found, jobs = json.loads(out), set((desk.folder / "jobs").read_text().split())
    assert found["culprits"][0]["packages"] == desk.run(*engines(desk)).json["culprits"][0]["packages"]
    assert len(jobs) <= 9 and found["slowdown"]["ratio"] == 3


def test_a_bundle_is_run_in_jobs(desk):
    ends = desk.env("old.yml", "engine=1.2"), desk.env("new.yml", "engine=1.3")
    desk.write("work.py", "import engine, os\nassert os.environ['SLURM_JOB_ID'] and engine.COST < 0.02")
    run = desk.run(*ends, "--command", "python work.py", "--find=failure", *IN_JOBS, explain=True)
    assert run.json["explanation"]["bundle"], run.out


def test_ctrl_c_cancels_the_job(desk):
    process = held_run(desk)
    assert queued()
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130


def test_a_job_that_cannot_run_is_an_error_and_no_wait(desk):
    files = engines(desk)
    for options, message in (
        (["--slurm-partition", "short"], "can never start: PartitionTimeLimit"),
        (["--slurm-partition", "absent"], "invalid partition"),
        (["--slurm-option", "comment=a\ntouch x"], "not an option of sbatch"),
    ):
        run = desk.run(*files, "--executor", "slurm", *options)
        assert run.code in (1, 2) and message in run.err, run.err


def test_the_variables_of_a_shell_or_an_outer_job_mislead_nothing(desk, monkeypatch):
    misleading = {"SBATCH_PARTITION": "absent", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1"}
    with monkeypatch.context() as patch:
        for name, value in {**misleading, "SQUEUE_PARTITION": "short"}.items():
            patch.setenv(name, value)
        _, new, *bench = engines(desk, f"import time; time.sleep(8)\n{ENGINE}")
        run = desk.run("profile", new, *bench, *IN_JOBS)
    assert run.code == 0 and "without a result" not in run.err, run.err


def test_another_gres_does_not_replace_the_gpu(desk, tmp_path, monkeypatch):
    (sbatch := tmp_path / "sbatch").write_text('#!/bin/sh\ngrep gres= "$1" >&2; exit 1')
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    arguments = [*engines(desk), *IN_JOBS, "--device", "cuda", "--slurm-option"]
    assert "--gres=gpu:1,scratch:10" in desk.run(*arguments, "gres=scratch:10").err
    assert "both ask for GPUs" in desk.run(*arguments, "gpus=2", "--slurm-gpus", 1).err


def test_the_budget_ends_a_wait_in_the_queue(desk):
    assert desk.run(*engines(desk), *IN_JOBS, "--slurm-option", "begin=now+1hour", "--budget", "5").code == 4


def test_the_budget_ends_the_wait_for_a_suspended_job(desk):
    desk.write("hold", "")
    process = desk.start(*engines(desk, IN_A_JOB), *IN_JOBS, "--writable=.", "--budget", "10")
    wait_until((desk.folder / "jobs").exists)
    subprocess.run(["scontrol", "suspend", *queued()], check=True)
    process.communicate(timeout=60)
    assert process.returncode == 4


def test_a_check_and_a_profile_run_in_jobs(desk):
    old, new, *bench = engines(desk, IN_A_JOB)
    assert desk.run("check", new, "--baseline", old, *bench, *IN_JOBS).code == 5
    assert desk.run("profile", new, *bench, *IN_JOBS).json["step"] == pytest.approx(0.03)
    run = desk.run("profile", new, *bench, *IN_JOBS, "--param", "absent=1")
    assert run.code == 2 and "has no parameter" in run.err
    assert not (desk.folder / "jobs").exists()  # a job's processes have views too


# A process only goes on once two nodes have had one.
MEETING = f"""
import os
open(f"met/{{os.uname().nodename}}", "w").close()
while not (os.listdir("met")[1:] or os.environ.get("IS_FIRST")):
    time.sleep(0.1)
{ENGINE}
"""
ON_ALL_NODES = ["--executor", "slurm", "--slurm-partition", "wide", "--writable=met", "--timeout=30", "--watch=1"]


def nodes_of_each_block(folder):
    blocks = [block for journal in folder.rglob("*.jsonl") for block in read_blocks(journal)]
    return [{sample.node for sample in block} for block in blocks]


def test_the_benchmarks_of_a_check_run_on_several_nodes_at_once(desk):
    (desk.folder / "met").mkdir()
    old, new, _, bench = engines(desk, MEETING)
    desk.write("other.py", (desk.folder / bench).read_text())
    run = desk.run("check", new, "--baseline", old, "--bench", bench, "--bench", "other.py", *ON_ALL_NODES)
    assert run.code == 5 and [own["ratio"]["ratio"] for own in run.json["benchmarks"]] == [3, 3], run.err
    assert set(map(len, nodes_of_each_block(desk.folder))) == {1}


def test_the_blocks_of_a_matrix_run_on_several_nodes_at_once(desk):
    (desk.folder / "met").mkdir()
    desk.bench(MEETING.replace('os.environ.get("IS_FIRST")', '__import__("left").VERSION == "1.0"'))
    axes = ["--vary", "left=1.0,2.0", "--vary", "right=1.0,2.0", "--vary", "engine=1.0,1.3"]
    axes += ["--vary", f"{FILLERS[0]}=1.0,2.0"]
    base = desk.env("base.yml", "left", "right", "engine", FILLERS[0])
    run = desk.run("matrix", base, *axes, "--bench", "bench.py", *ON_ALL_NODES)
    assert run.code == 0 and all(cell["value"] for cell in run.json["cells"]), run.out + run.err
    nodes = nodes_of_each_block(desk.folder)
    assert set(map(len, nodes)) == {1} and len(set.union(*nodes)) == 3


def test_the_guides_sbatch_script_works_as_written(desk):
    old, new, *bench = engines(desk)
    assert desk.run("cache", "add", old, new).code == 0
    submitted = ["sbatch", "--parsable", ROOT / "envs" / "check.sbatch", new, old, *bench]
    job = subprocess.run(submitted, cwd=desk.folder, capture_output=True, text=True, check=True).stdout.strip()
    wait_until(lambda: job not in queued())
    assert json.loads((desk.folder / f"check-{job}" / "check.json").read_text())["verdict"] == "fail"


def test_the_guides_ci_job_works_as_written(desk):
    (job,) = yaml.safe_load((ROOT / "docs" / "guide-admin.md").read_text().split("```yaml")[1].split("```")[0]).values()
    old, new = pair(desk, ["engine=1.0"], ["engine=1.2"])
    desk.write("suite.yml", f"threshold: 1.2\nbenchmarks: [{desk.bench(IN_A_JOB)}]")
    variables = os.environ | {"CANDIDATE": new, "IN_SERVICE": old, "PARTITION": "main", "GPUS": "0"}
    subprocess.run(["bash", "-ec", *job["script"]], cwd=desk.folder, env=variables, check=True)
    assert JUnitXml.fromfile(str(desk.folder / job["artifacts"]["reports"]["junit"])).tests == 1


def test_ranks_run_in_a_job(desk):
    run = desk.run(*engines(desk, IN_ONE_RANK), *IN_JOBS, "--ranks", 2, "--no-narrow")
    assert run.named == [["engine"]], run.out + run.err
