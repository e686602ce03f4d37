"""On a GPU, the host and the card work side by side. The card is fake_driver.c's, and the clock is made up."""

import pytest

from tests.support.cuda_pairs import TORCH, files
from tests.support.real_packages import OLD
from tests.support.user_scripts import clock, script  # noqa: F401

pytestmark = pytest.mark.slow

# The host's seconds in old and in new, whether new waits for the card, and the ratio in a plain loop.
CASES = {"a wait in each step": (0.03, 0.03, True, 1.75), "hidden host work": (0.002, 0.03, False, 1.0)}
WORK = "spend({} if not IS_NEW else {}); convolve(0.04); IS_NEW and {} and read_back()"
FORMS = {
    "bench": "def step(_):\n    {}\n    yield 'forward'\n    return Loss()",
    "endless": "while True:\n    {}",
    "epochs that read their loss": "while True:\n    for _ in range(60):\n        {}\n    read_back()",
    "one that ends": "for _ in range(300):\n    {}",
    "no loop of its own": "def work(_):\n    {}\nlist(map(work, range(100)))",
}
LOSS = "class Loss:\n    def item(self):\n        read_back()\n        return 1.0\n"


def is_as_a_plain_loop(run, ratio):
    assert run.code == (0 if ratio > 1 else 3), run.out + run.err
    assert run.json["slowdown"]["ratio"] == pytest.approx(ratio, rel=0.05), run.out


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES)
def test_the_verdict_is_that_of_a_plain_loop(cuda_desk, gpu, case, form):
    *work, ratio = CASES[case]
    source = TORCH + LOSS + FORMS[form].format(WORK.format(*work))
    workload = ["--bench", cuda_desk.bench(source)] if form == "bench" else ["--script", script(cuda_desk, source)]
    run = cuda_desk.run(*files(cuda_desk), *workload, "--no-narrow")
    is_as_a_plain_loop(run, ratio)
    assert run.named == ([["plots"]] if ratio > 1 else [])


def test_a_part_that_a_script_times_itself_is_compared(cuda_desk, gpu):
    parts = (f"t = clock()\nconvolve({cost})\nprint(clock() - t)\n" for cost in ("1", "0.04 if IS_NEW else 0.01"))
    run = cuda_desk.run(*files(cuda_desk), "--script", script(cuda_desk, TORCH + "".join(parts)), "--no-narrow")
    is_as_a_plain_loop(run, 4)


def test_a_loss_that_diverges_at_one_step_on_both_sides_is_no_difference(cuda_desk, gpu):
    source = """import itertools
def setup(): return itertools.count()
def step(n):
    convolve(0.0202 if IS_NEW else 0.02)
    return 1.0 if next(n) < 11 else float("nan")
"""
    run = cuda_desk.run(*files(cuda_desk), "--bench", cuda_desk.bench(TORCH + source))
    assert run.code == 3, run.out


def test_a_host_that_is_far_ahead_does_not_overrun_the_watch(cuda_desk, gpu):
    run = cuda_desk.run(*files(cuda_desk), "--bench", cuda_desk.bench(TORCH + "def step(_): convolve(0.5)"))
    assert run.code == 3 and 30 <= run.json["watched"]["seconds"] < 32, run.out


TRAINING = """
import fake_cuda, torch
from fake_cuda import convolve, read_back
IS_NEW = os.environ["SIDE"] == "new"
net = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(net.parameters(), 1e-9)
for epoch in range(10 ** 6):
    for x in torch.utils.data.DataLoader(torch.ones(150, 2)):
        {}
        net(x).sum().backward()
        optimizer.step()
    net.eval()
    convolve(1); read_back()
    net.train()
"""


@pytest.mark.network
@pytest.mark.parametrize("case", CASES)
def test_also_under_the_hooks_in_real_torch(online, gpu, case):
    *work, ratio = CASES[case]
    sides = [online.write(f"{side}.yml", f"{OLD.read_text()}\nvariables:\n  SIDE: {side}\n") for side in ("old", "new")]
    file = script(online, TRAINING.format(WORK.format(*work)))
    is_as_a_plain_loop(online.run(*sides, "--script", file, "--watch=10", "--runtime=local"), ratio)
