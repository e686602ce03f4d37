"""--script with real torch, real trainers and real Pythons."""

import json
import os
import shutil
import textwrap

import psutil
import pytest

from envbisect.experiment.protocol import Counted
from envbisect.measure.workload import Command
from tests.support.measuring import logs, measure
from tests.support.paths import SUPPORT
from tests.support.real_packages import NEWEST, OLD
from tests.support.user_scripts import HEAD, clock, script, timed  # noqa: F401

pytestmark = pytest.mark.network

POSTS = SUPPORT / "posts"
TRAINERS = ("python=3.11", "pytorch 2.5.1 cpu_mkl*", "transformers", "accelerate", "lightning")
exhaustive = pytest.mark.exhaustive

# Each part of a step costs its own power of two, in milliseconds.
MODEL = """
import torch
from torch.utils.data import DataLoader
class Net(torch.nn.Linear):
    def forward(self, x):
        spend(0.002)
        y = super().forward(x).sum()
        if y.requires_grad: y.register_hook(lambda _: spend(0.004))
        return y
class Update(torch.optim.SGD):
    def step(self, closure=None):
        spend(0.008)
        return super().step(closure)
def collate(_):
    spend(0.001)
    return torch.ones(2)
net, loader = Net(2, 2), DataLoader(list(range(12)), collate_fn=collate)
a, b = Update(net.parameters(), 1e-9), Update(net.parameters(), 1e-9)
"""
ONE = "for epoch in range(10 ** 6):\n for n, x in enumerate(loader):\n  net(x).backward()\n"
LONG = "for x in DataLoader(list(range(10 ** 5)), collate_fn=collate):\n "
TRAININGS = {
    "plain": (ONE + "  a.step()", (1, 2, 4, 8)),
    "accumulation": (ONE + "  if n % 4 == 3: a.step()", (4, 8, 16, 8)),
    "two optimizers": (ONE + "  a.step()\n  net(x).backward()\n  b.step()", (1, 4, 8, 16)),
    "one steps every third time": (ONE + "  a.step()\n  if n % 3 == 0: b.step()", (3, 6, 12, 32)),
    "evaluation": (ONE + "  a.step()\n net.eval()\n spend(3)\n net.train()", (1, 2, 4, 8)),
    "evaluation without eval": (ONE + "  a.step()\n with torch.no_grad(): [net(x) for x in loader]", (1, 2, 4, 8)),
    "eval in each step": (ONE + "  net.eval(); net(x); net.train()\n  a.step()", (1, 2, 4, 8, 2)),
    "three steps": ("for n, x in zip([1, 0, 0], loader):\n spend(n)\n net(x).backward()\n a.step()", (1, 2, 4, 8)),
    "a closure": ("while True:\n for x in loader: a.step(lambda: net(x).backward())", (1, 10, 4, 0)),
    "one update in parts, as ZeRO takes it": (ONE + "  for _ in range(3): a.step()", (1, 2, 4, 24)),
    "inference": (LONG + "net(x); spend(0.1)", (1, 102)),
    "updates by hand": (LONG + "net(x).backward(); spend(0.1)", (1, 2, 4, 0, 100)),
}


def trained(desk, case, file):
    source, milliseconds = TRAININGS[case]
    sample = timed(desk, script(desk, MODEL + source), *desk.locks(file))
    assert sample.outcome == "ok", sample.problem
    names = ("data", "forward", "backward", "optimizer", "other")
    found = [sample.metrics.get(f"phase:{name}", 0) * 1000 for name in names]
    assert found == pytest.approx([*milliseconds, 0, 0, 0][:5], abs=1e-6)
    assert sample.metrics["step"] == pytest.approx(sum(milliseconds) / 1000)


@pytest.mark.parametrize("case", TRAININGS)
def test_the_step_and_its_phases(online, case):
    trained(online, case, OLD)


def test_updates_that_only_warm_up_a_cuda_graph_are_not_the_steps(online):
    source = "for _ in range(4):\n net(torch.ones(2)).backward(); a.step()\nwhile True: spend(0.1)"
    sample = timed(online, script(online, MODEL + source), *online.locks(OLD))
    assert (sample.seen.stepping.kind, sample.metrics["step"]) == ("loop", pytest.approx(0.1))


def test_a_forked_worker_asks_cuda_nothing(online):
    source = """
        def capturing(parent=os.getpid()):
            assert os.getpid() == parent, "Cannot re-initialize CUDA in forked subprocess"
        torch.cuda.is_current_stream_capturing, torch.cuda.is_initialized = capturing, lambda: True
        torch.cuda.synchronize = torch.cuda.max_memory_allocated = lambda *_: 0
        def fetch(_):
            net.eval()
            return torch.ones(2)
        for x in DataLoader(list(range(10 ** 5)), collate_fn=fetch, num_workers=1):
            net(x).backward(); a.step()
        """
    sample = timed(online, script(online, MODEL + textwrap.dedent(source)), *online.locks(OLD))
    assert sample.outcome == "ok", sample.problem


COMPILED = """
import torch
graphs = []
def backend(graph, _inputs):
    graphs.append(len(graph.graph.nodes))
    return graph.forward
net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
optimizer = torch.optim.SGD(net.parameters(), 1e-9)
@torch.compile(backend=backend)
def train_step(x):
    net.eval()
    loss = net(x).sum()
    net.train()
    (loss + net(x).sum()).backward()
    optimizer.step()
    return loss * 2
for n in range(10 ** 6):
    train_step(torch.ones(2))
    spend(0.1)
    if n == 5:
        with open(os.environ["LOG"], "a") as log: print(graphs, file=log)
        if sys.argv[1:]: break
"""


def test_our_hooks_leave_a_compiled_step_as_it_is(online):
    log, (lock,) = logs(online) / "graphs", online.locks(online.forge("env.yml", NEWEST))
    file = script(online, COMPILED)
    plain = measure(online, Command(f"python {online.folder / file} once"), lock, variables={"LOG": str(log)})
    sample = timed(online, file, lock, variables={"LOG": str(log)}, timeout=120)
    assert plain.outcome == sample.outcome == "ok", plain.problem + sample.problem
    assert len(set(log.read_text().splitlines())) == 1, log.read_text()
    assert sample.metrics["step"] == pytest.approx(0.1)
    assert not sample.seen.stepping.unreached


def test_a_second_training_is_named_and_a_test_loop_only_mentioned(online):
    train = "def train():\n for _ in range(10 ** 6):\n  net(torch.ones(2)).backward(); a.step()\ntrain()\n"
    found = [
        timed(online, script(online, MODEL + train + after), *online.locks(OLD)).seen.stepping
        for after in ("train()", "for x in loader: net(x)")
    ]
    assert [(bool(stepping.ahead), bool(stepping.more)) for stepping in found] == [(True, True), (False, True)]


@pytest.mark.parametrize(
    "specs",
    [
        pytest.param(("python=3.6", "numpy", {"pip": ["torch==1.0.0"]}), marks=exhaustive),
        pytest.param(("pytorch-cpu=1.1",), marks=exhaustive),
        (NEWEST,),
    ],
    ids=["1.0", "1.1", "newest"],
)
def test_the_oldest_and_the_newest_torch(online, specs):
    trained(online, "evaluation", file := online.forge("env.yml", *specs))
    run = online.run("profile", file, "--script", POSTS / "word2vec.py", "--device", "cpu")
    assert run.json["lines"] and run.json["operators"] and run.json["graph"]["nodes"], run.out + run.err


@pytest.mark.parametrize("minor", [pytest.param(n, marks=[exhaustive] * (6 < n < 14)) for n in range(6, 15)])
def test_each_python(online, minor):
    (lock,) = online.locks(online.forge("env.yml", f"python=3.{minor}"))
    for source, kind in (
        ("for epoch in range(999):\n for n in range(99): spend([0.01 for _ in 'ab'][0] * 2)", "loop"),
        ("def f():\n  while True:\n    spend(\n      0.02)\nf()", "loop"),
        ("for n in range(4):\n  spend(0.02)", "loop"),
        ("for _ in range(60000): pass\nt = clock()\nspend(0.02)\nprint(clock() - t)", "run"),
        ("spend(1)\n%timeit spend(0.02)", "statement"),
    ):
        sample = timed(online, script(online, source), lock)
        assert (sample.metrics.get("step"), sample.seen.stepping.kind) == (pytest.approx(0.02), kind), sample.problem
    assert online.run("profile", "env.yml", "--script", "post.py").json["lines"][0]["name"] == "post.py:3"


@pytest.mark.timed
@pytest.mark.parametrize(
    ("name", "pattern", "code"),
    [
        pytest.param("unet", None, "", marks=exhaustive),
        pytest.param("csrnet", "shapes-planned-again", "self.frontend(x)", marks=exhaustive),
        pytest.param("word2vec", "dense-embedding-gradient", "self.c", marks=exhaustive),
        ("covariance", "matrix-by-matrix", "loss +="),
        pytest.param("convtasnet", "slice-of-a-large-tensor", "mixtures[i :", marks=exhaustive),
    ],
)
def test_posted_scripts_show_their_patterns(online, name, pattern, code):
    run = online.run("profile", online.forge("env.yml", NEWEST), "--script", POSTS / f"{name}.py", "--device", "cpu")
    assert [found["pattern"] for found in run.json["findings"]] == [pattern] * bool(pattern), run.out
    assert all(found["line"].startswith(f"{name}.py:") and code in found["code"] for found in run.json["findings"])
    assert {"forward", "backward", "optimizer"} <= run.json["phases"].keys()


@exhaustive
@pytest.mark.parametrize(("name", "batches"), [("trainer", 2), ("accelerated", 4), ("lit", 1)])
def test_a_library_trains_by_its_real_step_and_is_ended_cleanly(online, name, batches, tmp_path_factory, monkeypatch):
    """A backward pass costs a second here and nothing else does, unless it evaluates."""
    costs = """
import torch
backward, evaluate = torch.autograd.backward, torch.nn.Module.eval
torch.autograd.backward = lambda *a, **k: (backward(*a, **k), spend(1))[0]
torch.nn.Module.eval = lambda self: (evaluate(self), spend(100))[0]
"""
    monkeypatch.setenv("TMPDIR", str(scratch := tmp_path_factory.mktemp("t")))
    online.write("post.py", HEAD + costs + (POSTS / f"{name}.py").read_text())
    (lock,) = online.locks(online.forge("env.yml", *TRAINERS))
    sample = timed(online, "post.py", lock, protocol=Counted(120))
    assert (sample.seen.stepping.kind, sample.metrics["step"]) == ("optimizer", batches), sample.problem
    assert bool(sample.seen.between) == (name != "accelerated")
    assert not [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(online.folder)]
    assert not [name for name in os.listdir(scratch) if name.startswith("pymp")]


@pytest.mark.timed
@pytest.mark.parametrize("form", ["script", *(pytest.param(form, marks=exhaustive) for form in ("notebook", "stmt"))])
def test_pandas_from_two_version_numbers(online, form):
    setup = "import numpy as np, pandas as pd\ndf = pd.DataFrame(np.random.rand(100, 8000))"
    statement, line = "for name in df.columns: df[name]", {"notebook": "post.ipynb#2:1"}
    shutil.copy(POSTS / "columns.py", online.folder / "post.py")
    cells = [{"cell_type": "code", "source": source} for source in (setup, f"%timeit {statement}")]
    online.write("post.ipynb", json.dumps({"cells": cells}))
    workload = {"script": ["--script", "post.py"], "notebook": ["--script", "post.ipynb"]}
    given = workload.get(form, ["--setup", setup, "--stmt", statement])
    run = online.run("pandas==2.0.3", "pandas==2.1.1", *given, explain=form != "script")
    package = run.json["culprits"][0]["packages"][0]
    assert (package["name"], package["last_fast"], package["first_slow"]) == ("pandas", "2.1.0", "2.1.1")
    assert (
        "post.py:10" in run.out
        if form == "script"
        else run.json["explanation"]["lines"][0]["line"] == line.get(form, "--stmt:1")
    )
