"""Real probe processes in real prefixes."""

import ast
import os
import subprocess
import sys
import textwrap
import time
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest

from envbisect import probe
from envbisect.errors import BadInput
from envbisect.experiment.metric import Metric
from envbisect.experiment.protocol import Counted, Reference, Turns
from envbisect.measure import disturbances, procfs
from envbisect.measure.conditions import Past
from envbisect.measure.device import Device
from envbisect.measure.workload import Benchmark, Command
from envbisect.model.lock import Key
from envbisect.runtimes.host import inherited_variables
from tests.support.measuring import logs, measure
from tests.support.workloads import FAKE_TORCH


def test_the_probe_is_python_36_and_imports_nothing_of_ours():
    for file in Path(probe.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 6))):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            allowed = sys.stdlib_module_names - {"__future__", "dataclasses"} | {"torch", "_training", "_distributed"}
            assert {module.split(".")[0] for module in modules} <= allowed, file


def test_times_phases_after_warm_up_whatever_the_benchmark_prints(desk):
    sample = measure(
        desk,
        """
        import os, sys
        def setup():
            return iter([9.0, 0.8, 0.4, 0.2])
        def step(warming):
            print('{"steps": 1}'); os.write(2, b"\\xff"); assert sys.stdin.read() == ""
            spend(next(warming, 0.01))
            yield "forward"
            spend(0.03)
            yield "backward"
            return 0.25
        """,
    )
    expected = {"step": 0.04, "phase:forward": 0.01, "phase:backward": 0.03, "first-step": 9.03}
    assert {name: sample.metrics[name] for name in expected} == pytest.approx(expected)
    assert sample.seen.loss == 0.25


@pytest.mark.parametrize(
    "early", [[9.0], [9.0, 0.8, 0.4], [9.0, 0.2, 3.0], [9.0, 11.0]], ids=["none", "fading", "a late compiler", "long"]
)
def test_turns_hold_no_warm_up(desk, early):
    source = f"def setup(): return iter({early})\ndef step(warming): spend(next(warming, 0.2))"
    sample = measure(desk, source, protocol=Turns())
    assert (sample.metrics["step"], sample.steps) == (pytest.approx(0.2), 8)


@pytest.mark.parametrize(("costs", "turns"), [([0.1], 4), ([0.1, 0.1, 0.16], 9)], ids=["even", "scattered"])
def test_a_wide_gap_between_even_steps_ends_the_turns_early(desk, costs, turns):
    source = f"""
        import itertools, left
        def setup(): return itertools.cycle({costs})
        def step(costs): spend(next(costs) * float(left.VERSION))
        """
    samples = measure(desk, source, desk.lock("left=1.0"), desk.lock("left=2.0"))
    assert [len(sample.turns) for sample in samples] == [turns, turns]


def test_counted_steps_are_the_same_at_any_pace(desk):
    source = """
        import itertools, left
        def setup(): return itertools.count()
        def step(numbers): spend(next(numbers) * float(left.VERSION))
        """
    samples = measure(desk, source, desk.lock("left=1.0"), desk.lock("left=2.0"), protocol=Counted(7, 2, rounds=3))
    assert [(sample.steps, sample.metrics["step"]) for sample in samples] == [(7, 6), (7, 12)]


def test_the_fast_side_takes_only_the_steps_that_the_slow_one_had_time_for(desk):
    source = "import left\ndef step(_): spend(0.5 if left.VERSION == '2.0' else 0.125)"
    locks = map(desk.lock, ("left=2.0", "left=1.0"))
    assert [s.steps for s in measure(desk, source, *locks, protocol=Reference(4, matched=True))] == [8, 8]


def test_the_fast_side_still_runs_if_the_slow_one_fails_to_start(desk):
    source = "import left\nassert left.VERSION == '1.0'\ndef step(_): spend(0.125)"
    slow, fast = measure(desk, source, *map(desk.lock, ("left=2.0", "left=1.0")), protocol=Reference(2, matched=True))
    assert (slow.outcome, fast.outcome, fast.steps) == ("broken", "ok", 16)


@pytest.mark.timed
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(("work", "processes"), [("sum(range(100_000))", 1), ("time.sleep(0.002)", 2)])
def test_references_of_one_core_run_side_by_side_unless_they_then_do_otherwise(desk, work, processes):
    locks = [desk.lock(f"left={version}") for version in ("1.0", "2.0")]
    desk.write("b.py", f"import time\nbegan = time.time()\ndef step(_):\n    {work}\n    return began % 1e4")
    benchmark, past = Benchmark.named(str(desk.folder / "b.py"), {}), Past(of_one_core={own.id: True for own in locks})
    samples = measure(desk, benchmark, *locks, protocol=Reference(3), past=past)
    assert [sample.processes for sample in samples] == [processes] * 2
    assert (abs(samples[1].seen.loss - samples[0].seen.loss) < 3) == (processes == 1)
    assert set(Past().after(samples).of_one_core.values()) == {processes == 1}


def test_a_reference_is_never_paused(desk):
    source = "import os, signal\nsignal.signal(signal.SIGCONT, lambda *_: os._exit(9))\ndef step(_): spend(0.1)"
    outcomes = [measure(desk, source, protocol=protocol).outcome for protocol in (Reference(3), Turns())]
    assert outcomes == ["ok", "broken"]


def test_a_periodic_stall_counts_in_full(desk):
    source = """
        import itertools
        CYCLE = 10
        def setup():
            return itertools.cycle([0.01] * 9 + [0.91])
        def step(times):
            spend(next(times))
        """
    assert measure(desk, source).metrics["step"] == pytest.approx(0.1)


def test_a_time_is_shown_with_three_digits():
    shown = [Metric().show(seconds) for seconds in (0.002, 0.0999, 0.09999, 1234.5)]
    assert shown == ["2.00 ms", "99.9 ms", "100 ms", "1,234 s"]


def test_params_take_the_type_of_their_default(desk):
    source = """
        def setup(size=1, rate=0.5, fused=False, name="x", shape=None):
            assert (size, rate, fused, name, shape) == (3, 2.0, True, "007", [1, 2])
        def step(state):
            spend(0.05)
        """
    assert measure(desk, source, size="3", rate="2", fused="true", name="007", shape="[1,2]").outcome == "ok"


TURNS = """
    import os
    def state(pid):
        for _ in range(500):  # a signal takes a moment to land
            if (found := open(f"/proc/{pid}/stat").read().split()[2]) == "T":
                break
            time.sleep(0.01)
        return found
    def step(_):
        spend(0.1)
        with open(os.environ["LOG"], "a+") as log:
            log.seek(0)
            others = {line.split()[0] for line in log} - {str(os.getpid())}
            states = [state(pid) for pid in others if os.path.exists(f"/proc/{pid}")]
            log.write(f"{os.getpid()} {''.join(states) or '-'}\\n")
    """


def turns_taken(desk):
    log = logs(desk) / "log"
    samples = measure(desk, TURNS, desk.lock("left"), desk.lock("right"), variables={"LOG": str(log)})
    assert [sample.outcome for sample in samples] == ["ok", "ok"]
    rows = [line.split() for line in log.read_text().splitlines()]
    assert not any(Path("/proc", pid).exists() for pid, _ in rows)
    return len(list(groupby(pid for pid, _ in rows))), [states for _, states in rows if states != "-"]


def test_processes_take_turns_and_the_waiting_one_is_stopped(desk):
    switches, states = turns_taken(desk)
    assert switches >= 10 and set(states) == {"T"}


def test_processes_that_do_not_fit_together_run_one_after_the_other(desk, monkeypatch):
    monkeypatch.setattr(procfs, "available_memory", lambda: 0)
    switches, states = turns_taken(desk)
    assert switches == 3 and not states  # the first attempt, then each alone


@pytest.mark.parametrize(
    ("groups", "folder", "limit"),
    [
        ("0::/job/step\n", "job", "memory.max"),
        ("5:cpu,cpuacct:/\n4:memory:/job/step\n", "memory/job", "memory.limit_in_bytes"),
        ("4:memory:/job/step\n0::/other\n", "memory/job/step", "memory.limit_in_bytes"),
        ("4:memory:/docker/abc\n0::/\n", "memory", "memory.limit_in_bytes"),
    ],
)
def test_the_memory_limit_of_either_version_of_control_groups(monkeypatch, groups, folder, limit):
    used = "anon 300\n" if limit == "memory.max" else "rss 1\ntotal_rss_huge 2\ntotal_rss 300\n"
    folder = f"/sys/fs/cgroup/{folder}"
    files = {"/proc/self/cgroup": groups, f"{folder}/{limit}": "1000\n", f"{folder}/memory.stat": used}
    monkeypatch.setattr(procfs, "_read", lambda path: files.get(str(path), ""))
    assert procfs.available_memory() == 700


def test_says_once_before_the_first_timing_that_other_jobs_fill_the_cores(desk):
    desk.before = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    arguments = desk.env("env.yml", "left"), "--vary", "left=1.0,2.0", "--bench", desk.bench("def step(_): spend(1)")
    with subprocess.Popen([*desk.before, "nice", "-19", sys.executable, "-c", "while True: pass"]) as job:
        try:
            run = desk.run("matrix", *arguments, "--rounds", 2)
        finally:
            job.kill()
    assert run.code == 0 and run.err.count("This machine is busy: other jobs fill 1 of the 1 core") == 1, run.err
    assert run.err.index("is busy") < run.err.index("1.00 s")


@pytest.mark.parametrize(("ours", "is_busy"), [({0, 1}, True), ({1, 4}, True), ({4, 5}, False), ({1, 4, 5}, False)])
def test_only_the_cores_that_we_may_use_count_as_busy(monkeypatch, ours, is_busy):
    """Two are offline, and one waits for the disk."""
    rows = {0: "10 0 0 0 0", 1: "5 0 5 0 0", 4: "1 0 0 9 0", 5: "0 0 0 0 10"}
    looks = iter([dict.fromkeys(rows, "0 0 0 0 0"), rows])
    monkeypatch.setattr(procfs, "_read", lambda _: "".join(f"cpu{n} {row} 0 0 0\n" for n, row in next(looks).items()))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: ours)
    said = []
    disturbances.warn_of_busy_cores(SimpleNamespace(say=said.append))
    assert bool(said) == is_busy


def test_the_environment_is_activated_and_the_hosts_is_kept_out(desk, monkeypatch):
    for name in ("PYTHONPATH", "OMP_NUM_THREADS", "CONDA_PREFIX", "SLURM_JOB_ID"):
        monkeypatch.setenv(name, "host")
    hostile = "$(touch pwned) `touch pwned` '\"; x"
    lock = desk.lock("tuning=1.0", "defaults-file", variables={"SHARED": "file", "TEXT": hostile})
    source = """
        import os, sys
        def step(_):
            spend(0.1)
            assert os.environ["CONDA_PREFIX"] == sys.prefix and os.environ["PATH"].startswith(sys.prefix + "/bin:")
            open(os.environ["LOG"], "w").write(repr(dict(os.environ)))
        """
    assert measure(desk, source, lock, variables={"LOG": str(logs(desk) / "log"), "SHARED": "option"}).outcome == "ok"
    seen = ast.literal_eval((logs(desk) / "log").read_text())
    expected = {"WORKERS": "4", "FROM_PACKAGE": "yes", "SHARED": "file", "TEXT": hostile, "SLURM_JOB_ID": "host"}
    assert {name: seen[name] for name in expected} == expected
    assert not {"PYTHONPATH", "OMP_NUM_THREADS"} & seen.keys()
    assert lock.id in seen["TRITON_CACHE_DIR"]


def test_a_shells_start_up_file_runs_once_and_is_not_timed(desk):
    desk.write("bashrc", f"echo banner; echo ran >>{logs(desk)}/log; sleep 1; export FROM_BASHRC=yes")
    command = Command("bash -c 'test $FROM_BASHRC = yes'")
    sample = measure(desk, command, variables={"BASH_ENV": "$FOLDER/bashrc", "FOLDER": str(desk.folder)})
    assert sample.outcome == "ok" and sample.metrics["step"] < 1, sample.problem
    assert (logs(desk) / "log").read_text() == "ran\n" * sample.processes


def test_only_the_driver_comes_from_the_hosts_library_path(cache, tmp_path):
    for name in ("libcuda.so.1", "libnvidia-ml.so.1", "libcudnn.so.9", "libcudart.so.12"):
        (tmp_path / name).touch()
    folder = Path(inherited_variables(cache, {"LD_LIBRARY_PATH": f"/absent:{tmp_path}"})["LD_LIBRARY_PATH"])
    assert sorted(path.name for path in folder.glob("lib*")) == ["libcuda.so.1", "libnvidia-ml.so.1"]


def test_reports_what_was_loaded_and_what_was_shadowed(desk):
    (desk.folder / "right").mkdir()
    (desk.folder / "right" / "__init__.py").touch()
    sample = measure(
        desk, "import left, right\ndef step(_): spend(0.1)", desk.lock("left", "right", "engine"), inspect=True
    )
    assert [key for key in sample.loaded if key.name != "python"] == [Key("conda", "left")]
    assert str(desk.folder / "right" / "__init__.py") in sample.seen.shadowed


@pytest.mark.parametrize(
    ("body", "outcome", "problem"),
    [
        ("1 / 0", "broken", "ZeroDivisionError: division by zero"),
        ("raise SystemExit(0)", "broken", "SystemExit"),
        ("import os; os.kill(os.getpid(), 11)", "broken", "killed by signal 11"),
        ("time.sleep(600)", "timed-out", "one-off work, did not finish within 3 s"),
    ],
)
def test_a_failure_is_a_sample(desk, body, outcome, problem):
    sample = measure(desk, f"def step(_): {body}", timeout=3)
    assert sample.outcome == outcome and problem in sample.problem


def test_a_benchmark_can_spawn_workers_and_their_memory_counts(desk):
    source = """
        import multiprocessing
        def work(_):
            return len(b"x" * 200_000_000)
        def setup():
            pool = multiprocessing.get_context("spawn").Pool(1)
            assert pool.map(work, [0]) == [200_000_000]
            return pool
        def step(pool):
            spend(0.1)
        """
    assert measure(desk, source, timeout=20).metrics["memory"] > 200e6


def test_a_child_in_a_process_group_of_its_own_is_seen_and_ended(desk):
    desk.write(
        "big.py",
        "import os, time\nb = b'x' * 200_000_000\nprint(os.getpid(), flush=True)\ntime.sleep(600)",
    )
    sample = measure(desk, Command(f"timeout 600 python {desk.folder}/big.py >{logs(desk)}/pid; true"), timeout=4)
    assert sample.metrics["memory"] > 200e6
    pid = int((logs(desk) / "pid").read_text())
    for _ in range(500):  # a signal takes a moment to land
        if not procfs.peak_memory([pid]):
            break
        time.sleep(0.01)
    assert not procfs.peak_memory([pid])


def test_a_command_runs_in_the_environment_and_its_last_number_counts(desk):
    command = Command("echo rate 1; python -c 'import engine; print(\"rate\", engine.COST)'", r"rate (\S+)")
    assert measure(desk, command, desk.lock("engine=1.0")).metrics["printed"] == 0.01


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (Command("(echo oops; exit 3) | cat"), "exited with status 3\n    oops"),
        (Command("echo nothing", r"rate (\S+)"), "printed no positive number"),
    ],
)
def test_a_command_that_did_not_do_its_job_is_no_timing(desk, command, problem):
    sample = measure(desk, command)
    assert sample.outcome == "broken" and problem in sample.problem


def test_a_command_must_use_the_environments_python(desk):
    with pytest.raises(BadInput, match="same Python on both sides"):
        Command(f"cd /tmp && {sys.executable} train.py")
    desk.write("train.sh", f"{sys.executable} -c 'import time; time.sleep(1)'")
    assert measure(desk, Command(f"bash {desk.folder}/train.sh"), inspect=True).seen.foreign_python


def test_an_environments_python_is_its_own_wherever_the_binary_is(desk):
    command = Command("python -c 'import time; time.sleep(0.5)'")
    assert measure(desk, command, inspect=True).seen.foreign_python is None


def on_fake_gpu(desk, request, cuda):
    return measure(desk, f"CUDA = {cuda!r}" + textwrap.dedent(FAKE_TORCH), device=Device(request, "cuda:0"))


def test_queued_gpu_work_is_charged_to_the_phase_that_queued_it(desk):
    sample = on_fake_gpu(desk, "auto", "12.6")
    expected = {"phase:forward": 0.06, "phase:loss": 0, "step": 0.16, "device-memory": 7}
    assert {name: sample.metrics[name] for name in expected} == pytest.approx(expected)
    assert sample.seen.device == "cuda" and "incompatibility" in sample.seen.cudnn_error


def test_a_cpu_build_is_refused_on_the_gpu_but_taken_by_auto(desk):
    assert "cannot use CUDA: it is a CPU build" in on_fake_gpu(desk, "cuda", None).problem
    assert on_fake_gpu(desk, "auto", None).seen.device == "cpu"
