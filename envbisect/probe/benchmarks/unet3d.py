"""One training step of a 3D U-Net that segments a one-channel volume: BCE loss, RMSprop.

Reported: backward took 20 times as long as forward, until warm-up was left out and cudnn_benchmark=true was set.

It keeps to what every PyTorch from 1.1 on has, so that all releases do the same work.
"""

from typing import Any, List

import torch
from _training import Training, initialise, parse_size, pattern, require_positive, storage_type, train
from torch import nn

SIZES = {"cpu": "16x32x32", "cuda": "32x512x512"}


def convolutions(inputs: int, outputs: int) -> nn.Module:
    layers: List[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv3d(channels, outputs, 3, padding=1), nn.BatchNorm3d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet3D(nn.Module):
    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(levels)]
        upward = widths[-2::-1]
        self.encoders = nn.ModuleList([convolutions(a, b) for a, b in zip([1] + widths, widths)])
        self.pool = nn.MaxPool3d(2)
        self.upsamplers = nn.ModuleList([nn.ConvTranspose3d(2 * w, w, 2, stride=2) for w in upward])
        self.decoders = nn.ModuleList([convolutions(2 * w, w) for w in upward])
        self.classifier = nn.Conv3d(width, 1, 1)

    def forward(self, volume: Any) -> Any:
        skips = []
        for level, encoder in enumerate(self.encoders):
            volume = encoder(self.pool(volume) if level else volume)
            skips.append(volume)
        skips.pop()
        for level, decoder in enumerate(self.decoders):
            volume = decoder(torch.cat([skips.pop(), self.upsamplers[level](volume)], 1))
        return self.classifier(volume)


def setup(
    device: str = "cpu",
    size: str = "",
    width: int = 8,
    levels: int = 0,
    batch: int = 1,
    precision: str = "float32",
    cudnn_benchmark: bool = False,
) -> Training:
    levels = levels or (4 if device == "cuda" else 3)
    require_positive(width=width, levels=levels, batch=batch)
    shape = [batch, 1] + parse_size(size or SIZES[device], "DEPTHxHEIGHTxWIDTH", 2 ** (levels - 1))
    torch.backends.cudnn.benchmark = cudnn_benchmark
    dtype = storage_type(precision)
    model = UNet3D(width, levels)
    initialise(model)
    model.to(device, dtype)
    volume = pattern(shape).to(dtype)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-4)
    return Training(model, nn.BCEWithLogitsLoss(), optimizer, volume, (volume > 0.5).to(dtype), device, precision)


step = train
