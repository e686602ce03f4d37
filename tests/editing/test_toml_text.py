"""An addition parts no comment from its table, and moves no table."""

import pytest
import tomlkit

from envbisect.editing.toml_text import with_change

NEXT = "\n# about b\n[b]\nx = 1\n"


@pytest.mark.parametrize(
    ("text", "added"),
    [
        (f"[tool.uv]\na = 1\n{NEXT}", f"[tool.uv]\na = 1\nnew = 2\n{NEXT}"),
        (f"[tool.a]\na = 1\n{NEXT}", f"[tool.a]\na = 1\n\n[tool.uv]\nnew = 2\n{NEXT}"),
        ("[tool.uv]\na = 1", "[tool.uv]\na = 1\nnew = 2\n"),
        ("[[s]]\na = 1\n[tool.uv]\na = 1\n[[s]]\na = 2\n", "[[s]]\na = 1\n[tool.uv]\na = 1\nnew = 2\n[[s]]\na = 2\n"),
    ],
)
def test_an_entry_follows_the_last_of_its_table(text, added):
    before = tomlkit.dumps(document := tomlkit.parse(text))
    document["tool"].setdefault("uv", tomlkit.table())["new"] = 2
    assert with_change(text, before, tomlkit.dumps(document)) == added
