import pytest

from envbisect.errors import BadInput
from envbisect.measure.exports import import_of, offered_by, public_modules
from envbisect.measure.fragments import lacking_imports, needed_modules, trees_of
from envbisect.measure.script import Script
from tests.support.desk import write_tree


@pytest.mark.parametrize(
    ("source", "imports"),
    [
        ("F.relu(nn.Linear(1, 1)(torch.ones(1)))", ["torch.nn.functional as F", "torch.nn as nn", "torch"]),
        ("def f(np): return np.a\nfor pd in []: pd.b", []),
        ("from torch import nn\nnn.Linear", []),
        ("time.time(); datetime.now(); random.randn(1)", ["time"]),
        ("pl.col('a')", ["polars as pl"]),
        ("pl.Trainer()", ["pytorch_lightning as pl"]),
        ("from sympy import *\nF.diff(); np.ones", ["numpy as np"]),
        ("unknown.a", []),
    ],
)
def test_only_a_usual_name_that_is_bound_nowhere_is_imported(source, imports):
    assert lacking_imports(trees_of([source])) == [f"import {own}" for own in imports]


def test_an_import_that_may_never_run_is_not_needed():
    source = "import os, a.b\ntry:\n import c\nexcept E: pass\ndef f(): import d\nif __name__ == '__main__': import e"
    assert needed_modules(trees_of([source])) == ["a", "e"]


def test_a_name_within_a_magic_counts_and_a_neighbour_is_no_package(tmp_path):
    (tmp_path / "yaml.py").touch()
    (tmp_path / "post.py").write_text("import yaml\n%timeit np.ones(3)\n")
    script = Script.given("post.py", folder=tmp_path)
    assert (script.prelude, script.needed_modules) == (("import numpy as np",), ["numpy"])


@pytest.mark.parametrize(
    "text",
    [
        """python -m timeit -s "a = np.ones(3)" 'a.sum()'""",
        """$ python3.11 -m timeit -n 5 \\\n  --setup "a = np.ones(3)" 'a.sum()'\n5 loops, best of 5: 1 usec per loop""",
    ],
)
def test_a_timeit_command_is_its_statement(tmp_path, text):
    (tmp_path / "post.py").write_text(text)
    expected = Script.of_statement(["a.sum()"], ["a = np.ones(3)"]).cells
    assert Script.given("post.py", folder=tmp_path).cells == expected
    assert Script.given("-m timeit -s 'a = np.ones(3)' 'a.sum()'").cells == expected


def test_tests_that_take_pytest_are_not_run_as_a_script_that_passes(tmp_path):
    (tmp_path / "post.py").write_text("def test_it(tmp_path):\n    assert False\n")
    with pytest.raises(BadInput, match=r"--command 'pytest post\.py' --with pytest"):
        Script.given("post.py", folder=tmp_path)
    (tmp_path / "post.py").write_text("def test_model(model): pass\nprint(1)\n")
    assert not Script.given("post.py", folder=tmp_path).cells


@pytest.mark.parametrize(
    ("name", "expected"),
    [("Day", "kit.offsets"), ("top", "kit"), ("twice", ""), ("hidden", ""), ("partial", "functools"), ("sqrt", "kit")],
)
def test_a_name_is_imported_from_the_one_public_module_nearest_to_the_top(tmp_path, name, expected):
    files = {
        "kit/__init__.py": "from kit.a import top, sqrt",
        "kit/offsets.py": "from kit._core import Day, hidden\n__all__ = ['Day']",
        "kit/_core.py": "class Day: pass\ndef hidden(): pass",
        "kit/a.py": "def top(): pass\ndef twice(): pass",
        "kit/b.py": "def twice(): pass",
        "kit/tests/test_a.py": "def hidden(): pass",
    }
    files = {f"lib/python3.9/site-packages/{path}": text for path, text in files.items()}
    offered = offered_by(write_tree(tmp_path, files), public_modules(files), [name])
    assert import_of(name, [offered]) == (expected and f"from {expected} import {name}")


@pytest.mark.parametrize(("before", "kept"), [("a = 1", "a = 1"), ("Python 3.11.4 (main) on linux", "")])
def test_a_script_before_the_first_prompt_is_kept(tmp_path, before, kept):
    (tmp_path / "issue.md").write_text(f"```python\n{before}\n>>> print(a)\n1\n```\n")
    (cell,) = Script.given("issue.md", folder=tmp_path).cells
    assert cell.source.split() == [*kept.split(), "print(a)"]


@pytest.mark.parametrize(
    ("first", "is_run"), [("image.mode = wanted", False), ("a = np.ones(3)", True), ("def f(): pass\nf()", True)]
)
def test_a_line_that_is_quoted_before_the_code_is_not_run(tmp_path, first, is_run):
    (tmp_path / "issue.md").write_text(f"```\n{first}\n```\nSo:\n```\nimport os\nprint(missing)\n```\n")
    script = Script.given("issue.md", folder=tmp_path)
    assert (first in script.cells[-1].source) == is_run != (first in script.skipped)
    assert "missing" in script.cells[-1].source
