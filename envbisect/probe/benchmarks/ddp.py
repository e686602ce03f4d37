"""A wide network under DistributedDataParallel, whose gradients are summed during the backward pass: NCCL on GPUs,
gloo on a CPU."""

from typing import Any, Generator

import torch
from _distributed import join
from _training import Training, initialise, labels, pattern, require_positive, storage_type, train
from torch import nn

SIZES = {"cpu": (512, 64), "cuda": (4096, 512)}  # width, and each rank's batch
CLASSES = 10


def setup(device: str = "cpu", width: int = 0, batch: int = 0, layers: int = 8, precision: str = "float32") -> Training:
    width, batch = width or SIZES[device][0], batch or SIZES[device][1]
    require_positive(width=width, batch=batch, layers=layers)
    kind = storage_type(precision)
    rank, ranks = join(device)
    blocks = (part for _ in range(layers) for part in (nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU()))
    model = nn.Sequential(*blocks, nn.Linear(width, CLASSES))
    initialise(model)
    own = [torch.cuda.current_device()] if device == "cuda" else None
    model = nn.parallel.DistributedDataParallel(model.to(device, kind), device_ids=own)
    inputs, target = pattern([ranks, batch, width])[rank].to(kind), labels(ranks * batch, CLASSES).view(ranks, -1)[rank]
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    return Training(model, nn.CrossEntropyLoss(), optimizer, inputs, target, device, precision)


def step(training: Training) -> Generator[str, None, Any]:
    return (yield from train(training))
