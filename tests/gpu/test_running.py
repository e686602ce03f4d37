"""These judge no time, so they may share a large card: `pytest -n 8`."""

import subprocess

import pytest

from tests.support.desk import said, write_tree
from tests.support.gpu_rig import ONLY_EXHAUSTIVE_ON_A_CPU, ONLY_ON_A_GPU

SHARED = ("--skip-gpu-check", "busy")


@ONLY_EXHAUSTIVE_ON_A_CPU
def test_a_profile_has_kernels_or_operators_with_their_lines(rig):
    run = rig.run("profile", rig.file("env.yml"), "--bench", "resnet50", "--device", rig.device, *SHARED)
    assert run.code == 0 and not run.json["warnings"], run.err
    assert any(
        row["line"].startswith("resnet50.py") for row in run.json["kernels" if rig.device == "cuda" else "operators"]
    )


@ONLY_ON_A_GPU
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("matmul", "tf32-off"),
        ("word2vec", "host-bound"),
        ("covariance", "matrix-by-matrix"),
        ("csrnet", "shapes-planned-again"),
        ("compiled", "warm-up"),
    ],
)
def test_a_profile_names_the_pattern_of_a_benchmark(rig, name, pattern):
    run = rig.run("profile", rig.file("env.yml"), "--bench", name, "--device", "cuda", *SHARED)
    assert run.code == 0 and pattern in [finding["pattern"] for finding in run.json["findings"]]


@ONLY_ON_A_GPU
@pytest.mark.parametrize("name", ["convtasnet", "dataloader"])
def test_the_other_benchmarks_run(rig, name):
    run = rig.run("profile", rig.file("env.yml"), "--bench", name, "--device", "cuda", *SHARED)
    assert run.code == 0 and run.json["step"] > 0


DISTRIBUTED = """
import torch

torch.distributed.init_process_group("nccl")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 1024).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
for step in range(100_000):
    model(torch.ones(512, 1024, device="cuda")).mean().backward()
    optimizer.step()
"""


@ONLY_ON_A_GPU
def test_one_rank_trains_over_nccl(rig):
    script = rig.desk.write("train.py", DISTRIBUTED)
    run = rig.run("profile", rig.file("env.yml"), "--script", script, "--ranks", 1, "--device", "cuda", *SHARED)
    assert run.code == 0 and run.json["facts"]["stack"]["nccl"]


CLASSIFIER = """
import kit, torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.ReLU(), nn.Conv2d(64, 64, 3), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(576, 10))
model.to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(30):
    images, labels = torch.randn(16, 64, 32, 32), torch.arange(16) % 10 + kit.first_label(step)
    loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(step, loss.item())
"""
FROM_ZERO = "def first_label(step): return 0"


@ONLY_EXHAUSTIVE_ON_A_CPU
def test_an_assertion_in_a_kernel_is_traced(rig):
    files = rig.with_kit(FROM_ZERO, "def first_label(step): return step // 20")
    run = rig.run(*files, "--script", rig.desk.write("train.py", CLASSIFIER), "--find", "failure", *SHARED)
    assert run.named == [["kit"]] and ("device-side assert" if rig.device == "cuda" else "out of bounds") in run.out


@ONLY_ON_A_GPU
def test_other_numbers_are_traced_to_tf32(rig):
    kit = {"version": "1.0", "files": f"{rig.desk.folder}/lib/kit.py"}
    write_tree(rig.desk.folder / "lib", {"kit.py": FROM_ZERO})
    files = rig.file("old.yml", kit=kit), rig.file("new.yml", {"NVIDIA_TF32_OVERRIDE": "0"}, kit=kit)
    script = rig.desk.write("train.py", CLASSIFIER + "print(model[:2](images.to(device))[0, 0, 0].tolist())")
    run = rig.run(*files, "--script", script, "--find", "difference", *SHARED, explain=True)
    assert run.named == [["NVIDIA_TF32_OVERRIDE"]]


ATOMIC_SUMS = """
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
values, bins = torch.randn(2_000_000, device=device), torch.randint(8, (2_000_000,), device=device)
print(torch.zeros(8, device=device).index_add_(0, bins, values).tolist())
"""


@ONLY_EXHAUSTIVE_ON_A_CPU
def test_sums_in_a_changing_order_get_no_culprit(rig):
    script = rig.desk.write("sums.py", ATOMIC_SUMS)
    run = rig.run(rig.file("old.yml"), rig.file("new.yml"), "--script", script, "--find", "difference", *SHARED)
    assert run.code == 3


@ONLY_ON_A_GPU
def test_a_script_that_falls_back_to_the_cpu_is_not_timed(rig):
    files = rig.file("old.yml"), rig.file("new.yml", {"CUDA_VISIBLE_DEVICES": ""})
    run = rig.run(*files, "--script", rig.desk.write("sums.py", ATOMIC_SUMS), *SHARED)
    assert run.code == 1 and "it ran on the CPU" in said(run) and "CUDA_ERROR_NO_DEVICE" in said(run)


ANOTHER_JOB = """
import torch

square = torch.ones(4096, 4096, device="cuda")
print("running", flush=True)
while True:
    (square @ square).sum().item()
"""


@ONLY_ON_A_GPU
def test_a_card_that_another_job_uses_is_refused(rig):
    with subprocess.Popen([rig.python, "-c", ANOTHER_JOB], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        try:
            run = rig.run(rig.file("old.yml"), rig.file("new.yml"), "--bench", "matmul", "--device", "cuda:0")
        finally:
            job.kill()
    assert run.code == 1 and "--skip-gpu-check busy" in said(run)
