"""These need the card to themselves."""

import json
import shutil

import pytest

from envbisect.commands.self_test import OVERLAPS
from envbisect.measure.workload import Benchmark
from envbisect.store.prefix import build_prefix
from tests.support.desk import write_tree
from tests.support.gpu_rig import IN_WHEEL, ONLY_EXHAUSTIVE_ON_A_CPU, ONLY_ON_A_GPU
from tests.support.measuring import run_benchmark


@pytest.mark.parametrize("name", ["unet3d", "transformer"])
def test_a_benchmark_runs_and_fits_8_gb(rig, name):
    sample = run_benchmark(rig.desk, rig.file("env.yml"), name, rig.device)
    assert sample.seen.device == rig.device and sample.seen.stack["pytorch"] and sample.seen.loss > 0
    if rig.device == "cuda":
        assert sample.metrics["device-memory"] < 7e9 and sample.seen.gpu_state["sm_mhz"]
        assert [copy["version"] for copy in sample.seen.stack["cudnn"]] == [rig.cudnns[0][1]]


@ONLY_EXHAUSTIVE_ON_A_CPU
def test_the_self_test(rig):
    run = rig.run("doctor", "--gpu", "--python", rig.python, "--device", rig.device)
    states = {item["name"]: item["state"] for item in run.json["items"]}
    assert run.code == 0 and [states[name] for name in ("equal", "planted", "turns")] == ["ok"] * 3, run.out + run.err
    assert states["wait"] == states["hidden"] == ("ok" if rig.device == "cuda" else "absent"), run.out


@ONLY_ON_A_GPU
@pytest.mark.parametrize(("case", "least", "most"), [("wait", 1.3, 2), ("hidden", 0.95, 1.05)])
def test_a_script_gets_the_verdict_of_a_plain_loop(rig, case, least, most):
    files = [
        rig.desk.write(name, json.dumps({"envbisect": {"interpreter": str(rig.python)}, "variables": variables}))
        for name, variables in zip(("old.yml", "new.yml"), OVERLAPS[case], strict=True)
    ]
    script = shutil.copy(Benchmark.for_overlap().file, rig.desk.folder / "train.py")
    run = rig.run(*files, "--script", script, "--watch", 4, "--threshold", 1.15)
    assert run.code == (0 if case == "wait" else 3) and least < run.json["slowdown"]["ratio"] < most, run.err


@ONLY_EXHAUSTIVE_ON_A_CPU
def test_attention_is_slower_with_the_older_cudnn(rig):
    """Measured by hand on an H100 under torch 2.11: 1.53x, with 9.14 for 9.19."""
    if [version[:4] for _, version in rig.cudnns] != ["9.19", "9.14"]:
        pytest.skip("needs a torch with cuDNN 9.19, and 9.14 in ENVBISECT_TEST_CUDNN")
    files = []
    for name, (folder, version) in zip(("old", "new"), rig.cudnns, strict=True):
        tools = write_tree(rig.desk.folder / name, {"plots/__init__.py": f"SIDE = {name!r}", "logs.py": ""})
        files.append(
            rig.file(
                f"{name}.yml",
                cudnn={"version": version, "files": f"{folder}/libcudnn*", "into": IN_WHEEL},
                plots={"version": name, "files": f"{tools}/plots"},
                logs={"version": name, "files": f"{tools}/logs.py"},
            )
        )
    # On a CPU nothing loads cuDNN, so the run ends once both sides have been timed.
    terms = ["--threshold", "1.2" if rig.device == "cuda" else "20", "--budget", "8m"]
    run = rig.run(*files, "--bench", "transformer", "--param", "mlp=0", "--device", rig.device, *terms, explain=True)
    assert "5 changes in 5 groups" in run.out, run.err
    for side, (folder, _) in zip(("old", "new"), rig.cudnns, strict=True):
        installed = build_prefix(rig.desk.locks(f"{side}.yml")[0], rig.desk.cache).path.glob(
            f"lib/*/*/{IN_WHEEL}/libcudnn*"
        )
        sizes = ({file.name: file.stat().st_size for file in files} for files in (installed, folder.glob("libcudnn*")))
        assert next(sizes) == next(sizes)
    if rig.device == "cpu":
        assert run.code == 3
    else:
        assert run.named == [["cudnn"]] and "cuDNN 9.19.0 -> 9.14.0" in run.out and "makers do not support" in run.out
        assert "move together" not in run.out
        assert "scaled_dot_product_attention" in run.out and (rig.desk.folder / "envbisect-out/fixed.yml").exists()


@ONLY_EXHAUSTIVE_ON_A_CPU
def test_a_check_passes_its_sanity_pass_and_an_equal_benchmark(rig):
    threshold = 1.05 if rig.device == "cuda" else 2
    terms = ["--bench", "resnet50", "--device", rig.device, "--watch", 3, "--threshold", threshold]
    run = rig.run("check", rig.file("new.yml"), "--baseline", rig.file("old.yml"), *terms)
    assert run.code == 0
    assert rig.device == "cpu" or [found["outcome"] for found in run.json["sanity"]] == ["pass"] * 5


TRAINING = """
import kit, torch

device = "cuda" if torch.cuda.is_available() else "cpu"
width = 2048 if device == "cuda" else 256
layer = torch.nn.Linear(width, width).to(device)
optimizer = torch.optim.SGD(layer.parameters(), lr=1e-4)
rows = torch.randn(2 * width, width, device=device)

def train_step(rows):
    for _ in range(kit.PASSES):
        rows = layer(rows).tanh()
    loss = rows.square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    return loss
"""
LOOPS = {
    "graph": """
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        train_step(rows)
torch.cuda.current_stream().wait_stream(side)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = train_step(rows)
for step in range(100_000):
    graph.replay()
""",
    "compiled": """
compiled = torch.compile(train_step)
loader = torch.utils.data.DataLoader(torch.rand(100_000, 1), num_workers=2, pin_memory=True)
for scale in loader:
    compiled(rows * scale.to(device, non_blocking=True))
""",
}


@ONLY_EXHAUSTIVE_ON_A_CPU
@pytest.mark.parametrize("loop", LOOPS)
def test_three_times_the_work_is_named_in_a_graph_and_in_compiled_code_behind_a_loader(rig, loop):
    if (loop, rig.device) == ("graph", "cpu"):
        pytest.skip("needs a GPU")
    script = rig.desk.write("train.py", TRAINING + LOOPS[loop])
    run = rig.run(*rig.with_kit("PASSES = 2", "PASSES = 6"), "--script", script, "--watch", 3)
    assert run.named == [["kit"]] and 2.4 < run.json["slowdown"]["ratio"] < 4


JAX = """
import jax, kit

@jax.jit
def work(rows):
    for _ in range(kit.PASSES):
        rows = jax.numpy.tanh(rows @ rows)
    return rows

def setup():
    return jax.numpy.ones((8192, 8192))

def step(rows):
    work(rows)
"""


@ONLY_ON_A_GPU
def test_jax_is_waited_for_although_it_takes_most_of_the_card(rig):
    rig.needs("jax")
    run = rig.run(*rig.with_kit("PASSES = 2", "PASSES = 6"), "--bench", rig.desk.write("b.py", JAX), "--watch", 3)
    assert run.named == [["kit"]] and 2.4 < run.json["slowdown"]["ratio"] < 4
