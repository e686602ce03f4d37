"""The simulator's judge has to be able to fail, or its table means nothing."""

import importlib
from dataclasses import replace

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.network


@pytest.fixture
def simulate(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("simulate")


def test_an_answer_is_marked_against_what_was_planted(simulate):
    scenarios = importlib.import_module("simulation.scenarios")
    planter = scenarios.Planter(0, "20")
    numpy, scipy = (key for key in scenarios.pools("20")[0] if key.name in ("numpy", "scipy"))
    first, *_, last = scenarios.upgrades("20")[numpy]

    def planted(*faults):
        return replace(planter.plant(*(((fault,), 3.0) for fault in faults)), deviation=0.01)

    truth = scenarios.Fault(numpy, (first,))
    machine = simulate.Machine(planted(truth), 0)
    search = simulate.Search(*machine.scenario.ends, simulate.Terms(), simulate.catalog())
    while search.request:
        search.record(machine.run(search.request.block.locks))
    truths = [[truth], [scenarios.Fault(numpy, (last,))], [planter.fault(scipy)], [], [truth, planter.fault(scipy)]]
    marks = [simulate.mark(planted(*faults), search.verdict()) for faults in truths]
    assert marks == ["right", "wrong", "wrong", "wrong", "inconclusive"]


def test_every_rival_finds_a_plain_culprit_on_a_quiet_machine(simulate):
    scenario = replace(
        importlib.import_module("simulation.scenarios").Planter(0, "20").single(low=50, high=50), erratic=False
    )
    for name, rival in simulate.RIVALS.items():
        assert simulate.mark_groups(scenario, rival(simulate.Machine(scenario, 0))) == "right", name
