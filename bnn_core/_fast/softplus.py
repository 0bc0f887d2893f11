"""The softplus of a large tensor on the CPU, where torch's log1p can take a third of a training step."""

import math
from typing import Any

import torch
from torch import Tensor, nn

FAST_FROM = 16_384  # values; below this torch's own is as fast


def by_series(rho: Tensor) -> Tensor | None:
    if type(rho) is nn.Parameter and rho.is_cpu and rho.numel() >= FAST_FROM:
        low, high = (end.item() for end in rho.detach().aminmax())
        if -40 < low <= high < 1:  # further down the series meets denormals, and further up it is long
            return Series.apply(rho, high)
    return None


class Series(torch.autograd.Function):
    """With z = sigmoid(rho - log 2), softplus(rho) = 2 atanh(z) = 2 z (1 + z^2 / 3 + z^4 / 5 + ...).

    `highest` bounds rho, and so says how many terms it takes to reach the rounding error.
    """

    @staticmethod
    def forward(ctx: Any, rho: Tensor, highest: float) -> Tensor:
        ctx.save_for_backward(rho)
        terms = max(2, math.ceil(math.log(torch.finfo(rho.dtype).eps) / (-2 * math.log1p(2 * math.exp(-highest)))))
        z = (rho - math.log(2)).sigmoid_()
        z2, weights = z * z, z.new_tensor([2 / (2 * k + 1) for k in range(terms)])
        series = torch.add(weights[-2], z2, alpha=2 / (2 * terms - 1), out=z2 if terms == 2 else None)
        for k in reversed(range(terms - 2)):  # Horner's rule
            torch.addcmul(weights[k], series, z2, out=series)
        return z.mul_(series)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        slope = ctx.saved_tensors[0].sigmoid()
        return slope * grad if torch.is_grad_enabled() else slope.mul_(grad), None
