"""--ranks: first with exact times and no torch, then with real torch over gloo."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from envbisect.measure.script import Script
from envbisect.measure.workload import Benchmark
from envbisect.report.stack import between_ranks
from tests.support.desk import wait_until
from tests.support.measuring import logs, measure
from tests.support.pairs import pair
from tests.support.paths import ROOT
from tests.support.workloads import FAKE_CLOCK, IN_ONE_RANK, RENDEZVOUS

OLD = ROOT / "envs" / "old.yml"


def ranked(desk, source, *locks, ranks=2, **more):
    return measure(desk, replace(Benchmark.named(str(desk.folder / desk.bench(source))), ranks=ranks), *locks, **more)


def running_in(desk):
    return [
        p
        for p in psutil.process_iter(["cwd", "status"])
        if p.info["cwd"] == str(desk.folder) and p.info["status"] != "zombie"
    ]


@pytest.mark.slow
def test_a_slowdown_in_one_rank_is_traced(desk):
    run = desk.run(*pair(desk, ["engine=1.0"], ["engine=2.0"]), "--bench", desk.bench(IN_ONE_RANK), "--ranks", 3)
    assert run.named == [["engine"]] and "10.0 ms -> 30.0 ms a step of bench.py in 3 ranks" in run.out, (
        run.out + run.err
    )
    assert run.json["workload"]["ranks"] == 3 and not running_in(desk)


def test_ranks_get_torchruns_variables_and_no_two_blocks_one_port(desk):
    source = (
        RENDEZVOUS
        + f"""
with open({str(logs(desk) / "seen")!r}, "a") as file:
    names = "MASTER_PORT RANK LOCAL_RANK LOCAL_WORLD_SIZE OMP_NUM_THREADS".split()
    file.write(" ".join(map(os.environ.get, names)) + "\\n")
def step(_):
    spend(0.001 * (1 + 9 * RANK))
    yield "mine"
    collective()
    spend(0.012 - 0.01 * RANK)
    yield "waiting"
"""
    )
    samples = ranked(desk, source, desk.lock("left=1.0"), desk.lock("left=2.0"))
    assert [sample.metrics["phase:mine"] for sample in samples] == pytest.approx([0.01, 0.01])
    assert samples[0].metrics["phase:waiting"] == pytest.approx(0.003)
    ports, rest = zip(*(line.split(" ", 1) for line in (logs(desk) / "seen").read_text().splitlines()), strict=True)
    assert len(set(ports)) == 2 and sorted(rest) == ["0 0 2 1"] * 2 + ["1 1 2 1"] * 2


@pytest.mark.parametrize(
    ("fault", "outcome", "words"),
    [
        ("os.kill(os.getpid(), 9)", "broken", "killed by signal 9"),
        ("os._exit(0)", "broken", "Rank 1 has ended"),
        ("raise ValueError('no data')", "broken", "ValueError: no data"),
        ("time.sleep(99)", "timed-out", "did not finish"),
    ],
)
def test_a_rank_that_fails_ends_them_all(desk, monkeypatch, fault, outcome, words):
    monkeypatch.chdir(desk.folder)
    sample = ranked(desk, RENDEZVOUS + f"def step(_):\n    if RANK: {fault}\n    collective()\n", timeout=3)
    assert sample.outcome == outcome and words in sample.problem, sample.problem
    assert [process.pid for process in running_in(desk)] == [os.getpid()]


def test_nccls_transport_is_read_from_its_log(desk):
    lines = [
        "0[0] -> 1[1] via P2P/CUMEM/read",
        "1[1] -> 0[0] [send] via NET/Socket/0",
        "1[1] -> 2[2] via SHM/direct/direct",
    ]
    source = f"""
import os
line = {lines}[int(os.environ["RANK"])]
open(os.environ["NCCL_DEBUG_FILE"], "w").write("node:7:7 [0] NCCL INFO Channel 00/0 : " + line)
def step(_):
    spend(0.01)
    yield "large"
bus_bytes = lambda _: {{"large": 10**7}}
"""
    found = between_ranks([ranked(desk, source, ranks=3)])
    assert found == {"transport": "NET/Socket, P2P/CUMEM, SHM", "bus_bandwidth": {"large": 10**9}}


@pytest.mark.slow
def test_a_slowdown_in_one_rank_of_a_script_is_traced(desk):
    loop = "import engine\nfor n in range(10**6):\n    collective()\n    time.sleep(engine.COST * RANK)\n"
    desk.write("train.py", "import time" + RENDEZVOUS + loop)
    run = desk.run(*pair(desk, ["engine=1.0"], ["engine=2.0"]), "--script", "train.py", "--ranks", 2, "--no-narrow")
    assert run.named == [["engine"]] and not running_in(desk), run.out + run.err


def test_a_script_ends_with_its_first_rank(desk):
    desk.write("train.py", "import os, time\nfor n in range(8 + 20 * int(os.environ['RANK'])):\n    time.sleep(0.01)\n")
    sample = measure(desk, replace(Script.given("train.py", str(desk.folder / "train.py:2"), desk.folder), ranks=2))
    assert sample.outcome == "ok" and sample.seen.has_ended and sample.seen.all_steps == 8, sample.problem


@pytest.mark.slow
@pytest.mark.parametrize("how", ["print", "return"])
def test_another_result_in_one_rank_is_seen(desk, how):
    bench = desk.bench(RENDEZVOUS + f"import engine\ndef step(_):\n    {how}(engine.COST * RANK + 1)")
    options = "--ranks", 2, "--find", "difference", "--no-narrow"
    run = desk.run(*pair(desk, ["engine=1.0"], ["engine=2.0"]), "--bench", bench, *options)
    assert run.named == [["engine"]], run.out + run.err


def test_the_stand_alone_probe_has_ranks_too(desk):
    desk.write("bench.py", FAKE_CLOCK + RENDEZVOUS + "def step(_):\n    collective()\n    spend(0.1 * RANK)")
    command = [sys.executable, ROOT / "envbisect/probe/standalone.py", "bench.py", "--ranks", "3", "--device", "cpu"]
    assert json.loads(subprocess.check_output(command, cwd=desk.folder))["step"] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--command", "true", "--ranks", 2], "does not apply to --command"),
        (["--bench", "ddp", "--ranks", 1], "at least two ranks"),
        (["--bench", "allreduce", "--ranks", 4], "a GPU for each of its 4 ranks, and has 2"),
    ],
)
def test_ranks_that_cannot_be_are_explained(desk, gpu, options, words):
    run = desk.run("profile", desk.env("env.yml"), *options)
    assert run.code == 2 and words in run.err


@pytest.mark.parametrize(("device", "more"), [("cuda", ["allreduce", "ddp"]), ("cuda:1", [])])
def test_check_adds_the_collectives_with_several_gpus(desk, gpu, device, more):
    run = desk.run("check", desk.env("env.yml"), "--baseline", "env.yml", "--device", device, "--budget", "0.001s")
    assert [benchmark["name"] for benchmark in run.json["benchmarks"]][4:] == more, run.err


@pytest.mark.network
@pytest.mark.parametrize("name", ["allreduce", "ddp"])
def test_the_collectives_run_over_gloo(online, name):
    sample = measure(online, replace(Benchmark.named(name), ranks=2), *online.locks(OLD), timeout=120)
    assert sample.outcome == "ok" and sample.seen.transport == "gloo", sample.problem
    if name == "allreduce":
        assert sample.seen.loss == 1 + 2 and sample.seen.bus_bytes["large"] == 2**23


TRAINING = """
import os, time, torch, six
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
for n in range(10**6):
    sum(range(10**7 if rank == 1 and six.__version__ >= "1.17" else 10**5))
    model(torch.ones(8, 64)).sum().backward()
    optimizer.step()
    if rank == 0 and n % 7 == 6:
        model.eval()
        model.train()
    if rank == 1 and n == 5 and os.path.exists("hold"):
        print(os.getpid(), file=open("held", "w"), flush=True)
        time.sleep(99)
"""


@pytest.fixture
def training(online):
    online.write("train.py", TRAINING)
    files = (online.forge(f"{six}.yml", "python=3.10", "pytorch 1.13.1 cpu*", f"six={six}") for six in ("1.16", "1.17"))
    return [*files, "--script", "train.py", "--ranks", 2, "--runtime", "local", "--no-narrow"]


@pytest.mark.network
def test_one_slow_rank_of_a_real_training_is_traced(online, training):
    run = online.run(*training, "--watch", "6s", explain=True)
    assert run.named == [["six"]] and "through gloo" in run.out, run.out + run.err
    assert run.json["explanation"]["lines"][0]["line"] == "train.py:8"


@pytest.mark.network
def test_killing_a_real_rank_leaves_no_process(online, training):
    online.write("hold", "")
    process, held = online.start(*training, "--writable=."), online.folder / "held"
    while process.poll() is None:
        wait_until(lambda: process.poll() is not None or (held.exists() and held.read_text().endswith("\n")))
        if process.poll() is None:
            pid = int(held.read_text())
            held.unlink()
            os.kill(pid, signal.SIGKILL)
    assert process.returncode == 1 and "killed by signal 9" in process.communicate()[1] and not running_in(online)


PIPELINE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
stage, between = torch.nn.Linear(4, 4), torch.ones(4)
optimizer = torch.optim.SGD(stage.parameters(), 1e-9)
while True:
    if dist.get_rank() == 0:
        out = stage(torch.ones(4))
        dist.send(out.detach(), 1)
        dist.recv(between, 1)
        out.backward(between)
    else:
        dist.recv(between, 0)
        stage(given := between.clone().requires_grad_()).sum().backward()
        dist.send(given.grad, 0)
    optimizer.step()
"""


@pytest.mark.network
def test_no_stage_of_a_pipeline_is_paused_while_another_waits(online):
    script = Script.given(online.write("stages.py", PIPELINE), folder=online.folder)
    sample = measure(online, replace(script, ranks=2), *online.locks(OLD))
    assert sample.outcome == "ok" and sample.seen.stepping.kind == "optimizer", sample.problem
