"""Pins that no longer solve, other channels, dates, and pip-only inputs."""

import json

import pytest

from tests.support.channel import MINOR, PYTHON
from tests.support.listings import listing, relaxed
from tests.support.pairs import FILLERS
from tests.support.workloads import ENGINE

PATCHED = "import patched\ndef step(_): spend(patched.COST)"


def test_gives_up_the_build_then_the_patch_and_keeps_the_variant(desk):
    old = desk.env("old.yml", "engine=1.1=gone_0", "patched=1.0.3", "tensor=2.0=slowblas_hfffffff_9", "vc=14.2")
    run = desk.run("diff", old, desk.env("new.yml"))
    assert relaxed(run) == {
        "engine": ("build", "1.1", "h0000000_0"),
        "patched": ("version", "1.0.4", "h0000000_0"),
        "tensor": ("build", "2.0", "slowblas_h0000000_0"),
        "vc": ("left out", None, None),
    }
    assert "patched 1.0.3 -> 1.0.4" in run.out and "left out         vc 14.2" in run.out
    strict = desk.run("diff", old, "new.yml", "--strict")
    assert strict.code == 2 and "'engine=1.1=gone_0'" in strict.err and "drop the build string" in strict.err


def test_only_a_record_goes_beyond_the_patch(desk):
    run = desk.run("diff", listing(desk, "old.yml", "engine 1.5 py_0", "private 1.0 0"), desk.env("new.yml"))
    assert relaxed(run) == {"engine": ("version", "1.3", "h0000000_0"), "private": ("left out", None, None)}
    assert (
        "nothing in its channels matches 'engine=1.5'"
        in desk.run("diff", desk.env("a.yml", "engine=1.5"), "new.yml").err
    )


@pytest.mark.parametrize("other", [[], ["left=1.0"]], ids=["equal locks", "equal times"])
def test_an_erased_difference_rules_out_no_slowdown(desk, other):
    files = [desk.env("old.yml", "patched=1.0.5", *other), desk.env("new.yml", "patched=1.0.6")]
    run = desk.run(*files, "--bench", desk.bench(PATCHED))
    assert (run.code, run.json["verdict"], run.json["erased"]) == (4, "inconclusive", ["patched"])
    assert [(s["name"], s["old"], s["new"]) for s in run.json["suspects"]] == [("patched", "1.0.5", "1.0.6")]
    assert "No slowdown" not in run.out and "may hold the difference: patched" in run.out


@pytest.mark.parametrize(
    "sides",
    [
        ({"pip": ["-e ./a", "spark"]}, {"pip": ["-e ./b", "spark"]}),
        ({"conda": ["patched=1.0.1"]}, {"conda": ["patched=1.0.9"]}),
    ],
    ids=["folders", "in part"],
)
def test_other_differences_that_were_not_built(desk, sides):
    files = [desk.env(f"{n}.yml", *side.get("conda", ()), pip=side.get("pip", ())) for n, side in enumerate(sides)]
    assert desk.run(*files, "--bench", desk.bench("def step(_): spend(0.01)")).code == 4


def test_relaxing_one_side_does_not_change_its_torch_alone(cuda_desk):
    specs = ["pytorch=2.5.1", "cudatoolkit=11.8"]
    run = cuda_desk.run("diff", cuda_desk.env("old.yml", *specs), cuda_desk.env("new.yml", *specs, "plots=1.0.5"))
    assert [change["name"] for change in run.json["changes"]] == ["plots"]


def test_no_cuda_build_becomes_a_cpu_build(desk):
    run = desk.run("diff", listing(desk, "old.yml", "search 1.0 cuda112_h1111111_0"), desk.env("new.yml"))
    assert relaxed(run) == {"search": ("version", "2.0", "cuda120_h0000000_0")}


@pytest.mark.parametrize("line", ["git+file:///absent.git", "torch @ file:///croot/pytorch_1/work"])
def test_a_line_that_cannot_be_left_out_is_refused(desk, line):
    run = desk.run("diff", desk.env("old.yml", pip=[line]), desk.env("new.yml"))
    assert run.code == 2 and line.rpartition("///")[2][:6] in run.err


def test_warns_when_a_relaxation_touches_the_culprit(desk):
    files = [desk.env("old.yml", "patched=1.0.3", "left=1.0=gone_0"), desk.env("new.yml", "patched=1.1.0", "left=2.0")]
    run = desk.run(*files, "--bench", desk.bench(PATCHED))
    (warning,) = run.json["warnings"]
    assert run.named == [["patched"]] and "touches the culprit: old.yml asks for patched=1.0.3" in warning


def official(desk, *specs):
    document = {"channels": ["pytorch", "nvidia/label/cuda-12.4.0", "defaults"], "dependencies": ["python", *specs]}
    return [desk.write("old.yml", json.dumps(document)), desk.env("new.yml"), "--channel-map", f"*={desk.channel.url}"]


@pytest.mark.parametrize(
    ("specs", "build"),
    [
        (["pytorch=2.5.1", "pytorch-cuda=12.6"], "cuda126"),
        (["pytorch=2.5.0=py3.11_cuda11.8_cudnn9.1.0_0", "cudatoolkit=11.8"], "cuda118"),
        (["pytorch::pytorch=2.5.1", "cpuonly"], "cpu_mkl"),
    ],
)
def test_a_mapped_channel_keeps_the_device_and_follows_renames(cuda_desk, specs, build):
    run = cuda_desk.run("diff", *official(cuda_desk, *specs))
    changes = {change["name"]: change for change in run.json["changes"]}
    assert changes["pytorch"]["old_build"].startswith(build) and "the channel pytorch was mapped" in run.out
    if "pytorch-cuda=12.6" in specs:
        assert relaxed(run) == {"pytorch-cuda": ("renamed", "12.6", "h0000000_0")}


@pytest.fixture
def offline_pip(monkeypatch):
    def use(folder):
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(folder))

    return use


def test_torch_never_leaves_its_minor_version_or_its_device(cuda_desk, offline_pip):
    offline_pip(cuda_desk.wheels)
    for specs, kind in ((["pytorch=2.2.2", "pytorch-cuda=12.1"], "CUDA"), (["pytorch=2.4.1", "cpuonly"], "CPU")):
        run = cuda_desk.run("diff", *official(cuda_desk, *specs))
        assert run.code == 2 and f"'{specs[0]}' stands in the way: its channels have no {kind} build" in run.err


def test_a_cuda_build_that_the_channels_lack_comes_from_pip(cuda_desk, offline_pip):
    offline_pip(cuda_desk.wheels)
    run = cuda_desk.run("diff", *official(cuda_desk, "pytorch=2.7.0", "pytorch-cuda=12.6"))
    assert relaxed(run) == {"pytorch": ("from pip", "2.7.0", None), "pytorch-cuda": ("left out", None, None)}


def test_a_wheels_lower_bound_does_not_replace_a_pinned_torch(cuda_desk, offline_pip):
    offline_pip(cuda_desk.wheels)
    run = cuda_desk.run("diff", *official(cuda_desk, "pytorch=2.3.1", {"pip": ["trainer"]}))
    assert [change["name"] for change in run.json["changes"] if change["manager"] == "pip"] == ["trainer"]


def test_a_lock_for_another_os_is_rebuilt_from_its_versions(desk):
    urls = [
        f"https://gone.example/c/win-64/{name}-vc14_0.conda" for name in (f"python-{PYTHON}", "engine-1.2", "ucrt-10.0")
    ]
    old = desk.write("old.yml", "\n".join(["@EXPLICIT", *urls]))
    run = desk.run("diff", old, desk.env("new.yml", "engine=1.2"), "--channel-map", f"c={desk.channel.url}")
    assert run.json["changes"] == [] and relaxed(run).keys() == {"python", "engine", "ucrt"}


@pytest.fixture
def server(guarded):
    return guarded


def test_honours_condarc_and_pip_conf_and_keeps_their_passwords(desk, server, monkeypatch):
    monkeypatch.setenv("ENVBISECT_CACHE", str(desk.folder / "cache"))
    monkeypatch.setenv("CONDARC", str(desk.folder / desk.write("rc", f"channel_alias: {server}\nchannels: [site]")))
    monkeypatch.setenv(
        "PIP_CONFIG_FILE", str(desk.folder / desk.write("conf", f"[global]\nindex-url = {server}/simple"))
    )
    files = [
        desk.write(f"{v}.yml", json.dumps({"dependencies": ["python", {"pip": [f"spark=={v}"]}]}))
        for v in ("1.0", "2.0")
    ]
    run = desk.run(*files, "--bench", desk.bench("import spark\ndef step(_): spend(spark.COST)"))
    assert run.code == 0 and run.named == [["spark"]], run.err
    stored = "".join(file.read_text() for file in (desk.folder / "envbisect-out").rglob("*.json*"))
    assert "127.0.0.1" in stored and "hunter2" not in stored + run.out + run.err


def test_a_channel_that_cannot_be_reached_is_left_out(desk, server):
    document = {"channels": [f"{server}/absent", desk.channel.url], "dependencies": ["python", "engine", "only-there"]}
    files = [desk.write("old.yml", json.dumps(document)), desk.env("new.yml")]
    run = desk.run("diff", *files)
    assert "absent cannot be reached" in run.out and "hunter2" not in run.out and relaxed(run).keys() == {"only-there"}
    assert desk.run("diff", *files, "--strict").code in (1, 2)


def test_one_loose_file_and_two_dates_is_a_bisection(desk):
    file = desk.env("env.yml", "engine", *FILLERS)
    run = desk.run(file, file, "--old-date", "2021-02-01", "--new-date", "2022-06-01", "--bench", desk.bench(ENGINE))
    assert "env.yml as of 2022-06-01 is 3.00x slower than env.yml as of 2021-02-01" in run.out
    assert "engine 1.1 -> 2.0" in run.out and "Last fast 1.2, first slow 1.3" in run.out
    assert (
        "as of 2020-01-01: there is no package 'engine'" in desk.run("diff", file, file, "--old-date", "2020-01-01").err
    )


def test_searches_the_releases_of_a_wheel_from_two_requirements_files(desk, offline_pip):
    offline_pip(desk.wheels)
    files = [desk.write("old.txt", "motor==1.0\nspark==1.0\n"), desk.write("new.txt", "motor==2.0\nspark==2.0\n")]
    bench = desk.bench("import motor, spark\ndef step(_): spend(motor.COST)")
    run = desk.run(*files, "--bench", bench, "--channel", desk.channel.url)
    assert run.named == [["motor"]] and "Last fast 1.3, first slow 1.4." in run.out, run.out + run.err
    assert f"names no Python, so {MINOR} was used" in run.out


def test_a_freeze_is_rebuilt_as_nearly_as_the_index_allows(desk, offline_pip):
    offline_pip(desk.wheels)
    rows = ["motor 1.4.1 pypi_0", "spark 1.0 pypi_0", "flame 2.0+cu118 pypi_0", "pywin32 300 pypi_0"]
    run = desk.run("diff", listing(desk, "old.yml", *rows), desk.env("new.yml"))
    assert relaxed(run) == {
        "motor": ("version", "1.4", None),
        "flame": ("build", "2.0", None),
        "pywin32": ("left out", None, None),
    }
    assert {change["name"]: change["old"] for change in run.json["changes"]}["spark"] == "1.0"  # although motor wants 2


def test_lines_whose_files_are_gone_are_named(desk):
    lines = ["spark @ file:///C:/ci/spark_1613247308275/work", f"mine @ git+file://{desk.folder}/absent.git"]
    run = desk.run("diff", desk.env("old.yml", pip=lines), desk.env("new.yml"))
    assert relaxed(run) == {"spark": ("version", "2.0", None), "mine": ("left out", None, None)}


def test_a_package_that_moved_from_conda_to_pip(desk):
    files = [desk.env("old.yml", "pyflame=2.0"), desk.env("new.yml", pip=["flame==2.0"])]
    run = desk.run(
        *files, "--bench", desk.bench("import flame\ndef step(_): spend(0.01 + 0.02 * hasattr(flame, 'FROM_PIP'))")
    )
    assert run.named == [["flame"]] and "In old.yml it is conda's pyflame 2.0" in run.out
