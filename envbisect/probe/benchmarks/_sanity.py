"""One small convolution, forward and backward: enough to launch a kernel and to load cuDNN's engines."""

from typing import Any

import torch
from _training import pattern


def setup(device: str = "cpu") -> Any:
    return pattern([2, 8, 32, 32]).to(device), pattern([8, 8, 3, 3]).to(device).requires_grad_()


def step(state: Any) -> float:
    images, weight = state
    (gradient,) = torch.autograd.grad(torch.nn.functional.conv2d(images, weight).pow(2).mean(), weight)
    return float(gradient.view(8, -1).mm(gradient.view(8, -1).t()).trace().item())
