"""What counts as the same failure."""

import pytest

from envbisect.experiment.failures import Failures
from envbisect.experiment.sample import Sample, Seen
from envbisect.measure.failures import read_failures, skipped_tests

FAILED = "the command exited with status 1"


def raised(error, file="/a/site-packages/lib/core.py", function="run", code="go()"):
    output = (
        f'Traceback (most recent call last):\n  File "{file}", line 3, in {function}\n    {code}\n    ^^^\n{error}\n'
    )
    return read_failures(output, FAILED, False, "")[0]


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        (raised("ValueError: 3 at /x/y.py"), raised("ValueError: 4.5 at /z.py", "/b/site-packages/lib/core.py"), True),
        (raised("lib.Error: cannot load it"), raised("lib.errors.Error: cannot load it, sorry"), True),
        (raised("ValueError: bad size"), raised("ValueError: bad size", function="_run"), True),
        (raised("ValueError: bad size"), raised("TypeError: bad size"), False),
        (raised("ValueError: bad size"), raised("ValueError: bad size", "/a/site-packages/other/core.py"), False),
        (raised("ImportError: cannot import name 'a'"), raised("ImportError: cannot import name 'b'"), False),
        (raised("AttributeError: module 'a' has no 'b'"), raised("AttributeError: module 'a' has no 'c'"), False),
        (raised("AttributeError: module 'a' has no 'b'"), raised("AttributeError: module 'a' has no 'b'. 'c'?"), True),
        (raised("AssertionError"), raised("AssertionError", code="assert other"), False),
    ],
)
def test_the_same_failure(one, other, alike):
    assert one.is_like(other) == other.is_like(one) == alike


def test_failing_tests_are_read_from_pytest_and_unittest():
    output = (
        "\x1b[31mFAILED\x1b[0m t.py::test_a[x - y] - assert 1 == 2\nERROR u.py\nFAIL: test_b (m.T.test_b)\n"
        "ERROR: test_c (m.T)"
    )
    names = [failure.name for failure in read_failures(output, FAILED, False, "")]
    assert names == ["t.py::test_a[x - y]", "u.py", "test_b (m.T)", "test_c (m.T)"]


def traceback(error, file="work.py"):
    return f'Traceback (most recent call last):\n  File "{file}", line 3, in run\n    go()\n{error}\n'


def ran(output, failed=True):
    seen = Seen(failures=read_failures(output, FAILED * failed, False, ""), skipped_tests=skipped_tests(output))
    return Sample("", "", 0, "broken" if failed else "ok", seen=seen)


LOGGED, CAUSE = traceback("ImportError: no gpu"), "\nThe above exception was the direct cause of the following:\n\n"
CHILD, UNIT = traceback("subprocess.CalledProcessError: Command failed"), "ERROR: test_a (m.T)\n-----\n"


@pytest.mark.parametrize(
    ("old", "form", "bad", "other"),
    [
        (LOGGED, LOGGED + "{}", "accuracy too low", "unsupported"),
        ("", traceback("{}") + CAUSE + traceback("RuntimeError: failed"), "ValueError: real", "ImportError: other"),
        ("", traceback("{}") + CHILD, "ValueError: real", "ImportError: other"),
        ("", UNIT + traceback("{}"), "ValueError: real", "ImportError: other"),
        ("", "___ ERROR collecting t.py ___\nE   {}\nERROR t.py", "ValueError: real", "ImportError: other"),
        ("", "___ test_a ___\n    go()\nE   {}\n", "ValueError: real", "ImportError: other"),
    ],
)
def test_what_two_failures_share_does_not_make_them_one(old, form, bad, other):
    reading = Failures([ran(old, False)], [ran(form.format(bad))], [], "")
    assert bad in reading.sought[0].text and not reading.is_testable(ran(form.format(other)))


def test_a_skipped_test_is_not_a_good_one():
    reading = Failures([ran("2 passed, 1 skipped in 0.1s", False)], [ran("FAILED t.py::a - assert 0")], [], "")
    assert [reading.is_testable(ran(f"1 passed, {n} skipped in 0.2s", False)) for n in (1, 2)] == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        (ran("", False), ran(traceback("ValueError: in a thread"), False), "ValueError: in a thread"),
        (ran("FAILED t.py::a - assert 0"), ran("FAILED t.py::a - TypeError: new"), "TypeError: new"),
        (ran("2 passed in 1s", False), ran("1 passed, 1 skipped in 1s", False), "skips more tests"),
    ],
)
def test_what_may_be_a_failure_is_no_all_clear(old, new, text):
    assert text in next(Failures([old], [new], [], "").reservations())
    assert not list(Failures([new], [new], [], "").reservations())
