"""Each test's result counts, however many there are and however much is printed."""

import pytest

from envbisect.experiment.failures import Failures
from envbisect.experiment.sample import Sample, Seen
from envbisect.experiment.symptom import Failure
from envbisect.measure.printed import PIECE, Printed
from tests.support.symptoms import ENGINE, blamed, sought

MANY = """
    import pytest
    @pytest.mark.parametrize("n", range(210))
    def test_always(n): raise OSError("no database")
    def test_zebra(): assert not BAD, "upgraded"
    """


def run_tests(desk, folder, source, flags, sets_the_path=False):
    command = f"PYTHONPATH={folder} " * sets_the_path + f"python -m pytest work.py {flags}"
    return sought(desk, "failure", source, "--command", command, "--env", f"PYTHONPATH={folder}", kind="")


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "sets_the_path"), [("--tb=line --no-summary", False), ("--tb=no", True)])
def test_one_more_failure_among_hundreds_is_found(desk, with_pytest, flags, sets_the_path):
    run = run_tests(desk, with_pytest, MANY, flags, sets_the_path)
    assert blamed(run) == ENGINE and "work.py::test_zebra - AssertionError: upgraded" in run.out
    assert len(run.json["symptom"]["tests_failing_in_both"]) == 210
    if not sets_the_path:
        old, new = (run.json[side]["facts"] for side in ("old", "new"))
        assert (old["tests"]["work.py::test_zebra"], new["tests"]["work.py::test_zebra"]) == ("passed", "failed")
        assert "upgraded" in new["tracebacks"]["work.py::test_zebra"]


@pytest.mark.slow
def test_a_suite_that_is_never_collected_is_no_all_clear(desk, with_pytest):
    desk.write("broken.py", "import nothing_of_that_name")
    run = run_tests(desk, with_pytest, "def test_it(): assert not BAD", "broken.py")
    assert run.code == 4 and "--continue-on-collection-errors" in run.out


def test_a_match_early_in_a_long_log_is_found(desk):
    source = "print('loss nan' if BAD else 'loss 1', flush=True)\nsys.stdout.write(('step ' * 20 + '\\n') * 10**5)"
    run = sought(desk, "failure", source, "--match", "^loss nan$", kind="--command")
    assert blamed(run) == ENGINE and run.out.splitlines()[1].strip() == "loss nan"


@pytest.mark.parametrize("offset", range(-30, 10, 7))
@pytest.mark.parametrize("filler", [b"x", b"\n"])
def test_what_lies_across_two_pieces_is_read_whole(offset, filler):
    signs = b"\nloss\nnan\nFAILED t.py::a - OSError: gone\n"
    output, printed = filler * (PIECE + offset) + signs + filler * (2 * PIECE), Printed("^loss\nnan$")
    for start in range(0, len(output), PIECE):
        printed.feed(output[start : start + PIECE])
    printed.finish()
    assert printed.match.text == "loss" and printed.of_pytest == {"t.py::a": "OSError: gone"}


def ran(**tests):
    failures = tuple(Failure("test", name, name) for name, outcome in tests.items() if outcome == "failed")
    return Sample("", "", 0, "broken" if failures else "ok", seen=Seen(failures=failures, tests=tests))


def test_an_environment_is_only_good_if_it_has_run_the_broken_test():
    reading = Failures([ran(a="passed", b="skipped")], [ran(a="failed", b="skipped")], [], "")
    others = ran(a="passed", b="skipped"), ran(a="skipped", b="passed"), ran(b="passed")
    assert list(map(reading.is_testable, others)) == [True, False, False]


@pytest.mark.parametrize(
    ("in_old", "in_new", "is_sought"),
    [("pf", "fp", False), ("pp", "fp", True), ("pf", "ff", True), ("ff", "fp", True)],
    ids=["flaky in both", "only in new", "broken for good", "another case always fails in old"],
)
def test_a_flaky_test_is_left_aside_only_if_it_is_so_on_both_sides(in_old, in_new, is_sought):
    outcomes = {"p": "passed", "f": "failed"}
    old = [ran(**{"t[1]": outcomes[letter], "t[2]": "passed"}) for letter in in_old]
    new = [ran(**{"t[1]": "passed", "t[2]": outcomes[letter]}) for letter in in_new]
    reading = Failures(old, new, [], "", excuses_flakes=True)
    assert bool(reading.sought) == is_sought and all(map(reading.is_testable, new))
    assert is_sought or not list(reading.reservations())


def test_a_test_that_new_does_not_run_is_no_all_clear():
    old = ran(a="passed", **{"b[1.0]": "passed"})
    assert "does not run them: a." in next(Failures([old], [ran(**{"b[2.0]": "passed"})], [], "").reservations())
    assert not list(Failures([old], [ran(a="passed", **{"b[2.0]": "passed"})], [], "").reservations())


@pytest.mark.slow
@pytest.mark.parametrize("site", ["namespaces"], indirect=True)
def test_pytest_is_heard_from_a_private_copy_of_the_files(site, with_pytest):
    run = run_tests(site, with_pytest, "def test_it(): assert not BAD", "--no-summary")
    assert blamed(run) == ENGINE and "a private copy" in run.err and "work.py::test_it - assert" in run.out


def test_a_message_with_an_empty_line_is_whole_unless_the_program_went_on():
    traceback = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    f()\nOSError: a\n\nb\n'
    for more, ending in (("", "a\n\nb"), ("step\n" * 20, "OSError: a")):
        printed = Printed()
        printed.feed((traceback + more).encode())
        printed.finish()
        assert printed.traceback("OSError").endswith(ending)
