"""The first module that differs, with real torch. A variable stands for the upgrade."""

import json

import pytest
import yaml

from tests.support.real_packages import OLD

pytestmark = pytest.mark.network

MODEL = """
import os, torch
from torch import nn
NEW = os.environ["SIDE"] == "new"
class Odd(nn.Module):
    def forward(self, x):
        return {forward}
class Doubling(torch.autograd.Function):
    forward, backward = staticmethod(lambda _, x: x + 0), staticmethod(lambda _, g: g * (1 + NEW))
{before}
net = nn.ModuleDict(dict(body=nn.Sequential(nn.Linear(64, 64), Odd(), nn.Linear(64, 1))))
x = torch.randn(32, 64)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for _ in range(4):
    net["body"](x).pow(2).mean().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("forward", "before", "found"),
    [
        ("(x + 1e3 * NEW) - 1e3 * NEW", "", ("output", "1 (Odd)", "less accurate")),
        *(
            pytest.param(*case, marks=pytest.mark.exhaustive)
            for case in (
                ("x * (1 + NEW / 10)", "", ("output", "1 (Odd)", "different")),
                (
                    "x",
                    "torch.optim.SGD.step = lambda o, n=iter(range(9)): "
                    "o.param_groups[0]['params'][0].data.add_(NEW * (next(n) > 1))",
                    ("weights", "0 (Linear)", None),
                ),
                ("Doubling.apply(x)", "", ("gradient", "0 (Linear)", None)),
                (
                    "x",
                    "torch.empty(3).exponential_().mul_(0); torch.manual_seed(NEW)",
                    ("draw", "uniform_", "random stream"),
                ),
                (
                    "x",
                    "torch.manual_seed(int(torch.multinomial(torch.tensor([1.0 - NEW, 0.0 + NEW]), 1)))",
                    ("draw", "multinomial", None),
                ),
            )
        ),
    ],
)
def test_the_first_module_that_differs_is_named(online, forward, before, found):
    for side in ("old", "new"):
        online.write(f"{side}.yml", json.dumps({**yaml.safe_load(OLD.read_text()), "variables": {"SIDE": side}}))
    online.write("train.py", MODEL.format(forward=forward, before=before))
    run = online.run("old.yml", "new.yml", "--script", "train.py", "--find", "difference", "--no-narrow", explain=True)
    layer = run.json["symptom"]["layer"]
    assert layer, run.out
    assert (layer["what"], layer["name"], layer["nature"]) == found and layer["text"] in run.out
