from contextlib import closing
from dataclasses import replace

import pytest

from envbisect.errors import BadInput
from envbisect.experiment.sample import Sample
from envbisect.measure.journal import Journal
from envbisect.model.lock import Key
from tests.world import conda, lock

KEY = Key("pip", "torch")
BLOCK = [Sample("a", "node", 0, "ok", {"step": 0.5}, 1.5, True, "", {"loss": 1}, (KEY,), {KEY: 0.5})]

# A journal as format 1 wrote it. It has to open in every later release.
FORMAT_1 = (
    '{"format": 1, "fingerprint": "f"}\n'
    '{"samples": [{"lock": "a", "node": "node", "block": 0, "outcome": "ok", "metrics": {"step": 0.5}, '
    '"seconds": 1.5, "cold": true, "problem": "", "facts": {"loss": 1}, "loaded": [["pip", "torch"]], '
    '"hot": [["pip", "torch", 0.5]]}]}\n'
)


def blocks_in(folder, fingerprint="f", **options):
    with closing(Journal(folder, fingerprint, **options)) as journal:
        return journal.blocks


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "journals").mkdir()
    (tmp_path / "journals" / "f-0001.jsonl").write_text(FORMAT_1)
    return tmp_path


def test_format_1_opens(folder):
    assert blocks_in(folder) == [BLOCK]


def test_a_line_cut_short_is_dropped_and_the_rest_goes_on(folder):
    (folder / "journals" / "f-0001.jsonl").write_text(FORMAT_1 + '{"samples": [{"lo')
    with closing(Journal(folder, "f")) as journal:
        journal.record([], BLOCK)
    assert blocks_in(folder) == [BLOCK, BLOCK]


def test_other_conditions_or_fresh_reuse_nothing_and_destroy_nothing(folder):
    assert blocks_in(folder, "g") == blocks_in(folder, fresh=True) == []
    assert (folder / "journals" / "f-0001.jsonl").read_text() == FORMAT_1


def test_a_finished_run_is_not_resumed(folder):
    with closing(Journal(folder, "f")) as journal:
        journal.finish()
    assert blocks_in(folder) == []


def test_two_runs_cannot_share_a_journal(folder):
    with closing(Journal(folder, "f")), pytest.raises(BadInput, match="is running"):
        Journal(folder, "f")


def test_a_newer_format_is_refused(folder):
    (folder / "journals" / "f-0001.jsonl").write_text('{"format": 99}\n')
    with pytest.raises(BadInput, match="newer envbisect"):
        Journal(folder, "f")


def test_saved_locks_hold_no_credentials(folder):
    private = lock(replace(conda("a", "1"), url="https://me:secret@example.org/t/secret-secret-secret/a.conda"))
    with closing(Journal(folder, "f")) as journal:
        journal.record([private], BLOCK)
    assert "https://***@example.org/t/***/a.conda" in (folder / "locks" / f"{private.id}.json").read_text()
