"""Batches of cropped and normalised images, from a DataLoader's worker processes to the device."""

from itertools import chain, repeat
from typing import Any, Generator, Iterator, Tuple

import torch
from _training import BadParameter, pattern, require_positive
from torch.utils.data import DataLoader, Dataset

DEFAULTS = {"cpu": (32, 64), "cuda": (64, 224)}  # batch, image size
MARGIN = 16
IMAGES = 2**18
# Each worker keeps two batches ready. A step takes many more, so that it measures the workers and not their queue.
BATCHES_A_WORKER = 8


class Crops(Dataset):
    def __init__(self, size: int) -> None:
        self.size = size
        self.image = (pattern([size + MARGIN, size + MARGIN, 3]).abs() * 255).byte()

    def __len__(self) -> int:
        return IMAGES

    def __getitem__(self, index: int) -> Any:
        top, left = index % MARGIN, index // MARGIN % MARGIN
        crop = self.image[top : top + self.size, left : left + self.size]
        return (crop.permute(2, 0, 1).contiguous().float() / 255 - 0.25) / 0.25


def setup(device: str = "cpu", batch: int = 0, size: int = 0, workers: int = 2) -> Tuple[Iterator[Any], int, str]:
    batch, size = batch or DEFAULTS[device][0], size or DEFAULTS[device][1]
    require_positive(batch=batch, size=size)
    if workers < 0:
        raise BadParameter("workers must be at least 0")
    # From Python 3.14 on, workers would be started afresh by default. All releases are to do the same work.
    torch.multiprocessing.set_start_method("fork", force=True)
    loader = DataLoader(Crops(size), batch, num_workers=workers, pin_memory=device == "cuda", drop_last=True)
    return chain.from_iterable(repeat(loader)), BATCHES_A_WORKER * max(1, workers), device


def step(state: Tuple[Iterator[Any], int, str]) -> Generator[str, None, Any]:
    batches, count, device = state
    for _ in range(count):
        images = next(batches)
        yield "load"
        images = images.to(device, non_blocking=True)
        yield "transfer"
    return images[0, 0].mean()
