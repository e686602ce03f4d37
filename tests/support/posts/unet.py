# Since the update the backward pass of my 3D U-Net takes forever. Random data instead of my CT volumes.
import argparse
import time

import torch
import torch.nn as nn
from torch.utils.data import DataLoader, Dataset


def double_conv(cin, cout):
    return nn.Sequential(
        nn.Conv3d(cin, cout, 3, padding=1),
        nn.BatchNorm3d(cout),
        nn.ReLU(inplace=True),
        nn.Conv3d(cout, cout, 3, padding=1),
        nn.BatchNorm3d(cout),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    def __init__(self, f=8):
        super().__init__()
        self.down1 = double_conv(1, f)
        self.down2 = double_conv(f, f * 2)
        self.bottom = double_conv(f * 2, f * 4)
        self.pool = nn.MaxPool3d(2)
        self.up2 = nn.ConvTranspose3d(f * 4, f * 2, 2, stride=2)
        self.conv2 = double_conv(f * 4, f * 2)
        self.up1 = nn.ConvTranspose3d(f * 2, f, 2, stride=2)
        self.conv1 = double_conv(f * 2, f)
        self.out = nn.Conv3d(f, 1, 1)

    def forward(self, x):
        x1 = self.down1(x)
        x2 = self.down2(self.pool(x1))
        x = self.bottom(self.pool(x2))
        x = self.conv2(torch.cat([x2, self.up2(x)], dim=1))
        x = self.conv1(torch.cat([x1, self.up1(x)], dim=1))
        return self.out(x)


class Volumes(Dataset):
    def __init__(self, n):
        self.images = torch.rand(n, 1, 16, 32, 32)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        return self.images[i], (self.images[i] > 0.7).float()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args()

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    train_loader = DataLoader(Volumes(40), batch_size=1, shuffle=True)
    val_loader = DataLoader(Volumes(8), batch_size=1)
    net = UNet().to(device)
    optimizer = torch.optim.RMSprop(net.parameters(), lr=1e-4)
    criterion = nn.BCEWithLogitsLoss()

    for epoch in range(args.epochs):
        net.train()
        t0 = time.time()
        for images, masks in train_loader:
            loss = criterion(net(images.to(device)), masks.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: {(time.time() - t0) / len(train_loader):.4f} s/it, loss {loss.item():.4f}")

        net.eval()
        with torch.no_grad():
            val = sum(criterion(net(x.to(device)), y.to(device)).item() for x, y in val_loader)
        print("val loss", val / len(val_loader))


if __name__ == "__main__":
    main()
