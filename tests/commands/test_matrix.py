import csv

import pytest

from tests.support.cuda_channel import BENCH
from tests.support.cuda_pairs import planted
from tests.support.paths import ROOT

AXES = ["--vary", "pytorch=2.3.1,2.5.1", "--vary", "cuda=11.8,12.6", "--vary", "cudnn=9.1,9.7,8.9"]


def matrix(desk, *arguments, base=("pytorch=2.3.1=cuda118*", "cudnn=9.1", "plots=1.0"), **more):
    return desk.run("matrix", desk.env("base.yml", *base, **more), "--rounds", 3, *arguments)


def by_values(run, field):
    return {" ".join(cell["values"].values()): cell[field] for cell in run.json["cells"]}


def effects(run):
    return {effect["axis"]: effect["ratio"] and effect["ratio"]["ratio"] for effect in run.json["effects"]}


def test_times_each_combination_and_finds_the_axis(cuda_desk):
    run = matrix(cuda_desk, *AXES, *planted("cudnn", "9.3"), "--csv", "table.csv")
    assert run.code == 0, run.err
    assert {name: round(value, 3) for name, value in by_values(run, "value").items() if value} == {
        "2.3.1 11.8 9.1": 0.01,
        "2.3.1 11.8 9.7": 0.03,
        "2.3.1 12.6 9.1": 0.01,
        "2.3.1 12.6 9.7": 0.03,
        "2.5.1 11.8 9.7": 0.03,
        "2.5.1 12.6 9.7": 0.03,
    }
    reasons = by_values(run, "reason")
    assert reasons["2.5.1 11.8 9.1"] == "no build has pytorch 2.5.1 together with cudnn 9.1"
    assert reasons["2.3.1 11.8 8.9"] == "the channels have no cudnn 8.9"
    assert by_values(run, "stack")["2.3.1 12.6 9.7"] == {
        "pytorch": "2.3.1 cuda120_py311h0000000_300",
        "cuda": "12.6",
        "cudnn": "9.7.1",
    }
    assert effects(run) == {"pytorch": 1, "cuda": 1, "cudnn": 3}
    assert "cudnn 9.1 -> 9.7: 3.00x (2.93-3.08), slower" in run.out and "no difference" in run.out
    rows = list(csv.DictReader((cuda_desk.folder / "table.csv").open()))
    assert [(row["cudnn"], row["status"], row["ratio"]) for row in rows[:3]] == [
        ("9.1", "ok", "1"),
        ("9.7", "ok", "3.0"),
        ("8.9", "impossible", ""),
    ]
    assert cuda_desk.run("export", "pytorch=2.3.1, cuda=12.6, cudnn=9.7", "--format", "environment").code == 0


def test_a_base_with_libcudnn_does_not_keep_it_over_an_older_cudnn(cuda_desk):
    run = matrix(cuda_desk, "--vary", "cudnn=9.1,9.7", *planted("cudnn", "9.3"), base=["pytorch=2.3.1=cuda118*"])
    assert effects(run) == {"cudnn": 3}


def test_a_cell_that_loads_another_cudnn_is_no_timing(cuda_desk):
    (system := cuda_desk.folder / "system").mkdir()
    (system / "libcudnn_graph.so.9.1.0").write_text("9.1.0")
    run = matrix(cuda_desk, "--vary", "cudnn=9.1,9.7", *planted("cudnn", "9.3"), "--env", f"LD_LIBRARY_PATH={system}")
    assert by_values(run, "reason") == {"9.1": None, "9.7": f"it loaded cudnn 9.1.0 from {system}"}


def test_a_cell_whose_package_pip_would_replace_is_impossible(desk):
    run = matrix(desk, "--vary", "pyflame=1.0,2.0", "--dry-run", base=["pyflame"], pip=["models==2.0"])
    assert by_values(run, "reason") == {"1.0": "with pyflame 1.0, pip installs flame 3.0 over it", "2.0": None}


@pytest.mark.slow
def test_an_effect_that_leaves_out_a_timeout_is_not_called_absent(desk):
    bench = desk.bench(
        "import left, right\ndef step(_): spend(0.01); time.sleep(9 * (left.VERSION == right.VERSION == '2.0'))"
    )
    run = matrix(
        desk, "--vary", "left=1,2", "--vary", "right=1,2", "--bench", bench, "--timeout", 3, base=["left", "right"]
    )
    assert "no difference" not in run.out and run.out.count("leaves out 1 cell that timed out") == 2


def test_a_dry_run_needs_no_gpu_and_no_benchmark(cuda_desk, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVBISECT_CACHE", str(tmp_path / "empty"))
    run = matrix(cuda_desk, *AXES, "--dry-run", "--device", "cuda")
    assert run.code == 0 and "6 of 12 combinations can be built, with 1 MB to download" in run.out
    assert not (tmp_path / "empty" / "envs").exists()


@pytest.mark.slow
def test_varies_a_wheel_and_swaps_its_cudnn(cuda_desk):
    axes = ["--vary", "pytorch=2.4,2.7", "--vary", "cudnn=9.1,9.5,8.9"]
    run = matrix(
        cuda_desk, *axes, *planted("cudnn", "9.5"), base=(), pip=["torch==2.4.0", "nvidia-cublas-cu12==12.1.105"]
    )
    assert effects(run) == {"pytorch": 1, "cudnn": 3}, run.out + run.err
    assert [name for name, forced in by_values(run, "forced").items() if forced] == ["2.4 9.5", "2.7 9.1"]
    assert "built for cuDNN 9" in by_values(run, "reason")["2.4 8.9"]
    assert "(which also moves pip:nvidia-cuda-runtime-cu12" in run.out


def test_varies_a_variant_and_a_variable_whose_value_stays_text(desk):
    bench = desk.bench("import os, tensor\ndef step(_): spend(tensor.COST * (2 if 'MODE' in os.environ else 1))")
    axes = ["--vary", "tensor=fastblas,slowblas", "--vary", "variable:MODE=,=1+1"]
    run = matrix(desk, *axes, "--bench", bench, "--csv", "-", base=["tensor=2.0"])
    assert effects(run) == {"tensor": 4, "variable:MODE": 2}
    assert "fastblas,'=1+1,ok" in run.out


def test_a_cell_that_crashes_is_reported_and_is_not_the_reference(cuda_desk):
    cuda_desk.bench(BENCH + "assert torch.__version__ != '2.3.1', 'too old'")
    run = matrix(cuda_desk, "--vary", "pytorch=2.3.1,2.4.1,2.5.1", *planted("pytorch", "2.5"))
    assert list(by_values(run, "status").values()) == ["failed", "ok", "ok"] and "AssertionError: too old" in run.out
    assert (run.json["reference"], effects(run)) == ({"pytorch": "2.4.1"}, {"pytorch": 3})


@pytest.mark.slow
def test_resumes_when_the_budget_ran_out(cuda_desk):
    arguments = ["--vary", "cudnn=9.1,9.3", *planted("cudnn", "9.3")]
    cuda_desk.bench(BENCH + "time.sleep(0.6)")
    assert "The budget ran out" in matrix(cuda_desk, *arguments, "--budget", "1s").out
    run = matrix(cuda_desk, *arguments)
    assert "Resuming with 2 samples" in run.err and run.json["effects"][0]["ratio"]["pairs"] == 3


@pytest.mark.parametrize(
    ("varied", "code", "message"),
    [
        ("pytorch", 2, "--vary pytorch cannot be read"),
        ("pytorch=2.3,", 2, "cannot be read"),
        ("pytorch=2.3;ls", 2, "cannot be read"),
        ("pytorch=2..3", 2, "cannot be read"),
        ("pytorch=2.3=a**b", 2, "cannot be read"),
        ("pytroch=2.3", 2, "have no such package"),
        ("cuda=new", 2, "can only be versions"),
        ("pytorch=7,8", 1, "pytorch=7: the channels have no pytorch 7"),
    ],
)
def test_bad_axes(cuda_desk, varied, code, message):
    run = matrix(cuda_desk, "--vary", varied, "--bench", "unet3d")
    assert run.code == code and message in run.err


@pytest.mark.network
@pytest.mark.exhaustive
def test_a_real_matrix_of_pytorch_by_blas(online):
    axes = ["--vary", "pytorch=2.4.1,2.5.1", "--vary", "libblas=mkl,openblas"]
    run = online.run("matrix", ROOT / "envs" / "base.yml", *axes, "--bench", "unet3d", "--device", "cpu", "--rounds", 2)
    assert run.code == 0, run.err
    assert set(by_values(run, "status").values()) == {"ok"} and effects(run).keys() == {"pytorch", "libblas"}
    assert all(stack["pytorch"].startswith(name[:5]) for name, stack in by_values(run, "stack").items())
