from contextlib import closing
from dataclasses import replace

import pytest

from envbisect.errors import BadInput
from envbisect.experiment.protocol import Counted
from envbisect.experiment.sample import Sample, Seen, Turn
from envbisect.measure.journal import Journal, read_blocks
from envbisect.measure.workload import Command
from envbisect.model.lock import Key
from tests.support.desk import wait_until
from tests.support.pairs import engines
from tests.support.workloads import HOLD
from tests.support.world import conda, lock

KEY = Key("pip", "torch")
BLOCK = [Sample("a", "node", 0, "ok", {"step": 0.5}, 1.5, True, "", Seen(loss=1), (KEY,), {KEY: 0.5})]
PROTOCOL = Counted(40, 20, 1.5, 4)
FULL = [
    replace(
        BLOCK[0],
        protocol=PROTOCOL,
        turns=(Turn(10, 5.0, {"forward": 1.0}),),
        seen=Seen(imported=["a.py"]),
    )
]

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
    with closing(Journal(tmp_path, "f")) as journal:
        journal.record([], FULL)
    return tmp_path


def test_format_1_opens_and_is_left_whole(folder):
    (file := folder / "journals" / "f-0001.jsonl").write_text(FORMAT_1 + '{"samples": [{"lo')
    assert read_blocks(file) == [BLOCK] and file.read_text() == FORMAT_1 + '{"samples": [{"lo'


def test_a_line_cut_short_is_dropped_and_the_rest_goes_on(folder):
    with (folder / "journals" / "f-0001.jsonl").open("a") as file:
        file.write('{"samples": [{"lo')
    with closing(Journal(folder, "f")) as journal:
        journal.record([], BLOCK)
    assert blocks_in(folder) == [FULL, BLOCK]


def test_other_conditions_or_fresh_reuse_nothing_and_destroy_nothing(folder):
    assert blocks_in(folder, "g") == blocks_in(folder, fresh=True) == []
    assert read_blocks(folder / "journals" / "f-0001.jsonl") == [FULL]


def test_a_finished_run_is_not_resumed(folder):
    with closing(Journal(folder, "f")) as journal:
        journal.finish()
    assert blocks_in(folder) == []


@pytest.mark.parametrize("is_interrupted", [True, False])
def test_samples_of_a_module_that_was_edited_are_not_used(desk, is_interrupted):
    for folder in ("src/pkg", "flags"):
        (desk.folder / folder).mkdir(parents=True)
    desk.write("src/pkg/__init__.py", "from engine import COST")
    source = "import sys\nsys.path.insert(0, 'src')\nimport pkg\ndef step(_): spend(pkg.COST)"
    arguments = [*engines(desk, HOLD.replace('"h', '"flags/h') + source), "--writable=flags"]
    desk.write("flags/hold", "")
    process = desk.start(*arguments)
    wait_until((desk.folder / "flags/held").exists)
    if is_interrupted:
        process.terminate()
        process.wait()
    desk.write("src/pkg/__init__.py", "import engine\nCOST = 0.01")
    (desk.folder / "flags/hold").unlink()
    assert ("edited during the run" in "".join(process.communicate())) != is_interrupted
    run = desk.run(*arguments)
    assert run.code == 3 and "Resuming" not in run.err, run.out + run.err


def test_only_a_module_that_was_imported_counts_and_an_edit_can_be_undone(tmp_path):
    (used := tmp_path / "used.py").write_text("1")
    block = [replace(BLOCK[0], seen=Seen(imported=[str(used)]))]
    with closing(Journal(tmp_path, "f")) as journal:
        journal.record([], block)
        used.write_text("2")
        assert journal.edited() == [str(used)]
    used.write_text("1")
    (tmp_path / "unused.py").write_text("2")
    assert blocks_in(tmp_path) == [block]
    used.unlink()
    assert blocks_in(tmp_path) == []


def test_a_command_changes_with_the_code_under_src(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src/pkg").mkdir(parents=True)
    (module := tmp_path / "src/pkg/__init__.py").write_text("1")
    before = Command("pytest").fingerprint()
    module.write_text("2")
    assert Command("pytest").fingerprint() != before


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


def test_only_its_owner_reads_a_journal(tmp_path):
    with closing(Journal(tmp_path, "f")) as journal:
        assert journal.path.stat().st_mode & 0o077 == 0
