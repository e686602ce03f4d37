"""Trains a small classifier on random data, and prints its pace."""

import time

import torch
from torch import nn

model = nn.Sequential(
    *(layer for width in (3, 16, 16) for layer in (nn.Conv2d(width, 16, 3), nn.BatchNorm2d(16), nn.ReLU())),
    nn.Flatten(),
    nn.Linear(16 * 26 * 26, 256),
    *(layer for _ in range(8) for layer in (nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU())),
    nn.Linear(256, 10),
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
images, labels = torch.randn(64, 3, 32, 32), torch.randint(10, (64,))
ends = []
for _ in range(20):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    ends.append(time.perf_counter())
print((ends[-1] - ends[4]) / 15)
