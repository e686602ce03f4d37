"""One product of two square matrices: the BLAS library on a CPU, cuBLAS on a GPU."""

from typing import Any, Tuple

import torch
from _training import BadParameter, pattern, require_positive, storage_type

SIZES = {"cpu": 768, "cuda": 8192}


def setup(device: str = "cpu", size: int = 0, precision: str = "float32") -> Tuple[Any, Any]:
    size = size or SIZES[device]
    require_positive(size=size)
    storage_type(precision)
    if not hasattr(torch, precision):
        raise BadParameter(f"precision={precision} needs torch 1.5 or later, and this is {torch.__version__}")
    matrix = (pattern([size, size]) / size**0.5).to(device, getattr(torch, precision))
    return matrix, matrix.t().contiguous()


def step(matrices: Tuple[Any, Any]) -> Any:
    return torch.mm(*matrices)[0, 0]
