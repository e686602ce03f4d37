"""Projects' locks and manifests, the user's own code, and what a workload inherits."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from envbisect import api
from envbisect.errors import BadInput
from envbisect.inputs.read import read_input
from envbisect.report.inspection import inspection_json
from envbisect.runtimes.host import whereabouts
from envbisect.store.uv import run_uv
from tests.support.channel import MINOR, add_wheel
from tests.support.desk import write_tree
from tests.support.formats import SAMPLES, listed, read
from tests.support.index import serving
from tests.support.pairs import engines
from tests.support.paths import SHARED, STORED
from tests.support.projects import BACKEND, BUILT, commit
from tests.support.workloads import ENGINE

POETRY = """
[[package]]
name = "a"
version = "1.0"
groups = ["main"]
markers = "python_version < '3.10'"

[[package]]
name = "a"
version = "2.0"
groups = ["main"]
markers = "python_version >= '3.10'"

[[package]]
name = "b"
version = "1.0"
optional = true
groups = ["main", "dev"]
markers = {main = "extra == 'plots'", dev = "os_name == 'nt'"}

[[package]]
name = "c"
version = "1.0"
groups = ["dev"]

[package.source]
type = "git"
url = "git@host:me/c.git"
resolved_reference = "abc"

[extras]
plots = ["b"]

[metadata]
lock-version = "2.1"
python-versions = "^3.9"
"""


@pytest.mark.slow
def test_a_uv_project_is_bisected_between_two_commits(desk, monkeypatch):
    with serving(desk.wheels) as index:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        write_tree(
            desk.folder, {"backend.py": BACKEND, "code/mine.py": "from motor import COST", ".python-version": MINOR}
        )
        for version in ("1.0", "2.0"):
            project = f'[project]\nname = "mine"\nversion = "0.3"\ndependencies = ["motor=={version}"]\n'
            desk.write("pyproject.toml", f'{project}[project.optional-dependencies]\nhot = ["flame"]\n{BUILT}')
            run_uv(desk.cache, "lock", "--python", sys.executable, folder=desk.folder)
            commit(desk.folder)
        source = "import importlib.metadata, mine\nimportlib.metadata.version('mine')\ndef step(_): spend(mine.COST)"
        run = desk.run("uv.lock@HEAD~1", "uv.lock", "--bench", desk.bench(source), "--channel", desk.channel.url)
        assert run.named == [["motor"]] and "Last fast 1.3, first slow 1.4" in run.out, run.out + run.err
        run = desk.run("diff", "uv.lock@HEAD", "uv.lock#hot", "--channel", desk.channel.url)
        assert [change["name"] for change in run.json["changes"]] == ["flame"]
        assert desk.run("diff", "pyproject.toml", "uv.lock", "--channel", desk.channel.url).json["changes"] == []


@pytest.mark.slow
def test_an_editable_project_has_its_scripts_and_needs_and_serves_both_sides(desk):
    write_tree(
        desk.folder, {"backend.py": BACKEND, "code/mine.py": "def main(): import spark", "pyproject.toml": BUILT}
    )
    files = [desk.env("old.yml", pip=["spark==1.0"]), desk.env("new.yml", pip=["-e ."])]
    assert desk.run("diff", *files).json["changes"] == []
    assert desk.run("check", files[1], "--baseline", files[0], "--command", "mine").code == 0
    for form in ("environment", "conda-lock"):
        assert desk.run("export", files[1], "--format", form, "--to", form).code == 0
        assert desk.locks(form)[0].projects == desk.locks(files[1])[0].projects != {}


def test_a_project_that_cannot_be_built_is_put_on_the_path(desk):
    write_tree(desk.folder, {"src/mine.py": "", "pyproject.toml": BUILT})
    file = desk.env("env.yml", pip=["-e ."])
    run = desk.run("check", file, "--baseline", file, "--command", "python -c 'import mine'")
    assert run.code == 0 and "cannot be built, so it was only put on the path" in run.out


@pytest.mark.parametrize("is_private", [False, True])
def test_a_namesake_never_stands_in_for_a_locked_file(desk, tmp_path_factory, monkeypatch, is_private):
    add_wheel(folder := tmp_path_factory.mktemp("strangers"), "inhouse", "1.0")
    with serving(folder) as index:
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        meta = {"sources": [{"name": "main", "url": index.url}, {"name": "ours", "url": f"{index.url}/gone"}]}
        own = {"version": "==1.0", "hashes": ["sha256:" + "0" * 64], "index": "ours" if is_private else "main"}
        packages = {name: {"version": "==1.0", "markers": "os_name == 'nt'"} for name in "ab"} | {"inhouse": own}
        file = desk.write("Pipfile.lock", json.dumps({"_meta": meta, "default": packages}))
        run = desk.run("diff", file, desk.env("new.yml"), "--channel", desk.channel.url)
    assert run.json["changes"] == [] if is_private else "other hashes than were locked" in run.err


def test_a_poetry_lock_has_markers_groups_and_extras():
    spec = read(POETRY)
    assert spec.pip[0] == "a==1.0 ; python_version == '3.9'" and spec.pip[2:] == (
        "c @ git+ssh://git@host/me/c.git@abc",
    )
    assert spec.requires_python == "<4,>=3.9" and "#plots" in spec.notes[0]
    assert "b==1.0" in read(POETRY, ["plots"]).pip
    with pytest.raises(BadInput, match="there is no 'gpu' in that file"):
        read(POETRY, ["gpu"])


def test_a_manifest_has_groups_extras_and_sources():
    text = """
        [project]
        name = "mine"
        dependencies = ["a"]
        optional-dependencies = {x = ["b"], all = ["mine[x]"]}
        [dependency-groups]
        dev = [{include-group = "test"}]
        test = ["c"]
        [tool.uv.sources]
        a = {git = "https://host/a", tag = "v1"}
    """
    assert read(text).pip == ("a @ git+https://host/a@v1", "c")
    assert read(text, ["all"]).pip == ("a @ git+https://host/a@v1", "b", "c")


def test_a_manifests_sources_hold_only_where_they_say():
    text = """
        [project]
        name = "mine"
        dependencies = ["a", "b[x] ; os_name == 'nt'"]
        optional-dependencies = {test = ["c"]}
        [dependency-groups]
        dev = ["mine[test]"]
        [tool.uv]
        sources.a = [{index = "mac", marker = "sys_platform == 'darwin'"}, {index = "gpu"}]
        sources.b = {git = "https://host/b"}
        index = [{name = "mac", url = "https://m", explicit = true}, {name = "gpu", url = "https://g", explicit = true}]
    """
    assert read(text).pip == ("a", 'b[x] @ git+https://host/b ; os_name == "nt"', "c")
    assert read(text).pip_options == ("--extra-index-url https://g",)


def test_an_early_poetry_lock_has_a_version_for_each_python(tmp_path):
    forks = "[{version = '1.0', python = '<3.10'}, {version = '^2.0', python = '>=3.10'}]"
    lock = "".join(f"[[package]]\nname = 'a'\nversion = '{version}'\n" for version in ("1.0", "2.1"))
    lock += "[metadata]\nlock-version = '2.0'\npython-versions = '3.11.9'\n"
    write_tree(tmp_path, {"pyproject.toml": f"[tool.poetry.dependencies]\na = {forks}", "poetry.lock": lock})
    assert read_input(tmp_path / "poetry.lock", "linux-64").pip == ("a==2.1",)


def test_a_uv_locks_default_group_is_not_its_extra_of_that_name():
    lock = "version = 1\nrequires-python = '>=3.9'\n[[package]]\nname = 'mine'\nversion = '1'\n"
    lock += "source = {virtual = '.'}\noptional-dependencies.dev = [{name = 'a'}]\n"
    lock += "dev-dependencies.dev = [{name = 'b'}]\n"
    for name in "ab":
        lock += f"[[package]]\nname = '{name}'\nversion = '1'\nsource = {{registry = 'https://host'}}\n"
        lock += f"wheels = [{{url = 'https://host/{name}-1-py3-none-any.whl', hash = 'sha256:{'0' * 64}'}}]\n"
    assert read(lock).pip == ("b==1",) and read(lock, ["dev"]).pip == ("a==1", "b==1")


def test_a_report_keeps_a_package_behind_an_emoji_and_takes_no_system_for_one():
    report = "- 🤗 Diffusers version: 0.30.0\n- Ubuntu version: 22.04\n"
    report += "- Python version: 3.10.1\n- PyTorch version: 2.4.0"
    assert read(report).pip == ("diffusers==0.30.0", "torch==2.4.0")


def test_one_of_two_environments_is_chosen_by_its_number():
    text = (
        f"Before:\n```\n{SAMPLES['pip list'][0]}```\nAfter:\n```python\nx = 1\n```\n```\n{SAMPLES['conda list'][0]}```"
    )
    with pytest.raises(BadInput, match="#1 for the one on line 3, #2 for the one on line 13"):
        read(text)
    assert [listed(read(text, [n])) for n in "12"] == [SAMPLES[form][1] for form in ("pip list", "conda list")]


@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared")
@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "issue-code-block-then-collect-env.md": "numpy 1.26.4, torch 2.3.1, conda python 3.11.9",
        "issue-pin-block-then-collect-env.md": "numpy 1.26.4, torch 2.3.1, conda python 3.11.9",
        "collect-env-then-full-list.md": "numpy 1.26.4, pandas 2.1.4, pillow 9.5.0, torch 2.3.1, conda python 3.11.9",
        "collect-env-vllm-line.txt": "numpy 1.26.4, torch 2.4.0+cu121, vllm 0.6.2, conda python 3.11.9",
        "collect-env-padded.txt": "numpy 2.1.3, torch 2.6.0+cu124, vllm 0.8.5, conda python 3.11.9",
        "conda-names-double-equals.txt": "conda libblas 3.9.0, conda libgcc 14.2.0, conda numpy 2.1.3, "
        "conda python 3.11.10, conda python_abi 3.11, conda pytorch 2.5.1",
        "uv-pip-list.txt": "numpy 1.26.4, six 1.16.0, conda python 3.10.14",
        "pixi-v7.lock": "conda tzdata 2025b",
        "pixi-two-environments.lock#train": "conda tzdata 2025b, conda six 1.17.0",
        **dict.fromkeys(["uv.lock", "pylock.toml", "Pipfile.lock"], "six 1.16.0 on 3.11"),
        "pyproject.toml": "numpy 2.1.3, six None on >=3.11",
        "inline-script.py.txt": "numpy 2.1.3 on >=3.11",
        "pixi.toml": "Give its pixi.lock",
        "Dockerfile.txt": "docker://",
        "pixi-list.txt": "conda numpy 2.1.3, conda python 3.11.10, einops 0.8.0",
        "uv-tree.txt": "numpy 2.1.3, python-dateutil 2.9.0.post0, six 1.16.0",
        "lightning-details.txt": "numpy 1.26.4, torch 2.3.1, conda python 3.11.9",
        "show-versions.txt": "scikit-learn 1.5.1, numpy 1.26.4, conda python 3.11.9",
        "conda-list-features.txt": "conda python 3.7.3, conda numpy 1.16.2, conda six 1.12.0",
        "conda-lock-plain-channels.yml": "conda tzdata 2025b",
        "freeze-with-nameless-row.txt": "numpy 2.1.3, six 1.16.0",
        "two-freezes.txt": "line 6: a second environment",
        "two-freezes.txt#2": "numpy 2.1.3, six 1.16.0",
    }.items(),
)
def test_the_small_inputs_are_read_as_their_table_says(name, expected):
    try:
        spec = read_input(SHARED / "inputs" / name, "linux-64")
    except BadInput as error:
        assert expected in str(error)
        return
    found = ", ".join(f"{manager} {name} {version}".removeprefix("pip ") for manager, name, version, _ in listed(spec))
    assert found + f" on {inspection_json(spec)['python']}" * bool(spec.requires_python) == expected


def test_setuptools_own_copies_are_told_from_a_second_freeze():
    rows = "packaging==25.0\nnumpy==2.0\njaraco.text==3.12\n"
    assert read(rows + "packaging==24.2").pip == tuple(rows.split())
    with pytest.raises(BadInput, match="line 4: numpy is listed again"):
        read(rows + "numpy==1.0")


def test_a_workload_learns_where_things_are_and_nothing_that_could_shadow(tmp_path):
    write_tree(tmp_path, {"env/conda-meta/history": ""})
    kept = {"HF_HOME": "/models", "https_proxy": "http://proxy", "CC": "clang", "SSL_CERT_FILE": f"{tmp_path}/env/ca"}
    dropped = {
        "PYTHONPATH": "/a",
        "LD_PRELOAD": "/a",
        "OMP_NUM_THREADS": "1",
        "TRITON_CACHE_DIR": "/a",
        "CONDA_ROOT": "/a",
        "SPARK_HOME": "/a",
    }
    host = {**kept, **dropped, "GDAL_DATA": f"{tmp_path}/env/share", "PATH": f"{tmp_path}/env/bin:.:/opt/tools"}
    assert whereabouts(host=host) == {**kept, "PATH": "/opt/tools"}
    assert whereabouts([Path("/models")], host).keys() == {"HF_HOME", "https_proxy", "CC"}


@pytest.mark.parametrize(
    ("code", "advice"),
    [("import os; os.environ['SPLIT']", "--env SPLIT"), ("import helper", "--env PYTHONPATH=")],
)
@pytest.mark.slow
def test_a_failure_names_what_was_withheld(desk, monkeypatch, code, advice):
    write_tree(desk.folder, {"elsewhere/helper.py": ""})
    for name, value in {"SPLIT": "a", "PYTHONPATH": str(desk.folder / "elsewhere"), "DATA_DIR": "/data"}.items():
        monkeypatch.setenv(name, value)
    run = desk.run(*engines(desk, f"import os; os.environ['DATA_DIR']\n{code}\n{ENGINE}"))
    assert run.code == 1 and advice in run.err and "DATA_DIR" not in run.err


@pytest.mark.slow
def test_odd_surroundings_give_clear_errors(desk, monkeypatch):
    file = desk.env("env.yml")
    closed = subprocess.run(
        f"{sys.executable} -m envbisect inspect {file} >&-", shell=True, cwd=desk.folder, capture_output=True
    )
    assert (closed.returncode, closed.stderr) == (0, b"")
    assert "No such file" in desk.run("profile", file, "--command", "~nouser/bin/python").err
    saved = json.loads((STORED / "baseline-format-1.json").read_text())
    desk.write("saved.json", json.dumps({**saved, "input": None}))
    assert "is damaged" in desk.run("check", file, "--baseline", "saved.json", "--command", "true").err
    with pytest.raises(BadInput, match="The parameter a is a set"):
        api.bisect(file, file, bench="b", params={"data": Path("x"), "a": {1}})
    for cache, said in (("~nouser/c", "home of no user"), (desk.folder / ("a" * 140) / ("b" * 140), "too long")):
        monkeypatch.setenv("ENVBISECT_CACHE", str(cache))
        assert said in desk.run("profile", file, "--command", "true").err


@pytest.mark.skipif(os.getuid() != 0, reason="drops root's right to write anywhere")
@pytest.mark.parametrize("section", ["repodata", "pkgs", "envs", "mutexes"])
@pytest.mark.slow
def test_a_part_of_a_shared_cache_that_is_anothers_is_named(desk, server, section):
    (theirs := desk.folder / "cache" / section).mkdir(parents=True)
    os.chown(theirs, 1234, 1234)
    command = ["setpriv", "--bounding-set=-dac_override,-fowner", sys.executable, "-m", "envbisect", "cache", "add"]
    done = subprocess.run([*command, desk.env("env.yml")], cwd=desk.folder, capture_output=True, text=True)
    assert done.returncode == 1 and "umask 002" in done.stderr, done.stderr
