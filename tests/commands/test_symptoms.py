"""--find failure and --find difference, as a user runs them on the generated channel."""

import json
import shlex
import shutil
import subprocess
import textwrap

import pytest

from envbisect import api
from tests.support.bundles import needs_micromamba
from tests.support.pairs import pair
from tests.support.paths import SHARED

BREAKS = "import engine\nif engine.COST > 0.02: raise ValueError(f'size {engine.VERSION} at {engine.__file__}')"


def bisected(desk, source, find, *options, old=("engine=1.0",), new=("engine=2.0",), kind="--command", **more):
    desk.write("work.py", textwrap.dedent(source))
    workload = {"--command": "python work.py"}.get(kind, "work.py")
    return desk.run(*pair(desk, old, new), kind, workload, "--find", find, *options, **more)


def boundaries(run):
    return sorted((p["name"], p["last_good"], p["first_bad"]) for c in run.json["culprits"] for p in c["packages"])


ENGINE = [("engine", "1.2", "1.3")]
BOTH = {"old": ["engine=1.0", "left=1.0"], "new": ["engine=2.0", "left=2.0"]}


def test_a_failure_is_named_with_its_error_in_few_processes(desk):
    run = bisected(desk, BREAKS, "failure")
    assert (run.code, run.json["find"], boundaries(run)) == (0, "failure", ENGINE)
    assert run.out.startswith("new.yml fails, and old.yml does not:\n  ValueError: size 2.0 at lib/")
    assert "Last good 1.2, first bad 1.3" in run.out and "slow" not in run.out and "fast" not in run.out
    assert run.json["cost"]["processes"] <= 25 and run.json["slowdown"]["ratio"] is None
    assert (
        "## new.yml fails, unlike old.yml, because of engine" in (desk.folder / "envbisect-out/report.md").read_text()
    )


@pytest.mark.slow
def test_a_difference_is_shown_where_the_two_part_and_versions_and_paths_are_none(desk):
    source = """
        import engine, filler0, random, sys, time
        began = time.time()
        time.sleep(engine.COST)
        print("engine", engine.VERSION, "at", engine.__file__, sys.prefix, object())
        print("filler0", filler0.VERSION, f"took {time.time() - began:.2f} s, at {time.time()} with", random.random())
        print("a warning" * (filler0.VERSION == "2.0"), file=sys.stderr)
        print("result", 7, 100 + engine.COST + random.gauss(0, 1e-9))
        """
    run = bisected(desk, source, "difference")
    assert boundaries(run) == ENGINE and "first in line 3 of the printed output, by 0.02 (relative 0.0002)" in run.out
    assert "good: result 7 100.0" in run.out and "bad:  result 7 100.0" in run.out
    run = bisected(desk, source, "difference", "--tolerance", "1e-3")
    assert (run.code, run.json["verdict"]) == (3, "not-reproduced") and "are a package's version" in run.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "kind", "options", "text"),
    [
        ("import engine, os\nif engine.COST > 0.02: os.abort()", "--command", [], "killed by signal 6"),
        (
            "import engine, time\ntime.sleep(999 * (engine.COST > 0.02))",
            "--command",
            ["--timeout", "1.5"],
            "did not finish",
        ),
        ("import engine, sys\nsys.exit('no' if engine.COST > 0.02 else 0)", "--script", [], "exited with status 1: no"),
        ("import engine\nprint('loss nan' if engine.COST > 0.02 else 1)", "--command", ["--match", "nan$"], "loss nan"),
        (
            "import engine\nn = iter(range(10**9))\ndef step(_): assert next(n) < 50 or engine.COST < 0.02",
            "--bench",
            ["--watch", "0.3"],
            "AssertionError",
        ),
        (
            (
                "import engine, time\nfor n in range(10**9):\n time.sleep(0.01)\n"
                " {}[1] if n == 9 and engine.COST > 0.02 else 0"
            ),
            "--script",
            ["--watch", "1", "--timeout", "5"],
            "KeyError: 1",
        ),
    ],
)
def test_each_kind_of_failure(desk, source, kind, options, text):
    run = bisected(desk, source, "failure", *options, kind=kind)
    assert boundaries(run) == ENGINE and text in run.out.splitlines()[1], run.out


@pytest.mark.slow
@pytest.mark.parametrize("other", ["sys.exit(125)", "raise ValueError('another matter')"])
def test_a_release_that_fails_otherwise_is_stepped_around(desk, other):
    run = bisected(desk, f"import engine, sys\nif engine.VERSION == '1.2': {other}\n{BREAKS}", "failure")
    assert boundaries(run) == [("engine", "1.1", "1.3")] and run.json["culprits"][0]["packages"][0]["untested"] == [
        "1.2"
    ]


@pytest.mark.slow
def test_a_failure_at_times_and_one_that_takes_two_changes(desk):
    at_times = (
        "import engine, os, random\n"
        "assert engine.COST < 0.02 or random.Random(os.environ['PYTHONHASHSEED']).random() > 0.4"
    )
    run = bisected(desk, at_times, "failure")
    assert boundaries(run) == ENGINE and " runs, and old.yml in 0 of " in run.out
    run = bisected(desk, "import engine, left\nassert engine.COST < 0.02 or left.VERSION == '1.0'", "failure", **BOTH)
    assert run.json["culprits"][0]["kind"] == "interaction" and boundaries(run) == [*ENGINE, ("left", "1.0", "2.0")]


@pytest.mark.slow
def test_ends_that_behave_alike_or_say_nothing(desk):
    run = bisected(desk, "print(1)", "failure")
    assert (run.code, run.json["verdict"]) == (3, "not-reproduced") and "no failure of its own in 17 runs" in run.out
    run = bisected(desk, "import numpi", "failure")
    assert run.code == 1 and "fails in old.yml" in run.err and "--with numpi" in run.err
    run = bisected(desk, "import random; print(hex(random.getrandbits(60))[1:].replace('x', 'x_'))", "difference")
    assert run.code == 4 and "nothing to compare" in run.out
    run = bisected(desk, BREAKS, "difference", "--tolerance", "1e-3")
    assert run.code == 1 and run.err.endswith(
        "'python work.py' --json answer.json --no-explain --verbose --find failure\n".replace(
            "answer", f"{desk.folder}/answer"
        )
    )


@pytest.mark.slow
def test_two_differences_that_add_up(desk):
    run = bisected(desk, "import engine, left\nprint(5 + engine.COST - float(left.VERSION) / 10)", "difference", **BOTH)
    assert boundaries(run) == [*ENGINE, ("left", "1.0", "2.0")] and run.out.count("It causes") == 2


@pytest.mark.slow
def test_returned_values_a_statement_and_a_file_are_compared(desk):
    late = "import engine\nn = iter(range(99))\ndef step(_): return {'loss': [1, engine.COST if next(n) > 6 else 0]}"
    run = bisected(desk, late, "difference", kind="--bench")
    assert boundaries(run) == ENGINE and "bad:  step 8[loss][1] = 0.03" in run.out
    run = desk.run("old.yml", "new.yml", "--setup", "import engine", "--stmt", "engine.COST", "--find", "difference")
    assert boundaries(run) == ENGINE and "good: --stmt = 0.01" in run.out
    run = bisected(
        desk,
        "import engine\nout = open('out.csv', 'w')\nout.write(f'a,b\\n1,{engine.COST}')",
        "difference",
        "--compare",
        "out.csv",
        kind="--script",
    )
    assert boundaries(run) == ENGINE and "first in line 2 of out.csv" in run.out
    run = bisected(desk, "print(1)", "difference", "--compare", "out.csv")
    assert run.code == 1 and "it did not write out.csv" in run.err


@pytest.mark.slow
def test_state_that_passes_between_the_sides_is_no_all_clear(desk):
    source = (
        "import engine, os\nif not os.path.exists('kept'): open('kept', 'w').write(str(engine.COST))\n"
        "print(open('kept').read())"
    )
    assert boundaries(bisected(desk, source, "difference")) == ENGINE


@pytest.mark.slow
@needs_micromamba
def test_a_newer_release_of_the_broken_package_is_tried_and_the_bundle_shows_both(desk):
    source = (
        "import engine, healed\ndef f():\n  assert engine.COST < 0.02 or healed.VERSION == '5.0', 'gone'\n"
        "f.__code__ = f.__code__.replace(co_filename=healed.__file__)\nf()"
    )
    run = bisected(
        desk, source, "failure", old=["engine=1.0", "healed=1.0"], new=["engine=2.0", "healed=1.0"], explain=True
    )
    remedies = {r["changes"][0]: r["outcome"] for r in run.json["explanation"]["remedies"]}
    assert remedies == {"healed=5.0=h0000000_0": "restores"} and "among them engine 2.0." in run.out
    assert run.out.count("The last good one is 1.2") == run.out.count("old.yml with the new engine") == 1
    bundle = shutil.copytree(desk.folder / "envbisect-out/reproduce", desk.folder / "elsewhere")
    shown = subprocess.run(["bash", bundle / "run.sh"], capture_output=True, text=True)
    assert "good exits with status 0" in shown.stdout and "bad exits with status 1" in shown.stdout
    assert "AssertionError: gone" in shown.stdout and "slow" not in (bundle / "README.md").read_text()


@pytest.mark.slow
def test_without_find_the_answer_leads_with_the_command_that_bisects_it(desk, monkeypatch):
    ends = pair(desk, ["engine=1.0"], ["engine=2.0"])
    run = desk.run(*ends, "--bench", desk.bench(f"{BREAKS}\ndef step(_): spend(1)"), "--metric", "startup")
    command = shlex.split(run.err.rpartition("To bisect that: ")[2])
    assert run.code == 1 and boundaries(desk.run(*command[1:])) == ENGINE
    run = desk.run(*ends, "--bench", desk.bench("import engine\ndef step(_): spend(1); return engine.COST"))
    first, second, *_ = run.out.splitlines()
    assert run.code == 3 and first.startswith("The first step returned 0.01") and second.endswith("--find difference")
    monkeypatch.chdir(desk.folder)
    found = api.bisect(*ends, bench="bench.py", find="difference", options=["--no-explain"])
    assert (found.verdict, found.culprits[0].packages[0].first_bad, found.slowdown.ratio) == ("culprit", "1.3", None)


CHECKED = {
    "failure": f"{BREAKS}\ndef step(_): spend(1)",
    "difference": "import engine\ndef step(_): spend(1); return engine.COST",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("find", "source"),
    [
        *CHECKED.items(),
        (
            "difference",
            (
                "import engine\nn = iter(range(10**6))\n"
                "def step(_): spend(1); return float('nan') if next(n) and engine.COST > 0.02 else 1"
            ),
        ),
    ],
)
def test_check_goes_on_to_the_culprit_of_a_crash_or_another_loss(desk, find, source):
    old, new = pair(desk, ["engine=1.0"], ["engine=2.0"])
    run = desk.run("check", new, "--baseline", old, "--bench", desk.bench(source), "--bisect", "--no-explain")
    found = run.json["benchmarks"][0]["bisection"]
    assert (run.code, found["find"], found["culprits"][0]["packages"][0]["first_bad"]) == (5, find, "1.3")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--find", "failure", "--metric", "memory"], "--metric does not apply to a failure"),
        (["--compare", "out.npy"], "Give --find difference"),
        (["--find", "failure", "--match", "("], "not a regular expression"),
    ],
)
def test_an_option_of_another_symptom_is_refused(desk, options, message):
    run = desk.run("a.yml", "b.yml", "--command", "true", *options)
    assert run.code == 2 and message in run.err


@pytest.mark.network
def test_a_pytest_suite_is_bisected_by_the_test_that_the_upgrade_broke(online):
    online.write(
        "test_app.py",
        "import numpy as np\ndef test_sum(): assert np.ones(3).sum() == 3\n"
        "def test_always_broken(): assert np.ones(3).sum() == 4\ndef test_limit(): assert np.Inf > 0\n",
    )
    run = online.run("numpy==1.26.4", "numpy==2.0.2", "--with", "pytest", "--command", "pytest -q", "--find", "failure")
    assert boundaries(run) == [("numpy", "1.26.4", "2.0.0")]
    assert "test_app.py::test_limit - AttributeError" in run.out.splitlines()[1]
    assert "Left aside, since it fails in both: test_app.py::test_always_broken." in run.out


TRUTHS = {file.parent: json.loads(file.read_text()) for file in sorted(SHARED.glob("cases/*/truth.json"))}
CASES = [case for case, truth in TRUTHS.items() if truth.get("symptom") in ("failure", "output")]


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_reported_failure_or_difference_gives_its_known_culprit(online, case):
    shutil.copytree(case, online.folder, dirs_exist_ok=True)
    truth, (old, new) = TRUTHS[case], (next(case.glob(f"{side}.*")).name for side in ("old", "new"))
    run = online.run(old, new, *truth["options"])
    package = run.json["culprits"][0]["packages"][0]
    assert (package["name"], package["last_good"], package["first_bad"]) == (
        truth["package"],
        truth["last_fast"],
        truth["first_slow"],
    )
    assert len(run.json["culprits"]) == 1 and run.json["cost"]["processes"] <= 25
