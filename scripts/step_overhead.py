"""What following a script's steps adds to a step of 10 ms: the script's own clock under the probe, against Python's.

Give it an environment with torch, such as envs/old.yml. Most of the step is a wait by the clock, so
that the machine's speed does not hide a few microseconds.
"""

import argparse
import os
import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from envbisect.experiment.protocol import Block, Counted
from envbisect.measure.conditions import Conditions, Past
from envbisect.measure.device import choose_device
from envbisect.measure.executor import Executor
from envbisect.measure.script import Script
from envbisect.measure.workload import Command, Workload
from envbisect.progress import Progress
from envbisect.resolve.resolver import Resolver
from envbisect.runtimes.base import RuntimeChoice
from envbisect.store.cache import Cache

STEPS = 300
SCRIPT = """
import statistics, time, torch
torch.set_num_threads(1)
net = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(4)))
optimizer, marks = torch.optim.SGD(net.parameters(), 1e-6), []
for batch in torch.utils.data.DataLoader(torch.ones({steps} + 50, 8)):
    marks.append(time.perf_counter())
    while time.perf_counter() < marks[-1] + 0.0095:
        pass
    net(batch).sum().backward()
    {update}
    if len(marks) == {steps}:
        open("seconds", "w").write(str(statistics.median(b - a for a, b in zip(marks, marks[1:]))))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options, cache, progress = parser.parse_args(), Cache.default(), Progress()
    (end,) = Resolver(cache, progress).read(options.environment)

    def seconds(workload: Workload) -> float:
        block, past = Block((end.lock,), Counted(STEPS + 10)), Past(warm=frozenset([end.lock.id]))
        conditions = Conditions(workload, choose_device("cpu"), runtime=RuntimeChoice(writable=(Path.cwd(),)))
        with closing(Executor.open([end.lock], conditions, cache, progress)) as executor:
            executor.run(block, past, {end.lock.id: ""})
        found = float(Path("seconds").read_text())
        os.remove("seconds")
        return found

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, update, loop in (("an optimizer", "optimizer.step()", ""), ("a loop", "", "train.py:6")):
            Path("train.py").write_text(SCRIPT.format(steps=STEPS, update=update))
            workloads: list[Workload] = [Command("python train.py"), Script.given("train.py", loop)]
            rounds = [list(map(seconds, workloads)) for _ in range(options.rounds)]
            plain, added = statistics.median(a for a, _ in rounds), statistics.median(b - a for a, b in rounds)
            print(f"Steps of {name}: {plain * 1e3:.2f} ms, and {added * 1e6:.0f} us ({added / plain:.2%}) more")


if __name__ == "__main__":
    main()
