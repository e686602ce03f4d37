"""Variables of the user's shell."""

import pytest

from envbisect.model.lock import Package
from envbisect.runtimes.shell import pythons_switches, withheld
from tests.support.desk import said
from tests.support.pairs import ends
from tests.support.world import lock

WARNS = "import left, warnings\nif left.VERSION == '2.0':\n    warnings.warn('going away', DeprecationWarning)\n"


@pytest.mark.parametrize(
    "workload", [["--script", "job.py"], pytest.param(["--command", "python job.py"], marks=pytest.mark.slow)]
)
def test_warnings_that_the_shell_makes_errors_are_errors(desk, monkeypatch, workload):
    monkeypatch.setenv("PYTHONWARNINGS", "error")
    desk.write("job.py", WARNS)
    run = desk.run(*ends(desk), *workload, "--find", "failure")
    assert run.named == [["left"]] and "going away" in run.out, said(run)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["bisect", "check"])
def test_an_all_clear_names_what_was_withheld_without_its_value(desk, monkeypatch, command):
    for name, value in {"LEFT_MODE": "do-not-show", "PYTHONOPTIMIZE": "1", "GIVEN": "1"}.items():
        monkeypatch.setenv(name, value)
    old, new = ends(desk)
    inputs = ["check", new, "--baseline", old] if command == "check" else [old, new]
    run = desk.run(*inputs, "--bench", desk.bench("def step(_): spend(0.01)"), "--env", "GIVEN", verbose=False)
    names = said(run).partition("not passed on: ")[2].partition(".")[0].split(", ")
    assert run.code in (0, 3) and {"LEFT_MODE", "PYTHONOPTIMIZE"} <= set(names) and "GIVEN" not in names, said(run)
    assert "do-not-show" not in said(run) + str(run.json)


def test_a_switch_that_one_end_sets_does_not_reach_the_other():
    shell = {"PYTHONWARNINGS": "error", "PYTHONOPTIMIZE": "1", "PYTHONPATH": "/a", "SHLVL": "1", "BOTH": "1"}
    both = Package("variable", "BOTH", "2")
    pair = lock(both), lock(both, Package("variable", "PYTHONOPTIMIZE", "1"))
    assert (passed := pythons_switches(pair, shell)) == {"PYTHONWARNINGS": "error"}
    assert withheld({}, passed, pair, shell) == ["PYTHONOPTIMIZE", "PYTHONPATH"]
