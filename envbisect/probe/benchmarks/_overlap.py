"""Work for the host that the card's work hides, unless each step waits for the card. It is a script too."""

import os
import time
from typing import Any, Generator

import torch

CARD_CYCLES = 40_000_000  # 20 to 30 ms on any card


def setup(device: str = "cuda") -> Any:
    weight = torch.ones(8, device=device, requires_grad=True)
    return weight, torch.optim.SGD([weight], lr=1e-6)


def step(state: Any) -> Generator[str, None, Any]:
    weight, optimizer = state
    busy_until = time.perf_counter() + float(os.environ["HOST_SECONDS"])
    while time.perf_counter() < busy_until:
        pass
    yield "data"
    torch.cuda._sleep(CARD_CYCLES)
    loss = weight.sum()
    loss.backward()
    optimizer.step()
    if os.environ.get("READS_THE_LOSS"):
        loss.item()
    yield "training"
    return loss


if __name__ == "__main__":
    training = setup()
    while True:
        list(step(training))
