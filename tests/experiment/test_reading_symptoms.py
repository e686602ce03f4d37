"""What counts as the same failure, and as a difference."""

import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbisect.experiment.failures import Failures
from envbisect.experiment.outputs import Outputs
from envbisect.experiment.sample import Sample, Seen
from envbisect.measure.failures import read_failures, skipped_tests
from envbisect.measure.outputs import file_lines, text_lines
from envbisect.probe.values import lines_of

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


def compared(old, new, tolerance=0.0):
    old, new = (
        [Sample("", "", 0, "ok", seen=Seen(output={"printed": text_lines(t, ["/env"])})) for t in side]
        for side in (old, new)
    )
    return Outputs(old, new, [("torch", "2.1.2", "2.3.0"), ("six", "1.0", "2.0")], tolerance), old[0], new[0]


def outputs(old, new):
    return [(found.old, found.new) for found in Outputs.partings(*compared(old, new))]


def array_text(change=0.0, where=slice(None)):
    array = np.random.default_rng(0).normal(size=100_000)
    array[where] += change
    array[::50] = np.nan
    return "\n".join(lines_of("a", array))


@pytest.mark.parametrize(
    ("old", "new", "tolerance", "expected"),
    [
        ([array_text()], [array_text(1, 77)], 0, "differs"),
        ([array_text()], [array_text(0.5, 77)], 1e-3, "unsure"),
        ([array_text()], [array_text(1e-9)], 1e-3, "same"),
        (["0.0"], ["1e-17"], 1e-3, "same"),
        (["1.0\n" * 6000], ["1.000000001\n" * 6000], 1e-3, "unsure"),
        (["run a b: 0.9", "run c: 0.9"], ["run d: 0.5"], 0, "unsure"),
        (["0.88", "0.92"], ["0.6", "0.62"], 0, "unsure"),
        (["0.88", "0.92"], ["0.87", "0.93"], 0, "same"),
    ],
    ids=range(8),
)
def test_what_cannot_be_compared_closely_is_neither_the_same_nor_different(old, new, tolerance, expected):
    reading, *_ = compared(old, new, tolerance)
    assert expected == ("differs" if reading.sought else "unsure" if reading.unsure else "same")


def test_a_picture_is_compared_by_its_pixels(tmp_path):
    def png(software, pixels):
        chunks = {b"tEXt": software, b"IDAT": zlib.compress(pixels)}
        body = b"".join(len(data).to_bytes(4) + kind + data + bytes(4) for kind, data in chunks.items())
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)
        return file_lines(tmp_path / "a.png", ["/env"])

    assert png(b"1.0", b"ab") == png(b"2.0", b"ab") != png(b"2.0", b"ac")


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        (["torch 2.1.2+cpu gives 5"], ["torch 2.3.0.post100 gives 5"], []),
        (["torch 2.1.2 gives 5"], ["torch 2.3.0 gives 6"], [("torch 2.1.2 gives 5", "torch 2.3.0 gives 6")]),
        (["loss 1.0"], ["loss 2.0"], [("loss 1.0", "loss 2.0")]),
        (["[ 1.  2.]\r\n"], ["[1.0 2.0]\n"], []),
        (["1 passed in 0.02s, 7 it/s"], ["1 passed in 0.03s, 9 it/s"], []),
        (["run abc", "run def"], ["run ghi"], []),
        (["Training time: 0.1"], ["Training time: 0.2"], []),
        (["sum 0x9e3779b9"], ["sum 0x9e3779b8"], [("sum 0x9e3779b9", "sum 0x9e3779b8")]),
        (["1a2b3c4d 0.9", "ab12cd99 0.9"], ["99ff00e1 0.5"], [("1a2b3c4d 0.9", "99ff00e1 0.5")]),
        ([f"[{n}, {'0.123, ' * 399}7]" for n in (1, 2)], [f"[3, {'0.123, ' * 399}8]"], [("7]", "8]")]),
        (["a\nb 1\nc"], ["a\nnew\nb 1\nc"], [(None, "new")]),
        (["a\nb 1\nc 2"], ["a\nc 3"], [("b 1", None), ("c 2", "c 3")]),
        (["0.50", "0.51"], ["0.55"], []),
        (["0.50", "0.51"], ["nan"], [("0.50", "nan")]),
        (["9007199254740993"], ["9007199254740992"], [("9007199254740993", "9007199254740992")]),
        ([""], ["1"], [(None, "1")]),
    ],
)
def test_where_outputs_part(old, new, found):
    assert outputs(old, new) == found


@given(st.text(), st.text())
def test_any_text_is_the_same_as_itself_and_compares_with_any_other(one, other):
    assert outputs([one, one], [one]) == [] and len(outputs([one], [other])) <= 2 * one.count("\n") + 3


def test_any_change_in_a_large_array_shows_also_in_a_file(tmp_path):
    array = np.arange(100_000.0)
    swapped, nudged = array.copy(), array.copy()
    swapped[[500, 501]], nudged[77_777] = array[[501, 500]], array[77_777] + 1e-3
    assert len({tuple(lines_of("a", each)) for each in (array, swapped, nudged, array.astype("float32"))}) == 4
    np.savez(tmp_path / "a.npz", weights=nudged)
    assert file_lines(tmp_path / "a.npz", ["/env"]) == list(lines_of("", {"weights": nudged}))
