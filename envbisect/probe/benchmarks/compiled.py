"""One training step of a residual MLP under torch.compile. --metric first-step compares the time to compile it."""

from typing import Any

import torch
from _training import Training, initialise, pattern, require_positive, storage_type, train
from torch import nn

DEFAULTS = {"cpu": (4096, 32), "cuda": (65536, 512)}  # rows, width


class Block(nn.Module):
    """Mostly work on single elements, which is what the compiler fuses."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.gate = nn.LayerNorm(width), nn.Linear(width, 2 * width)

    def forward(self, rows: Any) -> Any:
        value, gate = self.gate(self.norm(rows)).chunk(2, -1)
        return rows + value.tanh() * nn.functional.gelu(gate)


def setup(device: str = "cpu", rows: int = 0, width: int = 0, layers: int = 2, precision: str = "float32") -> Training:
    rows, width = rows or DEFAULTS[device][0], width or DEFAULTS[device][1]
    require_positive(rows=rows, width=width, layers=layers)
    if not hasattr(torch, "compile"):
        raise RuntimeError(f"torch.compile came with torch 2.0, and this is {torch.__version__}")
    dtype = storage_type(precision)
    model = nn.Sequential(*[Block(width) for _ in range(layers)])
    initialise(model)
    model.to(device, dtype)
    inputs = pattern([rows, width]).to(device, dtype)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    return Training(torch.compile(model), nn.MSELoss(), optimizer, inputs, -inputs, device, precision)


step = train
