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
        if -80 < low.item() <= high.item() < 80:  # exp(rho) is a normal float32
            return FastSoftplus.apply(rho)
    return nn.functional.softplus(rho)


class FastSoftplus(torch.autograd.Function):
    """Avoids log1p, which on a CPU can cost five logarithms.

    u = 1 + e rounds some of e away. That part is e - (u - 1), and adding it times log's slope 1 / u restores it.
    """

    @staticmethod
    def forward(ctx: Any, rho: Tensor) -> Tensor:
        ctx.save_for_backward(rho)
        e = (rho * math.log2(math.e)).exp2_()
        u = e + 1
        return e.sub_(u - 1).div_(u).add_(u.log_())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.softplus_backward(grad, *ctx.saved_tensors, 1, 20)  # grad * sigmoid(rho)
