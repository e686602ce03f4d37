"""What counts as a difference."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbisect.experiment.outputs import Outputs
from envbisect.experiment.symptom import LOGGED, PRINTED, Symptom
from envbisect.probe.values import lines_of
from tests.support.outputs import compared, sample, text_lines, verdict


def partings(old, new, skewed=None):
    return [(found.old, found.new) for found in compared(old, new, skewed).partings(sample(old[0]), sample(new[0]))]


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
        (["1.0\n" * 7000], ["1.000000001\n" * 7000], 0, "differs"),
        (["1.0\n" * 7000], ["1.0\n" * 6999 + "1.1\n"], 1e-3, "differs"),
        (["run a b: 0.9", "run c: 0.9"], ["run d: 0.5"], 0, "unsure"),
        (["0.88", "0.92"], ["0.6", "0.62"], 0, "unsure"),
        (["0.88", "0.92"], ["0.87", "0.93"], 0, "same"),
    ],
    ids=range(9),
)
def test_what_cannot_be_compared_closely_is_neither_the_same_nor_different(old, new, tolerance, expected):
    assert verdict(old, new, tolerance=tolerance) == expected


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        (["torch 2.1.2+cpu gives 5"], ["torch 2.3.0.post100 gives 5"], []),
        (["torch 2.1.2 gives 5"], ["torch 2.3.0 gives 6"], [("torch 2.1.2 gives 5", "torch 2.3.0 gives 6")]),
        (["torch-2.1.2, version2.1.2, v2.1.2"], ["torch-2.3.0, version2.3.0, v2.3.0"], []),
        (['{"version":[2,1,2]}'], ['{"version":[2,3,0]}'], []),
        (["1\t0.5\t"], ["1\t\t0.5"], [("1\t0.5\t", "1\t\t0.5")]),
        (["a\nTime Warner 7\nfox ██████ 6"], ["a"], [("Time Warner 7", None), ("fox ██████ 6", None)]),
        (["loss 1.0"], ["loss 2.0"], [("loss 1.0", "loss 2.0")]),
        (["[ 1.  2.]\r\n"], ["[1.0 2.0]\n"], []),
        (["run abc", "run def"], ["run ghi"], []),
        (["survival time: 12.4"], ["survival time: 15.9"], [("survival time: 12.4", "survival time: 15.9")]),
        (["3.2 m/s"], ["9.7 m/s"], [("3.2 m/s", "9.7 m/s")]),
        (["sum 0x9e3779b9"], ["sum 0x9e3779b8"], [("sum 0x9e3779b9", "sum 0x9e3779b8")]),
        (["1a2b3c4d 0.9", "ab12cd99 0.9"], ["99ff00e1 0.5"], [("1a2b3c4d 0.9", "99ff00e1 0.5")]),
        ([f"[{n}, {'0.123, ' * 399}7]" for n in (1, 2)], [f"[3, {'0.123, ' * 399}8]"], [("7]", "8]")]),
        (["a\nb 1\nc"], ["a\nnew\nb 1\nc"], [(None, "new")]),
        (["a\nb 1\nc 2"], ["a\nc 3"], [("b 1", None), ("c 2", "c 3")]),
        (["0.50", "0.51"], ["0.55"], []),
        (["0.50", "0.51"], ["nan"], [("0.50", "nan")]),
        (["9007199254740993"], ["9007199254740992"], [("9007199254740993", "9007199254740992")]),
        ([""], ["1"], [(None, "1")]),
        (["loss 1\rdone"], ["loss 2\rdone"], [("loss 1", "loss 2")]),
    ],
)
def test_where_outputs_part(old, new, found):
    assert partings(old, new) == found


@pytest.mark.parametrize(
    ("form", "values", "expected"),
    [
        ("1 passed in {}s", (0.02, 0.03, 61.72, 123.42), "same"),
        ("{} images a second", (700, 900, 1.6, 0.8), "same"),
        ("Training {}", ("0:00:00", "0:00:01", "0:01:01", "0:02:03"), "same"),
        ("best score within the time limit: {}", (0.9, 0.8, 0.1, 0.1), "unsure"),
    ],
)
def test_a_value_is_a_time_if_it_moves_in_step_with_the_clock(form, values, expected):
    old, new, *skewed = map(form.format, values)
    assert verdict([old], [new], skewed) == expected


def rows(seed, count, changed=-1):
    lines = [
        f"item {n} gives {n * n % 97 + (0.5 if n == changed else 0.25)} at {seed + n / 7:.2f}" for n in range(count)
    ]
    random.Random(seed).shuffle(lines)
    return "\n".join(lines)


@pytest.mark.parametrize("count", [40, 9000])
def test_lines_that_come_in_any_order_are_compared_as_such(count):
    old = [rows(seed, count) for seed in (1, 5, 9)]
    assert verdict(old, [rows(3, count), rows(4, count)]) == "same"
    assert verdict(old, [rows(3, count, 17), rows(4, count, 17)]) == "differs"


def test_another_steady_order_is_a_doubt_unless_the_file_is_named():
    old, new = [{"out": ["a 1", "b 2"]}] * 3, [{"out": ["b 2", "a 1"]}] * 3
    assert (verdict(old, new), verdict(old, new, files=("out",))) == ("unsure", "differs")


@pytest.mark.parametrize(
    ("source", "added"),
    [
        (LOGGED, "INFO using the fast path, 3 of them"),
        (PRINTED, "/env/lib/a.py:12: FutureWarning: this will go in 3.0\n  call(it)"),
        (PRINTED, "\r 50%|#####     | 1/2 [00:00<00:00,  9.1it/s]\r100%|##########| 2/2 [00:00<00:00,  9.0it/s]"),
        (PRINTED, "\n".join(f"WARNING step {n} is slow" for n in range(7000))),
    ],
    ids=range(4),
)
@pytest.mark.parametrize("count", [3, 7000])
def test_what_only_one_side_remarks_is_mentioned_and_hides_nothing(source, added, count):
    def run(loss, more=""):
        return [{source: text_lines("".join(f"step {n}\n" for n in range(count)) + f"{more}loss {loss}")}]

    reading = compared(run(0.5), run(0.5, added + "\n"))
    assert reading.mentioned and not (reading.sought or reading.unsure)
    assert verdict(run(0.5), run(0.6, added + "\n")) == "differs"


def test_a_message_in_place_of_another_counts_only_if_it_is_like_it():
    def logged(old, new):
        return verdict([{LOGGED: [old]}], [{LOGGED: [new]}])

    assert logged("Missing logger folder here", "0 modules in eval") == "same"
    assert logged("the solver has converged", "the solver has diverged") == "differs"
    assert logged("the solver has converged", "the solver gave up after all") == "unsure"


@pytest.mark.parametrize(("old", "new"), [(["02134"], ["2134"]), (["7"], ["7.0"]), (["a", "2,WARNING,0.9"], ["a"])])
def test_in_a_data_file_a_numbers_spelling_counts_and_no_row_is_a_warning(old, new):
    assert verdict([{"a.csv": old}], [{"a.csv": new}]) == "differs"


def test_an_error_that_only_new_logs_is_no_all_clear():
    assert verdict([{LOGGED: ["INFO passed"]}], [{LOGGED: ["ERROR it failed: 17 rows differ"]}]) == "unsure"


def test_large_numbers_do_not_hide_small_ones_from_a_tolerance():
    old = np.random.default_rng(0).random((1000, 2)) * [1e6, 0.4]
    assert verdict(*(["\n".join(lines_of("a", own))] for own in (old, np.add(old, [0, 0.3]))), tolerance=1e-3) != "same"


def test_a_line_that_the_clock_brings_out_is_no_result():
    assert verdict(["done"], ["processed 9/30\ndone"], ["processed 1/30\nprocessed 2/30\ndone"] * 2) == "unsure"


def test_a_duration_is_no_result_though_a_jumping_clock_makes_the_job_fail():
    failed = [replace(sample(""), outcome="broken")]
    reading = Outputs([sample("took 0.0s")], [sample("took 0.3s")], failed, [], Symptom("difference"))
    assert reading.unsure and not reading.sought


@given(st.text(), st.text())
def test_any_text_is_the_same_as_itself_and_compares_with_any_other(one, other):
    assert verdict([one, one], [one]) == "same"
    assert len(partings([one], [other])) <= len(text_lines(one)) + len(text_lines(other))
