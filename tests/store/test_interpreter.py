"""An existing interpreter as the base, with folders wrapped as packages."""

import json
import subprocess
import sys

import pytest

from envbisect.measure.workload import Command
from envbisect.store.prefix import build_prefix
from tests.support.cuda_channel import BENCH, cudnn_files, torch_source
from tests.support.cuda_pairs import planted
from tests.support.desk import write_tree
from tests.support.measuring import measure
from tests.support.workloads import FAKE_CLOCK


@pytest.fixture
def venv(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    files = {
        "torch/__init__.py": torch_source("2.11.0", "13.0", shared=["cudnn"]),
        **cudnn_files("9.19", "nvidia/cudnn/lib"),
    }
    return write_tree(next(tmp_path.glob("venv/lib/*/site-packages")), files)


def side(desk, name, cudnn, version, **section):
    folders = {"cudnn": {"version": version, "files": f"{cudnn}/libcudnn*", "into": "nvidia/cudnn/lib"}}
    document = {
        "envbisect": {"interpreter": "venv/bin/python", "folders": folders, **section},
        "variables": {"SIDE": name},
    }
    return desk.write(name, json.dumps(document))


def test_names_a_wrapped_cudnn_and_leaves_the_originals_alone(desk, venv):
    system = write_tree(desk.folder / "system", {f"libcudnn{part}.so.9.14.0": "9.14" for part in ("", "_graph")})
    before = {file: file.read_bytes() for file in venv.rglob("*") if file.is_file()}
    files = [side(desk, "old.yml", system, "9.14.0"), side(desk, "new.yml", venv / "nvidia/cudnn/lib", "9.19.0")]
    desk.write("bench.py", FAKE_CLOCK + BENCH)
    run = desk.run(*files, *planted("cudnn", "9.19"), "--runtime", "auto")
    assert "Cause   system:cudnn 9.14.0 -> 9.19.0" in run.out and "cuDNN 9.14.0 -> 9.19.0" in run.out
    assert not run.json["warnings"]
    assert {file: file.read_bytes() for file in venv.rglob("*") if file.is_file()} == before
    assert "cannot run in a container" in desk.run(*files, "--bench", "bench.py", "--runtime", "docker").err
    assert "no lock can describe" in desk.run("export", "old").err


def test_a_linked_folder_is_not_written_through(desk, venv):
    real = (venv / "nvidia/cudnn").rename(desk.folder / "elsewhere")
    (venv / "nvidia/cudnn").symlink_to(real)
    (real / "loop").symlink_to(real)
    system = write_tree(desk.folder / "system", {"libcudnn.so.9.14.0": "9.14"})
    prefix = build_prefix(desk.locks(side(desk, "env.yml", system, "9.14.0"))[0], desk.cache)
    assert [file.name for file in prefix.path.rglob("libcudnn*")] == ["libcudnn.so.9.14.0"]
    assert sorted(file.name for file in (real / "lib").iterdir()) == ["libcudnn.so.9", "libcudnn_graph.so.9"]


def test_the_interpreters_scripts_run_in_the_environment(desk, venv):
    write_tree(desk.folder, {"venv/bin/train": f"#!{desk.folder}/venv/bin/python\nimport sys; print(sys.prefix)"})
    lock = desk.locks(side(desk, "env.yml", venv / "nvidia/cudnn/lib", "9.19.0"))[0]
    path = build_prefix(lock, desk.cache).path
    assert subprocess.check_output(["train"], env={"PATH": f"{path}/bin"}, text=True) == f"{path}\n"


def test_the_interpreter_is_not_taken_for_another_python(desk, venv):
    lock = desk.locks(side(desk, "env.yml", venv / "nvidia/cudnn/lib", "9.19.0"))[0]
    command = Command("python -c 'import time; time.sleep(0.5)'")
    assert measure(desk, command, lock, inspect=True).seen.foreign_python is None


def test_a_changed_interpreter_is_another_base(desk, venv):
    file = side(desk, "env.yml", venv / "nvidia/cudnn/lib", "9.19.0")
    (before,) = desk.locks(file)
    write_tree(venv, {"installed_since.py": ""})
    assert desk.locks(file) != [before]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"interpreter": "/bin/false"}, "does not run as a Python"),
        ({"interpreter": "nowhere"}, "does not run as a Python"),
        ({"folders": {"cudnn": {"version": "1", "files": "none*"}}}, "no file matches"),
        ({"folders": {"cudnn": {"version": "1", "files": "*", "into": "../.."}}}, "leaves site-packages"),
        ({"folders": {"cudnn": {"files": "*"}}}, "cudnn has no version:"),
        ({"python": "x"}, "envbisect: has no 'python'"),
        ({}, "do not sit on the same interpreter"),
    ],
)
def test_a_bad_section_is_explained(desk, venv, section, message):
    run = desk.run("diff", side(desk, "a.yml", venv / "nvidia/cudnn/lib", "9", **section), desk.env("b.yml"))
    assert run.code == 2 and message in run.err
