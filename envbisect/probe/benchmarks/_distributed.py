"""What the benchmarks of several ranks share."""

import os
from typing import Tuple

import torch.distributed
from _training import BadParameter


def join(device: str) -> Tuple[int, int]:
    """Returns this rank, and the number of ranks."""
    if "WORLD_SIZE" not in os.environ:
        raise BadParameter("it needs --ranks")
    torch.distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    return torch.distributed.get_rank(), torch.distributed.get_world_size()
