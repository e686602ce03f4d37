"""No sentence of a simulated answer is false, by a reader that knows what was planted and that can tell."""

import importlib
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.paths import ROOT

pytestmark = pytest.mark.network


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    names = ("answers", "reader", "scenarios")
    return SimpleNamespace(**{name: importlib.import_module(f"simulation.{name}") for name in names})


def test_no_sentence_is_false_in_any_kind_of_scenario_even_if_the_budget_ends(simulation):
    readings = {}
    for kind, plant in simulation.scenarios.KINDS.items():
        whole = simulation.answers.answer(scenario := plant(1), 1)
        for answered in (whole, simulation.answers.answer(scenario, 1, whole.blocks // 2)):
            readings[kind, answered.blocks] = simulation.reader.read(scenario, answered)
    assert {case: reading.false for case, reading in readings.items() if reading.false} == {}
    assert sum(reading.sentences for reading in readings.values()) > 400


@pytest.mark.parametrize(
    ("kind", "true", "false", "why"),
    [
        ("a hidden failure", r", given .*", "", "that environment fails"),
        ("a hidden failure", r"^(old\.yml with the new \S+).*", r"\1 and python", "no such environment ran"),
        ("a failure", r"^(Tested)( with \d+ more changes?)?", r"\1 with 999 more changes", "no such environment ran"),
        ("a failure", r"^Tested.*", "Tested: only a part of it is gone.", "all of it is gone|no such environment ran"),
        ("a failure", r"good one is [\w.]*\w", "good one is 0.0.1", "not between the ends"),
        ("a failure", r"^new\.yml fails, .*", "Not reproduced: nothing fails.", "new is worse"),
        ("a failure", r"^Between the two.*", "It is surely the weather.", "cannot be read"),
        (
            "ends from git",
            r"^ours 1\.0 -> 2\.0.*",
            "ours 2.0, its first bad release. The last good one is 1.0.",
            "there are releases between",
        ),
    ],
)
def test_the_reader_finds_a_sentence_that_was_made_false(simulation, kind, true, false, why):
    """Several of these are what release 0b8cf64 said."""
    answered = simulation.answers.answer(scenario := simulation.scenarios.KINDS[kind](0), 0)
    rows = [{**row, "text": re.sub(true, false, row["text"])} for row in answered.document["answer"]]
    falsified = replace(answered, document={**answered.document, "answer": rows})
    assert not simulation.reader.read(scenario, answered).false
    assert re.search(why, " ".join(found.why for found in simulation.reader.read(scenario, falsified).false))


def test_the_reader_finds_a_true_answer_false_of_another_truth(simulation):
    scenarios = simulation.scenarios
    planter = scenarios.Planter(0, "20")
    numpy, scipy = (key for key in scenarios.pools("20")[0] if key.name in ("numpy", "scipy"))
    first, *_, last = scenarios.upgrades("20")[numpy]

    def planted(fault):
        return replace(planter.plant(((fault,), 3.0)), deviation=0.01)

    answered = simulation.answers.answer(planted(scenarios.Fault(numpy, (first,))), 0)
    for fault, about in (
        (scenarios.Fault(numpy, (last,)), {"boundary"}),
        (planter.fault(scipy), {"boundary", "proof"}),
    ):
        assert about <= {found.about for found in simulation.reader.read(planted(fault), answered).false}
