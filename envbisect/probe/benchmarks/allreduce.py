"""Sums small messages and a large one over all ranks: NCCL on GPUs, gloo on a CPU.

The small ones show the latency, and the large one the bandwidth.
"""

from typing import Any, Dict, Generator, NamedTuple

import torch
from _distributed import join
from _training import require_positive

LARGE = {"cpu": 2**23, "cuda": 2**28}  # bytes
REPEATS = {"cpu": 10, "cuda": 100}  # of the small one, so that both phases count in a step


class Messages(NamedTuple):
    small: Any
    large: Any
    own: Any
    repeats: int
    ranks: int


def setup(device: str = "cpu", small: int = 1024, large: int = 0) -> Messages:
    require_positive(small=small, large=large or 1)
    rank, ranks = join(device)
    buffers = (torch.zeros((size + 3) // 4, device=device) for size in (small, large or LARGE[device]))
    return Messages(next(buffers), next(buffers), torch.tensor(rank + 1.0, device=device), REPEATS[device], ranks)


def step(messages: Messages) -> Generator[str, None, Any]:
    for _ in range(messages.repeats):
        torch.distributed.all_reduce(messages.small)
    yield "small"
    messages.large[-1] = messages.own  # the rest are zeros, so no sum grows from step to step
    torch.distributed.all_reduce(messages.large)
    yield "large"
    return messages.large[-1]


def bus_bytes(messages: Messages) -> Dict[str, float]:
    """In an all-reduce, each rank sends all but its own share of the message twice."""
    factor = 4 * 2 * (messages.ranks - 1) / messages.ranks
    return {"small": factor * messages.small.numel() * messages.repeats, "large": factor * messages.large.numel()}
