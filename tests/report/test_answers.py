"""The answer as the terminal shows it, for each kind of verdict, cause and symptom.

scripts/run pytest tests/report/test_answers.py --record    writes them anew
"""

import os
import re

import pytest

from tests.support.paths import TESTS

ENGINE = ["engine=1.0"], ["engine=2.0"]
TWO = ["left=1.0", "right=1.0"], ["left=2.0", "right=2.0"]

# What old and new hold, the workload, and more options.
CASES = {
    "release": (*ENGINE, "import engine\ndef step(_): spend(engine.COST)"),
    "build": (["tensor=1.0=fastblas*"], ["tensor=3.0=slowblas*"], "import tensor\ndef step(_): spend(tensor.COST)"),
    "inseparable": (
        ["runner=1.0", "plugin=1.0"],
        ["runner=2.0", "plugin=2.0"],
        "import runner\ndef step(_): spend(0.01 * float(runner.VERSION) ** 2)",
    ),
    "interaction": (
        *TWO,
        "import left, right\ndef step(_): spend(0.03 if left.VERSION == right.VERSION > '2' else 0.01)",
    ),
    "two-culprits": (
        *TWO,
        "import left, right\ndef step(_): spend(0.01 + 0.02 * (left.VERSION > '2') + 0.01 * (right.VERSION > '2'))",
    ),
    "memory": (
        *TWO,
        "import left\nballast = b'x' * (300_000_000 * (left.VERSION > '2'))\ndef step(_): spend(0.1)",
        "--metric=memory",
    ),
    "no-slowdown": (*TWO, "import left\ndef step(_): spend(0.01)"),
    "untouched": (*TWO, "def step(_): spend(0.01)"),
    "faster": (*ENGINE[::-1], "import engine\ndef step(_): spend(engine.COST)"),
    "out-of-budget": (*TWO, "def step(_): spend(0.01)", "--budget=0.001"),
    "failure": (
        *ENGINE,
        "import engine\ndef step(_): assert engine.COST < 0.02, 'too dear'",
        "--find=failure",
        "--steps=3",
    ),
    "difference": (*ENGINE, "import engine\ndef step(_): return engine.COST", "--find=difference", "--steps=3"),
    "not-reproduced": (*TWO, "import left\ndef step(_): return 1", "--find=difference", "--steps=3"),
}
NEEDED = {"PATH", "HOME", "ENVBISECT_CACHE", "CONDARC", "PIP_FIND_LINKS", "DOCKER_HOST"}
MEASURED = {"memory": r"\d[\d.]*"}  # what a real machine decides


@pytest.mark.parametrize("name", CASES)
def test_the_answer_reads_as_it_did(desk, name, pytestconfig, monkeypatch):
    for variable in os.environ.keys() - NEEDED:  # an all-clear would name them
        monkeypatch.delenv(variable)
    old, new, source, *options = CASES[name]
    files = desk.env("old.yml", *old), desk.env("new.yml", *new)
    run = desk.run(*files, "--bench", desk.bench(source), "--device=cpu", *options, explain=True, verbose=False)
    answer = re.sub(r"(?m)^\d+ environments?, .*\. Report:", "(the cost). Report:", run.out)
    answer = re.sub(r"--json \S+", "--json FILE", answer)
    answer = re.sub(MEASURED.get(name, "$^"), "#", answer) + f"exit code {run.code}\n"
    file = TESTS / "answers" / f"{name}.txt"
    if pytestconfig.getoption("--record"):
        file.write_text(answer)
    assert answer == file.read_text()
    assert name != "untouched" or (run.json["untouched"] and run.json["cost"]["processes"] <= 16)
