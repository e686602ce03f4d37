"""One training step of a transformer encoder on a long sequence, where attention is most of the work."""

from typing import Any

import torch
from _training import BadParameter, Training, initialise, pattern, storage_type, train
from torch import nn

# batch, tokens, heads, head size, precision
DEFAULTS = {"cpu": (2, 256, 4, 32, "float32"), "cuda": (4, 8192, 8, 128, "bfloat16")}


def attend(query: Any, key: Any, value: Any) -> Any:
    """From torch 2.0 on, torch picks the kernel: its own, or cuDNN's."""
    if hasattr(nn.functional, "scaled_dot_product_attention"):
        return nn.functional.scaled_dot_product_attention(query, key, value)
    return nn.functional.softmax(query @ key.transpose(-2, -1) * query.shape[-1] ** -0.5, -1) @ value


class Block(nn.Module):
    def __init__(self, heads: int, width: int, mlp: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.split, self.merge = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        layers = (
            [nn.LayerNorm(width), nn.Linear(width, mlp * width), nn.ReLU(), nn.Linear(mlp * width, width)]
            if mlp
            else []
        )
        self.mlp = nn.Sequential(*layers) if mlp else None

    def forward(self, tokens: Any) -> Any:
        batch, length, width = tokens.shape
        query, key, value = self.split(self.norm(tokens)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        tokens = tokens + self.merge(attend(query, key, value).transpose(1, 2).reshape(batch, length, width))
        return tokens if self.mlp is None else tokens + self.mlp(tokens)


def setup(
    device: str = "cpu",
    batch: int = 0,
    tokens: int = 0,
    heads: int = 0,
    head_size: int = 0,
    layers: int = 1,
    mlp: int = 4,
    precision: str = "",
) -> Training:
    usual = DEFAULTS[device]
    batch, tokens, heads, head_size = batch or usual[0], tokens or usual[1], heads or usual[2], head_size or usual[3]
    if min(batch, tokens, heads, head_size, layers, mlp + 1) < 1:
        raise BadParameter("batch, tokens, heads, head_size and layers must be at least 1, and mlp at least 0")
    precision = precision or usual[4]
    dtype = storage_type(precision)
    model = nn.Sequential(*[Block(heads, heads * head_size, mlp) for _ in range(layers)])
    initialise(model)
    model.to(device, dtype)
    # Embeddings are made on the device in real training. Copying them there would take longer than the step.
    embedded = pattern([batch, tokens, heads * head_size]).to(device, dtype)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    return Training(model, nn.MSELoss(), optimizer, embedded, -embedded, device, precision)


step = train
