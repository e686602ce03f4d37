import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbisect.errors import BadInput
from envbisect.inputs.read import read_input
from envbisect.resolve.channels import channel_urls

FULL = """\
name: café
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10  # not 3.1
  - pytorch=1.12.1=cpu*
  - conda-forge::numpy >=1.20
  - pip:
      - --extra-index-url https://example.org/simple
      - timm==0.9.2  # a comment
  - pip:
      - einops
variables:
  RATE: 1.10
  FLAG: yes
  EMPTY:
prefix: /somewhere
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "env.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_input(tmp_path / "env.yml", "linux-64")

    return read


def test_reads_every_section_as_text(read):
    spec = read(FULL)
    assert spec.channels == ("conda-forge", "nodefaults")
    assert spec.conda == ("python=3.10", "pytorch=1.12.1=cpu*", "conda-forge::numpy >=1.20")
    assert spec.pip == ("timm==0.9.2", "einops")
    assert spec.pip_options == ("--extra-index-url https://example.org/simple",)
    assert spec.variables == {"RATE": "1.10", "FLAG": "yes", "EMPTY": ""}
    assert spec.notes == ()


@pytest.mark.parametrize(
    "saved",
    [
        FULL.encode("utf-8-sig"),
        FULL.encode("utf-16"),
        FULL.encode("cp1252"),
        FULL.replace("\n", "\r\n"),
        FULL.replace("\n", "\t\n"),
        FULL.replace("\n      ", "\n\t\t\t").replace("\n  ", "\n\t"),
        FULL.replace(" ", "\xa0"),
        f"```yaml\n{FULL}```\n",
    ],
    ids=["bom", "utf-16", "cp1252", "crlf", "trailing tabs", "tab indents", "no-break spaces", "fenced"],
)
def test_reads_the_same_however_it_was_saved(read, saved):
    assert read(saved) == read(FULL)


def test_follows_includes_from_the_including_file(read, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "a.txt").write_text("-r b.txt\none==1 \\\n  --hash=sha256:00\n")
    (tmp_path / "sub" / "b.txt").write_text("two\n")
    assert read("dependencies:\n  - pip:\n    - -r sub/a.txt\n").pip == ("two", "one==1")


def test_names_a_section_that_it_ignores(read):
    assert "'variable'" in read("dependencies: [a]\nvariable: {A: 1}").notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no dependencies"),
        ("dependencies:\n  - a\n - b\n", "line 3: not valid YAML"),
        ("dependencies: numpy\n", "line 1: dependencies is not a list"),
        ("dependencies:\n  - a\n  - numpy: 1.0\n", "line 3: only pip:"),
        ("dependencies:\n  - numpy>>1\n", "line 2: 'numpy>>1' is not a conda package"),
        ("dependencies: [a]\ndependencies: [b]\n", "line 2: 'dependencies' is given twice"),
        ("dependencies:\n  - pip:\n    - timm=1\n", "'timm=1' is not a pip requirement"),
        ("dependencies:\n  - pip:\n    - -r gone.txt\n", "gone.txt does not exist"),
        ("dependencies: [a]\nvariables:\n  A B: 1\n", "'A B' is not a variable name"),
        ("dependencies: [a]\nvariables:\n  - A=1\n", "variables is not a mapping"),
        ("dependencies: " + "[" * 60, "nested deeper than 50"),
        (b"\x7fELF\0\0", "not a text file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_says_what_is_wrong_and_where(read, content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


@given(st.integers(0, len(FULL)), st.integers(0, 12), st.binary(max_size=8))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, start, length, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.yml"
    path.write_bytes(FULL.encode()[:start] + junk + FULL.encode()[start + length :])
    with contextlib.suppress(BadInput):
        spec = read_input(path, "linux-64")
        assert spec.conda or spec.pip


def test_channels_mean_what_they_mean_to_conda(tmp_path):
    urls = channel_urls(["conda-forge", "defaults", "nodefaults", "./local"], tmp_path)
    assert [url.split("/")[-2] for url in urls] == ["conda-forge", "main", "r", "local"]
    assert urls[-1] == f"{tmp_path.as_uri()}/local/"
    assert channel_urls(["nodefaults"], tmp_path) == urls[:1]
