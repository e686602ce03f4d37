"""One training step of CSRNet, a crowd counter: VGG front end, dilated back end, batch 1, a new image size each step.

Reported: 3 times slower after an upgrade. vary=false is the remedy; cudnn_benchmark=true makes it far worse on a GPU.
"""

from itertools import cycle
from typing import Any, Iterator, List, Tuple

import torch
from _training import Training, initialise, parse_size, pattern, require_positive, train
from torch import nn

DEFAULTS = {"cpu": ("96x128", 8), "cuda": ("768x1024", 64)}
FRONT = ((1, 1), (2, 2), (4, 4, 4), (8, 8, 8))  # multiples of the width, with pooling between the stages
BACK = (8, 8, 8, 4, 2, 1)
STRIDE = 8


def network(width: int) -> nn.Module:
    layers: List[nn.Module] = []
    channels = 3
    for stage, multiples in enumerate(FRONT + (BACK,)):
        dilation = 2 if stage == len(FRONT) else 1
        layers += [nn.MaxPool2d(2)] if 0 < stage < len(FRONT) else []
        for multiple in multiples:
            layers += [nn.Conv2d(channels, multiple * width, 3, padding=dilation, dilation=dilation), nn.ReLU(True)]
            channels = multiple * width
    return nn.Sequential(*layers, nn.Conv2d(channels, 1, 1))


def sizes(height: int, width: int) -> List[Tuple[int, int]]:
    """All within 4% of one area, so that a process that takes more steps does the same work in each."""
    area = height * width
    found = [
        (rows, columns)
        for rows in range(max(STRIDE, height * 2 // 3), height * 3 // 2)
        for columns in range(max(STRIDE, -(-area * 96 // 100 // rows)), area * 104 // 100 // rows + 1)
    ]
    return sorted(found, key=lambda size: ((size[0] * 7919 + size[1] * 104729) ** 2 % 1000003, size))


def setup(
    device: str = "cpu", size: str = "", width: int = 0, vary: bool = True, cudnn_benchmark: bool = False
) -> Tuple[Training, Iterator[Tuple[int, int]]]:
    rows, columns = parse_size(size or DEFAULTS[device][0], "HEIGHTxWIDTH", STRIDE)
    width = width or DEFAULTS[device][1]
    require_positive(width=width)
    torch.backends.cudnn.benchmark = cudnn_benchmark
    model = network(width)
    initialise(model)
    model.to(device)
    chosen = sizes(rows, columns) if vary else [(rows, columns)]
    canvas = pattern([1, 3] + [max(lengths) for lengths in zip(*chosen)])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-7, momentum=0.95, weight_decay=5e-4)
    return Training(model, nn.MSELoss(), optimizer, canvas, canvas[:, :1].abs(), device, "float32"), cycle(chosen)


def step(state: Tuple[Training, Iterator[Tuple[int, int]]]) -> Any:
    training, (rows, columns) = state[0], next(state[1])
    image = training.inputs[:, :, :rows, :columns].contiguous()
    density = training.target[:, :, : rows // STRIDE, : columns // STRIDE].contiguous()
    return train(training._replace(inputs=image, target=density))
