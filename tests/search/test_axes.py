"""Bisections that tell PyTorch, CUDA and cuDNN apart, on stand-in packages."""

import pytest

from tests.support.cuda_channel import BENCH, like_the_pytorch_channel
from tests.support.cuda_pairs import conda_pair, planted, wheel_pair


def the_culprit(run):
    assert run.code == 0, run.out + run.err
    (culprit,) = run.json["culprits"]
    leader = culprit["packages"][0]
    return (leader["name"], leader["last_fast"], leader["first_slow"]), culprit["evidence"][0]


@pytest.mark.parametrize(
    ("axis", "since", "expected"),
    [
        ("pytorch", "2.4", ("pytorch", "2.3.1", "2.4.1")),
        ("pytorch", "2.5", ("pytorch", "2.4.1", "2.5.1")),
        ("cuda", "12.0", ("cuda-version", "11.8", "12.0")),
        ("cuda", "12.4", ("cuda-version", "12.0", "12.4")),
        ("cudnn", "9.3", ("cudnn", "9.1.0.70", "9.3.0.75")),
        ("cudnn", "9.10", ("cudnn", "9.7.1.26", "9.10.1.4")),
    ],
)
def test_traces_a_slowdown_to_its_axis(cuda_desk, axis, since, expected):
    run = cuda_desk.run(*conda_pair(cuda_desk), *planted(axis, since))
    leader, evidence = the_culprit(run)
    assert (leader, evidence["axes"]) == (expected, [axis]), run.out
    assert "As loaded: PyTorch 2.3.1 -> 2.5.1; CUDA 11.8 -> 12.6; cuDNN 9.1.0 -> 9.10.1." in run.out
    assert "not in use" not in run.out


@pytest.mark.parametrize(
    ("axis", "since", "expected"),
    [("pytorch", "2.7", "torch"), ("cuda", "12.6", "nvidia-cuda-runtime-cu12"), ("cudnn", "9.5", "nvidia-cudnn-cu12")],
)
def test_swaps_the_libraries_that_a_wheel_pins(cuda_desk, axis, since, expected):
    run = cuda_desk.run(*wheel_pair(cuda_desk), *planted(axis, since))
    leader, evidence = the_culprit(run)
    assert (leader[0], evidence["axes"], run.json["culprits"][0]["kind"]) == (expected, [axis], "single"), run.out
    assert evidence["swaps"] and "forced swap" in run.out and "do not support" not in run.out


def test_nccl_is_swapped_and_shown_like_cudnn(cuda_desk):
    cuda_desk.wheels /= "nccl"
    files = [cuda_desk.env(f"{version}.yml", pip=[f"torch=={version}"]) for version in ("2.4.0", "2.7.0")]
    run = cuda_desk.run(*files, *planted("nccl", "2.26"))
    leader, evidence = the_culprit(run)
    assert (leader[0], evidence["axes"]) == ("nvidia-nccl-cu12", ["nccl"]) and evidence["swaps"], run.out
    assert "NCCL 2.20.5 -> 2.26.2" in run.out


def test_one_release_for_two_toolkits_blames_the_toolkit_first(cuda_desk):
    cuda_desk.wheels /= "local"
    files = [cuda_desk.env(f"{cuda}.yml", pip=[f"torch==2.6.0+{cuda}"]) for cuda in ("cu118", "cu124")]
    run = cuda_desk.run(*files, *planted("cuda", "12"))
    leader, evidence = the_culprit(run)
    assert (leader[0], evidence["axes"]) == ("nvidia-cuda-runtime-cu12", ["cuda"]), run.out
    assert run.json["culprits"][0]["kind"] == "group" and "(only rebuilt)" in run.out


def test_a_swap_that_changes_the_loss_is_no_evidence(cuda_desk):
    pinned = [["2.4.", "12.1", "9.1."], ["2.7.", "12.6", "9.5."]]
    cuda_desk.bench(BENCH.replace("0.5", f"float([text[:4] for text in torch.IN_USE.values()] in {pinned})"))
    run = cuda_desk.run(*wheel_pair(cuda_desk), *planted("cudnn", "9.5"))
    assert (run.json["culprits"][0]["kind"], the_culprit(run)[1]["swaps"]) == ("group", [])
    assert "PyTorch, CUDA, cuDNN move together: no swap separates them" in run.out


def test_a_swap_of_a_library_that_is_shadowed_is_no_evidence(cuda_desk):
    (system := cuda_desk.folder / "system").mkdir()
    (system / "libcudnn_graph.so.9.14.0").write_text("9.14.0")
    run = cuda_desk.run(*wheel_pair(cuda_desk), *planted("pytorch", "2.7"), "--env", f"LD_LIBRARY_PATH={system}")
    assert "pip:nvidia-cudnn-cu12" not in [swap["package"] for swap in the_culprit(run)[1]["swaps"]]
    assert "old.yml ran on a mix of cuDNNs" in run.out and f"9.14.0 ({system})" in run.out


def test_a_dry_run_plans_each_axis_alone_and_builds_nothing(cuda_desk, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBISECT_CACHE", str(tmp_path / "empty"))
    run = cuda_desk.run(*conda_pair(cuda_desk), "--dry-run", "--device", "cuda")
    stacks = {planned["name"]: planned["stack"] for planned in run.json["environments"]}
    assert run.code == 0 and run.json["alone"].keys() == {"pytorch", "cuda", "cudnn"}
    for axis, (one, other) in run.json["alone"].items():
        assert [name for name in stacks[one] if stacks[one][name] != stacks[other][name]] == [axis]
    assert run.json["download_bytes"] > 0 and "To download: 1 MB" in run.out
    assert not (tmp_path / "empty" / "envs").exists() and not (tmp_path / "envbisect-out").exists()


def test_a_dry_run_plans_swaps_for_wheels(cuda_desk):
    run = cuda_desk.run(*wheel_pair(cuda_desk), "--dry-run")
    kinds = {planned["name"]: planned["kind"] for planned in run.json["environments"]}
    assert kinds[run.json["alone"]["cudnn"][1]] == "forced" and all(run.json["alone"].values())


@pytest.mark.network
@pytest.mark.parametrize(
    ("axis", "since", "boundary", "axes"),
    [
        ("cudnn", "7.6", ("1.1.0", "1.2.0"), ["pytorch", "cudnn"]),
        ("cuda", "10.1", ("1.2.0", "1.3.1"), ["pytorch", "cuda", "cudnn"]),
    ],
)
def test_the_reported_pair_ends_between_two_builds(online, tmp_path_factory, axis, since, boundary, axes):
    """The Pythons are real, from conda-forge."""
    channel = like_the_pytorch_channel(tmp_path_factory.mktemp("official")).url
    sides = (
        ("old.yml", "3.6", "pytorch=0.4.0", "cuda90=1.0", "cuda91=1.0", "cudatoolkit=9.0", "cudnn=7.1.2"),
        ("new.yml", "3.8", "pytorch=1.4.0=py3.8_cuda10.1.243_cudnn7.6.3_0", "cudatoolkit=10.1.243"),
    )
    files = [online.forge(name, f"python={python}", *specs, channels=[channel]) for name, python, *specs in sides]
    online.bench(BENCH)
    run = online.run(*files, *planted(axis, since))
    _, evidence = the_culprit(run)
    (torch,) = (package for package in run.json["culprits"][0]["packages"] if package["name"] == "pytorch")
    assert ((torch["last_fast"], torch["first_slow"]), evidence["axes"]) == (boundary, axes), run.out
    assert "cudnn" not in run.named[0] and "no build that was tried separates them" in run.out
    assert "The cudnn package of old.yml (7.1.2) was not in use: cuDNN 7.1.2 (inside torch) was." in run.out
