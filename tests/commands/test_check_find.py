"""envbisect check --find: the guard for a pull request."""

import textwrap

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped

from envbisect import api
from envbisect.measure.passed_tests import passed_tests
from tests.support.desk import said
from tests.support.symptoms import HEAD

slow = pytest.mark.slow
# Each run that is not of some tests alone leaves a line.
COUNTING = "\ndef test_counted(): print(engine.VERSION, file=open('runs/log', 'a'))\n"


@pytest.fixture
def checked(desk, with_pytest):
    """Checks engine 2.0, which is BAD, against 1.0."""
    (desk.folder / "runs").mkdir()

    def check(
        source, *options, command="python -m pytest -q", new=("engine=2.0",), old=("engine=1.0",), find="failure"
    ):
        desk.write("test_work.py", HEAD + "import pytest\n" + textwrap.dedent(source))
        ends = desk.env("new.yml", *new), "--baseline", desk.env("old.yml", *old)
        given = "--command", command, "--env", f"PYTHONPATH={with_pytest}", "--writable", "runs", "--find", find
        return desk.run("check", *ends, *given, *options)

    return check


def runs(desk):
    return (desk.folder / "runs" / "log").read_text().split()


def junit(desk):
    (suite,) = JUnitXml.fromfile(str(desk.folder / "envbisect-out" / "junit.xml"))
    return {case.name: next(iter(case.result), None) for case in suite}


def test_a_candidate_that_passes_takes_one_run_and_no_baseline(desk, checked):
    run = checked(COUNTING, old=["engine=1.0", "faulty"])
    assert (run.code, runs(desk)) == (0, ["2.0"]), said(run)
    assert "old.yml" not in run.err and "Tests passed: 1." in run.out and junit(desk) == {"command": None}


def test_each_broken_test_is_a_case_and_one_that_fails_in_both_is_left_aside(desk, checked):
    source = """
        def test_always(): raise OSError("no database")
        def test_one(): assert not BAD, "<upgraded>"
        def test_two(): assert 1 / (not BAD)
        """
    run = checked(textwrap.dedent(source) + COUNTING)
    assert (run.code, runs(desk)) == (5, ["2.0", "1.0"]), said(run)
    cases = junit(desk)
    kinds = {name.partition("::")[2]: type(result) for name, result in cases.items()}
    assert kinds == {"test_one": Failure, "test_two": Failure, "test_always": Skipped}
    assert 'assert not BAD, "<upgraded>"' in cases["test_work.py::test_one"].text
    assert "ZeroDivisionError" in run.out and "Left aside" in run.out


@slow
def test_tests_that_fail_in_both_take_one_run_of_each_side(desk, checked):
    run = checked("def test_always(): raise OSError" + COUNTING)
    assert (run.code, runs(desk)) == (0, ["2.0", "1.0"]), said(run)
    assert run.json["benchmarks"][0]["tests_failing_in_both"] == ["test_work.py::test_always"]


FAILS_FIRST = "def test_ok(): pass\ndef test_a(): raise OSError\ndef test_b(): assert not BAD"
NO_PASS = {
    "no test is collected": ("", "python -m pytest", 4, "no tests ran"),
    "that is hidden": ("", "python -m pytest || true", 4, "No test passes"),
    "unittest finds none": ("", "python -m unittest || true", 4, "No test passes"),
    "all are skipped": ("def test_a(): BAD and pytest.skip()", "python -m pytest", 4, "does not run them"),
    "all fail in both": ("def test_a(): raise OSError", "python -m pytest", 4, "No test passes"),
    "-x": (FAILS_FIRST, "python -m pytest -x", 4, "Leave out -x"),
    "neither is collected": ("import nothing_of_that_name", "python -m pytest", 4, "No module named"),
    "an early exit": ("def test_a(): pass\ndef test_b(): BAD and pytest.exit('', 0)", "python -m pytest", 4, "test_b"),
    "no such command": ("", "pytset -q", 4, "pytset: command not found"),
    "status 125": ("sys.exit(125 * BAD)", "python test_work.py", 4, "status 125"),
    "both crash": ("raise OSError(engine.VERSION)", "python test_work.py", 4, "The baseline does not pass"),
    "the status is hidden": ("def test_a(): assert not BAD", "python -m pytest || true", 5, "test_a"),
    "a later part breaks": (
        "def test_a(): raise OSError\ndef test_b(): pass\nassert not (BAD and __name__ == '__main__')",
        "python -m pytest && python test_work.py",
        4,
        "the rest of the command",
    ),
    "a crash after the tests": (
        "def test_a(): raise OSError\ndef test_b(): pass\nBAD and __import__('atexit').register(os.abort)",
        "python -m pytest",
        5,
        "signal",
    ),
    "only after another test": (
        "seen = []\ndef test_a(): seen.append(BAD)\ndef test_b(): assert not any(seen)",
        "python -m pytest",
        5,
        "test_b",
    ),
}


@slow
@pytest.mark.parametrize(("source", "command", "code", "words"), NO_PASS.values(), ids=NO_PASS)
def test_no_false_all_clear(desk, checked, source, command, code, words):
    run = checked(source, command=command)
    assert run.code == code and words in " ".join(run.out.split()), said(run)
    assert any(isinstance(result, Error if code == 4 else Failure) for result in junit(desk).values())


@slow
@pytest.mark.parametrize(
    ("new", "code", "words"),
    [
        (["engine=2.0", "faulty"], 5, "does not install"),
        (["engine=1.0", "patched=1.0.2"], 4, "could not be built as they were asked for"),
    ],
)
def test_a_candidate_that_cannot_be_had_does_not_pass(checked, new, code, words):
    run = checked("def test_a(): pass", new=new, old=["engine=1.0", "patched=1.0.4"])
    assert run.code == code and words in said(run), said(run)


@slow
@pytest.mark.parametrize("old", [["engine=1.0", "faulty"], ["nothing-of-that-name"]])
def test_a_baseline_that_cannot_be_had_excuses_nothing(checked, old):
    run = checked(FAILS_FIRST, old=old)
    assert run.code == 4 and "test_work.py::test_b" in run.out, said(run)


@slow
@pytest.mark.parametrize(("bad", "code"), [("BAD and len(log) == 1", 4), ("len(log) % 2", 0)])
def test_a_flaky_test_is_left_aside_only_if_it_fails_in_the_baseline_too(desk, checked, bad, code):
    source = f"""
        import unittest
        class Test(unittest.TestCase):
            def test_steady(self): pass
            def test_flaky(self):
                with open(f"runs/{{engine.VERSION}}", "a") as file: file.write("x")
                log = open(f"runs/{{engine.VERSION}}").read() + ("" if BAD else "x")
                assert not ({bad})
        """
    run = checked(source, command="python -m unittest")
    assert run.code == code and "test_flaky" in run.out, said(run)


@slow
def test_a_saved_baseline_is_run_only_if_the_candidate_fails(desk, checked):
    assert checked(COUNTING, "--save-baseline", "saved.json", new=["engine=1.2"]).code == 0
    assert checked(COUNTING, "--baseline", "saved.json").code == 0 and runs(desk) == ["1.2", "2.0"]
    run = checked("def test_a(): assert not BAD" + COUNTING, "--baseline", "saved.json")
    assert run.code == 5 and runs(desk)[2:] == ["2.0", "1.2"], said(run)


@slow
def test_a_pass_is_not_resumed_after_the_tests_have_changed(checked):
    options = "--find", "slowdown", "--threshold", "1.0001", "--budget", "6"
    assert checked("def test_a(): pass", *options).json["benchmarks"][0]["outcome"] == "pass"
    assert checked("def test_a(): assert not BAD", *options[:-1], "60").code == 5


@slow
@pytest.mark.parametrize(
    ("source", "options", "code"),
    [
        ("print('loss', 1.5)", [], 0),
        ("print('loss', 1 + engine.COST)", [], 5),
        ("print('loss', 1 + engine.COST)", ["--tolerance", "0.1"], 0),
        ("print('loss 1 at', time.time(), os.getpid())", [], 0),
        ("pass", [], 4),
        ("print(1); assert not BAD", [], 5),
    ],
)
def test_a_difference(desk, checked, source, options, code):
    run = checked(source, *options, command="python test_work.py", find="difference")
    assert run.code == code, said(run)
    if "COST" in source and code:
        assert "candidate: loss 1.03" in run.out and "baseline:  loss 1.01" in junit(desk)["command"].text


@slow
def test_match_and_a_script_that_fails_after_its_loop(desk, checked):
    source = "print('loss nan' if BAD else 'loss 1')"
    assert checked(source, "--match", "nan", command="python test_work.py").code == 5
    desk.write("long.py", HEAD + "for step in range(10**6):\n    time.sleep(0.01)\nassert not BAD")
    run = desk.run("check", "new.yml", "--baseline", "old.yml", "--script", "long.py", "--find=failure", "--steps=5")
    assert run.code == 5 and "AssertionError" in run.out, said(run)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--match x", "--match does not apply to a slowdown"),
        ("--find failure --find slowdown --tolerance 1", "Give --find difference"),
        ("--find failure --apply", "Give --bisect"),
        ("--find failure --baseline absent.yml", "absent.yml"),
    ],
)
def test_bad_input(desk, options, words):
    run = desk.run("check", desk.env("new.yml"), "--baseline", "new.yml", "--command", "true", *options.split())
    assert run.code == 2 and words in run.err


@pytest.mark.parametrize(
    ("output", "passed"),
    [
        ("Ran 0 tests in 0.000s\n\nOK", 0),
        ("Ran 5 tests in 0.1s\n\nFAILED (failures=1, skipped=2)", 2),
        ("=== 1 failed, 12 passed, 3 skipped in 0.5s ===", 12),
        ("no tests ran in 0.01s", 0),
        ("loss 0.5", None),
    ],
)
def test_passed_tests_are_counted_from_what_is_printed(output, passed):
    assert passed_tests({}, output) == passed


@slow
def test_junit_names_each_tests_culprit_and_the_suite_is_not_run_again_on_the_ends(desk, checked):
    source = """
        import left
        def test_engine(): assert not BAD
        def test_left(): assert left.VERSION == "1.0"
        def test_counted(): print(f"{engine.VERSION},{left.VERSION}", file=open("runs/log", "a"))
        """
    run = checked(source, "--bisect", new=["engine=2.0", "left=2.0", "right=2.0"], old=["engine=1.0", "left=1.0"])
    cases = junit(desk)
    assert run.code == 5 and "Cause: engine 1.2 -> 1.3." in cases["test_work.py::test_engine"].message, said(run)
    assert "Cause: left 1.0 -> 2.0." in cases["test_work.py::test_left"].message
    assert runs(desk).count("2.0,2.0") == runs(desk).count("1.0,1.0") == 1


THREE = """
import engine, left, patched
assert left.VERSION == "1.0"
def step(_):
    spend(engine.COST)
    return patched.COST
"""


@slow
def test_apply_writes_one_fix_for_three_symptoms(desk, monkeypatch):
    old = desk.env("old.yml", "engine=1.0", "left=1.0", "patched=1.0.1", "right=1.0")
    new = desk.env("new.yml", "engine=2.0", "left=2.0", "patched=1.1.0", "right=2.0")
    monkeypatch.chdir(desk.folder)
    asked = {"find": ["slowdown", "difference", "failure"], "bench": desk.bench(THREE), "steps": 3}
    found = api.check(new, old, **asked, bisect=True, apply=True)
    assert (found.verdict, found.written) == ("fail", [str(desk.folder / new)]), found.json["summary"]
    culprits = {b.find: b.bisection.culprits[0].packages[0].name for b in found.benchmarks}
    assert culprits == {"failure": "left", "difference": "patched", "slowdown": "engine"}
    assert set(found.json["fix"]["outcomes"].values()) == {"pass"}
    versions = {package.name: package.version for package in desk.locks(new)[0].packages.values()}
    assert versions.items() >= {"engine": "1.2", "left": "1.0", "patched": "1.0.4", "right": "2.0"}.items()
    assert api.check(new, old, **asked).verdict == "pass"


@slow
def test_a_fix_that_brings_an_earlier_symptom_back_is_not_written_as_it_is(desk):
    """The release of engine that is fast enough changes the result beside the new right."""
    old, new = desk.env("old.yml", "engine=1.0", "right=1.0"), desk.env("new.yml", "engine=2.0", "right=2.0")
    source = """
        import engine, right
        def step(_):
            spend(engine.COST)
            return "odd" if (right.VERSION, engine.COST) == ("2.0", 0.01) else "even"
        """
    given = "check", new, "--baseline", old, "--bench", desk.bench(source), "--find=difference", "--find=slowdown"
    run = desk.run(*given, "--bisect", "--apply")
    assert run.code == 5 and run.json["fix"]["written"], said(run)
    assert desk.run(*given).code == 0


@slow
def test_a_bisection_is_applied_from_python(desk, monkeypatch):
    old, new = desk.env("old.yml", "engine=1.0"), desk.env("new.yml", "engine=2.0")
    monkeypatch.chdir(desk.folder)
    asked = {"command": "python -c 'import engine; print(engine.COST)'", "find": "failure", "match": "0.03"}
    assert api.bisect(old, new, **asked, apply=True).written == [str(desk.folder / new)]
    assert api.check(new, old, **asked).verdict == "pass"


@slow
def test_nothing_is_written_without_a_fix(desk, checked):
    run = checked(FAILS_FIRST, "--bisect", "--apply", new=["engine=2.0", "faulty"])
    assert run.code == 5 and "Nothing was written" in run.out and "faulty" in (desk.folder / "new.yml").read_text()
