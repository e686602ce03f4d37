"""One training step of word2vec with negative sampling: 2829 x 100 embeddings, batch 32, summed BCE, SGD.

Reported: a slow backward pass, from dense gradients (remedy: sparse=true), and from
summing the scores element by element (pooling=loop; remedy: pooling=scatter).
"""

from typing import Any, Optional

import torch
from _training import BadParameter, Training, labels, pattern, require_positive, train
from torch import nn

POOLINGS = ("none", "loop", "scatter")
BINS = 4


class Word2Vec(nn.Module):
    def __init__(self, words: int, size: int, sparse: bool, pooling: str) -> None:
        super().__init__()
        self.centres, self.contexts = (nn.Embedding(words, size, sparse=sparse) for _ in range(2))
        self.centres.weight.data.copy_(pattern([words, size]) / size**0.5)
        self.contexts.weight.data.copy_(pattern([size, words]).t())
        self.pooling = pooling

    def forward(self, words: Any) -> Any:
        contexts = words[:, 1:]
        scores = torch.bmm(self.contexts(contexts), self.centres(words[:, 0]).unsqueeze(2)).squeeze(2)
        if self.pooling == "none":
            return scores
        bins, pooled = contexts.remainder(BINS), scores.new_zeros(len(scores), BINS)
        if self.pooling == "scatter":
            return pooled.scatter_add_(1, bins, scores)
        for row, own_bins in enumerate(bins.tolist()):
            for column, chosen in enumerate(own_bins):
                pooled[row, chosen] += scores[row, column]
        return pooled


def setup(
    device: str = "cpu",
    words: int = 2829,
    size: int = 100,
    batch: int = 32,
    contexts: int = 16,
    sparse: Optional[bool] = None,
    pooling: str = "none",
) -> Training:
    require_positive(words=words, size=size, batch=batch, contexts=contexts)
    if pooling not in POOLINGS:
        raise BadParameter(f"pooling must be one of {', '.join(POOLINGS)}, not '{pooling}'")
    if sparse not in (None, True, False):
        raise BadParameter(f"sparse must be true or false, not '{sparse}'")
    # By default each form has one fault: the dense gradients, or the loop.
    model = Word2Vec(words, size, pooling != "none" if sparse is None else sparse, pooling).to(device)
    chosen = labels(batch * (1 + contexts), words).view(batch, -1)
    target = (pattern([batch, contexts if pooling == "none" else BINS]) > 0.5).float()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    return Training(model, nn.BCEWithLogitsLoss(reduction="sum"), optimizer, chosen, target, device, "float32")


step = train
