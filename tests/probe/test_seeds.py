"""Random numbers vary where a failure is sought, repeat elsewhere, and follow the user's own seed."""

import random
import subprocess
import sys

import numpy as np
import pytest

from tests.support.symptoms import ENGINE, blamed, sought

DRAWN = """
from envbisect.probe.seeds import Seeds
seeds = Seeds()
import random, numpy as np
{}
seeds.after_the_imports()
print(random.random(), np.random.rand())
"""


@pytest.mark.parametrize(
    ("imports", "seed", "skipped"),
    [
        ("random.sample(range(10**4), 5000); np.random.rand(5000)", 0, 0),
        ("random.seed(7); np.random.seed(7)", 7, 0),
        ("random.seed(0); np.random.seed(0); random.random(); np.random.rand()", 0, 1),
    ],
)
def test_what_imports_draw_changes_nothing_unless_they_set_a_seed(imports, seed, skipped):
    printed = subprocess.check_output([sys.executable, "-c", DRAWN.format(imports)], text=True)
    own, of_numpy = random.Random(seed), np.random.RandomState(seed)
    expected = [(own.random(), of_numpy.rand()) for _ in range(skipped + 1)][-1]
    assert tuple(map(float, printed.split())) == expected


@pytest.mark.slow
def test_a_failure_for_half_of_all_seeds_is_found(desk):
    """Seed 0 draws 0.84. At this confidence, chance cannot fail the test."""
    source = "import random\nassert not BAD or random.random() > 0.5"
    run = sought(desk, "failure", source, "--confidence", "0.9999")
    assert run.named == [["engine"]] and " runs, and old.yml in 0 of " in run.out


@pytest.mark.parametrize(
    ("find", "kind"),
    [("failure", "--script"), pytest.param("difference", "--bench", marks=pytest.mark.slow)],
)
def test_the_seed_of_an_imported_module_is_kept(desk, find, kind):
    desk.write("config.py", "import random\nrandom.seed(42)")
    shows = "assert not is_hit" if find == "failure" else "print(is_hit)"
    source = (
        f"import config, random\ndef setup():\n    is_hit = BAD and random.random() == {random.Random(42).random()}"
    )
    source += f"\n    {shows}\n" + "setup()" * (kind == "--script")
    assert blamed(sought(desk, find, source, kind=kind)) == ENGINE
