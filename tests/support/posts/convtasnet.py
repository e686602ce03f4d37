# Conv-TasNet: the more training data I load, the slower each backward() gets, with the same batch size?!
import torch
from torch import nn

ROWS, SAMPLES, BATCH, ACCUMULATE = 16000, 2000, 2, 2


class Block(nn.Module):
    def __init__(self, channels, dilation):
        super().__init__()
        hidden = channels * 2
        self.net = nn.Sequential(
            nn.Conv1d(channels, hidden, 1),
            nn.PReLU(),
            nn.GroupNorm(1, hidden),
            nn.Conv1d(hidden, hidden, 3, padding=dilation, dilation=dilation, groups=hidden),
            nn.PReLU(),
            nn.GroupNorm(1, hidden),
            nn.Conv1d(hidden, channels, 1),
        )

    def forward(self, x):
        return x + self.net(x)


class TasNet(nn.Module):
    def __init__(self, channels=16):
        super().__init__()
        self.encoder = nn.Conv1d(1, channels, 16, stride=8, bias=False)
        self.separator = nn.Sequential(*[Block(channels, 2**i) for i in range(4)], nn.Conv1d(channels, channels, 1))
        self.decoder = nn.ConvTranspose1d(channels, 1, 16, stride=8, bias=False)

    def forward(self, mixture):
        w = self.encoder(mixture)
        return self.decoder(w * torch.sigmoid(self.separator(w)))


def train(model, mixtures, sources):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    while True:
        for n, i in enumerate(range(0, ROWS, BATCH)):
            batch = mixtures[i : i + BATCH]
            loss = nn.functional.mse_loss(model(batch), sources[i : i + BATCH]) / ACCUMULATE
            loss.backward()
            if (n + 1) % ACCUMULATE == 0:
                optimizer.step()
                optimizer.zero_grad()


if __name__ == "__main__":
    mixtures = torch.rand(ROWS, 1, SAMPLES, requires_grad=True)
    train(TasNet(), mixtures, mixtures.detach() * 0.5)
