"""What the built-in benchmarks share. Default initialisation and torch.randn both changed between releases, and the
loss should not, so weights and data come from a formula."""

from contextlib import ExitStack
from functools import reduce
from operator import mul
from typing import Any, Generator, List, NamedTuple

import torch

PRECISIONS = ("float32", "float64", "float16", "bfloat16")


class BadParameter(ValueError):
    bad_input = True  # tells the probe that the fault is in --param, not in the environment


class Training(NamedTuple):
    model: Any
    criterion: Any
    optimizer: Any
    inputs: Any
    target: Any
    device: str
    precision: str


def require_positive(**values: int) -> None:
    for name, value in values.items():
        if value < 1:
            raise BadParameter(f"{name} must be at least 1, not {value}")


def parse_size(size: str, form: str, multiple: int = 1) -> List[int]:
    """`form` is like HEIGHTxWIDTH."""
    parts = size.replace(",", "x").split("x")
    if len(parts) != len(form.split("x")) or not all(p.isdigit() and int(p) and int(p) % multiple == 0 for p in parts):
        each = f", each a multiple of {multiple}" if multiple > 1 else ""
        raise BadParameter(f"size must be {form}{each}, not '{size}'")
    return [int(part) for part in parts]


def storage_type(precision: str) -> Any:
    if precision not in PRECISIONS:
        raise BadParameter(f"precision must be one of {', '.join(PRECISIONS)}, not '{precision}'")
    return torch.float64 if precision == "float64" else torch.float32


def autocast(device: str, precision: str) -> Any:
    """Half precision means mixed precision, as in real training."""
    if precision in ("float32", "float64"):
        return ExitStack()
    if hasattr(torch, "autocast"):
        return torch.autocast(device, dtype=getattr(torch, precision))
    if device == "cuda" and precision == "float16" and hasattr(torch.cuda, "amp"):
        return torch.cuda.amp.autocast()
    raise BadParameter(f"precision={precision} needs torch 1.10 or later, and this is {torch.__version__}")


def pattern(shape: List[int]) -> Any:
    """Noise in (-1, 1) that is the same under every release."""
    index = torch.arange(0, reduce(mul, shape), dtype=torch.float64)
    return ((index.sin() * 9973).remainder(2) - 1).float().view(shape)


def labels(count: int, classes: int) -> Any:
    return (pattern([count]).abs() * classes).long().remainder(classes)


def initialise(model: Any) -> None:
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            parameter.data.copy_(pattern(list(parameter.shape)) * (3 / parameter[0].numel()) ** 0.5)
        else:
            parameter.data.fill_(0 if name.endswith("bias") else 1)


def train(training: Training) -> Generator[str, None, Any]:
    inputs, target = training.inputs.to(training.device), training.target.to(training.device)
    yield "transfer"
    with autocast(training.device, training.precision):
        outputs = training.model(inputs)
    yield "forward"
    loss = training.criterion(outputs.to(storage_type(training.precision)), target)
    yield "loss"
    loss.backward()
    yield "backward"
    training.optimizer.step()
    training.optimizer.zero_grad()
    yield "optimizer"
    return loss
