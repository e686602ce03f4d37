"""The reported faults as a user might write them, in other models than the built-in ones. fixed=true is the remedy."""

import itertools

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def histogram(fixed):
    weights, bins = nn.Parameter(torch.rand(600)), torch.randint(0, 30, (600,))

    def loss():
        totals = torch.zeros(30)
        if fixed:
            return totals.index_add(0, bins, weights.exp()).square().sum()
        for index, chosen in enumerate(bins.tolist()):
            totals[chosen] = totals[chosen] + weights[index].exp()
        return totals.square().sum()

    return [weights], loss


def kalman(fixed):
    roots, readings = nn.Parameter(torch.rand(200, 6, 6)), torch.rand(200, 6, 1)

    def loss():
        noise = roots @ roots.transpose(1, 2) + torch.eye(6)
        if fixed:
            return torch.linalg.solve(noise, readings).sum()
        return torch.stack(
            [torch.linalg.solve(one, reading) for one, reading in zip(noise, readings, strict=True)]
        ).sum()

    return [roots], loss


def table(fixed):
    data = torch.randn(100_000, 128, requires_grad=not fixed)
    model = nn.Sequential(nn.Linear(128, 256), nn.Tanh(), nn.Linear(256, 1))
    return list(model.parameters()), lambda: model(data[torch.randint(0, len(data), (64,))]).mean()


def recommender(fixed):
    items, head = nn.Embedding(100_000, 64, sparse=fixed), nn.Linear(64, 1)
    return [items.weight, *head.parameters()], lambda: head(items(torch.randint(0, 100_000, (128,)))).mean()


def speech(fixed):
    model = nn.Sequential(*(nn.Conv1d(channels, channels + 8, 3) for channels in range(16, 64, 8)))
    lengths = itertools.repeat(200) if fixed else itertools.cycle(range(100, 1000))
    return list(model.parameters()), lambda: model(torch.randn(2, 16, next(lengths))).mean()


def tagger(fixed):
    """Nothing is wrong with it, although it loops and slices."""
    cell, tokens = nn.LSTMCell(256, 256), torch.randn(40, 64, 256)

    def loss():
        state = None
        for token in tokens:
            state = cell(token, state)
        return functional.softplus(state[0][:, 0]).mean()

    return list(cell.parameters()), loss


def checkpointed(fixed):
    layers, batch = [nn.Linear(256, 256) for _ in range(4)], torch.randn(256, 256, requires_grad=True)
    model = nn.Sequential(*layers)
    return list(model.parameters()), lambda: checkpoint(model, batch, use_reentrant=True).mean()


def setup(model="", fixed=False):
    parameters, loss = globals()[model](fixed)
    return torch.optim.SGD(parameters, lr=1e-6), loss


def step(state):
    optimizer, loss = state
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()
