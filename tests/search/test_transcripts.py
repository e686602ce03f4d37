"""Every block of some seeded searches, and their verdicts. A change that only moves code leaves these as they are.

scripts/run pytest tests/search/test_transcripts.py --record    writes them anew
"""

import pytest

from tests.support.paths import TESTS
from tests.support.world import independent, named, play, upgraded

OLD, NEW = independent(12)

# The true time of a step, from the packages that are upgraded. None is a crash.
WORLDS = {
    "one-culprit": lambda made: 1 + ("p7" in made),
    "small-culprit": lambda made: 1 + 0.15 * ("p2" in made),
    "two-culprits": lambda made: 1 + ("p1" in made) + 2 * ("p9" in made),
    "interaction": lambda made: 1 + ({"p3", "p8"} <= made),
    "either-of-two": lambda made: 1 + bool({"p3", "p8"} & made),
    "hidden-need": lambda made: None if "p4" in made and "p6" not in made else 1 + ("p4" in made),
    "timeout": lambda made: 1 + 1000 * ("p5" in made),
    "equal": lambda made: 1,
}


def shown(lock):
    return {OLD: "old", NEW: "new"}.get(lock) or "+".join(sorted(upgraded(lock)))


@pytest.mark.parametrize("name", WORLDS)
def test_a_seeded_search_asks_what_it_always_has(name, pytestconfig):
    search = play(OLD, NEW, lambda lock: WORLDS[name](upgraded(lock)), timeout=50)
    lines = [
        f"{request.stage}, {request.block.protocol}: {' | '.join(map(shown, request.block.locks))}"
        for request in search.requests
    ]
    transcript = "\n".join([*lines, f"{search.verdict().kind} {named(search)}", ""])
    file = TESTS / "transcripts" / f"{name}.txt"
    if pytestconfig.getoption("--record"):
        file.write_text(transcript)
    assert transcript == file.read_text()
