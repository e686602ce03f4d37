"""envbisect check, on the generated channels."""

import json
import sys
import textwrap
from dataclasses import replace

import pytest
from junitparser import Error, Failure, JUnitXml

from envbisect.commands.check.result import Agenda
from envbisect.commands.check.run import check
from envbisect.commands.check.sanity import IMPORTS, LAUNCHES, OWN_CUDNN, SAME_LOSS, SEES_GPU, sanity
from envbisect.commands.check.suite import Case, read_suite
from envbisect.commands.options import RunOptions
from envbisect.errors import BadInput
from envbisect.experiment.metric import Metric
from envbisect.experiment.sample import Sample, Seen
from envbisect.measure.conditions import Conditions
from envbisect.measure.device import choose_device
from envbisect.measure.workload import Benchmark
from envbisect.progress import Progress
from tests.support.pairs import engines, pair
from tests.support.paths import STORED
from tests.support.workloads import ENGINE, FAKE_TORCH
from tests.support.world import lock, pip

SUITE = """
threshold: 1.1
benchmarks:
  - bench.py
  - name: tolerant <&\u00e9>
    bench: bench.py
    params: {scale: 2}
    threshold: 4
  - command: python -c "print('rate', 7)"
    metric: 'higher:rate (\\d+)'
"""
SCALED = "import engine\ndef setup(scale=1): return scale\ndef step(scale): spend(scale * engine.COST)"


def outcomes(run):
    return {found["name"]: found["outcome"] for found in run.json["benchmarks"]}


@pytest.mark.slow
def test_a_suite_fails_names_the_culprit_and_writes_junit(desk):
    old, new, *_ = engines(desk, SCALED)
    run = desk.run(
        "check", new, "--baseline", old, "--suite", desk.write("suite.yml", SUITE), "--bisect", "--junit", "ci/out.xml"
    )
    assert (run.code, run.json["verdict"]) == (5, "fail")
    assert outcomes(run) == {"bench": "fail", "tolerant <&\u00e9>": "pass", "command": "pass"}
    found = run.json["benchmarks"][0]["bisection"]
    assert found["culprits"][0]["packages"][0]["first_slow"] == "1.3" and "Cause   engine" in run.out
    out = desk.folder / "envbisect-out"
    assert (out / found["folder"] / "fixed.yml").exists() and "tolerant &lt;&amp;" in (out / "check.html").read_text()
    (suite,) = JUnitXml.fromfile(str(desk.folder / "ci" / "out.xml"))
    assert (suite.tests, suite.failures, [case.is_passed for case in suite]) == (3, 1, [False, True, True])
    (failure,) = next(iter(suite)).result
    assert isinstance(failure, Failure) and "3.00x" in failure.message and "Cause   engine" in failure.text
    assert failure.text.startswith(failure.message)  # GitLab shows only the text


def test_passes_and_shares_the_error_rate_among_the_benchmarks(desk):
    old, new = pair(desk, ["engine=1.0"], ["engine=1.2"])
    one, three = (
        desk.run("check", new, "--baseline", old, "--threshold", "1.5", *["--bench", desk.bench(ENGINE)] * n)
        for n in (1, 3)
    )
    assert (one.code, three.code, list(outcomes(three))) == (0, 0, ["bench", "bench-2", "bench-3"])
    assert 1 < one.json["benchmarks"][0]["ratio"]["high"] < three.json["benchmarks"][0]["ratio"]["high"]


def test_what_is_not_settled_is_no_pass(desk):
    old, new, *bench = engines(desk)
    run = desk.run("check", new, "--baseline", old, *bench, "--budget", "0.001")
    assert run.code == 4
    (suite,) = JUnitXml.fromfile(str(desk.folder / "envbisect-out" / "junit.xml"))
    assert isinstance(next(iter(suite)).result[0], Error)
    assert desk.run("check", new, "--baseline", old, *bench, "--save-baseline", old).code == 2
    assert desk.run("check", old, "--save-baseline", "saved.json", *bench, "--budget", "0.001").code == 4


@pytest.mark.slow
def test_a_crash_or_another_loss_fails_the_candidate_and_a_crash_of_the_baseline_is_an_error(desk):
    old, new, *bench = engines(desk, "import engine\nassert engine.VERSION == '1.0', 'too new'\ndef step(_): spend(1)")
    run = desk.run("check", new, "--baseline", old, *bench)
    assert run.code == 5 and "It does not run: AssertionError: too new" in run.out
    assert desk.run("check", old, "--baseline", new, *bench).code == 1
    desk.bench("import engine\ndef step(_):\n    spend(1)\n    return engine.COST")
    run = desk.run("check", new, "--baseline", old, *bench)
    assert run.code == 5 and "returns 0.03, and 0.01 in the baseline" in run.out
    suite = desk.write("suite.yml", "benchmarks: [{bench: bench.py, compare_loss: false}]")
    assert desk.run("check", new, "--baseline", old, "--suite", suite).code == 0


def test_a_difference_that_relaxing_erased_is_no_pass(desk):
    old, new = desk.env("old.yml", "patched=1.0.5"), desk.env("new.yml", "patched=1.0.6")
    bench = desk.bench(ENGINE.replace("engine", "patched"))
    run = desk.run("check", new, "--baseline", old, "--bench", bench)
    assert run.code == 4 and "may hold the difference: patched" in " ".join(run.out.split())
    assert "--budget" not in run.out


@pytest.mark.slow
def test_a_candidate_that_crashes_now_and_then_is_no_pass(desk):
    source = f"import os\n{ENGINE}\nassert engine.VERSION == '1.0' or os.environ['PYTHONHASHSEED'] != '3', 'flaky'"
    old, new = pair(desk, ["engine=1.0"], ["engine=1.2"])
    options = ["--bench", desk.bench(source), "--threshold", "1.5"]
    assert desk.run("check", old, "--save-baseline", "saved.json", *options).code == 0
    for baseline in (old, "saved.json"):
        run = desk.run("check", new, "--baseline", baseline, *options)
        assert run.code == 4 and " processes of the candidate failed: AssertionError: flaky" in run.out


def test_a_command_that_ran_another_python_is_no_pass(desk):
    desk.write("train.sh", f"{sys.executable} -c 'import time; time.sleep(0.3); print(\"rate 7\")'")
    old, new, *_ = engines(desk)
    options = ["--command", "bash train.sh", "--metric", "higher:rate (\\d+)", "--threshold", "1.5"]
    run = desk.run("check", new, "--baseline", old, *options)
    assert run.code == 4 and "may not have used it" in " ".join(run.out.split())


def test_a_baseline_that_misses_the_gpu_is_not_held_against_the_candidate(desk):
    source = "import engine\nCUDA = engine.VERSION == '2.0' and '12.6'" + textwrap.dedent(FAKE_TORCH)
    old, new, *bench = engines(desk, source.replace("def setup(device)", "def unused(device)"))
    run = desk.run("check", new, "--baseline", old, *bench)
    assert run.code == 1 and "The baseline ran on the CPU" in run.err


@pytest.mark.slow
def test_a_close_call_goes_on_from_its_samples(desk):
    source = "import engine, os\nn = int(os.environ['PYTHONHASHSEED'])\n"
    source += "def step(_): spend(1 if engine.VERSION == '1.0' else 1.05 * (4, 0.25)[n % 2])"
    old, new, *bench = engines(desk, source)
    assert desk.run("check", new, "--baseline", old, *bench, "--threshold", "1.06").code == 4
    run = desk.run("check", new, "--baseline", old, *bench, "--threshold", "40")
    assert run.code == 0 and "Resuming with" in run.err


@pytest.mark.slow
def test_unpaired_times_are_refused_when_any_job_lands_on_other_hardware(desk, monkeypatch):
    old, _, _, bench = engines(desk)
    cases = [Case.of(Benchmark.named(str(desk.folder / bench)), Metric(), 1.05)]
    options = RunOptions(Conditions(cases[0].workload, choose_device("cpu")), desk.folder / "out", fresh=True)

    def checked(baseline, nodes, **more):
        monkeypatch.setattr("envbisect.measure.executor.hardware", lambda _: {"processor": next(nodes, "slow")})
        return check(desk.folder / old, baseline, options, Agenda(cases, **more), desk.cache, Progress())

    saved = desk.folder / "saved.json"
    with pytest.raises(BadInput, match="jobs ran on different hardware"):
        checked(None, iter(["fast"] * 3), save=saved)
    assert not saved.exists() and checked(None, iter(()), save=saved).outcome == "pass"
    with pytest.raises(BadInput, match="slow then, fast here"):
        checked(saved, iter(["slow", "slow", "fast"]))


@pytest.mark.slow
def test_a_saved_baseline(desk):
    old, new, *bench = engines(desk, SCALED)
    assert desk.run("check", old, "--save-baseline", "saved.json", *bench).code == 0
    run = desk.run("check", old, "--baseline", "saved.json", *bench)
    assert run.code == 0 and run.json["benchmarks"][0]["against_saved"]
    assert desk.run("check", desk.env("same.yml", "engine=1.2"), "--baseline", "saved.json", *bench).code == 0
    run = desk.run(
        "check", new, "--baseline", "saved.json", *bench, "--bisect", "--no-explain", "--save-baseline", "next.json"
    )
    assert run.code == 5 and "Timed again beside the saved" in run.out and "Cause   engine" in run.out
    assert not (desk.folder / "next.json").exists()
    run = desk.run("check", new, "--baseline", "saved.json", *bench, "--param", "scale=2")
    assert run.code == 2 and "other code, parameters" in run.err

    saved = json.loads((desk.folder / "saved.json").read_text())
    saved["times"]["bench"]["values"] = [0.001] * 12
    desk.write("saved.json", json.dumps(saved))
    assert desk.run("check", "same.yml", "--baseline", "saved.json", *bench).code == 0, "only the node was slower"
    for change, message in (
        ({"hardware": {**saved["hardware"], "gpus": ["NVIDIA H100"]}}, "gpus: ['NVIDIA H100'] then, [] here"),
        ({"envbisect_baseline": 3}, "newer envbisect"),
        ({"times": 1}, "damaged"),
    ):
        desk.write("saved.json", json.dumps(saved | change))
        run = desk.run("check", new, "--baseline", "saved.json", *bench)
        assert run.code == 2 and message in run.err


@pytest.mark.parametrize("number", [1, 2])
def test_a_stored_baseline_opens(number):
    from envbisect.commands.check.baseline import read_baseline

    saved = read_baseline(STORED / f"baseline-format-{number}.json")
    assert saved.times["bench"].values == pytest.approx([0.01] * 12) and saved.hardware["cores"] == 2
    assert saved.lock.managed_by("conda")[0].name == "engine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no benchmarks"),
        ("benchmarks:\n  - absent", "line 2: There is no benchmark"),
        ("benchmarks:\n  - bench: matmul\n    treshold: 2", "line 3: 'treshold' is not known"),
        ("threshold: 5%\nbenchmarks: [matmul]", "not a ratio above 1"),
        ("benchmarks:\n  - {bench: matmul, command: ls}", "either bench"),
        ("benchmarks:\n  - {command: ls, metric: backward}", "no metric 'backward'"),
    ],
)
def test_a_bad_suite_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "suite.yml").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_suite(tmp_path / "suite.yml", 1.05)


def test_the_sanity_pass_names_what_is_wrong():
    def copy(source):
        return {"version": "9.19.0", "source": source, "files": ["libcudnn.so.9"]}

    wheels = lock(pip("torch", "2.11.0"), pip("nvidia-cudnn-cu13", "9.19.0"))
    seen = Seen(torch="2.11.0", device="cuda", loss=1.0, stack={"cudnn": [copy("pip:nvidia-cudnn-cu13")]})
    good = Sample("id", "node", 0, "ok", {"startup": 1.0}, seen=seen)
    shadowed = {"cudnn": [copy("pip:nvidia-cudnn-cu13"), copy("/usr/lib/x86_64-linux-gnu")]}
    assert {check.outcome for check in sanity(wheels, good, True, 1.0)} == {"pass"}
    bundled = replace(good, seen=replace(seen, stack={"cudnn": [copy("inside torch")]}))
    assert {check.outcome for check in sanity(wheels, bundled, True, 1.0)} == {"pass"}
    for name, sample in {
        IMPORTS: replace(good, outcome="broken", metrics={}, seen=Seen()),
        SEES_GPU: replace(good, seen=replace(seen, device="cpu")),
        LAUNCHES: replace(good, outcome="broken", seen=Seen(), problem="no kernel image is available"),
        OWN_CUDNN: replace(good, seen=replace(seen, stack=shadowed)),
        SAME_LOSS: replace(good, seen=replace(seen, loss=2.0)),
    }.items():
        assert [check.name for check in sanity(wheels, sample, True, 1.0) if check.outcome == "fail"] == [name]


@pytest.mark.network
def test_the_sanity_pass_on_real_torch(online):
    good, without = online.forge("good.yml", "pytorch-cpu=1.1"), online.forge("without.yml", "python=3.6")
    run = online.run("check", good, "--baseline", good, "--bench", "matmul")
    assert run.code == 0 and [check["outcome"] for check in run.json["sanity"]] == [
        "pass",
        "skipped",
        "pass",
        "skipped",
        "pass",
    ]
    run = online.run("check", without, "--baseline", good)
    assert run.code == 5 and "No module named 'torch'" in run.out and set(outcomes(run).values()) == {"skipped"}
