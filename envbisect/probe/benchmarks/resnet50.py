"""One training step of ResNet-50: cross entropy, SGD with momentum."""

from typing import Any, List

import torch
from _training import Training, initialise, labels, pattern, require_positive, storage_type, train
from torch import nn

DEFAULTS = {"cpu": (4, 64, 16), "cuda": (64, 224, 64)}  # batch, image size, width
STAGES = (3, 4, 6, 3)
EXPANSION = 4
CLASSES = 1000


def normalised(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = EXPANSION * width
        self.path = nn.Sequential(
            *(normalised(inputs, width, 1), nn.ReLU(True)),
            *(normalised(width, width, 3, stride), nn.ReLU(True)),
            normalised(width, outputs, 1),
        )
        self.shortcut = nn.Sequential() if (inputs, stride) == (outputs, 1) else normalised(inputs, outputs, 1, stride)

    def forward(self, features: Any) -> Any:
        return nn.functional.relu(self.path(features) + self.shortcut(features))


class ResNet50(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        layers: List[nn.Module] = [normalised(3, width, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
        channels = width
        for stage, blocks in enumerate(STAGES):
            for index in range(blocks):
                layers.append(Bottleneck(channels, width << stage, 2 if stage and not index else 1))
                channels = EXPANSION * width << stage
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))
        self.classifier = nn.Linear(channels, CLASSES)

    def forward(self, images: Any) -> Any:
        return self.classifier(self.features(images).flatten(1))


def setup(
    device: str = "cpu",
    batch: int = 0,
    size: int = 0,
    width: int = 0,
    precision: str = "float32",
    cudnn_benchmark: bool = False,
) -> Training:
    batch, size, width = (given or usual for given, usual in zip((batch, size, width), DEFAULTS[device]))
    require_positive(batch=batch, size=size, width=width)
    torch.backends.cudnn.benchmark = cudnn_benchmark
    dtype = storage_type(precision)
    model = ResNet50(width)
    initialise(model)
    for module in model.modules():
        if isinstance(module, Bottleneck):  # else rounding errors grow through the 50 layers, and losses disagree
            module.path[-1][1].weight.data.fill_(0.1)
    model.to(device, dtype)
    images = pattern([batch, 3, size, size]).to(dtype)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    return Training(model, nn.CrossEntropyLoss(), optimizer, images, labels(batch, CLASSES), device, precision)


step = train
