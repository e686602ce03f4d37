"""One training step of a GRUCell that gives a 40 x 40 covariance for each time step, scored by a Gaussian likelihood.

Reported: backward took 200 times as long as forward, with 300,000 graph nodes, because the inverse and the Cholesky
factor were taken matrix by matrix. batched=true is the remedy.
"""

from functools import partial
from typing import Any

import torch
from _training import Training, initialise, pattern, require_positive, train
from torch import nn

DEFAULTS = {"cpu": (16, 8), "cuda": (300, 8)}  # time steps, batch
HIDDEN = 64

cholesky = getattr(getattr(torch, "linalg", None), "cholesky", None) or torch.cholesky


class Covariances(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.cell, self.factor = nn.GRUCell(size, HIDDEN), nn.Linear(HIDDEN, size * size)
        self.register_buffer("identity", torch.eye(size))

    def forward(self, series: Any) -> Any:
        hidden, states = None, []
        for observed in series:
            hidden = self.cell(observed, hidden)
            states.append(hidden)
        size = series.shape[-1]
        factors = self.factor(torch.cat(states)).view(-1, size, size)
        return factors @ factors.transpose(1, 2) / size + self.identity


def surprise(covariance: Any, observed: Any) -> Any:
    """The negative log likelihood, for one matrix or for a batch of them."""
    distance = (observed.unsqueeze(-2) @ torch.inverse(covariance) @ observed.unsqueeze(-1)).sum()
    return distance / 2 + torch.diagonal(cholesky(covariance), 0, -2, -1).log().sum()


def mean_surprise(batched: bool, covariances: Any, observed: Any) -> Any:
    if batched:
        return surprise(covariances, observed) / len(observed)
    return sum(surprise(covariances[index], observed[index]) for index in range(len(observed))) / len(observed)


def setup(device: str = "cpu", steps: int = 0, batch: int = 0, size: int = 40, batched: bool = False) -> Training:
    steps, batch = steps or DEFAULTS[device][0], batch or DEFAULTS[device][1]
    require_positive(steps=steps, batch=batch, size=size)
    if device == "cpu" and not torch._C.has_lapack:
        raise RuntimeError(
            "this torch was built without LAPACK. From conda-forge, covariance needs pytorch 1.6 or later"
        )
    model = Covariances(size)
    initialise(model)
    model.to(device)
    series = pattern([steps + 1, batch, size])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    criterion = partial(mean_surprise, batched)
    return Training(model, criterion, optimizer, series[:-1], series[1:].view(-1, size), device, "float32")


step = train
