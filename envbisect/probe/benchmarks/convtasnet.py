"""One training step of Conv-TasNet, which separates two voices with dilated 1-D convolutions.

Reported: backward grew with the size of the whole data set (rows), because each batch was a slice of one tensor in
the graph. detach=true is the remedy.
"""

from itertools import cycle
from typing import Any, Iterator, Tuple

import torch
from _training import BadParameter, Training, initialise, pattern, require_positive, train
from torch import nn

DEFAULTS = {"cpu": (16000, 16, 4), "cuda": (4000, 128, 8)}  # rows, width, blocks
SAMPLES = {"cpu": 2000, "cuda": 32000}  # a row
WINDOW = 16
VOICES = 2
DISTINCT_ROWS = 16


def block(width: int, dilation: int) -> nn.Module:
    inner = 2 * width
    return nn.Sequential(
        *(nn.Conv1d(width, inner, 1), nn.PReLU(), nn.GroupNorm(1, inner)),
        nn.Conv1d(inner, inner, 3, padding=dilation, dilation=dilation, groups=inner),
        *(nn.PReLU(), nn.GroupNorm(1, inner), nn.Conv1d(inner, width, 1)),
    )


class ConvTasNet(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.encoder = nn.Conv1d(1, width, WINDOW, stride=WINDOW // 2, bias=False)
        self.blocks = nn.ModuleList([block(width, 2 ** (index % 8)) for index in range(blocks)])
        self.masks = nn.Conv1d(width, VOICES * width, 1)
        self.decoder = nn.ConvTranspose1d(width, 1, WINDOW, stride=WINDOW // 2, bias=False)

    def forward(self, mixture: Any) -> Any:
        features = encoded = self.encoder(mixture)
        for residual in self.blocks:
            features = features + residual(features)
        batch, width, frames = encoded.shape
        masked = self.masks(features).sigmoid().view(batch, VOICES, width, frames) * encoded.unsqueeze(1)
        return self.decoder(masked.view(-1, width, frames)).view(batch, VOICES, -1)


def setup(
    device: str = "cpu", rows: int = 0, batch: int = 4, width: int = 0, blocks: int = 0, detach: bool = False
) -> Tuple[Training, Iterator[int]]:
    rows, width, blocks = (given or usual for given, usual in zip((rows, width, blocks), DEFAULTS[device]))
    samples = SAMPLES[device]
    require_positive(batch=batch, width=width, blocks=blocks)
    if rows < batch:
        raise BadParameter(f"rows must be at least the batch of {batch}")
    model = ConvTasNet(width, blocks)
    initialise(model)
    model.to(device)
    recordings = pattern([DISTINCT_ROWS, 1, samples]).repeat(-(-rows // DISTINCT_ROWS), 1, 1)[:rows].clone()
    recordings.requires_grad_(not detach)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    voices = pattern([batch, VOICES, samples]) / VOICES
    training = Training(model, nn.MSELoss(), optimizer, recordings, voices, device, "float32")
    return training, cycle(range(0, rows - batch + 1, batch))


def step(state: Tuple[Training, Iterator[int]]) -> Any:
    training, start = state[0], next(state[1])
    return train(training._replace(inputs=training.inputs[start : start + len(training.target)]))
