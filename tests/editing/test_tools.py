"""A fix in a lock, made by the real tool that keeps it."""

from pathlib import Path

import pytest

from envbisect.editing.writing import write
from tests.support.fixes import after, draft_for, snapshot
from tests.support.lockers import CHECKS, FILES, LOCKS, shelf_for, sh

pytestmark = pytest.mark.slow


@pytest.fixture
def shelf(tool, desk, monkeypatch, tmp_path_factory):
    with shelf_for(tool, desk, monkeypatch, tmp_path_factory.mktemp("shelf")) as own:
        yield own


@pytest.mark.parametrize("tool", LOCKS)
def test_an_indirect_package_lands_on_the_tested_release_although_its_range_allows_a_later(desk, shelf, tool):
    new = shelf.lock(tool, "cart")
    like = shelf.listing("like", "cart", "motor==1.2", "bystander==1.0")
    before = snapshot(desk.folder)
    draft, tested = draft_for(desk, new, like, motor="<1.4")
    print(*draft.steps, *after(draft).values(), sep="\n")
    assert draft.lock == tested, draft.why_untried
    assert snapshot(desk.folder) == before
    (manifest,) = FILES[tool]
    assert {path.name for path in write(draft)} == {new, manifest}
    assert "<1.4" in (text := Path(manifest).read_text()) and "1.2" not in text
    assert set(before[manifest].decode().splitlines()) <= set(text.splitlines())
    assert "envbisect-" not in Path(new).read_text()
    sh(CHECKS.get(tool, "true"))


@pytest.mark.parametrize("tool", LOCKS)
def test_a_raised_lower_bound_gives_way(desk, shelf, tool):
    new = shelf.lock(tool, "motor", ">=2.0,<3")
    (manifest,) = FILES[tool]
    fixed = Path(manifest).read_text().replace(">=2.0,<3", ">=1.3,<1.4")
    draft, tested = draft_for(desk, new, shelf.listing("like", "motor==1.3", "bystander==1.0"), motor="<1.4")
    print(*draft.steps, sep="\n")
    assert draft.lock == tested, draft.why_untried
    assert after(draft)[manifest] == fixed
