"""A classifier whose softmax saturates has no gradient on most rows, so its backward pass can leave them out."""

import torch
from torch import Tensor, nn

from .._fast.guard import allowed

NEGLIGIBLE = 2.0**-48  # the square of float32's rounding error


def mean_nll(net: nn.Module, x: Tensor, y: Tensor, *, batch: object = None) -> Tensor:
    """The cross-entropy of a network that draws nothing and treats each row alone. Unsure rows are run twice."""
    rows = len(y)
    if allowed() and x.is_cpu:
        with torch.no_grad():
            elsewhere = net(x).softmax(1).scatter(1, y[:, None], 0).sum(1)  # bounds the gradient of the row's logits
        unsure = ~(elsewhere < NEGLIGIBLE)  # NaN too
        x, y = x[unsure], y[unsure]
    return nn.functional.cross_entropy(net(x), y, reduction="sum") / rows
