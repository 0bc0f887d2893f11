"""sigma = softplus(rho) = log(1 + exp(rho)), which a training step takes of every weight."""

import math
from typing import Any

import torch
from torch import Tensor, nn

FAST_FROM = 16_384  # values; below this torch's own is as fast


def softplus(rho: Tensor) -> Tensor:
    """torch's softplus, by a faster route for a large parameter on the CPU."""
    ordinary = type(rho) is nn.Parameter and not torch._C._are_functorch_transforms_active()
    if ordinary and rho.is_cpu and rho.numel() >= FAST_FROM and not torch.compiler.is_compiling():
        low, high = rho.detach().aminmax()
        if -40 < low.item() <= high.item() < 1:  # further down the series meets denormals, further up it is long
            return SoftplusSeries.apply(rho, high.item())
    return nn.functional.softplus(rho)


class SoftplusSeries(torch.autograd.Function):
    """With z = sigmoid(rho - log 2), softplus(rho) = 2 atanh(z) = 2 z (1 + z^2 / 3 + z^4 / 5 + ...).

    Fast path: a logarithm costs a CPU more than ten of these terms. `highest` bounds rho, and so says how
    many terms it takes to reach the rounding error.
    """

    @staticmethod
    def forward(ctx: Any, rho: Tensor, highest: float) -> Tensor:
        ctx.save_for_backward(rho)
        terms = max(2, math.ceil(math.log(torch.finfo(rho.dtype).eps) / (-2 * math.log1p(2 * math.exp(-highest)))))
        z = (rho - math.log(2)).sigmoid_()
        z2, weights = z * z, z.new_tensor([2 / (2 * k + 1) for k in range(terms)])
        total = torch.add(weights[-2], z2, alpha=2 / (2 * terms - 1), out=z2 if terms == 2 else None)
        for k in reversed(range(terms - 2)):  # Horner's rule
            torch.addcmul(weights[k], total, z2, out=total)
        return z.mul_(total)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.softplus_backward(grad, *ctx.saved_tensors, 1, 20), None  # grad * sigmoid(rho)
