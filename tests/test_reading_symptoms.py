"""What counts as the same failure, and as a difference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbisect.experiment.outputs import Outputs
from envbisect.experiment.sample import Sample, Seen
from envbisect.measure.failures import read_failures
from envbisect.measure.outputs import file_lines, text_lines
from envbisect.probe.values import lines_of

FAILED = "the command exited with status 1"


def raised(error, file="/a/site-packages/lib/core.py", function="run", code="go()"):
    output = (
        f'Traceback (most recent call last):\n  File "{file}", line 3, in {function}\n    {code}\n    ^^^\n{error}\n'
    )
    (failure,) = read_failures(output, FAILED, False, "")
    return failure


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


def outputs(old, new, tolerance=0.0):
    old, new = (
        [Sample("", "", 0, "ok", seen=Seen(output={"printed": text_lines(t, ["/env"])})) for t in side]
        for side in (old, new)
    )
    reading = Outputs(old, new, [("torch", "2.1.2", "2.3.0"), ("six", "1.0", "2.0")], tolerance)
    return [(found.old, found.new) for found in reading.partings(old[0], new[0])]


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        (["torch 2.1.2+cpu gives 5"], ["torch 2.3.0.post100 gives 5"], []),
        (["torch 2.1.2 gives 5"], ["torch 2.3.0 gives 6"], [("torch 2.1.2 gives 5", "torch 2.3.0 gives 6")]),
        (["loss 1.0"], ["loss 2.0"], [("loss 1.0", "loss 2.0")]),
        (["[ 1.  2.]\r\n"], ["[1.0 2.0]\n"], []),
        (["1 passed in 0.02s, 7 it/s"], ["1 passed in 0.03s, 9 it/s"], []),
        (["run abc", "run def"], ["run ghi"], []),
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
