"""Real bisections from inputs as people have them, on conda-forge and PyPI."""

import json

import pytest

from tests.support.paths import SHARED

pytestmark = pytest.mark.network

CORPUS = json.loads((SHARED / "corpus/expected.json").read_text()) if SHARED.exists() else {}
UNIQUE = "import numpy\nids = numpy.random.default_rng(0).integers(0, 10**6, 10**5)\ndef step(_): numpy.unique(ids)"

REPORT = """My training got slow after I rebuilt the environment. Output of collect_env:
```
PyTorch version: 2.5.1
CUDA used to build PyTorch: None
Python version: 3.10.12 | packaged by conda-forge | (main, Jun 23 2023, 22:40:32) [GCC 12.3.0] (64-bit runtime)
[pip3] numpy==1.26.4
[pip3] torch==2.5.1
[conda] numpy       1.26.4    py310hb13e2d6_0    conda-forge
[conda] pytorch     2.5.1     {build}    conda-forge
```
"""


def numpy_is_named(desk, *arguments):
    run = desk.run(*arguments, "--bench", desk.write("bench.py", UNIQUE), "--threshold", "1.3")
    print(run.out)
    assert run.code == 0 and run.named == [["numpy"]], run.out + run.err
    package = run.json["culprits"][0]["packages"][0]
    assert (package["last_fast"], package["first_slow"]) == ("2.2.6", "2.3.0")
    return package["manager"]


@pytest.mark.exhaustive
def test_two_requirements_files(online):
    files = [
        online.write("old.txt", "numpy==2.1.3\ntqdm==4.66.5\n"),
        online.write("new.txt", "numpy==2.3.2\ntqdm==4.67.1\n"),
    ]
    assert numpy_is_named(online, *files) == "pip"


@pytest.mark.exhaustive
@pytest.mark.parametrize("manager", ["conda", "pip"])
def test_one_loose_file_and_two_dates(online, manager):
    file = (
        online.forge("env.yml", "python=3.11", "numpy") if manager == "conda" else online.write("r.txt", "numpy\ntqdm")
    )
    assert numpy_is_named(online, file, file, "--old-date", "2025-03-01", "--new-date", "2025-09-01") == manager


def test_reads_what_an_archive_with_zip64_headers_provides(online):
    (lock,) = online.locks(online.forge("env.yml", "python=3.11", "tomli=2.4.1=pyhcf101f3_0", {"pip": ["tomli"]}))
    assert not lock.managed_by("pip")


@pytest.mark.exhaustive
def test_two_pasted_outputs_of_collect_env(online):
    builds = ("cpu_mkl_py310_h0000000_1", "cpu_generic_py310_h063203a_17")
    files = [
        online.write(f"{side}.md", REPORT.format(build=build))
        for side, build in zip(("old", "new"), builds, strict=True)
    ]
    run = online.run(*files, "--bench", "unet3d", "--device", "cpu", "--threshold", "1.3")
    print(run.out)
    assert run.named[0][0] == "pytorch" and "the build variant" in run.out
    assert "A relaxation touches the culprit: old.md" in run.out


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CORPUS)
def test_a_corpus_file_resolves_unless_its_torch_is_gone(online, name):
    options = ["--format", "conda-lock", "--to", "lock.yml", "--channel-map", "*=conda-forge"]
    run = online.run("export", SHARED / "corpus" / name, *options)
    is_gone = any(s["name"] in ("torch", "pytorch") and s["version"].startswith("0.") for s in CORPUS[name]["spot"])
    if run.code and is_gone:
        assert run.code == 2 and "torch" in run.err and "stands in the way" in run.err
    else:
        assert run.code == 0 and "name: python" in (online.folder / "lock.yml").read_text(), run.err
