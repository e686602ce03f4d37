"""The simulator's judge has to be able to fail, or its table means nothing."""

import importlib
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.network


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    names = ("bisection", "judge", "machine", "rivals", "scenarios")
    return SimpleNamespace(**{name: importlib.import_module(f"simulation.{name}") for name in names})


def test_an_answer_is_marked_against_what_was_planted(simulation):
    scenarios, mark = simulation.scenarios, simulation.judge.mark
    planter = scenarios.Planter(0, "20")
    numpy, scipy = (key for key in scenarios.pools("20")[0] if key.name in ("numpy", "scipy"))
    first, *_, last = scenarios.upgrades("20")[numpy]

    def planted(*faults):
        return replace(planter.plant(*(((fault,), 3.0) for fault in faults)), deviation=0.01)

    truth = scenarios.Fault(numpy, (first,))
    verdict = simulation.bisection.simulate(planted(truth), 0).search.verdict()
    truths = [[truth], [scenarios.Fault(numpy, (last,))], [planter.fault(scipy)], [], [truth, planter.fault(scipy)]]
    marks = [mark(planted(*faults), verdict) for faults in truths]
    assert marks == ["right", "wrong", "wrong", "wrong", "inconclusive"]

    (culprit,) = verdict.culprits
    clearing = replace(verdict, culprits=(replace(culprit, causes=(replace(culprit.causes[0], cleared=(scipy,)),)),))
    with_small = replace(planted(truth), small=(planter.fault(scipy), 1.1))
    assert (mark(planted(truth), clearing), mark(with_small, clearing)) == ("right", "wrong")

    learning, with_need = (
        replace(verdict, learned=((numpy, scipy),)),
        replace(planted(truth), hidden_needs=[(numpy, scipy)]),
    )
    assert (mark(with_need, learning), mark(planted(truth), learning)) == ("right", "wrong")
    assert mark(replace(planted(), flaky=(truth, 0.4)), replace(verdict, kind="no-slowdown", culprits=())) == "wrong"


def test_every_rival_finds_a_plain_culprit_on_a_quiet_machine(simulation):
    scenario = replace(simulation.scenarios.Planter(0, "20").single(low=50, high=50), erratic=False)
    for name, rival in simulation.rivals.RIVALS.items():
        with (machine := simulation.machine.Machine(scenario, 0)).running():
            assert simulation.judge.mark_groups(scenario, rival(machine)) == "right", name


def test_a_search_goes_round_simulated_crashes(simulation):
    scenario = simulation.scenarios.KINDS["flaky crashes"](0)
    search = simulation.bisection.simulate(scenario, 0).search
    assert any(sample.outcome == "broken" for block in search.comparer.evidence.blocks for sample in block)
    assert simulation.judge.mark(scenario, search.verdict()) == "right"


def test_a_partner_that_lies_before_the_span_is_passed_over(simulation):
    scenario = simulation.scenarios.KINDS["spread thinly"](3069)
    assert simulation.bisection.simulate(scenario, 3069).outcome.mark != "wrong"


def test_steps_that_scatter_do_not_drag_a_search_out(simulation):
    """Two brief timings that were far off once led to a dozen long runs, or to a search for a second culprit."""
    course, outcomes = simulation.scenarios.Course("uneven", 0.45), []
    for seed in range(100):
        planted = simulation.scenarios.Planter(seed, "20").single(low=4.5, high=4.5)
        scenario = replace(planted, course=course, erratic=False, deviation=0.05)
        outcomes.append(simulation.bisection.simulate(scenario, seed, narrow=False).outcome)
    seconds = sorted(outcome.seconds for outcome in outcomes)
    assert {outcome.mark for outcome in outcomes} == {"right"}
    assert seconds[-3] < 2 * seconds[50], seconds
