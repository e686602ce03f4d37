"""Between releases, a module may add, drop or move the tensors that it takes and returns."""

import json

import pytest
import yaml

from envbisect.explain.layers import first_layer
from tests.support.real_packages import OLD

MODEL = """
import os, torch
from torch import nn
NEW = os.environ["SIDE"] == "new"
class Attention(nn.Module):
    def forward(self, x):
        return x + 1, None if NEW else (x * 2, x * 3), x * 4
class Head(nn.Module):
    def forward(self, x):
        return x * (1 + NEW / 1000)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.attn, self.head = Attention(), Head()
    def forward(self, x):
        return self.head(self.attn(x)[0])
print(Net()(torch.arange(8.0)).sum().item())
"""
A, B, C, SHORT = [1.0, 2.0], [5.0, 7.0], [9.0, 3.0], [4.0]


def returned(*items):
    tensors = [{"place": f"[{n}]", "size": len(item), "numbers": item} for n, item in enumerate(items) if item]
    return [{"what": "output", "name": "attn", "figures": tensors, "passes": 0}]


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ((A, B, C), (A, None, C), False),
        ((A, B, C), (A, C), False),
        ((A, B, None), (A, None, C), False),
        ((A, B), (A, SHORT), False),
        ((A,), (), False),
        ((None, A), (A,), False),
        ((A, B), (B, A), True),
        ((A, B, C), (A, None, [9.0, 3.5]), True),
        ((None, A), (B,), True),
        ((A,), (SHORT,), True),
    ],
)
def test_tensors_are_matched_with_their_like(old, new, differs):
    assert bool(first_layer(returned(*old), returned(*new))) == differs
    assert bool(first_layer(returned(*new), returned(*old))) == differs


@pytest.mark.network
def test_an_item_that_becomes_none_is_not_the_first_difference(online):
    for side in ("old", "new"):
        online.write(f"{side}.yml", json.dumps({**yaml.safe_load(OLD.read_text()), "variables": {"SIDE": side}}))
    online.write("job.py", MODEL)
    run = online.run("old.yml", "new.yml", "--script", "job.py", "--find", "difference", "--no-narrow", explain=True)
    layer = run.json["symptom"]["layer"]
    assert layer and (layer["what"], layer["name"]) == ("output", "head (Head)"), run.out
