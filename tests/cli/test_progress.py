from io import StringIO

from rich.console import Console

from envbisect.cli.live import _Lines
from envbisect.commands.options import RunOptions
from envbisect.experiment.driver import Budget, Measure
from envbisect.experiment.protocol import Block
from envbisect.measure import session
from envbisect.measure.conditions import Conditions
from envbisect.measure.device import choose_device
from envbisect.measure.workload import Command


def test_the_time_left_of_a_stage_follows_from_the_blocks_after_the_first(desk, monkeypatch):
    ticks = iter([0, 500, 500, 520, 520, 540])
    monkeypatch.setattr(session, "time", type("Clock", (), {"monotonic": ticks.__next__}))
    lock, progress = desk.lock(), _Lines(Console(file=(shown := StringIO())))
    options = RunOptions(Conditions(Command("python -c 1"), choose_device("cpu")), desk.folder / "out")
    with options.session([lock], Budget(), desk.cache, progress) as opened:
        for left in (6, 5, 4.02):
            opened.take(Measure(Block((lock,)), "search", f"{left} left", {lock.id: "it"}, blocks_left=left))
    assert [line.partition("spent")[2] for line in shown.getvalue().splitlines() if " left (" in line] == [
        ")",
        ")",
        ", about 1:20 more for this stage)",
    ]
