"""A search runs only the tests that fail, where they fail alone."""

import pytest

from envbisect.measure.journal import read_blocks
from tests.support.symptoms import ENGINE, blamed, sought

OTHERS = "import pytest\n@pytest.mark.parametrize('n', range(5))\ndef test_other(n): pass\n"


def run_suite(desk, with_pytest, source, flags=""):
    """The run, and the tests that each process of a hybrid ran."""
    desk.write("test_others.py", OTHERS)
    command = f"python -m pytest test_others.py work.py {flags}"
    run = sought(desk, "failure", source, "--command", command, "--env", f"PYTHONPATH={with_pytest}", kind="")
    blocks = read_blocks(desk.folder / "envbisect-out/journals" / run.json["journal"])
    return run, [sorted(sample.seen.tests) for block in blocks for sample in block]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "alone"),
    [
        ("def test_a(): pass\nclass TestB:\n    def test_b(self): assert not BAD", "work.py::TestB::test_b"),
        ("assert not BAD\ndef test_a(): pass\ndef test_b(): pass", "work.py::test_a"),
    ],
    ids=["a test", "a file that is not collected"],
)
def test_the_whole_suite_runs_only_at_the_ends_and_on_the_result(desk, with_pytest, source, alone):
    run, ran = run_suite(desk, with_pytest, source)
    assert blamed(run) == ENGINE and [alone] in ran
    assert sum(len(tests) > 1 for tests in ran) <= 3


@pytest.mark.slow
def test_a_test_that_fails_only_after_another_is_run_with_it(desk, with_pytest):
    source = "state = []\ndef test_a(): state.append(BAD)\ndef test_b(): assert not any(state)"
    run, ran = run_suite(desk, with_pytest, source)
    assert blamed(run) == ENGINE and sum(len(tests) == 1 for tests in ran) == 2


@pytest.mark.slow
def test_a_failure_before_the_first_test_is_sought_with_one_test(desk, with_pytest):
    desk.write("conftest.py", "import work")
    run, ran = run_suite(desk, with_pytest, "assert not BAD, 'upgraded'\ndef test_a(): pass")
    assert blamed(run) == ENGINE and sum(len(tests) > 1 for tests in ran) <= 2
