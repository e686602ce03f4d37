# Skip-gram with negative sampling. Why is loss.backward() so much slower than the forward pass?
import torch
import torch.nn.functional as F
from torch import nn

VOCAB, DIM, BATCH, NEG = 28290, 100, 32, 16


class SkipGram(nn.Module):
    def __init__(self):
        super().__init__()
        self.center = nn.Embedding(VOCAB, DIM)
        self.context = nn.Embedding(VOCAB, DIM)

    def forward(self, center, contexts):
        v = self.center(center)
        u = self.context(contexts)
        return torch.bmm(v, u.permute(0, 2, 1)).squeeze(1)


def batches(n):
    for _ in range(n):
        label = torch.zeros(BATCH, NEG)
        label[:, 0] = 1
        yield torch.randint(VOCAB, (BATCH, 1)), torch.randint(VOCAB, (BATCH, NEG)), label


net = SkipGram()
opt = torch.optim.SGD(net.parameters(), lr=0.01)
for epoch in range(10):
    total = 0
    for center, contexts, label in batches(5000):
        loss = F.binary_cross_entropy_with_logits(net(center, contexts), label, reduction="sum")
        opt.zero_grad()
        loss.backward()
        opt.step()
        total += loss.item()
    print("epoch", epoch + 1, "loss", total)
