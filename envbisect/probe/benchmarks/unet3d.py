"""One training step of a 3D U-Net that segments a one-channel volume: BCE loss, RMSprop.

It keeps to what every PyTorch from 1.1 on has, so that all releases do the same work.
"""

from contextlib import ExitStack
from functools import reduce
from operator import mul
from typing import Any, Generator, List, NamedTuple

import torch
from torch import nn

SIZES = {"cpu": "16x32x32", "cuda": "32x512x512"}
PRECISIONS = ("float32", "float64", "float16", "bfloat16")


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


class Training(NamedTuple):
    model: Any
    criterion: Any
    optimizer: Any
    volume: Any
    mask: Any
    device: str
    precision: str


class BadParameter(ValueError):
    bad_input = True  # tells the probe that the fault is in --param, not in the environment


def parse_size(size: str, levels: int) -> List[int]:
    multiple = 2 ** (levels - 1)
    parts = size.replace(",", "x").split("x")
    if len(parts) != 3 or not all(part.isdigit() and int(part) and int(part) % multiple == 0 for part in parts):
        raise BadParameter(f"size must be DEPTHxHEIGHTxWIDTH, each a multiple of {multiple}, not '{size}'")
    return [int(part) for part in parts]


def autocast(device: str, precision: str) -> Any:
    """Half precision means mixed precision, as in real training."""
    if precision in ("float32", "float64"):
        return ExitStack()
    if hasattr(torch, "autocast"):
        return torch.autocast(device, dtype=getattr(torch, precision))
    if device == "cuda" and precision == "float16" and hasattr(torch.cuda, "amp"):
        return torch.cuda.amp.autocast()
    raise BadParameter(f"precision={precision} needs torch 1.10 or later, and this is {torch.__version__}")


def setup(
    device: str = "cpu", size: str = "", width: int = 8, levels: int = 0, batch: int = 1, precision: str = "float32"
) -> Training:
    levels = levels or (4 if device == "cuda" else 3)
    if min(width, levels, batch) < 1:
        raise BadParameter("width, levels and batch must be at least 1")
    if precision not in PRECISIONS:
        raise BadParameter(f"precision must be one of {', '.join(PRECISIONS)}, not '{precision}'")
    shape = [batch, 1] + parse_size(size or SIZES[device], levels)
    dtype = torch.float64 if precision == "float64" else torch.float32
    model = UNet3D(width, levels)
    # Default initialisation and torch.randn both changed between releases; the loss should not.
    for parameter in model.parameters():
        if parameter.dim() > 1:
            bound = (3 / parameter[0].numel()) ** 0.5
            parameter.data.copy_(pattern(list(parameter.shape)) * bound)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm3d):
            layer.weight.data.fill_(1)
        if getattr(layer, "bias", None) is not None:
            layer.bias.data.zero_()
    model.to(device, dtype)
    volume = pattern(shape).to(dtype)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=1e-4)
    return Training(model, nn.BCEWithLogitsLoss(), optimizer, volume, (volume > 0.5).to(dtype), device, precision)


def pattern(shape: List[int]) -> Any:
    """Noise in (-1, 1) that is the same under every release."""
    index = torch.arange(0, reduce(mul, shape), dtype=torch.float64)
    return ((index.sin() * 9973).remainder(2) - 1).float().view(shape)


def step(training: Training) -> Generator[str, None, Any]:
    volume, mask = training.volume.to(training.device), training.mask.to(training.device)
    yield "transfer"
    with autocast(training.device, training.precision):
        logits = training.model(volume)
    yield "forward"
    loss = training.criterion(logits.to(mask.dtype), mask)
    yield "loss"
    loss.backward()
    yield "backward"
    training.optimizer.step()
    training.optimizer.zero_grad()
    yield "optimizer"
    return loss
