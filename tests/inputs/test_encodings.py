"""Bytes to text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbisect.errors import BadInput
from tests.support.formats import read

WORDS = st.text(st.characters(categories=["L", "So"]), min_size=1, max_size=6)


def test_a_short_file_with_a_tick_in_a_comment_is_utf_8(desk):
    for number, text in enumerate(["numpy # ✓\n", "numpy # ✓"]):
        (desk.folder / f"{number}.txt").write_bytes(text.encode())
        run = desk.run("inspect", f"{number}.txt")
        assert run.json and [package["name"] for package in run.json["packages"]] == ["numpy"], run.err


@given(WORDS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_word_arrives_as_it_was_written(word, encoding):
    assert read(f"a # {word}".encode(encoding)).pip == ("a",)
    assert read(f"dependencies: [a]\nvariables:\n  A: x{word}".encode(encoding)).variables == {"A": f"x{word}"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("numpy".encode("utf-16-le"), "without a byte-order mark"),
        ("numpy".encode("utf-32"), "UTF-32"),
        ("numpy".encode("utf-16")[:-1], "damaged UTF-16"),
    ],
)
def test_other_bytes_are_refused_with_their_cause(content, cause):
    with pytest.raises(BadInput, match=cause):
        read(content)
