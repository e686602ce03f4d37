"""A short "no slowdown" needs that no file of a changed package was opened, by anything."""

import pytest

from tests.support.pairs import pair

CHILD = "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import filler3'], check=True)"
READS = "import importlib.metadata\nimportlib.metadata.version('filler3')"


@pytest.mark.parametrize("use", [CHILD, READS], ids=["a child imports it", "its version is read"])
def test_any_use_of_a_changed_package_takes_the_full_timing(desk, use):
    run = desk.run(*pair(desk), "--bench", desk.bench(f"{use}\ndef step(_): spend(0.01)"))
    assert (run.code, run.json["untouched"]) == (3, False)


def test_an_import_late_in_the_watch_counts(desk):
    source = """
        import itertools
        def setup():
            return itertools.count()
        def step(number):
            spend(0.1 * (float(__import__("filler3").VERSION) if next(number) > 100 else 1))
        """
    assert desk.run(*pair(desk), "--bench", desk.bench(source), "--no-narrow").named == [["filler3"]]


def test_a_package_that_is_only_looked_for_is_still_found(desk):
    source = "import importlib.util\nhas = importlib.util.find_spec('left')\ndef step(_): spend(0.012 if has else 0.01)"
    assert desk.run(*pair(desk, [], ["left"]), "--bench", desk.bench(source), "--no-narrow").named == [["left"]]


def test_a_package_that_one_side_lacks_takes_the_full_timing(desk):
    run = desk.run(*pair(desk, [], ["left"]), "--bench", desk.bench("def step(_): spend(0.01)"))
    assert (run.code, run.json["untouched"]) == (3, False)


def test_a_variable_is_always_in_force(desk):
    run = desk.run(*pair(desk, variables=({}, {"IDLE": "1"})), "--bench", desk.bench("def step(_): spend(0.01)"))
    assert (run.code, run.json["untouched"]) == (3, False)
