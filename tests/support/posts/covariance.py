# A GRU predicts a covariance matrix for each time step. Forward is OK, backward is extremely slow.
import time

import torch
import torch.nn as nn

T, B, N = 16, 8, 40


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRUCell(N, 64)
        self.fc = nn.Linear(64, N * N)

    def forward(self, x):
        h, out = None, []
        for t in range(x.size(0)):
            h = self.rnn(x[t], h)
            out.append(h)
        a = self.fc(torch.stack(out)).view(T, B, N, N)
        return a @ a.transpose(-1, -2) / N + torch.eye(N)


def nll(cov, y):
    loss = 0
    for t in range(T):
        for b in range(B):
            c = cov[t, b]
            loss += 0.5 * y[t, b] @ torch.inverse(c) @ y[t, b]
            loss += torch.linalg.cholesky(c).diag().log().sum()
    return loss / (T * B)


model = Model()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
data = torch.randn(T + 1, B, N)

for it in range(5):
    start = time.time()
    loss = nll(model(data[:-1]), data[1:])
    print(it, "forward", time.time() - start)
    start = time.time()
    optimizer.zero_grad()
    loss.backward()
    print(it, "backward", time.time() - start)
    optimizer.step()
