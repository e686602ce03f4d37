"""The three axes, as metadata declares them and as processes load them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from envbisect.experiment.evidence import Pair
from envbisect.experiment.sample import Seen
from envbisect.measure.loaded_stack import decode_cudnn, loaded_stack
from envbisect.model.changes import ChangeGraph, changes_between, families
from envbisect.model.cuda_stack import AXES, stack_of
from envbisect.model.loaded_stack import cudnn_faults
from envbisect.model.lock import Key
from envbisect.report.stack import as_declared, as_loaded, moved
from envbisect.search.midpoints.swaps import swaps
from tests.support.paths import SHARED
from tests.support.world import conda, lock, pip


def torch(version, build, *depends):
    return conda("pytorch", version, depends, build=build)


PACKAGINGS = {
    "cudatoolkit and cudnn": (
        [
            torch("1.11.0", "cuda112py39ha0cca9b_1", "cudatoolkit >=11.2", "cudnn >=8.2"),
            conda("cudatoolkit", "11.8.0"),
            conda("cudnn", "8.4.1.50"),
        ],
        ["1.11.0", "11.8", "8.4.1"],
    ),
    "split libraries": (
        [
            torch("2.10.0", "cuda129_mkl_py312_h1234567_300", "libtorch 2.10.0"),
            conda("libtorch", "2.10.0", ["cuda-version >=12.9", "libcudnn >=9.10"]),
            conda("cuda-version", "12.9"),
            conda("libcudnn", "9.10.2.21"),
        ],
        ["2.10.0", "12.9", "9.10.2"],
    ),
    "pytorch-cuda beside a stray cuda-version": (
        [
            torch("2.1.0", "py3.11_cuda11.8_cudnn8.7.0_0", "pytorch-cuda >=11.8"),
            conda("pytorch-cuda", "11.8"),
            conda("cuda-version", "12.6"),
        ],
        ["2.1.0", "11.8", "8.7.0 (inside torch)"],
    ),
    "two feature packages and an idle cudnn": (
        [
            torch("0.4.0", "py36_cuda9.0.176_cudnn7.1.2_1"),
            conda("cuda90", "1.0"),
            conda("cuda91", "1.0"),
            conda("cudnn", "7.0.5"),
        ],
        ["0.4.0", "9.0 (inside torch)", "7.1.2 (inside torch)"],
    ),
    "the official 0.4.1": (
        [torch("0.4.1", "py36_py35_py27__9.0.176_7.1.2_2")],
        ["0.4.1", "9.0 (inside torch)", "7.1.2 (inside torch)"],
    ),
    "defaults": (
        [
            torch("0.4.0", "py36hdf912b8_0", "cudatoolkit 9.0.*", "cudnn >=7.1"),
            conda("cudatoolkit", "9.0"),
            conda("cudnn", "7.1.2"),
        ],
        ["0.4.0", "9.0", "7.1.2"],
    ),
    "a wheel that bundles all, over conda's build": (
        [pip("torch", "2.0.1+cu118"), torch("1.13.1", "cpu_py310hd11e9c7_1"), conda("cudnn", "8.9.7.29")],
        ["2.0.1", "11.8 (inside torch)", "unknown (inside torch)"],
    ),
    "a wheel with nvidia-* beside a stray one": (
        [
            pip("torch", "2.4.0", ["nvidia-cudnn-cu12==9.1.0.70", "nvidia-cuda-runtime-cu12==12.1.105"]),
            *(pip("nvidia-cudnn-cu11", "8.5.0.96"), pip("nvidia-cudnn-cu12", "9.1.0.70")),
            pip("nvidia-cuda-runtime-cu12", "12.1.105"),
        ],
        ["2.4.0", "12.1", "9.1.0"],
    ),
    "a wheel through cuda-toolkit": (
        [
            pip("torch", "2.11.0", ["cuda-toolkit==13.0.2", "nvidia-cudnn-cu13==9.19.0.56"]),
            *(
                pip("cuda-toolkit", "13.0.2"),
                pip("nvidia-cuda-runtime", "13.0.96"),
                pip("nvidia-cudnn-cu13", "9.19.0.56"),
            ),
        ],
        ["2.11.0", "13.0", "9.19.0"],
    ),
    "a CPU build beside a toolkit": (
        [torch("2.5.1", "cpu_mkl_py310_h9085503_116"), conda("cudatoolkit", "11.8.0")],
        ["2.5.1", "none", "none"],
    ),
    "no torch": ([conda("cuda-version", "12.4"), conda("cudnn", "9.1.0.70")], ["none", "12.4", "9.1.0"]),
}


@pytest.mark.parametrize(("packages", "expected"), PACKAGINGS.values(), ids=PACKAGINGS)
def test_reads_each_packaging(packages, expected):
    assert [as_declared(lock(*packages), axis) for axis in AXES] == expected


def test_a_wheel_that_does_not_tell_is_not_called_a_cpu_build():
    builds = [stack_of(lock(pip("torch", version))).gpu_build for version in ("1.12.1", "1.12.1+cpu", "1.12.1+cu113")]
    assert builds == [None, False, True]


def test_the_toolkit_is_one_family_under_the_package_that_has_its_version():
    old = lock(conda("cuda-version", "11.8"), conda("cudatoolkit", "11.8.0"), conda("nccl", "1"))
    new = lock(conda("cuda-version", "12.6"), conda("libcufft", "11.3"), conda("nccl", "2"))
    found = [[change.key.name for change in family] for family in families(list(changes_between(old, new).values()))]
    assert found == [["cuda-version", "cudatoolkit", "libcufft"], ["nccl"]]


def test_a_part_that_was_split_off_never_joins_the_old_whole():
    new = lock(conda("cudnn", "9.10", ["libcudnn 9.10"]), conda("libcudnn", "9.10"))
    assert len(ChangeGraph(lock(conda("cudnn", "9.7")), new).groups) == 1


@pytest.mark.parametrize(
    ("before", "after", "older"), [("9.1", "9.5", [False, True]), ("9.5", "9.1", [False, True]), ("8.9", "9.1", [])]
)
def test_the_newer_cudnn_is_swapped_in_first_and_never_across_majors(before, after, older):
    sides = (("1", before), ("2", after))
    pair = Pair(*(lock(pip("torch", v, [f"nvidia-cudnn-cu12=={c}"]), pip("nvidia-cudnn-cu12", c)) for v, c in sides))
    cudnn, user = changes_between(*pair).values()
    found = list(swaps(pair, [cudnn], [user]))
    assert [swap.is_older for swap in found] == older
    assert [stack_of(swap.lock).version("cudnn") for swap in found] == ["9.5", "9.1"][: len(older)]


def test_decodes_both_of_cudnns_numberings():
    assert list(map(decode_cudnn, (7605, 8902, 91002))) == ["7.6.5", "8.9.2", "9.10.2"]


def test_a_bundled_runtime_is_the_one_that_torch_was_built_with():
    owners = {
        "/s/torch/lib/libcudart-d0da41ae.so.11.0": "torch",
        "/s/torchvision.libs/libcudart.60cf.so.11.0": "torchvision",
    }
    prefix = SimpleNamespace(owner=lambda file: Key("pip", owners[file]))
    trial = SimpleNamespace(
        lock=lock(pip("torch", "2.0.1+cu118")), prefix=prefix, files=owners, seen=Seen(torch="2.0.1+cu118")
    )
    assert [as_loaded(loaded_stack(trial), axis) for axis in ("pytorch", "cuda")] == ["2.0.1", "11.8 (inside torch)"]


def test_a_library_of_an_existing_interpreter_is_the_same_in_each_environment_on_it():
    def stack(path):
        files = [
            f"{path}/site-packages/nvidia/{name}" for name in ("cu13/lib/libcudart.so.13", "nccl/lib/libnccl.so.2")
        ]
        prefix = SimpleNamespace(owner=lambda _: None, path=path)
        return loaded_stack(SimpleNamespace(lock=lock(), prefix=prefix, files=files, seen=Seen(cuda="13.0")))

    assert moved(stack("/envs/a"), stack("/envs/b")) == [] and as_loaded(stack("/envs/a"), "cuda") == "13.0"


SYSTEM = "9.14.0 (/usr/lib/x86_64-linux-gnu)"
WHEEL = "9.19.0 (pip:nvidia-cudnn-cu13)"


@pytest.mark.parametrize(
    ("way", "cudnn", "warning"),
    [
        ("wheel", "9.19.0", None),
        ("LD_LIBRARY_PATH", f"{SYSTEM} + {WHEEL}", "a mix of cuDNNs"),
        ("LD_PRELOAD", f"{SYSTEM} + {WHEEL}", "a mix of cuDNNs"),
        ("files replaced", SYSTEM, "package of env (9.19.0.56) was not in use"),
    ],
)
def test_replays_the_libraries_that_a_real_gpu_run_mapped(way, cudnn, warning):
    if not (recording := SHARED / "gpu-recordings" / "loaded-libraries.json").exists():
        pytest.skip("needs ../shared")
    wheels = lock(*PACKAGINGS["a wheel through cuda-toolkit"][0])
    folders = {"cudnn": "nvidia-cudnn-cu13", "cu13": "nvidia-cuda-runtime", "torch": "torch"}

    def owner(file):
        return next((Key("pip", folders[part]) for part in Path(file).parts if part in folders), None)

    files = set(json.loads(recording.read_text())[way])
    prefix = SimpleNamespace(owner=owner, path="/env")
    stack = loaded_stack(SimpleNamespace(lock=wheels, prefix=prefix, files=files, seen=Seen()))
    assert [as_loaded(stack, axis) for axis in AXES] == ["2.11.0", "13.0", cudnn]
    warnings = list(cudnn_faults("env", wheels, stack, None))
    assert [warning in text for text in warnings] == ([True] if warning else [])
