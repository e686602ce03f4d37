import pytest

from envbisect.measure.fragments import lacking_imports, needed_modules, trees_of
from envbisect.measure.script import Script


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
