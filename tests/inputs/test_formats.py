"""Every format, as saved and as pasted."""

import contextlib
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from packaging.utils import canonicalize_name

from envbisect.errors import BadInput
from envbisect.inputs.pins import pins_of
from envbisect.inputs.read import read_input
from envbisect.model.lock import Lock, Package
from envbisect.report.inspection import inspection_json
from envbisect.report.words import as_json
from envbisect.store.prefix import build_prefix
from envbisect.store.writers import conda_lock_yml, environment_yml, explicit_list
from tests.support.channel import PYTHON, SITE
from tests.support.desk import write_tree
from tests.support.formats import OF_CONDA, OF_PIP, PYTHON_3_10, SAMPLES, TIMM, URL, listed, read
from tests.support.paths import SHARED

PASTINGS = {
    "as is": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: ("PS C:\\Users\\me> conda list\n" + text).replace("\n", "\r\n").encode("utf-16"),
    "prompt": lambda text: f"(base) me@box:~/work$ pip freeze\n{text}(base) me@box:~/work$ ".encode(),
    "prose": lambda text: f"Hi, here is my environment:\n\n{text}\nAny idea why it is slow?\nThanks!".encode(),
    "fence": lambda text: f"I ran this:\n```sh\npython train.py --fast\n```\nin\n```text\n{text}```\nthanks".encode(),
    "indented": lambda text: textwrap.indent(text, "    ").encode(),
    "quoted": lambda text: textwrap.indent(text, "> ").encode(),
    "trailing tabs": lambda text: text.replace("\n", "\t\n").encode(),
}


@pytest.mark.parametrize("form", SAMPLES)
def test_reads_each_format_however_it_was_pasted(form):
    text, expected = SAMPLES[form]
    for how, pasted in PASTINGS.items():
        spec = read(pasted(text))
        assert (spec.format, listed(spec)) == (form, expected), how


def test_a_table_needs_no_header_and_may_have_tabs():
    assert listed(read("python\t3.10\th1_0\nnumpy\t1.20\tpy310_0\tpkgs/main\n")) == OF_CONDA
    assert listed(read("numpy (1.20)\ntimm (0.9)\n")) == OF_PIP
    assert read(SAMPLES["conda list"][0]).channels == ("conda-forge", "defaults")


def test_editable_and_vcs_lines_are_honoured_or_named():
    spec = read(
        "-e git+https://host/a.git@v1#egg=alpha\ngit+https://host/b.git\n-e ./absent\n-e src/mine\nnumpy==1.0\n"
    )
    assert spec.pip == ("alpha @ git+https://host/a.git@v1", "git+https://host/b.git", "numpy==1.0")
    assert ["left out './absent'" in spec.notes[0], "left out './src/mine'" in spec.notes[1]] == [True, True]
    table = read("Package Version Editable project location\n--- --- ---\nmine 0.1 /home/me/mine\nnumpy 1.0\n")
    assert (table.pip, table.editable) == (("numpy==1.0",), ("mine==0.1",))


@pytest.mark.parametrize(
    "line",
    [
        "git+https://host/a/b.git@v1#egg=b",
        "git+https://host/a/b.git@v1 # mine",
        "torch@https://host/torch-2.0%2Bcu118-py3-none-any.whl",
    ],
)
def test_a_url_is_not_a_prompt(line):
    assert len(read(f"{line}\nnumpy==1.0\n\nThanks").pip) == 2


def test_tells_conda_specs_from_pips():
    for text in ("python=3.10\nnumpy>=1.2\npytorch>=2", "python 3.10\nnumpy 1.26"):
        assert read(text).format == "conda specs"
    assert listed(spec := read("python==3.9\ntimm==0.9")) == [TIMM, ("conda", "python", "3.9", None)] and spec.python


def test_an_index_counts_only_on_a_line_of_its_own():
    spec = read("torch==2.0.1 --index-url https://host/cu118\n-i https://host/a --extra-index-url https://host/b")
    assert (spec.pip, spec.pip_options) == (
        ("torch==2.0.1",),
        ("-i https://host/a", "--extra-index-url https://host/b"),
    )
    assert "line 1: ignored --index-url after a requirement, as pip does" in spec.notes[0]


def test_collect_env_keeps_a_wheel_that_lies_over_a_conda_package():
    rows = "[pip3] numpy==1.26.0\n[pip3] torch==2.1.0\n[conda] numpy 1.24.0 py_0\n[conda] pytorch 1.13.1 cpu_0\n"
    assert set(read(f"PyTorch version: 2.1.0+cu118\n{rows}").pip) == {"numpy==1.26.0", "torch==2.1.0+cu118"}


def test_minor_version_pins_make_no_record():
    assert not read("".join(f"p{number}=1.2\n" for number in range(20))).is_record


@pytest.mark.parametrize(
    "content",
    [
        "-i https://me@corp:SECRET@host/simple\na==1",
        f"a==1\nb= https://{'SECRET' * 20}@host/\nc==1",
        "-f https://host/?private_token=SECRET\na==1",
    ],
)
def test_no_secret_is_shown(content):
    try:
        shown = as_json(inspection_json(read(content)))
    except BadInput as error:
        shown = str(error)
    assert "host" in shown and "SECRET" not in shown


def test_lines_for_another_os_are_left_out():
    assert read(
        "dependencies:\n- a  # [win]\n- b  # [not win]\n- c  # [unix]\n- sel(osx): d\n- sel(linux): e\n"
    ).conda == ("b", "c", "e")
    lines = [
        "a  # [win or osx]",
        "b  #[not (win or osx)]",
        "c  # [linux and s390x]",
        "d  # [see above]",
        "sel(not win): e",
    ]
    assert read("dependencies:\n" + "".join(f"- {line}\n" for line in lines)).conda == ("b", "d", "e")


BOMB = "dependencies: [a]\nx0: &x0 [a, a]\n" + "".join(f"x{n + 1}: &x{n + 1} [*x{n}, *x{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("numpy==1.0\nscipy=2.0\ntimm==3.0\n", "line 2: 'scipy=2.0' is not a pip requirement"),
        ("numpy==1.0\nand then I installed\ntimm==3.0\n", "line 2: 'and then I installed' is not"),
        ("numpy==1.0\ntimm=>3\n", "line 2"),
        ("numpy 1.0 py_0\nnumpy 2.0 py_0\n", "line 2: numpy is listed again, and differs from line 1"),
        (SAMPLES["pip list"][0] * 2, "line 5: a second environment"),
        ("old:\n```\nnumpy==1.0\n```\nnew:\n```\nnumpy==2.0\n```\n", "line 7: a second environment"),
        (SAMPLES["collect_env"][0] * 2, "line 7: a second environment"),
        ('[\n{"name": "a",\n', "line 3: not valid JSON"),
        ("[\n" * 100_000, "nested too deeply"),
        ("torch==2.0.1\n```\nnumpy==1.26.0\n```", "line 1: a package stands outside"),
        (SAMPLES["pip list --format=json"][0] * 2, "line 2: a second environment"),
        ("a==1\nb==1; python_version ~= 'x'\nc==1", "line 2"),
        ("-i https://me:p[w@host/\na==1", "line 1: the URL of -i cannot be read"),
        ("\r" * 2**20, "more than 200,000 lines"),
        (BOMB, "more than 2,000,000 values"),
        ("dependencies:\n- a " + "(" * 400, "not a conda package"),
        ("-r input\n" * 3, "more than 100 files"),
        ("a==1\n" * 300_000, "more than 200,000 lines"),
        ("x" * 2**25, "larger than 16 MB"),
        ("Dear all, my training is slow.\n", "lists no dependencies"),
    ],
    ids=lambda value: value[:25],
)
def test_says_what_is_ambiguous_or_too_large(content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


def read_or_refuse(data):
    with contextlib.suppress(BadInput):
        assert json.dumps(inspection_json(read(data)))


@given(st.binary(max_size=200) | st.text(max_size=100).map(str.encode))
def test_any_bytes_are_read_or_refused(data):
    read_or_refuse(data)


@pytest.mark.parametrize("form", SAMPLES)
@given(
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 12),
            st.binary(max_size=3) | st.sampled_from([bytes([c]) for c in b"\n =:-[]{}#@*&'<>/"]),
        ),
        max_size=4,
    )
)
def test_any_damaged_file_is_read_or_refused(form, damages):
    data = SAMPLES[form][0].encode()
    for place, length, junk in damages:
        start = int(place * len(data))
        data = data[:start] + junk + data[start + length :]
    read_or_refuse(data)


NAMES = st.from_regex(r"[a-z_][a-z0-9]{0,4}([._-][a-z0-9]{1,3}){0,2}", fullmatch=True)
VERSIONS = st.from_regex(r"[0-9]{1,3}(\.[0-9]{1,2}){0,2}(rc1|\.post2)?", fullmatch=True)


@pytest.mark.parametrize("write", [conda_lock_yml, explicit_list, lambda lock: environment_yml(lock, "x")])
@given(
    st.dictionaries(NAMES, st.tuples(VERSIONS, st.from_regex(r"[a-z0-9][a-z0-9_.]{0,8}", fullmatch=True)), min_size=1),
    st.dictionaries(
        st.from_regex(r"[A-Z_]{1,5}", fullmatch=True),
        st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])),
    ),
)
def test_what_is_written_reads_back(write, builds, variables):
    details = {"channel": URL.rpartition("/")[0]}
    packages = [
        Package("conda", n, v, b, f"{URL}/{n}-{v}-{b}.conda", "a" * 64, details=details) for n, (v, b) in builds.items()
    ]
    spec = read(write(Lock.of([*packages, *(Package("variable", *pair) for pair in variables.items())], "linux-64")))
    assert {pin.name: (pin.version, pin.build) for pin in pins_of(spec)} == builds
    assert spec.variables == ({} if write is explicit_list else variables)
    assert {(file.url, file.sha256) for file in spec.locked} <= {(p.url, p.sha256) for p in packages}


@pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared")
@pytest.mark.parametrize("corpus", ["corpus", "corpus-2"])
def test_agrees_with_the_corpus(corpus):
    for name, expected in json.loads((SHARED / corpus / "expected.json").read_text()).items():
        if "two-envs" in name:
            with pytest.raises(BadInput, match="line 21: a second environment"):
                read_input(SHARED / corpus / name, "linux-64")
            continue
        found = inspection_json(read_input(SHARED / corpus / name, "linux-64"))
        counts = {manager: sum(p["manager"] == manager for p in found["packages"]) for manager in ("conda", "pip")}
        for field, value in {**counts, "channels": found["channels"]}.items():
            assert expected[field] in (None, value), (name, field)
        packages = [{**p, "name": canonicalize_name(p["name"])} for p in found["packages"]]
        assert all({**p, "name": canonicalize_name(p["name"])} in packages for p in expected["spot"]), name


def test_inspect_shows_no_password(desk):
    run = desk.run("inspect", desk.write("a", "channels: [https://me:hunter2@host/c]\ndependencies: [python=3.10]"))
    assert run.json["packages"] == [{"name": "python", "manager": "conda", "version": "3.10", "build": None}]
    assert "host/c" in run.out and "hunter2" not in run.out + json.dumps(run.json)


def test_reads_a_conda_prefix_by_path_name_and_interpreter(desk, monkeypatch):
    lock = desk.lock("engine=1.1", pip=["spark==1.0"])
    prefix = build_prefix(lock, desk.cache).path
    monkeypatch.setenv("CONDA_ENVS_PATH", str(prefix.parent))
    for argument in (prefix, prefix / "bin" / "python", Path(prefix.name)):
        found = [entry[:3] for entry in listed(read_input(argument, "linux-64"))]
        assert found == [("conda", "engine", "1.1"), ("conda", "python", PYTHON), ("pip", "spark", "1.0")]


def test_reads_an_earlier_revision(tmp_path):
    history = """==> 2024-01-01 10:00:00 <==
# cmd: conda create
+conda-forge/linux-64::python-3.10-h1_0
+defaults/linux-64::numpy-1.20-py310_0
==> 2024-02-01 10:00:00 <==
-defaults/linux-64::numpy-1.20-py310_0
+conda-forge/noarch::numpy-base-2.0-py_1
"""
    write_tree(tmp_path, {"conda-meta/history": history})
    first, previous, last = (read_input(Path(f"{tmp_path}@{number}"), "linux-64") for number in (0, -1, 1))
    assert listed(first) == listed(previous) == OF_CONDA and first.channels == ("conda-forge", "defaults")
    assert listed(last) == [PYTHON_3_10, ("conda", "numpy-base", "2.0", "py_1")]
    with pytest.raises(BadInput, match="has the revisions 0 to 1"):
        read_input(Path(f"{tmp_path}@2"), "linux-64")


def test_reads_a_virtualenv(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    files = {f"{SITE}/{name}-1.0.dist-info/METADATA": f"Name: {name}\nVersion: 1.0\n" for name in ("spark", "mine")}
    write_tree(tmp_path, {**files, f"{SITE}/mine-1.0.dist-info/direct_url.json": '{"dir_info": {"editable": true}}'})
    for argument in (tmp_path, tmp_path / "bin" / "python"):
        spec = read_input(argument, "linux-64")
        assert (spec.pip, spec.python) == (("spark==1.0",), PYTHON) and "left out mine" in spec.notes[-1]


def test_a_git_revision_has_its_includes_and_its_date(desk, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2021-02-15T00:00:00+00:00")
    document = {"channels": [desk.channel.url], "dependencies": ["python", "engine", {"pip": ["-r more.txt"]}]}
    desk.write("env.yml", yaml.safe_dump(document))
    desk.write("more.txt", "-e ./old\n")
    for command in ("init", "add .", "-c user.name=a -c user.email=a@example.org -c commit.gpgsign=false commit -m a"):
        subprocess.run(["git", *command.split()], cwd=desk.folder, check=True, capture_output=True)
    desk.write("more.txt", "")
    run = desk.run("diff", "env.yml@HEAD", "env.yml")
    assert [(c["name"], c["old"], c["new"]) for c in run.json["changes"]] == [("engine", "1.1", "2.0")]
    assert "left out './old'" in run.out
    assert "git cannot read it" in desk.run("inspect", "env.yml@--output=x").err
