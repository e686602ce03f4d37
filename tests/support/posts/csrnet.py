# CSRNet for crowd counting, batch size 1 because every image has its own size. 3x slower than it used to be.
import random

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


def make_layers(cfg, in_channels=3, dilation=False):
    rate = 2 if dilation else 1
    layers = []
    for v in cfg:
        if v == "M":
            layers += [nn.MaxPool2d(kernel_size=2, stride=2)]
        else:
            layers += [nn.Conv2d(in_channels, v, kernel_size=3, padding=rate, dilation=rate), nn.ReLU(inplace=True)]
            in_channels = v
    return nn.Sequential(*layers)


class CSRNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.frontend = make_layers([8, 8, "M", 16, 16, "M", 32, 32, 32, "M", 64, 64, 64])
        self.backend = make_layers([64, 64, 64, 32, 16, 8], in_channels=64, dilation=True)
        self.output_layer = nn.Conv2d(8, 1, kernel_size=1)

    def forward(self, x):
        x = self.frontend(x)
        x = self.backend(x)
        return self.output_layer(x)


class Crowds(Dataset):
    def __len__(self):
        return 1200

    def __getitem__(self, index):
        h, w = random.randint(72, 140), random.randint(90, 170)
        return torch.rand(3, h, w), torch.rand(1, h // 8, w // 8)


model = CSRNet()
criterion = nn.MSELoss(reduction="sum")
optimizer = torch.optim.SGD(model.parameters(), 1e-7, momentum=0.95, weight_decay=5e-4)
loader = DataLoader(Crowds(), batch_size=1, shuffle=True, num_workers=1)

for epoch in range(400):
    model.train()
    for i, (img, target) in enumerate(loader):
        loss = criterion(model(img), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if i % 30 == 0:
            print(f"Epoch: [{epoch}][{i}/{len(loader)}] Loss {loss.item():.4f}")
    torch.save(model.state_dict(), "checkpoint.pth")
