"""The whole program, run as a user runs it, on the generated channel."""

import json
import signal
import time
from pathlib import Path

import pytest

from tests.support.pairs import engines, pair
from tests.support.workloads import ENGINE


def test_names_the_package_and_the_release(desk):
    run = desk.run(*engines(desk))
    assert run.code == 0
    assert "Device: " in run.err and "spent, new is at 3x of old, 1 suspect left)" in run.err
    assert "Trying engine first" in run.err and "old with new engine: 30.0 ms" in run.err and "to go" not in run.err

    assert (run.json["schema"], run.json["verdict"]) == (1, "culprit")
    assert run.json["slowdown"]["low"] < run.json["slowdown"]["ratio"] == 3 < run.json["slowdown"]["high"]
    (culprit,) = run.json["culprits"]
    assert (culprit["kind"], culprit["ratio"], culprit["added"]) == ("single", 3, pytest.approx(0.02))
    contract = {
        "name": "engine",
        "manager": "conda",
        "old": "1.0",
        "new": "2.0",
        "old_build": "h0000000_0",
        "new_build": "h0000000_0",
        "last_fast": "1.2",
        "first_slow": "1.3",
        "boundary": "version",
        "untested": [],
    }
    assert [{key: package[key] for key in contract} for package in culprit["packages"]] == [contract]
    (journal,) = (desk.folder / "envbisect-out" / "journals").iterdir()
    samples = [sample for line in journal.read_text().splitlines() for sample in json.loads(line).get("samples", [])]
    assert run.json["cost"]["processes"] == len(samples)
    assert run.json["cost"]["environments"] == len({sample["lock"] for sample in samples})
    assert json.loads((desk.folder / "envbisect-out" / "result.json").read_text()) == run.json


def test_a_warm_up_that_holds_its_level_is_no_part_of_a_stark_slowdown(desk):
    source = """
        import engine, left
        def setup():
            return iter([1.0] * 3 * (left.VERSION == "2.0"))
        def step(warming):
            spend(10 * engine.COST + next(warming, 0))
        """
    files = pair(desk, ["engine=1.0", "left=1.0"], ["engine=2.0", "left=2.0"])
    run = desk.run(*files, "--bench", desk.bench(source), "--no-narrow")
    assert run.named == [["engine"]] and run.json["slowdown"]["ratio"] == 3


def test_a_stall_beside_a_stark_slowdown_is_a_second_culprit(desk):
    source = """
        import itertools, engine, left
        def setup():
            return itertools.cycle([0] * 7 + [2.0 * (left.VERSION == "2.0")])
        def step(stalls):
            spend(11 * engine.COST + next(stalls))
        """
    files = pair(desk, ["engine=1.0", "left=1.0"], ["engine=2.0", "left=2.0"])
    assert sorted(desk.run(*files, "--bench", desk.bench(source), "--no-narrow").named) == [["engine"], ["left"]]


def test_a_release_between_the_ends_is_not_blamed_for_its_late_warm_up(desk):
    source = """
        import engine
        def setup():
            return iter([0.25] * 3 * (engine.VERSION == "1.2"))
        def step(warming):
            spend(11 * engine.COST + next(warming, 0))
        """
    (culprit,) = desk.run(*engines(desk, source)).json["culprits"]
    assert (culprit["packages"][0]["last_fast"], culprit["packages"][0]["first_slow"]) == ("1.2", "1.3")


def test_names_a_variant(desk):
    files = pair(desk, ["tensor=1.0=fastblas*"], ["tensor=3.0=slowblas*"])
    run = desk.run(*files, "--bench", desk.bench("import tensor\ndef step(_): spend(tensor.COST)"))
    assert run.named == [["tensor"]] and run.json["culprits"][0]["packages"][0]["boundary"] == "build"


def test_names_a_wheel(desk):
    files = pair(desk, pip=(["spark==1.0"], ["spark==2.0"]))
    run = desk.run(*files, "--bench", desk.bench("import spark\ndef step(_): spend(spark.COST)"))
    assert run.named == [["spark"]] and run.json["culprits"][0]["packages"][0]["manager"] == "pip"


WORKERS = "import os, filler0\ndef step(_): spend(0.04 / int(os.environ.get('WORKERS', 4)))"


def test_names_an_activation_script_that_is_never_loaded(desk):
    assert desk.run(*pair(desk, ["tuning=1.0"], ["tuning=2.0"]), "--bench", desk.bench(WORKERS)).named == [["tuning"]]


def test_names_a_variable_and_prints_it_as_text(desk):
    files = pair(desk, variables=({}, {"WORKERS": "1", "TITLE": "[red]\x1b[2J"}))
    run = desk.run(*files, "--bench", desk.bench(WORKERS))
    assert "The variable WORKERS, (unset) -> '1'." in run.out
    assert run.json["culprits"][0]["packages"][0]["old"] is None
    assert r"'[red]\x1b[2J'" in desk.run("diff", *files).out


def test_steps_around_hybrids_that_crash(desk):
    files = pair(desk, *([f"{name}={version}" for name in ("runner", "plugin")] for version in ("1.0", "2.0")))
    run = desk.run(*files, "--bench", desk.bench("import runner\ndef step(_): spend(0.01 * float(runner.VERSION))"))
    assert [sorted(names) for names in run.named] == [["plugin", "runner"]]
    assert "Stepped around" in run.out and "wrong plugin" in run.out and run.json["broken"]


def test_names_an_interaction(desk):
    files = pair(desk, ["left=1.0", "right=1.0"], ["left=2.0", "right=2.0"])
    bench = desk.bench(
        "import left, right\ndef step(_): spend(0.03 if left.VERSION == right.VERSION == '2.0' else 0.01)"
    )
    run = desk.run(*files, "--bench", bench)
    assert run.json["culprits"][0]["kind"] == "interaction" and "together. Undoing either is enough" in run.out


def test_bisects_a_command_by_the_rate_that_it_prints(desk):
    desk.write("train.py", "import engine; print('speed:', 1 / engine.COST, 'images/s')")
    run = desk.run(*engines(desk)[:2], "--command", "python train.py", "--metric", r"higher:speed: (\S+)")
    assert run.named == [["engine"]] and "3.00x worse" in run.out and "100 -> 33.3" in run.out


@pytest.mark.slow
def test_bisects_a_command_by_its_time(desk):
    desk.write("train.py", "import engine, time; time.sleep(30 * (engine.COST - 0.01))")
    run = desk.run(*engines(desk)[:2], "--command", "python train.py", "--no-narrow", "--threshold", "2")
    assert run.named == [["engine"]] and " a run" in run.out and "not searched" in run.out


PHASED = """
    import engine, left
    ballast = b"x" * (200_000_000 if left.VERSION == "2.0" else 0)
    def step(_):
        spend(1.0)
        yield "forward"
        spend(engine.COST)
        yield "backward"
        return engine.COST
    """


@pytest.mark.parametrize(("metric", "named"), [("step", []), ("backward", [["engine"]]), ("memory", [["left"]])])
def test_the_metric_decides_the_culprit(desk, metric, named):
    files = pair(desk, ["engine=1.0", "left=1.0"], ["engine=2.0", "left=2.0"])
    run = desk.run(*files, "--bench", desk.bench(PHASED), "--metric", metric, "--no-narrow")
    assert run.named == named
    assert "returned 0.01 in old.yml and 0.03 in new.yml: the two sides may not be doing the same work" in run.out


@pytest.mark.slow
def test_a_slower_warm_up_is_pointed_out_and_can_be_bisected(desk):
    source = "import engine\nfirst = iter([100 * engine.COST ** 2 * 100])\ndef step(_): spend(next(first, 0.05))"
    run = desk.run(*engines(desk, source))
    assert run.code == 3 and "The first step got worse, 1.00 s -> 9.00 s" in run.out
    assert desk.run(*engines(desk, source), "--metric", "first-step").named == [["engine"]]


@pytest.mark.slow
def test_a_new_environment_that_hangs_is_at_least_that_slow(desk):
    files = [desk.env(f"{version}.yml", f"engine={version}") for version in ("1.0", "2.0")]
    bench = desk.bench("import engine\ndef step(_): spend(0.01) if engine.COST < 0.02 else time.sleep(600)")
    run = desk.run(*files, "--bench", bench, "--timeout", "2", "--no-narrow")
    assert run.named == [["engine"]] and "is at least 200x slower" in run.out
    assert run.json["slowdown"]["at_least"] and run.json["slowdown"]["high"] is None


def test_skip_and_hold(desk):
    (package,) = desk.run(*engines(desk), "--skip", "engine=1.3").json["culprits"][0]["packages"]
    assert (package["last_fast"], package["first_slow"], package["untested"]) == ("1.2", "2.0", ["1.3"])
    held = desk.run(*engines(desk), "--hold", "engine")
    assert held.code == 3 and "new.yml (with engine held)" in held.out


def test_the_same_file_twice_is_not_timed(desk):
    file = desk.env("env.yml", "engine")
    run = desk.run(file, file, "--bench", desk.bench("def step(_): raise SystemExit('ran')"))
    assert (run.code, run.json["verdict"], run.json["cost"]["processes"]) == (3, "no-slowdown", 0)


def test_irrelevant_changes_are_no_slowdown(desk):
    run = desk.run(*pair(desk, ["engine=1.0"], ["engine=1.0"]), "--bench", desk.bench(ENGINE))
    assert (run.code, run.json["verdict"], run.named) == (3, "no-slowdown", [])


def test_files_the_wrong_way_round(desk):
    old, new, *rest = engines(desk)
    run = desk.run(new, old, *rest)
    assert run.code == 3 and "If the files are the wrong way round, swap them." in run.out


def test_out_of_budget_is_inconclusive(desk):
    run = desk.run(*engines(desk), "--budget", "0.001")
    assert (run.code, run.json["verdict"], len(run.json["suspects"])) == (4, "inconclusive", 7)
    assert "The budget ran out" in run.out


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_process_and_resumes(desk, ending):
    stall = "import os\nif os.path.exists('stall') and len(os.listdir('pids')) > 6: time.sleep(600)\n"
    arguments = engines(desk, "import os\nopen(f'pids/{os.getpid()}', 'w').close()\n" + stall + ENGINE)
    (pids := desk.folder / "pids").mkdir()
    desk.write("stall", "")
    arguments = [*arguments, "--writable", "pids"]
    process = desk.start(*arguments)
    while len(list(pids.iterdir())) < 7 and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(ending)
    assert "The same command goes on from here" in process.communicate()[1] and process.returncode == 130
    assert not any(Path("/proc", pid.name).exists() for pid in pids.iterdir())

    (desk.folder / "stall").unlink()
    run = desk.run(*arguments)
    assert run.named == [["engine"]] and "Resuming with 4 samples" in run.err
    assert len(list(pids.iterdir())) - run.json["cost"]["processes"] in range(1, 5), "only those of one block were lost"


def test_diff(desk):
    old = desk.env("old.yml", "tensor=1.0=fastblas*", pip=["spark==1.0"])
    new = desk.env("new.yml", "tensor=3.0=slowblas*", variables={"A": "1"})
    run = desk.run("diff", old, new)
    assert run.code == 0 and "5 changes in 3 groups" in run.out
    assert run.json["groups"] == [["tensor", "slowblas", "fastblas"], ["pip:spark"], ["variable:A"]]
    changes = {change["name"]: (change["manager"], change["old"], change["new"]) for change in run.json["changes"]}
    assert changes["spark"] == ("pip", "1.0", None) and changes["tensor"] == ("conda", "1.0", "3.0")
    assert json.loads(desk.run("diff", old, new, "--json", "-").out) == run.json


@pytest.mark.parametrize(
    ("options", "source", "code", "message"),
    [
        ([], "def step(_): {}['key']", 1, "fails in old.yml: KeyError: 'key'"),
        ([], "import engine\ndef step(_): assert engine.COST < 0.02; spend(0.1)", 1, "fails in new.yml"),
        (["--timeout", "2"], "def step(_): time.sleep(600)", 1, "hangs in old.yml"),
        ([], "def run(): pass", 2, "it defines no step(state)"),
        (
            ["--param", "sise=1"],
            "def setup(size=2): pass\ndef step(_): pass",
            2,
            "no parameter 'sise' (its parameters: size)",
        ),
        (["--param", "size=big"], "def setup(size=2): pass\ndef step(_): pass", 2, "takes a value like 2"),
        (["--param", "size"], ENGINE, 2, "--param KEY=VALUE"),
        (["--metric", "backward"], ENGINE, 2, "gives no 'backward'"),
        (["--command", "true"], ENGINE, 2, "exactly one of --script, --stmt, --bench and --command"),
        (["--bench", "unet"], ENGINE, 2, "There is no benchmark 'unet'"),
        (["--device", "gpu"], ENGINE, 2, "'gpu' is not a device"),
        (["--device", "cuda:99"], ENGINE, 1, "the NVIDIA driver offers"),
        (["--threshold", "nan"], ENGINE, 2, "not a ratio above 1"),
        (["--suspect", "enigne"], ENGINE, 2, "Did you mean engine?"),
        (["--json", "old.yml"], ENGINE, 2, "would overwrite an input"),
        (["--out", "old.yml"], ENGINE, 2, "Cannot write to old.yml"),
    ],
)
def test_a_failure_gets_a_message_and_its_exit_code(desk, options, source, code, message):
    run = desk.run(*engines(desk, source), *options)
    assert (run.code, run.out) == (code, "") and message in run.err


def test_a_missing_file_or_channel(desk):
    good = desk.env("env.yml")
    nowhere = desk.write("nowhere.yml", f"channels: [{desk.folder.as_uri()}/absent]\ndependencies: [python]")
    for file, message in (("absent.yml", "absent.yml does not exist"), (nowhere, "A channel does not exist")):
        run = desk.run(file, good, "--bench", "unet3d")
        assert run.code == 2 and message in run.err
